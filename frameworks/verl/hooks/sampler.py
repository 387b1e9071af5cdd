# mypy: disable-error-code="import-not-found, misc"
"""verl's asynchronous replay buffer, made to give the tasks their shares and to record what it hands the trainer."""

import math
import time
import traceback
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import transfer_queue as tq
from verl.trainer.ppo.v1.replay_buffer import ReplayBufferAsync

from ...common.hooks.samples import record_samples, reverse_kl
from .records import BATCHES, ROLES, append
from .roles import roles

_TRAIN = "train"
_SCORES = ("rollout_log_probs", "teacher_logprobs")


def _scores(batch: Any) -> Iterator[tuple[Any, Any]]:
    """The sampler's and the teacher's, of each response's tokens. The teacher's entry i is of token i + 1."""
    for sampler, teacher in zip(*(batch[field].unbind() for field in _SCORES), strict=True):
        yield sampler, teacher[-len(sampler) - 1 : -1]


def _reverse_kl(batch: Any) -> float | None:
    """The sampler's log-probability minus the teacher's, by token. verl logs only its loss, which holds the ratio."""
    total, tokens = 0.0, 0
    for sampler, teacher in _scores(batch):
        total += float(sampler.sum() - teacher.sum())
        tokens += len(sampler)
    return total / tokens if tokens and math.isfinite(total) else None


class Sampler(ReplayBufferAsync):
    """The stock buffer takes whatever finishes first, which fills a batch with the task whose answers are short."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        for name in ("_terminal_eviction_reasons", "_has_enough_samples", "_select_prompt_uids"):
            getattr(ReplayBufferAsync, name)  # a verl without one would never call ours, so it must fail the check
        self.attempt, tasks = Path(self.sampler_kwargs.attempt), list(self.sampler_kwargs.tasks)
        self.weights = dict(zip(tasks, self.sampler_kwargs.get("shares", [1] * len(tasks)), strict=True))
        self.task_of: dict[str, str] = {}
        self.has_begun = False

    def sample(self, global_steps: int, partition_id: str, batch_size: int) -> Any:
        began_at = time.time()
        if not self.has_begun:
            self.has_begun = True
            self._record_roles()
        batch, metrics = super().sample(global_steps=global_steps, partition_id=partition_id, batch_size=batch_size)
        if partition_id == _TRAIN:
            self._record_batch(global_steps, began_at, batch)
        return batch, metrics

    def _terminal_eviction_reasons(self, global_steps: int, partition_id: str) -> Any:
        if self.failure_keys[_TRAIN]:  # verl would replace it, so a dead teacher would leave a run on the other tasks
            raise RuntimeError("A sample could not be generated or scored. See `Error in _run_prompt` above.")
        return super()._terminal_eviction_reasons(global_steps, partition_id)

    def _has_enough_samples(self, global_steps: int, partition_id: str, batch_size: int, sampleable: set[str]) -> bool:
        if not super()._has_enough_samples(global_steps, partition_id, batch_size, sampleable):
            return False
        if partition_id != _TRAIN:
            return True
        unfinished = self.pending_keys[_TRAIN] | self.running_keys[_TRAIN]
        self._learn_tasks(sampleable | unfinished)
        sent_at = self.prompt_global_steps[_TRAIN]
        for task in {self.task_of[uid] for uid in unfinished}:  # waiting helps no other task, so it always ends
            share = self._share(task, batch_size)
            ready = sorted(sent_at[uid] for uid in sampleable if self.task_of[uid] == task)
            left = ready[share:] + [sent_at[uid] for uid in unfinished if self.task_of[uid] == task]
            if len(ready) < share or not self._in_time(sorted(left), global_steps, share):
                return False
        return True

    def _share(self, task: str, batch_size: int) -> int:
        return max(1, int(batch_size * self.weights[task] // sum(self.weights.values())))

    def _in_time(self, sent_at: list[int], update: int, share: int) -> bool:
        """Whether later updates can train these within the lag. From lag 2, stock `wait` lets too many come due."""
        if self.max_off_policy_strategy != "wait" or self.max_off_policy_threshold is None:
            return True
        lags = (update + 1 + place // share - sent for place, sent in enumerate(sent_at))
        return all(lag < self.max_off_policy_threshold for lag in lags)

    def _select_prompt_uids(self, partition_id: str, sampleable: set[str], batch_size: int) -> Any:
        oldest_first, *snapshots = super()._select_prompt_uids(partition_id, sampleable, len(sampleable))
        if partition_id == _TRAIN:
            taken: Counter[str] = Counter()
            batches_ahead = {}
            for uid in oldest_first:
                task = self.task_of[uid]
                batches_ahead[uid] = taken[task] // self._share(task, batch_size)
                taken[task] += 1
            oldest_first.sort(key=batches_ahead.__getitem__)
        return oldest_first[:batch_size], *snapshots

    def _learn_tasks(self, uids: Collection[str]) -> None:
        if new := [uid for uid in uids if uid not in self.task_of]:
            found = tq.kv_batch_get(keys=new, partition_id=_TRAIN, select_fields=["data_source"])
            self.task_of.update(zip(new, found["data_source"], strict=True))
        self.task_of = {uid: self.task_of[uid] for uid in uids}

    def _record_batch(self, update: int, began_at: float, batch: Any) -> None:
        fields = ["data_source", "extra_info", "extra_fields"]
        found = tq.kv_batch_get(keys=batch.keys, partition_id=_TRAIN, select_fields=[*fields, *_SCORES])
        samples = (
            {
                "task": task,
                "problem_id": info["problem_id"],
                "prompt_tokens": tag["prompt_len"],
                "response_tokens": tag["response_len"],
                "status": "length" if tag["response_len"] >= self.sampler_kwargs.response_tokens else "stop",
                "policy_version": tag["min_global_steps"],
                "response": extra.get("reward_extra_info", {}).get("response"),
                "reverse_kl": reverse_kl(*(side.flatten().tolist() for side in scores)),
            }
            for tag, scores, task, info, extra in zip(
                batch.tags, _scores(found), *(found[field] for field in fields), strict=True
            )
        )
        record_samples(self.attempt, update, samples)
        size = {"samples": len(batch.keys), "tokens": sum(tag["seq_len"] for tag in batch.tags)}
        append(
            self.attempt / BATCHES, [{"update": update, "began_at": began_at, "reverse_kl": _reverse_kl(found), **size}]
        )

    def _record_roles(self) -> None:
        try:
            append(self.attempt / ROLES, list(roles()))
        except Exception:  # noqa: BLE001 (the servers' metrics are not worth the run)
            print(f"The servers were not found, so their metrics will be missing.\n{traceback.format_exc()}")
