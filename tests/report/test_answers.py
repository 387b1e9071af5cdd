"""The answer, on made-up runs whose truth is known."""

import json
import re
import shutil

import numpy as np
import pytest

import opd
from opd.shared.distill.journal import Journal
from opd.shared.files import write_json
from opd.shared.plan import Plan, Setting
from opd.shared.records import Sample, Update
from opd.shared.run_folder import RunFolder
from opd.shared.sets import RunSet
from opd.tools.analysis.case_study import analyse
from opd.tools.analysis.decision import decide
from opd.tools.analysis.entries import Member, entries_of
from support.evidence import TASKS, add_attempt, add_benchmark, add_update, cluster_run, new_run
from support.released import released_run

pytestmark = pytest.mark.slow


def knob(value):
    return Plan(processes=[], settings=[Setting(field="site", key="knob", value=value)])


def scored(run, model, levels, draws, problems=128):
    """Every run finds the same problems hard."""
    tasks = {}
    for task, level in zip(TASKS, np.broadcast_to(levels, 2), strict=True):
        correct = draws.binomial(8, np.clip(level + 0.15 * np.sin(np.arange(problems)), 0, 1))
        per_problem = {f"{task}-{number}": [int(count), 8] for number, count in enumerate(correct)}
        tasks[task] = {"avg@8": float(correct.mean()) / 8, "ci95": None, "complete": True, "per_problem": per_problem}
    write_json(run.benchmarks / model / "summary.json", {"settings": {"problems": {}}, "tasks": tasks})


def made(path, final, half=0.5, step_s=100, seed=0, problems=512, **options):
    draws = np.random.default_rng([seed, *path.name.encode()])
    options = options or {"plan": knob(path.name[0])}
    run = new_run(path, **options | {"settings": [f"seed={seed}", *options.get("settings", ())]})
    attempt, now = add_attempt(run, "train", 0, 600 + 21 * step_s), 600
    for number in range(1, 21):
        now += (step := step_s * draws.uniform(0.9, 1.1))
        add_update(attempt, number, now, [int(draws.integers(9_000, 11_000))], step_s=step)
    for model, level in {"base": 0.3, "update-10": half, "update-20": final}.items():
        if level is not None:
            scored(run, model, level, draws, problems)
    return run


def answer_for(*runs):
    return opd.compare([run.path for run in runs]).report.answer


def test_one_run_opens_with_the_gap_that_it_closed_and_all_three_say_the_same(tmp_path, call):
    run = cluster_run(tmp_path / "run")
    run.checkpoint(20).mkdir(parents=True)
    assert "its weights are not in this folder" in opd.compare([run.path]).report.answer.reasons[-1]  # as in an archive
    (run.checkpoint(20) / "model.safetensors").touch()
    for model, score in {"base": 0.15, "update-20": 0.74, **{f"teacher-{task}": 0.97 for task in TASKS}}.items():
        path = run.benchmarks / model / "summary.json"
        path.write_text(re.sub(r'("avg@8": ?)[\d.]+', rf"\g<1>{score}", path.read_text()))
    printed = call("compare", run.path, "--out", "out").succeeded().out
    answer = json.loads((tmp_path / "out" / "report.json").read_text())["answer"]
    cost = analyse(run).summary.total.usd
    assert answer["headline"].endswith(f"0.15 to 0.74, teachers 0.97: 72% of the gap closed, for ${cost:.2f}.")
    assert answer["reasons"][-1] == "Take run/checkpoints/update-20."
    assert "Student: Qwen/Qwen3.6-35B-A3B." in answer["setting"]
    assert printed.startswith(answer["headline"])
    assert call("case-study", run.path).succeeded().out.startswith(answer["headline"])
    page = (tmp_path / "out" / "report.html").read_text()
    assert answer["headline"] in page
    assert not re.search(r"</h2>\s*</section>|\bA[:,] ", page)


@pytest.mark.parametrize(
    ("half", "final", "update", "words"),
    [
        (0.7, 0.5, 10, "clearly better than update-20"),
        (0.701, 0.7, 20, "Take"),
        (0.2, 0.1, None, "Keep the base"),
        (0.3, 0.3, 20, "not shown to be better than the base"),
        (0.5, None, 10, "Unfinished"),
        (None, None, None, "it has no benchmark"),
    ],
)
def test_the_checkpoint_to_take(tmp_path, half, final, update, words):
    answer = answer_for(made(tmp_path / "a", final, half))
    assert (answer.checkpoint and answer.checkpoint.update) == update
    assert words in " ".join([answer.headline, *answer.reasons])


