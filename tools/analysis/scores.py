"""A run's benchmark results, and what it took to reach a score."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import cast

from opd.shared.files import read_json
from opd.shared.run_folder import RunFolder, checkpoint_name
from opd.shared.spec.recipe import Recipe
from opd.shared.statistics import problem_means
from opd.shared.summaries import ByValue, TaskSummary, average, by_value, miss_counts
from opd.shared.tasks.rescoring import with_by_value
from opd.shared.tasks.store import Store
from opd.shared.tasks.unanswered import Unanswered
from opd.tools.analysis.formulas import total
from opd.tools.analysis.imported import Imported
from opd.tools.analysis.partial_reads import Missing, as_we_wrote_it
from opd.tools.analysis.schema import Row, Scores, Target, also_as_dicts

GAP_CLOSED = 0.8
"""The default target lies this far along the way from the base's score to the teacher's."""


def benchmarked(recipe: Recipe) -> list[str]:
    """The models that a finished run has a benchmark of. A teacher has none where the measure is the KL to it."""
    teachers = [f"teacher-{task}" for task in recipe.teachers if recipe.is_scored(task)]
    return ["base", *teachers, *map(checkpoint_name, recipe.checkpoints)]


def whole_score(benchmarks: Scores, model: str, task: str) -> float | None:
    """None for a benchmark that has not finished, whose score may lean towards the short responses."""
    scores = benchmarks.get(model, {}).get(task, {})
    return average(scores)[1] if scores.get("complete", True) else None


def scores_by_value(benchmarks: Scores) -> Scores:
    return {model: {task: by_value(scores) for task, scores in tasks.items()} for model, tasks in benchmarks.items()}


def update_of(model: str) -> int | None:
    """How many updates a student has had. None for a teacher, and for `final`, which repeats the last."""
    found = re.fullmatch(r"update-(\d+)", model)
    return int(found[1]) if found else 0 if model == "base" else None


def curve(benchmarks: Scores, task: str) -> Iterator[tuple[int, float, TaskSummary]]:
    """Each student with a whole benchmark of the task: its update, its score, and all its figures."""
    for model, tasks in benchmarks.items():
        update, score = update_of(model), whole_score(benchmarks, model, task)
        if update is not None and score is not None:
            yield update, score, tasks[task]


@as_we_wrote_it()
def read_tasks(path: Path, data: Store | None = None) -> dict[str, TaskSummary]:
    tasks = with_by_value(read_json(path), path.parent, data)["tasks"]
    for scores in tasks.values():
        Unanswered.of(scores).fault()  # a figure of another shape raises here, and not in a report
        miss_counts(scores)
        problem_means(by_value(scores).get("per_problem", {}))
    return {task: cast(TaskSummary, dict(scores)) for task, scores in tasks.items()}


def read_benchmarks(run: RunFolder, recipe: Recipe, source: Imported | None, missing: Missing) -> Scores:
    """Found by their own folders, so a copy of the run needs no checkpoints."""
    final = checkpoint_name(recipe.updates)
    found: Scores = {
        final if model == "final" else model: {
            task: cast(TaskSummary, {f"avg@{recipe.benchmark.samples}": value, "ci95": None})
            for task, value in tasks.items()
        }
        for model, tasks in (source.scores if source else {}).items()
    }
    for path in run.benchmarks.glob("*/summary.json"):
        tasks = missing.read(f"The benchmark of {path.parent.name}", lambda: read_tasks(path, run.data))  # noqa: B023
        if tasks is not None:
            found[path.parent.name] = tasks
    students = sorted(update for model in found if (update := update_of(model)))
    order = ["base", *(f"teacher-{task}" for task in recipe.teachers), *map(checkpoint_name, students)]
    found = {model: found[model] for model in order if model in found}
    for model, tasks in found.items():
        for task, scores in tasks.items():
            scores.pop("per_problem", None)
            (scores.get("by_value") or ByValue()).pop("per_problem", None)
            if not scores.get("complete", True):
                missing.add(f"The benchmark of {model} on {task} is incomplete.")
    return found | ({"final": found[final]} if final in found else {})


def default_targets(benchmarks: Scores, tasks: list[str]) -> dict[str, float]:
    found = {}
    for task in tasks:
        base, teacher = whole_score(benchmarks, "base", task), whole_score(benchmarks, f"teacher-{task}", task)
        if base is not None and teacher is not None and teacher > base:
            found[task] = round(base + GAP_CLOSED * (teacher - base), 3)
    return found


@also_as_dicts
def spent_until(rows: list[Row], update: int, column: str) -> float | None:
    """The sum of a column over updates 1 to `update`."""
    values = [row[column] for row in rows if row.update <= update]
    return None if len(values) != update else total(values) if update else 0.0


@also_as_dicts
def reach(benchmarks: Scores, rows: list[Row], task: str, wanted: float) -> Target:
    for update, score, _ in curve(benchmarks, task):
        if score >= wanted:
            seconds, usd = spent_until(rows, update, "window_s"), spent_until(rows, update, "cost_usd")
            return Target(score=wanted, update=update, seconds=seconds, usd=usd)
    return Target(score=wanted)
