import json
import os
import signal
from collections import Counter

import pytest

from support.commands import OPD, assert_whole, background, case_study, opd, sets, tagged, wait_for

pytestmark = pytest.mark.slow

SHORT = sets(updates=60, checkpoint_every=20, max_policy_lag=0)


def test_a_run_stopped_at_every_stage_ends_with_the_weights_of_one_that_never_was(tmp_path):
    run, straight = tmp_path / "stopped", tmp_path / "straight"
    command = ["run", "reference", "local", *SHORT, "--out"]
    opd(*command, straight, *sets(benchmark__enabled="false")).succeeded()
    stops = [
        ("data/manifest.json", signal.SIGKILL),
        ("attempts/*-assets/logs/assets.log", signal.SIGINT),
        ("benchmarks/base/responses.jsonl", signal.SIGKILL),
        ("attempts/*-train/logs/policy.log", signal.SIGKILL),
        ("checkpoints/update-20", signal.SIGKILL),
        ("checkpoints/update-40", signal.SIGINT),
        ("benchmarks/update-20/responses.jsonl", signal.SIGINT),
    ]
    for sign, number in stops:
        with background([*OPD, *command, run], tag=run) as process:
            wait_for(lambda sign=sign: list(run.glob(sign)) or process.poll() is not None, seconds=240)
            os.killpg(process.pid, number)
            output = process.communicate(timeout=30)[0]
            assert process.returncode == (130 if number == signal.SIGINT else -9), output
            assert "Traceback" not in output
            wait_for(lambda: not tagged(run), seconds=15)
        assert_whole(run)

    assert "all 60 updates are done" in opd(*command, run).succeeded().out
    weights = "checkpoints/update-60/model.safetensors"
    assert (run / weights).read_bytes() == (straight / weights).read_bytes()
    assert [row["reverse_kl"] for row in case_study(run)["updates"]] == [
        row["reverse_kl"] for row in case_study(straight)["updates"]
    ]
    for path in run.glob("benchmarks/*/responses.jsonl"):
        rows = [json.loads(line) for line in path.read_text().splitlines()]
        assert set(Counter(row["problem_id"] for row in rows).values()) == {8}


def test_a_dead_teacher_fails_the_run_while_a_second_command_is_kept_out(tmp_path):
    command = ["run", "reference", "local", "--out", tmp_path / "run", *sets(updates=100_000)]
    with background([*OPD, *command], tag=tmp_path) as first:
        wait_for(lambda: list(tmp_path.glob("run/attempts/*-train/updates.jsonl")), seconds=300)
        opd(*command).refused("in use by another command")
        next(each for each in tagged(tmp_path) if "teacher-simple_geometry" in each.cmdline()).kill()
        output = first.communicate(timeout=30)[0]
        assert first.returncode == 1
        assert "teacher-simple_geometry was killed" in output
        assert not tagged(tmp_path)
