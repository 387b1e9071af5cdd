"""Moves a run from one Slurm job to the next, from inside Slurm, so that a closed laptop changes nothing.

Every stage's job is followed by a small `afterany` job that calls `advance`.
"""

import dataclasses
import re
import time
from pathlib import Path

from opd.frameworks.registry import adapter_for
from opd.shared.errors import OpdError
from opd.shared.files import log_tail
from opd.shared.run_folder import RunFolder
from opd.shared.runtime import ending, slurm
from opd.shared.runtime.attempts import Attempt, Outcome
from opd.shared.runtime.diagnosis import Diagnosis, diagnose_attempt, diagnose_failure, diagnose_logs, diagnosis_of
from opd.shared.runtime.lock import break_lock, locked
from opd.shared.spec.spec import Spec
from opd.tools.campaign import record, run_sets, smoke, total_budget
from opd.tools.campaign.chain import Chain, StageJob, cancel_marker, done_marker, jobs_folder
from opd.tools.campaign.checks import preflight
from opd.tools.campaign.executors.resources import STEERING, within_budget
from opd.tools.campaign.executors.slurm import jobs
from opd.tools.campaign.failure import unexplained
from opd.tools.campaign.stages import STAGES, stages_ahead

_CAUSES = {
    "TIMEOUT": "time_limit",
    "PREEMPTED": "preempted",
    "NODE_FAIL": "node_failure",
    "BOOT_FAIL": "node_failure",
    "OUT_OF_MEMORY": "host_oom",
}
_WORTH_RESUMING = ("time_limit", "preempted", "node_failure")


def _close(attempt: Attempt, job: slurm.Job | None, cause: str | None) -> None:
    """Slurm knows why it ended a job, and when. The supervisors only knew that they were signalled, if that."""
    outcome = attempt.outcome
    if outcome is None:
        ended_at = (job.ended_at if job else None) or attempt.last_seen
        verdict = ending.first_verdict(ending.board_of(attempt)) or Outcome(status="stopped")
        outcome = verdict.model_copy(update={"ended_at": ended_at})
    lost_a_node = outcome.status == "failed" and cause == "node_failure" != outcome.cause  # news to the supervisors
    if cause and (outcome.status == "stopped" or lost_a_node):
        reason = f"Slurm ended the job ({job.state if job else cause})."
        outcome = Outcome(status="failed", cause=cause, reason=reason, ended_at=outcome.ended_at)
    attempt.write_outcome(outcome)


def _settle(run: RunFolder, ours: StageJob) -> Diagnosis | None:
    """Why the job failed, or None if it finished its stage. A job that somebody cancelled has the cause `none`."""
    job, log = slurm.job(ours.id), slurm.log_of(jobs_folder(run), ours.id)
    attempts = [attempt for attempt in run.attempts() if attempt.start.job_id == ours.id]
    if done_marker(run, ours.id).exists():
        return None
    logged = diagnose_logs([log] if log.exists() else [])
    cause = _CAUSES.get(job.state) if job else None
    cause = cause or (logged.cause if logged.cause in _WORTH_RESUMING and job is None else None)
    for attempt in attempts[-1:]:
        _close(attempt, job, cause)
        if (found := diagnose_attempt(attempt)).cause != "none":
            return found
    if cause:
        return diagnosis_of(cause, f"Slurm ended job {ours.id} ({job.state if job else cause}).")
    if (job.state == "CANCELLED") if job else re.search(r"JOB \S+ ON \S+ CANCELLED AT", log_tail(log, 50)):
        return diagnosis_of("none", f"Job {ours.id} was cancelled.")
    found = unexplained(run, f"{log_tail(log, 8)}\nThe log is {log}".strip(), [ours.id])
    for attempt in (each for each in attempts[-1:] if ours.stage == "train"):  # its supervisors only saw a signal
        reason, named = "\n".join(found.evidence), None if found.cause == "unknown" else found.cause
        if (outcome := attempt.outcome) and outcome.status == "stopped":
            attempt.write_outcome(Outcome(status="failed", cause=named, reason=reason, ended_at=outcome.ended_at))
    return found


