"""How long responses are: a log-normal that is cut at the response limit."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist
from typing import Self

from opd.shared.spec.recipe import Sampling
from opd.tools.advisor import assumed

_BELOW = NormalDist().cdf


def _root(rising: Callable[[float], float], wanted: float, low: float, high: float) -> float:
    for _ in range(40):
        middle = (low + high) / 2
        low, high = (middle, high) if rising(middle) < wanted else (low, middle)
    return low


@dataclass(frozen=True)
class Spread:
    median: float
    sigma: float

    def mean(self, limit: int) -> float:
        cut = math.log(limit / self.median) / self.sigma
        return self.median * math.exp(self.sigma**2 / 2) * _BELOW(cut - self.sigma) + limit * _BELOW(-cut)

    @classmethod
    def of(cls, median: float | None, mean: float, limit: int) -> Self:
        """With the mean that was seen under that limit, and as nearly the median as that allows."""
        sigma = assumed.RESPONSE_SIGMA
        if median:
            widest = max((step / 20 for step in range(1, 31)), key=lambda each: cls(median, each).mean(limit))
            sigma = _root(lambda each: cls(median, each).mean(limit), mean, 0.05, widest)
        return cls(round(_root(lambda each: cls(each, sigma).mean(limit), mean, 0.1, 4 * limit), 2), round(sigma, 4))


@dataclass(frozen=True)
class Lengths:
    """Of one task, in tokens."""

    prompt: float
    base: Spread
    teacher: Spread
    source: str | None = None
    """Where they were measured. None when they are assumed."""

    def after(self, updates: int) -> Spread:
        way = min(1.0, updates / assumed.DRIFT_UPDATES)
        median = self.base.median ** (1 - way) * self.teacher.median**way
        return Spread(median, (1 - way) * self.base.sigma + way * self.teacher.sigma)


def assumed_lengths(sampling: Sampling) -> Lengths:
    spread = Spread(assumed.RESPONSE_SHARE * sampling.response_tokens, assumed.RESPONSE_SIGMA)
    return Lengths(min(assumed.PROMPT_TOKENS, sampling.prompt_tokens / 2), spread, spread)
