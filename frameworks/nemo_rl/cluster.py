"""A layout in NeMo-RL's terms. It counts in nodes, but each of its "nodes" is only a placement group of Ray's.

So on one machine we declare a node for each teacher and one for the trainer and the policy, and Ray packs them all in.
"""

from collections import Counter

from opd.shared.spec.layout import Layout
from opd.shared.spec.recipe import Recipe

_WHOLE_NODES = "On several nodes it gives whole nodes to the trainer, to the policy and to each teacher."


def is_one_node(layout: Layout) -> bool:
    return len(layout.nodes) == 1


def teacher_gpus(layout: Layout, recipe: Recipe, task: str) -> list[int]:
    """On each node that has any of that task's teacher."""
    return list(Counter(slot.node for slot in layout.slots(recipe) if slot.task == task for _ in slot.gpus).values())


def declared(layout: Layout, recipe: Recipe) -> tuple[int, int]:
    """Its `cluster`: the nodes, and the GPUs of each."""
    if is_one_node(layout):
        return 1 + len(recipe.teachers), layout.role_gpus("trainer", recipe) + layout.role_gpus("policy", recipe)
    return len(layout.nodes), layout.gpus_per_node


def _placing(layout: Layout, recipe: Recipe) -> str | None:
    if is_one_node(layout):
        _, most = declared(layout, recipe)
        if any(sum(teacher_gpus(layout, recipe, task)) > most for task in recipe.teachers):
            return f"On one node no teacher may have more GPUs than the trainer and the policy together, {most}."
        return None
    held = Counter((slot.node, slot.role, slot.task) for slot in layout.slots(recipe) for _ in slot.gpus)
    if len(held) < len(layout.nodes) or set(held.values()) != {layout.gpus_per_node}:
        return _WHOLE_NODES
    teacher_nodes = sum(node.teachers for node in layout.nodes)
    if teacher_nodes % len(recipe.teachers):
        return f"Its {len(recipe.teachers)} teachers cannot share {teacher_nodes} nodes equally."
    return None


def obstacle(layout: Layout, recipe: Recipe) -> str | None:
    if reason := _placing(layout, recipe):
        return reason
    gpus, trainer = layout.trainer_gpus, layout.trainer
    replicas, rest = divmod(gpus, trainer.tensor_parallel * trainer.context_parallel)
    if rest or gpus % trainer.expert_parallel:
        return f"The trainer's parallel sizes must divide its {gpus} GPUs."
    if recipe.batch_prompts * recipe.samples_per_prompt % replicas:
        return f"The samples of a batch must divide among the trainer's {replicas} data-parallel ranks."
    packed, context = trainer.tokens_per_gpu * trainer.context_parallel, recipe.sampling.context_tokens
    if packed < context:
        return (
            f"trainer.tokens_per_gpu times context_parallel is {packed}, too few for a sample of {context} tokens. "
            "Raise either."
        )
    if recipe.lora and trainer.context_parallel > 1:
        return (
            "Context parallelism needs packed samples, and a LoRA's are not packed. "
            f"Set layout.trainer.context_parallel to 1, and tokens_per_gpu to {context}."
        )
    return None
