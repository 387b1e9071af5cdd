"""How a run on a user's own tasks is summed up and shown."""

import json
import random
from pathlib import Path

import jsonschema
import pytest

from opd.shared.distill.journal import Journal
from opd.shared.files import write_json
from opd.shared.records import Sample, Update
from opd.shared.statistics import per_token
from opd.shared.tasks.store import sources, splits_of
from opd.tools.analysis import train_scores
from opd.tools.analysis.case_study import analyse
from opd.tools.analysis.comparison import report_of
from opd.tools.analysis.entries import Member, entries_of
from opd.tools.analysis.schema import CaseStudy
from opd.tools.analysis.weak_teachers import weak_teachers
from support.evidence import TASKS, add_attempt, add_benchmark, new_run
from support.own_tasks import write_recipe

CHAT = {"chat": {"teacher": "a/teacher"}}
SCHEMA = Path(__file__).parents[2] / "docs" / "case-study.schema.json"


def trained(folder, tasks, responses=("hello",), step_s=10):
    folder.mkdir(exist_ok=True)
    run = new_run(folder / folder.name, "local", str(write_recipe(folder, tasks)), ["updates=2", "batch_prompts=4"])
    for source in sources(run.read_spec().recipe):
        run.data.write(source, splits_of(source))
    task, attempt = next(iter(tasks)), add_attempt(run, "train", 0, 100, gpus=0)
    problem = run.data.read(task, "train")[0]
    for update in (1, 2):
        texts = [text.format(problem.answer) for text in responses]
        samples = [Sample(update, task, problem.problem_id, 5, 5, "stop", update - 1, text) for text in texts]
        Journal(attempt.path).add(Update(update, step_s * update, step_s, samples=len(samples)), samples)
    return run


def kl_run(folder, final, teacher="a/teacher"):
    run = trained(folder, CHAT, step_s=10 + final)
    for model, level in {"base": 3.0, "update-2": final}.items():
        draws = random.Random(level)
        per_problem = {f"chat-{number}": [(level + draws.gauss(0, 0.1)) * 50, 50] for number in range(30)}
        mean, interval = per_token(per_problem)
        found = {"mean": mean, "ci95": interval, "per_problem": per_problem, "teacher": teacher, "truncated": 0.0}
        found |= {"teacher_weights": None, "complete": True, "problems": 30, "scored": 60, "errors": 0}
        summary = {"settings": {"problems": {"chat": "same"}}, "tasks": {}, "reverse_kl": {"chat": found}}
        write_json(run.benchmarks / model / "summary.json", summary)
    return run


@pytest.mark.slow
def test_a_run_without_a_verifier_is_told_by_its_kl_and_has_no_score(call, tmp_path):
    run = kl_run(tmp_path / "one", 0.5)
    shown = call("case-study", run.path).succeeded().out + call("compare", run.path, "--out=out").succeeded().out
    shown += (tmp_path / "out" / "report.md").read_text()
    study = json.loads(run.case_study.read_text())
    final = study["summary"]["reverse_kl"]["chat"]["final"]
    assert final["change_ci95"][0] < -2.5 < final["change_ci95"][1] < -2.4
    assert (study["meta"]["missing"], study["meta"]["warnings"], study["updates"][0]["train_score"]) == ([], [], None)
    assert all(words in shown for words in ("nearer to its teacher", "lowered the held-out", "lower is better"))
    assert not any(words in shown for words in ("avg@", "spelling", "No run has"))

    jsonschema.validate(study, json.loads(SCHEMA.read_text()))
    del study["summary"]["reverse_kl"]
    jsonschema.validate(study, json.loads(SCHEMA.read_text()))
    assert CaseStudy.model_validate(study).summary.reverse_kl == {}


@pytest.mark.slow
@pytest.mark.parametrize(("teacher", "winner"), [("a/teacher", "B"), ("another", None)])
def test_the_lower_kl_wins_but_only_under_one_teacher(tmp_path, teacher, winner):
    runs = [kl_run(tmp_path / "far", 2.0), kl_run(tmp_path / "near", 0.5, teacher)]
    report = report_of(entries_of([Member(run, analyse(run)) for run in runs]))
    (finding,) = (each for each in report.verdict.findings if each.measure == "reverse_kl.chat")
    assert (finding.winner, "teachers differ" in finding.text) == (winner, winner is None)
    assert [gap.b for gap in report.paired_kl] == ["base", "base", *(["B"] if winner else [])]


@pytest.mark.slow
def test_unscored_training_samples_are_counted_and_no_verifier_runs_twice(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    (tmp_path / "checks.py").write_text("def check(answer, truth):\n    return int(answer) == int(truth)\n")
    tasks = {"sums": {"teacher": "a/b", "answer_field": "answer", "verifier": "checks.py:check"}}
    run = trained(tmp_path, tasks, ("{}", "{}0", "no number"))
    study = analyse(run, keep_verdicts=True)
    assert [row.train_score for row in study.updates] == [{"sums": 0.5}] * 2
    assert any(each.startswith("2 of the 6 training samples of sums are unscored") for each in study.meta.warnings)
    monkeypatch.setattr(train_scores, "judge", lambda *asked: pytest.fail("judged again"))
    assert analyse(run) == study


@pytest.mark.parametrize(
    ("level", "settings", "said"),
    [
        (0.7, [], None),
        (0.41, [], "not clearly better"),
        (0.3, [], "no better"),
        (0.3, ["check_teachers=false"], None),
    ],
)
def test_a_teacher_that_does_not_beat_the_base_is_reported(tmp_path, level, settings, said):
    run = new_run(tmp_path, settings=settings)
    add_benchmark(run, "base", {TASKS[0]: 0.4})
    add_benchmark(run, f"teacher-{TASKS[0]}", {TASKS[0]: level})
    found = [warning.partition(" than")[0] for warning in weak_teachers(run, run.read_spec().recipe)]
    assert found == ([f"The teacher of {TASKS[0]} is {said}"] if said else [])
