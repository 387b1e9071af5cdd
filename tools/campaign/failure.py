"""Why a run has failed or stopped, whether in a launch, in a job that made none, or between two."""

import shutil
from dataclasses import replace

from opd.shared.run_folder import RunFolder
from opd.shared.runtime import slurm
from opd.shared.runtime.diagnosis import Diagnosis, diagnose_attempt, diagnose_failure, diagnosis_of
from opd.shared.stored import Record
from opd.tools.campaign import record
from opd.tools.campaign.chain import Chain, done_marker, jobs_folder

_FULL_BYTES = 2**20


def unexplained(run: RunFolder, reason: str, jobs: list[str]) -> Diagnosis:
    """For a failure that no outcome explains. On a full disk there was no room to write why."""
    found = diagnose_failure(reason, [slurm.log_of(jobs_folder(run), job) for job in jobs])
    if found.cause == "unknown" and shutil.disk_usage(run.path).free < _FULL_BYTES:
        return diagnosis_of("disk_full", f"The disk of {run.path} has no room left.", *found.evidence)
    return found


def _of_launch(run: RunFolder, job_id: str | None = None) -> Diagnosis | None:
    for attempt in (each for each in run.attempts()[-1:] if job_id in (None, each.start.job_id)):
        if (found := diagnose_attempt(attempt)).cause != "none":
            return found
    return None


def _of_jobs(run: RunFolder, chain: Chain) -> Diagnosis:
    if chain.state == "failed" and not (
        chain.jobs and chain.message.startswith(f"The {chain.jobs[-1].stage} job failed")
    ):
        return unexplained(run, chain.message, [])  # between two jobs, as when the budget is spent
    last = chain.jobs[-1]
    if done_marker(run, last.id).exists():
        reason = chain.message if chain.state == "failed" else f"No job followed the {last.stage} job."
        return _of_launch(run, last.id) or unexplained(run, reason, list(filter(None, [chain.steering_job])))
    return _of_launch(run, last.id) or unexplained(run, f"The {last.stage} job did not finish.", [last.id])


def with_cause(message: str, found: Diagnosis) -> str:
    """Nothing is said twice."""
    if found.cause == "none" or f"Cause: {found.cause}" in message:
        return message
    news = replace(found, evidence=[line for line in found.evidence if line.strip() not in message])
    if news.cause == "unknown" and not news.evidence:  # its advice is to read on from the evidence
        news = replace(news, advice="")
    return f"{message}\n{news}".strip()


def cause_of(run: RunFolder, is_live: bool) -> Diagnosis:
    """It is `none` only for a run that is healthy, done, or was told to stop."""
    chain, last = Chain.of(run), next(reversed(run.attempts()), None)
    if reason := record.divergence(run.read_spec(), run):
        return diagnosis_of("diverged", reason)
    if is_live or chain.state in ("cancelled", "stopped"):
        return _of_launch(run) or diagnosis_of("none")
    if record.is_finished(run):
        return diagnosis_of("none")
    if chain.state == "failed" or (chain.state == "running" and chain.jobs):
        return _of_jobs(run, chain)
    failure = Record.of(run.path).failure
    if failure and (said := diagnose_failure(failure)).cause == "budget":
        return said
    if found := _of_launch(run) or (unexplained(run, failure, []) if failure else None):
        return found
    if last and last.outcome is None:
        reason = f"Attempt {last.path.name} ended without an outcome, as after a kill or a power cut."
        return diagnose_failure(reason, sorted((last.path / "logs").glob("*.log")))
    idle = unexplained(run, "It has stopped before its report.", [])
    return idle if last and idle.cause == "disk_full" else diagnosis_of("none")
