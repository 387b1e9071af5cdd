import csv
import json
import shutil
import tempfile
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opd.frameworks.reference.adapter import Reference
from opd.shared.files import write_json
from opd.shared.records import Update
from opd.shared.run_folder import RunFolder
from opd.tools.analysis import schema
from opd.tools.analysis.case_study import build_case_study, write_case_study
from support.commands import ROOT, case_study
from support.evidence import (
    SMALL_MODEL,
    add_attempt,
    add_benchmark,
    add_update,
    cluster_run,
    new_run,
    node_readings,
    scrapes,
    vllm_series,
)

USD_PER_S = 24 * 6.16 / 3600


@pytest.fixture
def run(tmp_path):
    return new_run(tmp_path / "run")


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    run = cluster_run(tmp_path_factory.mktemp("whole"), step_s=20, response=2000, captured=True)
    write_case_study(run)
    return run


@pytest.fixture
def copy(whole, tmp_path):
    return RunFolder(Path(shutil.copytree(whole.path, tmp_path / "copy")))


def said(study, part):
    return " ".join(study["meta"][part])


def test_the_formulas(run):
    write_json(run.path / "student-config.json", SMALL_MODEL)
    attempt = add_attempt(run, "train", 0)
    for number, end in ((1, 3600), (2, 5400)):
        add_update(attempt, number, end, [900] * 8 + [30_900] * 32, step_s=10 * number, train_s=100, filtered=120)
    study = build_case_study(run)
    first, second = study["updates"]
    assert (first["window_s"], second["window_s"], first["train_tokens"]) == (3600, 1800, 1_000_000)
    assert first["cost_usd"] == pytest.approx(24 * 6.16)
    assert first["train_tok_s_gpu"] == 1250
    assert first["mfu"] == pytest.approx(1250 * 6 * 3e9 / 989.4e12)
    attention = 6 * 10 * 4096 * (8 * 1000**2 + 32 * 31_000**2)
    assert first["mfu_with_attention"] == pytest.approx(first["mfu"] + attention / (100 * 8 * 989.4e12))
    assert first["effective_tok_s_gpu_policy"] == pytest.approx(1e6 / 3600 / 12)
    assert (first["filtered_ratio"], first["truncated"], first["response_p90"], second["max_lag"]) == (
        0.75,
        0.8,
        30_900,
        1,
    )
    assert first["rollout_requests"] is first["teacher_mfu"] is first["wait_s"] is first["energy_kwh"] is None
    assert study["summary"]["median_update_s"] == 20
    assert study["summary"]["usd_per_million_tokens"] == pytest.approx(24 * 6.16 * 1.5 / 2)
    assert study["summary"]["steady_usd_per_million_tokens"] == pytest.approx(24 * 6.16 / 2)
    assert study["meta"]["gpu"] == {"name": "H100", "peak_tflops": 989.4, "memory_gb": 80, "usd_per_hour": 6.16}


def test_a_whole_run_has_every_measured_column_and_nothing_to_report(whole):
    study = case_study(whole.path)
    row, summary = study["updates"][7], study["summary"]
    assert study["meta"]["missing"] == study["meta"]["warnings"] == study["meta"]["notes"] == []
    assert row["rollout_tok_s_gpu"] == pytest.approx(row["response_tokens"] / row["window_s"] / 12, rel=0.03)
    assert row["teacher_mfu"] == pytest.approx(2 * 3e9 * row["train_tokens"] / row["window_s"] / 4 / 989.4e12, rel=0.03)
    assert (row["rollout_e2e_p50_s"], row["teacher_p90_s"], row["rollout_coverage"]) == pytest.approx((45, 2.35, 1))
    assert row["gpu_power_w"] == pytest.approx({"trainer": 600, "teacher": 300, "policy": 300})
    assert summary["energy_kwh"] == pytest.approx(9.6 * study["updates"][-1]["ended_at"] / 3600)
    assert summary["trained_token_share"] == pytest.approx(1)
    assert [(check["name"], check["agrees"]) for check in summary["reconciliation"]] == [
        ("policy", True),
        ("teacher", True),
        ("framework", True),
    ]
    assert "per_problem" not in summary["benchmarks"]["final"]["caesar_cipher"]


