"""What a stage's Slurm job does on each of its nodes."""

import contextlib
import os
import signal
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from opd.frameworks.registry import adapter_for
from opd.shared.child import run_as_child
from opd.shared.errors import RunFailed
from opd.shared.run_folder import RunFolder
from opd.shared.runtime import slurm
from opd.shared.runtime.allocation import Node, in_layout_order, node_name, own_address, usable_cores
from opd.shared.runtime.attempts import Attempt, Outcome
from opd.shared.runtime.guard import guarded
from opd.shared.runtime.local import allocation_for
from opd.shared.runtime.lock import break_lock, locked
from opd.shared.runtime.rendezvous import Board
from opd.tools.campaign import smoke
from opd.tools.campaign.assets import check_teachers
from opd.tools.campaign.chain import Chain, done_marker, jobs_folder
from opd.tools.campaign.snapshot import take_snapshot
from opd.tools.campaign.stages import STAGES
from opd.tools.campaign.stages.stage import SUPERVISOR, Campaign

_GATHERING_S = 300
_RECORDING_S = 70  # NFS may show a node the old file for a minute


def restarts(run: RunFolder, job_id: str) -> int:
    """How often Slurm requeued the job."""
    return max((int(path.suffix[1:]) for path in jobs_folder(run).glob(f"{job_id}.start.*")), default=0)


def _account_for_requeue(run: RunFolder, job_id: str, restart: int, max_resumes: int) -> None:
    for attempt in [each for each in run.attempts() if each.start.job_id == job_id][-1:]:
        outcome = attempt.outcome or Outcome(status="stopped", ended_at=attempt.last_seen)
        if outcome.status == "stopped":
            log = slurm.log_of(jobs_folder(run), job_id).read_text(errors="replace")
            cause = "node_failure" if "NODE FAILURE" in log or attempt.outcome is None else "preempted"
            attempt.write_outcome(
                Outcome(status="failed", cause=cause, reason="Slurm requeued the job.", ended_at=outcome.ended_at)
            )
    if Chain.of(run).resumes + restart > max_resumes:
        raise RunFailed(f"Slurm requeued this job, but {smoke.resumes_key(run.read_spec())} is {max_resumes}.")


def _check_on_record(run: RunFolder, job_id: str) -> None:
    """A command that was killed just as it submitted leaves a job that nothing would steer or cancel."""
    deadline = time.monotonic() + _RECORDING_S
    while [job.id for job in Chain.of(run).jobs[-1:]] != [job_id]:
        if time.monotonic() > deadline:
            raise RunFailed(f"Job {job_id} is not the run's current job, so it ends without doing anything.")
        time.sleep(0.2)


@contextlib.contextmanager
def _campaign(run: RunFolder, job_id: str, restart: int, gpus: int) -> Iterator[Campaign]:
    _check_on_record(run, job_id)
    spec, job = run.read_spec(), slurm.job(job_id)
    if restart:
        break_lock(run.path)
    with locked(run.path, wait_s=30) as lock:
        if restart:
            _account_for_requeue(run, job_id, restart, spec.site.slurm.max_resumes)
        started_at = job.started_at if job else None
        yield Campaign(spec, run, adapter_for(spec.framework), lock, take_snapshot(run).name, gpus, started_at)


def _open_training(campaign: Campaign, board: Board) -> None:
    """The first task binds roles to nodes, now that they are known."""
    spec, count = campaign.spec, len(campaign.spec.layout.nodes)
    attempt = campaign.new_attempt("train", campaign.adapter.resume_point(campaign.run))
    try:
        if board.wait_for("node", range(count), _GATHERING_S):
            raise RunFailed(f"Not all of the {count} nodes came up. Does each see {campaign.run.path}?")
        check_teachers(spec.recipe, campaign.models)
        nodes = in_layout_order([Node(**note) for note in board.notes("node").values()])
        plan = campaign.training_plan(
            campaign.launch(attempt, [each.address for each in nodes], min(each.cores for each in nodes))
        )
        attempt.prepare(plan, spec.site, allocation_for(attempt, plan, spec.site, nodes, campaign.models.values()))
    except Exception as error:
        attempt.write_outcome(Outcome(status="failed", reason=str(error)))
        raise
    board.post("attempt", "path", str(attempt.path))


def _train(run: RunFolder, board: Board, task: int, campaign: Campaign | None) -> None:
    me = Node(name=node_name(), address=own_address(run.read_spec().site.network_interface), cores=usable_cores())
    board.post("node", task, me.model_dump())
    if campaign:
        _open_training(campaign, board)
    if board.wait_for("attempt", ["path"], 2 * _GATHERING_S):
        raise RunFailed("The job's first node never wrote the plan.")
    attempt = Attempt(Path(board.notes("attempt")["path"]))
    with guarded(
        attempt, attempt.allocation.nodes.index(me), campaign.lock if campaign else None, SUPERVISOR
    ) as running:
        running.supervisor.wait()
    deadline = time.monotonic() + 10
    while (outcome := attempt.outcome) is None and time.monotonic() < deadline:  # another node is writing it
        time.sleep(0.1)
    if outcome and outcome.cause == "node_failure":  # srun would wait for the lost node until Slurm gives up on it
        slurm.cancel([str(attempt.start.job_id)])
    if outcome is None or outcome.status != "done":
        raise RunFailed(outcome.reason or "Stopped." if outcome else "The launch ended without an outcome.")


def run_stage(path: str, stage: str, gpus: int) -> None:
    """submitit's own handlers ignore SIGTERM and requeue on SIGUSR2, so they are replaced."""
    run, job_id = RunFolder(Path(path)), os.environ["SLURM_JOB_ID"]
    task, restart = int(os.environ["SLURM_PROCID"]), int(os.environ.get("SLURM_RESTART_COUNT", 0))
    board = Board(jobs_folder(run) / f"{job_id}.start.{restart}")
    signal.signal(signal.SIGCONT, signal.SIG_DFL)
    signal.signal(signal.SIGUSR2, lambda number, _: sys.exit(128 + number))

    def work() -> None:
        with _campaign(run, job_id, restart, gpus) if task == 0 else contextlib.nullcontext() as campaign:
            if stage == "train":
                _train(run, board, task, campaign)
            elif campaign:
                STAGES[stage](campaign)
            done_marker(run, job_id).touch()

    run_as_child(work)
