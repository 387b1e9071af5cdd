import contextlib
import os
import shutil
import signal
import sys

import psutil
import pytest

from opd.shared.errors import BadInput, RunFailed
from opd.shared.plan import Plan, Process
from opd.shared.runtime import ending
from opd.shared.runtime.allocation import Allocation, Node, scratch_for
from opd.shared.runtime.attempts import Outcome, Start, attempts_in, new_attempt
from opd.shared.runtime.lock import locked
from opd.shared.runtime.ports import claimed_ports
from opd.shared.spec.site import Site
from support import launching
from support.commands import background, tagged, wait_for
from support.launching import run_plan

pytestmark = pytest.mark.slow


def shell(name, script, *args, **fields):
    return Process(name=name, role="test", argv=["bash", "-c", script, "-", *args], **fields)


@pytest.fixture
def port():
    with claimed_ports() as ports:
        yield ports[0]


def test_work_starts_once_its_service_is_ready_and_gets_its_own_text_and_gpus(tmp_path, port, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6")
    url, text = f"http://127.0.0.1:{port}/", "a b $HOME `id` \"'\n"
    serve = 'sleep 0.3; exec "$1" -m http.server --bind 127.0.0.1 "$2"'
    work = f'exec 3<>/dev/tcp/127.0.0.1/{port} && printf "%s|%s|%s" "$1" "$CUDA_VISIBLE_DEVICES" "$FROM_SITE"'
    plan = Plan(
        processes=[
            shell("server", serve, sys.executable, str(port), service=True, ready_url=url, metrics_url=url),
            shell("work", work, text, after=["server"], gpus=(0, 2)),
        ]
    )
    attempt = run_plan(tmp_path, plan, env={"FROM_SITE": "yes"})
    assert attempt.log("work").read_text() == f"{text}|4,6|yes"
    assert attempt.outcome.status == "done"
    assert (attempt.captures / "server.jsonl").exists()


@pytest.mark.parametrize(
    ("script", "site", "message"),
    [
        ("echo bad flag; exit 3", {}, "server exited with status 3 before it was ready(?s:.*)bad flag"),
        ("exit 0", {}, "server exited with status 0"),
        ("kill -9 $$", {}, "killed by signal 9"),
        ("sleep 60", {"startup_timeout": 1}, "not ready within the site's startup_timeout of 00:00:01"),
    ],
)
def test_a_service_that_fails_ends_the_launch_and_says_why(tmp_path, port, script, site, message):
    server = shell("server", script, service=True, ready_url=f"http://127.0.0.1:{port}/")
    with pytest.raises(RunFailed, match=message):
        run_plan(tmp_path, Plan(processes=[server, shell("work", "true", after=["server"])]), **site)
    assert not attempts_in(tmp_path)[0].log("work").exists()


def test_a_fatal_line_ends_a_process_that_would_live_on(tmp_path):
    work = shell(
        "work", "echo fine; printf 'Worker failed to '; sleep 0.3; echo update; sleep 60", fatal_patterns=["to update"]
    )
    with pytest.raises(RunFailed, match="work logged a fatal error: to update"):
        run_plan(tmp_path, Plan(processes=[work]))


@pytest.mark.parametrize("status", [0, 1])
def test_logs_in_the_scratch_folder_outlive_a_failure(tmp_path, status):
    script = f'mkdir -p "$1/ray"; seq 1000 > "$1/ray/raylet.out"; touch "$1/ray/empty.err"; exit {status}'
    scratch = scratch_for(Site(name="test"), tmp_path / "attempts" / "001-test")
    with contextlib.suppress(RunFailed):
        run_plan(tmp_path, Plan(processes=[shell("work", script, str(scratch), scratch_logs="ray")]))
    kept = [path.read_text().split() for path in tmp_path.rglob("work.files.txt")]
    assert kept == [["==>", "raylet.out", "<==", *map(str, range(801, 1001))]] * status
    assert not scratch.exists()


def test_nccls_flight_recorder_brings_two_stack_dumps_and_the_end(tmp_path):
    script = """
import os, time
def all_reduce():
    open(os.environ["TORCH_FR_DUMP_TEMP_FILE"] + "0", "w")
    time.sleep(60)
all_reduce()
"""
    with pytest.raises(RunFailed, match="flight recorder"):
        run_plan(tmp_path, Plan(processes=[shell("rank", '"$1" -S -c "$2"; true', sys.executable, script)]))
    (attempt,) = attempts_in(tmp_path)
    assert attempt.outcome.cause == "nccl_timeout"
    dumps = [path.read_text() for path in attempt.stacks.iterdir()]
    assert len(dumps) == 2
    assert all("all_reduce" in text or "Permission" in text for text in dumps)  # the kernel may forbid attaching


def test_opd_cancel_stops_a_run_on_this_machine(tmp_path, call):
    run = tmp_path / "run"
    call("plan", "reference", "local", "--out", run).succeeded()
    (run / "plan.json").write_text(
        Plan(processes=[shell("work", "echo hello; touch started; sleep 60")]).model_dump_json()
    )
    with background([sys.executable, launching.__file__, run], tag=run):
        wait_for(lambda: list(run.glob("attempts/*/started")))
        assert "test running" in call("status", run).out
        assert "hello" in call("logs", run, "work").out
        call("logs", run, "wrk").refused("Did you mean work?")
        assert "Stopped" in call("cancel", run).succeeded().out
        wait_for(lambda: not tagged(run), seconds=20)
    assert "stopped" in call("status", run).out


def test_a_secret_reaches_the_process_and_no_file(tmp_path, monkeypatch):
    monkeypatch.setenv("OPD_LAUNCH_SECRET", "sesame" * 2)
    run_plan(tmp_path, Plan(processes=[shell("work", '[ "${#TOKEN}" = 12 ]', secret_env=["TOKEN"])]))
    assert not any(b"sesame" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_a_missing_program_is_named(tmp_path):
    with pytest.raises(RunFailed, match="/no/such/program"):
        run_plan(tmp_path, Plan(processes=[Process(name="work", role="test", argv=["/no/such/program"])]))


def test_a_plan_cannot_reuse_a_port_or_wait_for_nothing():
    with pytest.raises(ValueError, match="port"):
        Plan(processes=[shell("a", "", ports=[1]), shell("b", "", ports=[1])])
    with pytest.raises(ValueError, match="waits"):
        Plan(processes=[shell("a", "", after=["b"])])


# A plain child, one in its own session, a daemon, one that ignores SIGTERM, one that is stopped, one that respawns.
UNRULY = """
sleep 60 & setsid sleep 60 & (setsid sleep 60 &)
(setsid bash -c 'trap "" TERM; sleep 60' &)
sleep 60 & kill -STOP $!
(setsid bash -c 'for i in {1..600}; do sleep 0.1; done' &)
touch started; wait
"""


@pytest.mark.parametrize("victim", ["ctrl-c", "command", "process group", "supervisor", "both"])
def test_no_process_is_left(tmp_path, victim):
    (tmp_path / "plan.json").write_text(Plan(processes=[shell("unruly", UNRULY)]).model_dump_json())
    with background([sys.executable, launching.__file__, tmp_path], tag=tmp_path) as command:
        wait_for(lambda: list(tmp_path.glob("attempts/*/started")))
        (supervisor,) = psutil.Process(command.pid).children()
        assert len(tagged(tmp_path)) >= 9
        if victim in ("ctrl-c", "process group"):
            os.killpg(command.pid, signal.SIGINT if victim == "ctrl-c" else signal.SIGKILL)
        if victim == "both":
            supervisor.suspend()
        if victim in ("command", "both"):
            command.kill()
        if victim in ("supervisor", "both"):
            supervisor.kill()
        command.wait(30)
        if victim == "both":  # nobody is left to clean up, so the next command does
            with locked(tmp_path):
                pass
        wait_for(lambda: not tagged(tmp_path), seconds=20)


def test_a_second_command_is_refused_and_a_copy_of_the_folder_leaves_the_first_alone(tmp_path):
    run = tmp_path / "run"
    run.mkdir()
    (run / "plan.json").write_text(Plan(processes=[shell("work", "touch started; sleep 60")]).model_dump_json())
    with background([sys.executable, launching.__file__, run], tag=run) as first:
        wait_for(lambda: list(run.glob("attempts/*/started")))
        with pytest.raises(BadInput, match=f"in use.*process {first.pid}"), locked(run, wait_s=0):
            pass
        before = len(tagged(run))
        with locked(shutil.copytree(run, tmp_path / "copy")):
            assert len(tagged(run)) >= before


@pytest.mark.parametrize(("by_watchdog", "cause"), [(True, None), (False, "node_failure")])
def test_a_silent_node_does_not_turn_the_watchdogs_stop_into_a_resume(tmp_path, monkeypatch, by_watchdog, cause):
    monkeypatch.setattr(ending, "_ANSWER_S", 0)
    attempt, nodes = (
        new_attempt(tmp_path, Start(stage="train")),
        [Node(name=n, address="127.0.0.1", cores=1) for n in "ab"],
    )
    attempt.prepare(Plan(processes=[]), Site(name="test"), Allocation(nodes=nodes, scratch=tmp_path, mounts=[]))
    ending.announce(attempt, 0, Outcome(status="failed", by_watchdog=by_watchdog))
    ending.conclude(attempt, 0)
    assert attempt.outcome.cause == cause
