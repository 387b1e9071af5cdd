"""The spec that a run folder holds, and the changes to it that are allowed."""

import time

from opd.shared.adapter import Adapter
from opd.shared.errors import BadInput
from opd.shared.run_folder import RunFolder
from opd.shared.spec.spec import Difference, Spec, differences
from opd.tools.campaign import record


def changes(before: Spec, after: Spec) -> list[Difference]:
    """The site may change freely, and a name is only a label."""
    free = {"name", "default_recipe", *after.layout.place.free_keys}
    unchecked = {"site": True, "recipe": {"name"}, "layout": free}
    return list(differences(*(spec.model_dump(mode="json", exclude=unchecked) for spec in (before, after))))  # type: ignore[arg-type]


def _obstacle(change: Difference, spec: Spec, finished: int) -> str | None:
    """Why no permission could make this change sound."""
    if not change.key.startswith("recipe."):
        return "One run folder holds one framework and one layout."
    if finished and change.key in ("recipe.student.model", "recipe.student.revision"):
        return "Its checkpoints come from the earlier student."
    if change.key == "recipe.updates" and spec.recipe.updates < finished:
        return f"It already has a checkpoint of update {finished}."
    return None


def store_spec(run: RunFolder, spec: Spec, adapter: Adapter, allow_change: bool) -> None:
    """A folder that was only planned takes any spec. Once something has run in it, a change needs permission."""
    if has_begun := record.has_begun(run):
        record.keep(run)  # while the recipe is still the one that ran
    finished, recorded = adapter.resume_point(run), run.recipe_changes()
    found = changes(run.read_spec(), spec) if has_begun else []
    if found:
        listing = f"{run.path} was started with other settings:\n" + "".join(f"  {change}\n" for change in found)
        for obstacle in filter(None, (_obstacle(change, spec, finished) for change in found)):
            raise BadInput(f"{listing}{obstacle} Choose another --out.")
        if not allow_change:
            raise BadInput(f"{listing}Choose another --out, or go on with --allow-recipe-change, which is recorded.")
        recorded.append({"at": time.time(), "after_update": finished, "differences": [vars(each) for each in found]})
    if has_begun and (found or not record.needs_only_report(run)):
        record.refuse_lost_weights(spec, run)
    run.write_spec(spec, recorded)


def is_done_as(spec: Spec, run: RunFolder) -> bool:
    """Whether the run is finished, and `spec` asks for nothing more."""
    return record.needs_only_report(run) and not changes(run.read_spec(), spec)
