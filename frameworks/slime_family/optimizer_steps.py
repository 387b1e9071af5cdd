"""An update is a rollout. `step N` counts optimizer steps, of which a rollout may take several."""

import itertools
import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from opd.shared.records import Metrics

_SAMPLES = "train/global_batch_size"


class Line(NamedTuple):
    """One of the trainer's: `rollout` opens a rollout, each `step` follows, and `perf` closes it."""

    kind: str
    id: int
    time: float | None
    metrics: Metrics


def _in_order(lines: Sequence[Line]) -> list[Line]:
    """Ray may deliver a line late. One without a time keeps its place."""
    times: list[float] = []
    for line in lines:
        times.append(line.time or (times[-1] if times else 0))
    return [line for _, line in sorted(zip(times, lines, strict=True), key=lambda pair: pair[0])]


def _steps_without_an_end(lines: Sequence[Line]) -> int | None:
    """The steps of a rollout, by where one begins, for a log in which none ends."""
    steps = {line.id for line in lines if line.kind == "step"}
    starts = [(a.id, b.id) for a, b in itertools.pairwise(lines) if (a.kind, b.kind) == ("rollout", "step")]
    for rollout, step in reversed(starts):
        if rollout and step and step % rollout == 0:
            return step // rollout
        if rollout == step == 0:
            return len(steps)
    return 1 if len(steps) == 1 else None


def _together(steps: Sequence[Metrics], expected: int) -> Metrics:
    """The means over a rollout's steps, and the sum of their samples. Of only some of its steps, nothing is known."""
    found: Metrics = {}
    for key in steps[0] if len(steps) == expected else ():
        values = [value for step in steps if (value := step.get(key)) is not None]
        combine = sum if key == _SAMPLES else statistics.mean
        found[key] = combine(values) if len(values) == expected else None
    return found


def by_rollout(lines: Sequence[Line]) -> dict[int, Metrics]:
    """With k steps a rollout, step N is of rollout N // k, and the last step before `perf R` is (R + 1) k - 1."""
    lines, found = _in_order(lines), {}
    pending: list[Line] = []
    each = None

    def settle(steps_each: int) -> None:
        steps: dict[int, dict[int, Metrics]] = defaultdict(dict)
        for step in pending:
            own = steps[step.id // steps_each]
            own[step.id] = own.get(step.id, {}) | step.metrics
        found.update({rollout: _together([*own.values()], steps_each) for rollout, own in steps.items()})
        pending.clear()

    for line in lines:
        if line.kind == "step":
            pending.append(line)
        elif line.kind == "perf" and pending and (pending[-1].id + 1) % (line.id + 1) == 0:
            each = (pending[-1].id + 1) // (line.id + 1)
            settle(each)
    if each := each or _steps_without_an_end(lines):
        settle(each)
    return found
