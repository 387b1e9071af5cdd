"""The rollout function and the reward function. Both frameworks call them with the same arguments.

Their settings are `args.opd_bench`, which comes from the file behind `--custom-config-path`.
"""

from __future__ import annotations

import asyncio
import copy
import importlib
import json
from pathlib import Path
from typing import Any

from ...common.hooks.samples import record_samples, reverse_kl
from .buffer import Buffer, Job
from .engines import log_engines, syncs_seen
from .schedule import Limits, version_during
from .teachers import Teachers

STALE, CANCELLED = "rollout/buffer/stale_samples", "rollout/buffer/cancelled_samples"
_STATUS = {"completed": "stop", "truncated": "length"}


class Framework:
    """All that the hooks use of Miles or Slime."""

    def __init__(self, name: str) -> None:
        self._is_miles = name == "miles"
        module = "inference_rollout.inference_rollout_common" if self._is_miles else "sglang_rollout"
        generation = importlib.import_module(f"{name}.rollout.{module}")
        self.state, self._generate = generation.GenerateState, generation.generate_and_rm_group
        self.run = importlib.import_module(f"{name}.utils.async_utils").run
        self.output = importlib.import_module(f"{name}.rollout.base_types").RolloutFnTrainOutput

    async def generate(self, state: Any, group: list[Any]) -> list[Any]:
        return list(await self._generate(state if self._is_miles else state.args, group, dict(state.sampling_params)))


class _Rollouts:
    """One for each run, on the framework's own event loop."""

    def __init__(self, args: Any, framework: Framework, prompts: list[Any], first: int) -> None:
        self.args, self.settings, self.framework, self.first = args, args.opd_bench, framework, first
        if len(prompts) != self.settings["prompts"]:
            raise ValueError(
                f"{self.settings['prompts'] - len(prompts)} prompts were left out as too long. "
                "Raise sampling.context_tokens, or lower sampling.response_tokens."
            )
        tasks = list(self.settings["teachers"])
        self.prompts = {task: [each for each in prompts if each.metadata["task"] == task] for task in tasks}
        self.state = framework.state(args)
        self.teachers = Teachers(self.settings["teachers"], self.settings["in_flight"])
        self.limits = Limits(
            self.settings["shares"],
            in_flight=self.settings["in_flight"] // args.n_samples_per_prompt,
            max_lag=self.settings["max_lag"],
            batches=args.num_rollout,
        )
        progress = json.loads(self._progress_path(first).read_text())["tasks"] if first else None
        self.buffer = Buffer(self.limits, self._generate, progress)
        self._groups = 0
        log_engines(f"http://{args.sglang_router_ip}:{args.sglang_router_port}")

    def _progress_path(self, update: int) -> Path:
        return Path(self.args.save) / "buffer" / f"{update}.json"

    async def _generate(self, job: Job) -> list[Any]:
        prompts, size = self.prompts[job.task], self.args.n_samples_per_prompt
        group = [copy.deepcopy(prompts[job.position % len(prompts)]) for _ in range(size)]
        for offset, sample in enumerate(group):
            sample.group_index, sample.index = self._groups, self._groups * size + offset
        self._groups += 1
        group = await self.framework.generate(self.state, group)
        while any(sample.status.value == "aborted" for sample in group):  # by a weight sync; it goes on where it was
            await asyncio.sleep(0.1)
            group = await self.framework.generate(self.state, group)
        # Engines count their syncs from 1 in each attempt.
        reported = [count for sample in group for count in syncs_seen(sample)]
        if reported and (oldest := self.first + min(reported) - 1) < job.version:
            raise RuntimeError(f"A weight sync failed: an engine has update {oldest}, and not update {job.version}.")
        return group

    async def batch(self, number: int) -> Any:
        version = version_during(self.limits, number, self.first)
        batch, update = await self.buffer.take(number, version), number + 1
        if update % self.args.save_interval == 0 or update == self.args.num_rollout:
            path = self._progress_path(update)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.with_suffix(".tmp").write_text(json.dumps({"format_version": 1, "tasks": self.buffer.progress()}))
            path.with_suffix(".tmp").replace(path)
        rows = [_row(job, sample) for job in batch.jobs for sample in job.result]
        record_samples(Path(self.settings["attempt"]), update, rows)
        size = self.args.n_samples_per_prompt
        groups = sorted((job.result for job in batch.jobs), key=lambda group: group[0].index)
        metrics = {STALE: batch.stale * size, CANCELLED: batch.cancelled * size}
        return self.framework.output(samples=groups, metrics=metrics)


def _row(job: Job, sample: Any) -> dict[str, object]:
    return {
        "task": job.task,
        "problem_id": sample.metadata["problem_id"],
        "prompt_tokens": len(sample.tokens) - sample.response_length,
        "response_tokens": sample.response_length,
        "status": _STATUS.get(sample.status.value),
        "policy_version": job.version,
        "response": sample.response,
        "reverse_kl": reverse_kl(*(getattr(sample, f"{side}_log_probs", None) for side in ("rollout", "teacher"))),
    }


_rollouts: _Rollouts | None = None


def next_batch(args: Any, rollout_id: int, data_source: Any, evaluation: bool = False) -> Any:
    """`--rollout-function-path`."""
    if evaluation:
        raise ValueError("Checkpoints are benchmarked after training. Remove --eval-interval from the site's settings.")
    framework = Framework(args.opd_bench["framework"])

    async def collect() -> Any:
        global _rollouts
        _rollouts = _rollouts or _Rollouts(args, framework, data_source.dataset.samples, rollout_id)
        return await _rollouts.batch(rollout_id)

    return framework.run(collect())


async def teacher_scores(args: Any, sample: Any, **_: Any) -> float:
    """`--custom-rm-path`. The stock one returns the teacher's whole reply, which the stock logging cannot round."""
    assert _rollouts is not None
    task = sample.metadata["task"]
    sample.teacher_log_probs = await _rollouts.teachers.score(task, sample.tokens, sample.response_length)
    return 0.0  # there is no task reward
