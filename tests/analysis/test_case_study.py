import pytest

from opd.shared.attempts import Start, new_attempt
from opd.shared.distill.journal import Journal
from opd.shared.records import Sample, Update
from opd.shared.run_folder import RunFolder
from opd.shared.spec.loader import load_spec
from opd.tools.analysis.case_study import build_case_study


def attempt(run, started_at, resumed_after, ends):
    journal = Journal(
        new_attempt(run.path, Start(stage="train", started_at=started_at, resumed_after=resumed_after)).path
    )
    for number, end in enumerate(ends, resumed_after + 1):
        update = Update(number, end, step_s=10 * number, train_s=100, samples=1, train_tokens=1_000_000, filtered=3)
        journal.add(update, [Sample(number, "caesar_cipher", response_tokens=started_at + number, policy_version=0)])


@pytest.fixture
def run(tmp_path):
    folder = RunFolder(tmp_path)
    folder.write_spec(load_spec("reference", "h100x3"), [])
    return folder


def test_the_formulas(run):
    attempt(run, 0, 0, [3600, 5400])
    study = build_case_study(run)
    first, second = study["updates"]
    assert (first["window_s"], second["window_s"]) == (3600, 1800)
    assert first["cost_usd"] == pytest.approx(24 * 6.16)
    assert first["train_tok_s_gpu"] == 1250
    assert first["mfu"] == pytest.approx(1250 * 6 * 3e9 / 989.4e12)
    assert first["effective_tok_s_gpu_policy"] == pytest.approx(1e6 / 3600 / 12)
    assert first["filtered_ratio"] == 0.75
    assert first["rollout_requests"] is first["teacher_mfu"] is first["wait_s"] is None
    assert study["summary"]["median_update_s"] == 20
    assert study["summary"]["usd_per_million_tokens"] == pytest.approx(24 * 6.16 * 1.5 / 2)


def test_updates_that_a_resume_did_again_count_once(run):
    attempt(run, 0, 0, [10, 20, 30])
    attempt(run, 100, 2, [150, 160])
    rows = build_case_study(run)["updates"]
    assert [(row["update"], row["window_s"], row["response_p50"]) for row in rows] == [
        (1, 10, 1),
        (2, 10, 2),
        (3, 50, 103),
        (4, 10, 104),
    ]


def test_without_a_price_cost_is_null_and_the_setting_is_named(run, call):
    run.write_spec(load_spec("reference", "b200x2"), [])
    attempt(run, 0, 0, [10])
    assert build_case_study(run)["summary"]["cost_usd"] is None
    assert "gpus.B200.usd_per_hour" in call("case-study", run.path).succeeded().out


def test_a_run_without_updates_still_has_a_case_study_and_a_dashboard(run, call):
    call("plot", run.path).succeeded()
    assert run.dashboard.read_bytes().startswith(b"\x89PNG")
    assert build_case_study(run)["summary"]["median_update_s"] is None
