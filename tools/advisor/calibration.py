"""What has been learned from runs: the constants that an estimate stands on."""

import functools
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, ConfigDict

from opd.shared.models.shape import Footprint
from opd.shared.spec.loader import CONFIG
from opd.shared.spec.recipe import Recipe
from opd.shared.workings import Backend, EngineKind, Rule
from opd.tools.advisor.lengths import Lengths

FILE = CONFIG / "calibration.json"

Offload = Literal["none", "adam_between_steps", "adam", "all"]
"""What the trainer keeps on the host: nothing, Adam's idle state, Adam and its step, or everything."""


@dataclass(frozen=True)
class Device:
    name: str
    gib: float | None
    """None for a CPU, whose memory is the host's."""
    flops: float
    bandwidth: float

    @property
    def is_cpu(self) -> bool:
        return self.gib is None


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Training(_Frozen):
    """On K tokens, with N GPUs of T tokens each: `fixed_s + round_s x ceil(K / (fill x N x T)) + token_s x K / N`."""

    token_s: float
    fixed_s: float = 0.0
    round_s: float = 0.0
    fill: float = 1.0
    ratios: tuple[float, ...] = (1.0,)
    """Of measured time to that formula, in equally likely steps."""
    warm_up_s: tuple[float, ...] = ()
    """What the first updates take on top."""


class Fit(_Frozen):
    """The speeds of one framework on one kind of hardware, with the settings under which they were measured."""

    runs: tuple[str, ...]
    framework: str
    backend: Backend
    offload: Offload
    device: Device
    model: Footprint
    rules: tuple[Rule, ...]
    trainer_gpus: int
    tokens_per_gpu: int
    """The most of any of the runs."""
    engine_tensor_parallel: int
    is_lora: bool = False
    takes_turns: bool = False
    training: Training
    decode_scale: float = 1.0
    """How much faster than the nominal bandwidth and FLOPs decoding went. It is no efficiency, and can pass 1."""
    sync_s: float
    other_s: float = 0.0
    """Of an update, outside the trainer's timers."""
    startup_s: float | None = None
    save_s: float | None = None
    save_bytes: float
    factor: float
    """By which a figure may be off, either way."""
    is_smoke: bool = False
    cores: int | None = None


class Activations(_Frozen):
    """Bytes for each token of a micro-batch, from the peaks of a framework's trainer."""

    runs: tuple[str, ...]
    backend: Backend
    usual: float
    least: float


class Benchmarking(_Frozen):
    startup_s: float
    tokens_per_s: float


class Like(_Frozen):
    """What one of the user's own runs adds."""

    run: str
    recipe: Recipe
    fit: Fit | None
    lengths: dict[str, Lengths]
    cut_at: dict[str, int]
    """The limit that cut most of a task's responses, so that their lengths say nothing of a higher one."""
    models: dict[str, Footprint]
    """By source."""
    export_s: float | None = None
    benchmarking: Benchmarking | None = None

    def obstacle(self, recipe: Recipe, task: str) -> str | None:
        """Why its lengths say nothing of that task of that recipe."""
        if task not in self.lengths:
            return "it has none"
        if self.recipe.student.model != recipe.student.model:
            return "it had another student"
        prompts = {"file", "dataset", "prompt_field", "generator", "options"}
        mine, theirs = (each.tasks[task].model_dump(include=prompts) for each in (self.recipe, recipe))
        if mine != theirs or self.recipe.sampling.thinking != recipe.sampling.thinking:
            return "it had other prompts or another sampling.thinking"
        if task in self.cut_at and self.cut_at[task] < recipe.sampling.response_tokens:
            return "it cut most responses short"
        return None


class Calibration(_Frozen):
    credit: str
    student: str
    model: Footprint
    """The student, on which everything but `like` was measured."""
    lengths: dict[str, Lengths]
    fits: tuple[Fit, ...]
    activations: dict[str, Activations]
    """By framework."""
    engine_share: dict[EngineKind, float]
    """What an engine takes beyond its memory fraction, as a share of the GPU."""
    like: Like | None = None


@functools.cache
def shipped() -> Calibration:
    return Calibration.model_validate_json(FILE.read_bytes())
