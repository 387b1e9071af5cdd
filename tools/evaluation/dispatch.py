"""Carries out a schedule: a thread for each request under way, and one thread that decides and saves."""

import contextlib
import queue
import resource
import threading
import time
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from opd.shared.engines.client import EngineError
from opd.shared.engines.responder import Reply, Responder, Scorer
from opd.shared.errors import BadInput
from opd.tools.evaluation.schedule import Job, Schedule

Ask = Callable[[Responder, Job], Sequence[Reply]]
Asked = TypeVar("Asked", Responder, Scorer)
Results = list[tuple[Job, Sequence[Reply]]]
_Result = tuple[int, Job, Sequence[Reply] | Exception]

_TICK_S = 0.05
_REFUSED = (401, 403)


def allow_sockets(count: int) -> None:
    """The usual limit of 1,024 open files is what eight engines' connections alone take."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = count + 256 if hard == resource.RLIM_INFINITY else min(hard, count + 256)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


class Dispatch(Generic[Asked]):
    """Its threads are daemons, which Ctrl-C need not wait for. Each stays with one engine and keeps its connection."""

    def __init__(
        self,
        schedule: Schedule,
        ask: Callable[[Asked, Job], Sequence[Reply]],
        save: Callable[[Results], None],
        arrival: threading.Event | None = None,
    ) -> None:
        """`arrival` is set whenever there is something for `step` to do."""
        self.schedule, self.save, self.arrival = schedule, save, arrival or threading.Event()
        self.ask: Callable[[Asked, Job], Sequence[Reply]] = ask
        self._responders: list[Asked] = []
        self._results: queue.SimpleQueue[_Result] = queue.SimpleQueue()
        self._inboxes: list[queue.SimpleQueue[Job | None]] = []
        self._threads: list[int] = []
        self._fatal: Exception | None = None

    def add(self, responder: Asked) -> None:
        """In the order of the schedule's engines."""
        self._responders.append(responder)
        self._inboxes.append(queue.SimpleQueue())
        self._threads.append(0)

    def dismiss(self, index: int) -> None:
        for _ in range(self._threads[index]):
            self._inboxes[index].put(None)
        self._threads[index] = 0

    @property
    def is_over(self) -> bool:
        """After a fatal error, the calls under way are still waited for."""
        return not self.schedule.busy if self._fatal else self.schedule.is_over

    def step(self, wait_s: float) -> None:
        schedule = self.schedule
        for index, job, result in self._collect(wait_s):
            if not isinstance(result, Exception):
                schedule.succeeded(index, job, [reply.tokens or len(reply.text) // 4 for reply in result])
            elif not isinstance(result, EngineError):
                self._fatal = self._fatal or result
                schedule.failed(index, job, EngineError(str(result)), time.monotonic())
            else:
                if result.status in _REFUSED:
                    self._fatal = self._fatal or BadInput(f"{result}\nExport a key that it accepts as OPD_API_KEY.")
                schedule.failed(index, job, result, time.monotonic())
        for index, job in () if self._fatal else schedule.start(time.monotonic()):
            self._inboxes[index].put(job)
            if self._threads[index] < self._responders[index].slots:
                self._threads[index] += 1
                threading.Thread(target=self._work, args=(index,), daemon=True).start()

    def _work(self, index: int) -> None:
        while job := self._inboxes[index].get():
            try:
                self._results.put((index, job, self.ask(self._responders[index], job)))
            except Exception as error:  # noqa: BLE001 (the deciding thread retries it or raises it)
                self._results.put((index, job, error))
            self.arrival.set()

    def _collect(self, wait_s: float) -> list[_Result]:
        results: list[_Result] = []
        with contextlib.suppress(queue.Empty):
            while True:
                results.append(self._results.get(timeout=0 if results else wait_s))
        self.save([(job, result) for _, job, result in results if not isinstance(result, Exception)])
        return results

    def close(self) -> None:
        for index in range(len(self._responders)):
            self.dismiss(index)
        self._collect(0)

    def raise_fatal(self) -> None:
        if self._fatal:
            raise self._fatal


def dispatch(
    schedule: Schedule,
    responders: Sequence[Asked],
    ask: Callable[[Asked, Job], Sequence[Reply]],
    save: Callable[[Results], None],
    on_tick: Callable[[], None],
) -> None:
    allow_sockets(sum(responder.slots for responder in responders))
    with contextlib.closing(Dispatch(schedule, ask, save)) as own:
        for responder in responders:
            own.add(responder)
        own.step(0)
        while not own.is_over:
            own.step(_TICK_S)
            on_tick()
    own.raise_fatal()
