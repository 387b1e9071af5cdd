"""The definitions. Each gives None when something that it needs is unknown."""

import statistics
from collections.abc import Iterable, Sequence

import numpy as np

from opd.shared.models.shape import ModelSize
from opd.shared.records import Update
from opd.shared.spec.recipe import Recipe
from opd.shared.spec.site import Gpu


def known(values: Iterable[float | None]) -> list[float]:
    return [value for value in values if value is not None]


def median(values: Iterable[float | None]) -> float | None:
    return statistics.median(found) if (found := known(values)) else None


def mean(values: Iterable[float | None]) -> float | None:
    return sum(found) / len(found) if (found := known(values)) else None


def percentiles(values: Iterable[float | None], *points: int) -> list[float | None]:
    return list(np.percentile(found, points).tolist()) if (found := known(values)) else [None] * len(points)


def total(values: Iterable[float | None]) -> float | None:
    """Unknown as soon as one part is."""
    parts = list(values)
    return sum(known(parts)) if parts and None not in parts else None


def ratio(part: float | None, whole: float | None, scale: float = 1) -> float | None:
    return part / whole * scale if part is not None and whole else None


def per_gpu_second(tokens: float | None, seconds: float | None, gpus: int) -> float | None:
    return tokens / seconds / gpus if tokens is not None and seconds and gpus else None


def mfu(
    tokens_per_gpu_second: float | None, active_parameters: float | None, gpu: Gpu | None, flops: int = 6
) -> float | None:
    """Share of peak compute spent on the weights: `flops` per active parameter and token, 6 to train and 2 to score."""
    if tokens_per_gpu_second is None or active_parameters is None or gpu is None:
        return None
    return flops * active_parameters * tokens_per_gpu_second / gpu.peak_flops


def attention_mfu(
    tokens_per_gpu_second: float | None, lengths: Sequence[int], model: ModelSize | None, gpu: Gpu | None
) -> float | None:
    """Share of peak compute spent on causal attention, which grows with the square of each sample's length."""
    if tokens_per_gpu_second is None or model is None or gpu is None or not sum(lengths):
        return None
    return sum(map(model.attention_flops, lengths)) / sum(lengths) * tokens_per_gpu_second / gpu.peak_flops


def filtered_ratio(filtered: float | None, trained: float | None) -> float | None:
    return None if filtered is None or not trained else filtered / (filtered + trained)


def training_flops(recipe: Recipe) -> int:
    """Per active parameter and token. Frozen weights get no gradient, and a LoRA's own few are left out."""
    return 4 if recipe.lora else 6


def serving_s(window_s: float | None, update: Update, takes_turns: bool) -> float | None:
    """For how much of a window the engines had their GPUs: all of it, or all but the trainer's turn."""
    if not takes_turns:
        return window_s
    if window_s is None or update.train_s is None:
        return None
    return max(0.0, window_s - update.train_s - (update.logprob_s or 0))
