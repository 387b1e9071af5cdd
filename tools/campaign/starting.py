"""What a progress line says of a training launch: what start-up waits for, and how long is left."""

import contextlib
import statistics
import time
from collections.abc import Sequence

from opd.shared.adapter import Adapter
from opd.shared.errors import BadInput
from opd.shared.kept_estimate import kept_estimate
from opd.shared.records import Update
from opd.shared.run_folder import RunFolder
from opd.shared.runtime.attempts import Attempt
from opd.shared.runtime.ending import board_of
from opd.shared.spec.fields import clock

_MOST_NAMED = 3


def left_s(updates: Sequence[Update], to_do: int) -> float | None:
    """At the median pace so far. The first update is cold, and counts only while it is alone."""
    paces = [each.step_s for each in updates[1:] or updates if each.step_s is not None]
    return statistics.median(paces) * to_do if paces else None


def _doing(attempt: Attempt) -> str:
    with contextlib.suppress(OSError, BadInput):  # the plan is written once every node has come up
        processes, reached = attempt.plan.processes, board_of(attempt).keys("reached")
        awaited = {name for each in processes for name in each.after} - reached
        names = [each.name for each in processes if each.name in awaited and reached.issuperset(each.after)]
        if not names:
            return "loading models and making the first update"
        more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
        return f"waiting for {', '.join(names[:_MOST_NAMED])}{more}"
    return "waiting for the nodes"


def _first_update_s(run: RunFolder, adapter: Adapter, attempt: Attempt) -> tuple[float, str] | None:
    """From a launch's start to the end of its first update, and what says so."""
    for earlier in reversed([each for each in run.attempts("train") if each != attempt]):
        with contextlib.suppress(BadInput):
            for first in adapter.updates(earlier.path)[:1]:
                if first.ended_at is not None:
                    return first.ended_at - earlier.start.started_at, "the last launch"
    kept = kept_estimate(run)
    if kept and (part := kept.parts.get("start-up")) and part.seconds and "median_update_s" in kept.figures:
        return part.seconds.value + kept.figures["median_update_s"].value, "the estimate"
    return None


def start_up(run: RunFolder, adapter: Adapter, attempt: Attempt) -> str:
    """For a launch that has logged no update yet."""
    text = f"starting: {_doing(attempt)}"
    if (expected := _first_update_s(run, adapter, attempt)) is None:
        return text
    seconds, source = expected[0] - (time.time() - attempt.start.started_at), expected[1]
    if seconds <= 0:
        return f"{text}; slower than {source}"
    return f"{text}; first update in about {clock(seconds)}, going by {source}"
