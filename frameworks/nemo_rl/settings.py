"""The recipe in NeMo-RL's keys, as changes to its `grpo_math_1B.yaml`.

Its own distillation example is no base for ours: that one drops cut responses and caps them at 2,048 tokens.
"""

import math
from typing import Any

from opd.frameworks.common import raw_settings as raw
from opd.frameworks.common.layouts import warn_of_tensors_across_nodes
from opd.frameworks.common.model_facts import (
    expert_parallel,
    experts_of,
    pin_moe_backend,
    text_config,
    warn_of_padding_that_teachers_lack,
)
from opd.frameworks.common.sections import add_site_sections
from opd.frameworks.nemo_rl import cluster
from opd.frameworks.nemo_rl.places import OUTPUT, PROMPTS, checkpoints
from opd.frameworks.nemo_rl.prompts import agent
from opd.shared.adapter import Launch
from opd.shared.models.shape import Config
from opd.shared.parity import FRAMEWORK, MEASURED, Ledger
from opd.shared.spec.spec import Spec

MEGATRON = "policy.megatron_cfg"
GENERATION = "policy.generation"
DISTILLATION = "on_policy_distillation"
GYM = "env.nemo_gym"
GRADIENT_ERROR = 4e-7
"""The largest that its loss gave against the reference's, on the fixed batch, rounded up. See docs/validation.md."""
_TAKE_LORA = ("llama", "qwen2", "qwen3")
_SCORES_NOTHING = "example_single_tool_call"
"""A server of Gym's that reads nothing of a row and gives any response 1. No reward reaches the loss."""


def _batch(ledger: Ledger, launch: Launch) -> None:
    recipe = ledger.spec.recipe
    ledger.set("student.model", "policy.model_name", launch.models["base"])
    ledger.set("seed", "grpo.seed", recipe.seed)
    ledger.set("updates", "grpo.max_num_steps", recipe.updates)
    ledger.set("batch_prompts", "grpo.num_prompts_per_step", recipe.batch_prompts)
    ledger.set("batch_prompts", "policy.train_global_batch_size", recipe.batch_prompts * recipe.samples_per_prompt)
    if recipe.is_weighted:
        ledger.note("tasks.weight", "the prompt file, whose batches are trained whole", recipe.shares)
    ledger.set("samples_per_prompt", "grpo.num_generations_per_prompt", recipe.samples_per_prompt)
    if recipe.max_policy_lag == 0:
        ledger.refuse("max_policy_lag", "its teachers work in asynchronous training only. Set it to 1.")
    ledger.set("max_policy_lag", "grpo.async_grpo.enabled", True)
    ledger.set("max_policy_lag", "grpo.async_grpo.max_trajectory_age_steps", recipe.max_policy_lag)
    ledger.set("max_policy_lag", "grpo.async_grpo.in_flight_weight_updates", True)
    ledger.deviate(
        "layout.in_flight", "It generates whole batches for a fixed update and awaits their longest response; no cap."
    )


def _loss(ledger: Ledger) -> None:
    ledger.set("loss", "grpo.adv_estimator.name", "opd")
    ledger.set("loss", "loss_fn.reference_policy_kl_penalty", 0.0)  # upstream: 0.01
    ledger.set("loss", "loss_fn.disable_ppo_ratio", True)
    ledger.set("loss", "loss_fn.use_importance_sampling_correction", True)  # asynchronous training demands it
    ledger.expect("loss", "loss_fn.token_level_loss", True)
    ledger.expect("loss", "loss_fn.truncated_importance_sampling_type", None)  # these three would mask
    ledger.expect("loss", "grpo.overlong_filtering", False)
    ledger.expect("loss", "grpo.seq_logprob_error_threshold", None)
    ledger.set("loss", f"{MEGATRON}.freeze_moe_router", False)  # upstream freezes it
    # Upstream sums gradients over micro-batches and ranks in bf16.
    ledger.set("loss", f"{MEGATRON}.distributed_data_parallel_config.grad_reduce_in_fp32", True)
    ledger.expect("loss", "loss_fn.force_on_policy_ratio", False)  # the advantage needs the pass that this would skip
    ledger.note("loss", MEASURED, GRADIENT_ERROR)


