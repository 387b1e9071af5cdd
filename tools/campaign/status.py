"""Where a run stands, from its files and from Slurm."""

from opd.shared.run_folder import RunFolder
from opd.shared.runtime import slurm
from opd.shared.runtime.diagnosis import Diagnosis, diagnose_attempt, diagnose_logs, diagnosis_of
from opd.tools.campaign.chain import Chain, jobs_folder
from opd.tools.campaign.executors import executor_of
from opd.tools.campaign.executors.progress import Status, watch


def status_of(run: RunFolder) -> Status:
    return executor_of(run).status(run)


def follow(runs: list[RunFolder]) -> list[Status]:
    return watch(runs, status_of)


def diagnose_run(run: RunFolder) -> Diagnosis:
    """Of the run's last launch, or of a job that failed before it could make one."""
    chain, attempts = Chain.of(run), run.attempts()
    if (
        chain.state == "failed"
        and chain.jobs
        and chain.jobs[-1].id not in {each.start.job_id for each in attempts[-1:]}
    ):
        log = slurm.log_of(jobs_folder(run), chain.jobs[-1].id)
        found = diagnose_logs([log] if log.exists() else [])
        return found if found.cause != "none" else diagnosis_of("unknown", *chain.message.splitlines())
    return diagnose_attempt(attempts[-1]) if attempts else diagnosis_of("none")
