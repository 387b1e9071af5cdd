"""One row of the case study per update. docs/definitions.md defines each column."""

import dataclasses
import functools
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from opd.shared.adapter import Adapter
from opd.shared.engines import metric_names as names
from opd.shared.records import Sample
from opd.shared.run_folder import RunFolder
from opd.shared.spec.spec import Spec
from opd.shared.tasks.problems import Problem
from opd.shared.tasks.scorer import score
from opd.shared.telemetry.windows import RoleWindows
from opd.tools.analysis import formulas
from opd.tools.analysis.history import Span, Stretch


def median(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.median(known) if known else None


def _share(flags: list[bool] | list[int]) -> float | None:
    return sum(flags) / len(flags) if flags else None


class Columns:
    def __init__(self, run: RunFolder, spec: Spec, adapter: Adapter) -> None:
        self.run, self.spec, self.adapter = run, spec, adapter
        self.gpus = {role: spec.role_gpus(role) for role in ("trainer", "policy", "teacher")}

    @functools.cached_property
    def _problems(self) -> dict[str | None, Problem]:
        return {
            each.problem_id: each for task in self.run.data.manifest() for each in self.run.data.read(task, "train")
        }

    def rows(self, stretch: Stretch) -> Iterator[dict[str, Any]]:
        policy, teachers = (RoleWindows(stretch.attempt.captures, role) for role in ("policy", "teacher"))
        for span, samples in stretch.with_samples(self.adapter):
            row = {**dataclasses.asdict(span.update), "attempt": stretch.attempt.path.name}
            yield row | self._training(span) | self._batch(samples) | self._servers(span, policy, teachers)

    def _training(self, span: Span) -> dict[str, Any]:
        update, spec = span.update, self.spec
        rate = formulas.per_gpu_second(update.train_tokens, update.train_s, self.gpus["trainer"])
        return {
            "window_s": span.seconds,
            "train_tok_s_gpu": rate,
            "mfu": formulas.mfu(rate, spec.recipe.student.active_parameters, spec.gpu),
            "filtered_ratio": formulas.filtered_ratio(update.filtered, update.samples),
            "effective_tok_s_gpu_policy": formulas.per_gpu_second(
                update.train_tokens, span.seconds, self.gpus["policy"]
            ),
            "cost_usd": formulas.cost_usd(span.seconds, spec.usd_per_hour),
        }

    def _batch(self, samples: list[Sample]) -> dict[str, Any]:
        scores = defaultdict(list)
        for sample in samples:
            if sample.response is not None and (problem := self._problems.get(sample.problem_id)):
                scores[sample.task].append(score(problem, sample.response, self.spec.recipe.sampling.thinking))
        return {
            "prompt_p50": median(sample.prompt_tokens for sample in samples),
            "response_p50": median(sample.response_tokens for sample in samples),
            "truncated": _share([sample.status == "length" for sample in samples if sample.status]),
            "max_lag": max((sample.lag for sample in samples if sample.lag is not None), default=None),
            "train_score": {task: _share(each) for task, each in scores.items()} or None,
        }

    def _servers(self, span: Span, policy: RoleWindows, teachers: RoleWindows) -> dict[str, Any]:
        window = (span.start or 0.0, span.update.ended_at or float("inf"))
        scored = teachers.increase(names.COMPUTED_PROMPT_TOKENS, *window)
        scoring_rate = formulas.per_gpu_second(scored, span.seconds, self.gpus["teacher"])
        generated = policy.increase(names.GENERATED_TOKENS, *window)
        return {
            "rollout_e2e_p50_s": policy.latency_quantile(0.5, *window),
            "rollout_requests": policy.increase(names.FINISHED_REQUESTS, *window),
            "rollout_tokens": generated,
            "rollout_tok_s_gpu": formulas.per_gpu_second(generated, span.seconds, self.gpus["policy"]),
            "teacher_p50_s": teachers.latency_quantile(0.5, *window),
            "teacher_tokens": scored,
            "teacher_tok_s_gpu": scoring_rate,
            "teacher_mfu": formulas.mfu(
                scoring_rate, self.spec.recipe.student.active_parameters, self.spec.gpu, flops=2
            ),
        }
