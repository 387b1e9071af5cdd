"""One model's turn on the GPUs: its work, on engines that come and go."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic

from opd.shared.engines.chat import ChatResponder, model_card, scorer_of
from opd.shared.engines.client import EngineClient
from opd.shared.engines.responder import Responder, Scorer
from opd.shared.spec.engines import BenchmarkEngines
from opd.shared.tasks.problems import system_prompt
from opd.tools.evaluation.benchmark import Benchmark
from opd.tools.evaluation.dispatch import Asked, Dispatch
from opd.tools.evaluation.handover import Seat
from opd.tools.evaluation.meter import Hardware, Meter, Paid
from opd.tools.evaluation.prompt_ids import Encode
from opd.tools.evaluation.work import Work
from opd.tools.report.terminal import say


@dataclass
class _UnderWay(Generic[Asked]):
    work: Work[Asked]
    meter: Meter
    dispatch: Dispatch[Asked]
    places: dict[Seat, int]
    """Of each engine, in the schedule."""


class Turn(ABC, Generic[Asked]):
    def __init__(self, samples: dict[str, int], policy: BenchmarkEngines, after: Sequence[str] = ()) -> None:
        """`samples` is about how many it has to do for each benchmark. It begins once the models `after` are over."""
        self.policy, self.after, self._later = policy, after, samples
        self.total, self.paid = sum(samples.values()), Paid()
        self.engines: dict[Seat, Asked] = {}
        self._now: _UnderWay[Asked] | None = None

    @abstractmethod
    def _engine(self, client: EngineClient) -> Asked: ...

    @abstractmethod
    def _work(self, benchmark: str) -> Work[Asked] | None: ...

    @property
    def is_over(self) -> bool:
        return not (self._now or self._later)

    @property
    def waiting(self) -> int:
        return sum(self._later.values()) + (self._now.work.schedule.waiting if self._now else 0)

    @property
    def left(self) -> int:
        return sum(self._later.values()) + (self._now.work.total - self._now.work.done if self._now else 0)

    @property
    def failures(self) -> int:
        return self._now.work.schedule.failures if self._now else 0

    def is_busy(self, seat: Seat) -> bool:
        now = self._now
        return now is not None and seat in now.places and now.work.schedule.is_busy(now.places[seat])

    def join(self, seat: Seat, client: EngineClient) -> None:
        self.engines[seat] = self._engine(client)
        if self._now:
            self._place(self._now, seat)

    def _place(self, now: _UnderWay[Asked], seat: Seat) -> None:
        now.dispatch.add(self.engines[seat])
        now.places[seat] = now.work.schedule.add_engine(self.engines[seat].slots)

    def withdraw(self, seat: Seat) -> None:
        """It is sent nothing more."""
        if self.engines.pop(seat, None) and self._now:
            self._now.work.schedule.withdraw(self._now.places[seat])
            self._now.dispatch.dismiss(self._now.places[seat])

    def step(self, hardware: Hardware, arrival: threading.Event) -> None:
        """Save what has come back, and send what there is room for. It does not wait."""
        while self.engines and self._later and not self._now:
            self._begin(hardware, arrival)
        if not (now := self._now):
            return
        now.dispatch.step(0)
        now.meter.tick()
        if now.dispatch.is_over:
            self.close()
            now.dispatch.raise_fatal()
            work, seconds = now.work, now.meter.elapsed_s
            say(f"{work.title}: {work.done}/{work.total}, {seconds:.0f} s  {work.conclude()[1]}".strip())

    def _begin(self, hardware: Hardware, arrival: threading.Event) -> None:
        benchmark = next(iter(self._later))
        del self._later[benchmark]
        if work := self._work(benchmark):
            meter = Meter(work.folder, hardware, work.is_teacher, self.paid)
            dispatch = Dispatch(work.schedule, work.ask, lambda results: work.save(results, meter), arrival)
            self._now = _UnderWay(work, meter, dispatch, {})
            for seat in self.engines:
                self._place(self._now, seat)

    def close(self) -> None:
        """Keep the responses that have come back, and the time that they took."""
        now, self._now = self._now, None
        if now:
            self.paid = Paid()
            try:
                now.dispatch.close()
            finally:
                now.meter.save()

    def give_up(self) -> None:
        self.close()
        self._later = {}


class Sampling(Turn[Responder]):
    def __init__(self, benchmark: Benchmark, encode: Encode | None, policy: BenchmarkEngines) -> None:
        super().__init__({benchmark.name: benchmark.missing()}, policy)
        self.benchmark, self.encode = benchmark, encode

    def _engine(self, client: EngineClient) -> Responder:
        recipe, in_flight = self.benchmark.recipe, self.policy.in_flight
        system = system_prompt(recipe.data)
        return ChatResponder(client, model_card(client), recipe.sampling, system, in_flight, self.encode)

    def _work(self, benchmark: str) -> Work[Responder]:
        return self.benchmark.sampling(min(each.group for each in self.engines.values()), self.policy)


class Scoring(Turn[Scorer]):
    """A teacher scores the responses of all the others after the last has been written, so that it is loaded once."""

    def __init__(self, task: str, benchmarks: Sequence[Benchmark], policy: BenchmarkEngines) -> None:
        self.task, self.benchmarks = task, {each.name: each for each in benchmarks}
        samples = {each.name: len(each.problems[task]) * each.recipe.benchmark.samples for each in benchmarks}
        super().__init__(samples, policy, after=list(samples))

    def _engine(self, client: EngineClient) -> Scorer:
        return scorer_of(client, self.policy.in_flight)

    def _work(self, benchmark: str) -> Work[Scorer] | None:
        own = self.benchmarks[benchmark]
        return own.scoring(self.task, self.policy) if self.task in own.awaiting_teachers() else None
