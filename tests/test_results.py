import json

import pytest

from opd.shared.errors import BadInput
from opd.tools import results
from opd.tools.analysis.case_study import build_case_study, steady
from opd.tools.analysis.entries import Entry
from opd.tools.analysis.scores import spent_until
from opd.tools.report import formatting
from opd.tools.report.summary import print_verdict
from support.evidence import cluster_run, new_run


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    cluster_run(root / "a")
    cluster_run(root / "set" / "b", seed=1, step_s=50, settings=["optimizer.lr=3e-6"])
    return root


def test_a_case_study_has_typed_parts_and_tables(folder, capsys):
    study = results.case_study(folder / "a", prices={"h100": 1})
    assert study.summary.cost_usd == pytest.approx(24 * study.updates["window_s"].sum() / 3600)
    assert list(study.updates.columns[:3]) == ["run", "seed", "update"]
    assert study.updates["grad_norm"].dtype == study.updates["step_s"].dtype == float
    assert list(study.samples.groupby("update")["response_tokens"].sum()) == list(study.updates["response_tokens"])
    final = study.scores.query("model == 'final' and task == 'caesar_cipher'").iloc[0]
    assert final["low"] < final["score"] == study.summary.benchmarks["final"]["caesar_cipher"]["avg@8"]
    assert not (folder / "a" / "case-study.json").exists()
    assert capsys.readouterr() == ("", "")


def test_the_tables_of_several_runs_carry_what_differs(folder):
    found = results.runs(folder)
    assert found.settings.to_dict("list") == {"run": ["a", "b"], "seed": [0, 1], "recipe.optimizer.lr": [1e-6, 3e-6]}
    assert found.updates.groupby("recipe.optimizer.lr")["step_s"].median().idxmin() == 3e-6
    compared = results.compare([folder / "a", folder / "set" / "b"])
    assert not compared.report.verdict.controlled
    assert compared.scores.equals(found.scores)


def test_a_run_without_updates_has_empty_tables(tmp_path):
    study = results.case_study(new_run(tmp_path).path)
    assert len(study.updates) == len(study.samples) == len(study.scores) == 0
    assert "step_s" in study.updates


def test_bad_input_is_refused(folder, tmp_path):
    with pytest.raises(BadInput, match="holds no run"):
        results.runs(tmp_path)
    with pytest.raises(BadInput, match="from 0 to 1"):
        results.case_study(folder / "a", targets={"": 75})


def test_a_benchmark_returns_its_summary_and_prints_nothing(tmp_path, capsys):
    row = {"task": "simple_geometry", "problem_id": 1, "answer": 45, "response": "</think><answer>45</answer>"}
    (tmp_path / "saved").write_text(json.dumps(row))
    found = results.benchmark(responses=str(tmp_path / "saved"), out=tmp_path / "out")
    assert found.summaries["saved"]["tasks"]["simple_geometry"]["avg@1"] == 1
    assert (
        results.benchmark(tmp_path / "out", against=tmp_path / "out").paired["tasks"]["simple_geometry"]["score"] == 1
    )
    assert capsys.readouterr() == ("", "")


def test_functions_still_take_and_give_what_is_stored(folder, capsys):
    compared = results.compare([folder / "a"])
    (member,) = compared.members
    stored = json.loads(json.dumps(build_case_study(member.run)))
    assert list(formatting.answers(stored)) == list(formatting.answers(member.study))
    assert steady(stored["updates"])[0]["update"] == 2
    assert (member.study, Entry("A", [member]).meta) == (stored, stored["meta"])
    assert steady(stored["updates"]) == stored["updates"][1:]
    assert spent_until(stored["updates"], 20, "cost_usd") == member.study["summary"]["cost_usd"]
    print_verdict(compared.report.model_dump(mode="json"), folder)
    assert compared.report.verdict.headline in capsys.readouterr().out
