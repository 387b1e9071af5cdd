import dataclasses
import json
import subprocess
import sys

import pytest

import opd
from opd.frameworks.reference.adapter import Reference
from opd.hosted.estimate import estimate
from opd.hosted.prices import rates_for
from opd.shared.records import Sample, Update
from opd.shared.run_folder import RunFolder
from opd.tools.advisor import estimating, published
from opd.tools.advisor.calibration import shipped
from opd.tools.advisor.case import Served, case_of, workings_of
from opd.tools.advisor.like import calibration_like
from opd.tools.advisor.speeds import Decoder, sources_for, speeds_of
from opd.tools.analysis import imported
from opd.tools.campaign.resolve import as_smoke, resolve


def spec(framework="verl", layout="h100x3", *settings, recipe=None):
    return resolve(framework, layout, recipe, None, settings, False, check_data=False)


def quick(of, calibration=None):
    return estimating.estimate(of, calibration, seeds=1)


def stored(folder, of, updates):
    rows = [dataclasses.asdict(update) for update in updates]
    imported.store(RunFolder(folder), of, imported.Imported(framework=imported.TABLE, files=[], rows=rows), [])
    return folder


@pytest.mark.slow
def test_json_adds_up_and_says_what_it_stands_on(call, tmp_path):
    found = json.loads(call("estimate", "verl", "h100x3", "--json").succeeded().out)
    parts = {name: part["usd"]["value"] for name, part in found["parts"].items()}
    assert list(parts) == ["start-up", "updates", "saves", "exports", "benchmarks"]
    assert found["cost_usd"] == pytest.approx(parts["start-up"] + parts["updates"] + parts["saves"] / 2)
    assert found["cost_usd"] == pytest.approx(found["training_s"] * 24 * 6.16 / 3600)
    assert found["total_usd"] == pytest.approx(sum(parts.values()))
    assert found["usd_per_million_tokens"] == pytest.approx(1e6 * found["cost_usd"] / found["train_tokens"])
    assert {role: need["verdict"] for role, need in found["memory"].items()} == dict.fromkeys(
        ("trainer", "policy", "teacher"), "fits"
    )
    for name, figure in found["figures"].items():
        assert figure["low"] < found[name] == figure["value"] < figure["high"]
    basis = found["figures"]["median_update_s"]["basis"]
    assert (basis["standing"], basis["runs"]) == ("fitted", ["verl-544", "verl-555", "verl-562"])
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_command_shows_it_all_without_torch_or_the_tasks_library():
    script = (
        "import sys; from opd.tools.cli import app\n"
        "app(['estimate', 'miles,nemo-rl', 'h100x4', '--budget', '5'], standalone_mode=False)\n"
        "assert not {'torch', 'pandas', 'reasoning_gym'} & sys.modules.keys()"
    )
    out = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout
    for words in ("fitted on miles-535", "sets the pace", "# trains", "budget of $5.00", "no run of nemo-rl"):
        assert words in out


@pytest.mark.slow
def test_cost_grows_with_the_updates():
    short, long = (quick(spec("verl", "h100x3", f"updates={updates}")) for updates in (20, 2000))
    assert long.parts["updates"].usd.value == pytest.approx(100 * short.parts["updates"].usd.value, rel=0.15)
    assert long.parts["start-up"] == short.parts["start-up"]


def test_with_no_basis_time_is_null_and_the_way_to_one_is_given():
    for of in (spec("nemo-rl", "h100x4"), spec("verl", "local"), spec("reference", "local")):
        found = quick(of)
        assert (found.median_update_s, found.cost_usd, found.figures) == (None, None, {})
        assert "--like RUN" in found.notes[0]
        assert found.memory["trainer"].gib


def test_an_adapter_that_declares_nothing_gets_null(monkeypatch, request):
    monkeypatch.setattr(Reference, "workings", None)
    workings_of.cache_clear()
    request.addfinalizer(workings_of.cache_clear)
    found = quick(spec("reference", "local"))
    assert (found.median_update_s, found.memory["trainer"].verdict) == (None, "unknown")
    assert "workings" in found.notes[0]


@pytest.mark.slow
def test_another_gpu_or_model_has_a_wider_range():
    known, gpu, model = (
        quick(of).figures["median_update_s"]
        for of in (spec(), spec("verl", "h100x3", "layout.gpu=H200"), spec("verl", "h100x1"))
    )
    assert [each.basis.standing for each in (known, gpu, model)] == ["fitted", "extrapolated", "assumed"]
    assert known.high / known.value < gpu.high / gpu.value < model.high / model.value
    assert gpu.value < known.value
    assert "scaled from another model" in model.basis.notes


def test_a_lever_without_a_measured_gain_changes_no_figure():
    plain = spec("verl", "h100x3", "updates=4")
    layout = plain.layout.model_copy(update={"speculative_tokens": 3, "keep_kernels": True})
    assert quick(plain.model_copy(update={"layout": layout})).figures == quick(plain).figures


def test_a_hosted_layout_gives_the_plans_estimate():
    of, found = spec("tinker", "serverless"), opd.estimate("tinker", "serverless")
    lines = {line.stage: line.expected_usd for line in estimate(of, rates_for(of))}
    assert (found.cost_usd, found.total_usd) == pytest.approx((lines["student"], sum(lines.values())))
    assert (found.median_update_s, found.memory) == (None, {})


