"""A user's own experiment as verl's settings: weights, other models, LoRA, colocation and the levers."""

import json

import pytest

from opd.frameworks.verl.adapter import Verl
from opd.shared.errors import BadInput
from opd.shared.parity import standing, unaccounted
from opd.shared.spec.options import asked
from opd.tools.campaign.resolve import resolve
from support.plans import launch_for, plan_for, process, spec_for

MODEL, ROLLOUT, ACTOR = (f"actor_rollout_ref.{part}" for part in ("model", "rollout", "actor"))
LORA, COLOCATE, DRAFTS = "lora.rank=32", "layout.colocate=true", "layout.speculative_tokens=2"
BOTH_TEACHERS = "layout.nodes=[{trainer_gpus: 8}, {teachers: 2}, {policy_engines: 4}]"


def values(plan):
    return {each.key: each.value for each in plan.settings}


def one_node(*settings, **launch):
    return plan_for("verl", "h100x1", "qwen3-8b", *settings, **launch)


def test_every_option_that_it_follows_is_accounted_for():
    settings = (LORA, COLOCATE, DRAFTS, "layout.save_optimizer=false", "tasks.caesar_cipher.weight=3")
    own = "layout.teachers={caesar_cipher: {memory_fraction: 0.7}, simple_geometry: {memory_fraction: 0.6}}"
    spec = spec_for("verl", "h100x3", "mopd", *settings, own, BOTH_TEACHERS)
    plan = Verl().plan(spec, launch_for(spec))
    assert set(asked(spec)) == Verl.follows
    assert "unknown" not in {standing(plan, field) for field in asked(spec)}
    assert not unaccounted(plan)
    assert values(plan)["trainer.v1.sampler.sampler_kwargs.shares"] == [96, 32]


@pytest.mark.parametrize(
    ("model", "has_experts"),
    [("Qwen/Qwen3-8B", False), ("meta-llama/Llama-3.1-8B", False), ("Qwen/Qwen3-30B-A3B", True)],
)
def test_a_student_gets_only_what_its_architecture_needs(model, has_experts):
    plan = one_node(f"student.model={model}")
    assert [key for key in values(plan) if "moe" in key] == [f"{ROLLOUT}.engine_kwargs.vllm.moe_backend"][:has_experts]
    assert "linear-attention" not in str(json.loads(process(plan, "needs").argv[-1])["always"])


def test_each_teacher_has_its_own_engine_and_the_widest_comes_first():
    own = "layout.teachers.simple_geometry={tensor_parallel: 4, memory_fraction: 0.6}"
    found = values(plan_for("verl", "h100x3", "mopd", BOTH_TEACHERS, own))
    teachers = [
        (key.split(".")[2], value)
        for key, value in found.items()
        if key.endswith("inference.tensor_model_parallel_size")
    ]
    assert teachers == [("task_simple_geometry", 4), ("task_caesar_cipher", 2)]
    assert [value for key, value in found.items() if key.endswith("inference.gpu_memory_utilization")] == [0.6, 0.8]
    assert (found["distillation.nnodes"], found["distillation.n_gpus_per_node"]) == (1, 6)


def test_the_trainer_and_the_policy_take_turns_on_one_pool_and_the_teacher_keeps_its_gpus():
    spec = resolve("verl", "h100x1", None, "example", [COLOCATE], needs_site=False)
    plan = Verl().plan(spec, launch_for(spec))
    wanted = {"trainer.v1.trainer_mode": "colocate_async", "actor_rollout_ref.hybrid_engine": True}
    wanted |= {"trainer.n_gpus_per_node": 6, "distillation.n_gpus_per_node": 2}
    wanted |= {f"{ACTOR}.fsdp_config.param_offload": True, f"{ACTOR}.fsdp_config.optimizer_offload": True}
    assert values(plan).items() >= wanted.items()
    assert not any("separate_async" in word or "rollout.nnodes" in word for word in process(plan, "driver").argv)
    ray = process(plan, "ray-0")
    assert (ray.gpus, "--num-gpus=8" in ray.argv) == (tuple(range(8)), True)
    assert "PYTORCH_CUDA_ALLOC_CONF" not in ray.env
    with pytest.raises(BadInput, match="cannot let teachers take turns"):
        resolve("verl", "h100x1", None, "example", [COLOCATE, "layout.colocate_teachers=true"], needs_site=False)


