"""The recipe as flags. Comments give upstream's default where ours differs."""

from opd.frameworks.common import raw_settings as raw
from opd.frameworks.common.staging import hook
from opd.frameworks.slime_family.hooks.schedule import Limits, in_turns
from opd.frameworks.slime_family.site_settings import site_flags
from opd.shared.parity import MEASURED, Ledger
from opd.shared.spec.spec import Spec

CONTEXT_MARGIN = 8
"""SGLang keeps a few positions of its context to itself."""

GRADIENT_ERRORS = {"miles": 2e-3, "slime": 1e-6}
"""The largest that tests/frameworks/slime_family/test_real_gradients.py finds, rounded up."""


def buffer_limits(spec: Spec) -> Limits:
    recipe = spec.recipe
    in_flight = spec.layout.in_flight // recipe.samples_per_prompt
    limits = Limits(recipe.shares, in_flight, recipe.max_policy_lag, recipe.updates)
    return in_turns(limits) if spec.layout.colocate else limits


def buffer_settings(spec: Spec) -> dict[str, int]:
    """For the hooks, which count the work in flight in samples."""
    limits = buffer_limits(spec)
    in_flight = limits.in_flight * spec.recipe.samples_per_prompt if spec.layout.colocate else spec.layout.in_flight
    return {"in_flight": in_flight, "max_lag": limits.max_lag}


def map_batches(ledger: Ledger) -> None:
    recipe, buffer = ledger.spec.recipe, buffer_settings(ledger.spec)
    in_flight, lag = buffer["in_flight"], buffer["max_lag"]
    samples = recipe.batch_prompts * recipe.samples_per_prompt
    if in_flight < recipe.samples_per_prompt:
        ledger.refuse(
            "layout.in_flight", f"a prompt's samples start together. Raise it to {recipe.samples_per_prompt}."
        )
    ledger.set("seed", "--seed", recipe.seed)
    ledger.set("seed", "--rollout-seed", recipe.seed)
    ledger.set("updates", "--num-rollout", recipe.updates)
    ledger.set("batch_prompts", "--rollout-batch-size", recipe.batch_prompts)
    ledger.set("batch_prompts", "--global-batch-size", samples)  # one optimizer step a batch
    ledger.set("samples_per_prompt", "--n-samples-per-prompt", recipe.samples_per_prompt)
    ledger.set("checkpoint_every", "--save-interval", recipe.checkpoint_every)
    ledger.set("tasks", "--rollout-function-path", hook("slime_family", "rollout.next_batch"))
    ledger.set("tasks", "--custom-rm-path", hook("slime_family", "rollout.teacher_scores"))
    if recipe.is_weighted:
        ledger.expect("tasks.weight", "opd_bench.shares", recipe.shares)
    ledger.expect("max_policy_lag", "opd_bench.max_lag", lag)
    ledger.set("max_policy_lag", "--update-weights-interval", 1)
    ledger.expect("layout.in_flight", "opd_bench.in_flight", in_flight)
    ledger.set("layout.in_flight", "--sglang-server-concurrency", in_flight)  # per engine, so ours is the only cap
    if in_flight > samples or lag > 1:
        mend = f" None is dropped at layout.in_flight={samples}." if lag <= 1 else ""
        ledger.deviate("max_policy_lag", f"Late samples are dropped, not awaited, which favours short responses.{mend}")


def map_loss(ledger: Ledger) -> None:
    ledger.set("loss", "--advantage-estimator", "grpo")  # of rewards that are all 0, which leaves the teacher's term
    ledger.set("loss", "--use-opd", True)
    ledger.set("loss", "--opd-type", "sglang")
    ledger.set("loss", "--opd-kl-coef", 1.0)
    ledger.set("loss", "--calculate-per-token-loss", True)  # a mean of per-sample means
    ledger.set("loss", "--attention-dropout", 0.0)  # 0.1
    ledger.set("loss", "--hidden-dropout", 0.0)  # 0.1
    ledger.set("loss", "--entropy-coef", 0.0)
    ledger.set("loss", "--kl-coef", 0.0)
    for flag in ("--use-kl-loss", "--normalize-advantages"):
        ledger.set("loss", flag, False)
    ledger.set("loss", "--loss-type", "custom_loss")
    ledger.set("loss", "--custom-loss-function-path", hook("slime_family", "loss.policy_loss"))
    ledger.set("loss", "--eps-clip", 1.0)  # 0.2 each way; the recipe's ratio is not clipped
    ledger.set("loss", "--eps-clip-high", 1e9)
    is_truncated = bool(site_flags(ledger.spec).get("--use-tis"))
    # The importance ratio is to the sampler, and no log-probability pass is run. The parsers refuse both flags at once.
    ledger.set("loss", "--use-rollout-logprobs", not is_truncated)
    if is_truncated:
        reason = "The site's --use-tis caps the importance ratio at --tis-clip, and adds a log-probability pass."
        ledger.deviate("loss", reason)
    else:
        ledger.note("loss", MEASURED, GRADIENT_ERRORS[ledger.spec.framework])
    if ledger.spec.framework == "miles":
        reason = "Megatron's fused cross entropy rounds its gradient to bf16: an error of 2e-3 on the fixed batch."
        ledger.deviate("loss", reason)


