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
_Asked = TypeVar("_Asked", Responder, Scorer)
_Result = tuple[int, Job, Sequence[Reply] | Exception]

_TICK_S = 0.05
_REFUSED = (401, 403)


def _allow_sockets(count: int) -> None:
    """The usual limit of 1,024 open files is what eight engines' connections alone take."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = count + 256 if hard == resource.RLIM_INFINITY else min(hard, count + 256)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


class _Workers(Generic[_Asked]):
    """Daemon threads, which Ctrl-C need not wait for. Each stays with one engine and keeps its connection."""

    def __init__(self, responders: Sequence[_Asked], ask: Callable[[_Asked, Job], Sequence[Reply]]) -> None:
        self.responders: Sequence[_Asked] = responders
        self.ask: Callable[[_Asked, Job], Sequence[Reply]] = ask
        self.results: queue.SimpleQueue[_Result] = queue.SimpleQueue()
        self._inboxes: list[queue.SimpleQueue[Job | None]] = [queue.SimpleQueue() for _ in responders]
        self._threads = [0] * len(responders)

    def hand(self, index: int, job: Job) -> None:
        self._inboxes[index].put(job)
        if self._threads[index] < self.responders[index].slots:
            self._threads[index] += 1
            threading.Thread(target=self._work, args=(index,), daemon=True).start()

    def _work(self, index: int) -> None:
        while job := self._inboxes[index].get():
            try:
                self.results.put((index, job, self.ask(self.responders[index], job)))
            except Exception as error:  # noqa: BLE001 (the deciding thread retries it or raises it)
                self.results.put((index, job, error))

    def arrived(self, wait_s: float) -> list[_Result]:
        results: list[_Result] = []
        with contextlib.suppress(queue.Empty):
            while True:
                results.append(self.results.get(timeout=0 if results else wait_s))
        return results

    def close(self) -> None:
        for inbox, threads in zip(self._inboxes, self._threads, strict=True):
            for _ in range(threads):
                inbox.put(None)


def dispatch(
    schedule: Schedule,
    responders: Sequence[_Asked],
    ask: Callable[[_Asked, Job], Sequence[Reply]],
    save: Callable[[list[tuple[Job, Sequence[Reply]]]], None],
    on_tick: Callable[[], None],
) -> None:
    _allow_sockets(sum(responder.slots for responder in responders))
    workers = _Workers(responders, ask)
    fatal: Exception | None = None

    def collect(wait_s: float) -> list[_Result]:
        results = workers.arrived(wait_s)
        save([(job, result) for _, job, result in results if not isinstance(result, Exception)])
        return results

    try:
        while schedule.busy if fatal else not schedule.is_over:
            for index, job in () if fatal else schedule.start(time.monotonic()):
                workers.hand(index, job)
            for index, job, result in collect(_TICK_S):
                if not isinstance(result, Exception):
                    schedule.succeeded(index, job, [reply.tokens or len(reply.text) // 4 for reply in result])
                elif not isinstance(result, EngineError):
                    fatal = fatal or result
                    schedule.failed(index, job, EngineError(str(result)), time.monotonic())
                else:
                    if result.status in _REFUSED:
                        fatal = fatal or BadInput(f"{result}\nExport a key that it accepts as OPD_API_KEY.")
                    schedule.failed(index, job, result, time.monotonic())
            on_tick()
    finally:
        workers.close()
        collect(0)
    if fatal:
        raise fatal
