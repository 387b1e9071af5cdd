"""Scores from per-problem counts. The problem is the unit that is sampled, so it is the unit of the error bar."""

import math
from collections.abc import Sequence

import numpy as np


def pass_at(k: int, samples: int, correct: int) -> float:
    """The chance that k of the samples, drawn without replacement, hold a right one."""
    return 1 - math.comb(samples - correct, k) / math.comb(samples, k)


def interval95(per_problem: Sequence[float]) -> list[float] | None:
    """The normal interval of the mean over problems."""
    if len(per_problem) < 2:
        return None
    mean, half = float(np.mean(per_problem)), 1.96 * float(np.std(per_problem, ddof=1)) / math.sqrt(len(per_problem))
    return [max(0.0, mean - half), min(1.0, mean + half)]
