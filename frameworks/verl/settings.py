"""The recipe as verl's keys."""

import math

from opd.frameworks.common.layouts import require_layout
from opd.frameworks.common.raw_settings import TEACHERS_SCORE_AT_1
from opd.frameworks.common.staging import hook
from opd.frameworks.verl.chat_template import map_chat_template
from opd.frameworks.verl.checkpoints import map_saves
from opd.frameworks.verl.keys import ACTOR, CORRECTION, FSDP, LOSS, MODEL, OPTIM, ROLLOUT, SAMPLER, trainer_mode
from opd.frameworks.verl.lora import map_lora
from opd.frameworks.verl.model_limits import check_heads
from opd.frameworks.verl.placing import map_layout, obstacle
from opd.shared.adapter import Launch
from opd.shared.parity import FRAMEWORK, MEASURED, Ledger

PROMPTS = "prompts.jsonl"
GRADIENT_ERROR = 1e-6
"""The most that the tests allow between verl's gradient and the reference's, on-policy and off."""


def _refusals(ledger: Ledger) -> None:
    require_layout(ledger.spec, obstacle)
    recipe = ledger.spec.recipe
    for task, teacher in recipe.teachers.items():
        if teacher.url:
            ledger.refuse(f"tasks.{task}.teacher", "verl starts its teachers itself. Give a model in place of the url.")
    if recipe.optimizer.schedule != "constant":
        ledger.refuse("optimizer.schedule", f"verl's FSDP trainer has no {recipe.optimizer.schedule}. Use constant.")


def _batches(ledger: Ledger, launch: Launch) -> None:
    recipe = ledger.spec.recipe
    ledger.set("seed", f"{ROLLOUT}.seed", recipe.seed)
    ledger.set("student.model", f"{MODEL}.path", launch.models["base"])
    ledger.set("updates", "trainer.total_training_steps", recipe.updates)
    ledger.set("batch_prompts", "data.train_batch_size", recipe.batch_prompts)
    ledger.set("batch_prompts", f"{ACTOR}.ppo_mini_batch_size", recipe.batch_prompts)
    if not ledger.spec.layout.colocate:  # that trainer alone takes 4 optimizer steps a batch
        ledger.set("batch_prompts", "trainer.v1.separate_async.parameter_sync_step", 1)
    ledger.expect("batch_prompts", f"{ACTOR}.ppo_epochs", 1)
    ledger.set("samples_per_prompt", f"{ROLLOUT}.n", recipe.samples_per_prompt)
    for key in ("data.train_files", "data.val_files"):  # the second is loaded even without validation
        ledger.set("data", key, str(launch.folder / PROMPTS))
    ledger.set("data", "data.shuffle", False)
    ledger.set("data", "data.dataloader_num_workers", 0)  # rows are only text, and workers print a traceback at exit


