"""The recipe and the layout as verl's keys."""

import math
from collections import Counter

from opd.frameworks.common.layouts import gpus_by_node
from opd.frameworks.common.model_facts import pin_moe_backend
from opd.frameworks.common.raw_settings import TEACHERS_SCORE_AT_1
from opd.frameworks.common.staging import hook
from opd.frameworks.verl.checkpoints import saved_folder, saves_folder
from opd.shared.adapter import Launch
from opd.shared.errors import BadInput
from opd.shared.parity import FRAMEWORK, MEASURED, Ledger
from opd.shared.spec.layout import Layout, Role
from opd.shared.spec.recipe import Recipe

PROMPTS = "prompts.jsonl"
GRADIENT_ERROR = 1e-6
"""The most that the tests allow between verl's gradient and the reference's, on-policy and off."""
_MODEL, _ACTOR, _ROLLOUT = (f"actor_rollout_ref.{part}" for part in ("model", "actor", "rollout"))
_OPTIM, _FSDP = f"{_ACTOR}.optim", f"{_ACTOR}.fsdp_config"
_ASYNC, _SAMPLER = "trainer.v1.separate_async", "trainer.v1.sampler"
_LOSS, _CORRECTION = "distillation.distillation_loss", "algorithm.rollout_correction"
_FUSED = f"{_MODEL}.use_fused_kernels"


def obstacle(layout: Layout, recipe: Recipe) -> str | None:
    roles: tuple[Role, ...] = ("trainer", "policy", "teacher")
    for role in roles:
        if len(set(gpus_by_node(layout, recipe, role))) > 1:
            return f"It needs the same number of {role} GPUs on every node that has any."
    trainer = layout.trainer
    if layout.trainer_gpus % trainer.context_parallel:
        return f"trainer.context_parallel ({trainer.context_parallel}) must divide the trainer's GPUs."
    if trainer.tokens_per_gpu * trainer.context_parallel < recipe.sampling.context_tokens:
        return (
            f"trainer.tokens_per_gpu x context_parallel is below the context of {recipe.sampling.context_tokens}, "
            "so the first long sample would end the run."
        )
    return None


def _refusals(ledger: Ledger) -> None:
    recipe = ledger.spec.recipe
    for task, teacher in recipe.teachers.items():
        if teacher.url:
            ledger.refuse(f"tasks.{task}.teacher", "verl starts its teachers itself. Give a model in place of the url.")
    if recipe.optimizer.schedule != "constant":
        ledger.refuse("optimizer.schedule", f"verl's FSDP trainer has no {recipe.optimizer.schedule}. Use constant.")


def _batches(ledger: Ledger, launch: Launch) -> None:
    recipe = ledger.spec.recipe
    ledger.set("seed", f"{_ROLLOUT}.seed", recipe.seed)
    ledger.set("student.model", f"{_MODEL}.path", launch.models["base"])
    ledger.set("updates", "trainer.total_training_steps", recipe.updates)
    ledger.set("batch_prompts", "data.train_batch_size", recipe.batch_prompts)
    ledger.set("batch_prompts", f"{_ACTOR}.ppo_mini_batch_size", recipe.batch_prompts)
    ledger.set("batch_prompts", f"{_ASYNC}.parameter_sync_step", 1)  # upstream takes 4 optimizer steps a batch
    ledger.expect("batch_prompts", f"{_ACTOR}.ppo_epochs", 1)
    ledger.set("samples_per_prompt", f"{_ROLLOUT}.n", recipe.samples_per_prompt)
    for key in ("data.train_files", "data.val_files"):  # the second is loaded even without validation
        ledger.set("data", key, str(launch.folder / PROMPTS))
    ledger.set("data", "data.shuffle", False)
    ledger.set("data", "data.dataloader_num_workers", 0)  # rows are only text, and workers print a traceback at exit


