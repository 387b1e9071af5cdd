"""What a role's servers did between two moments. If one of them is unknown for that time, so is their sum."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from opd.shared.engines.metric_names import Quantity
from opd.shared.telemetry.server import Server

_NOTHING = 1e-9


def bucket_quantile(quantile: float, counts: Mapping[float, float]) -> float | None:
    """As Prometheus estimates it: linear within a bucket, and the top finite edge beyond the last."""
    total = counts.get(math.inf, 0.0)
    low, below = 0.0, 0.0
    for high in sorted(counts) if total > _NOTHING else ():
        if counts[high] >= quantile * total:
            share = (quantile * total - below) / (counts[high] - below)
            return low if high == math.inf else low + (high - low) * share
        low, below = high, counts[high]
    return None


@dataclass(frozen=True)
class Window:
    servers: Sequence[Server]
    """Empty when the window is unknown."""
    start: float
    end: float
    coverage: float | None
    """That of the server that was scraped least. None when the role has no captured server."""

    def increase(self, quantity: Quantity) -> float | None:
        found = [(server, server.increase(quantity, self.start, self.end)) for server in self.servers]
        known = [value for _, value in found if value is not None]
        is_whole = all(value is not None or server.adds_series_on_use for server, value in found)
        return sum(known) if known and is_whole else None

    def latency_quantiles(self, *quantiles: float) -> list[float | None]:
        """Of the requests that ended in the window. Buckets with different edges are never added."""
        found = [counts for server in self.servers if (counts := server.latency_counts(self.start, self.end))]
        is_alike = bool(found) and all(counts.keys() == found[0].keys() for counts in found)
        total = {edge: sum(counts[edge] for counts in found) for edge in found[0]} if is_alike else {}
        return [bucket_quantile(quantile, total) for quantile in quantiles]

    def mean(self, quantity: Quantity) -> float | None:
        found = [server.mean(quantity, self.start, self.end) for server in self.servers]
        return sum(filter(None, found)) + 0.0 if found and None not in found else None

    def peak(self, quantity: Quantity) -> float | None:
        found = [server.peak(quantity, self.start, self.end) for server in self.servers]
        return max(filter(None, found), default=0.0) if found and None not in found else None


class Servers:
    """Every server of one attempt."""

    def __init__(self, captures: Path, began: float | None) -> None:
        self.all = [Server(path, math.inf if began is None else began) for path in sorted(captures.glob("*.jsonl"))]

    def window(self, role: str, start: float | None, end: float | None) -> Window:
        own = [server for server in self.all if server.role == role]
        if start is None or end is None or not own:
            return Window([], 0.0, 0.0, None)
        coverage = round(min(server.coverage(start, end) for server in own), 4)
        return Window(own if all(server.knows(start, end) for server in own) else [], start, end, coverage)