def _optimizer(ledger: Ledger) -> None:
    adam, optimizer, scheduler = ledger.spec.recipe.optimizer, f"{MEGATRON}.optimizer", f"{MEGATRON}.scheduler"
    ledger.set("optimizer.lr", f"{optimizer}.lr", adam.lr)
    ledger.set("optimizer.betas", f"{optimizer}.adam_beta1", adam.betas[0])
    ledger.set("optimizer.betas", f"{optimizer}.adam_beta2", adam.betas[1])
    ledger.set("optimizer.eps", f"{optimizer}.adam_eps", adam.eps)
    ledger.set("optimizer.weight_decay", f"{optimizer}.weight_decay", adam.weight_decay)  # upstream: 0.01
    for end in ("start", "end"):
        ledger.expect("optimizer.weight_decay", f"{scheduler}.{end}_weight_decay", adam.weight_decay)
    ledger.set("optimizer.clip_grad_norm", "policy.max_grad_norm", adam.clip_grad_norm)
    ledger.expect("optimizer.clip_grad_norm", f"{optimizer}.clip_grad", adam.clip_grad_norm)
    ledger.expect("optimizer.master_weights", f"{optimizer}.params_dtype", "float32")
    if adam.schedule != "constant":
        ledger.refuse("optimizer.schedule", f"its schedules differ from {adam.schedule}. Use constant.")
    ledger.set("optimizer.schedule", f"{scheduler}.lr_decay_style", "constant")
    ledger.set("optimizer.schedule", f"{optimizer}.min_lr", adam.lr)
    warmup = max(1, adam.warmup_updates)  # it counts from 0; upstream warms up for 13 updates
    ledger.set("optimizer.warmup_updates", f"{scheduler}.lr_warmup_iters", warmup - 1)
    ledger.set("optimizer.warmup_updates", f"{scheduler}.lr_warmup_init", adam.lr / warmup)
    ledger.set("optimizer.schedule", f"{scheduler}.lr_decay_iters", max(warmup, ledger.spec.recipe.updates))


def _sampling(ledger: Ledger, config: Config) -> None:
    sampling, chat = ledger.spec.recipe.sampling, f"{GENERATION}.vllm_cfg.http_server_serving_chat_kwargs"
    ledger.set("sampling.thinking", f"{chat}.default_chat_template_kwargs.enable_thinking", sampling.thinking)
    if not config.get("model_type", "qwen3").startswith("qwen3"):
        # A request leaves the repetition penalty to generation_config.json, where Qwen2.5 has 1.05.
        ledger.set("sampling.temperature", f"{GENERATION}.vllm_kwargs.generation_config", "vllm")
    elif sampling.thinking:  # of another model it would take the whole reply for a thought
        ledger.set("sampling.thinking", f"{chat}.reasoning_parser", "qwen3")
    ledger.set("sampling.temperature", f"{GENERATION}.temperature", sampling.temperature)
    if sampling.temperature != 1:
        ledger.deviate("sampling.temperature", "Teachers score at this temperature too, which changes the objective.")
    if sampling.top_p != 1:
        ledger.refuse("sampling.top_p", "its teachers would score with the same cut-off. Use 1.")
    if sampling.top_k is not None:
        ledger.refuse("sampling.top_k", "NeMo Gym's requests cannot carry it. Use null.")
    ledger.set("sampling.top_p", f"{GENERATION}.top_p", sampling.top_p)
    ledger.set("sampling.top_k", f"{GENERATION}.top_k", None)
    ledger.set("sampling.response_tokens", f"{GENERATION}.max_new_tokens", sampling.response_tokens)
    ledger.set("sampling.context_tokens", "policy.max_total_sequence_length", sampling.context_tokens)
    ledger.expect("sampling.context_tokens", f"{GENERATION}.vllm_cfg.max_model_len", sampling.context_tokens)


def _require_heads(ledger: Ledger, field: str, config: Config, split: int) -> None:
    heads = config.get("num_attention_heads") or split
    groups = config.get("num_key_value_heads") or heads
    if heads % split or (groups % split and split % groups):
        cause = f"Megatron cannot share out {heads} attention heads, in {groups} groups, among {split} GPUs"
        ledger.refuse(field, f"{cause}. Lower it.")


def _splits_sequences(ledger: Ledger, launch: Launch) -> bool:
    """Megatron refuses sequence parallelism without tensor parallelism, and with it demands it of experts."""
    field, trainer = "layout.trainer.sequence_parallel", ledger.spec.layout.trainer
    if trainer.tensor_parallel == 1:
        return False
    if not trainer.sequence_parallel and experts_of(ledger, launch):
        ledger.deviate(field, "It is on, since Megatron trains experts under tensor parallelism only with it.")
        return True
    return trainer.sequence_parallel


