"""What a campaign needs from a service. Only plain data crosses these lines, and every call blocks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from opd.hosted.access import Access
from opd.hosted.calls import Calls
from opd.hosted.prices import Rates
from opd.shared.models.completion import Completion
from opd.shared.models.tokens import Tokenizer
from opd.shared.spec.recipe import Optimizer, Sampling
from opd.shared.spec.spec import Spec

Ending = Literal["success", "errored", "interrupted"]


@dataclass(frozen=True)
class Context:
    spec: Spec
    run: Path
    model: str
    """What the service calls the student."""
    access: Access
    rates: Rates
    calls: Calls
    tokenizer: Tokenizer
    note_session: Callable[[str], None]
    """Takes the id under which the service will bill."""


@dataclass(frozen=True)
class Weights:
    """The service's references to one LoRA. Some services sample from `state`, and then have no `sampler`."""

    state: str | None = None
    sampler: str | None = None


@dataclass(frozen=True)
class Row:
    """One sequence to train on, with one weight for each token of its response."""

    prompt: list[int]
    response: list[int]
    weights: list[float]
    sampler_logprobs: list[float] | None = None
    """With these the weights are advantages in the importance-sampling loss. Without, the loss is cross-entropy."""


@dataclass(frozen=True)
class Stepped:
    logprobs: list[Sequence[float]]
    """The trainer's, for each row. They end with those of the response. Fireworks may give none for cross-entropy."""
    grad_norm: float | None


class Scorer(Protocol):
    def logprobs(self, tokens: list[int]) -> Sequence[float | None]:
        """The last entry scores the last token. Servers differ on whether the first token has an entry."""

    def close(self) -> None:
        """Whatever is still under way is given up."""


class Sampler(Scorer, Protocol):
    def sample(self, prompt: list[int], sampling: Sampling, seed: int) -> Completion: ...


class Learner(Protocol):
    def step(self, rows: Sequence[Row], adam: Optimizer, lr: float) -> Stepped:
        """The loss is summed over all tokens."""

    def publish(self, name: str) -> Sampler:
        """A sampler of the current weights. Earlier samplers may change with it."""

    def save(self, name: str, for_sampling: bool) -> Weights:
        """The weights with Adam's state."""

    def close(self) -> None: ...


class Service(Protocol):
    checkpoint_ttl_s: int | None
    """None where the service alone decides how long checkpoints last."""

    def open(self) -> None:
        """Check the key and the model, and create whatever bills by the hour. It makes its own use of `Calls`."""

    def learner(self, seed: int, state: str | None) -> Learner:
        """A new LoRA, or a saved one with its optimizer."""

    def sampler(self, weights: Weights | None) -> Sampler:
        """None is the base model."""

    def scorer(self, weights: Weights) -> Scorer:
        """Unlike a sampler, this never changes when a learner publishes."""

    def close(self, ending: Ending) -> None:
        """Raises if anything still bills."""
