"""On every framework, what a recipe, a layout or a site asks for is done, declared or refused."""

import json

import pytest

from opd.frameworks.registry import CLUSTER_FRAMEWORKS
from opd.shared.engines.known_flags import known_flags
from opd.shared.errors import BadInput
from opd.shared.parity import standing
from opd.shared.run_folder import RunFolder
from support.plans import launch_for, plan_for, process, spec_for
from support.slime_family import QWEN_8B, QWEN_30B, model_folder

TEACHER = "distillation.teacher_models.task_caesar_cipher.inference"
ROLLOUT = "actor_rollout_ref.rollout"
EXPERTS = "layout.trainer.expert_parallel"


def raw(framework, settings):
    return f"site.runtimes.{framework}.settings={{{settings}}}"


def planned(framework, *settings, layout="h100x4", **launch):
    return plan_for(framework, layout, "mopd", *settings, **launch)


def values(plan, ending):
    return [each.value for each in plan.settings if each.key.endswith(ending)]


def all_of(folder, config):
    """Student and teachers alike."""
    return dict.fromkeys(launch_for(spec_for("verl", "h100x4")).models, model_folder(folder, config))


@pytest.mark.parametrize(("framework", "key"), [("prime-rl", "model.ep"), ("nemo-rl", "expert_model_parallel_size")])
def test_a_dense_student_gets_no_expert_parallelism(framework, key, tmp_path):
    plan = planned(framework, models=all_of(tmp_path, QWEN_8B))
    assert (set(values(plan, key)), standing(plan, EXPERTS)) == ({1}, "differs")
    plan = planned(framework, models=all_of(tmp_path, QWEN_30B))
    assert (set(values(plan, key)), standing(plan, EXPERTS)) == ({8}, "same")
    with pytest.raises(BadInput, match="divide the student's 60 experts"):
        planned(framework, models=all_of(tmp_path, QWEN_30B | {"num_experts": 60}))