def _trainer(ledger: Ledger, launch: Launch, config: Config) -> None:
    spec, trainer = ledger.spec, ledger.spec.layout.trainer
    packed = trainer.tokens_per_gpu * trainer.context_parallel
    ledger.set(FRAMEWORK, f"{MEGATRON}.enabled", True)  # teachers exist for Megatron only
    ledger.set(FRAMEWORK, "policy.dtensor_cfg.enabled", False)
    ledger.set(FRAMEWORK, "policy.optimizer", None)
    ledger.set(FRAMEWORK, "policy.scheduler", None)
    ledger.set(FRAMEWORK, "policy.train_micro_batch_size", 1)
    ledger.set(FRAMEWORK, "policy.logprob_chunk_size", 2048)
    # These three as in upstream's example for this architecture.
    ledger.set(FRAMEWORK, f"{MEGATRON}.apply_rope_fusion", False)
    ledger.set(FRAMEWORK, f"{MEGATRON}.activation_checkpointing", True)
    ledger.set(FRAMEWORK, f"{MEGATRON}.defer_fp32_logits", True)
    for use in ("train", "logprob"):
        ledger.set("layout.trainer.tokens_per_gpu", f"policy.sequence_packing.{use}_mb_tokens", packed)
    ledger.set("layout.trainer.tensor_parallel", f"{MEGATRON}.tensor_model_parallel_size", trainer.tensor_parallel)
    _require_heads(ledger, "layout.trainer.tensor_parallel", config, trainer.tensor_parallel)
    ledger.set("layout.trainer.sequence_parallel", f"{MEGATRON}.sequence_parallel", _splits_sequences(ledger, launch))
    shards = expert_parallel(ledger, launch)
    ledger.set("layout.trainer.expert_parallel", f"{MEGATRON}.expert_model_parallel_size", shards)
    warn_of_tensors_across_nodes(ledger)
    ledger.set("layout.trainer.context_parallel", f"{MEGATRON}.context_parallel_size", trainer.context_parallel)
    teachers = (spec.layout.teacher_engine(task).tensor_parallel for task in spec.recipe.teachers)
    multiple = math.lcm(8, 2 * trainer.context_parallel * trainer.tensor_parallel, *teachers)
    ledger.set("layout.trainer.context_parallel", "policy.make_sequence_length_divisible_by", multiple)
    offload = trainer.cpu_optimizer
    ledger.set("layout.trainer.cpu_optimizer", f"{MEGATRON}.optimizer.optimizer_cpu_offload", offload)
    ledger.set("layout.trainer.cpu_optimizer", f"{MEGATRON}.optimizer.optimizer_offload_fraction", float(offload))


def _lora(ledger: Ledger, config: Config) -> None:
    lora, kind, peft = ledger.spec.recipe.lora, config.get("model_type"), f"{MEGATRON}.peft"
    if lora is None:
        return
    if kind and kind not in _TAKE_LORA:
        ledger.refuse("lora", f"its LoRA is planned for dense Llama, Qwen2 and Qwen3, not {kind}. Set `lora: null`.")
    if not lora.alpha.is_integer():
        ledger.refuse("lora", f"it takes a whole number for alpha, not {lora.alpha}. Round it.")
    ledger.set("lora", f"{peft}.enabled", True)
    ledger.set("lora", f"{peft}.dim", lora.rank)
    ledger.set("lora", f"{peft}.alpha", int(lora.alpha))
    ledger.set("lora", f"{peft}.target_modules", ["linear_qkv", "linear_proj", "linear_fc1", "linear_fc2"])
    ledger.expect("lora", f"{peft}.dropout", 0)
    ledger.set("lora", "policy.sequence_packing.enabled", False)  # as in each of upstream's recipes with this LoRA
    ledger.set("lora", "policy.logprob_batch_size", 1)
    ledger.deviate(
        "lora",
        "Megatron fuses query, key and value, and gate and up, so each group shares one adapter of this rank, with "
        "Xavier's initial values. The policy gets it merged into bf16 weights, which rounds a small change away.",
    )
    ledger.deviate("layout.trainer.tokens_per_gpu", "With a LoRA, samples are not packed: each is a micro-batch.")


