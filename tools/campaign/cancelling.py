"""`opd cancel`."""

import socket
from pathlib import Path

import psutil

from opd.shared.errors import BadInput
from opd.shared.run_folder import RunFolder
from opd.shared.runtime.lock import holder, locked
from opd.tools.campaign import sets, steering
from opd.tools.campaign.chain import jobs_folder
from opd.tools.report.terminal import say


def _stop_command(run: RunFolder) -> bool:
    """The command that holds the run's lock is asked to end, as Ctrl-C would."""
    found = holder(run.path)
    if found and found.host != socket.gethostname():
        raise BadInput(f"{run.path} is run by {found}. Give this command there.")
    if found and psutil.pid_exists(found.pid):
        psutil.Process(found.pid).terminate()
    with locked(run.path, wait_s=120):  # this waits for it, and ends any strays
        return found is not None


def cancel_runs(path: Path) -> None:
    runs = sets.runs_in(path)
    if on_slurm := [run for run in runs if jobs_folder(run).exists()]:
        cancelled = steering.cancel(on_slurm)
        say(f"Cancelled job {' and '.join(cancelled)}." if cancelled else f"{path} had no job in Slurm.")
    for run in (run for run in runs if not jobs_folder(run).exists()):
        if run.read_spec().layout.hosted:
            from opd.tools.campaign import hosted

            hosted.cancel_hosted(run)  # it releases what is billing even when the client hangs
        else:
            say(f"Stopped {run.path}." if _stop_command(run) else f"{run.path} was not running.")
