"""Leaving no process behind.

The command and the supervisor are both subreapers, so whichever of them survives inherits every orphan, daemons
included. If both are killed at once, the marker in each process's environment lets the next command find the strays.
Processes are only ever signalled by id.
"""

import contextlib
import ctypes
import os
import signal
import sys
import time
from collections.abc import Callable, Collection

import psutil

from opd.shared.files import digest
from opd.shared.runtime.attempts import Attempt

MARKER = "OPD_ATTEMPT_MARKER"
NAME = "OPD_PROCESS"

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_libc = ctypes.CDLL(None) if sys.platform == "linux" else None


def _prctl(option: int, value: int) -> None:
    if _libc is not None:
        _libc.prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def adopt_orphans() -> None:
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def ended_with_parent(number: signal.Signals) -> Callable[[], None]:
    """A `preexec_fn`. The signal comes when the spawning *thread* ends, so spawn from one that outlives the child."""
    parent = os.getpid()

    def in_child() -> None:
        _prctl(_PR_SET_PDEATHSIG, number)
        if os.getppid() != parent:
            os._exit(1)

    return in_child


def descendants() -> list[psutil.Process]:
    return psutil.Process().children(recursive=True)


def family(pid: int) -> list[psutil.Process]:
    with contextlib.suppress(psutil.Error):
        return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    return []


def marker_of(attempt: Attempt, node: int = 0) -> str:
    """It depends on the attempt's path too: a copy of a run folder must not claim the processes of the original."""
    return digest([attempt.start.marker, str(attempt.path.resolve()), node])[:32]


def marked(markers: Collection[str], name: str | None = None) -> list[psutil.Process]:
    """With their descendants: a worker that renames itself, as Ray's and vLLM's do, wipes its visible environment.

    `name` keeps only what that process of the plan has started.
    """
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            env = process.environ()
            if process.pid != os.getpid() and env.get(MARKER) in markers and name in (None, env.get(NAME)):
                found += [process, *process.children(recursive=True)]
    return list(dict.fromkeys(found))


def _is_running(process: psutil.Process) -> bool:
    try:
        if not process.is_running():
            return False
        # A main thread turns zombie while the other threads still hold the process's ports and files.
        if process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1:
            return True
        os.waitpid(process.pid, os.WNOHANG)
    except (psutil.Error, ChildProcessError):
        pass
    return False


def end_all(find: Callable[[], list[psutil.Process]], grace_s: float, patience_s: float = 30) -> None:
    """SIGTERM, then SIGKILL after `grace_s`, until `find` twice turns up nothing: a dying daemon may fork."""
    began, clear = time.monotonic(), 0
    known: set[psutil.Process] = set()
    while clear < 2 and (waited := time.monotonic() - began) < grace_s + patience_s:
        fresh = set(find()) - known
        known = {process for process in known | fresh if _is_running(process)}
        for process in known if waited >= grace_s else known & fresh:
            with contextlib.suppress(psutil.Error):
                process.send_signal(signal.SIGKILL if waited >= grace_s else signal.SIGTERM)
                process.resume()  # a stopped process cannot act on SIGTERM
        clear = 0 if known or fresh else clear + 1
        time.sleep(0.02)