def _pace(ledger: Ledger) -> None:
    """verl sends a batch of prompts as each update begins, on top of those that it sent ahead at the start."""
    recipe, layout = ledger.spec.recipe, ledger.spec.layout
    batch, in_flight = recipe.batch_prompts, layout.in_flight
    ledger.set("max_policy_lag", f"{SAMPLER}.max_off_policy_threshold", recipe.max_policy_lag + 1)  # versions spanned
    ledger.set("max_policy_lag", f"{SAMPLER}.max_off_policy_strategy", "wait")  # upstream drops late samples
    # `wait` does not look at finished samples: with more ahead than the lag allows, they would age in the queue.
    ahead = min(max(in_flight // recipe.samples_per_prompt - batch, 0), recipe.max_policy_lag * batch)
    share = ahead / batch
    share = share if math.floor(share * batch) == ahead else math.nextafter(share, math.inf)  # verl rounds down
    ledger.set("layout.in_flight", f"trainer.v1.{trainer_mode(layout)}.num_warmup_batches", share)
    most = (batch + ahead) * recipe.samples_per_prompt
    if most != in_flight:
        ledger.deviate("layout.in_flight", f"Up to {most} samples are in flight, as the batch and the lag dictate.")
    elif ahead < recipe.max_policy_lag * batch and not layout.colocate:
        ledger.deviate(
            "layout.in_flight",
            f"Prompts are sent only as an update begins, so at most {ahead * recipe.samples_per_prompt} samples are "
            "generated while it trains.",
        )


def _loss(ledger: Ledger) -> None:
    ledger.set("loss", "distillation.enabled", True)
    ledger.set("loss", f"{LOSS}.loss_mode", "k1")  # upstream: k3, backpropagated, plus the task's reward
    ledger.set("loss", f"{LOSS}.use_policy_gradient", True)
    ledger.set("loss", f"{LOSS}.use_task_rewards", False)
    ledger.set("loss", "algorithm.adv_estimator", "grpo")  # the default, gae, builds a critic
    # PPO's ratio is then to the sampler, which corrects for lag and saves a forward pass. Its three clips are lifted.
    ledger.set("loss", f"{CORRECTION}.bypass_mode", True)
    ledger.set("loss", f"{LOSS}.clip_ratio_low", 1.0)
    ledger.set("loss", f"{LOSS}.clip_ratio_high", 1e9)
    ledger.set("loss", f"{LOSS}._target_", hook("verl", "loss.Unclipped"))
    ledger.expect("loss", f"{ROLLOUT}.calculate_log_probs", True)
    ledger.expect("loss", f"{CORRECTION}.rollout_is", None)
    ledger.expect("loss", f"{LOSS}.loss_max_clamp", None)
    ledger.expect("loss", f"{LOSS}.log_prob_min_clamp", None)
    ledger.expect("loss", f"{ACTOR}.loss_agg_mode", "token-mean")
    ledger.expect("loss", f"{ACTOR}.use_kl_loss", False)
    ledger.expect("loss", f"{ACTOR}.entropy_coeff", 0)
    ledger.expect("loss", "algorithm.use_kl_in_reward", False)
    ledger.note("loss", MEASURED, GRADIENT_ERROR)


def _optimizer(ledger: Ledger) -> None:
    optimizer = ledger.spec.recipe.optimizer
    ledger.expect("optimizer.weight_decay", f"{OPTIM}.optimizer", "AdamW")
    ledger.set("optimizer.weight_decay", f"{OPTIM}.weight_decay", optimizer.weight_decay)  # upstream defaults to 0.01
    ledger.set("optimizer.lr", f"{OPTIM}.lr", optimizer.lr)
    ledger.set("optimizer.schedule", f"{OPTIM}.lr_scheduler_type", "constant")
    ledger.set("optimizer.warmup_updates", f"{OPTIM}.lr_warmup_steps", optimizer.warmup_updates)
    if optimizer.warmup_updates:
        ledger.deviate("optimizer.warmup_updates", "The warm-up is one update late: the first update has a rate of 0.")
    ledger.set("optimizer.betas", f"{OPTIM}.betas", list(optimizer.betas))
    ledger.set("optimizer.eps", f"{OPTIM}.override_optimizer_config.eps", optimizer.eps)
    ledger.set("optimizer.clip_grad_norm", f"{OPTIM}.clip_grad", optimizer.clip_grad_norm)
    ledger.expect("optimizer.master_weights", f"{FSDP}.model_dtype", optimizer.master_weights)


def _sampling(ledger: Ledger) -> None:
    sampling = ledger.spec.recipe.sampling
    ledger.set("sampling.thinking", "data.apply_chat_template_kwargs.enable_thinking", sampling.thinking)
    ledger.set("sampling.temperature", f"{ROLLOUT}.temperature", sampling.temperature)
    if sampling.temperature != 1:
        ledger.refuse("sampling.temperature", TEACHERS_SCORE_AT_1)
    ledger.set("sampling.top_p", f"{ROLLOUT}.top_p", sampling.top_p)
    ledger.set("sampling.top_k", f"{ROLLOUT}.top_k", sampling.top_k or -1)
    if sampling.top_p < 1 or sampling.top_k:
        # The ratio is to the sampler's log-probabilities, which upstream takes after the tail has been cut.
        ledger.set("loss", f"{ROLLOUT}.logprobs_mode", "raw_logprobs")
    ledger.set("sampling.context_tokens", f"{ROLLOUT}.max_model_len", sampling.context_tokens)
    ledger.set("sampling.context_tokens", "data.max_prompt_length", sampling.prompt_tokens)
    ledger.set("sampling.response_tokens", "data.max_response_length", sampling.response_tokens)
    ledger.expect("sampling.response_tokens", f"{ROLLOUT}.response_length", sampling.response_tokens)


def _running(ledger: Ledger, launch: Launch) -> None:
    recipe, layout = ledger.spec.recipe, ledger.spec.layout
    ledger.set(FRAMEWORK, "trainer.v1.trainer_mode", trainer_mode(layout))
    ledger.set(FRAMEWORK, f"{ROLLOUT}.checkpoint_engine.backend", "naive" if layout.colocate else "nccl")
    ledger.set(FRAMEWORK, "trainer.val_before_train", False)
    ledger.set(FRAMEWORK, "trainer.logger", ["console", "file"])
    ledger.set(FRAMEWORK, "reward.custom_reward_function.path", f"pkg://{hook('verl', 'reward')}")
    ledger.set("tasks", f"{SAMPLER}.custom_sampler.path", f"pkg://{hook('verl', 'sampler')}")
    ledger.set("tasks", f"{SAMPLER}.custom_sampler.name", "Sampler")
    ledger.set("tasks", f"{SAMPLER}.sampler_kwargs.tasks", list(recipe.teachers))
    if recipe.is_weighted:
        ledger.set(
            "tasks.weight", f"{SAMPLER}.sampler_kwargs.shares", [recipe.shares[task] for task in recipe.teachers]
        )
    ledger.set(FRAMEWORK, f"{SAMPLER}.sampler_kwargs.attempt", str(launch.folder))
    ledger.set(FRAMEWORK, f"{SAMPLER}.sampler_kwargs.response_tokens", recipe.sampling.response_tokens)


def map_recipe(ledger: Ledger, launch: Launch) -> None:
    _refusals(ledger)
    check_heads(ledger, launch)
    _batches(ledger, launch)
    _pace(ledger)
    _loss(ledger)
    _optimizer(ledger)
    _sampling(ledger)
    map_chat_template(ledger, launch)
    map_lora(ledger, launch)
    map_layout(ledger, launch)
    _running(ledger, launch)
    map_saves(ledger, launch)