@pytest.mark.slow
def test_like_an_import_gives_a_framework_its_basis(tmp_path):
    columns = next(run for run in published.read(published.FILE).runs if run.id == "slime-979").updates
    updates = [Update(number + 1, **{key: each[number] for key, each in columns.items()}) for number in range(20)]
    of = spec("nemo-rl", "b200x3", "layout.in_flight=128", recipe="opd-caesar")
    found = estimating.estimate(of, calibration_like(stored(tmp_path / "mine", of, updates)))
    assert found.median_update_s == pytest.approx(196.7, rel=0.08)
    assert found.figures["median_update_s"].basis.runs == ("mine",)


@pytest.mark.slow
@pytest.mark.slow
def test_a_cold_first_wait_does_not_slow_a_run_whose_trainer_never_waited(tmp_path):
    of = spec("verl", "b200x2", "updates=8")
    timers = {"train_s": 300.0, "sync_s": 10.0, "train_tokens": 128 * 8000}
    updates = [Update(1, step_s=2310.0, wait_s=2000.0, **timers)]
    updates += [Update(number, step_s=310.0, wait_s=0.0, **timers) for number in range(2, 9)]
    found = estimating.estimate(of, calibration_like(stored(tmp_path / "mine", of, updates)))
    assert found.median_update_s == pytest.approx(310, rel=0.2)


def test_a_smoke_run_gives_its_start_up_but_neither_its_cut_lengths_nor_its_cold_speeds(tmp_path):
    timers = {"step_s": 90.0, "train_s": 70.0, "wait_s": 10.0, "sync_s": 10.0, "train_tokens": 128 * 670}
    run = stored(tmp_path / "smoke", as_smoke(spec()), [Update(1, window_s=390.0, **timers), Update(2, **timers)])
    cut = [Sample(1, task, prompt_tokens=158, response_tokens=512) for task in spec().recipe.tasks for _ in range(64)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "opd.tools.analysis.history.History.with_samples",
            lambda _, stretch: [(span, cut) for span in stretch.spans],
        )
        found = quick(spec(), calibration_like(run))
    assert found.parts["start-up"].seconds.value == pytest.approx(300)
    assert found.train_tokens == quick(spec()).train_tokens
    assert found.median_update_s == pytest.approx(quick(spec()).median_update_s)
    assert "cut most responses" in found.notes[-1]


@pytest.mark.slow
def test_like_a_real_run_gives_back_that_run(mini_run):
    found, study = opd.estimate("reference", "local", like=mini_run), opd.case_study(mini_run)
    assert found.train_tokens == pytest.approx(study.updates["train_tokens"].sum(), rel=0.05)
    assert found.parts["start-up"].seconds.value == pytest.approx(
        (study.updates.window_s - study.updates.step_s).iloc[0]
    )
    assert (found.cost_usd, found.figures["training_s"].basis.runs) == (None, (mini_run.name,))
    on_gpus = quick(spec(), calibration_like(mini_run))
    assert on_gpus.figures == quick(spec()).figures
    assert "another student" in on_gpus.notes[-1]


def test_only_a_run_on_this_machine_is_judged_against_its_memory():
    here, queued = (opd.estimate("nemo-rl", "h100x1", executor=executor).host for executor in ("local", None))
    assert (here.has_gib > 0, queued.has_gib) == (True, None)


def test_bad_input_is_named(call, tmp_path):
    call("estimate").refused("Give a framework and a layout")
    call("estimate", "verl", "h100x3", "--like", tmp_path).refused("not a run folder")
    RunFolder(tmp_path).write_spec(spec(), [])
    call("estimate", "verl", "h100x3", "--like", tmp_path).refused("nothing to fit on")
    with pytest.raises(opd.BadInput, match="one framework"):
        opd.estimate("nemo-rl,reference", "h100x4")


def test_short_micro_batches_are_not_free_under_fsdp():
    def train_s(tokens):
        of = spec("verl", "b200x2", "layout.trainer.context_parallel=8", f"layout.trainer.tokens_per_gpu={tokens}")
        case = case_of(of, workings_of("verl"), shipped())
        return speeds_of(case, case.policy.model, sources_for(case, shipped())).train_s(1e6)

    assert train_s(4096) > 1.5 * train_s(32768)


def test_gpus_beyond_the_key_value_heads_read_the_cache_no_faster():
    model, device = shipped().model, shipped().fits[0].device
    one, two, four = (Decoder(Served("", model, 1, split), model, device, 1).step_s(64)[1] for split in (1, 2, 4))
    assert one == pytest.approx(2 * two)
    assert four == two


@pytest.mark.slow
def test_a_further_checkpoints_benchmark_adds_its_work_but_no_tail():
    one, two = (quick(spec("verl", "h100x3", "updates=2", "data.dev_size=1", f"checkpoint_every={n}")) for n in (2, 1))
    assert 1 < two.parts["benchmarks"].seconds.value / one.parts["benchmarks"].seconds.value < 1.2
