"""An entry's benchmarked checkpoints: how good each is over all tasks, what it took, and whether it beats another."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from opd.shared.run_folder import checkpoint_name
from opd.shared.statistics import FEWEST_DIFFERING, paired_difference
from opd.tools.analysis import noise
from opd.tools.analysis.entries import Entry, Member
from opd.tools.analysis.formulas import known, mean
from opd.tools.analysis.scores import spent_until, update_of

SAME_SCORE = 0.05
"""Scores that are shown to lie nearer than this are the same quality."""
SAME_KL = 0.05
"""The same for the held-out reverse KL, as a share of the base's."""
_LEAST_SHARED = 0.95
"""Of their problems. A few may have gone unscored for one of two students."""


def model_at(update: int) -> str:
    return checkpoint_name(update) if update else "base"


@dataclass(frozen=True)
class Scale:
    """The mean over some tasks of their score, or else of their held-out reverse KL."""

    tasks: tuple[str, ...]
    is_kl: bool = False
    tolerance: float = SAME_SCORE

    @property
    def title(self) -> str:
        measure = "held-out reverse KL" if self.is_kl else "score"
        return f"mean {measure}" if len(self.tasks) > 1 else measure

    @property
    def sign(self) -> int:
        return -1 if self.is_kl else 1

    def say(self, value: float) -> str:
        return f"{value:z.4f}" if self.is_kl else f"{value:z.3f}"

    def of(self, member: Member, model: str) -> float | None:
        if self.is_kl:
            values = [found.mean for task in self.tasks if (found := member.kl(model, task))]
        else:
            values = known(member.score(model, task) for task in self.tasks)
        return fmean(values) if len(values) == len(self.tasks) else None


def scales_of(members: Sequence[Member], model: str = "final") -> list[Scale]:
    """Over the tasks on which all of them can be compared. The score comes first."""
    tasks = list(members[0].typed.meta.recipe["tasks"]) if members else []
    scored = tuple(task for task in tasks if all(each.score(model, task) is not None for each in members))
    kls = {task: [found for each in members if (found := each.kl(model, task))] for task in tasks}
    near = tuple(
        task for task, found in kls.items() if len(found) == len(members) and len({kl.teacher for kl in found}) == 1
    )
    scales = [Scale(scored)] if scored else []
    if near:
        levels = (Scale(near, is_kl=True).of(each, name) for name in ("base", model) for each in members)
        scales.append(Scale(near, is_kl=True, tolerance=SAME_KL * max(map(abs, known(levels)))))
    return scales


@dataclass(frozen=True)
class Lead:
    """Above zero is better, on any scale. The margins are half of a 95% interval."""

    size: float
    over_problems: float | None
    """None where the two were not benchmarked on the same problems, with each problem's result."""
    over_seeds: float | None
    problems: int
    """Of a task."""
    has_enough_differing: bool

    @property
    def margin(self) -> float:
        return math.inf if self.over_problems is None else max(self.over_problems, self.over_seeds or 0)

    @property
    def is_ahead(self) -> bool:
        return self.has_enough_differing and self.size > self.margin

    @property
    def is_behind(self) -> bool:
        return self.has_enough_differing and -self.size > self.margin


@dataclass(frozen=True, eq=False)
class Student:
    """One checkpoint, over the seeds of an entry. Update 0 is the base."""

    entry: Entry
    update: int

    def values(self, scale: Scale) -> list[float]:
        return known(scale.of(member, model_at(self.update)) for member in self.entry.members)

    def value(self, scale: Scale) -> float:
        return fmean(self.values(scale))

    def spent(self, column: str) -> float | None:
        """On the updates up to it, with start-up."""
        found = [spent_until(member.typed.updates, self.update, column) for member in self.entry.members]
        return None if None in found else mean(found)

    @functools.cached_property
    def _per_problem(self) -> dict[str, dict[str, float]]:
        entry, model = self.entry, model_at(self.update)
        tasks = entry.about.recipe["tasks"]
        return {task: entry.per_problem(model, task) or entry.kl_per_problem(model, task) for task in tasks}

    def lead(self, other: "Student", scale: Scale) -> Lead:
        """One test over all tasks: a test for each would find a difference in noise more often."""
        ours, theirs = self.values(scale), other.values(scale)
        size, seeds = scale.sign * (fmean(ours) - fmean(theirs)), noise.seed_margin(ours, theirs)
        if self.entry is other.entry:  # each seed against itself
            seeds = noise.paired_margin(ours, theirs)
        halves, counts, differing = [], [], 0
        for task in scale.tasks:
            a, b = self._per_problem[task], other._per_problem[task]
            shared, interval = a.keys() & b.keys(), paired_difference(a, b, math.inf).ci95
            if not interval or len(shared) < _LEAST_SHARED * max(len(a), len(b)):
                return Lead(size, None, seeds, 0, has_enough_differing=False)
            differing += sum(a[problem] != b[problem] for problem in shared)
            # That n problems all agree rules out no more than a share of 3 / n that would not.
            halves.append((interval[1] - interval[0]) / 2 or (0 if scale.is_kl else 3 / len(shared)))
            counts.append(len(shared))
        return Lead(size, math.hypot(*halves) / len(halves), seeds, min(counts), differing >= FEWEST_DIFFERING)

    def beats(self, other: "Student", scales: Sequence[Scale]) -> bool:
        leads = [self.lead(other, scale) for scale in scales]
        return any(lead.is_ahead for lead in leads) and not any(lead.is_behind for lead in leads)

    def matches(self, other: "Student", scales: Sequence[Scale]) -> bool:
        """Shown to be as good. A difference that is lost in wide noise does not show that."""
        leads = {scale: self.lead(other, scale) for scale in scales if other is not self}
        return all(not lead.is_behind and lead.size - lead.margin >= -scale.tolerance for scale, lead in leads.items())


def benchmarked_updates(member: Member) -> list[int]:
    """Those with a whole benchmark of some task, in order."""
    summary = member.typed.summary
    models = {*summary.benchmarks, *(model for each in summary.reverse_kl.values() for model in each)}
    return sorted(update for model in models if (update := update_of(model)) is not None and scales_of([member], model))


def students_of(entry: Entry, scales: Sequence[Scale]) -> list[Student]:
    """Those that every run of the entry has on every scale, in order."""
    students = (Student(entry, update) for update in benchmarked_updates(entry.members[0]))
    return [each for each in students if all(len(each.values(scale)) == len(entry.members) for scale in scales)]
