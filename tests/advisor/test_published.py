import json
from pathlib import Path

import pytest

from opd.tools.advisor import calibration, checking, published
from opd.tools.advisor.memory import memory_of
from support.commands import ROOT

SHIPPED = json.loads(published.FILE.read_text())
_MEASURED = ("outcome", "startup_s", "save_s", "sync_s", "median_update_s", "cost_usd", "peak_memory_gib", "updates")


def written(folder, *runs):
    (folder / "runs.json").write_text(json.dumps({"runs": runs}))
    return folder / "runs.json"


def leaves(value, path=""):
    if isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(each, f"{path}.{key}")
    else:
        yield path, value


def test_every_trainer_verdict_is_right_and_no_role_that_finished_is_refused():
    for run in published.read(published.FILE).runs:
        case = published.case_for(run, calibration.shipped().lengths)
        verdicts = {
            role: need.verdict for role, need in memory_of(case, calibration.shipped(), None, None).roles.items()
        }
        failed = {"trainer": {"trainer": "does not fit"}, "teacher": {"teacher": "at risk"}}.get(run.outcome.role, {})
        assert verdicts == dict.fromkeys(verdicts, "fits") | failed, run.id


@pytest.mark.slow
def test_the_constants_are_what_the_fit_gives(call):
    fitted = json.loads(call("estimate", "--fit").succeeded().out)
    stored = leaves(json.loads(calibration.FILE.read_text()))
    near = {key: pytest.approx(value, rel=1e-3) if isinstance(value, float) else value for key, value in stored}
    assert dict(leaves(fitted)) == near


@pytest.mark.slow
def test_left_out_verl_on_h100_is_within_a_tenth_and_the_docs_give_the_errors():
    runs, page = checking.leave_one_out().runs, (ROOT / "docs" / "estimate.md").read_text()
    for name in ("verl-544", "verl-555", "verl-562"):
        assert abs(runs[name].errors["median_update_s"]) < 0.1
        assert abs(runs[name].errors["cost_usd"]) < 0.1
    for name, run in runs.items():
        assert name not in run.fitted_on
        if (error := run.errors.get("median_update_s")) is not None:
            assert f"| {name} | {error:+.0%} |" in page


@pytest.mark.slow
def test_a_check_reads_settings_and_neither_the_id_nor_a_measurement(call, tmp_path):
    run = SHIPPED["runs"][1]
    blind = (
        run | dict.fromkeys(_MEASURED) | {"id": "another", "gpu": "h100", "framework": "VERL", "table": "absent.csv"}
    )
    slower = blind | {"id": "slower", "trainer": run["trainer"] | {"tokens_per_gpu": 16384}}
    unmeasured = blind | {"id": "new", "framework": "nemo-rl"}
    path = written(tmp_path, run, blind, slower, unmeasured)
    seen, other, slow, new = json.loads(call("estimate", "--check", path, "--json").succeeded().out)["runs"].values()
    assert [other[key] for key in ("median_update_s", "cost_usd", "memory")] == [
        seen[key] for key in ("median_update_s", "cost_usd", "memory")
    ]
    assert other["errors"] == {}
    assert seen["errors"]["cost_usd"] == pytest.approx(seen["cost_usd"] / run["cost_usd"] - 1)
    assert slow["median_update_s"] > 1.3 * seen["median_update_s"]
    assert (new["median_update_s"], new["cost_usd"], new["memory"]["policy"]["verdict"]) == (None, None, "fits")


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"lag_rule": "eager"}, "runs.0.lag_rule"),
        ({"in_flight": 0}, "runs.0.in_flight"),
        ({"placement": None}, "runs.0.placement: this is required"),
        ({"gpu": "H10O"}, "Did you mean H100"),
        ({"recipe": "other"}, "Unknown recipe"),
    ],
)
def test_a_bad_run_is_named(call, tmp_path, change, said):
    call("estimate", "--check", written(tmp_path, SHIPPED["runs"][0] | change)).refused("runs.json", said)


def test_no_figure_rests_on_a_setting_that_is_not_given(tmp_path):
    run = SHIPPED["runs"][0]
    no_tokens = run | {"id": "b", "lag_rule": "Top-Up", "trainer": run["trainer"] | {"tokens_per_gpu": None}}
    found = checking.check(written(tmp_path, run | {"lag_rule": None}, no_tokens)).runs.values()
    assert [(each.cost_usd, each.memory["trainer"].verdict) for each in found] == [(None, "fits"), (None, "unknown")]


def test_a_file_of_another_kind_is_refused(call, tmp_path):
    call("estimate", "--check", written(tmp_path, *[SHIPPED["runs"][0]] * 2)).refused("2 runs have the id")
    for text, said in (("id,gpu", "is not JSON"), ("[]", "has no `runs`"), ("{}", "runs: this is required")):
        Path("other.json").write_text(text)
        call("estimate", "--check", "other.json").refused("other.json", said)
    call("estimate", "--check", "absent.json").refused("absent.json")
    call("estimate", "verl", "h100x3", "--fit").refused("stand alone")
