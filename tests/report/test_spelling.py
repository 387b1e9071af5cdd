import json
import shutil

import pytest

import opd
from opd.shared.distill.journal import Journal
from opd.shared.errors import BadInput
from opd.shared.files import append_log, read_json, write_json
from opd.shared.plan import Plan, Setting
from opd.shared.records import Sample, Update
from opd.shared.spec.recipe import Data
from opd.shared.tasks.problems import Problem, Source
from opd.shared.tasks.splits import build
from opd.shared.tasks.unanswered import Unanswered, warnings
from opd.tools.analysis.case_study import analyse
from opd.tools.analysis.entries import Member
from opd.tools.evaluation.paired import compare, read_summary
from opd.tools.evaluation.scores import TaskScores
from opd.tools.evaluation.tables import print_benchmark, print_models
from opd.tools.report import formatting
from opd.tools.report.comparison import write_report
from support.evidence import add_attempt, new_run

TASK = "simple_geometry"
NEW_KEYS = ("by_value", "misses", "mean_credit", "reasoning_gym")


def responses(exact=0, spelt=0, wrong=0, cut=0, untagged=0, unclosed=0):
    kinds = {
        ("</think><answer>45</answer>", "stop"): exact,
        ("</think><answer>45.0</answer>", "stop"): spelt,
        ("</think><answer>46</answer>", "stop"): wrong,
        ("Let me see", "length"): cut,
        ("</think>45", "stop"): untagged,
        ("<answer>45</answer>", "stop"): unclosed,
    }
    return [kind for kind, count in kinds.items() for _ in range(count)]


def benchmark(folder, as_released=False, **counts):
    tally, rows = TaskScores(thinking=True), []
    for number, (text, status) in enumerate(responses(**counts)):
        tally.add(Problem(TASK, f"p{number}", "", "45"), text, status, 5)
        row = {"task": TASK, "problem_id": f"p{number}", "sample": 0, "answer": "45"}
        rows.append(row | {"status": status, "tokens": 5, "response": text})
    scores = {key: value for key, value in tally.summary(1, 0).items() if not (as_released and key in NEW_KEYS)}
    summary = {"format_version": 1, "name": folder.name, "settings": {"problems": {}}, "tasks": {TASK: scores}}
    write_json(folder / "summary.json", summary)
    append_log(folder / "responses.jsonl", rows)
    return folder


def spelling_run(path, as_released=False, final=None, **options):
    """Of a gain of 0.6, 0.5 is spelling."""
    run = new_run(path, **options)
    benchmark(run.benchmarks / "base", as_released, exact=8, spelt=20, wrong=8, cut=4)
    benchmark(run.benchmarks / "update-20", as_released, **final or {"exact": 32, "wrong": 8})
    return run


def report_of(out, *runs):
    return write_report([Member(run, analyse(run)) for run in runs], out), (out / "report.md").read_text()


@pytest.mark.parametrize("as_released", [False, True])
def test_a_report_splits_the_gain(tmp_path, as_released):
    run = spelling_run(tmp_path / "run", as_released)
    stored = (run.benchmarks / "base" / "summary.json").read_bytes()
    report, text = report_of(tmp_path, run)
    (gap,) = report.paired
    assert (gap.difference, gap.spelling, gap.by_value.difference) == pytest.approx((0.6, 0.5, 0.1))
    assert "+0.600 on simple_geometry (+0.500 of it is spelling)" in report.verdict.headline
    assert "of the change of +0.600, +0.500 is spelling and +0.100 is not" in text
    assert "| simple_geometry, base, by value | 0.700" in text
    assert "| run, simple_geometry, base | 10.0% | 0.0% | 50.0% | 20.0% |" in text
    assert "Most responses" not in text
    base = opd.case_study(run.path).scores.iloc[0]
    assert (base["score"], base["by_value"], base["spelling"]) == (0.2, 0.7, 20)
    assert (run.benchmarks / "base" / "summary.json").read_bytes() == stored


@pytest.mark.parametrize("left", [None, slice(0, 39), slice(0, 0)])
def test_without_all_its_responses_an_earlier_benchmark_has_no_score_by_value(tmp_path, left):
    run = spelling_run(tmp_path / "run", as_released=True)
    path = run.benchmarks / "base" / "responses.jsonl"
    if left:
        path.write_text("".join(path.read_text().splitlines(keepends=True)[left]))
    else:
        path.unlink()
    report, text = report_of(tmp_path, run)
    (gap,) = report.paired
    assert (gap.difference, gap.spelling, gap.by_value) == (pytest.approx(0.6), None, None)
    assert "is spelling and" not in text
    assert read_summary(path.parent)["tasks"][TASK]["by_value"] is None


