"""Which updates led to the run's final weights, over all its attempts."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from opd.shared.adapter import Adapter
from opd.shared.attempts import Attempt
from opd.shared.records import Sample, Update
from opd.shared.run_folder import RunFolder


@dataclass(frozen=True)
class Span:
    """An update and its window: from the previous update's end, or the allocation's start, to its own end."""

    update: Update
    start: float | None

    @property
    def seconds(self) -> float | None:
        end = self.update.ended_at
        return None if end is None or self.start is None else end - self.start


@dataclass(frozen=True)
class Stretch:
    """The updates of one attempt that no later attempt did again."""

    attempt: Attempt
    spans: list[Span]

    def with_samples(self, adapter: Adapter) -> Iterator[tuple[Span, list[Sample]]]:
        """Only one update's samples are in memory at a time."""
        groups = itertools.groupby(adapter.samples(self.attempt.path), lambda sample: sample.update)
        group = next(groups, None)
        for span in self.spans:
            while group and group[0] < span.update.update:
                group = next(groups, None)
            yield span, list(group[1]) if group and group[0] == span.update.update else []


def stretches(run: RunFolder, adapter: Adapter) -> list[Stretch]:
    attempts, found = run.attempts("train"), []
    for index, attempt in enumerate(attempts):
        redone_after = min((later.start.resumed_after for later in attempts[index + 1 :]), default=None)
        updates = adapter.updates(attempt.path)
        starts = [attempt.start.started_at, *(update.ended_at for update in updates)]
        spans = [Span(update, start) for update, start in zip(updates, starts, strict=False)]
        found.append(
            Stretch(attempt, [each for each in spans if redone_after is None or each.update.update <= redone_after])
        )
    return found
