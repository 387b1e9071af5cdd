"""Teachers that have nothing to teach by their task's score."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from opd.shared.files import read_json
from opd.shared.run_folder import RunFolder
from opd.shared.spec.recipe import Recipe
from opd.shared.statistics import paired_difference, problem_means
from opd.shared.summaries import TaskSummary, average
from opd.tools.analysis.partial_reads import UNREADABLE, as_we_wrote_it


def _scores(folder: Path, task: str) -> TaskSummary:
    scores: TaskSummary = read_json(folder / "summary.json")["tasks"][task]
    return scores


def _warning(task: str, base: TaskSummary, teacher: TaskSummary) -> str | None:
    if not (base.get("complete", True) and teacher.get("complete", True)):
        return None
    lead = paired_difference(problem_means(teacher["per_problem"]), problem_means(base["per_problem"]))
    if lead.difference is None or (lead.difference > 0 and lead.distinguishable):
        return None
    interval = f" [{lead.ci95[0]:+z.3f}, {lead.ci95[1]:+z.3f}]" if lead.ci95 else ""
    figures = (
        f"it scores {average(teacher)[1]:.3f} and the base {average(base)[1]:.3f}, a difference of "
        f"{lead.difference:+z.3f}{interval} over {lead.problems:,} problems"
    )
    if lead.difference > 0:
        return f"The teacher of {task} is not clearly better than the base: {figures}. A gain would be hard to show."
    return (
        f"The teacher of {task} is no better than the base: {figures}. Distilling it is unlikely to raise the score. "
        "Check its responses, or choose another teacher."
    )


def weak_teachers(run: RunFolder, recipe: Recipe) -> Iterator[str]:
    """As far as both have their benchmarks. A control experiment's teacher is weak on purpose."""
    for task in recipe.teachers if recipe.check_teachers else ():
        with contextlib.suppress(*UNREADABLE), as_we_wrote_it():  # the report names a damaged file
            base, teacher = (_scores(run.benchmarks / name, task) for name in ("base", f"teacher-{task}"))
            if warning := _warning(task, base, teacher):
                yield warning
