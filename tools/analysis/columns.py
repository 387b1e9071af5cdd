"""One row of the case study per update. docs/definitions.md defines each column."""

import contextlib
import dataclasses
import functools
import math

from opd.shared.cost import cost_usd
from opd.shared.engines import metric_names as names
from opd.shared.errors import BadInput
from opd.shared.model_configs import teachers_parameters
from opd.shared.models.shape import ModelSize
from opd.shared.records import Sample
from opd.shared.run_folder import RunFolder
from opd.shared.run_models import Models
from opd.shared.spec.spec import Spec
from opd.shared.telemetry.hardware import Hardware
from opd.shared.telemetry.windows import Servers
from opd.tools.analysis import formulas
from opd.tools.analysis.formulas import known, mean, median, per_gpu_second
from opd.tools.analysis.history import Span
from opd.tools.analysis.partial_reads import UNREADABLE, Missing
from opd.tools.analysis.schema import Cells
from opd.tools.analysis.train_scores import TrainScores


def lengths(samples: list[Sample]) -> list[int]:
    """Prompt plus response. Empty unless every sample's is known."""
    found = [formulas.total([each.prompt_tokens, each.response_tokens]) for each in samples]
    return [] if None in found else [int(each) for each in known(found)]


def _kl_by_task(samples: list[Sample]) -> dict[str, float]:
    """Per response token. A task is left out unless each of its samples has a finite figure."""
    found = {}
    for task in sorted({sample.task for sample in samples}):
        own = [each for each in samples if each.task == task and each.response_tokens != 0]
        sums = [
            each.reverse_kl * each.response_tokens
            for each in own
            if each.reverse_kl is not None and each.response_tokens
        ]
        if own and len(sums) == len(own) and math.isfinite(sum(sums)):
            found[task] = sum(sums) / sum(each.response_tokens or 0 for each in own)
    return found


def refuse_impossible_mfu(row: Cells, spec: Spec, active_parameters: float | None) -> None:
    for column in ("mfu", "mfu_with_attention", "teacher_mfu"):
        if spec.gpu and isinstance(value := row.get(column), int | float) and value > 1:
            raise BadInput(
                f"Update {row['update']} would have {column} = {value:.3g}, more than a GPU can do. One of these "
                f"is wrong: the GPU ({spec.layout.gpu}, {spec.gpu.peak_tflops:g} TFLOPS), the layout "
                f"({spec.layout.name}), student.active_parameters ({active_parameters:.3g}), or the units of train_s "
                "(seconds) and train_tokens. Give the right ones to `opd import`, or mend the run's spec.json."
            )