def _engines(ledger: Ledger, launch: Launch) -> None:
    layout, recipe, vllm = ledger.spec.layout, ledger.spec.recipe, f"{GENERATION}.vllm_cfg"
    nodes, gpus = cluster.declared(layout, recipe)
    ledger.set("layout.nodes", "cluster.num_nodes", nodes)
    ledger.set("layout.nodes", "cluster.gpus_per_node", gpus)
    ledger.set("layout.nodes", f"{GENERATION}.colocated.enabled", False)
    policy_nodes = sum(bool(node.policy_engines) for node in layout.nodes)
    policy_gpus = layout.role_gpus("policy", recipe) // policy_nodes
    ledger.set("layout.nodes", f"{GENERATION}.colocated.resources.num_nodes", policy_nodes)
    ledger.set("layout.nodes", f"{GENERATION}.colocated.resources.gpus_per_node", policy_gpus)
    ledger.set("layout.policy.tensor_parallel", f"{vllm}.tensor_parallel_size", layout.policy.tensor_parallel)
    ledger.set("layout.policy.memory_fraction", f"{vllm}.gpu_memory_utilization", layout.policy.memory_fraction)
    ledger.set(FRAMEWORK, f"{vllm}.async_engine", True)
    ledger.set(FRAMEWORK, f"{vllm}.expose_http_server", True)
    # On Blackwell vLLM would pick a backend that rearranges the experts, and the weight sync would fail.
    pin_moe_backend(ledger, launch, f"{GENERATION}.vllm_kwargs.moe_backend", "base")


def _teacher(ledger: Ledger, launch: Launch, task: str) -> list[tuple[str, str, Any]]:
    """The field, the key and the value of each of one teacher's settings."""
    layout, name = ledger.spec.layout, f"teacher-{task}"
    gpus, split = cluster.teacher_gpus(layout, ledger.spec.recipe, task), layout.teacher_engine(task).tensor_parallel
    field = "layout.teachers" if task in layout.teachers else "layout.teacher.tensor_parallel"
    _require_heads(ledger, field, text_config(ledger.spec, launch, name), split)
    # Tensor parallelism leaves the experts whole, and at the default of 1 every GPU would hold them all.
    experts = experts_of(ledger, launch, name)
    shards = math.gcd(gpus[0], layout.trainer.expert_parallel if experts is None else experts or 1)
    return [
        ("layout.nodes", "num_nodes", len(gpus)),
        ("layout.nodes", "gpus_per_node", gpus[0]),
        ("layout.teacher.tensor_parallel", "tensor_model_parallel_size", split),
        (FRAMEWORK, "megatron_cfg_overrides.sequence_parallel", split > 1),  # else it takes the trainer's
        (FRAMEWORK, "expert_model_parallel_size", shards),
        (FRAMEWORK, "micro_batch_size", 1),
    ]


def _teachers(ledger: Ledger, launch: Launch) -> None:
    recipe, layout = ledger.spec.recipe, ledger.spec.layout
    ledger.set("tasks", f"{DISTILLATION}.enabled", True)
    for task in recipe.teachers:
        model = launch.models[f"teacher-{task}"]
        ledger.set("tasks", f"{DISTILLATION}.teacher_model_by_agent_name.{agent(task)}", model)
    ledger.set("tasks", f"{DISTILLATION}.strict_agent_name_match", True)  # no fallback teacher
    # A teacher that two tasks share would give up a node, and the trainer would take it.
    ledger.set("tasks", f"{DISTILLATION}.deduplicate_shared_teacher_checkpoints", False)
    ledger.expect("tasks", "checkpointing.pretrained_checkpoint", None)  # teachers would load it in place of their own
    ledger.set("layout.nodes", f"{DISTILLATION}.non_colocated_teachers.enabled", True)
    each = {task: _teacher(ledger, launch, task) for task in recipe.teachers}
    usual = next(iter(each.values()))
    # An override resets what it leaves out, so each is whole.
    overrides = {f"teacher_overrides.{agent(task)}": own for task, own in each.items() if own != usual}
    for section, own in {"default_teacher_cfg": usual, **overrides}.items():
        for field, key, value in own:
            ledger.set(field, f"{DISTILLATION}.non_colocated_teachers.{section}.{key}", value)
    if layout.teachers:
        ledger.note("layout.teachers", "an entry of teacher_overrides for each that differs from the first")
    ledger.deviate(
        "layout.teacher.memory_fraction",
        "Teachers are Megatron workers, not servers: they have no memory cap or metrics, and cannot be probed.",
    )


