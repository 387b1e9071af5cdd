"""One response's verdict, whatever the task's source and verifier."""

from dataclasses import dataclass

from opd.shared.tasks.problems import Problem
from opd.shared.tasks.scorer import credit, final_answer
from opd.shared.tasks.values import is_right_by_value


@dataclass(frozen=True)
class Judgement:
    answer: str | None
    """As found in the response."""
    credit: float
    by_value: bool

    @property
    def strict(self) -> int:
        return int(self.credit >= 1)


def judge(problem: Problem, response: str, thinking: bool) -> Judgement | None:
    """None for an unscored response: its task has no verifier, or the verifier raised or hung."""
    answer = final_answer(response, thinking)
    if answer is None:
        return Judgement(None, 0.0, False)
    paid = credit(problem, answer)
    return Judgement(answer, paid, is_right_by_value(problem, answer, paid >= 1))