def test_a_student_on_the_hub_is_read_from_the_cache_or_declared_unknown(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    settings = ("student.model=org/dense", f"student.revision={'a' * 40}")
    assert standing(planned("prime-rl", *settings), EXPERTS) == "differs"
    model_folder(tmp_path / "models--org--dense" / "snapshots" / ("a" * 40), QWEN_8B)
    assert values(planned("prime-rl", *settings), "model.ep") == [1]


def test_prime_rl_shares_experts_in_multiples_of_its_context_parallelism():
    with pytest.raises(BadInput, match="multiple of context_parallel"):
        planned("prime-rl", "layout.trainer.expert_parallel=2", "layout.trainer.context_parallel=4")


@pytest.mark.parametrize("loggers", ["[console, wandb]", "wandb", "\"['wandb']\""])
def test_the_sites_loggers_are_added_to_verls(loggers):
    plan = planned("verl", raw("verl", f"trainer: {{logger: {loggers}}}"))
    assert "trainer.logger=['console','file','wandb']" in process(plan, "driver").argv
    assert plan.deviations == planned("verl").deviations


@pytest.mark.parametrize(
    ("framework", "settings", "words"),
    [
        ("verl", f"{ROLLOUT}.disable_log_stats: true", "counters"),
        ("verl", "+ray_kwargs.ray_init.runtime_env.env_vars.VERL_FILE_LOGGER_PATH: /a", "metrics"),
        ("verl", "trainer.v1.sampler.custom_sampler.path: null", "samples"),
        ("verl", "trainer.v1.sampler: null", "cannot both be set"),
        ("verl", "trainer.logger.0: wandb", "cannot both be set"),
        ("verl", "trainer.default_local_dir: /a", "checkpoints"),
        ("verl", "trainer.save_freq: -1", "checkpoint_every"),
        ("verl", "trainer.max_actor_ckpt_to_keep: 1", "all 2 checkpoints"),
        ("verl", "actor_rollout_ref.actor.checkpoint.save_contents: [hf_model]", "weights in each save"),
        ("verl", f"{TEACHER}.load_format: dummy", "random weights"),
        ("verl", f"{TEACHER}.engine_kwargs.vllm.load-format: DUMMY", "random weights"),
        ("verl", "actor_rollout_ref.model.lora_rank: 8", "base's weights alone"),
        ("verl", f"{ROLLOUT}.temperature: 0.6", "teachers at 1"),
        ("verl", f"{ROLLOUT}.engine_kwargs.vllm.moe_backend: auto", "weight sync"),
        ("verl", f"{TEACHER}.engine_kwargs.vllm.enable_prompt_logprobs: true", "no flag --enable-prompt-logprobs"),
        ("verl", f"{TEACHER}.gpu_memory_utilization: 0.95", "headroom"),
        ("verl", f"{TEACHER}.max_num_batched_tokens: 32768", "32,768 tokens at once take 45.5 GiB"),
        ("prime-rl", "trainer.file_monitor: null", "metrics"),
        ("prime-rl", "orchestrator.file_monitor.filename: a.jsonl", "metrics"),
        ("prime-rl", "orchestrator.output_dir: /a", "samples"),
        ("prime-rl", "trainer.ckpt.weights: null", "checkpoints"),
        ("prime-rl", "trainer.ckpt.keep_last: 1", "all 2 checkpoints"),
        ("prime-rl", "teacher.model.name: /a", "its own"),
        ("prime-rl", "teacher.vllm_extra: {load_format: dummy}", "random weights"),
        ("prime-rl", "orchestrator.train.source.0.sampling.temperature: 0.6", "teachers at 1"),
        ("prime-rl", "policy.vllm_extra.max_num_seq: 8", "Did you mean max-num-seqs"),
        ("prime-rl", "teacher.gpu_memory_utilization: 0.9", "headroom"),
        ("nemo-rl", "logger.tensorboard_enabled: false", "TensorBoard"),
        ("nemo-rl", "logger.log_dir: /a", "TensorBoard"),
        ("nemo-rl", "env.should_log_nemo_gym_responses: true", "samples"),
        ("nemo-rl", "checkpointing.enabled: false", "checkpoints"),
        ("nemo-rl", "checkpointing.pretrained_checkpoint.path: /a", "teachers would load it"),
        ("nemo-rl", "policy.generation.vllm_kwargs.enable_prompt_logprobs: true", "no flag"),
        *(
            (framework, settings, words)
            for framework in ("miles", "slime")
            for settings, words in [
                ("opd-type: megatron, opd-teacher-load: /a", "without --offload-train"),
                ("opd_type: megatron, offload-train: false", "without --offload-train"),
                ("save-hf: null", "checkpoints"),
                ("custom-rollout-log-function-path: my.log", "metrics"),
                ("rollout_temperature: 0.8", "teachers at 1"),
                ("sglang-moe-runner-backend: auto", "weight sync"),
                ("sglang-enable-prompt-logprobs: true", "sglang has no flag"),
            ]
        ),
    ],
)
def test_a_raw_setting_that_would_lose_or_falsify_a_record_is_refused(framework, settings, words):
    with pytest.raises(BadInput, match=words):
        planned(framework, raw(framework, settings))


@pytest.mark.parametrize(
    ("framework", "settings"),
    [
        ("verl", f"trainer.save_freq: 10, trainer.max_actor_ckpt_to_keep: 2, {ROLLOUT}.load_format: dummy"),
        ("verl", f"distillation: {{}}, {ROLLOUT}.engine_kwargs.vllm.compilation_config.mode: 0"),
        ("verl", f"{ROLLOUT}.engine_kwargs.vllm.swap_space: null"),
        ("slime", "sglang-release-hicache: true, sglang-enable-fp32-moe-router: true"),
        ("prime-rl", "trainer.wandb.project: a, policy.vllm_extra.max_num_seqs: 64"),
        ("nemo-rl", "logger.wandb_enabled: true, checkpointing.enabled: true"),
        ("miles", "use-wandb: true, sglang-router-policy: random, sglang-dp: 1, rollout-temperature: 1"),
    ],
)
def test_a_harmless_raw_setting_is_passed_on(framework, settings):
    assert planned(framework, raw(framework, settings)).deviations == planned(framework).deviations


@pytest.mark.parametrize(
    ("framework", "settings", "field"),
    [
        ("miles", "lora-rank: 8", "student.model"),
        ("nemo-rl", "policy.megatron_cfg.peft.enabled: true", "student.model"),
        ("slime", "opd-type: megatron, offload-train: true", "tasks"),
        ("slime", "no-save-optim: true", "checkpoint_every"),
        ("reference", "lr: 1", "framework"),
    ],
)
def test_a_raw_setting_that_changes_the_experiment_is_declared(framework, settings, field):
    assert standing(planned(framework), field) != "differs"
    assert standing(planned(framework, raw(framework, settings)), field) == "differs"


def test_a_control_experiment_may_have_a_random_teacher():
    plan = planned("verl", "check_teachers=false", raw("verl", f"{TEACHER}.load_format: dummy"))
    assert standing(plan, "tasks") == "differs"


@pytest.mark.parametrize(
    ("framework", "variable"),
    [("verl", "env.VERL_FILE_LOGGER_PATH=/a"), ("slime", "runtimes.slime.env.RAY_DEDUP_LOGS=1")],
)
def test_a_variable_that_would_lose_the_log_is_refused(framework, variable):
    with pytest.raises(BadInput, match="would not find them"):
        planned(framework, f"site.{variable}")


@pytest.mark.parametrize("framework", ["verl", "miles", "slime", "prime-rl", "tinker", "fireworks"])
def test_a_temperature_that_the_teacher_does_not_apply_is_refused(framework):
    layout = "h100x4" if framework in CLUSTER_FRAMEWORKS else "serverless"
    with pytest.raises(BadInput, match=r"sampling\.temperature.*Use 1"):
        planned(framework, "sampling.temperature=0.7", layout=layout)


@pytest.mark.parametrize("framework", ["nemo-rl", "reference"])
def test_a_temperature_is_declared_where_student_and_teacher_are_scored_alike(framework):
    assert standing(planned(framework, "sampling.temperature=0.7"), "sampling.temperature") == "differs"


@pytest.mark.parametrize("framework", ["verl", "prime-rl"])
def test_the_moe_back_end_is_named_for_models_that_have_experts(framework, tmp_path):
    named = values(planned(framework, layout="b200x2"), "moe_backend")
    assert (set(named), len(named) > 1) == ({"triton"}, True)
    for config in (QWEN_8B, QWEN_30B | {"quantization_config": {"quant_method": "modelopt"}}):
        assert values(planned(framework, models=all_of(tmp_path, config)), "moe_backend") == []


@pytest.mark.parametrize("framework", ["verl", "prime-rl", "miles", "slime"])
def test_a_teacher_needs_headroom_for_its_log_probabilities(framework):
    assert planned(framework).warnings == []
    with pytest.raises(BadInput, match=r"1\.6 GiB of headroom.*Lower it to 0\.8"):
        planned(framework, "layout.teacher.memory_fraction=0.98")
    (warning,) = planned(framework, "layout.teacher.memory_fraction=0.9", layout="b200x2").warnings
    assert "may run out of memory" in warning


@pytest.mark.parametrize("frameworks", ["verl", "verl,miles"])
def test_a_warning_is_printed(call, frameworks):
    result = call("plan", frameworks, "b200x2", "--set", "layout.teacher.memory_fraction=0.9").succeeded()
    assert "may run out of memory" in result.out


@pytest.mark.parametrize("framework", ["verl", "miles", "slime", "nemo-rl"])
def test_rays_sockets_must_fit_in_the_scratch_folder(framework):
    assert planned(framework, f"site.scratch_dir=/{'s' * 25}").processes
    for name in ("s" * 26, "s" * 98, "é" * 13):
        with pytest.raises(BadInput, match=r"too long for Ray's sockets.*up to 26"):
            planned(framework, f"site.scratch_dir=/{name}")


def test_tensor_parallelism_across_nodes_is_warned_of():
    nodes = "layout.nodes=[{trainer_gpus: 1}, {trainer_gpus: 1}, {teachers: 2, policy_engines: 2}]"
    sizes = "layout.trainer={expert_parallel: 2, context_parallel: 1, tokens_per_gpu: 32768}"
    (warning,) = planned("miles", nodes, sizes, layout="h100x3").warnings
    assert "spans nodes" in warning


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_the_benchmarks_flags_are_judged_when_the_plan_is_made(call, engine):
    plan = ("plan", "verl", "h100x3", "--set")
    call(*plan, raw(engine, "load-format: dummy")).refused("random weights")
    call(*plan, raw(engine, "enable-prompt-logprobs: true")).refused("no flag", "other_flags")
    other = f"site.runtimes.{engine}.other_flags=[enable-prompt-logprobs]"
    call(*plan, raw(engine, "enable-prompt-logprobs: true"), "--set", other).succeeded()


def test_our_own_flags_are_listed():
    teacher = next(each for each in planned("slime").processes if each.teaches)
    assert {word[2:] for word in teacher.argv if word.startswith("--")} <= known_flags("sglang")
    assert {"moe-backend", "disable-custom-all-reduce", "language-model-only"} <= known_flags("vllm")


def test_a_stored_run_whose_spec_is_now_refused_still_has_a_status(call, tmp_path):
    settings = ("sampling.temperature=0.7", f"site.scratch_dir=/{'s' * 98}", raw("verl", "trainer.save_freq: 3"))
    RunFolder(tmp_path / "run").write_spec(spec_for("verl", "h100x3", "mopd-hosted", *settings), [])
    assert json.loads(call("status", "run", "--json").succeeded().out)
