"""On this machine: the command itself takes the run through its stages."""

import contextlib
import socket
from collections.abc import Iterator, Sequence
from pathlib import Path

import psutil

from opd.frameworks.registry import adapter_for
from opd.shared.errors import BadInput, OpdError, RunFailed
from opd.shared.plan import Plan
from opd.shared.run_folder import RunFolder
from opd.shared.runtime.diagnosis import diagnose_failure
from opd.shared.runtime.lock import holder, locked
from opd.shared.spec.spec import Spec
from opd.shared.stored import Record
from opd.tools.campaign import record, total_budget, workstation
from opd.tools.campaign.checks import preflight
from opd.tools.campaign.executors.interface import Executor, Failures, Member, opened
from opd.tools.campaign.failure import cause_of, with_cause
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
    """However the stages end, how far they came is written down, if the disk allows. A failure is given its cause."""
    earlier = run.attempts()
    try:
        yield
    except BaseException as error:
        has_failed = isinstance(error, Exception) and not isinstance(error, BadInput)
        with contextlib.suppress(OSError, BadInput):
            record.keep(run, failure=(str(error) or repr(error)) if has_failed else None)
        if isinstance(error, OSError):
            raise RunFailed(with_cause(str(error), diagnose_failure(str(error)))) from None
        if isinstance(error, RunFailed):
            found = cause_of(run, is_live=False) if run.attempts() != earlier else diagnose_failure(str(error))
            error.args = (with_cause(str(error), found),)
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

    def findings(self, spec: Spec, run: RunFolder, plan: Plan | None) -> Iterator[str]:
        if not spec.layout.nodes:
            return
        yield from workstation.findings(spec)
        lacking = list(preflight.runtime_findings(spec, plan)) if plan else []
        yield from lacking
        if lacking and spec.layout.device != "cpu" and adapter_for(spec.framework).local_recipe:
            yield f"On `local`, --set layout.device=cpu keeps {spec.framework} on the CPU, with its own environment."

    def start(self, members: Sequence[Member], allow_change: bool, detach: bool) -> Failures:
        failures: Failures = {}
        for spec, run in members:
            try:
                self.run_one(total_budget.to_start(spec, run), run, allow_change)
            except OpdError as error:
                failures[run] = error
        return failures

    def run_one(self, spec: Spec, run: RunFolder, allow_change: bool) -> None:
        with locked(run.path) as lock:
            campaign = opened(spec, run, lock, allow_change)
            self.when_opened(spec, run)
            with resumable(), recorded(run):
                for stage in stages_ahead(run).values():
                    stage(campaign)

    def state(self, run: RunFolder, spec: Spec) -> tuple[str, str | None, str]:
        last = next(reversed(run.attempts()), None)
        stage, outcome = (last.start.stage, last.outcome) if last else (None, None)
        if holder(run.path):
            return "running", stage, ""
        if record.is_finished(run):
            return "done", None, ""
        if outcome and outcome.status == "failed":
            return "failed", stage, outcome.reason or ""
        failure = Record.of(run.path).failure or ""
        if failure and diagnose_failure(failure).cause != "budget":
            return "failed", None, failure
        return "stopped", stage, failure

    def cancel(self, runs: list[RunFolder], asked: Path) -> None:
        for run in runs:
            say(f"Stopped {run.path}." if _stop_command(run) else f"{run.path} was not running.")