def _saved(run: RunFolder) -> int:
    """A number that changes with each export and each response."""
    return len(run.exported_updates()) + sum(each.stat().st_size for each in run.benchmarks.glob("*/responses.jsonl"))


def _got_further(run: RunFolder, spec: Spec, job: StageJob) -> bool:
    """Whether a job left something that the next one need not do again. A conversion never does."""
    if not any(each.start.job_id == job.id for each in run.attempts()):
        return False
    if job.stage == "train":
        return run.attempts("train")[-1].start.resumed_after < adapter_for(spec.framework).resume_point(run)
    return _saved(run) not in (0, job.saved_before)


def _refusal_to_resume(run: RunFolder, spec: Spec, chain: Chain, failure: Diagnosis) -> str | None:
    if failure.cause not in _WORTH_RESUMING:
        return ""
    if chain.resumes >= spec.site.slurm.max_resumes:
        return f"It was not resumed, since {smoke.resumes_key(spec)} is {spec.site.slurm.max_resumes}."
    if failure.cause == "time_limit" and chain.jobs[-1].gpus and not _got_further(run, spec, chain.jobs[-1]):
        saved = "reached no new checkpoint" if chain.jobs[-1].stage == "train" else "saved nothing"
        return f"It was not resumed: it {saved} in that time, and would not the next time either."
    return None


def _suspects(attempt: Attempt, failure: Diagnosis) -> list[str]:
    """Ray's driver reports the faults of every node, so a node that the evidence names comes first."""
    if attempt.outcome is None or attempt.outcome.node is None:
        return []
    if attempt.outcome.cause == "node_failure":  # known at first hand
        return [attempt.outcome.node]
    words = set(re.findall(r"[\w.-]*\w", failure.evidence[0]))
    named = [node.name for node in attempt.allocation.nodes if words & {node.name, node.address}]
    return named or [attempt.outcome.node]


def _review(run: RunFolder, spec: Spec, chain: Chain) -> None:
    """Look at how the last job ended, and end the chain if it cannot go on."""
    last = chain.jobs[-1]
    stage = STAGES[last.stage]
    failure, last.is_settled = _settle(run, last), True
    chain.resumes += jobs.restarts(run, last.id)
    if failure is None and last.stage == "train" and smoke.has_paused(spec, run):
        chain.message = "The smoke run has saved, and now resumes from that checkpoint."
        return
    if failure is None and (remarks := stage.remarks(spec, run)) is not None:
        chain.message = remarks
    if failure is None and last.stage == "train" and (reason := record.judge_training(spec, run)):
        failure = diagnose_failure(reason)
    if failure is None:
        chain.finished_stages.append(last.stage)
    elif failure.cause == "none" or cancel_marker(run).exists():
        chain.state, chain.message = "cancelled", f"The {last.stage} job was cancelled. The same command resumes."
    elif (refusal := _refusal_to_resume(run, spec, chain, failure)) is None:
        chain.resumes += 1
        if failure.cause == "node_failure":
            break_lock(run.path)
            chain.suspect_nodes += [name for each in run.attempts()[-1:] for name in _suspects(each, failure)]
        chain.message = f"Resuming after {failure.cause} ({chain.resumes} of {spec.site.slurm.max_resumes})."
    else:
        chain.state, chain.message = "failed", f"The {last.stage} job failed.\n{failure}\n{refusal}".strip()
        if stage.last_words:
            chain.message += f"\n{stage.last_words(run, last.id)}"