def test_the_published_schema_is_current_and_the_csv_is_the_same_table(whole):
    published, study = json.loads((ROOT / "docs" / "case-study.schema.json").read_text()), case_study(whole.path)
    assert published == schema.json_schema()
    jsonschema.validate(study, published)
    lines = list(csv.DictReader((whole.path / "case-study.csv").read_text().splitlines()))
    assert [float(line["mfu"]) for line in lines] == [row["mfu"] for row in study["updates"]]
    assert (float(lines[0]["gpu_memory_gb.policy"]), lines[0]["grad_norm"]) == (64, "")


def test_every_column_is_defined_in_the_docs():
    text = (ROOT / "docs" / "definitions.md").read_text()
    assert [name for name in (*schema.Row.model_fields, *schema.Summary.model_fields) if f"`{name}`" not in text] == []


def test_updates_that_a_resume_did_again_count_once_and_their_time_is_a_failure(run):
    add_attempt(run, "assets", 0, 500, gpus=0)
    add_attempt(run, "convert", 500, 600, gpus=8)
    add_attempt(run, "train", 700, 900, "failed")
    first = add_attempt(run, "train", 1000, 1500, "failed")
    add_update(first, 1, 1200, step_s=50)
    add_update(first, 2, 1250, step_s=50, save_s=20)
    add_update(first, 3, 1330, [1], step_s=60)
    second = add_attempt(run, "train", 2000, 2290, resumed_after=2)
    add_update(second, 3, 2200, [2], step_s=70, save_s=10)
    add_update(second, 4, 2260, step_s=50, save_s=25)
    add_attempt(run, "export", 3000, 3090, gpus=8)
    add_attempt(run, "benchmark", 4000, 4300, gpus=8)
    study = build_case_study(run)
    assert [(row["window_s"], row["response_p50"]) for row in study["updates"]] == [
        (200, 900),
        (50, 900),
        (200, 2),
        (60, 900),
    ]
    split = study["summary"]["split"]
    assert {part: each["seconds"] for part, each in split.items()} == {
        "startup": 500 + 100 + 150 + 130,
        "training": 50 + 50 + 70 + 50,
        "checkpoints": 20 + 10 + 30 + 90,
        "benchmarks": 300,
        "failed": 200 + 230,
        "teachers": 0,
    }
    assert split["startup"]["usd"] == pytest.approx(USD_PER_S * (100 / 3 + 280))
    assert study["summary"]["cost_usd"] == pytest.approx(USD_PER_S * 510)
    assert study["summary"]["total"]["usd"] == pytest.approx(USD_PER_S * (990 + 490 / 3))


SECONDS = st.floats(0, 500)
UPDATES = st.lists(st.tuples(st.floats(1, 500), st.none() | SECONDS, st.none() | SECONDS), max_size=4)


@pytest.mark.slow
@settings(max_examples=40)
@given(
    st.lists(
        st.tuples(UPDATES, SECONDS, st.sampled_from(["done", "failed", "stopped"]), st.integers(0, 4)),
        min_size=1,
        max_size=3,
    )
)
def test_the_parts_add_up_to_the_allocations(attempts):
    with tempfile.TemporaryDirectory() as folder:
        run, paid, done = new_run(Path(folder)), 0, 0
        for updates, tail, status, redone in attempts:
            seconds, done, now = sum(each[0] for each in updates) + tail, max(0, done - redone), paid
            attempt = add_attempt(run, "train", paid, paid + seconds, status, resumed_after=done)
            for window, step, save in updates:
                done, now = done + 1, now + window
                add_update(attempt, done, now, step_s=step, save_s=save)
            paid += seconds
        summary = build_case_study(run)["summary"]
    assert summary["updates"] == done
    assert min(part["seconds"] or 0 for part in summary["split"].values()) >= -1e-9
    assert summary["total"] == pytest.approx({"seconds": paid, "usd": paid * USD_PER_S})


