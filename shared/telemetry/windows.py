"""What a role's servers did between two moments. Between two scrapes, a counter is taken to rise in a straight line."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from opd.shared.engines.metric_names import LATENCY_BUCKETS, Series
from opd.shared.files import read_log


class Server:
    """One server's captured counters, with resets taken out."""

    def __init__(self, path: Path) -> None:
        rows = [row for row in read_log(path) if row.get("series")]
        self.role: str | None = rows[0]["role"] if rows else None
        self.times = np.array([row["t"] for row in rows])
        self.totals: dict[str, np.ndarray] = {}
        for series in {series for row in rows for series in row["series"]}:
            values = np.array([row["series"].get(series, 0.0) for row in rows])  # a series appears at its first use
            steps = np.diff(values, prepend=0.0)
            self.totals[series] = np.cumsum(np.where(steps < 0, values, steps))

    def increases(self, wanted: Sequence[Series], start: float, end: float) -> dict[str, float] | None:
        """None when the scrapes do not reach to `end`. Before its first scrape, a server had served nothing of ours."""
        if not len(self.times) or end > self.times[-1]:
            return None
        return {
            series: float(np.diff(np.interp([start, end], self.times, totals))[0])
            for series, totals in self.totals.items()
            if any(each.matches(series) for each in wanted)
        } or None


class RoleWindows:
    def __init__(self, captures: Path, role: str) -> None:
        self.servers = [server for path in sorted(captures.glob("*.jsonl")) if (server := Server(path)).role == role]

    def _increases(self, wanted: Sequence[Series], start: float, end: float) -> list[tuple[str, float]]:
        found = [server.increases(wanted, start, end) for server in self.servers]
        return [pair for each in found if each for pair in each.items()] if all(found) else []

    def increase(self, wanted: Sequence[Series], start: float, end: float) -> float | None:
        found = self._increases(wanted, start, end)
        return sum(value for _, value in found) if found else None

    def latency_quantile(self, quantile: float, start: float, end: float) -> float | None:
        """As Prometheus estimates it: linear within a bucket, and the top finite edge beyond the last."""
        counts: dict[float, float] = {}
        for series, value in self._increases(LATENCY_BUCKETS, start, end):
            if edge := re.search(r'\ble="([^"]+)"', series):
                counts[float(edge[1])] = counts.get(float(edge[1]), 0.0) + value
        rank = quantile * counts.get(np.inf, 0.0)
        low, below = 0.0, 0.0
        for high in sorted(counts) if rank > 0 else ():
            if counts[high] >= rank:
                return low if high == np.inf else low + (high - low) * (rank - below) / (counts[high] - below)
            low, below = high, counts[high]
        return None
