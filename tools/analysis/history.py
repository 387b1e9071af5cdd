"""A run's attempts, and which of their updates led to its final weights."""

import contextlib
import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from opd.frameworks.registry import adapter_for
from opd.shared.adapter import Adapter
from opd.shared.records import Sample, Update
from opd.shared.run_folder import RunFolder
from opd.shared.runtime.attempts import Attempt, Outcome, Start, attempts_in
from opd.tools.analysis import imported
from opd.tools.analysis.partial_reads import UNREADABLE, Missing, without_damaged_lines
from opd.tools.analysis.schema import Cells


@dataclass(frozen=True)
class Span:
    """An update and its window: from the previous update's end, or the allocation's start, to its own end."""

    update: Update
    start: float | None
    given: Cells = field(default_factory=dict)
    """Further columns that an imported table holds."""

    @property
    def seconds(self) -> float | None:
        if self.update.window_s is not None:
            return self.update.window_s
        end = self.update.ended_at
        return None if end is None or self.start is None or end < self.start else end - self.start


@dataclass(frozen=True)
class Stretch:
    """One attempt of any stage, with those of its updates that no later attempt did again."""

    attempt: Attempt
    start: Start | None
    outcome: Outcome | None
    spans: list[Span] = field(default_factory=list)
    last_update_at: float | None = None
    """Whether or not that update was kept."""
    restart: int = 0
    """An imported table may hold several attempts."""
    ends: tuple[float, ...] = ()
    """Of all its updates, kept or not."""

    @property
    def name(self) -> str:
        return self.attempt.path.name + (f"-{self.restart + 1}" if self.restart else "")

    @property
    def stage(self) -> str:
        return self.attempt.path.name.partition("-")[2]

    @property
    def began(self) -> float | None:
        return self.start.started_at if self.start and self.stage != imported.STAGE else None


def _spans(updates: list[Update], began: float | None, resumed_after: int) -> Iterator[Span]:
    """After an update whose record is lost, the next window's start is unknown."""
    number, start = resumed_after, began
    for update in updates:
        yield Span(update, start if update.update == number + 1 else None)
        number, start = update.update, update.ended_at


def _imported_stretches(attempt: Attempt, source: imported.Imported) -> Iterator[Stretch]:
    groups: list[list[tuple[Update, Cells]]] = [[]]
    named = None
    for update, given in zip(source.updates, source.further_columns, strict=True):
        if named and given.get("attempt", named) != named:  # an empty cell goes on with the attempt above it
            groups.append([])
        named = given.get("attempt", named)
        groups[-1].append((update, given))
    for restart, group in enumerate(groups):
        windows = _spans([update for update, _ in group], None, 0)
        spans = [Span(span.update, span.start, given) for span, (_, given) in zip(windows, group, strict=True)]
        yield Stretch(attempt, None, None, spans, restart=restart)


class History:
    def __init__(self, run: RunFolder, framework: str, missing: Missing) -> None:
        self._framework, self._missing = framework, missing
        attempts = attempts_in(run.path)
        imports = [each for each in attempts if each.path.name.endswith(f"-{imported.STAGE}")]
        trains = [each for each in attempts if each.path.name.endswith("-train")]
        self.source = imported.read(imports[-1]) if imports and not trains else None
        self.stretches: list[Stretch] = []
        redone_after = float("inf")
        for attempt in reversed([each for each in attempts if each not in imports]):
            start = self._stored(attempt, "start")
            updates = self._updates(attempt.path) if attempt in trains else []
            after = start.resumed_after if start else updates[0].update - 1 if updates else None
            spans = _spans(updates, start.started_at if start else None, after or 0)
            kept = [span for span in spans if span.update.update <= redone_after]
            ends = tuple(each.ended_at for each in updates if each.ended_at is not None)
            outcome = self._stored(attempt, "outcome")
            self.stretches.insert(0, Stretch(attempt, start, outcome, kept, max(ends, default=None), ends=ends))
            if attempt in trains and after is not None:
                redone_after = min(redone_after, after)
        if self.source:
            self.stretches = list(_imported_stretches(imports[-1], self.source))

    @functools.cached_property
    def _adapter(self) -> Adapter:
        return adapter_for(self._framework)

    def _stored(self, attempt: Attempt, part: str) -> Any:
        return self._missing.read(f"The {part} of attempt {attempt.path.name}", lambda: getattr(attempt, part))

    def _updates(self, attempt: Path) -> list[Update]:
        read = self._adapter.updates
        what = f"The updates of attempt {attempt.name}"
        if (found := self._missing.read(what, lambda: read(attempt))) is not None:
            return found
        with without_damaged_lines(attempt) as view, contextlib.suppress(*UNREADABLE):
            return read(view)
        return []

    def _samples(self, attempt: Path) -> Iterator[Sample]:
        given = 0
        try:
            for sample in self._adapter.samples(attempt):
                given += 1
                yield sample
        except UNREADABLE as error:
            self._missing.add_error(f"The samples of attempt {attempt.name}", error)
            with without_damaged_lines(attempt) as view, contextlib.suppress(*UNREADABLE):
                yield from itertools.islice(self._adapter.samples(view), given, None)

    def with_samples(self, stretch: Stretch) -> Iterator[tuple[Span, list[Sample]]]:
        """Only one update's samples are in memory at a time."""
        samples = () if self.source else self._samples(stretch.attempt.path)
        groups = itertools.groupby(samples, lambda sample: sample.update)
        group = next(groups, None)
        for span in stretch.spans:
            while group and group[0] < span.update.update:
                group = next(groups, None)
            yield span, list(group[1]) if group and group[0] == span.update.update else []
