"""Whole sets on the miniature."""

import json
import os
import signal

import pytest

import opd as api
from opd.shared import sets as run_sets
from support.commands import OPD, assert_whole, background, opd, sets, wait_for
from support.released import SETTINGS, released_run

pytestmark = pytest.mark.slow

RATES = ("1e-6", "1e-5", "1e-3")


@pytest.mark.timeout(1800)
def test_three_rates_over_two_seeds_are_killed_half_way_and_end_in_one_report(tmp_path):
    small = sets(updates=80, benchmark__samples=4)
    command = [
        "run",
        "reference",
        "local",
        "--out",
        tmp_path,
        "--seeds=2",
        f"--sweep=optimizer.lr={','.join(RATES)}",
        *small,
    ]
    with background([*OPD, *command], tmp_path) as process:
        third = tmp_path / "reference-lr-1e-3-seed0"
        wait_for(lambda: list(third.glob("attempts/*-train")) or process.poll() is not None, seconds=600)
        assert process.poll() is None, process.stdout.read()
        os.killpg(process.pid, signal.SIGKILL)
    assert opd(*command).succeeded().out.count("is done, so only its report") == 2

    members = run_sets.members(tmp_path)
    assert [run.path.name for run in members] == [f"reference-lr-{lr}-seed{seed}" for seed in (0, 1) for lr in RATES]
    assert [run.read_spec().recipe.optimizer.lr for run in members] == [1e-6, 1e-5, 1e-3] * 2
    assert {each.state for each in api.status(tmp_path)} == {"done"}
    assert all((run.path / "estimate.json").exists() for run in members)
    assert [len(run.attempts("train")) for run in members[:2]] == [1, 1]
    bases = [(run.benchmarks / "base" / "summary.json").stat().st_mtime for run in members]  # a copy keeps it
    assert len(set(bases[:3])) == len(set(bases[3:])) == 1 < len(set(bases))
    report = (tmp_path / "report.md").read_text()
    assert all(rate in report for rate in RATES)
    stored = json.loads((tmp_path / "report.json").read_text())
    assert stored["answer"]["outcome"] == "use"
    assert [entry["name"] for entry in stored["entries"] if entry["key"] in stored["answer"]["use"]] == ["lr=1e-3"]
    assert_whole(tmp_path)


def test_a_set_of_the_released_code_opens_and_resumes(tmp_path):
    first = released_run(tmp_path / "reference-seed0")
    (tmp_path / "set.json").write_text(
        json.dumps({"format_version": 1, "members": ["reference-seed0", "reference-seed1"]})
    )
    assert [each.state for each in api.status(tmp_path)] == ["done"]
    attempts = first.attempts()
    api.run("reference", "local", settings=SETTINGS, seeds=2, out=tmp_path)
    assert [(each.name, each.state) for each in api.status(tmp_path)] == [
        (f"reference-seed{n}", "done") for n in (0, 1)
    ]
    assert first.attempts() == attempts
    assert (tmp_path / "report.html").exists()
