"""The layout as verl's keys: its pools of GPUs, and the trainer and the engines on them."""

import itertools
from collections import Counter

from opd.frameworks.common.layouts import gpus_by_node
from opd.frameworks.verl.keys import ACTOR, FSDP, FUSED, MODEL, ROLLOUT, teacher_section
from opd.shared.adapter import Launch
from opd.shared.parity import FRAMEWORK, Ledger
from opd.shared.spec.layout import Layout, OwnEngine, Role
from opd.shared.spec.recipe import Recipe


def _replicas(layout: Layout, recipe: Recipe) -> dict[str, int]:
    """By task. verl cuts its pool of teachers in this order, and with the widest first, fewest straddle two nodes."""
    counts = Counter(slot.task for slot in layout.slots(recipe) if slot.task)
    return {
        task: counts[task] for task in sorted(counts, key=lambda task: -layout.teacher_engine(task).tensor_parallel)
    }


def _teacher_straddles(layout: Layout, recipe: Recipe) -> bool:
    replicas = _replicas(layout, recipe)
    sizes = [layout.teacher_engine(task).tensor_parallel for task in replicas for _ in range(replicas[task])]
    return not set(itertools.accumulate(gpus_by_node(layout, recipe, "teacher"))) <= set(itertools.accumulate(sizes))


def obstacle(layout: Layout, recipe: Recipe) -> str | None:
    roles: tuple[Role, ...] = ("trainer", "policy", "teacher")
    for role in roles:
        if len(set(counts := gpus_by_node(layout, recipe, role))) > 1:
            kind = "pooled" if layout.colocate and role != "teacher" else role
            return f"It needs the same number of {kind} GPUs on every node that has any, and not {counts}."
    if _teacher_straddles(layout, recipe):
        return "It would split a teacher between two nodes. Put the teachers on one, or give them one tensor_parallel."
    trainer = layout.trainer
    if layout.trainer_gpus % trainer.context_parallel:
        return f"trainer.context_parallel ({trainer.context_parallel}) must divide the trainer's GPUs."
    ranks, samples = layout.trainer_gpus // trainer.context_parallel, recipe.batch_prompts * recipe.samples_per_prompt
    if samples % ranks:
        fewer = max(size for size in range(1, ranks) if samples % size == 0) * trainer.context_parallel
        holder = "pool of the trainer and the policy" if layout.colocate else "trainer"
        return (
            f"Its trainer's {ranks} data-parallel ranks cannot share a batch of {samples} samples equally, "
            f"so the first update would fail. Set batch_prompts to a multiple of {ranks}, "
            f"or give the {holder} {fewer} GPUs in layout.nodes."
        )
    if trainer.tokens_per_gpu * trainer.context_parallel < recipe.sampling.context_tokens:
        return (
            f"trainer.tokens_per_gpu x context_parallel is below the context of {recipe.sampling.context_tokens}, "
            "so the first long sample would end the run."
        )
    return None


def _pools(ledger: Ledger) -> None:
    layout = ledger.spec.layout
    sections: dict[Role, str] = {"trainer": "trainer", "policy": ROLLOUT, "teacher": "distillation"}
    if layout.colocate:
        del sections["policy"]  # its engines start on the trainer's GPUs
    for role, section in sections.items():
        pool = gpus_by_node(layout, ledger.spec.recipe, role)
        ledger.set("layout.nodes", f"{section}.nnodes", len(pool))
        ledger.set("layout.nodes", f"{section}.n_gpus_per_node", pool[0])
    ledger.set("layout.nodes", "actor_rollout_ref.hybrid_engine", layout.colocate)  # engines on the trainer's GPUs
    if layout.gpu:
        ledger.deviate("layout.nodes", "Each role has its number of GPUs, but Ray chooses which. The run records them.")


def _turns(ledger: Ledger) -> None:
    """As in verl's examples of distillation: the engines sleep while it trains, and the trainer waits on the host."""
    ledger.expect("layout.colocate", f"{ROLLOUT}.free_cache_engine", True)
    ledger.expect("layout.colocate", f"{ROLLOUT}.enable_sleep_mode", True)
    if not ledger.spec.layout.trainer.cpu_optimizer:  # which keeps it all there anyway
        ledger.set("layout.colocate", f"{FSDP}.param_offload", True)
        ledger.set("layout.colocate", f"{FSDP}.optimizer_offload", True)


