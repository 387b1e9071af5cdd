"""What a benchmark needs of whatever writes its responses: a server, or a hosted service's sampler."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from opd.shared.errors import BadInput
from opd.shared.spec.recipe import Sampling
from opd.shared.tasks.problems import Problem


def plain(sampling: Sampling) -> Sampling:
    """The mean of log-probability differences is a KL only over draws from the model's own distribution."""
    return sampling.model_copy(update={"temperature": 1.0, "top_p": 1.0, "top_k": None})


@dataclass(frozen=True)
class Trace:
    """The very token ids that a model read and wrote."""

    prompt: list[int]
    response: list[int]
    """With the end-of-text token, if it was written."""


@dataclass(frozen=True)
class Reply:
    text: str
    """All that the model wrote, with its thinking and `</think>`."""
    status: str | None
    """`stop` when the model ended it, `length` when it was cut."""
    tokens: int | None = None
    trace: Trace | None = None
    logprob: float | None = None
    """Of the whole response."""


@dataclass(frozen=True)
class Scorer:
    """A teacher."""

    logprobs: Callable[[list[int], list[int]], Sequence[float]]
    """Of each token of a response, from the prompt and the response. It fails as `Responder.respond` does."""
    slots: int = 64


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

    def trace(self, problem: Problem, seed: int, count: int) -> Sequence[Reply]:
        """As `respond`, for a task without a verifier: sampled `plain`, and each with its `trace` and `logprob`."""
        raise BadInput(f"{self.name} gives no token ids, which the reverse KL of {problem.task} needs.")
