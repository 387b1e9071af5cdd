import pytest

from opd.frameworks.reference.adapter import Reference
from opd.shared.run_folder import RunFolder
from opd.shared.runtime.attempts import Start, new_attempt
from opd.tools.campaign.executors.resources import cost_ceiling, requests
from opd.tools.campaign.resolve import members_of, resolve_all
from opd.tools.campaign.stored_spec import changes
from opd.tools.evaluation.serving import Fleet
from support.commands import case_study, opd


def spec_of(framework, *settings, smoke=True):
    return resolve_all(framework, "h100x3", None, "example", settings, needs_site=False, smoke=smoke)[0]


def test_its_limits_and_ceiling_are_a_smoke_runs(tmp_path):
    """Two launches of 75 minutes on 24 GPUs, and one engine of 2 GPUs for four models in two hours, at $6.16."""
    run, spec = RunFolder(tmp_path), spec_of("verl")
    found = {stage: (each.nodes * each.gpus, each.seconds) for stage, each in requests(spec, run).items()}
    assert (found["train"], found["benchmark"], found["assets"]) == ((24, 4500), (2, 7200), (0, 7200))
    assert "$394.24" in cost_ceiling(spec, run)
    assert (spec.recipe.data.dev_size, spec.recipe.benchmark.samples) == (8, 2)
    assert requests(spec_of("verl", "site.smoke.time_limit=5h"), run)["train"].seconds == 5 * 3600


def test_an_export_that_needs_a_gpu_is_sized_and_priced_before_any_checkpoint(tmp_path, monkeypatch):
    run, spec = RunFolder(tmp_path), spec_of("reference", "benchmark.enabled=false", smoke=False)
    assert "$1,774.08" in cost_ceiling(spec, run)
    monkeypatch.setattr(Reference, "export_gpus", lambda *args: 1)
    export = requests(spec, run)["export"]
    assert (export.gpus, export.memory_gb) == (1, 400)
    assert "$1,786.40" in cost_ceiling(spec, run)


def test_a_smoke_run_that_was_begun_without_a_resume_is_taken_up_as_it_is(tmp_path):
    full, new, run = spec_of("reference", smoke=False), spec_of("reference"), RunFolder(tmp_path)
    benchmark = full.recipe.benchmark.model_copy(update={"enabled": False})
    earlier = new.recipe.model_copy(update={"checkpoint_every": 2, "benchmark": benchmark, "data": full.recipe.data})
    run.write_spec(full.model_copy(update={"recipe": earlier}), [])
    new_attempt(run.path, Start(stage="train"))
    ((same, _),) = members_of([new], 1, run.path)
    assert not changes(run.read_spec(), same)
    ((other, _),) = members_of([spec_of("reference", "optimizer.lr=2e-6")], 1, run.path)
    assert "recipe.optimizer.lr" in [each.key for each in changes(run.read_spec(), other)]


@pytest.mark.slow
def test_on_one_machine_it_saves_resumes_and_benchmarks(tmp_path):
    opd("run", "reference", "local", "--smoke", "--out", tmp_path).succeeded()
    launches = [(each.start.resumed_after, each.outcome.status) for each in RunFolder(tmp_path).attempts("train")]
    assert launches == [(0, "done"), (1, "done")]
    study = case_study(tmp_path)
    assert [row["update"] for row in study["updates"]] == [1, 2]
    assert "avg@2" in study["summary"]["benchmarks"]["final"]["caesar_cipher"]


@pytest.mark.parametrize(("layout", "gpus"), [("h100x1", 2), ("b200x1", 1)])
def test_its_benchmark_has_the_gpus_of_its_widest_teacher(tmp_path, layout, gpus):
    (spec,) = resolve_all("verl", layout, None, "example", [], needs_site=False, smoke=True)
    assert requests(spec, RunFolder(tmp_path))["benchmark"].gpus == gpus
    engines = {name: Fleet.of(spec).for_model(name, spec).tensor_parallel for name in spec.recipe.models}
    assert engines == {"base": 1, "teacher-caesar_cipher": gpus}