@pytest.mark.parametrize(
    ("startup", "train", "wait", "teacher_s", "name", "saving"),
    [
        (900, 60, 40, 1, "start-up", 900),
        (10, 80, 20, 1, "trainer", 240),
        (10, 30, 70, 1, "generation", 210),
        (10, 30, 70, 200, "teacher", 210),
    ],
)
def test_the_bottleneck(run, startup, train, wait, teacher_s, name, saving):
    attempt = add_attempt(run, "train", 0)
    for number in (1, 2, 3):
        add_update(attempt, number, startup + 100 * number, step_s=100, train_s=train, wait_s=wait)
    for role, latency in (("policy", 20), ("teacher", teacher_s)):
        pages = {t: vllm_series(t, t, t, latency) for t in range(0, 1300, 10)}
        scrapes(attempt.captures, role, role, pages)
    found = build_case_study(run)["summary"]["bottleneck"]
    assert (found["name"], found["share"]) == (name, pytest.approx(saving / (startup + 300)))
    assert found["saves_at_most"] == pytest.approx({"seconds": saving, "usd": saving * USD_PER_S})


@pytest.mark.parametrize("wait", [8, 88], ids=["beside the wait", "within it"])
def test_a_slow_weight_sync_is_the_bottleneck(run, wait):
    add_update(add_attempt(run, "train", 0), 1, 100, step_s=100, train_s=12, wait_s=wait, sync_s=80)
    found = build_case_study(run)["summary"]["bottleneck"]
    assert (found["name"], found["share"]) == ("weight sync", 0.8)


def test_a_start_up_that_cannot_be_told_from_training_is_not_free(run):
    add_update(add_attempt(run, "train", 0, 700), 2, 700, step_s=50)
    study = build_case_study(run)
    assert (study["summary"]["split"]["startup"]["usd"], study["summary"]["total"]["seconds"]) == (None, 700)
    assert "counted as training" in said(study, "missing")


def test_time_and_cost_to_a_target(copy, call):
    call("case-study", copy.path, "--target", "45%", "--target", "Simple_Geometry=0.99").succeeded()
    study = case_study(copy.path)
    seconds = study["updates"][9]["ended_at"]
    assert study["summary"]["targets"] == {
        "caesar_cipher": pytest.approx({"score": 0.45, "update": 10, "seconds": seconds, "usd": seconds * USD_PER_S}),
        "simple_geometry": {"score": 0.99, "update": None, "seconds": None, "usd": None},
    }
    call("case-study", copy.path, "--target", "75").refused("--target 0.75")
    call("case-study", copy.path, "--target", "ceasar_cipher=0.5").refused("caesar_cipher")


def test_without_a_price_cost_is_null_and_the_setting_is_named(tmp_path, call):
    run = new_run(tmp_path / "run", "b200x2")
    add_update(add_attempt(run, "train", 0, 3600, gpus=16), 1, 3600)
    assert "gpus.B200.usd_per_hour" in call("case-study", run.path).succeeded().out
    assert case_study(run.path)["summary"]["cost_usd"] is case_study(run.path)["summary"]["total"]["usd"] is None
    call("case-study", run.path, "--price", "b200=10").succeeded()
    study = case_study(run.path)
    assert (study["summary"]["cost_usd"], study["meta"]["gpu"]["usd_per_hour"]) == (160, 10)


def test_an_mfu_above_1_and_an_unknown_gpu_are_errors(run, call):
    add_update(add_attempt(run, "train", 0), 1, 10, train_s=0.001)
    call("case-study", run.path).refused("Update 1", "mfu", "H100", "active_parameters")
    run.spec_path.write_text(run.spec_path.read_text().replace('"gpu": "H100"', '"gpu": "GB300"'))
    call("case-study", run.path).refused("unknown GPU 'GB300'")
    assert not run.case_study.exists()


