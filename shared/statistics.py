"""Scores from per-problem counts. The problem is the unit that is sampled, so it is the unit of the error bar."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

_Z = 1.959964
_SMALL_T = (12.706205, 4.302653, 3.182446, 2.776445, 2.570582)
FEWEST_DIFFERING = 6  # five problems that all lean one way do so by chance one time in 16


def t975(degrees: int) -> float:
    """Student's 97.5% quantile. From six degrees of freedom on, Fisher's expansion is right to 1e-3."""
    if degrees <= len(_SMALL_T):
        return _SMALL_T[degrees - 1]
    terms = (
        (_Z**3 + _Z) / 4,
        (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / 96,
        (3 * _Z**7 + 19 * _Z**5 + 17 * _Z**3 - 15 * _Z) / 384,
    )
    return _Z + sum(term / degrees**power for power, term in enumerate(terms, 1))


def pass_at(k: int, samples: int, correct: int) -> float:
    """The chance that k of the samples, drawn without replacement, hold a right one."""
    return 1 - math.comb(samples - correct, k) / math.comb(samples, k)


def interval95(per_problem: Sequence[float], samples: int | None = None) -> list[float] | None:
    """Wilson's interval of the mean over problems, at the number of independent samples that their spread amounts to.

    Mean ± 2 standard errors gives much the same in mid-range, but claims certainty for a model that is always right.
    """
    problems = len(per_problem)
    if problems < 2:
        return None
    mean, variance = float(np.mean(per_problem)), float(np.var(per_problem, ddof=1)) / problems
    if mean in (0, 1):
        size = float(problems)  # nothing shows that a problem's samples ever disagree
    else:
        size = min(mean * (1 - mean) / variance if variance else math.inf, samples or math.inf)
    pull = t975(problems - 1) ** 2 / size
    centre, half = mean + pull / 2, math.sqrt(pull * mean * (1 - mean) + pull**2 / 4)
    return [min(mean, max(0.0, (centre - half) / (1 + pull))), max(mean, min(1.0, (centre + half) / (1 + pull)))]


def problem_means(per_problem: Mapping[str, Sequence[int]]) -> dict[str, float]:
    """From a summary's `per_problem`, which holds [correct, scored]."""
    return {problem: correct / scored for problem, (correct, scored) in per_problem.items() if scored}


@dataclass(frozen=True)
class PairedDifference:
    difference: float | None
    """Mean of a - b over the problems that both have. None when there is none."""
    ci95: list[float] | None
    """None with fewer than two problems."""
    problems: int
    distinguishable: bool


def _half_width(values: np.ndarray) -> float:
    return t975(len(values) - 1) * float(values.std(ddof=1)) / math.sqrt(len(values))


def paired_difference(a: Mapping[str, float], b: Mapping[str, float], most: float = 1.0) -> PairedDifference:
    """Student's interval of a - b, problem by problem, which takes out how much the problems differ in difficulty.

    `most` is the largest difference that there can be.
    """
    gaps = np.array([a[problem] - b[problem] for problem in sorted(a.keys() & b.keys())])
    if len(gaps) < 2:
        return PairedDifference(float(gaps[0]) if len(gaps) else None, None, len(gaps), distinguishable=False)
    mean, half = float(gaps.mean()), _half_width(gaps)
    apart = abs(mean) > half and int(np.count_nonzero(gaps)) >= FEWEST_DIFFERING
    return PairedDifference(mean, [max(-most, mean - half), min(most, mean + half)], len(gaps), apart)


def linearised(per_problem: Mapping[str, Sequence[float]]) -> dict[str, float]:
    """From each problem's [sum, tokens], values whose mean is the sum per token, and whose spread gives its error.

    This is the delta method for a ratio.
    """
    if not per_problem:
        return {}
    total, tokens = (math.fsum(column) for column in zip(*per_problem.values(), strict=True))
    ratio, usual = total / tokens, tokens / len(per_problem)
    return {problem: ratio + (own - ratio * count) / usual for problem, (own, count) in per_problem.items()}


def per_token(per_problem: Mapping[str, Sequence[float]]) -> tuple[float | None, list[float] | None]:
    """The mean over all tokens, and its 95% interval over problems."""
    values = np.array(list(linearised(per_problem).values()))
    if len(values) < 2:
        return (float(values[0]) if len(values) else None), None
    mean, half = float(values.mean()), _half_width(values)
    return mean, [mean - half, mean + half]


def paired_per_token(a: Mapping[str, Sequence[float]], b: Mapping[str, Sequence[float]]) -> PairedDifference:
    """The difference of two means per token, over the problems that both have."""
    shared = sorted(a.keys() & b.keys())
    ours, theirs = (linearised({problem: each[problem] for problem in shared}) for each in (a, b))
    return paired_difference(ours, theirs, math.inf)
