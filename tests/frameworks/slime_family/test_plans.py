from pathlib import Path

import pytest

from opd.frameworks.registry import adapter_for
from opd.shared.errors import BadInput, RunFailed
from support.plans import assert_golden, launch_for, plan_for, process, spec_for
from support.slime_family import CASES, FRAMEWORKS, QWEN_8B, QWEN_35B, flags, hook_settings, model_folder

pytestmark = pytest.mark.parametrize("framework", FRAMEWORKS)


@pytest.mark.parametrize(("layout", "recipe"), CASES)
def test_golden(framework, layout, recipe):
    golden = Path(__file__).parent / "golden" / f"{framework}-{layout}-{recipe}.txt"
    assert_golden(plan_for(framework, layout, recipe), golden)


def test_the_trainer_is_on_the_lowest_address_and_ray_is_kept_off_the_teachers(framework):
    plan = plan_for(framework, "h100x3")
    assert [process(plan, f"ray-{node}").gpus for node in range(3)] == [tuple(range(8)), *[tuple(range(2, 8))] * 2]
    assert [(each.node, each.gpus) for each in plan.processes if each.teaches] == [(1, (0, 1)), (2, (0, 1))]
    assert {each.name for each in plan.processes if each.teaches} < set(process(plan, "trainer").after)


@pytest.mark.parametrize(("layout", "gpus"), [("h100x3", 6), ("h100x4", 8), ("b200x2", 8)])
def test_gpus_per_node_are_those_of_the_engines_when_they_span_nodes(framework, layout, gpus):
    assert flags(plan_for(framework, layout))["--num-gpus-per-node"] == gpus


def test_upstreams_harmful_defaults_are_turned_off_and_its_staleness_flag_is_not_used(framework):
    plan = plan_for(framework, "b200x2")
    wanted = {"--weight-decay": 0, "--attention-dropout": 0, "--hidden-dropout": 0, "--lr-decay-style": "constant"}
    assert wanted.items() <= flags(plan).items()
    assert flags(plan)["--custom-rm-path"].startswith("opd_hooks.")
    assert "--max-weight-staleness" not in flags(plan)
    assert hook_settings(plan)["max_lag"] == 1


def test_no_lag_takes_the_synchronous_driver_and_a_batch_in_flight_drops_nothing(framework):
    plan = plan_for(framework, "b200x2", "mopd", "max_policy_lag=0", "layout.in_flight=128")
    assert process(plan, "trainer").argv[1] == f"/root/{framework}/train.py"
    assert [each.reason for each in plan.deviations if "fused cross entropy" not in each.reason] == []


def test_every_copy_of_a_teacher_is_used_and_one_that_is_up_is_not_started(framework):
    urls = hook_settings(plan_for(framework, "h100x3", "opd-caesar"))["teachers"]
    assert urls == {"caesar_cipher": ["http://127.0.0.12:20001", "http://127.0.0.13:20002"]}
    plan = plan_for(framework, "h100x2", "mopd", "tasks.caesar_cipher.teacher={model: null, url: 'http://127.0.0.1:9'}")
    assert hook_settings(plan)["teachers"]["caesar_cipher"] == ["http://127.0.0.1:9"]
    assert [each.teaches for each in plan.processes if each.teaches] == ["simple_geometry"]


