"""The experiment itself: the student learns from the right teachers, and only from them."""

import csv
import json
import os
import statistics
from collections import Counter

import pytest

from opd.shared.tasks.store import Store
from support.commands import assert_whole, case_study, opd, sets
from support.servers import builtin

pytestmark = pytest.mark.slow

TASKS = ("caesar_cipher", "simple_geometry")


def gain_and_gap_closed(run, task):
    scores = case_study(run)["summary"]["benchmarks"]
    base, teacher, student = (scores[model][task]["avg@8"] for model in ("base", f"teacher-{task}", "final"))
    return student - base, (student - base) / (teacher - base) if teacher > base else None


def campaign(folder, *args, **settings):
    opd("run", "reference", "local", "--out", folder, *args, *sets(**settings)).succeeded()
    return folder


def assert_learnt(runs):
    for task in TASKS:
        gains, closed = zip(*(gain_and_gap_closed(run, task) for run in runs), strict=True)
        assert statistics.median(gains) >= 0.4
        assert statistics.median(closed) >= 0.6


def test_the_student_learns_both_tasks(mini_run):
    assert_learnt([mini_run])


@pytest.mark.timeout(1800)
@pytest.mark.skipif(not os.environ.get("OPD_TEST_SEEDS"), reason="two more campaigns: set OPD_TEST_SEEDS=1")
def test_the_student_learns_both_tasks_in_the_median_of_three_seeds(mini_run, tmp_path):
    others = [campaign(tmp_path / str(seed), seed=seed, checkpoint_every=1000) for seed in (1, 2)]
    assert_learnt([mini_run, *others])


@pytest.mark.parametrize("teachers", [TASKS[::-1], ("random", "random")], ids=["swapped", "random"])
def test_wrong_teachers_teach_nothing_although_the_reverse_kl_falls(tmp_path, teachers):
    settings = {
        f"tasks__{task}__teacher": f"miniature:{teacher}" for task, teacher in zip(TASKS, teachers, strict=True)
    }
    run = campaign(tmp_path / "run", updates=60, check_teachers="false", **settings)
    assert all(gain_and_gap_closed(run, task)[0] < 0.05 for task in TASKS)
    reverse_kl = [row["reverse_kl"] for row in case_study(run)["updates"]]
    assert statistics.mean(reverse_kl[-5:]) < 0.5 * reverse_kl[0]


def test_a_model_as_its_own_teacher_gives_no_reverse_kl(mini_run, tmp_path):
    """One teacher is served by the run, and the other is reached by URL."""
    with builtin({"base": mini_run / "models" / "base"}) as url:
        teachers = {"tasks__caesar_cipher__teacher": "miniature:base", "tasks__simple_geometry__teacher": url}
        study = case_study(
            campaign(tmp_path / "run", updates=1, benchmark__samples=1, check_teachers="false", **teachers)
        )
    assert abs(study["updates"][0]["reverse_kl"]) < 1e-5
    assert study["updates"][0]["logprob_gap"] < 1e-5
    assert "teacher-simple_geometry" in study["summary"]["benchmarks"]


def test_the_run_folder_is_complete_and_its_parts_agree(mini_run):
    assert_whole(mini_run)
    stages = [each.name.partition("-")[2] for each in sorted((mini_run / "attempts").iterdir())]
    assert stages[-3:] == ["benchmark", "train", "benchmark"]
    study = case_study(mini_run)
    rows, models = study["updates"], study["summary"]["benchmarks"]
    assert [row["update"] for row in rows] == list(range(1, 601))
    assert list(models) == [
        "base",
        *(f"teacher-{task}" for task in TASKS),
        "update-200",
        "update-400",
        "update-600",
        "final",
    ]
    assert study["summary"]["cost_usd"] is rows[5]["mfu"] is None

    (path,) = mini_run.glob("attempts/*-train/samples.jsonl")
    samples = [json.loads(line) for line in path.read_text().splitlines()]
    assert set(Counter((each["update"], each["task"]) for each in samples).values()) == {64}
    assert max(row["max_lag"] for row in rows) == 1
    # The servers' counters and the trainer's records are separate witnesses.
    assert sum(row["rollout_tokens"] for row in rows) == pytest.approx(
        sum(each["response_tokens"] for each in samples), rel=0.02
    )
    assert sum(row["teacher_tokens"] for row in rows) == pytest.approx(study["summary"]["train_tokens"], rel=0.02)


def test_a_moved_run_has_nothing_left_to_do_and_gives_the_same_numbers(mini_run, mini_copy):
    attempts = sorted((mini_copy / "attempts").iterdir())
    (mini_copy / "case-study.json").unlink()
    campaign(mini_copy)
    assert sorted((mini_copy / "attempts").iterdir()) == attempts
    assert case_study(mini_copy)["summary"] == case_study(mini_run)["summary"]


