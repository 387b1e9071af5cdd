"""The spec that a run folder holds, and the changes to it that are allowed."""

import os
import time
from collections.abc import Iterator

from opd.shared.adapter import Adapter
from opd.shared.errors import BadInput
from opd.shared.files import digest
from opd.shared.run_folder import RunFolder
from opd.shared.spec.spec import Difference, Spec, differences
from opd.shared.tasks.store import TaskEntry, describe, sources, splits_of
from opd.tools.campaign import record


def _without_places(spec: Spec) -> Spec:
    tasks = {name: task.without_places() for name, task in spec.recipe.tasks.items()}
    return spec.model_copy(update={"recipe": spec.recipe.model_copy(update={"tasks": tasks})})


def changes(before: Spec, after: Spec) -> list[Difference]:
    """The site may change freely, and a name is only a label. A task's files count by their content alone."""
    before, after = _without_places(before), _without_places(after)
    free = {"name", "default_recipe", *after.layout.place.free_keys}
    unchecked = {"site": True, "recipe": {"name"}, "layout": free}
    return list(differences(*(spec.model_dump(mode="json", exclude=unchecked) for spec in (before, after))))  # type: ignore[arg-type]


def _content(entry: TaskEntry) -> str:
    prompts = sum(split["count"] for split in entry["splits"].values())
    return f"{prompts:,} prompts, content {digest(entry['splits'])[:8]}"


def _data_changes(run: RunFolder, spec: Spec) -> Iterator[Difference]:
    """In the user's files, for the tasks whose settings are as they were."""
    frozen = run.data.manifest() if spec.recipe.own_tasks else {}
    for source in sources(spec.recipe):
        entry, key = frozen.get(source.task), f"recipe.tasks.{source.task}"
        if not source.own or not entry or entry["source"] != source.as_json():
            continue
        if run.data.has_other_code(source):
            yield Difference(f"{key}.verifier", f"the code in data/{source.task}/verifier.py", "other code")
        elif not run.data.has(source):
            now = describe(source, splits_of(source))
            yield Difference(f"{key}.{source.own.source_name}", _content(entry), _content(now))


def _check_files(run: RunFolder, spec: Spec) -> None:
    """A frozen copy stands for a file that is gone, but not for a misspelt one. Other data must be readable."""
    if not spec.recipe.own_tasks:
        return
    before = run.read_spec().recipe.tasks if run.spec_path.exists() else {}
    for source in (each for each in sources(spec.recipe) if each.own):
        known = [path.name for path in before[source.task].files] if source.task in before else []
        for path in spec.recipe.tasks[source.task].files:
            if path.name not in known and not os.path.exists(path):  # noqa: PTH110 (never raises)
                raise BadInput(f"tasks.{source.task}: there is no {path}. A path starts from the recipe's folder.")
        if source.task not in run.data.manifest():
            splits_of(source)


def _obstacle(change: Difference, spec: Spec, finished: int) -> str | None:
    """Why no permission could make this change sound."""
    if not change.key.startswith("recipe."):
        return "One run folder holds one framework and one layout."
    if finished and change.key in ("recipe.student.model", "recipe.student.revision"):
        return "Its checkpoints come from the earlier student."
    if finished and f"{change.key}.".startswith("recipe.lora."):
        return "Its checkpoints have another LoRA, or none."
    if change.key == "recipe.updates" and spec.recipe.updates < finished:
        return f"It already has a checkpoint of update {finished}."
    return None


def store_spec(run: RunFolder, spec: Spec, adapter: Adapter, allow_change: bool) -> None:
    """A folder that was only planned takes any spec. Once something has run in it, a change needs permission."""
    _check_files(run, spec)
    if has_begun := record.has_begun(run):
        record.keep(run)  # while the recipe is still the one that ran
    finished, recorded = adapter.resume_point(run), run.recipe_changes()
    found = [*changes(run.read_spec(), spec), *_data_changes(run, spec)] if has_begun else []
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
    return record.needs_only_report(run) and not changes(run.read_spec(), spec) and not any(_data_changes(run, spec))
