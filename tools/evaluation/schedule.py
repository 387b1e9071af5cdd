"""One queue for all engines: which samples go where, and when a failed one is tried again.

It has no thread and reads no clock, so that a simulation runs the very code that a benchmark does.
"""

import heapq
import math
import random
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from opd.shared.engines.client import EngineError

_LONGEST_WAIT_S = 120
_TRIAL_SAMPLES = 3  # with fewer, a long problem that was lucky once is left until the end
_BAD_REQUEST = (400, 413, 422)


@dataclass(eq=False)
class Job:
    """One request: some samples of one problem."""

    problem: str
    samples: tuple[int, ...]
    started_at: float = 0
    not_before: float = 0
    failed_on: list[int] = field(default_factory=list)


@dataclass
class _Engine:
    slots: int
    limit: int
    """Fewer than `slots` while the server pushes back."""
    busy: int = 0
    failures: int = 0
    """Rounds of requests that have failed since the last success. Requests that fail together are one round."""
    failed_at: float = -math.inf
    paused_until: float = 0
    is_gone: bool = False


@dataclass
class _Problem:
    lengths: list[int]
    waiting: deque[Job] = field(default_factory=deque)
    tried: int = 0

    @property
    def rank(self) -> tuple[float, int]:
        """Longest first, once a few samples of each have been tried. One of which nothing has come back is slow."""
        is_known = self.lengths and self.tried >= _TRIAL_SAMPLES
        return -(sum(self.lengths) / len(self.lengths) if is_known else math.inf), self.tried


class Schedule:
    def __init__(
        self,
        jobs: Iterable[Job],
        slots: Sequence[int],
        lengths: Mapping[str, Sequence[int]],
        retries: int = 5,
        backoff_s: float = 1,
    ) -> None:
        self.retries, self.backoff_s = retries, backoff_s
        self.failures = 0
        self.lost: list[tuple[Job, EngineError]] = []
        self._engines = [_Engine(each, each) for each in slots]
        self._problems: dict[str, _Problem] = {}
        for job in jobs:
            known = list(lengths.get(job.problem, ()))
            self._problems.setdefault(job.problem, _Problem(known, tried=len(known))).waiting.append(job)
        self._untried = sum(len(job.samples) for problem in self._problems.values() for job in problem.waiting)
        self._ranked = sorted((problem.rank, name) for name, problem in self._problems.items())
        self._again: list[Job] = []
        self._random = random.Random(0)

    @property
    def busy(self) -> int:
        return sum(engine.busy for engine in self._engines)

    @property
    def is_over(self) -> bool:
        return not (self.busy or self._untried or self._again)

    @property
    def waiting(self) -> int:
        """Samples that no engine has."""
        return self._untried + sum(len(job.samples) for job in self._again)

    def add_engine(self, slots: int) -> int:
        self._engines.append(_Engine(slots, slots))
        return len(self._engines) - 1

    def withdraw(self, index: int) -> None:
        """With no engine left, the samples wait for one to be added."""
        self._engines[index].is_gone = True

    def is_busy(self, index: int) -> bool:
        return self._engines[index].busy > 0

    @property
    def _present(self) -> dict[int, _Engine]:
        return {index: engine for index, engine in enumerate(self._engines) if not engine.is_gone}

    def start(self, now: float) -> Iterator[tuple[int, Job]]:
        """Fill every free slot, on the least busy engine first."""
        free = {
            index
            for index, engine in self._present.items()
            if engine.busy < engine.limit and engine.paused_until <= now
        }
        while free:
            index = min(free, key=lambda each: (self._engines[each].busy / self._engines[each].slots, each))
            engine = self._engines[index]
            if job := self._next_job(index, now):
                job.started_at, engine.busy = now, engine.busy + 1
                yield index, job
            if not job or engine.busy >= engine.limit:
                free.remove(index)

    def _next_job(self, index: int, now: float) -> Job | None:
        if self._engines[index].failures > 1 and self._untried:
            # The engine or its problems may be at fault. Other problems tell which, and use up no sample's last try.
            return self._take(self._random.choice([name for name, each in self._problems.items() if each.waiting]))
        present = self._present
        fewest = min(engine.failures for engine in present.values())
        sound = {other for other, engine in present.items() if engine.failures == fewest}
        for job in self._again if index in sound else ():
            if job.not_before <= now and (index not in job.failed_on or sound.issubset(job.failed_on)):
                self._again.remove(job)
                return job
        while self._ranked:
            rank, name = heapq.heappop(self._ranked)
            if self._problems[name].waiting and self._problems[name].rank == rank:  # otherwise it is an outdated entry
                return self._take(name)
        return None

    def _take(self, name: str) -> Job:
        problem = self._problems[name]
        problem.tried, self._untried = problem.tried + 1, self._untried - len(problem.waiting[0].samples)
        heapq.heappush(self._ranked, (problem.rank, name))
        return problem.waiting.popleft()

    def succeeded(self, index: int, job: Job, lengths: Iterable[int]) -> None:
        engine, problem = self._engines[index], self._problems[job.problem]
        engine.busy, engine.failures, engine.limit = engine.busy - 1, 0, min(engine.slots, engine.limit + 2)
        engine.paused_until = min(engine.paused_until, engine.failed_at)
        problem.lengths += lengths
        heapq.heappush(self._ranked, (problem.rank, job.problem))

    def failed(self, index: int, job: Job, error: EngineError, now: float) -> None:
        engine = self._engines[index]
        engine.busy, self.failures = engine.busy - 1, self.failures + 1
        if error.status in _BAD_REQUEST:
            self.lost.append((job, error))
            return
        if error.status == 429:
            engine.limit = max(1, engine.busy)
            if engine.busy:  # the server is full of our own requests, which is no fault of its or the sample's
                job.not_before = now + self._wait(1, error)
                self._again.append(job)
                return
        if job.started_at >= engine.failed_at:
            engine.failures, engine.failed_at = engine.failures + 1, now
            engine.paused_until = now + self._wait(engine.failures, error)
        job.failed_on.append(index)
        job.not_before = now + self._wait(len(job.failed_on), error)
        if len(job.failed_on) > self.retries:
            self.lost.append((job, error))
        else:
            self._again.append(job)
        fewest = min((each.failures for each in self._present.values()), default=0)
        if not self.busy and fewest > self.retries:  # nothing works any more
            left = [*self._again, *(each for problem in self._problems.values() for each in problem.waiting)]
            self.lost += [(each, error) for each in left]
            self._again, self._untried, self._ranked = [], 0, []

    def _wait(self, failures: int, error: EngineError) -> float:
        return min(_LONGEST_WAIT_S, max(error.retry_after_s, self.backoff_s * 2.0 ** min(failures - 1, 30)))
