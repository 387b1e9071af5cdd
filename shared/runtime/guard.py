"""The outer half of the pair that leaves no process behind: it starts a supervisor, and cleans up if that dies."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from opd.shared.errors import BadInput, RunFailed
from opd.shared.files import append_log, log_tail, remove_partials
from opd.shared.plan import python_module
from opd.shared.runtime import ending, processes
from opd.shared.runtime.attempts import PULSE, Attempt, Outcome
from opd.shared.runtime.lock import Lock
from opd.shared.runtime.supervisor import Supervisor, is_ready

Watch = Callable[[], Outcome | None]
_PULSE_S = 10


class Running:
    def __init__(self, attempt: Attempt, supervisor: subprocess.Popen[bytes]) -> None:
        self.attempt, self.supervisor = attempt, supervisor

    def has_ended(self) -> bool:
        """Raises if the launch has ended in any other way than by finishing its work."""
        if self.supervisor.poll() is None:
            return False
        outcome = self.attempt.outcome or Outcome(status="failed", process="supervisor", reason="The supervisor died.")
        if outcome.status == "done":
            return True
        if outcome.process is None:
            raise RunFailed(outcome.reason or "The supervisor was told to stop.")
        log = self.attempt.log(outcome.process)
        if outcome.exit_status == BadInput.exit_status:
            raise BadInput(f"{log_tail(log, 1)}\nThe log is {log}")
        tail = log_tail(log)
        raise RunFailed(f"{outcome.reason} The end of {log}:\n{tail}" if tail else str(outcome.reason))

    def wait(self, on_tick: Callable[[], None] = lambda: None, tick_s: float = 0.5) -> None:
        while not self.has_ended():
            on_tick()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.supervisor.wait(tick_s)
        on_tick()

    def wait_until_ready(self) -> None:
        for url in (process.ready_url for process in self.attempt.plan.processes if process.ready_url):
            while not self.has_ended() and not is_ready(url):
                time.sleep(0.1)


@contextlib.contextmanager
def guarded(attempt: Attempt, node: int, lock: Lock | None, entry: str = __name__) -> Iterator[Running]:
    """However the block ends, none of the node's processes outlives it. `entry` is a module that calls `supervise`."""
    processes.adopt_orphans()
    log = attempt.log(f"supervisor-{node}" if node else "supervisor")
    log.parent.mkdir(exist_ok=True)
    with log.open("ab") as output:
        supervisor = subprocess.Popen(
            python_module(entry, attempt.path, node, os.getpid()),
            env={**os.environ, "PYTHONUNBUFFERED": "1"},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,  # out of reach of Ctrl-C and of a kill of our process group
            pass_fds=[lock.descriptor] if lock else [],  # the folder stays locked until the last process is gone
            preexec_fn=processes.ended_with_parent(signal.SIGTERM),
        )
    try:
        yield Running(attempt, supervisor)
    finally:
        supervisor.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            supervisor.wait(180)
        if supervisor.returncode != 0:  # it did not get to clean up
            supervisor.kill()
            died = Outcome(status="failed", process="supervisor", reason=f"The supervisor of node {node} died.")
            ending.announce(attempt, node, Outcome(status="stopped") if supervisor.wait() == -signal.SIGTERM else died)
            marker = processes.marker_of(attempt, node)
            processes.end_all(lambda: processes.marked({marker}), grace_s=1)
            ending.conclude(attempt, node)
            remove_partials(attempt.owner)


def _pulse(attempt: Attempt) -> None:
    """So that a launch which is killed outright has its time on record."""
    while True:
        time.sleep(_PULSE_S)
        with contextlib.suppress(OSError):
            append_log(attempt.path / PULSE, [{"t": time.time()}])


def supervise(
    make_watch: Callable[[Supervisor], Watch] = lambda supervisor: lambda: None,
    after: Callable[[Any], None] = lambda watch: None,
) -> None:
    """The inner half, with the arguments that `guarded` gives it. `after` gets the watch once all has ended."""
    attempt, node, parent = Attempt(Path(sys.argv[1])), int(sys.argv[2]), int(sys.argv[3])
    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda received, _: signals.append(received))
    supervisor = Supervisor(attempt, node)
    if node == 0:
        threading.Thread(target=_pulse, args=(attempt,), daemon=True).start()
    watch = make_watch(supervisor)
    supervisor.run(should_stop=lambda: bool(signals) or os.getppid() != parent, watch=watch, after=lambda: after(watch))
    if len(attempt.allocation.nodes) == 1:  # with several, another may still be writing the outcome
        remove_partials(attempt.owner)


if __name__ == "__main__":
    supervise()
