"""The recipe and the layout as flags. Comments give upstream's default where ours differs."""

from opd.frameworks.common import raw_settings as raw
from opd.frameworks.common.layouts import gpus_by_node, warn_of_tensors_across_nodes
from opd.frameworks.common.staging import hook
from opd.frameworks.slime_family.model import Flags, expert_count
from opd.shared.parity import FRAMEWORK, MEASURED, Ledger
from opd.shared.spec.layout import Layout, Slot
from opd.shared.spec.recipe import Recipe
from opd.shared.spec.spec import Spec

CONTEXT_MARGIN = 8
"""SGLang keeps a few positions of its context to itself."""

_OWN_SGLANG_FLAGS = (
    "router-|server-concurrency|config$|true-on-policy-contract|release-hicache|enable-fp32-moe-router|"
    "custom-pull-weights-pre-read-hook|remote-instance-weight-loader-ib-device"
)
"""The frameworks keep these to themselves, or to their build of SGLang."""

GRADIENT_ERRORS = {"miles": 2e-3, "slime": 1e-6}
"""The largest that tests/frameworks/slime_family/test_real_gradients.py finds, rounded up."""


def ray_slots(layout: Layout, recipe: Recipe) -> list[Slot]:
    """The frameworks sort Ray's GPUs by node address and then by index. The first ones train, and the rest generate.

    These are in that order, since `Launch.hosts` ascend.
    """
    return [slot for slot in layout.slots(recipe) if slot.role != "teacher"]


def obstacle(layout: Layout, recipe: Recipe) -> str | None:
    roles = [slot.role for slot in ray_slots(layout, recipe)]
    if "trainer" in roles[roles.index("policy") :]:
        return "It gives the trainer the nodes with the lowest addresses, so layout.nodes must list the trainer first."
    for role in ("trainer", "policy"):
        if len(set(gpus_by_node(layout, recipe, role))) > 1:
            return f"It needs the same number of {role} GPUs on each node that has any."
    return None


def site_flags(spec: Spec) -> Flags:
    given = spec.site.runtime(spec.framework).settings
    return {"--" + key.lstrip("-").replace("_", "-"): value for key, value in given.items()}


def _rules(flags: Flags) -> list[raw.Rule]:
    rules = [
        raw.read_by_us(
            "--rollout-function-path --custom-config-path --custom-rollout-log-function-path", "its samples and metrics"
        ),
        raw.read_by_us("env.RAY_DEDUP_LOGS", "the lines of its log", lambda value: not raw.is_off(value)),
        raw.read_by_us("env.RAY_LOG_TO_DRIVER", "the lines of its log", raw.is_off),
        raw.read_by_us("--save --save-hf --load --start-rollout-id", "its checkpoints"),
        raw.set_by_recipe("--save-interval", "checkpoint_every"),
        raw.set_by_recipe("--num-rollout --num-epoch --debug-exit-after-rollout", "updates"),
        raw.Rule(
            "--no-save-optim --no-load-optim",
            "With the site's settings, a resumed run lacks Adam's state.",
            declares="checkpoint_every",
        ),
        raw.Rule(
            "--debug-*-only --debug-skip-* --debug-disable-* --load-debug-rollout-data",
            "it would leave out a part of each update. Remove it.",
        ),
        raw.Rule("--eval-interval", "checkpoints are benchmarked after training. Remove it."),
        raw.Rule("--custom-rm-path", "the teachers score through this hook. Remove it."),
        raw.Rule(
            "--sglang-load-format",
            "Engines start on random weights, and keep any that a sync leaves out.",
            raw.is_dummy,
            declares="student.model",
        ),
        raw.tempered("--rollout-temperature"),
        raw.unpinned_experts("--sglang-moe-runner-backend"),
        raw.lora("--lora-rank"),
    ]
    if flags.get("--no-offload-train") or not any(map(flags.get, ("--offload-train", "--offload", "--colocate"))):
        reason = (
            "without --offload-train, a Megatron teacher can stay loaded in the student's place, and the first samples "
            "are then the teacher's. Remove it: the recipe's teachers are served by SGLang."
        )
        return [*rules, raw.Rule("--opd-type", reason)]
    return [*rules, raw.Rule("--opd-type", "The site's one Megatron teacher scores every task.", declares="tasks")]