def _trainer(ledger: Ledger) -> None:
    trainer = ledger.spec.layout.trainer
    ledger.set(FRAMEWORK, f"{ACTOR}.strategy", "fsdp2")
    ledger.set(FRAMEWORK, FUSED, False)  # with FSDP2, they leave the head's gradient wrong
    for key in (f"{MODEL}.use_remove_padding", f"{MODEL}.enable_gradient_checkpointing", "trainer.balance_batch"):
        ledger.expect(FRAMEWORK, key, True)  # the published runs' memory and speed rest on these defaults
    for name in ("tensor_parallel", "sequence_parallel", "expert_parallel"):
        field, value = f"layout.trainer.{name}", getattr(trainer, name)
        if value is True or value > 1:
            ledger.deviate(field, "Not used: FSDP2 shards every weight over all the trainer's GPUs.")
        else:
            ledger.note(field, "FSDP2 has none", value)
    ledger.set("layout.trainer.context_parallel", f"{FSDP}.ulysses_sequence_parallel_size", trainer.context_parallel)
    ledger.set("layout.trainer.tokens_per_gpu", f"{ACTOR}.use_dynamic_bsz", True)
    ledger.set("layout.trainer.tokens_per_gpu", f"{ACTOR}.ppo_max_token_len_per_gpu", trainer.tokens_per_gpu)
    ledger.set("layout.trainer.cpu_optimizer", f"{FSDP}.offload_policy", trainer.cpu_optimizer)
    if trainer.cpu_optimizer:
        ledger.deviate("layout.trainer.cpu_optimizer", "Weights and gradients are kept on the CPU along with Adam.")


def _engine(ledger: Ledger, role: Role, section: str, task: str = "") -> None:
    layout = ledger.spec.layout
    ledger.set(FRAMEWORK, f"{section}.name", "vllm")
    ledger.set(FRAMEWORK, f"{section}.disable_log_stats", False)  # else /metrics has no counts
    for name, key in (("tensor_parallel", "tensor_model_parallel_size"), ("memory_fraction", "gpu_memory_utilization")):
        usual, own = getattr(getattr(layout, role), name), getattr(layout.teachers.get(task, OwnEngine()), name)
        if own is None:
            ledger.set(f"layout.{role}.{name}", f"{section}.{key}", usual)
        else:
            ledger.set("layout.teachers", f"{section}.{key}", own)
            ledger.note(f"layout.{role}.{name}", "for a teacher without its own", usual)


def _teachers(ledger: Ledger, launch: Launch) -> None:
    recipe, sampling = ledger.spec.recipe, ledger.spec.recipe.sampling
    ledger.expect("tasks", "distillation.teacher_key", "data_source")
    for task, replicas in _replicas(ledger.spec.layout, recipe).items():
        teacher = teacher_section(task)
        ledger.set("tasks", f"{teacher}.key", task)
        ledger.set("tasks", f"{teacher}.model_path", launch.models[f"teacher-{task}"])
        ledger.set("tasks", f"{teacher}.inference.load_format", "auto")  # the default, dummy, is random weights
        ledger.set("layout.nodes", f"{teacher}.num_replicas", replicas)
        _engine(ledger, "teacher", f"{teacher}.inference", task)
        ledger.set(FRAMEWORK, f"{teacher}.inference.enforce_eager", True)  # as verl's stock teacher: it never decodes
        # A teacher generates one token after the whole sample.
        ledger.set("sampling.context_tokens", f"{teacher}.inference.max_model_len", sampling.context_tokens + 1)
        ledger.set("sampling.context_tokens", f"{teacher}.inference.prompt_length", sampling.prompt_tokens)
        ledger.set("sampling.response_tokens", f"{teacher}.inference.response_length", sampling.response_tokens)


def map_layout(ledger: Ledger, launch: Launch) -> None:
    _pools(ledger)
    if ledger.spec.layout.colocate:
        _turns(ledger)
    _trainer(ledger)
    _engine(ledger, "policy", ROLLOUT)
    _teachers(ledger, launch)
