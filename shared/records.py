"""What every framework's output is read into. A field that a framework cannot give is None, never 0."""

import math

from pydantic import ConfigDict
from pydantic.dataclasses import dataclass

Metrics = dict[str, float | None]
"""Figures under a framework's own keys. None is one that is not finite."""

_CHECKED = ConfigDict(extra="forbid")
"""So that a damaged record is refused where it is read."""


@dataclass(frozen=True, config=_CHECKED)
class Update:
    update: int
    """Counted from 1."""
    ended_at: float | None = None
    """Unix time."""
    step_s: float | None = None
    wait_s: float | None = None
    train_s: float | None = None
    logprob_s: float | None = None
    sync_s: float | None = None
    save_s: float | None = None
    samples: int | None = None
    train_tokens: int | None = None
    filtered: int | None = None
    reverse_kl: float | None = None
    grad_norm: float | None = None
    """NaN where the framework logged one that is not finite."""
    logprob_gap: float | None = None
    lr: float | None = None
    mean_lag: float | None = None
    max_lag: int | None = None
    """These two are the framework's own. They are shown only where there are no sample records, as in an import."""
    logged_score: float | None = None
    """The framework's own mean reward, where that is not always 0. It is not from our scorer."""
    window_s: float | None = None
    """For an import whose source gives the window. Otherwise it is worked out from `ended_at`."""
    cost_usd: float | None = None
    """An estimate from a hosted service's prices. It replaces the cost of the window."""
    sampler_kl: float | None = None
    """The framework's estimate of KL(sampler || trainer), from those that log no `logprob_gap`."""

    @property
    def has_diverged(self) -> bool:
        return self.grad_norm is not None and not math.isfinite(self.grad_norm)


@dataclass(frozen=True, config=_CHECKED)
class Sample:
    """One response that was trained on."""

    update: int
    task: str
    problem_id: str | None = None
    prompt_tokens: int | None = None
    response_tokens: int | None = None
    status: str | None = None
    """`stop` or `length`."""
    policy_version: int | None = None
    """How many updates the weights that wrote its first token had had."""
    response: str | None = None
    reverse_kl: float | None = None
    """The mean over its tokens of the student's log-probability minus its teacher's."""

    @property
    def lag(self) -> int | None:
        return None if self.policy_version is None else self.update - 1 - self.policy_version