def test_an_allowed_change_is_recorded_and_outdated_benchmarks_are_kept_apart(mini_copy):
    study = case_study(campaign(mini_copy, "--allow-recipe-change", updates=602, benchmark__samples=1))
    (change,) = study["meta"]["recipe_changes"]
    assert change["after_update"] == 600
    assert {"key": "recipe.updates", "before": 600, "after": 602} in change["differences"]
    assert len(study["updates"]) == 602
    assert all("avg@1" in scores for model in study["summary"]["benchmarks"].values() for scores in model.values())
    assert (mini_copy / "superseded" / "base-1" / "responses.jsonl").exists()


def test_a_checkpoint_scores_the_same_when_benchmarked_alone(mini_run, tmp_path):
    opd("benchmark", mini_run / "checkpoints" / "update-600", "--recipe", "mini", "--out", tmp_path).succeeded()
    alone, final = (
        json.loads((tmp_path / "summary.json").read_text())["tasks"],
        case_study(mini_run)["summary"]["benchmarks"]["final"],
    )
    assert all(alone[task]["avg@8"] == pytest.approx(final[task]["avg@8"], abs=0.03) for task in TASKS)
    opd("benchmark", mini_run / "models" / "base", "--recipe", "mini", "--out", tmp_path).refused("other settings")


def test_a_task_and_its_teacher_are_added_in_yaml_alone(tmp_path):
    (tmp_path / "sums.yaml").write_text(
        "extends: mini\nupdates: 500\ntasks:\n  caesar_cipher: false\n  simple_geometry: false\n  chain_sum:\n"
        "    options: {min_terms: 2, max_terms: 2, min_digits: 1, max_digits: 1}\n    teacher: miniature:chain_sum\n"
    )
    study = case_study(campaign(tmp_path / "run", "--recipe", tmp_path / "sums.yaml"))
    assert [list(row["train_score"]) for row in study["updates"]] == [["chain_sum"]] * 500
    assert all(row["reverse_kl"] > 0.05 and row["grad_norm"] > 0 for row in study["updates"][:3])
    base, teacher = (study["summary"]["benchmarks"][model]["chain_sum"] for model in ("base", "teacher-chain_sum"))
    assert teacher["avg@8"] > base["ci95"][1]
    scores = [row["train_score"]["chain_sum"] for row in study["updates"]]
    assert statistics.mean(scores[-10:]) > statistics.mean(scores[:10]) + 0.25  # each mean is of 1,280 responses
    assert gain_and_gap_closed(tmp_path / "run", "chain_sum")[0] > 0.1


def test_geometry_from_a_csv_trains_as_well_as_the_built_in_task(mini_run, tmp_path):
    task, models = "simple_geometry", mini_run / "models"
    for split in ("train", "dev"):
        with (tmp_path / f"{split}.csv").open("w", newline="", encoding="utf-8") as file:
            rows = [(each.question, each.answer) for each in Store(mini_run / "data").read(task, split)]
            csv.writer(file).writerows([("question", "answer"), *rows])
    files = f"file: '{tmp_path}/train.csv', eval_file: '{tmp_path}/dev.csv'"
    own = f"{{{files}, verifier: number, teacher: '{models / task}'}}"
    same = {"student__model": models / "base", "tasks__caesar_cipher__teacher": models / "caesar_cipher"}
    from_csv = campaign(
        tmp_path / "csv", **same, checkpoint_every=600, tasks__simple_geometry="false", tasks__angles=own
    )
    wanted, found = gain_and_gap_closed(mini_run, task)[0], gain_and_gap_closed(from_csv, "angles")[0]
    print(f"Gain from the CSV: {found:.3f}. Built in: {wanted:.3f}.")
    assert found > wanted - 0.15  # the same problems in another order: seeds end up to 0.16 apart
    ours, theirs = (case_study(run)["summary"]["benchmarks"]["base"] for run in (from_csv, mini_run))
    assert ours["angles"]["avg@8"] == pytest.approx(theirs[task]["avg@8"], abs=0.06)


@pytest.mark.hub
def test_one_update_of_a_real_model(tmp_path):
    from opd.shared.errors import OpdError
    from opd.shared.hub import download

    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    try:
        download(name, None)
    except OpdError as error:
        pytest.skip(str(error))
    settings = {"student__model": name, "tasks__caesar_cipher__teacher": name, "tasks__simple_geometry": "false"}
    small = {
        "check_teachers": "false",
        "updates": 1,
        "batch_prompts": 2,
        "data__dev_size": 1,
        "data__train_size": 8,
        "benchmark__samples": 1,
    }
    sampling = {"sampling__response_tokens": 8, "sampling__context_tokens": 512, "sampling__thinking": "false"}
    (row,) = case_study(campaign(tmp_path / "run", "--recipe", "mopd", **settings, **small, **sampling))["updates"]
    assert row["train_tokens"] > 200
    assert abs(row["reverse_kl"]) < 1e-3
    assert row["logprob_gap"] < 1e-3
    assert (tmp_path / "run" / "checkpoints" / "update-1" / "model.safetensors").exists()