def test_a_win_on_spelling_alone_is_named_as_one(tmp_path):
    plan = Plan(processes=[], settings=[Setting(field="site", key="--knob", value=1)])
    other = spelling_run(tmp_path / "b", final={"exact": 8, "spelt": 24, "wrong": 8}, plan=plan)
    report, _ = report_of(tmp_path, spelling_run(tmp_path / "a"), other)
    assert "wins on score on simple_geometry (but not by value)" in report.verdict.headline


def test_two_benchmarks_are_compared_by_value_too(tmp_path):
    run = spelling_run(tmp_path / "run", as_released=True)
    base = shutil.copytree(run.benchmarks / "base", tmp_path / "base")
    found = compare(read_summary(run.benchmarks / "update-20"), read_summary(base))["tasks"][TASK]
    assert (found["difference"], found["spelling"], found["by_value"]["against"]) == pytest.approx((0.6, 0.5, 0.7))


@pytest.mark.parametrize(
    ("counts", "fault", "mends"),
    [
        ({"unclosed": 9, "exact": 1}, "never finish thinking", ["sampling.thinking=false"]),
        ({"cut": 6, "exact": 4}, "never finish thinking", ["sampling.response_tokens"]),
        ({"cut": 10}, "never finish thinking", ["sampling.thinking=false", "sampling.response_tokens"]),
        ({"untagged": 4, "cut": 2, "exact": 4}, "hold no <answer>", ["data.system_prompt"]),
        ({"cut": 5, "wrong": 5}, None, []),
    ],
)
def test_the_benchmark_and_the_report_say_when_most_give_no_answer(tmp_path, capsys, counts, fault, mends):
    run = new_run(tmp_path / "run")
    summary = read_summary(benchmark(run.benchmarks / "base", **counts))
    print_benchmark(summary)
    alone = capsys.readouterr().out
    print_models({"base": summary})
    every_mend = ("sampling.thinking=false", "sampling.response_tokens", "data.system_prompt")
    for text in (alone, capsys.readouterr().out, " ".join(analyse(run).meta.warnings)):
        assert (f"Most responses {fault}" in text) if fault else ("Most responses" not in text)
        assert [each for each in every_mend if each in text] == mends


def test_a_run_without_benchmarks_is_warned_by_its_training_samples(tmp_path):
    run = new_run(tmp_path / "run")
    samples = [Sample(1, TASK, None, 9, 9, status, 0, text) for text, status in responses(unclosed=3, exact=1)]
    Journal(add_attempt(run, "train", 0, 20).path).add(Update(1, 10), samples)
    report, _ = report_of(tmp_path, run)
    assert any("the training samples (75%). For a model that does not think" in each.text for each in report.warnings)


def test_an_unknown_ending_gets_both_mends():
    tally = Unanswered()
    tally.add("Let me see", None, thinking=True)
    (warning,) = warnings({"it": tally})
    assert "sampling.thinking=false" in warning
    assert "sampling.response_tokens" in warning


@pytest.mark.parametrize("damage", [{"misses": {"wrong": 1}}, {"by_value": [1]}, {"by_value": {"per_problem": 3}}])
def test_a_damaged_summary_costs_only_itself(tmp_path, damage):
    run = spelling_run(tmp_path / "run")
    summary = read_json(path := run.benchmarks / "base" / "summary.json")
    summary["tasks"][TASK] |= damage
    path.write_text(json.dumps(summary))
    assert "The benchmark of base could not be read" in report_of(tmp_path, run)[1]
    with pytest.raises(BadInput, match="is not a summary"):
        read_summary(path)


def test_a_verifier_that_passes_a_wrong_answer_is_refused():
    data = Data(train_size=2, dev_size=2, heldout_size=2)
    with pytest.raises(BadInput, match="accepts a wrong answer"):
        build(Source("halting", "game_of_life_halting", {}, None, None, data))


@pytest.mark.parametrize(
    ("count", "text"), [(50.9, "51"), (999_999, "999,999"), (25_400_000, "25.4 M"), (2.5e9, "2,500 M"), (None, "n/a")]
)
def test_tokens_are_never_in_scientific_notation(count, text):
    assert formatting.tokens(count) == text