def test_a_lora_reaches_the_policy_merged_and_leaves_a_vision_tower_alone():
    dense, hybrid = one_node(LORA), plan_for("verl", "h100x3", "mopd", LORA)
    assert values(dense).items() >= {f"{MODEL}.lora_rank": 32, f"{MODEL}.lora.merge": True}.items()
    assert [f"{MODEL}.exclude_modules" in values(plan) for plan in (dense, hybrid)] == [False, True]
    assert [standing(plan, "lora") for plan in (dense, hybrid)] == ["same", "differs"]


def test_a_drafting_policy_loads_its_head_from_the_base():
    plan = plan_for("verl", "h100x3", "mopd", DRAFTS)
    assert values(plan)[f"{ROLLOUT}.load_format"] == "auto"
    assert json.loads(process(plan, "vllm-flags-0").argv[-1]) == {"method": "mtp", "num_speculative_tokens": 2}


def test_a_head_that_only_the_config_has_is_refused(tmp_path):
    header = json.dumps({"model.norm.weight": {"dtype": "U8", "shape": [0], "data_offsets": [0, 0]}}).encode()
    (tmp_path / "model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header)
    spec = spec_for("verl", "h100x3", "mopd", DRAFTS)
    with pytest.raises(BadInput, match="no MTP head"):
        Verl().plan(spec, launch_for(spec, models=launch_for(spec).models | {"base": str(tmp_path)}))


def test_a_resume_without_the_optimizer_is_declared():
    first, resumed = (one_node("layout.save_optimizer=false", finished=update) for update in (0, 10))
    assert values(first)[f"{ACTOR}.checkpoint.save_contents"] == ["model", "extra"]
    assert [standing(plan, "layout.save_optimizer") for plan in (first, resumed)] == ["same", "differs"]
    assert "Adam will begin anew" in first.warnings[0]


@pytest.mark.parametrize(
    ("layout", "recipe", "settings", "words"),
    [
        ("h100x1", "qwen3-8b", [DRAFTS], "Qwen3-8B has no MTP head"),
        ("local", "mini-short", [DRAFTS], "no vLLM to draft"),
        ("h100x1", "qwen3-8b", [LORA, "lora.alpha=0.5"], "whole number"),
        ("h100x1", "qwen3-8b", [LORA, "student.model=Qwen/Qwen3-30B-A3B"], "experts fused"),
        ("h100x1", "qwen3-8b", [LORA, f"site.runtimes.verl.settings={{{MODEL}.lora.merge: false}}"], "never get"),
        ("h100x1", "qwen3-8b", [COLOCATE, "batch_prompts=128"], "multiple of 6, or give the pool .* 4 GPUs"),
        ("h100x3", "mopd", [COLOCATE], r"pooled GPUs .* \[8, 6, 6\]"),
        ("h100x3", "mopd", ["layout.teachers.caesar_cipher.tensor_parallel=1"], r"teacher GPUs .* \[1, 2\]"),
        ("h100x1", "qwen3-8b", [COLOCATE, "layout.trainer.context_parallel=3"], "32 heads"),
        ("b200x1", "qwen3-8b", ["sampling.context_tokens=40960", "layout.trainer.context_parallel=2"], "Use 40959"),
    ],
)
def test_what_would_fail_on_the_gpus_is_refused(layout, recipe, settings, words):
    with pytest.raises(BadInput, match=words):
        plan_for("verl", layout, recipe, *settings)


def test_a_teacher_that_verl_would_split_between_nodes_is_refused():
    nodes = "layout.nodes=[{trainer_gpus: 8}, {teachers: 2}, {teachers: 2}, {policy_engines: 4}]"
    with pytest.raises(BadInput, match="split a teacher"):
        plan_for("verl", "h100x3", "mopd", nodes, "layout.teachers.caesar_cipher.tensor_parallel=1")


def test_a_workstation_gets_vllm_and_a_ray_of_its_own_on_loopback():
    node = "layout.nodes=[{trainer_gpus: 1, teachers: 1, policy_engines: 1}]"
    plan = one_node("layout.executor=local", node, cores=8, hosts=["127.0.0.1"], ports=range(30_000, 30_700))
    ray = process(plan, "ray-0")
    assert "vllm" in process(plan, "needs").argv[-1]
    assert "VERL_PLATFORM" not in ray.env
    assert ray.env["GLOO_SOCKET_IFNAME"] == "lo"
    assert {"--num-gpus=4", "--num-cpus=64", "--max-worker-port=30649"} <= set(ray.argv)
