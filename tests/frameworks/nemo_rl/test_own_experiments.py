"""Plans for a user's own prompts, models and machines. test_upstream.py shows them to NeMo-RL's code."""

from collections import Counter

import pytest
import yaml

from opd.frameworks.nemo_rl.adapter import NemoRL
from opd.frameworks.nemo_rl.hooks import gpus
from opd.frameworks.nemo_rl.prompts import write_prompts
from opd.shared.errors import BadInput
from opd.shared.files import read_log
from opd.shared.parity import standing, unaccounted
from support.chats import STUDENTS, frozen_run, own_recipe
from support.plans import launch_for, plan_for, process, spec_for


def on_one_node(*settings):
    return plan_for("nemo-rl", "h100x1", "qwen3-8b", *settings)


def config(plan):
    return yaml.safe_load(plan.files["config.yaml"])


@pytest.mark.slow
def test_every_batch_of_the_prompt_file_holds_the_weights(tmp_path):
    spec = spec_for("nemo-rl", "b200x4", own_recipe(tmp_path), "updates=1", "batch_prompts=8")
    write_prompts(frozen_run(spec, tmp_path / "run"), tmp_path / "rows.jsonl", tmp_path)
    tasks = [row["agent_ref"]["task"] for row in read_log(tmp_path / "rows.jsonl")]
    assert len(tasks) > 8
    assert all(Counter(tasks[at : at + 8]) == {"support": 6, "sums": 2} for at in range(0, len(tasks), 8))
    plan = NemoRL().plan(spec, launch_for(spec))
    assert standing(plan, "tasks.weight") == "same"
    assert "reasoning_gym" not in plan.files["config.yaml"]


@pytest.mark.parametrize("student", STUDENTS)
def test_a_student_gets_only_the_engine_settings_of_its_kind(student):
    plan = on_one_node(f"student.model={student}", "site.runtimes.nemo-rl.image=/nemo.sqsh")
    generation = config(plan)["policy"]["generation"]
    keywords, is_qwen3 = generation.get("vllm_kwargs", {}), "Qwen3" in student
    assert ("reasoning_parser" in generation["vllm_cfg"]["http_server_serving_chat_kwargs"]) == is_qwen3
    assert ("moe_backend" in keywords) == ("A3B" in student)
    assert keywords.get("generation_config") == (None if is_qwen3 else "vllm")
    assert not unaccounted(plan)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (["layout.trainer.tensor_parallel=1"], False),
        (["layout.trainer.sequence_parallel=false"], False),
        (["layout.trainer.sequence_parallel=false", "student.model=Qwen/Qwen3-30B-A3B"], True),
    ],
)
def test_sequence_parallelism_is_what_megatron_allows(settings, expected):
    assert config(on_one_node(*settings))["policy"]["megatron_cfg"]["sequence_parallel"] is expected


def test_a_teacher_of_another_size_keeps_its_whole_node():
    plan = plan_for("nemo-rl", "h100x4", "mopd", "layout.teachers={simple_geometry: {tensor_parallel: 4}}")
    teachers = config(plan)["on_policy_distillation"]["non_colocated_teachers"]
    own = teachers["default_teacher_cfg"] | {"tensor_model_parallel_size": 4}
    assert (teachers["teacher_overrides"], own["gpus_per_node"]) == ({"simple_geometry_agent": own}, 8)


def test_off_slurm_ray_starts_only_on_the_machines_first_gpus():
    assert "gpus" not in process(on_one_node(), "ray-0").after
    plan = on_one_node("layout.executor=local")
    assert "gpus" in process(plan, "ray-0").after
    assert process(plan, "gpus").gpus == process(plan, "ray-0").gpus
    gpus.main("0,1,2")
    with pytest.raises(SystemExit, match="CUDA_VISIBLE_DEVICES=0,1,2,"):
        gpus.main("4,5,6")


def test_a_lora_is_exported_with_the_converted_base(tmp_path):
    spec = spec_for("nemo-rl", "h100x1", "qwen3-8b", "lora={rank: 8}")
    launch = launch_for(spec, tmp_path)
    assert standing(NemoRL().plan(spec, launch), "lora") == "differs"
    (tmp_path / "nemo-rl" / "checkpoints" / "step_10").mkdir(parents=True)
    (converter,) = NemoRL().export(spec, launch, 10, tmp_path / "out").processes
    base = converter.argv[converter.argv.index("--base-ckpt") + 1]
    assert base == f"{tmp_path}/nemo-rl/converted/model__models_base/iter_0000000"


def test_a_resume_without_the_optimizer_is_declared():
    plan = on_one_node("layout.save_optimizer=false")
    assert config(plan)["checkpointing"]["save_optimizer"] is False
    assert standing(plan, "layout.save_optimizer") == "differs"


@pytest.mark.parametrize(
    ("layout", "settings", "words"),
    [
        ("h100x1", ["lora={rank: 8, alpha: 0.5}"], "whole number"),
        ("h100x1", ["lora={rank: 8}", "student.model=Qwen/Qwen3-30B-A3B"], "dense Llama"),
        ("h100x4", ["lora={rank: 8}"], "not packed.*\nUse layout h100x1"),
        ("h100x2", [], "whole nodes.*\nUse layout h100x1 or h100x4"),
        (
            "h100x1",
            ["layout.teacher.tensor_parallel=3", "layout.nodes=[{trainer_gpus: 2, teachers: 1, policy_engines: 1}]"],
            "64 attention heads",
        ),
        (
            "h100x1",
            ["layout.teacher.tensor_parallel=4", "layout.nodes=[{trainer_gpus: 2, teachers: 1, policy_engines: 1}]"],
            "together, 3",
        ),
    ],
)
def test_what_it_cannot_do_is_refused(layout, settings, words):
    with pytest.raises(BadInput, match=words):
        plan_for("nemo-rl", layout, "qwen3-8b", *settings)
