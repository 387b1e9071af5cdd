"""The layout as flags: where the trainer and the policy run, and how each splits the student."""

import math

from opd.frameworks.common.layouts import gpus_by_node, warn_of_tensors_across_nodes
from opd.frameworks.common.staging import hook
from opd.frameworks.slime_family.model import Flags, expert_count, require_whole_heads
from opd.shared.parity import FRAMEWORK, Ledger
from opd.shared.spec.layout import Layout, Slot
from opd.shared.spec.recipe import Recipe

FRACTION_IN_TURNS = 0.7
"""As in upstream's colocated examples. The rest holds what a sleeping trainer leaves behind, and the weight sync."""


def ray_slots(layout: Layout, recipe: Recipe) -> list[Slot]:
    """The frameworks sort Ray's GPUs by node address and then by index. The first ones train, and the rest generate.

    These are in that order, since `Launch.hosts` ascend.
    """
    return [slot for slot in layout.slots(recipe) if slot.role != "teacher"]


def obstacle(layout: Layout, recipe: Recipe) -> str | None:
    if layout.colocate:
        pools = gpus_by_node(layout, recipe, "trainer")
        if len(set(pools)) == 1:
            return None
        return (
            f"Its nodes pool {', '.join(map(str, pools))} GPUs, and the engines' addresses need as many on each. "
            "Give each node the same GPUs of teachers, or the teachers a node of their own."
        )
    roles = [slot.role for slot in ray_slots(layout, recipe)]
    if "trainer" in roles[roles.index("policy") :]:
        return "It gives the trainer the nodes with the lowest addresses, so layout.nodes must list the trainer first."
    for role in ("trainer", "policy"):
        if len(set(gpus_by_node(layout, recipe, role))) > 1:
            return f"It needs the same number of {role} GPUs on each node that has any."
    return None


def _refuse_bad_parallelism(ledger: Ledger, model: Flags) -> None:
    """The parsers accept most of these, and the run would fail only once its models had loaded."""
    recipe, trainer, gpus = ledger.spec.recipe, ledger.spec.layout.trainer, ledger.spec.role_gpus("trainer")
    tensor, context, experts = trainer.tensor_parallel, trainer.context_parallel, expert_count(model)
    if gpus % (tensor * context):
        reason = f"times context_parallel, it must divide the trainer's {gpus} GPUs."
        ledger.refuse("layout.trainer.tensor_parallel", reason)
    heads = model["--num-attention-heads"], model["--num-query-groups"]
    require_whole_heads(ledger, "layout.trainer.tensor_parallel", tensor, *heads)
    require_whole_heads(ledger, "layout.policy.tensor_parallel", ledger.spec.layout.policy.tensor_parallel, *heads)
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
        step = math.lcm(ranks, 1 if recipe.is_weighted else len(recipe.shares))
        mend = f"Use a multiple of that, such as {math.ceil(recipe.batch_prompts / step) * step}."
        ledger.refuse("batch_prompts", f"a batch is split between {ranks} data-parallel ranks. {mend}")


def _map_trainer_hook(ledger: Ledger, model: Flags) -> None:
    flag = "--custom-megatron-init-path"
    is_miles = ledger.spec.framework == "miles"
    if "--use-rope-scaling" in model:
        name = "mend_checkpoints_and_scale_rope" if is_miles else "scale_rope"
        ledger.set("student.model", flag, hook("slime_family", f"trainer.{name}"))
    elif is_miles:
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
    if not layout.save_optimizer:
        ledger.set("layout.save_optimizer", "--no-save-optim", True)
        ledger.warn("layout.save_optimizer: a run that stops after a checkpoint cannot be resumed.")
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
    ledger.set(
        "layout.nodes", "--num-gpus-per-node", nodes[0] if len(nodes) > 1 or layout.colocate else layout.gpus_per_node
    )
    ledger.set("layout.policy.tensor_parallel", "--rollout-num-gpus-per-engine", layout.policy.tensor_parallel)
    fraction = layout.policy.memory_fraction
    if layout.colocate and fraction > FRACTION_IN_TURNS:
        reason = (
            f"It is {FRACTION_IN_TURNS} and not {fraction}, since the trainer keeps a part of each GPU between turns."
        )
        ledger.deviate("layout.policy.memory_fraction", reason)
        fraction = FRACTION_IN_TURNS
    ledger.set("layout.policy.memory_fraction", "--sglang-mem-fraction-static", fraction)
    # SGLang would size its cache and its graphs for far more requests than the buffer sends.
    ledger.set(FRAMEWORK, "--sglang-max-running-requests", max(256, layout.in_flight))
    if experts := expert_count(model):
        # Blackwell's default back end rearranges the experts, which breaks the weight sync.
        ledger.set(FRAMEWORK, "--sglang-moe-runner-backend", "triton")
        if experts % layout.policy.tensor_parallel == 0:  # whole experts on each GPU, as in the published runs
            ledger.set(FRAMEWORK, "--sglang-ep-size", layout.policy.tensor_parallel)
    if "--spec" in model:  # as in upstream's own runs of Qwen3.5
        ledger.set(FRAMEWORK, "--sglang-mamba-radix-cache-strategy", "extra_buffer")


def map_turns(ledger: Ledger) -> None:
    """The engines free their weights and cache while the trainer works, and the trainer waits in the host's memory."""
    if not ledger.spec.layout.colocate:
        return
    for flag in ("--colocate", "--offload-train", "--offload-rollout"):
        ledger.set("layout.colocate", flag, True)


def map_drafts(ledger: Ledger, has_head: bool) -> None:
    """The head keeps the base's weights. The policy verifies each draft, and gives its own log-probabilities."""
    field, tokens = "layout.speculative_tokens", ledger.spec.layout.speculative_tokens
    if not tokens:
        return
    if not has_head:
        ledger.refuse(field, "the student has no multi-token prediction head. Set it to 0.")
    ledger.set(field, "--sglang-speculative-algorithm", "EAGLE")
    ledger.set(field, "--sglang-speculative-num-steps", tokens)
    ledger.set(field, "--sglang-speculative-eagle-topk", 1)
    ledger.set(field, "--sglang-speculative-num-draft-tokens", tokens + 1)  # with the token that they follow
    for flag in ("--sglang-speculative-accept-threshold-single", "--sglang-speculative-accept-threshold-acc"):
        ledger.set(field, flag, 1.0)  # below 1, samples are no longer drawn from the policy