def _submit_next(run: RunFolder, spec: Spec, chain: Chain) -> None:
    if (capped := total_budget.capped(spec, run)) != spec:
        run.write_spec(spec := capped, run.recipe_changes())  # where the job's watchdog reads it
    ahead = (stage for name, stage in stages_ahead(run).items() if name not in chain.finished_stages)
    left = filter(None, (stage.request(spec, run) for stage in ahead))
    wanted = next((each for each in left if STAGES[each.stage].has_work(spec, run)), None)
    if wanted is None:
        chain.state, chain.message = "done", smoke.untried(spec, run)
    elif STAGES[wanted.stage].rechecks_models and (findings := list(preflight.model_findings(spec, run, members=1))):
        chain.state, chain.message = "failed", "\n".join(findings)  # the hub may have been out of reach at submission
    elif (request := within_budget(wanted, spec, run)) is None:
        lack = f"Too little is left of max_usd for the {wanted.stage} job to save anything."
        chain.state, chain.message = (
            "failed",
            " ".join(filter(None, [lack, total_budget.standing(run), "Raise it to go on."])),
        )
    else:
        gpus, wary = request.nodes * request.gpus, dataclasses.replace(request, exclude=tuple(chain.suspect_nodes))
        if wary.exclude and not slurm.refusal(wary, spec.site.slurm, Path("/")):  # Slurm may think them healthy
            request = wary
        job_id = slurm.submit(
            request, spec.site.slurm, jobs_folder(run), jobs.run_stage, str(run.path), request.stage, gpus
        )
        chain.jobs.append(StageJob(id=job_id, stage=request.stage, gpus=gpus, saved_before=_saved(run)))
        chain.home, chain.steering_job = str(run.path), None


def _step(run: RunFolder, spec: Spec, chain: Chain) -> None:
    if chain.jobs and not chain.jobs[-1].is_settled and not slurm.is_active(chain.jobs[-1].id):
        _review(run, spec, chain)
        record.keep(run)
    is_idle = not chain.jobs or chain.jobs[-1].is_settled
    if chain.state == "running" and cancel_marker(run).exists():
        if is_idle:
            chain.state, chain.message = "cancelled", "Cancelled. The same command resumes."
        return
    if chain.state == "running" and is_idle:
        _submit_next(run, spec, chain)
        chain.save(run)  # a job that is paid for is on record before anything else can go wrong
    if chain.state == "running" and (chain.steering_job == slurm.own_job() or not slurm.is_active(chain.steering_job)):
        request = dataclasses.replace(STEERING, after=chain.jobs[-1].id)
        chain.steering_job = slurm.submit(request, spec.site.slurm, jobs_folder(run), advance, str(run.path))


def advance(path: str) -> None:
    """Safe to call at any time. When the run is over, its set goes on with the next member."""
    run = RunFolder(Path(path))
    with locked(jobs_folder(run), wait_s=300):
        chain = Chain.of(run)
        if chain.state not in ("new", "running"):
            return
        chain.state = "running"
        try:
            _step(run, run.read_spec(), chain)
        except OpdError as error:
            is_orphaned = bool(chain.jobs) and not chain.jobs[-1].is_settled
            chain.state, chain.message = "running" if is_orphaned else "failed", str(error)
        chain.save(run)
    if chain.state != "running":
        waiting = [each for each in run_sets.siblings(run) if Chain.of(each).state in ("new", "running")]
        if waiting:
            advance(str(waiting[0].path))
        elif run_sets.siblings(run):
            run_sets.compare(run.path.parent)


def rearm(run: RunFolder) -> None:
    """For `opd run` on a run that has no jobs in Slurm: every stage is looked at again, with its resumes renewed."""
    with locked(jobs_folder(run), wait_s=60):
        chain = Chain.of(run)
        if chain.is_active():
            return
        for job in chain.jobs[-1:]:
            if not job.is_settled:
                _settle(run, job)
                job.is_settled = True
        cancel_marker(run).unlink(missing_ok=True)
        Chain(jobs=chain.jobs).save(run)


def cancel(runs: list[RunFolder]) -> list[str]:
    """The ids of the jobs that were cancelled. Every marker comes first, or a set would go on with its next member."""
    runs, cancelled = [run for run in runs if Chain.of(run).state in ("new", "running")], []
    for run in runs:
        cancel_marker(run).touch()
    for run in runs:
        with locked(jobs_folder(run), wait_s=300):  # a steering job may be in the middle of submitting
            ids = [job for job in Chain.of(run).live_ids if slurm.is_active(job)]
            if ids:
                slurm.cancel(ids)
        deadline = time.monotonic() + 120
        while any(map(slurm.is_active, ids)) and time.monotonic() < deadline:
            time.sleep(1)
        advance(str(run.path))
        cancelled += ids
    return cancelled
