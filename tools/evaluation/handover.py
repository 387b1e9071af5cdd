"""Which model each of a machine's GPUs serves, and when it changes.

Like the schedule, it has no thread and reads no clock, so that a simulation runs the very code that a benchmark does.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

Share = tuple[int, ...]


@dataclass(frozen=True)
class Seat:
    """An engine: one model on some GPUs."""

    model: str
    gpus: Share


class Handover:
    """Loading is dear, and so is a tail. So models run side by side, each on few engines, and those that drain move on.

    `waiting` is, by model, how many samples no engine has begun.
    """

    def __init__(self, shares: Mapping[str, Sequence[Share]]) -> None:
        """`shares` are the places where an engine of each model may go."""
        self._seats = {model: [Seat(model, gpus) for gpus in own] for model, own in shares.items()}
        self._failed: set[Seat] = set()
        self.taken: list[Seat] = []

    def _usable(self, model: str) -> list[Seat]:
        return [seat for seat in self._seats[model] if seat not in self._failed]

    def _need(self, seat: Seat, waiting: int) -> tuple[float, int, int]:
        """The longest queue for each engine. Of those with none, the widest, which is the hardest to place later."""
        engines = sum(each.model == seat.model for each in self.taken)
        return waiting / engines if engines else math.inf, len(seat.gpus), waiting

    def fill(self, waiting: Mapping[str, int]) -> Iterator[Seat]:
        """The engines to start on the free GPUs."""
        while True:
            used = {gpu for seat in self.taken for gpu in seat.gpus}
            wanted = (seat for model, count in waiting.items() if count for seat in self._usable(model))
            free = [seat for seat in wanted if used.isdisjoint(seat.gpus)]
            if not free:
                return
            self.taken.append(max(free, key=lambda seat: self._need(seat, waiting[seat.model])))
            yield self.taken[-1]

    def drained(self, waiting: Mapping[str, int], is_busy: Callable[[Seat], bool]) -> list[Seat]:
        """The engines to stop. While no other model wants its GPUs, one stays, for the samples that may yet fail."""
        if not any(waiting.values()):
            return []
        return [seat for seat in self.taken if not waiting.get(seat.model) and not is_busy(seat)]

    def leave(self, seat: Seat) -> None:
        """Its GPUs are free."""
        self.taken.remove(seat)

    def failed(self, seat: Seat) -> None:
        """The model or the GPUs may be at fault, so only that pair is not tried again."""
        self._failed.add(seat)

    def is_hopeless(self, model: str) -> bool:
        return not self._usable(model)