@pytest.mark.parametrize(
    ("a", "b", "outcome", "use", "words"),
    [
        ({"final": 0.8, "step_s": 300}, {"final": 0.6}, "use", ["A"], "Use knob=a: it ends best"),
        ({"final": 0.7}, {"final": 0.7, "step_s": 50}, "use", ["B"], "same quality for the least money"),
        ({"final": 0.7}, {"final": 0.7, "half": 0.7}, "use", ["B"], "at update 10"),
        ({"final": 0.7, "half": None}, {"final": 0.7, "half": 0.7}, "either", ["A", "B"], "none is clearly cheaper"),
        ({"final": 0.7}, {"final": 0.7, "step_s": 97}, "either", ["A", "B"], "same quality"),
        ({"final": 0.3, "half": 0.3}, {"final": 0.1, "half": 0.2}, "none", [], "better than the base"),
        ({"final": 0.7}, {"final": None, "step_s": 5}, "cannot tell", [], "only knob=a has a final benchmark"),
        ({"final": [0.85, 0.6]}, {"final": [0.5, 0.7]}, "use", ["A"], "On simple_geometry alone, knob=b is better"),
        (
            {"final": 0.7, "problems": 8},
            {"final": 0.68, "problems": 8, "step_s": 9},
            "cannot tell",
            [],
            "in place of 8",
        ),
        ({"final": 0.8, "problems": 100}, {"final": 0.5}, "cannot tell", [], "on the same problems"),
    ],
)
def test_which_of_two_to_use(tmp_path, a, b, outcome, use, words):
    runs = made(tmp_path / "a", **a), made(tmp_path / "b", **b)
    answer = answer_for(*runs)
    assert (answer.outcome, sorted(answer.use)) == (outcome, use)
    assert words in " ".join([answer.headline, *answer.reasons])
    assert answer_for(*reversed(runs)).headline == answer.headline


def test_runs_that_undercut_one_another_are_level(tmp_path):
    """The first is cheaper for as good as the finals, and the second for what it had at its peak."""
    a, b = made(tmp_path / "a", 0.7, 0.7, step_s=70), made(tmp_path / "b", 0.7, 0.8)
    answer = answer_for(a, b)
    assert (answer.outcome, sorted(answer.use)) == ("either", ["A", "B"])


def test_a_lead_under_other_sampling_is_not_put_down_to_the_training(tmp_path):
    folder = sweep(tmp_path, {"0.6": 0.8, "1.0": 0.6}, key="sampling.temperature", seeds=[0])
    assert "benchmarked with its own sampling.temperature" in " ".join(opd.compare([folder]).report.answer.reasons)


def test_a_reported_score_does_not_hide_what_our_runs_show(tmp_path, call):
    (tmp_path / "t.csv").write_text("update,window_s\n" + "".join(f"{n},1\n" for n in range(1, 21)))
    scores = [f"--score={task}=0.99" for task in TASKS]
    call("import", "table", "t.csv", "--layout", "h100x3", "--out", "theirs", *scores).succeeded()
    answer = answer_for(RunFolder(tmp_path / "theirs"), made(tmp_path / "a", 0.8), made(tmp_path / "b", 0.6))
    assert answer.use == ["B"]
    assert "Not judged, since a reported score has no interval: theirs (imported)." in answer.reasons


def test_seeds_that_disagree_take_a_recommendation_away_and_say_how_many_would_do(tmp_path):
    levels = {"a": (0.8, 0.66), "b": (0.6, 0.72)}
    runs = [made(tmp_path / f"{n}{seed}", x, seed=seed) for n, each in levels.items() for seed, x in enumerate(each)]
    assert answer_for(runs[0], runs[2]).use == ["A"]
    answer = answer_for(*runs)
    assert (answer.outcome, answer.checkpoint) == ("cannot tell", None)
    assert 10 < answer.needed.seeds <= 30


def test_noise_is_seldom_a_recommendation_and_a_worse_run_never(tmp_path):
    draws, runs = np.random.default_rng(0), [made(tmp_path / name, 0.7, 0.65, step_s=100) for name in "ab"]
    cheap = made(tmp_path / "c", 0.6, step_s=20)

    def used(levels):
        for run, level in levels:
            for model, lower in {"base": 0.4, "update-10": 0.02, "update-20": 0}.items():
                scored(run, model, level - lower, draws, problems=48)
        return decide(entries_of([Member(run, analyse(run)) for run, _ in levels]), {}).use

    assert sum(len(used([(run, 0.7) for run in runs])) == 1 for _ in range(60)) <= 7
    assert not any("B" in used([(runs[0], 0.7), (cheap, 0.62)]) for _ in range(30))


def sweep(folder, finals, key="optimizer.lr", seeds=(0, 1), step_s=None):
    found = RunSet(swept=[f"recipe.{key}"])
    for value, final in finals.items():
        for seed in seeds:
            found.members.append(name := f"reference-{value}-seed{seed}")
            found.values[name], found.labels[name] = {f"recipe.{key}": float(value)}, f"lr={value}"
            made(folder / name, final, seed=seed, step_s=(step_s or {}).get(value, 100), settings=[f"{key}={value}"])
    found.save(folder)
    return folder


def test_a_sweep_names_its_rates_and_is_controlled(tmp_path, call):
    folder = sweep(tmp_path / "set", {"1e-6": 0.55, "1e-5": 0.8, "1e-4": 0.2})
    shutil.rmtree(folder / "reference-1e-4-seed1")
    report = json.loads(call("compare", folder, "--out", "out", "--json").succeeded().out)
    assert report["answer"]["headline"].startswith("Use lr=1e-5: it ends best")
    assert [entry["name"] for entry in report["entries"]] == ["lr=1e-6", "lr=1e-5", "lr=1e-4"]
    assert (report["verdict"]["controlled"], report["swept"]) == (True, ["recipe.optimizer.lr"])
    assert any("lacks reference-1e-4-seed1" in each["text"] for each in report["warnings"])
    page = (tmp_path / "out" / "report.html").read_text()
    assert all(f"Chart: {title}" in page for title in ("Final mean score", "Training cost"))


