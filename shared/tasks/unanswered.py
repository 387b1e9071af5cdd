"""Scores that say more about the settings than about the model, because most responses give no answer at all."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Self

from opd.shared.summaries import TaskSummary
from opd.shared.tasks import problems
from opd.shared.tasks.judging import answer_in
from opd.shared.tasks.scorer import THINK_END, final_answer

NO_THINKING = "For a model that does not think, use --set sampling.thinking=false."
ASK_FOR_TAGS = "Use a model that follows instructions, and a data.system_prompt that asks for <answer> and </answer>."
_ASK_FOR_FORMAT = "Use a model that follows instructions, or another answer_format for the task."
_MORE_ROOM = "For responses that are cut off, raise sampling.response_tokens and sampling.context_tokens."
_MOST_NAMED = 3


@dataclass
class Unanswered:
    """Counts of responses."""

    responses: int = 0
    still_thinking: int = 0
    without_answer: int = 0
    cut_off: int | None = 0
    """Of those without an answer. None when it is unknown how some ended."""
    is_own: bool = False
    """Whether they answer the user's tasks, which ask for their own format and need no finished thought."""

    @classmethod
    def of(cls, scores: TaskSummary, is_own: bool = False) -> Self:
        responses, closed, misses = scores.get("scored", 0), scores.get("finished_thinking"), scores.get("misses")
        still_thinking = 0 if closed is None or is_own else round((1 - closed) * responses)
        if not misses:
            return cls(responses, still_thinking, still_thinking, None)
        cut_off = None if scores.get("truncated") is None else misses["cut_off"]
        return cls(responses, still_thinking, misses["cut_off"] + misses["no_answer"], cut_off, is_own)

    def add(self, response: str, status: str | None, thinking: bool, problem: problems.Problem | None = None) -> None:
        is_own = problem is not None and problems.is_own(problem)
        if problem and is_own and problem.metadata["verifier"] == "none":
            return
        self.responses += 1
        if thinking and not is_own and THINK_END not in response:
            self.still_thinking += 1
        if not (answer_in(problem, response, thinking, status) if problem else final_answer(response, thinking)):
            self.is_own |= is_own
            self.without_answer += 1
            self.cut_off = None if self.cut_off is None or not status else self.cut_off + int(status == "length")

    def fault(self) -> tuple[str, int, str]:
        """What is wrong, with how many responses, and the mend."""
        if 2 * self.still_thinking > self.responses:
            fault, count, mend = f"never finish thinking (no {THINK_END})", self.still_thinking, NO_THINKING
        elif self.is_own:
            fault, count, mend = "hold no answer in the format asked for", self.without_answer, _ASK_FOR_FORMAT
        else:
            fault, count, mend = "hold no <answer>", self.without_answer, ASK_FOR_TAGS
        if self.cut_off is None:
            return fault, count, f"{mend} {_MORE_ROOM}"
        if 2 * self.cut_off <= self.without_answer:
            return fault, count, mend
        may_not_think = self.still_thinking == self.responses
        return fault, count, f"{_MORE_ROOM} {NO_THINKING}" if may_not_think else _MORE_ROOM


def warnings(by_subject: Mapping[str, Unanswered]) -> Iterator[str]:
    """One for all the subjects that have the same fault and mend."""
    found = defaultdict(list)
    for subject, each in by_subject.items():
        fault, count, mend = each.fault()
        if 2 * count > each.responses:
            found[fault, mend].append(f"{subject} ({count / each.responses:.0%})")
    for (fault, mend), subjects in found.items():
        more = f" and {len(subjects) - _MOST_NAMED} more" if len(subjects) > _MOST_NAMED else ""
        yield f"Most responses {fault}, and so score 0: {', '.join(subjects[:_MOST_NAMED])}{more}. {mend}"


def of_benchmarks(
    by_model: Mapping[str, Mapping[str, TaskSummary]], own: Collection[str] = ()
) -> dict[str, Unanswered]:
    return {
        f"{model} on {task}": Unanswered.of(scores, task in own)
        for model, tasks in by_model.items()
        for task, scores in tasks.items()
    }
