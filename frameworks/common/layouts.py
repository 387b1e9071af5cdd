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


def _takes_turns(layout: Layout, recipe: Recipe, obstacle: Obstacle) -> bool:
    pooled, trainer = layout.model_copy(update={"colocate": True}), layout.trainer
    if _why_not(pooled, recipe, obstacle):
        return False
    ranks = pooled.trainer_gpus // (trainer.tensor_parallel * trainer.context_parallel)
    return recipe.batch_prompts * recipe.samples_per_prompt % ranks == 0


def _mend(spec: Spec, obstacle: Obstacle) -> str:
    asked, recipe = spec.layout, spec.recipe
    working = [layout for layout in builtin_layouts(spec.framework) if _why_not(layout, recipe, obstacle) is None]
    working = [layout for layout in working if layout.gpu == asked.gpu] or working
    if not working:
        return "No built-in layout suits this recipe: write your own."
    in_turns = [layout for layout in working if asked.colocate and _takes_turns(layout, recipe, obstacle)]
    named = in_turns or working
    mend = f"Use layout {' or '.join(layout.name for layout in named)}"
    is_by_default = asked.nodes and recipe.name == asked.default_recipe
    if is_by_default and any(layout.default_recipe != recipe.name for layout in named):
        mend += f" with --recipe {recipe.name}"
    if asked.colocate and not in_turns:
        return f"{mend}, without colocate."
    if asked.colocate and asked.name in {layout.name for layout in working if layout not in in_turns}:
        return f"{mend}, or set layout.colocate=false."
    return f"{mend}."


def require_layout(spec: Spec, obstacle: Obstacle) -> None:
    if reason := _why_not(spec.layout, spec.recipe, obstacle):
        raise BadInput(f"{spec.framework} cannot run on {spec.layout.name}. {reason}\n{_mend(spec, obstacle)}")
