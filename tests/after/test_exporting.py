import json
import os
import subprocess
import sys

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import opd
from opd.shared.runtime.attempts import Outcome
from opd.shared.runtime.lock import locked
from opd.tools.after import exporting
from opd.tools.campaign import run_sets
from support.evidence import add_attempt, add_benchmark, add_update, new_run

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _wandb_offline(monkeypatch, tmp_path):
    import wandb

    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("CONFIG_DIR", "CACHE_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path / name))
    yield
    wandb.teardown()


def in_tensorboard(folder):
    """Every point that the files hold, with none purged."""
    events = EventAccumulator(str(folder), {"scalars": 0}, purge_orphaned_data=False).Reload()
    return {tag: [(each.step, each.value) for each in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


def in_wandb(run):
    """By W&B run, over all its offline folders."""
    found = {}
    for path in sorted(run.path.glob("wandb/offline-run-*/*.wandb"), key=lambda path: path.parent.name):
        argv, columns = (
            [sys.executable, "-m", "wandb", "leet", "inspect", "--json", path],
            found.setdefault(path.stem, {}),
        )
        records = map(json.loads, subprocess.run(argv, capture_output=True, check=True).stdout.splitlines())
        for row in (each["history"]["item"] for each in records if each["type"] == "history"):
            for name in (name for name in row if name != "update" and not name.startswith("_")):
                columns.setdefault(name, []).append((row["update"], row[name]))
    return list(found.values())


def test_both_readers_find_the_case_studys_figures_once(released, call):
    for _ in range(2):
        (said,) = json.loads(call("export", released.path, "--tensorboard=board", "--wandb", "--json").succeeded().out)
    study, board, (sent,) = opd.case_study(released.path), in_tensorboard("board"), in_wandb(released)
    table = study.updates.drop(columns=["run", "seed", "attempt", "ended_at"]).set_index("update")
    wanted = {name: list(column.dropna().items()) for name, column in table.items() if column.notna().any()}
    for task, rows in study.scores.query("update >= 0").groupby("task"):
        wanted[f"score.{task}"] = list(zip(rows["update"], rows["score"], strict=True))
    assert sent == wanted
    assert board == {name: [pytest.approx(point, rel=1e-6) for point in points] for name, points in wanted.items()}
    assert (said["updates"], said["columns"]) == (4, sorted(wanted))
    assert "mfu" not in wanted


def test_updates_that_a_resume_did_again_replace_the_first_ones(tmp_path):
    run, board = new_run(tmp_path / "run"), tmp_path / "board"
    first = add_attempt(run, "train", 0, 50, "failed")
    for update in (1, 2, 3):
        add_update(first, update, 10 * update, reverse_kl=1.0)
    opd.export(run.path, tensorboard=board, wandb=True)
    watched = EventAccumulator(str(board)).Reload()
    second = add_attempt(run, "train", 100, 200, resumed_after=1)
    for update in (2, 3, 4):
        add_update(second, update, 100 + 10 * update, reverse_kl=0.5)
        opd.export(run.path, tensorboard=board, wandb=update != 3)
    wanted = [(1, 1.0), (2, 0.5), (3, 0.5), (4, 0.5)]
    assert in_tensorboard(board)["reverse_kl"] == wanted
    assert [(each.step, each.value) for each in watched.Reload().Scalars("reverse_kl")] == wanted
    assert [each["reverse_kl"] for each in in_wandb(run)] == [[(1, 1.0), (2, 1.0), (3, 1.0)], wanted]


def test_a_live_run_is_followed_to_its_end(tmp_path, monkeypatch):
    run, board = new_run(tmp_path / "run"), tmp_path / "board"
    attempt, watched = add_attempt(run, "train", 0), EventAccumulator(str(board))

    def train():
        with locked(run.path):
            yield
            for update in (1, 2, 3):
                add_update(attempt, update, 10 * update, reverse_kl=update)
                yield
                assert [each.step for each in watched.Reload().Scalars("reverse_kl")] == list(range(1, update + 1))
            attempt.write_outcome(Outcome(status="done", ended_at=40))
        add_benchmark(run, "update-2", {"caesar_cipher": 0.5})

    steps = train()
    next(steps)
    monkeypatch.setattr(exporting, "sleep", lambda seconds: next(steps, None))
    (exported,) = opd.export(run.path, tensorboard=board, wandb=True, follow=True)
    assert exported.updates == 3
    for found in (in_tensorboard(board), *in_wandb(run)):
        assert (found["reverse_kl"], found["score.caesar_cipher"][0][0]) == ([(1, 1), (2, 2), (3, 3)], 2)


def test_each_run_gets_a_folder_of_its_own(released, call):
    other = new_run(released.path.with_name("other"))
    call("export", other.path, "--tensorboard=board").refused("Nothing has run")
    add_update(add_attempt(other, "train", 0, 50), 1, 10, reverse_kl=1.0)
    run_sets.write_set(other.path.parent, [released, other])
    call("export", other.path.parent, "--tensorboard=board").succeeded()
    assert [len(in_tensorboard(f"board/{name}")["reverse_kl"]) for name in ("released", "other")] == [4, 1]
    call("export", other.path, "--tensorboard=board/released").refused("another run's events")
    call("export", other.path).refused("--tensorboard DIR")
