"""The estimate in `opd plan` and `opd run`."""

import shlex

import pytest

import opd
from opd.shared.kept_estimate import kept_estimate
from opd.shared.run_folder import RunFolder
from opd.shared.spec.loader import load_spec
from opd.shared.stored import Record
from opd.tools.campaign import forecast
from opd.tools.campaign.executors.local import Local
from opd.tools.campaign.order import Order
from opd.tools.campaign.shortfalls import shortfalls

pytestmark = pytest.mark.slow

SMALL_GPUS = "site.gpus.H100.memory_gb=16"


@pytest.mark.parametrize(
    ("asked", "change"),
    [
        ("miles h100x3 --set layout.trainer.cpu_optimizer=false", "--set layout.trainer.cpu_optimizer=true"),
        ("verl h100x3 --set layout.teacher.memory_fraction=0.3", "--set layout.teacher.memory_fraction=0.8"),
        ("verl h100x3 --set layout.gpu=A100-40GB", "layout.teacher.tensor_parallel=4"),
        (f"verl h100x3 --set {SMALL_GPUS}", "layout b200x2"),
    ],
)
def test_a_misfit_is_refused_with_a_change_that_plans(call, tmp_path, asked, change):
    words = [*asked.split(), "--site=example"]
    refusal = call("plan", *words).refused("does not fit in memory", change, "--ignore-memory").err
    assert not (tmp_path / "runs").exists()
    mend = shlex.split(next(line for line in refusal.splitlines() if line.startswith("It fits with")))[3:]
    mended = [words[0], mend[1], *words[2:]] if mend[0] == "layout" else [*words, *mend]
    assert "does not fit" not in call("plan", *mended).succeeded().out
    assert "Warning: " + words[0] + " on h100x3 does not fit" in call("plan", *words, "--ignore-memory").out


@pytest.mark.parametrize("layout", ["local", "h100x3"])
def test_a_built_in_recipe_is_still_planned_for_the_reference(call, layout):
    assert "`opd run` refuses it" in call("plan", "reference", layout, "--recipe=mopd").succeeded().out


def test_the_option_overrides_the_refusal(call):
    call("plan", "miles", "h100x3", "--set=layout.trainer.cpu_optimizer=false", "--ignore-memory").succeeded()


def test_a_run_that_has_trained_is_not_refused(tmp_path):
    order, run = Order("verl", "h100x3", settings=(SMALL_GPUS,)), RunFolder(tmp_path)
    (spec,) = order.specs()
    run.write_spec(spec, [])
    with pytest.raises(opd.BadInput, match="does not fit"):
        forecast.Forecast().refuse_misfit(order, spec, run)
    Record(saved=5).save(tmp_path)
    forecast.Forecast().refuse_misfit(order, spec, run)


def test_a_run_that_cannot_fit_is_not_started(tmp_path, monkeypatch):
    started = []
    monkeypatch.setattr(Local, "run_one", lambda self, spec, run, allow_change: started.append(spec))
    monkeypatch.setattr("opd.shared.runtime.host_memory.usable_bytes", lambda: 1000)
    with pytest.raises(opd.BadInput, match="does not fit"):
        opd.run("reference", "local", out=tmp_path)
    assert not started
    opd.run("reference", "local", out=tmp_path, ignore_memory=True)
    assert started[0].site.skip_checks == ("host_memory",)


def test_a_fault_in_the_estimate_stops_nothing(call, monkeypatch):
    for name in ("forecast.estimate", "checks.memory.memory"):
        monkeypatch.setattr(f"opd.tools.campaign.{name}", lambda *args, **options: 1 / 0)
    assert call("plan", "verl", "h100x3").succeeded().out.count("The estimate failed") == 1


def test_the_estimate_is_kept_until_the_run_has_trained(tmp_path):
    run = RunFolder(tmp_path)
    kept = []
    for updates, saved in ((20, 0), (40, 0), (80, 5)):
        run.write_spec(spec := load_spec("verl", "h100x3", settings=[f"updates={updates}"]), [])
        Record(saved=saved).save(tmp_path)
        forecast.Forecast().keep(spec, run)
        kept.append(kept_estimate(run).figures["cost_usd"].value)
    assert kept[0] < kept[1] == kept[2]


def test_several_frameworks_are_compared_by_cost(call):
    out = call("plan", "all", "h100x3", "--site=example", "--budget=50").succeeded().out
    rows = [line for line in out.split("estimated cost")[1].splitlines() if " fits " in line]
    costs = [float(row.split("$")[1].split()[0]) for row in rows]
    assert len(costs) == 4
    assert costs == sorted(costs)
    assert "verl: The budget of $50.00 is below the estimate" in out


def test_a_framework_that_lacks_an_option_is_listed_and_the_others_are_planned():
    planned = opd.plan("all", "h100x1", settings=["lora.rank=32"])
    assert "verl" in planned.plans
    assert any(reason.startswith("lora") for reason in planned.refused.values())


def test_time_limits_count_each_start_up_and_go_by_checkpoints():
    found = opd.estimate("verl", "h100x3", settings=["checkpoint_every=5"])
    for part, seconds in {"start-up": 600, "updates": 6000, "saves": 400, "benchmarks": 60}.items():
        found.parts[part].seconds.value = seconds

    def said(limit, resumes):
        settings = ["updates=20", "checkpoint_every=5", f"site.time_limit={limit}", f"site.slurm.max_resumes={resumes}"]
        return " ".join(shortfalls(load_spec("verl", "h100x3", settings=settings), found))

    assert said("2h", 0) == said("60m", 3) == ""
    assert "4 launches" in said("60m", 2)
    assert "before its next checkpoint" in said("30m", 9)