@pytest.mark.parametrize(
    ("layout", "name", "differs"),
    [
        ("b200x2", "NVIDIA B200", False),
        ("b200x2", "NVIDIA GB200", True),
        ("h100x3", "NVIDIA H100 PCIe", True),
        ("h100x3", "NVIDIA H200", True),
    ],
)
def test_a_gpu_of_another_kind_than_the_layouts_is_flagged(tmp_path, layout, name, differs):
    run = new_run(tmp_path, layout)
    attempt = add_attempt(run, "train", 0)
    add_update(attempt, 1, 10)
    node_readings(attempt.captures, 0, [5, 10], ["trainer"], name)
    assert (name in said(build_case_study(run), "warnings")) == differs


def test_a_server_that_was_never_found_is_flagged(copy):
    (copy.attempts("train")[0].captures / "policy-0.jsonl").unlink()
    study = build_case_study(copy)
    assert "A server was not scraped" in said(study, "warnings")
    assert study["summary"]["trained_token_share"] is None


@pytest.mark.parametrize(("filtered", "share"), [(0, None), (128, 0.5)])
def test_twice_the_tokens_are_flagged_unless_dropped_samples_explain_them(run, filtered, share):
    attempt = add_attempt(run, "train", 0)
    for number in range(1, 11):
        add_update(attempt, number, 10 * number, [1000] * 128, filtered=filtered)
    scrapes(attempt.captures, "policy", "policy", {t: vllm_series(25_600 * t) for t in range(0, 101, 5)})
    study = build_case_study(run)
    assert study["summary"]["trained_token_share"] == share
    assert ("counts twice" in said(study, "warnings")) == (share is None)


@pytest.mark.parametrize(("times", "is_flagged"), [(1, False), (3, True)])
def test_short_updates_that_a_resume_did_again_are_not_counting_twice(run, times, is_flagged):
    """Ten updates end between two scrapes, and the resume goes back to the tenth of forty."""
    attempt = add_attempt(run, "train", 0, 21, "stopped")
    for number in range(1, 41):
        add_update(attempt, number, number / 2, [1000] * 128)
    scrapes(attempt.captures, "policy", "policy", {t: vllm_series(times * 256_000 * t) for t in range(0, 21, 5)})
    add_update(add_attempt(run, "train", 30, resumed_after=10), 11, 40)
    assert ("counts twice" in said(build_case_study(run), "warnings")) == is_flagged


def test_padding_in_the_frameworks_count_and_a_zero_gradient_are_flagged(run):
    add_update(add_attempt(run, "train", 0), 1, 10, train_tokens=32_768, grad_norm=0)
    warnings = said(build_case_study(run), "warnings")
    assert "logged 32,768 tokens" in warnings
    assert "gradient was zero in update 1" in warnings


def test_a_gradient_that_was_not_finite_is_null_and_flagged(run, monkeypatch):
    add_update(add_attempt(run, "train", 0), 1, 10)
    monkeypatch.setattr(Reference, "updates", lambda self, attempt: [Update(1, 10, grad_norm=float("nan"))])
    study = build_case_study(run)
    assert study["updates"][0]["grad_norm"] is None
    assert "not finite in update 1" in said(study, "warnings")


def test_a_hosted_runs_cost_is_its_ledgers_estimate(tmp_path):
    run = new_run(tmp_path, "local")
    add_update(add_attempt(run, "train", 0, 20, gpus=0), 1, 10, cost_usd=1.5)
    stages = {"start-up": 0.25, "baseline": 0.5, "teacher-caesar_cipher": 8, "student": 2, "benchmarks": 1}
    write_json(run.path / "ledger.json", {"estimated_usd": stages})
    study = build_case_study(run)
    summary = study["summary"]
    assert (summary["cost_usd"], summary["total"]["usd"]) == (1.5, 11.75)
    assert [part["usd"] for part in summary["split"].values()] == [0.25, 2, None, 1.5, None, 8]
    assert study["meta"]["cost_is_estimate"]


