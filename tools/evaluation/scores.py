"""From responses, one at a time, to a task's entry in `summary.json`. No response's text is kept."""

from collections import Counter
from dataclasses import dataclass, field
from importlib.metadata import version
from statistics import fmean
from typing import cast

import numpy as np

from opd.shared.statistics import problem_means
from opd.shared.summaries import TaskSummary
from opd.shared.tasks.marks import Marks, figures, mark
from opd.shared.tasks.problems import Problem, is_own
from opd.shared.tasks.scorer import THINK_END


def _mean(values: list[float] | list[bool]) -> float | None:
    return float(np.mean(values)) if values else None


@dataclass
class TaskScores:
    thinking: bool
    per_problem: dict[str, list[int]] = field(default_factory=dict)
    """[correct, scored]."""
    errors: Counter[str] = field(default_factory=Counter)
    """By problem."""
    closed: list[bool] = field(default_factory=list)
    statuses: list[str | None] = field(default_factory=list)
    tokens: list[int | None] = field(default_factory=list)
    credits: list[float] = field(default_factory=list)
    marks: Marks = field(default_factory=Marks)
    unscored: Counter[str] = field(default_factory=Counter)
    """By problem."""
    verifier: str | None = None
    """Of a task of the user's."""

    def add(self, problem: Problem, response: str, status: str | None, tokens: int | None) -> None:
        if is_own(problem):
            self.verifier = problem.metadata["verifier"]
        counts = self.per_problem.setdefault(problem.problem_id, [0, 0])
        if given := mark(problem, response, self.thinking, status):
            self.marks.add(problem.problem_id, given)
            counts[0] += given.strict
            counts[1] += 1
            self.credits.append(given.credit)
        else:
            self.unscored[problem.problem_id] += 1
        self.closed.append(THINK_END in response)
        self.statuses.append(status)
        self.tokens.append(tokens)

    def add_error(self, problem_id: str) -> None:
        self.per_problem.setdefault(problem_id, [0, 0])
        self.errors[problem_id] += 1

    def responses_to(self, problem_id: str) -> int:
        return self.per_problem.get(problem_id, [0, 0])[1] + self.unscored[problem_id]

    def samples_by_problem(self) -> list[int]:
        return [self.responses_to(problem) + self.errors[problem] for problem in self.per_problem]

    @property
    def generated_tokens(self) -> int | None:
        """Unknown as soon as one response's length is."""
        return sum(each or 0 for each in self.tokens) if self.tokens and None not in self.tokens else None

    def _lengths(self) -> dict[str, float] | None:
        if self.generated_tokens is None:
            return None
        return {f"p{share}": float(np.percentile(np.array(self.tokens), share)) for share in (50, 90, 99)}

    def summary(self, k: int, max_error_share: float) -> TaskSummary:
        """Each problem weighs the same, however many of its samples were scored."""
        per_problem = dict(sorted(self.per_problem.items()))  # the order of arrival must not reach the last digit
        means, scored, errors = list(problem_means(per_problem).values()), len(self.credits), self.errors.total()
        summary = {
            **figures(per_problem, k),
            "complete": bool(scored) and errors <= max_error_share * (len(self.closed) + errors),
            "problems": len(means),
            "scored": scored,
            "errors": errors,
            "unscored": self.unscored.total(),
            "always": _mean([mean == 1 for mean in means]),
            "sometimes": _mean([0 < mean < 1 for mean in means]),
            "never": _mean([mean == 0 for mean in means]),
            "finished_thinking": _mean(self.closed) if self.thinking else None,
            "truncated": None if None in self.statuses else _mean([each == "length" for each in self.statuses]),
            "response_tokens": self._lengths(),
            "generated_tokens": self.generated_tokens,
            "tokens_per_s": None,
            "cost_usd": None,
            "per_problem": per_problem,
            "by_value": self.marks.by_value(per_problem, k),
            "misses": self.marks.misses,
            "mean_credit": fmean(self.credits) if self.credits else None,
            **({"verifier": self.verifier} if self.verifier else {"reasoning_gym": version("reasoning-gym")}),
        }
        return cast(TaskSummary, summary)  # its keys depend on k