def test_the_sites_flags_are_taken_in_any_spelling_and_one_that_changes_the_recipe_is_a_deviation(framework):
    raw = "{weight_decay: 0.1, --use-tis: true, balance-data: false, sglang-cuda-graph-bs: [1, 2]}"
    plan = plan_for(framework, "b200x2", "mopd", f"site.runtimes.{framework}.settings={raw}")
    command = " ".join(process(plan, "trainer").argv)
    assert all(words in command for words in ("--weight-decay 0.1 ", "--use-tis", "--sglang-cuda-graph-bs 1 2"))
    assert "--balance-data" not in command
    assert "optimizer.weight_decay" in [each.field for each in plan.deviations]


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("layout.nodes=[{teachers: 2, policy_engines: 2}, {trainer_gpus: 8}]", "lowest addresses.*\nUse layout h100x3"),
        ("layout.nodes=[{trainer_gpus: 8}, {teachers: 2, policy_engines: 2}, {policy_engines: 4}]", "same number"),
        ("layout.nodes=[{trainer_gpus: 8}, {teachers: 1, policy_engines: 3}]", "room for 1 teacher"),
        ("layout.trainer.expert_parallel=16", "must divide the trainer's 8 GPUs"),
        ("layout.trainer.tensor_parallel=3", "must divide the trainer's 8 GPUs"),
        ("layout.trainer.sequence_parallel=false", "Set it to true"),
        ("layout.trainer.context_parallel=1", "Raise it to 32768"),
        ("samples_per_prompt=200", "in_flight.*Raise it to 200"),
        ("optimizer.warmup_updates=21", "by update 20"),
        ("student.model=some/model", "config.json. Download it"),
    ],
)
def test_what_cannot_be_expressed_is_refused(framework, setting, words):
    with pytest.raises(BadInput, match=words):
        plan_for(framework, "h100x3", "mopd", setting)


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (QWEN_8B, "the student has no experts"),
        (QWEN_8B | {"model_type": "gemma2"}, "not of a model type"),
        (QWEN_8B | {"model_type": "llama", "mlp_bias": True}, "biases in its MLP"),
        (QWEN_8B | {"model_type": "llama", "rope_scaling": {"rope_type": "llama3"}}, "has no factor"),
        (QWEN_8B | {"rope_scaling": {"rope_type": "yarn"}}, "scaled RoPE"),
        (QWEN_35B | {"quantization_config": {"quant_method": "fp8"}}, "quantized"),
        ({"model_type": "qwen3"}, "has no num_hidden_layers"),
        ([], "not of a model type"),
    ],
)
def test_a_model_that_cannot_be_described_is_refused(framework, tmp_path, config, words):
    models = launch_for(spec_for(framework, "b200x2")).models | {"base": model_folder(tmp_path, config)}
    with pytest.raises(BadInput, match=words):
        plan_for(framework, "b200x2", models=models)


def test_a_downloaded_student_is_described_as_in_the_preview(framework, tmp_path):
    models = launch_for(spec_for(framework, "b200x2")).models | {"base": model_folder(tmp_path, QWEN_35B)}
    shown = flags(plan_for(framework, "b200x2"))
    assert flags(plan_for(framework, "b200x2", models=models)) == shown | {"--hf-checkpoint": str(tmp_path)}


def test_conversion_resume_and_export_go_by_what_is_whole_on_disk(framework, tmp_path):
    spec, adapter, run = spec_for(framework, "b200x2"), adapter_for(framework), tmp_path / "a {run}"
    launch, target = launch_for(spec, run), tmp_path / "out"
    given = flags(adapter.plan(spec, launch))
    base, saved, exported = map(Path, (given["--ref-load"], given["--save"], given["--save-hf"].format(rollout_id=9)))
    for folder in (base, saved / "iter_0000009", saved / "iter_0000019", exported):
        folder.mkdir(parents=True)
    (converter,) = adapter.convert(spec, launch).processes
    assert (converter.argv[-2:], len(converter.gpus)) == (["--save", str(base)], 8)
    assert adapter.resume_point(launch.run) == 0

    (base / "latest_checkpointed_iteration.txt").write_text("release")
    (saved / "latest_checkpointed_iteration.txt").write_text("9\n")
    assert adapter.convert(spec, launch) is None
    assert adapter.resume_point(launch.run) == 10
    assert flags(adapter.plan(spec, launch_for(spec, run, finished=10)))["--load"] == str(saved)
    with pytest.raises(RunFailed, match="without a checkpoint of update 20"):
        adapter.export(spec, launch, 20, target)
    assert str(saved / "iter_0000009") in adapter.export(spec, launch, 10, target).processes[0].argv
    (exported / {"miles": ".complete", "slime": "model.safetensors.index.json"}[framework]).touch()
    assert adapter.export(spec, launch, 10, target) == exported
