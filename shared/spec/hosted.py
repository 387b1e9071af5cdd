"""The `hosted` sections: settings that only the hosted services use. docs/hosted.md explains each key."""

import ipaddress
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, field_validator, model_validator

from opd.shared.errors import nearest, same_name
from opd.shared.spec.fields import (
    Count,
    Duration,
    Gpus,
    KeyProblem,
    LocalPath,
    Name,
    Positive,
    Rate,
    Strict,
    Tokens,
    Usd,
    Whole,
    sane,
)

SERVICES = ("tinker", "fireworks")

_Many = Annotated[Count, sane(10**6)]
Label = Annotated[str, Field(min_length=1)]


class Sft(Strict):
    traces: LocalPath
    epochs: Annotated[Count, sane(1000)] = 1
    batch: _Many = 128
    lr: Rate = 5e-4
    """It falls in a line to 0."""


class Rl(Strict):
    target: Annotated[float, Field(ge=0, le=1)] = 0.7
    """The mean score of the last `window` batches at which training ends."""
    window: _Many = 3
    max_updates: _Many = 200
    batch_prompts: _Many = 32
    samples_per_prompt: Annotated[int, Field(ge=2, le=1024)] = 8
    lr: Rate = 1e-5

    @model_validator(mode="after")
    def _can_finish(self) -> Self:
        if self.window > self.max_updates:
            raise KeyProblem(
                "window", f"the target is judged on this many batches, but max_updates is {self.max_updates}"
            )
        return self


class HostedTeacher(Strict):
    """The first of these that is given wins, so a recipe can replace the teacher of the one that it extends."""

    checkpoint: Label | None = None
    sft: Sft | None = None
    rl: Rl = Rl()

    @model_validator(mode="before")
    @classmethod
    def _shorthand(cls, given: Any) -> Any:
        return {"checkpoint": given} if isinstance(given, str) else given


class HostedRecipe(Strict):
    lora_rank: Annotated[int, Field(ge=1, le=1024)] = 64
    models: dict[str, Label] = Field(default_factory=dict)
    """What each service calls the student, where `config/prices.yaml` does not say."""
    teachers: dict[Name, HostedTeacher] = Field(default_factory=dict)
    max_teacher_noise: Annotated[Positive, sane(10**6)] = 0.1
    """In nats per token, between two scorings of one response."""
    expected_prompt_tokens: Annotated[Whole, sane(2**24)] = 200
    expected_response_tokens: Tokens = 8000

    @field_validator("models", mode="before")
    @classmethod
    def _by_service(cls, models: Any) -> Any:
        if not isinstance(models, dict):
            return models or {}
        for name in (name for name in models if same_name(name, SERVICES) is None):
            raise KeyProblem(name, f"unknown service. {nearest(name, SERVICES)}")
        return {same_name(name, SERVICES): model for name, model in models.items()}

    def teacher(self, task: str) -> HostedTeacher:
        return self.teachers.get(task, HostedTeacher())

    def for_smoke(self, tasks: Iterable[str]) -> Self:
        """A teacher that would be trained gets one small update of RL instead."""
        brief = HostedTeacher(rl=Rl(target=0, window=1, batch_prompts=4))
        teachers = {task: self.teacher(task) if self.teacher(task).checkpoint else brief for task in tasks}
        return self.model_copy(update={"teachers": teachers})


class Dedicated(Strict):
    training_shape: Label
    gpu: Label = "B200"
    trainer_gpus: Gpus = 4
    replicas: Gpus = 1
    gpus_per_replica: Gpus = 2
    expected_tokens_per_s: Annotated[Positive, sane(10**8, least=1)] = 7000
    """Sampled tokens per second of the whole run, for the estimate alone."""

    @property
    def deployment_gpus(self) -> int:
        return self.replicas * self.gpus_per_replica

    @property
    def gpus(self) -> int:
        return self.trainer_gpus + self.deployment_gpus


class HostedLayout(Strict):
    billing: Literal["tokens", "gpu_time"] = "tokens"
    dedicated: Dedicated | None = None

    @model_validator(mode="after")
    def _shape_for_gpu_time(self) -> Self:
        if (self.billing == "gpu_time") != (self.dedicated is not None):
            raise KeyProblem("dedicated", "this section and `billing: gpu_time` go together. Extend layout dedicated")
        return self


def service_url(url: str) -> str:
    """A key is sent to this address, and the address is saved with the run."""
    parts = urlsplit(url.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("write it as https://HOST")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ValueError("a URL is saved with the run, so it may hold no password or query")
    try:
        is_loopback = ipaddress.ip_address(parts.hostname).is_loopback
    except ValueError:
        is_loopback = parts.hostname == "localhost"
    if parts.scheme == "http" and not is_loopback:
        raise ValueError("a key would travel unencrypted. Use https, or a tunnel to 127.0.0.1")
    return url.strip().rstrip("/")


class Prices(Strict):
    """USD per million tokens, and per GPU-hour."""

    prefill: Usd | None = None
    sample: Usd | None = None
    train: Usd | None = None
    gpu_hour: Usd | None = None
    as_of: str | None = None


class HostedSite(Strict):
    tinker_url: Annotated[str, AfterValidator(service_url)] | None = None
    fireworks_url: Annotated[str, AfterValidator(service_url)] | None = None
    prices: Prices = Prices()
    """Laid over `config/prices.yaml`."""
    checkpoint_ttl: Duration = 14 * 86_400
    stall_timeout: Duration = 900
    shutdown_margin: Duration = 300
    """Time allowed for saving state and releasing GPUs. Its cost is kept back from the budget."""

    @field_validator("checkpoint_ttl")
    @classmethod
    def _as_tinker_allows(cls, seconds: int) -> int:
        if not 3600 <= seconds <= 365 * 86_400:
            raise ValueError("give between 1h and 365d")
        return seconds