def spoil_line(path, number):
    lines = path.read_bytes().splitlines(keepends=True)
    lines[number - 1] = b"\0\0 not json\n"
    path.write_bytes(b"".join(lines))


def test_a_damaged_line_costs_only_its_own_record(copy, whole):
    attempt = copy.attempts("train")[0].path
    spoil_line(attempt / "updates.jsonl", 5)
    spoil_line(attempt / "samples.jsonl", 128 * 9 + 1)
    study, before = build_case_study(copy), case_study(whole.path)
    assert [row for row in study["updates"] if row["update"] not in (6, 10)] == [
        row for row in before["updates"] if row["update"] not in (5, 6, 10)
    ]
    assert study["summary"]["cost_usd"] is None
    assert study["summary"]["total"]["usd"] == pytest.approx(before["summary"]["total"]["usd"])
    assert study["meta"]["warnings"] == []
    for words in ("updates.jsonl, line 5", "no record of update 5", "window of update 6", "incomplete for update 10"):
        assert words in said(study, "missing")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("attempts/001-train/attempt.json", b"{", "start of attempt 001-train"),
        ("attempts/001-train/outcome.json", b"[]", "outcome of attempt 001-train"),
        ("attempts/001-train/outcome.json", None, "running, or was killed"),
        ("attempts/001-train/samples.jsonl", None, "updates 1-20"),
        ("attempts/001-train/samples.jsonl", b'{"other": 1}\n', "samples of attempt 001-train"),
        ("attempts/001-train/captures/teacher-0.jsonl", b'{"t": 1, "role": "teacher"}\n', "teachers do not cover"),
        ("attempts/001-train/captures/policy-0.jsonl", b'{"t": 1, "series": {"a": "b"}}\n', "captures of attempt"),
        ("attempts/001-train/captures/nodes/2.jsonl", None, "GPUs do not cover updates 1-20"),
        ("benchmarks/update-20/summary.json", b"", "benchmark of update-20"),
        ("benchmarks/base/summary.json", None, "no benchmark of base"),
        ("plan.json", b"{}", "The plan"),
        ("ledger.json", b"{}", "The ledger"),
    ],
)
def test_a_damaged_run_gives_a_partial_case_study_that_says_so(copy, call, name, content, words):
    path = copy.path / name
    path.unlink() if content is None else path.write_bytes(content)
    assert words in call("case-study", copy.path).succeeded().out
    assert words in said(case_study(copy.path), "missing")
    assert case_study(copy.path)["summary"]["updates"] == 20


@pytest.mark.parametrize("reader", ["updates", "samples"])
@pytest.mark.parametrize("bug", [KeyError, TypeError, AttributeError, ValueError])
def test_an_adapters_own_bug_is_not_called_a_damaged_log(run, monkeypatch, reader, bug):
    def broken(self, attempt):
        raise bug("a slip")

    add_update(add_attempt(run, "train", 0), 1, 10)
    monkeypatch.setattr(Reference, reader, broken)
    with pytest.raises(bug, match="a slip"):
        build_case_study(run)


def test_an_incomplete_benchmark_is_marked_and_reaches_no_target(copy, call):
    add_benchmark(copy, "update-20", {"caesar_cipher": 0.99}, complete=False)
    assert "(incomplete)" in call("case-study", copy.path).succeeded().out
    assert case_study(copy.path)["summary"]["targets"]["caesar_cipher"]["update"] is None


def test_the_students_size_is_derived_and_kept_for_when_the_model_is_gone(tmp_path):
    run = new_run(tmp_path / "run", settings=["student.active_parameters=null"])
    write_json(tmp_path / "model" / "config.json", SMALL_MODEL)
    write_json(run.path / "models.json", {"models": {"base": {"path": str(tmp_path / "model")}}})
    add_update(add_attempt(run, "train", 0), 1, 10, train_s=5)
    study = write_case_study(run)
    shutil.rmtree(tmp_path / "model")
    assert study["meta"]["active_parameters"] == 2048 * (10 * (256 * 36 + 3 * 4096) + 1000)
    assert build_case_study(run) == study