def _data(ledger: Ledger, launch: Launch) -> None:
    """Teachers are chosen by the Gym agent that ran a prompt, so each task gets an agent of its own."""
    ledger.set("data", "data.shuffle", False)
    ledger.set("data", "data.train.dataset_name", "NemoGymDataset")
    ledger.set("data", "data.train.data_path", str(launch.folder / PROMPTS))
    ledger.set("data", "data.train.split_validation_size", 0.0)
    ledger.set("data", "data.default.env_name", "nemo_gym")
    ledger.set("data", "data.default.processor", "nemo_gym_data_processor")
    ledger.set("data", "data.default.prompt_file", None)
    ledger.set("data", "grpo.val_period", 0)
    ledger.set("data", "grpo.max_val_samples", None)
    ledger.set(FRAMEWORK, "env.should_use_nemo_gym", True)
    ledger.set(FRAMEWORK, "env.should_log_nemo_gym_responses", False)  # true turns the record of trained samples off
    model_config = "responses_api_models/vllm_model/configs/vllm_model_for_training.yaml"
    ledger.set(FRAMEWORK, f"{GYM}.config_paths", [model_config])
    ledger.set(FRAMEWORK, f"{GYM}.skip_venv_if_present", True)
    recipe = ledger.spec.recipe
    scorers = {task: _SCORES_NOTHING if recipe.tasks[task].is_own else "reasoning_gym" for task in recipe.teachers}
    for scorer in dict.fromkeys(scorers.values()):
        resources = {"entrypoint": "app.py", "domain": "knowledge"}
        ledger.set(FRAMEWORK, f"{GYM}.{scorer}.resources_servers.{scorer}", resources)
    for task, scorer in scorers.items():
        server = {
            "entrypoint": "app.py",
            "resources_server": {"type": "resources_servers", "name": scorer},
            "model_server": {"type": "responses_api_models", "name": "policy_model"},
            "max_steps": 1,  # after a response that ends within its thought, it would ask for another
        }
        ledger.set(FRAMEWORK, f"{GYM}.{agent(task)}.responses_api_agents.simple_agent", server)


def _files(ledger: Ledger, launch: Launch) -> None:
    recipe = ledger.spec.recipe
    ledger.set("checkpoint_every", "checkpointing.save_period", recipe.checkpoint_every)
    ledger.set("checkpoint_every", "checkpointing.keep_top_k", len(recipe.checkpoints))  # upstream deletes all but 3
    if ledger.spec.layout.save_optimizer:
        ledger.expect("checkpoint_every", "checkpointing.save_optimizer", True)  # or a resume would restart Adam
    else:
        ledger.set("layout.save_optimizer", "checkpointing.save_optimizer", False)
        ledger.deviate(
            "layout.save_optimizer", "A resumed attempt starts Adam and any warm-up afresh, from the bf16 weights."
        )
    ledger.set(FRAMEWORK, "checkpointing.metric_name", None)
    ledger.set(FRAMEWORK, "checkpointing.checkpoint_dir", str(checkpoints(launch.run)))  # it resumes from the newest
    ledger.set(FRAMEWORK, "logger.log_dir", str(launch.folder / OUTPUT))
    ledger.set(FRAMEWORK, "logger.tensorboard_enabled", True)  # the only local record of the reverse KL
    ledger.set(FRAMEWORK, "logger.monitor_gpus", False)  # it needs Ray's dashboard


def _rules(ledger: Ledger) -> list[raw.Rule]:
    return [
        raw.read_by_us("logger.log_dir logger.tensorboard_enabled", "its TensorBoard events"),
        raw.read_by_us("env.should_log_nemo_gym_responses env.should_use_nemo_gym", "its trained samples"),
        raw.read_by_us("checkpointing.checkpoint_dir", "its checkpoints"),
        raw.read_by_us("checkpointing.enabled", "its checkpoints", raw.is_off),
        raw.set_by_recipe("checkpointing.save_period", "checkpoint_every"),
        raw.set_by_recipe("grpo.max_num_steps", "updates"),
        raw.keeps_too_few("checkpointing.keep_top_k", ledger),
        raw.Rule(
            "checkpointing.pretrained_checkpoint checkpointing.pretrained_checkpoint.*",
            "the teachers would load it in place of their own weights. Give it as student.model.",
        ),
        raw.unpinned_experts(f"{GENERATION}.vllm_kwargs.moe_backend"),
        raw.lora(f"{MEGATRON}.peft.enabled"),
    ]


def account(spec: Spec, launch: Launch) -> Ledger:
    ledger = Ledger(spec)
    config = text_config(ledger.spec, launch)
    _batch(ledger, launch)
    _loss(ledger)
    _optimizer(ledger)
    _sampling(ledger, config)
    _trainer(ledger, launch, config)
    _lora(ledger, config)
    _engines(ledger, launch)
    _teachers(ledger, launch)
    warn_of_padding_that_teachers_lack(ledger, launch)
    _data(ledger, launch)
    _files(ledger, launch)
    add_site_sections(ledger, _rules(ledger), for_vllm="vllm_kwargs")
    return ledger
