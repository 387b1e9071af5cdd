import json
import shutil
import tracemalloc
from statistics import fmean

import pytest

import opd
from opd.shared.distill.journal import Journal
from opd.shared.files import append_log, log_rows, read_json, write_json
from opd.shared.records import Sample, Update
from opd.shared.tasks.store import sources, splits_of
from support.evidence import TASKS, add_attempt, new_run
from support.own_tasks import write_recipe

pytestmark = pytest.mark.slow


def per_problem(run, model):
    tasks = read_json(run.benchmarks / model / "summary.json")["tasks"]
    return {name: right / count for each in tasks.values() for name, (right, count) in each["per_problem"].items()}


def test_the_three_models_are_joined_and_agree_with_their_summaries(released):
    found = list(opd.samples(released.path))
    problems = {each.problem_id: each for task in TASKS for each in released.data.read(task, "dev")}
    base, student = per_problem(released, "base"), per_problem(released, "update-4")
    assert {each.problem_id for each in found} == set(student)
    assert {each.task for each in found[:2]} == set(TASKS)
    for each in found:
        assert (each.question, each.truth) == (problems[each.problem_id].question, problems[each.problem_id].answer)
        assert (each.student.model, each.teacher.model) == ("update-4", f"teacher-{each.task}")
        assert each.base.score == fmean(one.score for one in each.base.responses) == base[each.problem_id]
        assert each.student.score == fmean(one.score for one in each.student.responses) == student[each.problem_id]


def test_the_filters(released, call):
    base, student = per_problem(released, "base"), per_problem(released, "update-2")
    wrong = opd.samples(released.path, update=2, wrong=True, task="Caesar-Cipher")
    assert {each.problem_id for each in wrong} == {name for name in student if student[name] < 1 and "caesar" in name}
    changed = list(opd.samples(released.path, update=2, changed=True))
    assert {each.problem_id for each in changed} == {name for name in student if student[name] != base[name]}
    sizes = [abs(each.student.score - each.base.score) for each in changed if each.task == "simple_geometry"]
    assert sizes == sorted(sizes, reverse=True)
    assert len(json.loads(call("samples", released.path, "--limit=3", "--json").succeeded().out)) == 3
    shown = call("samples", released.path, "--wrong", "-n", "1").succeeded().out
    assert "wrong" in shown.partition("Student (update-4)")[2].partition("Teacher")[0]
    call("samples", released.path, "--task=ceasar").refused("caesar_cipher")
    call("samples", released.path, "--update=9").refused("updates 0, 2, 4", "updates 1-4")
    call("samples", released.path, "--update=3", "--changed").refused("trained on")


def test_an_update_without_a_benchmark_gives_what_it_trained_on(released):
    rows = [row for row in log_rows(released.attempts("train")[0].path / "samples.jsonl") if row["update"] == 3]
    found = list(opd.samples(released.path, update=3))
    assert sorted(one.text for each in found for one in each.student.responses) == sorted(r["response"] for r in rows)
    assert all(each.source == "training" and each.question and each.student.score in (0, 1) for each in found)
    assert next(opd.samples(released.path, update=4, trained=True)).source == "training"
    assert next(opd.samples(released.path, update=0)).student is None
    for name in ("update-2", "update-4"):
        shutil.rmtree(released.benchmarks / name)
    assert next(opd.samples(released.path)).student.model == "update-4"


def test_a_benchmark_under_way_and_a_run_without_its_data(released):
    wanted = [each.problem_id for each in opd.samples(released.path, wrong=True)]
    (released.benchmarks / "update-4" / "summary.json").unlink()
    with (released.benchmarks / "update-4" / "responses.jsonl").open("a") as file:
        file.write('{"task":"caesar_cipher","prob')
    assert [each.problem_id for each in opd.samples(released.path, wrong=True)] == wanted
    shutil.rmtree(released.path / "data")
    first = next(opd.samples(released.path, update=2))
    assert (first.question, first.student.score) == (None, per_problem(released, "update-2")[first.problem_id])
    assert first.truth


def chat_run(folder, text, responses=1):
    run = new_run(folder / "run", "local", str(write_recipe(folder, {"chat": {"teacher": "a/teacher"}})), ["updates=2"])
    for source in sources(run.read_spec().recipe):
        run.data.write(source, splits_of(source))
    trained, held = (run.data.read("chat", split)[0].problem_id for split in ("train", "dev"))
    Journal(add_attempt(run, "train", 0, 9).path).add(Update(1, 5), [Sample(1, "chat", trained, response=text)])
    write_json(run.benchmarks / "update-2" / "summary.json", {"reverse_kl": {"chat": {"per_problem": {held: [3, 6]}}}})
    for number in range(responses):
        row = {"task": "chat", "problem_id": f"z{number}" if number else held, "sample": 0, "response": text}
        append_log(run.benchmarks / "update-2" / "responses.jsonl", [row])
    return run


def test_a_chat_is_unscored_and_its_text_stays_text(call, tmp_path):
    text = "\x1b[2J\x1b]0;title\x07[bold red]x[/]\rover\x9b\u202e :smile:\n== heading =="
    run = chat_run(tmp_path, text)
    for options in ([], ["--update=1"]):
        shown = call("samples", run.path, *options).succeeded().out
        assert r"  | \x1b[2J\x1b]0;title\x07[bold red]x[/]\rover\x9b\u202e :smile:" + "\n  | == heading" in shown
        assert ("unscored" in shown, "wrong" in shown, "Say " in shown) == (True, False, True)
    (found,) = json.loads(call("samples", run.path, "--json").succeeded().out)
    assert (found["student"]["score"], found["student"]["reverse_kl"]) == (None, 0.5)
    assert found["student"]["responses"] == [{"text": text, "score": None, "status": None, "tokens": None}]
    call("samples", run.path, "--wrong").refused("No verifier")


def test_a_large_file_is_never_in_memory(tmp_path):
    run = chat_run(tmp_path, "x" * 100_000, responses=300)
    next(opd.samples(run.path))
    tracemalloc.start()
    try:
        assert sum(len(each.student.responses[0].text) for each in opd.samples(run.path)) == 30_000_000
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()
