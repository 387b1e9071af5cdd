"""What is queued next, and what is not. Slurm is a table here: `tests/slurm/` runs the real one."""

import dataclasses
import shutil
import time

import pytest

from opd.shared.errors import RunFailed
from opd.shared.plan import Plan
from opd.shared.run_folder import RunFolder
from opd.shared.runtime import slurm
from opd.shared.runtime.allocation import Allocation, Node
from opd.shared.runtime.attempts import Outcome, Start, new_attempt
from opd.tools.campaign.chain import Chain, StageJob, done_marker
from opd.tools.campaign.checks import preflight
from opd.tools.campaign.executors.slurm.advance import advance
from opd.tools.campaign.stages import STAGES
from support.commands import sets
from support.evidence import add_update

pytestmark = pytest.mark.slow


class Queue:
    def __init__(self):
        self.requests, self.states, self.refused = {}, {}, None

    def submit(self, request, *args):
        if request.stage == self.refused:
            raise RunFailed("Slurm refused the next job: QOSMaxSubmitJobPerUserLimit")
        self.requests[job := str(len(self.requests) + 1)] = request
        return job

    def job(self, job):
        return slurm.Job(self.states.get(job, "RUNNING"), "None", None, None)

    def end(self, run, state):
        chain = Chain.of(run)
        self.states |= {chain.jobs[-1].id: state, chain.steering_job: "COMPLETED"}
        advance(str(run.path))
        return Chain.of(run)


@pytest.fixture
def queue(monkeypatch):
    found = Queue()
    for name, stand_in in {"submit": found.submit, "job": found.job, "refusal": lambda *args: None}.items():
        monkeypatch.setattr(slurm, name, stand_in)
    return found


@pytest.fixture
def submit(call, tmp_path, queue):
    (tmp_path / "student").mkdir()
    (tmp_path / "student" / "config.json").write_text("{}")
    (tmp_path / "student" / "model.safetensors").write_bytes(b"\x02\0\0\0\0\0\0\0{}")
    shutil.copytree(tmp_path / "student", tmp_path / "teacher")
    models = sets(student__model="./student", student__revision="null", check_teachers="false")
    models += sets(tasks__caesar_cipher__teacher="./teacher")
    options = ["--recipe", "opd-caesar", "--site", "example", "--out", "run", "--detach", *models]
    return lambda *more: call("run", "reference", "h100x3", *options, *more)


@pytest.fixture
def run(submit, tmp_path):
    submit("--budget", "1000").succeeded()
    return RunFolder(tmp_path / "run")


def attempt_of(run, stage="train", started_at=None):
    job = Chain.of(run).jobs[-1].id
    return new_attempt(run.path, Start(stage=stage, gpus=24, job_id=job, started_at=started_at or time.time() - 10))


def test_watching_a_set_again_neither_requeues_a_member_nor_lifts_its_budget(submit, queue, tmp_path):
    submit("--seeds", "2", "--budget", "400").succeeded()
    first, second = (RunFolder(tmp_path / "run" / f"reference-seed{seed}") for seed in (0, 1))
    assert queue.end(first, "CANCELLED").state == "cancelled"
    before = dict(queue.requests)
    assert "under way without it" in submit("--seeds", "3").err
    assert (Chain.of(first).state, Chain.of(second).state, queue.requests) == ("cancelled", "running", before)
    assert first.read_spec().site.max_usd == second.read_spec().site.max_usd == 400


def test_a_job_that_nothing_follows_is_reported(submit, queue):
    queue.refused = "next"
    result = submit()
    assert (result.status, "nothing follows it" in result.err, "go on without" in result.out) == (1, True, False)
    queue.refused = None
    submit().succeeded()
    assert [each.stage for each in queue.requests.values()] == ["train", "next"]


def test_the_node_that_ray_names_is_excluded_and_not_the_drivers(run, queue):
    attempt, nodes = attempt_of(run), [Node(name=f"n{at}", address=f"127.0.0.{at}", cores=1) for at in (1, 3, 30)]
    attempt.prepare(Plan(processes=[]), run.read_spec().site, Allocation(nodes=nodes, scratch="/s", mounts=[]))
    attempt.log("trainer").parent.mkdir(exist_ok=True)
    attempt.log("trainer").write_text("(Worker pid=1, ip=127.0.0.30) CUDA error: uncorrectable ECC error encountered\n")
    attempt.write_outcome(Outcome(status="failed", process="trainer", node="n1", exit_status=1))
    assert queue.requests[queue.end(run, "FAILED").jobs[-1].id].exclude == ("n30",)


@pytest.mark.parametrize(("stage", "state"), [("convert", "failed"), ("benchmark", "running")])
def test_a_time_limit_is_resumed_only_if_the_job_saved_something(run, queue, stage, state):
    chain = Chain.of(run)
    chain.jobs[-1] = StageJob(id=chain.jobs[-1].id, stage=stage, gpus=8)
    chain.save(run)
    attempt_of(run, stage)
    (run.benchmarks / "base").mkdir(parents=True)
    (run.benchmarks / "base" / "responses.jsonl").write_text("{}\n" if stage == "benchmark" else "")
    assert queue.end(run, "TIMEOUT").state == state


@pytest.mark.parametrize(("spent_s", "state"), [(3600, "running"), (22_500, "failed")])
def test_a_resume_needs_the_budget_to_reach_a_checkpoint(run, queue, spent_s, state):
    """$1,000 lasts 24,351 s, and update 10 comes after 1,500 s of start-up and nine of 100 s."""
    attempt = attempt_of(run, started_at=1)
    for number in (1, 2):
        add_update(attempt, number, 1401 + 100 * number)
    attempt.write_outcome(Outcome(status="stopped", ended_at=spent_s))
    assert queue.end(run, "PREEMPTED").state == state


def test_the_disk_is_checked_again_before_gpus_are_taken(run, queue, monkeypatch):
    monkeypatch.setattr(preflight, "_free_bytes", lambda path: 1)
    assert "free, but needs" in queue.end(run, "PREEMPTED").message
    assert len(queue.requests) == 2


def test_a_smoke_run_that_never_resumed_still_says_so_when_it_is_done(submit, queue, tmp_path, monkeypatch):
    submit("--smoke").succeeded()
    run = RunFolder(tmp_path / "run")
    attempt_of(run).write_outcome(Outcome(status="done"))
    run.checkpoint(2).mkdir(parents=True)
    done_marker(run, Chain.of(run).jobs[-1].id).touch()
    for name, stage in STAGES.items():
        monkeypatch.setitem(STAGES, name, dataclasses.replace(stage, has_work=lambda *_: False))
    chain = queue.end(run, "COMPLETED")
    assert (chain.state, "has not tried a resume" in chain.message) == ("done", True)


def test_a_smoke_run_that_is_not_resumed_names_its_own_limit(submit, queue, tmp_path):
    submit("--smoke").succeeded()
    assert "smoke.max_resumes is 0" in queue.end(RunFolder(tmp_path / "run"), "NODE_FAIL").message
