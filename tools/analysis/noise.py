"""Whether two entries differ by more than chance: between problems, between updates, and between seeds."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from opd.shared.statistics import t975

_RESAMPLES = 400
_FEWEST_UPDATES = 5
_LONGEST = 2_000

Statistic = Callable[[np.ndarray], np.ndarray]
"""From an array of [..., update, column] to one of [...]."""


@dataclass(frozen=True)
class Estimate:
    value: float
    error: float | None
    """The standard error that the spread between updates gives. None with too few of them."""
    degrees: int = 1


def over_updates(rows: np.ndarray, statistic: Statistic) -> Estimate:
    """Resampled in blocks, since an update that waits long leaves the next a head start."""
    value, count = float(statistic(rows)), len(rows)
    if count < _FEWEST_UPDATES:
        return Estimate(value, None)
    block = round(count ** (1 / 3))
    blocks = min(count, _LONGEST) // block  # a longer run is credited with no more certainty than this many give
    starts = np.random.default_rng(0).integers(count, size=(_RESAMPLES, blocks, 1))
    resampled = rows[((starts + np.arange(block)) % count).reshape(_RESAMPLES, -1)]
    return Estimate(value, float(np.std(statistic(resampled), ddof=1)), max(1, blocks - 1))


def pooled_sd(a: Sequence[float], b: Sequence[float]) -> float:
    return math.sqrt(sum(float(np.var(each)) * len(each) for each in (a, b)) / (len(a) + len(b) - 2))


def seed_margin(a: Sequence[float], b: Sequence[float]) -> float | None:
    """Half the 95% interval of the difference of two means over seeds. An entry with one seed borrows the other's."""
    degrees = len(a) + len(b) - 2
    if degrees < 1 or not a or not b:
        return None
    return t975(degrees) * pooled_sd(a, b) * math.sqrt(1 / len(a) + 1 / len(b))


def paired_margin(a: Sequence[float], b: Sequence[float]) -> float | None:
    """The same for two checkpoints of the same runs."""
    if len(a) < 2:
        return None
    return t975(len(a) - 1) * float(np.std(np.subtract(a, b), ddof=1)) / math.sqrt(len(a))


def margin(a: Sequence[Estimate], b: Sequence[Estimate]) -> float | None:
    """The wider of what the updates and the seeds give. None when neither says anything."""
    margins = [seed_margin([each.value for each in a], [each.value for each in b])]
    if all(each.error is not None for each in (*a, *b)):
        variance = sum(((each.error or 0) / len(side)) ** 2 for side in (a, b) for each in side)
        margins.append(t975(min(sum(each.degrees for each in side) for side in (a, b))) * math.sqrt(variance))
    return max((each for each in margins if each is not None), default=None)
