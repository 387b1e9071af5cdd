"""Running a plan on this machine, under a supervisor in a session of its own.

`python -m opd.shared.runtime.local ATTEMPT OWNER` is that supervisor.
"""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from opd.shared.attempts import Attempt, Outcome
from opd.shared.errors import BadInput, RunFailed
from opd.shared.files import read_json, remove_partials, write_json
from opd.shared.runtime import processes
from opd.shared.runtime.lock import Lock
from opd.shared.runtime.plan import Plan, python_module
from opd.shared.runtime.supervisor import Supervisor, is_ready
from opd.shared.spec.site import Site

HOST = "127.0.0.1"


def log_tail(path: Path, lines: int = 15) -> str:
    if not path.exists():
        return ""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 8192))
        return "\n".join(file.read().decode(errors="replace").splitlines()[-lines:])


class Running:
    def __init__(self, attempt: Attempt, supervisor: subprocess.Popen[bytes]) -> None:
        self.attempt, self.supervisor = attempt, supervisor

    def has_ended(self) -> bool:
        """Raises if the launch has ended in any other way than by finishing its work."""
        if self.supervisor.poll() is None:
            return False
        outcome = self.attempt.outcome or Outcome(
            status="failed", process="supervisor", reason="The supervisor was killed."
        )
        if outcome.status == "done":
            return True
        if outcome.process is None:
            raise RunFailed(outcome.reason or "The supervisor was told to stop.")
        log = self.attempt.log(outcome.process)
        if outcome.exit_status == BadInput.exit_status:
            raise BadInput(f"{log_tail(log, 1)}\nThe log is {log}")
        raise RunFailed(f"{outcome.reason} The end of {log}:\n{log_tail(log)}")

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
def launched(attempt: Attempt, plan: Plan, site: Site, lock: Lock) -> Iterator[Running]:
    """However the block ends, no process of the plan outlives it."""
    attempt.write_plan(plan)
    write_json(attempt.path / "site.json", site.model_dump(mode="json"))
    processes.adopt_orphans()
    marker, log = processes.marker_of(attempt), attempt.log("supervisor")
    log.parent.mkdir(exist_ok=True)
    with log.open("ab") as output:
        supervisor = subprocess.Popen(
            python_module(__name__, attempt.path, lock.folder, os.getpid()),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,  # out of reach of Ctrl-C and of a kill of our process group
            pass_fds=[lock.descriptor],  # the folder stays locked until the last process is gone
            preexec_fn=processes.ended_with_parent(signal.SIGTERM),
        )
    try:
        yield Running(attempt, supervisor)
    finally:
        supervisor.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            supervisor.wait(60)
        if supervisor.returncode != 0:  # it did not get to clean up
            supervisor.kill()
            supervisor.wait()
            processes.end_all(lambda: processes.marked({marker}), grace_s=1)
            remove_partials(lock.folder)


def _supervise(attempt: Attempt, owner: Path, parent: int) -> None:
    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda received, _: signals.append(received))
    site = Site.model_validate(read_json(attempt.path / "site.json"))
    outcome = Supervisor(attempt, site).run(should_stop=lambda: bool(signals) or os.getppid() != parent)
    remove_partials(owner)
    attempt.write_outcome(outcome.model_copy(update={"ended_at": time.time()}))


if __name__ == "__main__":
    _supervise(Attempt(Path(sys.argv[1])), Path(sys.argv[2]), int(sys.argv[3]))
