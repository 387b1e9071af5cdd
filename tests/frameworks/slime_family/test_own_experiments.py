"""Other students, teachers and layouts than those of the published experiment."""

import json

import pytest

from opd.frameworks.registry import adapter_for
from opd.frameworks.slime_family.checkpoints import Checkpoints
from opd.frameworks.slime_family.model import conversion_gpus
from opd.shared.errors import BadInput
from opd.shared.parity import standing, unaccounted
from opd.shared.runtime.attempts import write_plan
from support.plans import launch_for, plan_for, process, spec_for
from support.slime_family import FRAMEWORKS, QWEN_2_5_SMALL, QWEN_35B, flags, hook_settings, model_folder

both = pytest.mark.parametrize("framework", FRAMEWORKS)
LONGER = "SGLANG_ALLOW_OVERWRITE_LONGER_CONTEXT_LEN"


def one_node(framework, *settings, **launch):
    return plan_for(framework, "h100x1", "qwen3-8b", *settings, **launch)


@both
def test_on_one_node_ray_has_every_gpu_but_the_teachers(framework):
    plan = one_node(framework)
    assert (process(plan, "ray-0").gpus, process(plan, "teacher-caesar_cipher").gpus) == ((0, 1, 2, 3, 6, 7), (4, 5))
    assert (flags(plan)["--actor-num-gpus-per-node"], flags(plan)["--rollout-num-gpus"]) == (4, 2)
    assert unaccounted(plan) == []


@both
def test_roles_in_turns_share_their_gpus_under_the_synchronous_driver_and_drop_nothing(framework, tmp_path):
    plan = one_node(framework, "layout.colocate=true")
    counts = ("--actor-num-gpus-per-node", "--rollout-num-gpus", "--num-gpus-per-node")
    wanted = dict.fromkeys(counts, 6) | {"--colocate": True, "--sglang-mem-fraction-static": 0.7}
    assert wanted.items() <= flags(plan).items()
    assert process(plan, "trainer").argv[1].endswith("/train.py")
    assert "expandable_segments" not in str(process(plan, "trainer"))
    assert "torch_memory_saver" in process(plan, "needs").argv[-1]
    assert (hook_settings(plan)["max_lag"], hook_settings(plan)["in_flight"]) == (0, 96)
    assert [standing(plan, each) for each in ("max_policy_lag", "layout.policy.memory_fraction")] == ["same", "differs"]
    assert (process(plan, "ray-0").gpus, process(plan, "teacher-caesar_cipher").gpus) == (tuple(range(6)), (6, 7))

    write_plan(tmp_path, plan)
    (tmp_path / "logs").mkdir(exist_ok=True)
    lines = (f"bundle {gpu:4}, actual_bundle_index: {gpu:4}, node: n, gpu: {gpu}\n" for gpu in range(6))
    (tmp_path / "logs/trainer.log").write_text("".join(lines))
    found = {each.role: each.gpus for each in adapter_for(framework).placements(tmp_path)}
    assert found == dict.fromkeys(("trainer", "policy"), tuple(range(6)))


@both
@pytest.mark.parametrize("setting", ["settings.train-env-vars", "env"])
def test_expandable_segments_are_refused_where_roles_take_turns(framework, setting):
    site = f"site.runtimes.{framework}.{setting}={{PYTORCH_CUDA_ALLOC_CONF: 'expandable_segments:True'}}"
    with pytest.raises(BadInput, match="torch_memory_saver"):
        one_node(framework, "layout.colocate=true", site)


@both
def test_a_pool_that_does_not_divide_the_batch_is_refused_with_a_batch_that_works(framework):
    with pytest.raises(BadInput, match=r"6 data-parallel ranks.*such as 132"):
        plan_for(framework, "b200x1", "qwen3-8b", "layout.colocate=true", "batch_prompts=128")
    assert flags(plan_for(framework, "b200x1", "qwen3-8b", "layout.colocate=true", "batch_prompts=132"))["--colocate"]


@both
def test_each_teacher_has_its_own_split_and_memory(framework):
    own = "layout.teachers={simple_geometry: {tensor_parallel: 1, memory_fraction: 0.75}}"
    nodes = "layout.nodes=[{trainer_gpus: 8}, {teachers: 2, policy_engines: 2}]"
    plan = plan_for(framework, "h100x3", "mopd", own, nodes)
    commands = {each.teaches: (each.gpus, " ".join(each.argv)) for each in plan.processes if each.teaches}
    assert [gpus for gpus, _ in commands.values()] == [(0, 1), (2,)]
    assert "--tp-size 2 --mem-fraction-static 0.8 " in commands["caesar_cipher"][1]
    assert "--tp-size 1 --mem-fraction-static 0.75 " in commands["simple_geometry"][1]
    assert standing(plan, "layout.teachers") == "same"
    with pytest.raises(BadInput, match=r"simple_geometry.tensor_parallel: 16 attention heads .* 3 ways. Use 2"):
        plan_for(
            framework,
            "h100x3",
            "mopd",
            "layout.teachers.simple_geometry.tensor_parallel=3",
            nodes.replace("s: 2}", "s: 1}"),
        )


