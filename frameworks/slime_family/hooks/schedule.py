"""The buffer's rule: what to send next, when a batch is whole, and what is stale. It needs only the standard library.

Batches count from 0, so batch `n` trains weights that have had `n` updates. A version is such a count too, and the lag
of a response in batch `n` is `n` minus the version that began it. All counts of work are in prompts.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    shares: Mapping[str, int]
    """Prompts of each task in a batch."""
    in_flight: int
    """Prompts being answered at once."""
    max_lag: int
    batches: int


def in_turns(limits: Limits) -> Limits:
    """The limits of engines that give their GPUs to the trainer, which they can do only once they are idle.

    So no more than the batch is sent, and nothing is left to cancel or to keep.
    """
    return Limits(limits.shares, min(limits.in_flight, sum(limits.shares.values())), 0, limits.batches)


def version_during(limits: Limits, batch: int, first: int = 0) -> int:
    """What the engines hold while `batch` is collected, in an attempt that began with batch `first`.

    train_async.py collects a batch before it publishes the update of the batch before. So the engines are one behind
    the weights that will train on it, which is why Miles's own --max-weight-staleness is one short.
    """
    return max(first, batch - 1) if limits.max_lag else batch


def _batches_open_to(limits: Limits, batch: int, version: int) -> int:
    return min(version + limits.max_lag + 1, limits.batches) - batch


def is_stale(limits: Limits, batch: int, version: int) -> bool:
    """Whether a response that `version` began is of no use to `batch` or to any after it."""
    return _batches_open_to(limits, batch, version) < 1


def is_whole(limits: Limits, ready: Mapping[str, int]) -> bool:
    return all(ready[task] >= share for task, share in limits.shares.items())


def next_task(
    limits: Limits, batch: int, version: int, running: Mapping[str, int], ready: Mapping[str, int]
) -> str | None:
    """The task of the next prompt to send while `batch` is the next to be taken, or None when none is to be sent.

    Finished prompts hold their places: a replacement could only ever displace a longer response.
    """
    if is_stale(limits, batch, version) or sum(running.values()) >= limits.in_flight:
        return None
    batches, size = _batches_open_to(limits, batch, version), sum(limits.shares.values())
    filled = {}
    for task, share in limits.shares.items():
        pending = running[task] + ready[task]
        if pending < batches * share or pending * size < limits.in_flight * share:
            filled[task] = pending / share
    return min(filled, key=filled.__getitem__, default=None)
