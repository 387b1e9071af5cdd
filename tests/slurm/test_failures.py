"""Each way of losing a run, on real Slurm: the right cause, no process left, and every earlier record intact."""

import contextlib
import signal
import sys
import time
from pathlib import Path

import psutil
import pytest

from opd.shared.distill.journal import Journal
from support.cluster import SCRIPT
from support.commands import background, case_study, sets, wait_for

pytestmark = pytest.mark.slow


def updates(attempt):
    return [each.update for each in Journal(attempt.path).updates()]


def test_a_killed_teacher_ends_the_allocation(toy):
    attempt = toy.start_and_hold()
    assert "train running, update 2/4" in toy.opd("status", toy.run.path).out
    toy.start("--set", "updates=9").refused("has jobs in Slurm", "updates: 4 -> 9")
    toy.process("serve", "teacher").kill()
    killed_at = time.time()
    assert toy.ended() == "failed"
    assert "teacher was killed by signal 9" in toy.diagnosis()["evidence"][0]
    assert updates(attempt) == [1, 2]
    ended_at = toy.cluster.run(
        "squeue", "-h", "-t", "all", "-j", attempt.start.job_id, "-o", "%e", env={"SLURM_TIME_FORMAT": "%s"}
    )
    print(f"The allocation ended {float(ended_at.out) - killed_at:.0f} s after the kill.")  # shown by pytest -rP


def test_a_server_that_dies_while_awaited_and_the_run_says_why_by_itself(toy):
    result = toy.start("--set", "site.env.TOY_FAULT=bad start")
    assert result.status == 1
    assert "Cause: missing_dependency" in result.err
    assert "before it was ready" in result.err
    assert toy.ended() == "failed"
    assert not toy.run.attempts("train")[0].log("trainer").exists()


@pytest.mark.parametrize("how", ["stopped", "logs but never finishes, in a container"])
def test_a_hung_trainer_is_dumped_twice_with_every_other_python_process(toy, how):
    container = [] if how == "stopped" else sets(site__runtimes__toy__image=toy.folder / "toy.sqsh")
    attempt = toy.start_and_hold("--set", "site.update_timeout=8s", *container)
    if how == "stopped":
        toy.process("train", "4").send_signal(signal.SIGSTOP)
    assert toy.ended() == "failed"
    assert toy.diagnosis()["cause"] == "hang"
    dumps = {path.name: path.read_text() for path in attempt.stacks.iterdir()}
    assert sorted((name[:2], name[-5]) for name in dumps) == [
        (node, turn) for node in ("n1", "n2", "n3") for turn in "12"
    ]
    assert all(("train (" if name.startswith("n2") else "serve (") in text for name, text in dumps.items())
    assert updates(attempt) == [1, 2]


def test_a_taken_port_and_the_wrong_gpu_stop_it_before_anything_starts(toy):
    squat = "import socket, time; s = socket.create_server(('127.0.0.20', 20000)); print(flush=True); time.sleep(500)"
    toy.env["OPD_PRETEND_GPU"] = "GH100"
    with background(toy.cluster.command(sys.executable, "-c", squat), tag="squatter" + str(toy.folder)) as squatter:
        squatter.stdout.readline()
        toy.start("--detach").succeeded()
        assert toy.ended() == "failed"
    found = toy.diagnosis()
    assert found["cause"] == "port_in_use"
    assert "n3: port 20000 of policy is taken" in found["evidence"][0]
    assert "n1: it has NVIDIA GH100" in "".join(found["evidence"])
    assert not toy.run.attempts("train")[0].log("policy").exists()


@pytest.mark.parametrize("how", ["scancel", "opd cancel"])
def test_a_cancelled_run_stays_cancelled_until_it_is_run_again(toy, how):
    attempt = toy.start_and_hold()
    (
        toy.cluster.run("scancel", attempt.start.job_id) if how == "scancel" else toy.opd("cancel", toy.run.path)
    ).succeeded()
    assert toy.ended() == "cancelled"
    assert toy.run.attempts() == [attempt]
    assert attempt.outcome.status == "stopped"
    if how == "scancel":
        toy.release()
        toy.start().succeeded()
        assert [updates(each) for each in toy.run.attempts("train")] == [[1, 2], [3, 4]]


def assert_resumed(toy, cause):
    wait_for(lambda: len(toy.run.attempts("train")) == 2 or toy.chain["state"] != "running", seconds=300)
    toy.release()
    assert toy.ended() == "done", toy.chain
    first, second = toy.run.attempts("train")
    assert (first.outcome.cause, updates(first), updates(second)) == (cause, [1, 2], [3, 4])
    assert toy.chain["resumes"] == 1
    assert [row["update"] for row in case_study(toy.run.path)["updates"]] == [1, 2, 3, 4]


def test_a_requeued_job_resumes_as_a_new_attempt(toy):
    job = toy.start_and_hold().start.job_id
    toy.cluster.run("scontrol", "requeue", job).succeeded()
    wait_for(lambda: toy.cluster.run("scontrol", "update", f"job={job}", "StartTime=now").status == 0)
    assert_resumed(toy, "preempted")


def test_a_lost_node_is_replaced(toy):
    site = toy.folder / "site.yaml"
    site.write_text(site.read_text().replace(", options: {exclude: n4}", ""))
    lost = max(node.name for node in toy.start_and_hold().allocation.nodes)  # not the one that runs the batch script
    namespace = host_of(toy.on_node(lost)[0])
    on_the_node = [each for each in psutil.Process().children(recursive=True) if host_of(each) == namespace]
    for number in (signal.SIGSTOP, signal.SIGKILL):  # all at once, as when its power is cut
        for process in on_the_node:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)
    try:
        assert_resumed(toy, "node_failure")
        assert toy.chain["suspect_nodes"] == [lost]
        assert lost not in [node.name for node in toy.run.attempts("train")[1].allocation.nodes]
    finally:
        toy.cluster.run(SCRIPT, "node", toy.cluster.folder, lost)
        wait_for(lambda: toy.cluster.run("sinfo", "-h", "-n", lost, "-o", "%t").out.strip() == "idle")


def host_of(process):
    """Each node of the cluster has a host name, and so a UTS namespace, of its own."""
    try:
        return Path(f"/proc/{process.pid}/ns/uts").readlink()
    except OSError:
        return None


def test_a_time_limit_is_resumed_only_while_that_gains_a_checkpoint(toy):
    toy.start_and_hold("--set", "site.time_limit=30s")
    assert toy.ended() == "failed"
    assert [each.outcome.cause for each in toy.run.attempts("train")] == ["time_limit", "time_limit"]
    assert "no new checkpoint" in toy.chain["message"]
