import json
import os
import shutil
import subprocess

import pytest

import opd
from opd.hosted.ledger import Account, Books
from opd.shared.run_folder import RunFolder
from opd.shared.runtime.lock import locked
from opd.shared.spec.loader import load_spec
from opd.shared.summaries import average
from opd.tools.campaign import record, run_sets
from opd.tools.campaign.chain import Chain, StageJob
from support.evidence import add_attempt, add_benchmark, add_update, cluster_run, new_run

pytestmark = pytest.mark.slow
PRICED = ["site.gpus.H100.usd_per_hour=2"]


def files(folder):
    return {path: path.lstat().st_mtime_ns for path in folder.rglob("*")}


def test_the_figures_are_those_of_status_and_the_case_study(released, tmp_path):
    root = released.path.parent
    members = [cluster_run(root / "set" / f"seed-{seed}", seed, settings=PRICED) for seed in (0, 1)]
    run_sets.write_set(root / "set", members)
    record.keep(members[0], has_finished=True)
    failed = new_run(root / "deep" / "er" / "failed", settings=PRICED)
    add_update(add_attempt(failed, "train", 0, 900, "failed"), 1, 800)
    add_benchmark(failed, "update-1", {"caesar_cipher": 0.5}, complete=False)
    hosted = RunFolder(root / "hosted")
    hosted.write_spec(load_spec("tinker", "serverless"), [])
    Books(stages={"student": Account(token_usd=1.5)}).write(hosted.path)
    (root / "latest").symlink_to(released.path)
    (root / "loop").symlink_to(root)
    before = files(root)

    found = {each.name: each for each in opd.list_runs(root)}
    assert files(root) == before
    assert list(found) == ["deep/er/failed", "hosted", "released", "set/seed-0", "set/seed-1"]
    assert [found[name].state for name in ("deep/er/failed", "released", "set/seed-0")] == ["failed", "done", "done"]
    assert (found["hosted"].cost_usd, found["deep/er/failed"].cost_usd, found["released"].cost_usd) == (1.5, 12, None)
    for each in found.values():
        (status,), summary = opd.status(each.path), opd.case_study(each.path).summary
        assert (each.state, each.update, each.updates) == (status.state, status.update, status.updates)
        assert each.cost_usd == status.spent_usd == pytest.approx(summary.total.usd)
        assert each.scores == {task: average(own)[1] for task, own in summary.benchmarks.get("final", {}).items()}
    du = subprocess.run(["du", "-sk", released.path], capture_output=True, text=True, check=True)
    assert found["released"].size_bytes == pytest.approx(1024 * int(du.stdout.split()[0]), abs=8192)
    with locked(failed.path):
        assert opd.list_runs(failed.path)[0].state == "running"


def test_imports_and_damaged_runs_are_listed(released, call, tmp_path):
    (tmp_path / "table.csv").write_text("update,window_s,step_s\n1,900,230\n2,900,200\n")
    options = ["--layout=h100x3", "--out=runs/theirs", "--ran-on=verl", "--score=caesar_cipher=0.76"]
    call("import", "table", "table.csv", *options, f"--set={PRICED[0]}").succeeded()
    for number, name in enumerate(["spec.json", "attempts/002-train/attempt.json", "benchmarks/update-4/summary.json"]):
        copy = shutil.copytree(released.path, released.path.with_name(f"cut-{number}\x1b[2J"))
        (copy / name).write_text('{"format_ver')
    found = {each["name"][:6]: each for each in json.loads(call("list", "--json").succeeded().out)}
    theirs = found["theirs"]
    assert (theirs["state"], theirs["framework"], theirs["update"]) == ("imported", "verl", 2)
    assert (theirs["scores"], theirs["cost_usd"]) == ({"caesar_cipher": 0.76}, 24)
    assert [found[f"cut-{number}\x1b"]["state"] for number in range(3)] == ["damaged", "damaged", "done"]
    assert found["cut-2\x1b"]["scored_update"] == 2
    shown = call("list").succeeded().out
    assert all(words in shown for words in ("$24.00", "caesar_cipher 0.760", "5 runs", "not valid JSON"))
    assert "\x1b" not in shown
    call("list", "absent").refused("not a folder")


def test_slurm_is_asked_once(tmp_path, monkeypatch):
    for job in (1, 2, 3):
        run = new_run(tmp_path / "runs" / f"job-{job}")
        Chain(state="running", jobs=[StageJob(id=str(job), stage="train", gpus=8)], home=str(run.path)).save(run)
    squeue = tmp_path / "squeue"
    squeue.write_text('#!/bin/sh\necho "$@" >> "$0.calls"\nprintf "1|PENDING\\n2|RUNNING\\n"\n')
    squeue.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    assert [each.state for each in opd.list_runs(tmp_path / "runs")] == ["queued", "running", "stopped"]
    assert len((tmp_path / "squeue.calls").read_text().splitlines()) == 1
    with pytest.raises(opd.BadInput, match="is queued"):
        opd.clean(tmp_path / "runs" / "job-1", yes=True)
    squeue.write_text("#!/bin/sh\nexit 1\n")
    assert {each.state for each in opd.list_runs(tmp_path / "runs")} == {"unknown"}
