"""What a benchmark needs of whatever writes its responses: a server, or a hosted service's sampler."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from opd.shared.tasks.problems import Problem


@dataclass(frozen=True)
class Reply:
    text: str
    """All that the model wrote, with its thinking and `</think>`."""
    status: str | None
    """`stop` when the model ended it, `length` when it was cut."""
    tokens: int | None = None


class Responder(ABC):
    name = "engine"
    slots = 64
    """How many calls of `respond` may be under way at once, each in a thread of its own."""
    group = 1
    """The most samples that one call may ask for."""

    @abstractmethod
    def respond(self, problem: Problem, seed: int, count: int) -> Sequence[Reply]:
        """`count` independent samples.

        Raise `EngineError` for a failure of the infrastructure: the samples are tried again, and are never scored as
        wrong. Any other exception ends the benchmark, once the calls under way have returned and been saved.
        """