def map_optimizer(ledger: Ledger) -> None:
    optimizer = ledger.spec.recipe.optimizer
    ledger.set("optimizer.lr", "--optimizer", "adam")
    ledger.set("optimizer.lr", "--lr", optimizer.lr)
    ledger.set("optimizer.betas", "--adam-beta1", optimizer.betas[0])
    ledger.set("optimizer.betas", "--adam-beta2", optimizer.betas[1])
    ledger.set("optimizer.eps", "--adam-eps", optimizer.eps)
    ledger.set("optimizer.weight_decay", "--weight-decay", optimizer.weight_decay)  # 0.01
    if optimizer.weight_decay:
        ledger.deviate("optimizer.weight_decay", "Megatron does not decay norms and biases.")
    ledger.set("optimizer.clip_grad_norm", "--clip-grad", optimizer.clip_grad_norm)
    ledger.expect("optimizer.master_weights", "main_params_dtype", "torch.float32")
    ledger.set("optimizer.master_weights", "--accumulate-allreduce-grads-in-fp32", True)
    _map_schedule(ledger)


def _map_schedule(ledger: Ledger) -> None:
    optimizer, updates = ledger.spec.recipe.optimizer, ledger.spec.recipe.updates
    warmup, decays = optimizer.warmup_updates, optimizer.schedule == "hold_then_decay"
    if warmup > (longest := updates // 2 if decays else updates):
        ledger.refuse("optimizer.warmup_updates", f"Megatron must end the warm-up by update {longest}. Lower it.")
    # Megatron counts updates from 0, and would take the first at a rate of 0.
    ledger.set("optimizer.warmup_updates", "--lr-warmup-iters", max(0, warmup - 1))
    if warmup > 1:
        ledger.set("optimizer.warmup_updates", "--lr-warmup-init", optimizer.lr / warmup)
    ledger.set("optimizer.schedule", "--lr-decay-style", "WSD" if decays else "constant")  # linear
    if decays:
        if updates % 2:
            ledger.refuse("optimizer.schedule", "Megatron decays over whole updates. Make updates an even number.")
        ledger.set("optimizer.schedule", "--lr-wsd-decay-iters", updates // 2)
        ledger.set("optimizer.schedule", "--lr-wsd-decay-style", "linear")
    if ledger.spec.framework == "miles" and (decays or warmup > 1):
        # Otherwise a resumed Miles moves the schedule on twice.
        ledger.set("optimizer.schedule", "--use-checkpoint-opt-param-scheduler", True)
    else:
        ledger.set("optimizer.schedule", "--override-opt-param-scheduler", True)  # a resumed run may add updates


def map_sampling(ledger: Ledger) -> None:
    sampling = ledger.spec.recipe.sampling
    ledger.set("sampling.thinking", "--apply-chat-template", True)  # no template at all
    ledger.set("sampling.thinking", "--apply-chat-template-kwargs", {"enable_thinking": sampling.thinking})
    ledger.set("sampling.temperature", "--rollout-temperature", sampling.temperature)
    if sampling.temperature != 1:
        ledger.refuse("sampling.temperature", raw.TEACHERS_SCORE_AT_1)
    ledger.set("sampling.top_p", "--rollout-top-p", sampling.top_p)
    if sampling.top_p != 1 and ledger.spec.framework == "slime":
        reason = "The student is scored within the nucleus and the teachers are not, which changes the objective."
        ledger.deviate("sampling.top_p", reason)
    ledger.set("sampling.top_k", "--rollout-top-k", sampling.top_k or -1)
    ledger.set("sampling.response_tokens", "--rollout-max-response-len", sampling.response_tokens)
    ledger.set("sampling.context_tokens", "--rollout-max-context-len", sampling.context_tokens)
    ledger.set("sampling.context_tokens", "--rollout-max-prompt-len", sampling.prompt_tokens)
    margin = CONTEXT_MARGIN + ledger.spec.layout.speculative_tokens  # drafts take positions too
    ledger.set("sampling.context_tokens", "--sglang-context-length", sampling.context_tokens + margin)