def _pace(ledger: Ledger) -> None:
    """verl sends a batch of prompts as each update begins, on top of those that it sent ahead at the start."""
    recipe, in_flight = ledger.spec.recipe, ledger.spec.layout.in_flight
    batch = recipe.batch_prompts
    ledger.set("max_policy_lag", f"{_SAMPLER}.max_off_policy_threshold", recipe.max_policy_lag + 1)  # versions spanned
    ledger.set("max_policy_lag", f"{_SAMPLER}.max_off_policy_strategy", "wait")  # upstream drops late samples
    # `wait` does not look at finished samples: with more ahead than the lag allows, they would age in the queue.
    ahead = min(max(in_flight // recipe.samples_per_prompt - batch, 0), recipe.max_policy_lag * batch)
    share = ahead / batch
    share = share if math.floor(share * batch) == ahead else math.nextafter(share, math.inf)  # verl rounds down
    ledger.set("layout.in_flight", f"{_ASYNC}.num_warmup_batches", share)
    most = (batch + ahead) * recipe.samples_per_prompt
    if most != in_flight:
        ledger.deviate("layout.in_flight", f"Up to {most} samples are in flight, as the batch and the lag dictate.")
    elif ahead < recipe.max_policy_lag * batch:
        ledger.deviate(
            "layout.in_flight",
            f"Prompts are sent only as an update begins, so at most {ahead * recipe.samples_per_prompt} samples are "
            "generated while it trains.",
        )


def _loss(ledger: Ledger) -> None:
    ledger.set("loss", "distillation.enabled", True)
    ledger.set("loss", f"{_LOSS}.loss_mode", "k1")  # upstream: k3, backpropagated, plus the task's reward
    ledger.set("loss", f"{_LOSS}.use_policy_gradient", True)
    ledger.set("loss", f"{_LOSS}.use_task_rewards", False)
    ledger.set("loss", "algorithm.adv_estimator", "grpo")  # the default, gae, builds a critic
    # PPO's ratio is then to the sampler, which corrects for lag and saves a forward pass. Its three clips are lifted.
    ledger.set("loss", f"{_CORRECTION}.bypass_mode", True)
    ledger.set("loss", f"{_LOSS}.clip_ratio_low", 1.0)
    ledger.set("loss", f"{_LOSS}.clip_ratio_high", 1e9)
    ledger.set("loss", f"{_LOSS}._target_", hook("verl", "loss.Unclipped"))
    ledger.expect("loss", f"{_ROLLOUT}.calculate_log_probs", True)
    ledger.expect("loss", f"{_CORRECTION}.rollout_is", None)
    ledger.expect("loss", f"{_LOSS}.loss_max_clamp", None)
    ledger.expect("loss", f"{_LOSS}.log_prob_min_clamp", None)
    ledger.expect("loss", f"{_ACTOR}.loss_agg_mode", "token-mean")
    ledger.expect("loss", f"{_ACTOR}.use_kl_loss", False)
    ledger.expect("loss", f"{_ACTOR}.entropy_coeff", 0)
    ledger.expect("loss", "algorithm.use_kl_in_reward", False)
    ledger.note("loss", MEASURED, GRADIENT_ERROR)


def _optimizer(ledger: Ledger) -> None:
    optimizer = ledger.spec.recipe.optimizer
    ledger.expect("optimizer.weight_decay", f"{_OPTIM}.optimizer", "AdamW")
    ledger.set("optimizer.weight_decay", f"{_OPTIM}.weight_decay", optimizer.weight_decay)  # upstream defaults to 0.01
    ledger.set("optimizer.lr", f"{_OPTIM}.lr", optimizer.lr)
    ledger.set("optimizer.schedule", f"{_OPTIM}.lr_scheduler_type", "constant")
    ledger.set("optimizer.warmup_updates", f"{_OPTIM}.lr_warmup_steps", optimizer.warmup_updates)
    if optimizer.warmup_updates:
        ledger.deviate("optimizer.warmup_updates", "The warm-up is one update late: the first update has a rate of 0.")
    ledger.set("optimizer.betas", f"{_OPTIM}.betas", list(optimizer.betas))
    ledger.set("optimizer.eps", f"{_OPTIM}.override_optimizer_config.eps", optimizer.eps)
    ledger.set("optimizer.clip_grad_norm", f"{_OPTIM}.clip_grad", optimizer.clip_grad_norm)
    ledger.expect("optimizer.master_weights", f"{_FSDP}.model_dtype", optimizer.master_weights)


def _sampling(ledger: Ledger) -> None:
    sampling = ledger.spec.recipe.sampling
    ledger.set("sampling.thinking", "data.apply_chat_template_kwargs.enable_thinking", sampling.thinking)
    ledger.set("sampling.temperature", f"{_ROLLOUT}.temperature", sampling.temperature)
    if sampling.temperature != 1:
        ledger.refuse("sampling.temperature", TEACHERS_SCORE_AT_1)
    ledger.set("sampling.top_p", f"{_ROLLOUT}.top_p", sampling.top_p)
    ledger.set("sampling.top_k", f"{_ROLLOUT}.top_k", sampling.top_k or -1)
    if sampling.top_p < 1 or sampling.top_k:
        # The ratio is to the sampler's log-probabilities, which upstream takes after the tail has been cut.
        ledger.set("loss", f"{_ROLLOUT}.logprobs_mode", "raw_logprobs")
    ledger.set("sampling.context_tokens", f"{_ROLLOUT}.max_model_len", sampling.context_tokens)
    ledger.set("sampling.context_tokens", "data.max_prompt_length", sampling.prompt_tokens)
    ledger.set("sampling.response_tokens", "data.max_response_length", sampling.response_tokens)
    ledger.expect("sampling.response_tokens", f"{_ROLLOUT}.response_length", sampling.response_tokens)


def _pools(ledger: Ledger) -> None:
    sections: dict[Role, str] = {"trainer": "trainer", "policy": _ROLLOUT, "teacher": "distillation"}
    for role, section in sections.items():
        pool = gpus_by_node(ledger.spec.layout, ledger.spec.recipe, role)
        ledger.set("layout.nodes", f"{section}.nnodes", len(pool))
        ledger.set("layout.nodes", f"{section}.n_gpus_per_node", pool[0])
    ledger.set("layout.nodes", "actor_rollout_ref.hybrid_engine", False)  # else engines start on the trainer's GPUs too
    if ledger.spec.layout.gpu:
        ledger.deviate("layout.nodes", "Each role has its number of GPUs, but Ray chooses which. The run records them.")


def _trainer(ledger: Ledger) -> None:
    trainer = ledger.spec.layout.trainer
    ledger.set(FRAMEWORK, f"{_ACTOR}.strategy", "fsdp2")
    ledger.set(FRAMEWORK, _FUSED, False)  # with FSDP2, they leave the head's gradient wrong
    for key in (f"{_MODEL}.use_remove_padding", f"{_MODEL}.enable_gradient_checkpointing", "trainer.balance_batch"):
        ledger.expect(FRAMEWORK, key, True)  # the published runs' memory and speed rest on these defaults
    for name in ("tensor_parallel", "sequence_parallel", "expert_parallel"):
        field, value = f"layout.trainer.{name}", getattr(trainer, name)
        if value is True or value > 1:
            ledger.deviate(field, "Not used: FSDP2 shards every weight over all the trainer's GPUs.")
        else:
            ledger.note(field, "FSDP2 has none", value)
    ledger.set("layout.trainer.context_parallel", f"{_FSDP}.ulysses_sequence_parallel_size", trainer.context_parallel)
    ledger.set("layout.trainer.tokens_per_gpu", f"{_ACTOR}.use_dynamic_bsz", True)
    ledger.set("layout.trainer.tokens_per_gpu", f"{_ACTOR}.ppo_max_token_len_per_gpu", trainer.tokens_per_gpu)
    ledger.set("layout.trainer.cpu_optimizer", f"{_FSDP}.offload_policy", trainer.cpu_optimizer)
    if trainer.cpu_optimizer:
        ledger.deviate("layout.trainer.cpu_optimizer", "Weights and gradients are kept on the CPU along with Adam.")


def _engine(ledger: Ledger, role: Role, section: str) -> None:
    engine = getattr(ledger.spec.layout, role)
    ledger.set(FRAMEWORK, f"{section}.name", "vllm")
    ledger.set(FRAMEWORK, f"{section}.disable_log_stats", False)  # else /metrics has no counts
    ledger.set(f"layout.{role}.tensor_parallel", f"{section}.tensor_model_parallel_size", engine.tensor_parallel)
    ledger.set(f"layout.{role}.memory_fraction", f"{section}.gpu_memory_utilization", engine.memory_fraction)


def _teachers(ledger: Ledger, launch: Launch) -> None:
    recipe, sampling = ledger.spec.recipe, ledger.spec.recipe.sampling
    ledger.expect("tasks", "distillation.teacher_key", "data_source")
    for task, replicas in Counter(slot.task for slot in ledger.spec.layout.slots(recipe) if slot.task).items():
        teacher = f"distillation.teacher_models.task_{task}"  # an entry named teacher_model would be dropped
        ledger.set("tasks", f"{teacher}.key", task)
        ledger.set("tasks", f"{teacher}.model_path", launch.models[f"teacher-{task}"])
        ledger.set("tasks", f"{teacher}.inference.load_format", "auto")  # the default, dummy, is random weights
        ledger.set("layout.nodes", f"{teacher}.num_replicas", replicas)
        _engine(ledger, "teacher", f"{teacher}.inference")
        ledger.set(FRAMEWORK, f"{teacher}.inference.enforce_eager", True)  # as verl's stock teacher: it never decodes
        # A teacher generates one token after the whole sample.
        ledger.set("sampling.context_tokens", f"{teacher}.inference.max_model_len", sampling.context_tokens + 1)
        ledger.set("sampling.context_tokens", f"{teacher}.inference.prompt_length", sampling.prompt_tokens)
        ledger.set("sampling.response_tokens", f"{teacher}.inference.response_length", sampling.response_tokens)


def _running(ledger: Ledger, launch: Launch) -> None:
    recipe = ledger.spec.recipe
    ledger.set(FRAMEWORK, "trainer.v1.trainer_mode", "separate_async")
    ledger.set(FRAMEWORK, f"{_ROLLOUT}.checkpoint_engine.backend", "nccl")
    ledger.set(FRAMEWORK, "trainer.val_before_train", False)
    ledger.set(FRAMEWORK, "trainer.logger", ["console", "file"])
    ledger.set(FRAMEWORK, "reward.custom_reward_function.path", f"pkg://{hook('verl', 'reward')}")
    ledger.set("tasks", f"{_SAMPLER}.custom_sampler.path", f"pkg://{hook('verl', 'sampler')}")
    ledger.set("tasks", f"{_SAMPLER}.custom_sampler.name", "Sampler")
    ledger.set("tasks", f"{_SAMPLER}.sampler_kwargs.tasks", list(recipe.teachers))
    ledger.set(FRAMEWORK, f"{_SAMPLER}.sampler_kwargs.attempt", str(launch.folder))
    ledger.set(FRAMEWORK, f"{_SAMPLER}.sampler_kwargs.response_tokens", recipe.sampling.response_tokens)
    ledger.set("checkpoint_every", "trainer.save_freq", recipe.checkpoint_every)
    ledger.set("checkpoint_every", "trainer.default_local_dir", str(saves_folder(launch.run)))
    # The default, auto, would take up whatever the folder holds.
    ledger.set(FRAMEWORK, "trainer.resume_mode", "resume_path" if launch.finished else "disable")
    if launch.finished:
        ledger.set(FRAMEWORK, "trainer.resume_from_path", str(saved_folder(launch.run, launch.finished)))


def map_recipe(ledger: Ledger, launch: Launch) -> None:
    _refusals(ledger)
    _batches(ledger, launch)
    _pace(ledger)
    _loss(ledger)
    _optimizer(ledger)
    _sampling(ledger)
    _pools(ledger)
    _trainer(ledger)
    _engine(ledger, "policy", _ROLLOUT)
    _teachers(ledger, launch)
    _running(ledger, launch)


def map_to_gpus(ledger: Ledger, launch: Launch) -> None:
    """What only vLLM itself takes."""
    if ledger.spec.layout.policy.tensor_parallel > 1:
        # In a CUDA graph, vLLM's own all-reduce shares its input by CUDA IPC, which expandable memory cannot do.
        ledger.set(FRAMEWORK, f"{_ROLLOUT}.engine_kwargs.vllm.disable_custom_all_reduce", True)
    teachers = {
        f"teacher-{task}": f"distillation.teacher_models.task_{task}.inference" for task in ledger.spec.recipe.teachers
    }
    for model, section in {"base": _ROLLOUT, **teachers}.items():
        pin_moe_backend(ledger, launch, f"{section}.engine_kwargs.vllm.moe_backend", model)


def refuse_broken_settings(ledger: Ledger) -> None:
    """Raw settings under which verl would crash or train a wrong gradient. Call once the site's are in."""
    passed, where = ledger.passed, f"Site {ledger.spec.site.name}: runtimes.verl.settings"
    if passed[_FUSED] and passed[f"{_ACTOR}.strategy"] == "fsdp2":
        raise BadInput(
            f"{where}: {_FUSED}: with FSDP2, an untied head's gradient is never summed over the GPUs, or the first "
            f"forward pass crashes. Leave it false, or set {_ACTOR}.strategy: fsdp."
        )
    if passed.get(f"{_CORRECTION}.rollout_is") and not passed[f"{_CORRECTION}.bypass_mode"]:
        raise BadInput(
            f"{where}: {_CORRECTION}.rollout_is: verl's distillation loss crashes on these weights in the first "
            "update. Leave it and bypass_mode out: the plan already corrects for lag."
        )
    if not passed.get(f"{_ROLLOUT}.calculate_log_probs", True):
        raise BadInput(f"{where}: calculate_log_probs: the loss and the reverse KL need the sampler's. Leave it out.")
