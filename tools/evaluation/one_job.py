"""One `opd` command as a one-node Slurm job, for the commands that stand outside a campaign."""

import os
import signal
import sys
import time
from pathlib import Path

from opd.shared.errors import BadInput, RunFailed
from opd.shared.plan import python_module
from opd.shared.runtime import slurm
from opd.shared.spec.site import Site
from opd.tools.report.terminal import say


def _become(argv: list[str], working_folder: str) -> None:
    os.chdir(working_folder)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    os.execv(sys.executable, python_module("opd", *argv))


def run_as_job(argv: list[str], *, site: Site, folder: Path, gpus: int) -> None:
    """Shows the job's output as it comes. Ctrl-C leaves the job running."""
    request, jobs = slurm.Request(argv[0], site.slurm.stage_time_limit, gpus=gpus), folder.absolute() / "jobs"
    if bad := set(str(jobs)) & set(slurm.UNSAFE_IN_PATHS):
        raise BadInput(f"Slurm would misread {min(bad)!r} in {str(folder)!r}. Choose a path without it.")
    if why := slurm.refusal(request, site.slurm, Path("/")):
        raise BadInput(f"Slurm would refuse the job: {why}")
    job_id = slurm.submit(request, site.slurm, jobs, _become, argv, str(Path.cwd()))
    say(f"Submitted job {job_id}. It goes on if this command ends; `scancel {job_id}` stops it.")
    log, shown, job = slurm.log_of(jobs, job_id), 0, slurm.job(job_id)
    while True:
        if log.exists():
            new = log.read_bytes()[shown:]
            shown += len(new)
            print(new.decode(errors="replace"), end="", flush=True)
        if job is None or job.is_over:
            break
        time.sleep(3)
        job = slurm.job(job_id)
    if job is None or job.state != "COMPLETED":
        raise RunFailed(f"Job {job_id} ended as {job.state if job else 'unknown to Slurm'}. The log is {log}")
