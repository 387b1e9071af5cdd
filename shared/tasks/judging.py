"""One response's verdict, whatever the task's source and verifier."""

import sys
from dataclasses import dataclass

from opd.shared.errors import BadInput
from opd.shared.tasks.answers import find_answer
from opd.shared.tasks.isolation import worker_of
from opd.shared.tasks.plug_ins import verifier_named
from opd.shared.tasks.problems import Problem, is_own
from opd.shared.tasks.scorer import THINK_END, final_answer
from opd.shared.tasks.user_code import Function

_warned: set[tuple[str, str]] = set()


@dataclass(frozen=True)
class Judgement:
    answer: str | None
    """As found in the response."""
    credit: float
    by_value: bool

    @property
    def strict(self) -> int:
        return int(self.credit >= 1)


def _verifier_name(problem: Problem) -> str:
    return str(problem.metadata["verifier"]) if is_own(problem) else "reasoning_gym"


def obstacle(problem: Problem) -> str | None:
    """Why its task's verifier cannot run here. Ask before paying for responses."""
    if (name := _verifier_name(problem)) == "none":
        return None
    try:
        verifier = verifier_named(name)
    except BadInput as error:
        return str(error)
    if isinstance(verifier, Function) and not verifier.is_trusted:
        return (
            "Its verifier is code that came with the run folder. "
            f"Read data/{problem.task}/verifier.py there and, to let it run, use: opd data --trust RUN"
        )
    return None


def answer_in(problem: Problem, response: str, thinking: bool, status: str | None = None) -> str | None:
    """A user's task takes the answer of a model that does not think, unless the reply may be a thought cut off."""
    if not is_own(problem):
        return final_answer(response, thinking)
    _, closed, after = response.rpartition(THINK_END)
    if after.lstrip().startswith("<think>") or (thinking and not closed and status == "length"):
        return None
    formats = problem.metadata["answer_formats"]
    return find_answer(after, formats)


def _unscored(problem: Problem, why: str, kind: str = "") -> None:
    """Said once for each kind of cause."""
    if (key := (problem.task, kind)) not in _warned:
        _warned.add(key)
        print(f"Warning: responses to {problem.task} are left unscored. {why}", file=sys.stderr)


def judge(problem: Problem, response: str, thinking: bool, status: str | None = None) -> Judgement | None:
    """None for an unscored response: there is no verifier or no truth, or the verifier raised, hung or may not run.

    `status` is `length` for a response that was cut off.
    """
    if (name := _verifier_name(problem)) == "none":
        return None
    if why := obstacle(problem):
        _unscored(problem, why)
        return None
    verifier = verifier_named(name)
    answer = answer_in(problem, response, thinking, status)
    if answer is None:
        return Judgement(None, 0.0, False)
    try:
        paid = (worker_of(name) if verifier.is_isolated else verifier).credit(problem, answer, response)
    except Exception as error:
        if not is_own(problem):
            raise  # the problem lacks what its generator's verifier needs
        _unscored(problem, f"The verifier failed on {problem.problem_id}: {error}.", str(error).partition(":")[0])
        return None
    return Judgement(answer, paid, verifier.is_right_by_value(problem, answer, paid >= 1))
