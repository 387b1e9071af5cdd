"""What the loop needs from a policy, a teacher and a learner. Only plain data crosses these lines."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from opd.shared.models.completion import Completion
from opd.shared.tasks.problems import Problem


@dataclass(frozen=True)
class Rollout:
    """One sampled response, with its teacher's log-probability of each token."""

    problem: Problem
    prompt: list[int]
    completion: Completion
    teacher_logprobs: list[float]


@dataclass(frozen=True)
class Step:
    reverse_kl: float
    """The mean over response tokens of the log-probability under the weights that sampled them, minus the teacher's."""
    grad_norm: float | None
    """Before clipping."""
    logprob_gap: float
    """The mean absolute difference between the learner's and the sampler's log-probabilities. Near 0 at lag 0."""


class Policy(Protocol):
    def sample(self, prompts: Sequence[list[int]], seed: int) -> list[Completion]:
        """One response per prompt, from the weights that were last published."""


class Teacher(Protocol):
    def score(self, prompts: Sequence[list[int]], responses: Sequence[list[int]]) -> list[list[float]]:
        """One log-probability per response token."""


class Learner(Protocol):
    def step(self, rollouts: Sequence[Rollout], lr: float) -> Step: ...

    def publish(self, version: int) -> None:
        """Give the policy the current weights. Never called while the policy samples."""

    def save(self, update: int) -> None: ...
