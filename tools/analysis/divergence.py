"""The held-out reverse KL of a run's students, on the tasks that have no verifier. Lower is better."""

from collections.abc import Iterator
from pathlib import Path

from opd.shared.files import read_json
from opd.shared.run_folder import RunFolder, checkpoint_name
from opd.shared.spec.recipe import Recipe
from opd.shared.statistics import paired_per_token
from opd.shared.summaries import KlSummary, teacher_of
from opd.tools.analysis.partial_reads import Missing, as_we_wrote_it
from opd.tools.analysis.schema import HeldOutKl, Kls
from opd.tools.analysis.scores import update_of


@as_we_wrote_it()
def _read(path: Path, base: Path) -> dict[str, HeldOutKl]:
    summary, found = read_json(path), {}
    before = read_json(base) if base.exists() and base != path else {}
    for task, own in summary.get("reverse_kl", {}).items():
        if own["mean"] is None:
            continue
        stored = {name: own[name] for name in ("mean", "ci95", "complete", "problems", "scored", "truncated")}
        found[task] = HeldOutKl(**stored, teacher=teacher_of(own))
        theirs: KlSummary | None = before.get("reverse_kl", {}).get(task)
        if theirs and theirs["complete"] and own["complete"] and teacher_of(theirs) == teacher_of(own):
            change = paired_per_token(own["per_problem"], theirs["per_problem"])
            changed = {"change": change.difference, "change_ci95": change.ci95, "is_clear": change.distinguishable}
            found[task] = found[task].model_copy(update=changed)
    return found


def read_kls(run: RunFolder, recipe: Recipe, missing: Missing) -> Kls:
    found: Kls = {task: {} for task in recipe.teachers if not recipe.is_scored(task)}
    students = {path.parent.name: path for path in run.benchmarks.glob("*/summary.json") if found}
    base = run.benchmarks / "base" / "summary.json"
    for model in sorted((name for name in students if update_of(name) is not None), key=lambda x: update_of(x) or 0):
        own = missing.read(f"The benchmark of {model}", lambda: _read(students[model], base)) or {}  # noqa: B023
        for task, models in found.items():
            if task in own:
                models[model] = own[task]
            if task not in own or not own[task].complete:
                missing.add(f"The benchmark of {model} on {task} is incomplete.")
    for models in found.values():
        if final := models.get(checkpoint_name(recipe.updates)):
            models["final"] = final
    return {task: models for task, models in found.items() if models}


def kl_curve(kls: Kls, task: str) -> Iterator[tuple[int, HeldOutKl]]:
    """Each student with a whole benchmark of the task, and its update."""
    for model, found in kls.get(task, {}).items():
        if found.complete and (update := update_of(model)) is not None:
            yield update, found
