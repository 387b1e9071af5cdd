"""Each response's two scores and why it missed, and their sums over a task."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, cast

import numpy as np

from opd.shared.statistics import interval95, pass_at, problem_means
from opd.shared.summaries import ByValue, Misses
from opd.shared.tasks.judging import judge
from opd.shared.tasks.problems import Problem


@dataclass(frozen=True)
class Mark:
    miss: Literal["cut_off", "no_answer", "spelling", "wrong"] | None
    by_value: bool
    credit: float

    @property
    def strict(self) -> int:
        return int(self.miss is None)


def mark(problem: Problem, response: str, thinking: bool, status: str | None) -> Mark | None:
    """None for an unscored response."""
    found = judge(problem, response, thinking, status)
    if found is None:
        return None
    by_value, paid = found.by_value, found.credit
    if found.strict:
        return Mark(None, by_value, paid)
    if found.answer:
        return Mark("spelling" if by_value else "wrong", by_value, paid)
    return Mark("cut_off" if status == "length" else "no_answer", by_value, paid)


def figures(per_problem: Mapping[str, Sequence[int]], k: int) -> dict[str, object]:
    """`avg@k`, `ci95` and each `pass@j`, from each problem's [correct, scored]."""
    means, counts = list(problem_means(per_problem).values()), per_problem.values()
    passes = {j: [pass_at(j, count, right) for right, count in counts if count >= j] for j in range(1, k + 1)}
    return {
        f"avg@{k}": float(np.mean(means)) if means else None,
        "ci95": interval95(means, sum(count for _, count in counts)),
        **{f"pass@{j}": float(np.mean(each)) if each else None for j, each in passes.items()},
    }


@dataclass
class Marks:
    per_problem: dict[str, list[int]] = field(default_factory=dict)
    """[right by value, scored]."""
    misses: Misses = field(default_factory=lambda: Misses(cut_off=0, no_answer=0, spelling=0, wrong=0))

    def add(self, problem_id: str, given: Mark) -> None:
        counts = self.per_problem.setdefault(problem_id, [0, 0])
        counts[0] += int(given.by_value)
        counts[1] += 1
        if given.miss:
            self.misses[given.miss] += 1

    def by_value(self, problem_ids: Iterable[str], k: int) -> ByValue:
        per_problem = {problem: self.per_problem.get(problem, [0, 0]) for problem in problem_ids}
        return cast(ByValue, figures(per_problem, k) | {"per_problem": per_problem})  # its keys depend on k
