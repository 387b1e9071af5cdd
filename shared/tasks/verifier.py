"""What says whether an answer is right. docs/data.md shows how to add one."""

from abc import ABC, abstractmethod

from opd.shared.tasks.problems import Problem


class Verifier(ABC):
    answer_format = "tags"
    """For a task that names none."""
    takes_tags_and_boxed = False
    """Whether either counts, whichever was asked for."""
    needs_truth = True
    is_isolated = True
    """Whether `credit` runs in a process of its own, which may hang or die without harm."""

    def prepare(self) -> None:  # noqa: B027 (most need nothing)
        """Load what `credit` needs, so that its time limit is not spent on that."""

    def read_truth(self, text: str, decimal: str | None) -> str:
        """A row's answer as it is kept. Raises ValueError, whose words follow "the answer '…' ", if it is unusable."""
        return text

    def value_of(self, truth: str) -> object:
        """Its `str` is equal for two spellings of one truth."""
        return truth

    @abstractmethod
    def credit(self, problem: Problem, answer: str, response: str) -> float:
        """From 0 to 1. Only 1 is right."""

    def is_right_by_value(self, problem: Problem, answer: str, is_strictly_right: bool) -> bool:
        """Whether the answer is right but for its spelling."""
        return is_strictly_right