class Columns:
    def __init__(self, run: RunFolder, spec: Spec, model: ModelSize | None, missing: Missing) -> None:
        self.run, self.spec, self.model, self.missing = run, spec, model, missing
        self.gpus = {role: spec.role_gpus(role) for role in ("trainer", "policy", "teacher")}
        self.active_parameters = spec.recipe.student.active_parameters or (model.active_parameters if model else None)
        self.batch = spec.recipe.batch_prompts * spec.recipe.samples_per_prompt
        self.train_scores = TrainScores(run, spec.recipe, missing)

    @functools.cached_property
    def _teacher_parameters(self) -> float | None:
        folders = {}
        with contextlib.suppress(*UNREADABLE):
            folders = Models(self.run).ready(self.spec.recipe)
        with contextlib.suppress(*UNREADABLE):
            return teachers_parameters(self.spec.recipe, folders, self.active_parameters)
        return None

    def _serving_s(self, span: Span, role: str) -> float | None:
        layout = self.spec.layout
        takes_turns = layout.colocate if role == "policy" else bool(layout.colocate_teachers)
        return formulas.serving_s(span.seconds, span.update, takes_turns and not layout.is_local)

    def score(self, sample: Sample) -> int | None:
        return self.train_scores.of(sample)

    def row(self, span: Span, samples: list[Sample], servers: Servers, hardware: Hardware) -> Cells:
        row = dataclasses.asdict(span.update) | self._training(span, samples) | self._batch(span, samples)
        row |= self._policy(span, servers) | self._teachers(span, servers) | _hardware(span, hardware) | span.given
        if span.update.has_diverged:
            row["grad_norm"] = None
        refuse_impossible_mfu(row, self.spec, self.active_parameters)
        return row

    def _training(self, span: Span, samples: list[Sample]) -> Cells:
        update, spec, window_s = span.update, self.spec, span.seconds
        sizes = lengths(samples)
        tokens = update.train_tokens
        if tokens is None and len(sizes) == (update.samples or self.batch):
            tokens = sum(sizes)
        rate = per_gpu_second(tokens, update.train_s, self.gpus["trainer"])
        mfu = formulas.mfu(rate, self.active_parameters, spec.gpu, formulas.training_flops(spec.recipe))
        priced = cost_usd(window_s, spec.usd_per_hour)
        return {
            "window_s": window_s,
            "train_tokens": tokens,
            "train_tok_s_gpu": rate,
            "mfu": mfu,
            "mfu_with_attention": formulas.total([mfu, formulas.attention_mfu(rate, sizes, self.model, spec.gpu)]),
            "filtered_ratio": formulas.filtered_ratio(update.filtered, update.samples or self.batch),
            "effective_tok_s_gpu_policy": per_gpu_second(tokens, self._serving_s(span, "policy"), self.gpus["policy"]),
            "cost_usd": priced if update.cost_usd is None else update.cost_usd,
        }

    def _batch(self, span: Span, samples: list[Sample]) -> Cells:
        responses, lags = [sample.response_tokens for sample in samples], known(sample.lag for sample in samples)
        p50, p90, p99 = formulas.percentiles(responses, 50, 90, 99)
        count = span.update.samples or len(samples) or None
        return {
            "samples": count,
            "response_tokens": formulas.total(responses) if len(samples) == count else None,
            "prompt_p50": median(sample.prompt_tokens for sample in samples),
            "response_p50": p50,
            "response_p90": p90,
            "response_p99": p99,
            "truncated": mean(sample.status == "length" for sample in samples if sample.status),
            "mean_lag": mean(lags) if lags else span.update.mean_lag,
            "max_lag": max(lags, default=span.update.max_lag),
            "train_score": self.train_scores.means(samples) or None,
            "task_reverse_kl": _kl_by_task(samples) or None,
        }

    def _policy(self, span: Span, servers: Servers) -> Cells:
        window = servers.window("policy", span.start, span.update.ended_at)
        generated = window.increase(names.GENERATED_TOKENS)
        p50, p90, p99 = window.latency_quantiles(0.5, 0.9, 0.99)
        return {
            "rollout_coverage": window.coverage,
            "rollout_requests": window.increase(names.FINISHED_REQUESTS),
            "rollout_tokens": generated,
            "rollout_tok_s_gpu": per_gpu_second(generated, self._serving_s(span, "policy"), self.gpus["policy"]),
            "rollout_e2e_p50_s": p50,
            "rollout_e2e_p90_s": p90,
            "rollout_e2e_p99_s": p99,
            "rollout_running": window.mean(names.RUNNING),
            "rollout_waiting": window.mean(names.WAITING),
            "rollout_kv_peak": window.peak(names.KV_USE),
        }

    def _teachers(self, span: Span, servers: Servers) -> Cells:
        window = servers.window("teacher", span.start, span.update.ended_at)
        computed = window.increase(names.COMPUTED_PROMPT_TOKENS)
        rate = per_gpu_second(computed, self._serving_s(span, "teacher"), self.gpus["teacher"])
        p50, p90, p99 = window.latency_quantiles(0.5, 0.9, 0.99)
        return {
            "teacher_coverage": window.coverage,
            "teacher_tokens": computed,
            "teacher_tok_s_gpu": rate,
            "teacher_mfu": formulas.mfu(rate, self._teacher_parameters, self.spec.gpu, flops=2)
            if rate is not None
            else None,
            "teacher_p50_s": p50,
            "teacher_p90_s": p90,
            "teacher_p99_s": p99,
            "teacher_waiting": window.mean(names.WAITING),
        }


def _hardware(span: Span, hardware: Hardware) -> Cells:
    start, end = span.start, span.update.ended_at
    if start is None or end is None:
        return {}
    return {
        "gpu_coverage": hardware.coverage(start, end),
        "gpu_use": hardware.mean_by_role("use", start, end),
        "gpu_memory_gb": hardware.peak_by_role("memory_gb", start, end),
        "gpu_power_w": hardware.mean_by_role("power_w", start, end),
        "energy_kwh": hardware.energy_kwh(start, end),
        "host_memory_gb": hardware.host_memory_gb(start, end),
    }
