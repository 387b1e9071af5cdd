"""One server's capture as totals that only rise: restarts are taken out, and no rank counts twice."""

import functools
import re
from array import array
from collections import defaultdict
from pathlib import Path

import numpy as np

from opd.shared.engines import metric_names as names
from opd.shared.engines.metric_names import Quantity, Series
from opd.shared.telemetry.readings import MAX_UNKNOWN_SHARE, Accrual, gaps, highest, readings

_LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')
_KINDS = {"le", "mode", "source", "finished_reason", "cache_source"}
"""Labels that divide what one process counts. The others tell processes apart."""
_CLOCK_SLACK_S = 60


def _labels(series: str) -> dict[str, str]:
    return dict(_LABEL.findall(series))


def _one_rank_each(found: list[str]) -> list[str]:
    """Tensor, pipeline, expert and context ranks all report the same requests. Data-parallel ranks each have theirs."""
    copies = defaultdict(list)
    for series in found:
        labels = _labels(series)
        ranks = [labels.pop(key).zfill(6) for key in sorted(labels) if key.endswith("_rank") and key != "dp_rank"]
        copies[frozenset(labels.items())].append((ranks, series))
    return [min(each)[1] for each in copies.values()]


def _carried(values: np.ndarray) -> np.ndarray:
    """Each column's last known value, and 0 before its first: a series appears at its first use."""
    known = np.maximum.accumulate(np.where(np.isnan(values), 0, np.arange(len(values))[:, None]), axis=0)
    return np.asarray(np.nan_to_num(np.take_along_axis(values, known, axis=0)))