def vet_site_flags(ledger: Ledger, flags: Flags) -> None:
    raw.apply_rules(ledger, flags, _rules(flags))
    raw.require_engine_flags(ledger, flags, "sglang", f"^--sglang-(?!{_OWN_SGLANG_FLAGS})")


def map_batches(ledger: Ledger) -> None:
    recipe, in_flight = ledger.spec.recipe, ledger.spec.layout.in_flight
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
    ledger.expect("max_policy_lag", "opd_bench.max_lag", recipe.max_policy_lag)
    ledger.set("max_policy_lag", "--update-weights-interval", 1)
    ledger.expect("layout.in_flight", "opd_bench.in_flight", in_flight)
    ledger.set("layout.in_flight", "--sglang-server-concurrency", in_flight)  # per engine, so ours is the only cap
    if in_flight > samples or recipe.max_policy_lag > 1:
        mend = f" None is dropped at layout.in_flight={samples}." if recipe.max_policy_lag <= 1 else ""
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
    ledger.set("sampling.context_tokens", "--sglang-context-length", sampling.context_tokens + CONTEXT_MARGIN)


def _refuse_bad_parallelism(ledger: Ledger, model: Flags) -> None:
    """The parsers accept most of these, and the run would fail only once its models had loaded."""
    recipe, trainer, gpus = ledger.spec.recipe, ledger.spec.layout.trainer, ledger.spec.role_gpus("trainer")
    tensor, context, experts = trainer.tensor_parallel, trainer.context_parallel, expert_count(model)
    if gpus % (tensor * context):
        reason = f"times context_parallel, it must divide the trainer's {gpus} GPUs."
        ledger.refuse("layout.trainer.tensor_parallel", reason)
    if not experts and trainer.expert_parallel > 1:
        ledger.refuse("layout.trainer.expert_parallel", "the student has no experts. Set it to 1.")
    if experts and (gpus % trainer.expert_parallel or experts % trainer.expert_parallel):
        reason = f"it must divide the trainer's {gpus} GPUs and the student's {experts} experts."
        ledger.refuse("layout.trainer.expert_parallel", reason)
    if experts and tensor > 1 and not trainer.sequence_parallel:
        ledger.refuse("layout.trainer.sequence_parallel", "experts need it with tensor parallelism. Set it to true.")
    if trainer.tokens_per_gpu * context < recipe.sampling.context_tokens:
        least = -(-recipe.sampling.context_tokens // context)
        ledger.refuse("layout.trainer.tokens_per_gpu", f"the longest sample would not fit. Raise it to {least}.")
    if recipe.batch_prompts * recipe.samples_per_prompt % (ranks := gpus // (tensor * context)):
        ledger.refuse("batch_prompts", f"a batch is split between {ranks} data-parallel ranks. Use a multiple of that.")


def _map_trainer_hook(ledger: Ledger, model: Flags) -> None:
    flag = "--custom-megatron-init-path"
    if ledger.spec.framework == "miles":
        ledger.set("checkpoint_every", flag, hook("slime_family", "trainer.mend_optimizer_checkpoints"))
    elif "--spec" in model and ledger.spec.layout.trainer.context_parallel > 1:
        ledger.set("loss", flag, hook("slime_family", "trainer.sum_context_gradients"))


def map_trainer(ledger: Ledger, model: Flags) -> None:
    _refuse_bad_parallelism(ledger, model)
    warn_of_tensors_across_nodes(ledger)
    layout, trainer = ledger.spec.layout, ledger.spec.layout.trainer
    nodes = gpus_by_node(layout, ledger.spec.recipe, "trainer")
    ledger.set("layout.nodes", "--actor-num-nodes", len(nodes))
    ledger.set("layout.nodes", "--actor-num-gpus-per-node", nodes[0])
    ledger.set("layout.trainer.tensor_parallel", "--tensor-model-parallel-size", trainer.tensor_parallel)
    sequence_parallel = trainer.sequence_parallel and trainer.tensor_parallel > 1
    ledger.set("layout.trainer.sequence_parallel", "--sequence-parallel", sequence_parallel)
    ledger.set("layout.trainer.context_parallel", "--context-parallel-size", trainer.context_parallel)
    ledger.set("layout.trainer.expert_parallel", "--expert-model-parallel-size", trainer.expert_parallel)
    ledger.set("layout.trainer.expert_parallel", "--expert-tensor-parallel-size", 1)  # more breaks the weight sync
    ledger.set("layout.trainer.tokens_per_gpu", "--use-dynamic-batch-size", True)
    ledger.set("layout.trainer.tokens_per_gpu", "--max-tokens-per-gpu", trainer.tokens_per_gpu)
    for flag in ("--optimizer-cpu-offload", "--overlap-cpu-optimizer-d2h-h2d"):
        ledger.set("layout.trainer.cpu_optimizer", flag, trainer.cpu_optimizer)
    # CPU Adam needs it. On the GPU it keeps fp32 precision in 2 bytes less a weight, and a B200 has none to spare.
    ledger.set(FRAMEWORK, "--use-precision-aware-optimizer", True)
    _map_trainer_hook(ledger, model)
    ledger.set(FRAMEWORK, "--balance-data", True)  # the same tokens for each rank, and not the same samples
    ledger.set(FRAMEWORK, "--log-probs-chunk-size", 4096)
    ledger.set(FRAMEWORK, "--recompute-granularity", "full")
    ledger.set(FRAMEWORK, "--recompute-method", "uniform")
    ledger.set(FRAMEWORK, "--recompute-num-layers", 1)
    ledger.set(FRAMEWORK, "--attention-backend", "flash")
    ledger.set(FRAMEWORK, "--attention-softmax-in-fp32", True)
    # The trainer's ranks wait for each other while they load.
    ledger.set(FRAMEWORK, "--distributed-timeout-minutes", max(10, ledger.spec.site.startup_timeout // 60))


def map_policy(ledger: Ledger, model: Flags) -> None:
    layout = ledger.spec.layout
    nodes = gpus_by_node(layout, ledger.spec.recipe, "policy")
    ledger.set("layout.nodes", "--rollout-num-gpus", sum(nodes))
    # Engines get their addresses by this count: at 8, the fourth of h100x3 would be given the wrong node's.
    ledger.set("layout.nodes", "--num-gpus-per-node", nodes[0] if len(nodes) > 1 else layout.gpus_per_node)
    ledger.set("layout.policy.tensor_parallel", "--rollout-num-gpus-per-engine", layout.policy.tensor_parallel)
    ledger.set("layout.policy.memory_fraction", "--sglang-mem-fraction-static", layout.policy.memory_fraction)
    # SGLang would size its cache and its graphs for far more requests than the buffer sends.
    ledger.set(FRAMEWORK, "--sglang-max-running-requests", max(256, layout.in_flight))
    if experts := expert_count(model):
        # Blackwell's default back end rearranges the experts, which breaks the weight sync.
        ledger.set(FRAMEWORK, "--sglang-moe-runner-backend", "triton")
        if experts % layout.policy.tensor_parallel == 0:  # whole experts on each GPU, as in the published runs
            ledger.set(FRAMEWORK, "--sglang-ep-size", layout.policy.tensor_parallel)
    if "--spec" in model:  # as in upstream's own runs of Qwen3.5
        ledger.set(FRAMEWORK, "--sglang-mamba-radix-cache-strategy", "extra_buffer")
