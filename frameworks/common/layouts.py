"""What a layout gives each role, and refusing one with another that works."""

from collections import Counter
from collections.abc import Callable

from opd.shared.errors import BadInput
from opd.shared.parity import Ledger
from opd.shared.spec.layout import Layout, Role
from opd.shared.spec.loader import builtin_layouts
from opd.shared.spec.recipe import Recipe
from opd.shared.spec.spec import Spec

Obstacle = Callable[[Layout, Recipe], str | None]
"""Why a framework cannot run on a cluster layout, as a sentence, or None when it can."""


def gpus_by_node(layout: Layout, recipe: Recipe, role: Role) -> list[int]:
    """The role's GPUs on each node that has any."""
    return list(Counter(slot.node for slot in layout.slots(recipe) if slot.role == role for _ in slot.gpus).values())


def warn_of_tensors_across_nodes(ledger: Ledger) -> None:
    """For Megatron, whose tensor-parallel groups are neighbouring ranks. No engine of a layout spans nodes."""
    layout = ledger.spec.layout
    if any(gpus % layout.trainer.tensor_parallel for gpus in gpus_by_node(layout, ledger.spec.recipe, "trainer")):
        ledger.warn(
            "layout.trainer.tensor_parallel: a group spans nodes, so every layer waits for the network. "
            "Use a size that divides a node's trainer GPUs."
        )


def _why_not(layout: Layout, recipe: Recipe, obstacle: Obstacle) -> str | None:
    try:
        slots = layout.slots(recipe)
    except BadInput as error:
        return str(error)
    if not any(slot.gpus for slot in slots):
        return "It needs a cluster's GPUs."
    return obstacle(layout, recipe)


def require_layout(spec: Spec, obstacle: Obstacle) -> None:
    reason = _why_not(spec.layout, spec.recipe, obstacle)
    if reason is None:
        return
    working = [layout for layout in builtin_layouts(spec.framework) if _why_not(layout, spec.recipe, obstacle) is None]
    names = [layout.name for layout in working if layout.gpu == spec.layout.gpu] or [each.name for each in working]
    plain = ", without colocate" if spec.layout.colocate else ""
    mend = (
        f"Use layout {' or '.join(names)}{plain}." if names else "No built-in layout suits this recipe: write your own."
    )
    raise BadInput(f"{spec.framework} cannot run on {spec.layout.name}. {reason}\n{mend}")