def test_a_set_is_compared_without_a_folder_for_the_report(tmp_path, call):
    folder = sweep(tmp_path / "set", {"1e-6": 0.55, "1e-5": 0.8}, seeds=[0])
    assert call("compare", folder).succeeded().out.startswith("Use lr=1e-5")
    assert not list(tmp_path.rglob("report.*"))


def test_a_rate_wins_nothing_because_the_machine_was_quicker(tmp_path):
    folder = sweep(tmp_path, {"1e-6": 0.7, "1e-5": 0.7}, seeds=[0], step_s={"1e-5": 50})
    assert opd.compare([folder]).report.answer.outcome == "either"


def test_a_copy_that_was_benchmarked_anew_is_compared(tmp_path):
    run = cluster_run(tmp_path / "a")
    copy = RunFolder(shutil.copytree(run.path, tmp_path / "b"))
    add_benchmark(copy, "update-20", dict.fromkeys(TASKS, 0.7), seed=9)
    report = opd.compare([run.path, copy.path]).report
    assert ([entry.name for entry in report.entries], report.seeds) == (["a", "b"], [])


def test_each_teacher_has_its_reverse_kl_per_token(tmp_path):
    run = new_run(tmp_path)
    rows = [(TASKS[0], 10, 1.0), (TASKS[0], 30, 2.0), (TASKS[1], 5, 9.0), (TASKS[1], 5, None)]
    samples = [Sample(1, task, response_tokens=tokens, reverse_kl=kl) for task, tokens, kl in rows]
    Journal(add_attempt(run, "train", 0).path).add(Update(1, 10), samples)
    assert analyse(run).updates[0].task_reverse_kl == {TASKS[0]: 1.75}


def test_the_estimate_stands_beside_the_measurement_at_the_same_price(tmp_path):
    run = cluster_run(tmp_path / "run")
    figure = {"value": 90, "low": 70, "high": 120, "basis": {"standing": "fitted"}}
    write_json(run.path / "estimate.json", {"figures": {"cost_usd": figure, "median_update_s": figure}, "memory": {}})
    report = opd.compare([run.path], out=tmp_path / "out").report
    assert {each.figure: each.measured for each in report.estimates}["cost_usd"] == analyse(run).summary.cost_usd
    assert r"| Cost of the updates | fitted | \$90.00 |" in (tmp_path / "out" / "report.md").read_text()
    assert [each.figure for each in opd.compare([run.path], prices={"H100": 1}).report.estimates] == ["median_update_s"]


def test_a_released_run_shows_its_responses_as_text(tmp_path):
    run = released_run(tmp_path / "old")
    for path in run.benchmarks.glob("*/responses.jsonl"):
        rows = [json.loads(line) for line in path.read_text().splitlines()]
        path.write_text("".join(json.dumps(r | {"response": "<script>\x1b" + "x" * 5000}) + "\n" for r in rows))
    assert opd.compare([run.path], out=tmp_path / "out").report.answer.outcome == "measured"
    page = (tmp_path / "out" / "report.html").read_text()
    assert r"&lt;script&gt;\x1b" in page
    assert not any(each in page for each in ("<script>", "x" * 400))


def test_the_published_runs_come_with_their_credit_and_their_figures(tmp_path, call):
    reports = json.loads(call("import", "published", "--out", "theirs", "--json").succeeded().out)
    entries = [entry for report in reports.values() for entry in report["entries"]]
    runs = {entry["runs"][0]["meta"]["name"]: entry["runs"][0] for entry in entries}
    assert len(runs) == 13
    assert all(entry["name"].endswith(" (imported)") for entry in entries)
    assert all("SemiAnalysis" in run["meta"]["imported"]["credit"] for run in runs.values())
    assert [round(runs[name]["summary"]["cost_usd"]) for name in ("miles-535", "verl-555", "verl-562")] == [
        145,
        183,
        139,
    ]
    assert runs["verl-562"]["summary"]["benchmarks"]["final"]["caesar_cipher"]["avg@8"] == 0.778
    assert runs["slime-979"]["summary"]["train_tokens"] is None
    assert {report["answer"]["outcome"] for report in reports.values()} == {"cannot tell"}
    assert "miles-533 (imported), 14 of 20 updates" in (tmp_path / "theirs" / "h100" / "report.md").read_text()
    assert "SemiAnalysis" in call("case-study", "theirs/h100/verl-562").succeeded().out


def test_the_published_runs_take_no_files_and_replace_no_run(tmp_path, call):
    call("import", "published", "--layout", "h100x3").refused("only --out")
    call("import", "verl", "--out", "x").refused("FILE and --layout")
    call("import", "published", "--out", new_run(tmp_path / "own").path).refused("runs of its own")
