"""What a figure stands on, and from that how wide its range is."""

import math
from dataclasses import dataclass
from typing import Self, get_args

from opd.tools.advisor import assumed
from opd.tools.advisor.calibration import Fit
from opd.tools.advisor.case import Case
from opd.tools.advisor.result import Basis, Figure, Standing
from opd.tools.advisor.speeds import Sources, pace_of


@dataclass(frozen=True)
class Doubt:
    standing: Standing
    factor: float
    """By which a figure may be off, either way."""
    note: str = ""
    runs: tuple[str, ...] = ()


def _basis(doubts: list[Doubt]) -> Basis:
    return Basis(
        standing=max((doubt.standing for doubt in doubts), key=get_args(Standing).index),
        runs=tuple(dict.fromkeys(run for doubt in doubts for run in doubt.runs)),
        notes=tuple(dict.fromkeys(doubt.note for doubt in doubts if doubt.note)),
    )


@dataclass(frozen=True)
class Amount:
    """A figure that is still being worked with."""

    value: float
    low: float
    high: float
    doubts: list[Doubt]

    @classmethod
    def of(cls, value: float, doubts: list[Doubt]) -> Self:
        """Doubts are taken to be independent, so their logarithms add as squares."""
        factor = math.exp(math.hypot(*(math.log(doubt.factor) for doubt in dict.fromkeys(doubts))))
        return cls(value, value / factor, value * factor, doubts)

    def __add__(self, other: "Amount") -> "Amount":
        doubts = self.doubts + other.doubts if other.value else self.doubts
        return Amount(self.value + other.value, self.low + other.low, self.high + other.high, doubts)

    def __mul__(self, factor: float) -> "Amount":
        return Amount(self.value * factor, self.low * factor, self.high * factor, self.doubts)

    def figure(self) -> Figure:
        return Figure(value=self.value, low=self.low, high=self.high, basis=_basis(self.doubts))


def scaling_doubts(case: Case, fit: Fit) -> list[Doubt]:
    doubts = []
    if fit.model != case.policy.model:
        doubts.append(Doubt("extrapolated", assumed.OTHER_MODEL, "scaled from another model"))
    if fit.device.name != case.device.name:
        doubts.append(Doubt("extrapolated", assumed.OTHER_GPU, f"scaled from {fit.device.name}"))
    if fit.framework != case.framework:
        doubts.append(Doubt("extrapolated", assumed.OTHER_GPU, f"partly borrowed from {fit.framework}"))
    return doubts


def read_off(case: Case, fit: Fit, seconds: float | None, what: str) -> list[Doubt]:
    """For a time that is taken straight from a run."""
    if seconds is None:
        return [Doubt("assumed", 1, f"{what} was not measured, and is not counted")]
    return [Doubt("fitted", assumed.ONE_RUN, runs=fit.runs), *scaling_doubts(case, fit)]


def length_doubts(case: Case, tasks: list[str]) -> list[Doubt]:
    doubts = [Doubt("fitted", 1, f"lengths from {source}") for task in tasks if (source := case.lengths[task].source)]
    if unknown := [task for task in tasks if not case.lengths[task].source]:
        tokens = case.lengths[unknown[0]].base.median
        doubts.append(
            Doubt("assumed", assumed.GUESS, f"a median response of {tokens:,.0f} tokens for {', '.join(unknown)}")
        )
    return doubts


def update_doubts(case: Case, sources: Sources) -> list[Doubt]:
    engines, trainer = sources.engines, sources.trainer
    doubts = [Doubt("fitted", max(engines.factor, trainer.factor), runs=engines.runs + trainer.runs)]
    doubts += (
        scaling_doubts(case, engines) + scaling_doubts(case, trainer) + length_doubts(case, list(case.recipe.shares))
    )
    untried = {
        "from a smoke run's cold, short updates": engines.is_smoke,
        "another offload than was measured": pace_of(trainer.offload) != pace_of(case.trainer.offload),
        "another number of trainer GPUs than was measured": trainer.trainer_gpus != case.trainer.gpus,
        "a longer micro-batch than was measured": case.trainer.tokens_per_gpu > trainer.tokens_per_gpu,
        "a much shorter micro-batch than was measured": (
            2 * case.trainer.tokens_per_gpu < trainer.tokens_per_gpu and not case.device.is_cpu
        ),
        "another tensor parallelism of the engines than was measured": (
            engines.engine_tensor_parallel != case.policy.tensor_parallel
        ),
        "a LoRA is taken to train as fast as all the weights": bool(case.lora_rank) != trainer.is_lora,
    }
    doubts += [Doubt("extrapolated", assumed.LEAST, note) for note, is_so in untried.items() if is_so]
    if case.workings.rule not in engines.rules:
        doubts.append(Doubt("fitted", 1, "played under this adapter's rule, which those runs did not follow"))
    if case.takes_turns != trainer.takes_turns:
        doubts.append(Doubt("assumed", assumed.LEAST, "the time to swap trainer and engines"))
    if any(task not in case.teachers or case.teachers[task].model is None for task in case.recipe.shares):
        doubts.append(Doubt("assumed", assumed.LEAST, "a teacher of unknown speed scores like a copy of the student"))
    return doubts
