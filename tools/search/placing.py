"""Ways to share some nodes between the roles. A role has as many GPUs on each of its nodes: most frameworks need it."""

import math
from collections.abc import Iterator

from opd.shared.spec.layout import Node

Nodes = tuple[Node, ...]
_LADDER = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
MOST_NODES, MOST_GPUS_PER_NODE = _LADDER[-1], 16


def counts_up_to(most: int) -> list[int]:
    return sorted({count for count in (*_LADDER, most) if 1 <= count <= most})


def _seatings(nodes: int, teachers: int, room: int) -> Iterator[list[int]]:
    """How many teachers each node has: as many on each of the last nodes. A node has `room` for so many."""
    if not teachers:
        yield [0] * nodes
    for each in range(1, min(teachers, room) + 1):
        holders = math.ceil(teachers / each)
        if holders <= nodes:
            yield [0] * (nodes - holders) + [each] * holders


def _apart(seats: list[int], free: list[int], split: int) -> Iterator[Nodes]:
    for holders in counts_up_to(len(free)):
        most = min(free[:holders])
        for gpus in range(1, most + 1) if holders == 1 else filter(None, [most]):
            trainer = [gpus] * holders + [0] * (len(free) - holders)
            room = [(left - taken) // split for left, taken in zip(free, trainer, strict=True)]
            for engines in sorted(set(room) - {0}):
                yield tuple(
                    Node(trainer_gpus=taken, teachers=seat, policy_engines=engines if fits >= engines else 0)
                    for taken, seat, fits in zip(trainer, seats, room, strict=True)
                )


def _pooled(seats: list[int], free: list[int], split: int) -> Iterator[Nodes]:
    for pool in range(split, max(free) + 1, split):
        yield tuple(
            Node(trainer_gpus=pool if left >= pool else 0, teachers=seat)
            for left, seat in zip(free, seats, strict=True)
        )


def placements(count: int, width: int, teachers: int, teacher_gpus: int, split: int, colocate: bool) -> Iterator[Nodes]:
    """On `count` nodes of `width` GPUs, none of them empty, with policy engines of `split` GPUs."""
    for seats in _seatings(count, teachers, width // teacher_gpus):
        free = [width - seat * teacher_gpus for seat in seats]
        for nodes in (_pooled if colocate else _apart)(seats, free, split):
            if Node() not in nodes:
                yield nodes
