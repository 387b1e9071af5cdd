"""The frameworks sort Ray's GPUs by node address and then by index. The first ones train, and the rest generate."""

from collections import Counter

from opd.shared.spec.layout import Layout, Role, Slot
from opd.shared.spec.recipe import Recipe


def ray_slots(layout: Layout, recipe: Recipe) -> list[Slot]:
    """In the frameworks' order, since `Launch.hosts` ascend."""
    return [slot for slot in layout.slots(recipe) if slot.role != "teacher"]


def gpus_by_node(layout: Layout, recipe: Recipe, role: Role) -> list[int]:
    counts = Counter(slot.node for slot in layout.slots(recipe) if slot.role == role for _ in slot.gpus)
    return list(counts.values())


def obstacle(layout: Layout, recipe: Recipe) -> str | None:
    roles = [slot.role for slot in ray_slots(layout, recipe)]
    if "trainer" in roles[roles.index("policy") :]:
        return "It gives the trainer the nodes with the lowest addresses, so layout.nodes must list the trainer first."
    for role in ("trainer", "policy"):
        if len(set(gpus_by_node(layout, recipe, role))) > 1:
            return f"It needs the same number of {role} GPUs on each node that has any."
    return None
