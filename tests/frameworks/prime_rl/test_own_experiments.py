"""Plans for a user's own prompts, models and machines. test_upstream.py shows them to Prime-RL's code."""

import json
import shutil

import pytest

from opd.frameworks.prime_rl.adapter import PrimeRL
from opd.frameworks.prime_rl.prompts import write_prompts
from opd.shared.errors import BadInput
from opd.shared.files import read_log
from opd.shared.parity import standing, unaccounted
from support.chats import STUDENTS, chat, frozen_run, own_recipe
from support.hub import CONFIGS
from support.plans import launch_for, plan_for, process, spec_for

SITE = "site.runtimes.prime-rl.settings"
OWN_TEACHER = "layout.teachers={caesar_cipher: {tensor_parallel: 1, memory_fraction: 0.6}}"


def config(plan, name):
    return json.loads(plan.files[f"configs/{name}.json"])


def on_one_node(*settings, **launch):
    return plan_for("prime-rl", "h100x1", "qwen3-8b", *settings, **launch)


@pytest.mark.slow
def test_a_whole_chat_reaches_the_task_server_and_the_weights_are_declared(tmp_path):
    spec = spec_for("prime-rl", "b200x2", own_recipe(tmp_path), "updates=1", "batch_prompts=8")
    write_prompts(frozen_run(spec, tmp_path / "run"), tmp_path / "prompts", 0)
    support, sums = (list(read_log(tmp_path / "prompts" / f"{task}.jsonl")) for task in ("support", "sums"))
    assert len(support) == 3 * len(sums)
    assert all(row["prompt"] in map(chat, range(200)) for row in support)
    plan = PrimeRL().plan(spec, launch_for(spec))
    assert [each["ratio"] for each in config(plan, "orchestrator")["train"]["source"]] == [6, 2]
    assert standing(plan, "tasks.weight") == "differs"


@pytest.mark.parametrize("student", STUDENTS)
def test_only_a_model_on_transformers_code_is_held_to_flash_attention_2(student):
    plan = on_one_node(f"student.model={student}")
    assert config(plan, "trainer")["model"].get("attn") == ("flash_attention_2" if "2.5" in student else None)
    assert ("vllm_extra" in config(plan, "policy-0")) == ("A3B" in student)
    assert not unaccounted(plan)


def test_each_teacher_has_its_own_size():
    plan = plan_for("prime-rl", "h100x3", "mopd", OWN_TEACHER)
    usual = spec_for("prime-rl", "h100x3").layout.teacher
    sizes = {"caesar_cipher": (1, 0.6), "simple_geometry": (usual.tensor_parallel, usual.memory_fraction)}
    for task, size in sizes.items():
        own = config(plan, f"teacher-{task}-0")
        assert (own["parallel"]["tp"], own["gpu_memory_utilization"]) == size
        assert (len(process(plan, f"teacher-{task}-0").gpus), own["model"]["enforce_eager"]) == (size[0], True)
    assert not unaccounted(plan)


def test_a_teacher_whose_positions_the_context_fills_may_write_its_one_token(tmp_path):
    teacher = shutil.copytree(CONFIGS / "Qwen/Qwen3-32B", tmp_path / "teacher") / "config.json"
    teacher.write_text(json.dumps(json.loads(teacher.read_text()) | {"max_position_embeddings": 9216}))
    plan = on_one_node(f"tasks.caesar_cipher.teacher.model={teacher.parent}")
    assert [each.role for each in plan.processes if "VLLM_ALLOW_LONG_MAX_MODEL_LEN" in each.env] == ["teacher"]


def test_on_a_workstation_it_keeps_to_the_ports_that_it_is_given():
    ports = range(30_000, 30_031)
    plan = on_one_node("layout.executor=local", ports=ports, hosts=["127.0.0.1"])
    used = [port for each in plan.processes for port in each.ports]
    assert len(used) == len(set(used))
    assert set(used) <= set(ports)


def test_a_lora_is_synced_through_files_and_merged_for_export(tmp_path):
    spec = spec_for("prime-rl", "h100x1", "qwen3-8b", "lora={rank: 24}")
    launch, step = launch_for(spec, tmp_path), tmp_path / "prime-rl" / "weights" / "step_10"
    plan = PrimeRL().plan(spec, launch)
    for program in ("trainer", "orchestrator", "policy-0"):
        assert config(plan, program)["weight_broadcast"] == {"type": "filesystem"}
    assert config(plan, "policy-0")["max_lora_rank"] == 32
    assert "enable_lora" not in config(plan, "teacher-caesar_cipher-0")
    step.mkdir(parents=True)
    (step / "STABLE").touch()
    (merging,) = PrimeRL().export(spec, launch, 10, tmp_path / "out").processes
    assert (merging.argv[-2:], merging.gpus) == ([str(step), str(tmp_path / "out")], ())


def test_the_policy_alone_drafts_with_the_mtp_head():
    plan = plan_for("prime-rl", "h100x3", "mopd", "layout.speculative_tokens=2")
    drafting = {"method": "mtp", "num_speculative_tokens": 2}
    assert config(plan, "policy-0")["vllm_extra"]["speculative_config"] == drafting
    assert "speculative_config" not in config(plan, "teacher-caesar_cipher-0")["vllm_extra"]


def test_weights_alone_count_as_saved_but_are_never_resumed_from(tmp_path):
    spec = spec_for("prime-rl", "h100x1", "qwen3-8b", "layout.save_optimizer=false")
    launch = launch_for(spec, tmp_path)
    launch.run.write_spec(spec, [])
    assert config(PrimeRL().plan(spec, launch), "trainer")["ckpt"]["weights_only"] is True
    (tmp_path / "prime-rl" / "weights" / "step_10").mkdir(parents=True)
    (tmp_path / "prime-rl" / "weights" / "step_10" / "STABLE").touch()
    assert PrimeRL().resume_point(launch.run) == 10
    with pytest.raises(BadInput, match="cannot resume"):
        PrimeRL().plan(spec, launch_for(spec, tmp_path, finished=10))


@pytest.mark.parametrize(
    ("layout", "recipe", "settings", "words"),
    [
        ("h100x1", "qwen3-8b", ["layout.speculative_tokens=2"], "no MTP head"),
        ("h100x1", "qwen3-8b", ["lora={rank: 1024}"], "up to 512"),
        ("h100x1", "qwen3-8b", [f"{SITE}={{trainer.model.lora.rank: 8}}"], "recipe's `lora`"),
        ("h100x3", "qwen3-8b", ["student.model=Qwen/Qwen2.5-7B"], "not qwen2. Set it to 1"),
        ("h100x3", "mopd", ["lora={rank: 8}"], "dense Llama"),
        ("h100x3", "mopd", [OWN_TEACHER, f"{SITE}={{teacher.parallel.tp: 4}}"], "in layout.teachers"),
    ],
)
def test_what_it_cannot_do_is_refused(layout, recipe, settings, words):
    with pytest.raises(BadInput, match=words):
        plan_for("prime-rl", layout, recipe, *settings)