def _steps(values: np.ndarray, restarted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What one process's counters gained by each scrape, and where they began again. When one falls, all of them did.

    A series that is merely missing from a page keeps its value: taking that for a reset would count it twice.
    """
    steps, resets, last = np.zeros_like(values), restarted.copy(), np.zeros(values.shape[1])
    for index, row in enumerate(values):
        if resets[index] or (row < last).any():
            resets[index], last = True, np.zeros_like(last)
        now = np.fmax(row, last)
        steps[index], last = now - last, now
    return steps, resets


class Server:
    def __init__(self, path: Path, began: float) -> None:
        """`began` is the start of the allocation, when every counter of a server that it started was 0."""
        self.name, self.interval_s = path.stem, 0.0
        self.role: str | None = None
        self.error: str | None = None
        """Why the last failed scrape failed."""
        scraped, self._columns, self._values = self._read(path)
        self._scraped = scraped
        self._counters: dict[Quantity, tuple[Series, list[str], Accrual]] = {}
        self._gauges: dict[Quantity, Accrual] = {}
        self._peaks: dict[Quantity, np.ndarray] = {}
        if not len(scraped):
            return

        started = self._select([names.PROCESS_START]) if names.PROCESS_START in self._columns else None
        restarted = np.zeros(len(scraped), bool)
        if started is not None:
            born = _carried(started)[:, 0]
            restarted[1:] = (np.abs(np.diff(born)) > 1) & (born[:-1] > 0)
        steps, resets = self._all_steps(restarted)
        is_older = started is not None and started[0, 0] < began - _CLOCK_SLACK_S
        if is_older or scraped[0] <= began:  # what it had counted by its first scrape is not ours
            self._times, steps, resets = scraped, steps[1:], resets[1:]
        else:
            self._times = np.concatenate([[began], scraped])

        self._gaps = gaps(self._times, self.interval_s)
        self._seen = Accrual.of_steps(self._times, np.diff(self._times) * ~self._gaps)
        self._lost = Accrual.of_steps(self._times, np.diff(self._times) * (self._gaps & resets))
        for quantity in names.COUNTERS:
            self._add_counter(quantity, steps)

    def _read(self, path: Path) -> tuple[np.ndarray, dict[str, int], np.ndarray]:
        """The moments, each series' column, and a matrix in which NaN marks a series that a page lacked."""
        times: list[float] = []
        pages: dict[tuple[str, ...], tuple[list[int], array[float]]] = {}
        for row in readings(path):
            self.role, self.error = row.get("role", self.role), row.get("error", self.error)
            self.interval_s = row.get("interval_s", self.interval_s)
            if series := row.get("series"):
                rows, numbers = pages.setdefault(tuple(series), ([], array("d")))
                numbers.extend(series.values())
                rows.append(len(times))
                times.append(row["t"])
        columns = {series: index for index, series in enumerate(sorted({each for page in pages for each in page}))}
        values = np.full((len(times), len(columns)), np.nan)
        for page, (rows, numbers) in pages.items():
            values[np.ix_(rows, [columns[series] for series in page])] = np.reshape(numbers, (len(rows), len(page)))
        return np.array(times, float), columns, values

    def _select(self, series: list[str], matrix: np.ndarray | None = None) -> np.ndarray:
        return (self._values if matrix is None else matrix)[:, [self._columns[each] for each in series]]

    def _all_steps(self, restarted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        processes = defaultdict(list)
        for series, column in self._columns.items():
            if series.partition("{")[0] in names.COUNTER_NAMES:
                processes[frozenset(each for each in _labels(series).items() if each[0] not in _KINDS)].append(column)
        steps, resets = np.zeros_like(self._values), restarted.copy()
        for columns in processes.values():
            steps[:, columns], own = _steps(self._values[:, columns], restarted)
            resets |= own
        return steps, resets

    def _best(self, quantity: Quantity) -> tuple[Series, list[str]] | None:
        ways = ((way, _one_rank_each([each for each in self._columns if way.matches(each)])) for way in quantity)
        return next((each for each in ways if each[1]), None)

    def _add_counter(self, quantity: Quantity, steps: np.ndarray) -> None:
        if best := self._best(quantity):
            way, series = best
            own = self._select(series, steps)
            if hits := self._best(tuple(map(Series, way.less))):
                own = np.hstack([own, -self._select(hits[1], steps)])
            self._counters[quantity] = way, series, Accrual.of_steps(self._times, own)

    def coverage(self, start: float, end: float) -> float:
        """The share of a window that lies between timely scrapes."""
        return float(self._seen.between(start, end)) / (end - start) if len(self._scraped) and end > start else 0.0

    def knows(self, start: float, end: float) -> bool:
        """Whether counters give this window. A gap that lies wholly inside it loses nothing, short of a restart."""
        if not len(self._scraped) or end <= start:
            return False
        times = self._times
        unknown = max(0, times[0] - start) + max(0, end - times[-1]) + self._lost.between(start, end)
        for step in {int(times.searchsorted(start, "right")) - 1, int(times.searchsorted(end)) - 1}:
            if 0 <= step < len(self._gaps) and self._gaps[step] and (times[step] < start or times[step + 1] > end):
                unknown += min(end, times[step + 1]) - max(start, times[step])
        return bool(unknown <= MAX_UNKNOWN_SHARE * (end - start))

    def _is_watched(self, start: float, end: float) -> bool:
        """Whether gauges give this window. They know nothing of any gap, but the server's start-up is no gap."""
        return self.coverage(max(start, self._scraped[0]), end) >= 1 - MAX_UNKNOWN_SHARE

    @property
    def never_answered(self) -> bool:
        return not len(self._scraped)

    def counts_at_finish(self, quantity: Quantity) -> bool:
        return quantity in self._counters and self._counters[quantity][0].at_finish

    @property
    def adds_series_on_use(self) -> bool:
        """SGLang exposes no counter until it has moved, so there a missing one is 0."""
        return any(series.startswith("sglang:") for series in self._columns)

    def increase(self, quantity: Quantity, start: float, end: float) -> float | None:
        if quantity not in self._counters:
            return None
        return max(0.0, float(self._counters[quantity][2].between(start, end).sum()))

    def latency_counts(self, start: float, end: float) -> dict[float, float]:
        """How many requests took at most each bucket's edge."""
        counts: dict[float, float] = defaultdict(float)
        if found := self._counters.get(names.LATENCY_BUCKETS):
            for series, count in zip(found[1], found[2].between(start, end).tolist(), strict=True):
                counts[_edge(series)] += count
        return counts

    def mean(self, quantity: Quantity, start: float, end: float) -> float | None:
        """A gauge's mean over the scraped part of a window, summed over the server's engines."""
        if quantity not in self._gauges:
            if not (best := self._best(quantity)):
                return None
            level = _carried(self._select(best[1])).sum(axis=1)[len(self._scraped) + 1 - len(self._times) :]
            self._gauges[quantity] = Accrual.of_steps(self._times, level * np.diff(self._times) * ~self._gaps)
        seen = self._seen.between(start, end)
        return float(self._gauges[quantity].between(start, end) / seen) if self._is_watched(start, end) else None

    def peak(self, quantity: Quantity, start: float, end: float) -> float | None:
        """A gauge's highest reading on any of the server's engines."""
        if quantity not in self._peaks:
            best = self._best(quantity)
            self._peaks[quantity] = np.fmax.reduce(self._select(best[1]), axis=1) if best else np.array([])
        return highest(self._scraped, self._peaks[quantity], start, end) if self._is_watched(start, end) else None


@functools.cache
def _edge(series: str) -> float:
    return float(_labels(series).get("le", "inf"))
