"""On this machine: the command itself takes the run through its stages."""

import contextlib
import socket
from collections.abc import Iterator, Sequence
from pathlib import Path

import psutil

from opd.shared.errors import BadInput, OpdError, RunFailed
from opd.shared.run_folder import RunFolder
from opd.shared.runtime.diagnosis import diagnose_attempt
from opd.shared.runtime.lock import holder, locked
from opd.shared.spec.spec import Spec
from opd.tools.campaign import record
from opd.tools.campaign.executors.interface import Executor, Failures, Member, opened
from opd.tools.campaign.stages import stages_ahead
from opd.tools.report.terminal import say


@contextlib.contextmanager
def resumable() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        say("Stopped. The same command resumes.")
        raise


@contextlib.contextmanager
def recorded(run: RunFolder) -> Iterator[None]:
    """However the stages end, how far they came is written down, if the disk allows."""
    try:
        yield
    except BaseException as error:
        with contextlib.suppress(OSError, BadInput):
            record.keep(run, failure=str(error) if isinstance(error, Exception) else None)
        raise


def _stop_command(run: RunFolder) -> bool:
    """The command that holds the run's lock is asked to end, as Ctrl-C would."""
    found = holder(run.path)
    if found and found.host != socket.gethostname():
        raise BadInput(f"{run.path} is run by {found}. Give this command there.")
    if found and psutil.pid_exists(found.pid):
        psutil.Process(found.pid).terminate()
    with locked(run.path, wait_s=120):  # this waits for it, and ends any strays
        return found is not None


class Local(Executor):
    takes_local_recipe = True

    def start(self, members: Sequence[Member], allow_change: bool, detach: bool) -> Failures:
        failures: Failures = {}
        for spec, run in members:
            try:
                self.run_one(spec, run, allow_change)
            except OpdError as error:
                failures[run] = error
        return failures

    def run_one(self, spec: Spec, run: RunFolder, allow_change: bool) -> None:
        with locked(run.path) as lock:
            campaign, earlier = opened(spec, run, lock, allow_change), run.attempts()
            try:
                with resumable(), recorded(run):
                    for stage in stages_ahead(run).values():
                        stage(campaign)
            except RunFailed as error:
                found = [diagnose_attempt(attempt) for attempt in run.attempts()[len(earlier) :][-1:]]
                causes = [str(each) for each in found if each.cause != "none"]
                raise RunFailed("\n".join([str(error), *causes])) from None

    def state(self, run: RunFolder, spec: Spec) -> tuple[str, str | None, str]:
        last = next(reversed(run.attempts()), None)
        stage, outcome = (last.start.stage, last.outcome) if last else (None, None)
        if holder(run.path):
            return "running", stage, ""
        if record.is_finished(run):
            return "done", None, ""
        if outcome and outcome.status == "failed":
            return "failed", stage, outcome.reason or ""
        return "stopped", stage, ""

    def cancel(self, runs: list[RunFolder], asked: Path) -> None:
        for run in runs:
            say(f"Stopped {run.path}." if _stop_command(run) else f"{run.path} was not running.")
