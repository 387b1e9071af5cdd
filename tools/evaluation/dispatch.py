"""Carries out a schedule: a thread for each request under way, and one thread that decides and saves."""

import contextlib
import queue
import resource
import time
from collections.abc import Callable, Sequence
from multiprocessing.pool import ThreadPool

from opd.shared.engines.client import EngineError
from opd.shared.engines.responder import Reply, Responder
from opd.shared.errors import BadInput
from opd.tools.evaluation.schedule import Job, Schedule

Ask = Callable[[Responder, Job], Sequence[Reply]]
_Result = tuple[int, Job, Sequence[Reply] | Exception]

_TICK_S = 0.05
_REFUSED = (401, 403)


def _allow_sockets(count: int) -> None:
    """The usual limit of 1,024 open files is what eight engines' connections alone take."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = count + 256 if hard == resource.RLIM_INFINITY else min(hard, count + 256)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _arrived(results: queue.SimpleQueue[_Result], wait_s: float) -> list[_Result]:
    found: list[_Result] = []
    with contextlib.suppress(queue.Empty):
        while True:
            found.append(results.get(timeout=0 if found else wait_s))
    return found


def dispatch(
    schedule: Schedule,
    responders: Sequence[Responder],
    ask: Ask,
    save: Callable[[list[tuple[Job, Sequence[Reply]]]], None],
    on_tick: Callable[[], None],
) -> None:
    _allow_sockets(sum(responder.slots for responder in responders))
    # Daemon threads, which Ctrl-C need not wait for. Each stays with one engine and keeps its connection.
    pools = [ThreadPool(max(1, min(responder.slots, schedule.untried))) for responder in responders]
    answered: queue.SimpleQueue[_Result] = queue.SimpleQueue()
    fatal: Exception | None = None

    def work(index: int, job: Job) -> None:
        try:
            answered.put((index, job, ask(responders[index], job)))
        except Exception as error:  # noqa: BLE001 (the deciding thread retries it or raises it)
            answered.put((index, job, error))

    def collect(wait_s: float) -> list[_Result]:
        results = _arrived(answered, wait_s)
        save([(job, result) for _, job, result in results if not isinstance(result, Exception)])
        return results

    try:
        while schedule.busy if fatal else not schedule.is_over:
            for index, job in () if fatal else schedule.start(time.monotonic()):
                pools[index].apply_async(work, (index, job))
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
        for pool in pools:
            pool.terminate()
        collect(0)
    if fatal:
        raise fatal
