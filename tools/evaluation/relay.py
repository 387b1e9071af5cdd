"""Takes several models' turns to their end on one machine, starting and stopping engines as the handover says."""

import contextlib
import math
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from opd.shared.engines.client import EngineClient, EngineError
from opd.shared.runtime.on_demand import OnDemand
from opd.tools.evaluation.handover import Handover, Seat
from opd.tools.evaluation.meter import Hardware
from opd.tools.evaluation.turns import Turn
from opd.tools.report.terminal import progress, say

_TICK_S, _LOOK_S = 0.05, 0.1
_STRAGGLER_S = 30


@dataclass(frozen=True)
class Server:
    process: str
    client: EngineClient
    stays: bool
    """It changes models without starting again."""


class Relay:
    def __init__(
        self,
        turns: Mapping[str, Turn[Any]],
        servers: Mapping[Seat, Server],
        processes: OnDemand,
        hardware: Hardware,
        began: float,
    ) -> None:
        """`servers` has every engine that may be started. The GPUs have been paid for since `began`."""
        self.turns, self.servers, self.processes, self.hardware = turns, servers, processes, hardware
        self.handover = Handover({model: [seat.gpus for seat in servers if seat.model == model] for model in turns})
        self._paid_until, self._looked = began, -math.inf
        self._loading: dict[Seat, float] = {}
        self._leaving: set[Seat] = set()
        self._patience: dict[str, float] = {}
        self._silent_since: dict[Seat, float] = {}
        self._fatal: str | None = None
        """The last engine of the first model for which no place was left."""

    def run(self) -> None:
        """A model that no engine can serve fails the command, once the others have done their work."""
        turns, arrival = self.turns.values(), threading.Event()
        title = f"Benchmark {next(iter(self.turns))}" if len(turns) == 1 else f"Benchmark of {len(turns)} models"
        with progress(title, sum(turn.total for turn in turns)) as report, contextlib.ExitStack() as closing:
            for turn in turns:
                closing.callback(turn.close)
            closing.callback(self._charge)
            while not all(turn.is_over for turn in turns):
                arrival.wait(_TICK_S)
                arrival.clear()
                self._charge()
                self._look()
                for turn in turns:
                    turn.step(self.hardware, arrival)
                self._hand_over()
                report(sum(turn.total - turn.left for turn in turns), self._note())
            if self._fatal:
                self.processes.fail_with(self._fatal)

    def _note(self) -> str:
        notes = [model for model, turn in self.turns.items() if turn.engines and not turn.is_over]
        if self._loading:
            notes.append(f"starting {self.hardware.engine}")
        if failures := sum(turn.failures for turn in self.turns.values()):
            notes.append(f"{failures} failed requests")
        return ", ".join(notes)

    def _charge(self) -> None:
        """The machine's time goes to the models that are at work, by their GPUs. So idle ones are paid for too."""
        seats = [seat for seat in self.handover.taken if not self.turns[seat.model].is_over]
        if not seats:
            return
        now = time.monotonic()
        each_gpu_s = (now - self._paid_until) / sum(len(seat.gpus) for seat in seats)
        self._paid_until = now
        for seat in seats:
            paid = self.turns[seat.model].paid
            if seat in self._loading:
                paid.startup_s += each_gpu_s * len(seat.gpus)
            else:
                paid.working_s += each_gpu_s * len(seat.gpus)

    def _look(self) -> None:
        if time.monotonic() - self._looked > _LOOK_S:
            self._looked = time.monotonic()
            self.processes.look()
        for seat in self._staying():
            if self.servers[seat].process in self.processes.failed:
                self._lose(seat)
        for seat in [seat for seat in self._loading if self._may_join(seat)]:
            self._join(seat)

    def _join(self, seat: Seat) -> None:
        """One that does not answer may have just died, and then the supervisor soon says so."""
        try:
            self.turns[seat.model].join(seat, self.servers[seat].client)
        except EngineError:
            if time.monotonic() - self._silent_since.setdefault(seat, time.monotonic()) > _STRAGGLER_S:
                raise
        else:
            del self._loading[seat]
            self._silent_since.pop(seat, None)

    def _staying(self) -> list[Seat]:
        return [seat for seat in self.handover.taken if seat not in self._leaving]

    def _may_join(self, seat: Seat) -> bool:
        """A model's first engine waits a little for its others, or it would take all of a small benchmark."""
        if self.servers[seat].process not in self.processes.ready:
            return False
        now, own = time.monotonic(), (each for each in self._loading if each.model == seat.model)
        until = self._patience.setdefault(seat.model, now + _STRAGGLER_S + (now - self._loading[seat]) / 10)
        return now > until or all(self.servers[each].process in self.processes.ready for each in own)

    def _lose(self, seat: Seat) -> None:
        process = self.servers[seat].process
        self.handover.failed(seat)
        self._release(seat)
        if self.handover.is_hopeless(seat.model) and not self.turns[seat.model].is_over:
            self.turns[seat.model].give_up()
            self._fatal = self._fatal or process
        if not all(turn.is_over for turn in self.turns.values()):
            log = self.processes.running.attempt.log(process)
            say(f"Warning: {seat.model}: {self.processes.failure(process).reason} Other engines go on. See {log}")

    def _release(self, seat: Seat) -> None:
        self.turns[seat.model].withdraw(seat)
        self._loading.pop(seat, None)
        self._leaving.add(seat)
        if not self.servers[seat].stays:
            self.processes.stop(self.servers[seat].process)

    def _is_busy(self, seat: Seat) -> bool:
        return self.turns[seat.model].is_busy(seat)

    def _hand_over(self) -> None:
        open_turns = {model for model, turn in self.turns.items() if not turn.is_over}
        waiting = {model: turn.waiting for model, turn in self.turns.items() if open_turns.isdisjoint(turn.after)}
        for seat in self.handover.drained(waiting, self._is_busy):
            if seat not in self._leaving:
                self._release(seat)
        for seat in list(self._leaving):
            # The next engine takes the same port, and must get no request that was meant for this one.
            if self.servers[seat].process not in self.processes.stopping and not self._is_busy(seat):
                self._leaving.remove(seat)
                self.handover.leave(seat)
        for seat in self.handover.fill(waiting):
            self._loading[seat] = time.monotonic()
            self.processes.start(self.servers[seat].process)