@both
def test_a_context_that_ends_where_the_models_does_is_served_and_a_longer_one_refused(framework, tmp_path):
    folder = model_folder(tmp_path, QWEN_2_5_SMALL)
    models = {"base": folder, "teacher-caesar_cipher": folder}
    plan = one_node(framework, "sampling.context_tokens=32768", "layout.trainer.tokens_per_gpu=65536", models=models)
    assert all(LONGER in process(plan, name).env for name in ("ray-0", "teacher-caesar_cipher"))
    assert not any(LONGER in each.env for each in one_node(framework, models=models).processes)
    with pytest.raises(BadInput, match="context of 32768 tokens"):
        one_node(framework, "sampling.context_tokens=32769", "layout.trainer.tokens_per_gpu=65536", models=models)
    with pytest.raises(BadInput, match=r"trainer.tensor_parallel: 14 attention heads .* Use 2"):
        one_node(framework, "layout.trainer.tensor_parallel=4", models=models)


@both
def test_a_tied_student_is_converted_on_one_gpu(framework):
    spec = spec_for(framework, "h100x1", "qwen3-8b", "student.model=meta-llama/Llama-3.2-1B")
    assert adapter_for(framework).convert(spec, launch_for(spec)).processes[0].gpus == (0,)


@pytest.mark.parametrize(("layers", "at_hand", "used"), [(40, 8, 8), (36, 7, 6), (28, 8, 7), (2, 4, 2)])
def test_the_conversion_leaves_no_gpu_without_a_layer(layers, at_hand, used):
    assert conversion_gpus({"--untie-embeddings-and-output-weights": True, "--num-layers": layers}, at_hand) == used


@both
def test_drafts_need_a_head_with_weights_and_leave_it_untrained(framework, tmp_path):
    given = flags(plan_for(framework, "b200x2", "mopd", "layout.speculative_tokens=3"))
    assert (given["--sglang-speculative-num-steps"], given["--sglang-speculative-num-draft-tokens"]) == (3, 4)
    assert given["--sglang-context-length"] == 32_768 + 8 + 3
    assert not given.get("--mtp-num-layers")
    with pytest.raises(BadInput, match="no multi-token prediction head"):
        one_node(framework, "layout.speculative_tokens=3")
    models = launch_for(spec_for(framework, "b200x2")).models | {"base": model_folder(tmp_path, QWEN_35B)}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"lm_head.weight": "a"}}))
    with pytest.raises(BadInput, match="no multi-token prediction head"):
        plan_for(framework, "b200x2", "mopd", "layout.speculative_tokens=3", models=models)


@both
def test_a_checkpoint_without_its_optimizer_is_exported_but_not_resumed(framework, monkeypatch):
    plan = one_node(framework, "layout.save_optimizer=false")
    assert flags(plan)["--no-save-optim"]
    assert any("cannot be resumed" in each for each in plan.warnings)
    monkeypatch.setattr(Checkpoints, "latest", lambda _: 10)
    monkeypatch.setattr(Checkpoints, "flags_of", lambda *_: flags(plan))
    with pytest.raises(BadInput, match="neither Adam's state nor the fp32 weights"):
        one_node(framework, "layout.save_optimizer=false", finished=10)
    assert one_node(framework, "layout.save_optimizer=false", "updates=10").processes


@both
def test_nvswitch_is_not_assumed_of_other_gpus(framework):
    plans = [one_node(framework, f"layout.gpu={gpu}") for gpu in ("H100", "L40S")]
    assert [process(plan, "ray-0").env["NCCL_NVLS_ENABLE"] for plan in plans] == ["1", "0"]


@both
def test_ray_is_promised_a_core_for_each_gpu_on_a_machine_with_fewer(framework):
    assert "--num-cpus=10" in process(one_node(framework, cores=4), "ray-0").argv


@both
def test_pools_of_different_sizes_are_refused_and_equal_ones_span_nodes(framework):
    with pytest.raises(BadInput, match="pool 8, 6, 6 GPUs"):
        plan_for(framework, "h100x3", "mopd", "layout.colocate=true")
    nodes = "layout.nodes=[{trainer_gpus: 8}, {teachers: 2}, {policy_engines: 4}]"
    given = flags(plan_for(framework, "h100x3", "mopd", "layout.colocate=true", nodes))
    assert (given["--actor-num-nodes"], given["--rollout-num-gpus"], given["--num-gpus-per-node"]) == (2, 16, 8)
