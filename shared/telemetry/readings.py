"""Reading a capture file back, and which stretches of time its readings vouch for."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import orjson

MAX_UNKNOWN_SHARE = 0.05
"""A window with more than this in a gap is null. A little is allowed: servers often exit with the last update."""

_MISSED_SCRAPES = 3
_SHORTEST_GAP_S = 10.0


def readings(path: Path) -> Iterator[dict[str, Any]]:
    """The rows, in order of time. One that is damaged, or from a clock that was set back, becomes a gap."""
    latest = -np.inf
    with path.open("rb") as file:
        for line in file:
            try:
                row = orjson.loads(line)
            except orjson.JSONDecodeError:
                continue
            if isinstance(row, dict) and isinstance(row.get("t"), int | float) and row["t"] > latest:
                latest = row["t"]
                yield row


def gaps(times: np.ndarray, interval_s: float) -> np.ndarray:
    """For each pair of neighbouring readings, whether they are too far apart to draw a line between."""
    return np.diff(times) > max(_MISSED_SCRAPES * interval_s, _SHORTEST_GAP_S)


@dataclass(frozen=True)
class Accrual:
    """Running totals, a row per moment. Between two moments a total rises in a straight line."""

    times: np.ndarray
    totals: np.ndarray

    @classmethod
    def of_steps(cls, times: np.ndarray, steps: np.ndarray) -> "Accrual":
        """From what was added between each moment and the next."""
        return cls(times, np.concatenate([np.zeros((1, *steps.shape[1:])), np.cumsum(steps, axis=0)]))

    def at(self, moment: float) -> Any:
        after = int(self.times.searchsorted(moment, "right"))
        if after in (0, len(self.times)):
            return self.totals[max(0, after - 1)]
        share = (moment - self.times[after - 1]) / (self.times[after] - self.times[after - 1])
        return self.totals[after - 1] + share * (self.totals[after] - self.totals[after - 1])

    def between(self, start: float, end: float) -> Any:
        return self.at(end) - self.at(start)


def highest(times: np.ndarray, values: np.ndarray, start: float, end: float) -> float | None:
    """The largest reading in a window. For one too short to hold any, the next reading."""
    first, last = times.searchsorted(start), times.searchsorted(end, "right")
    inside = values[first : max(last, first + 1)]
    inside = inside[~np.isnan(inside)]
    return float(inside.max()) if inside.size else None
