"""How a plan differs from the runs that have trained on GPUs."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from opd.tools.advisor import published
from opd.tools.advisor.calibration import Calibration
from opd.tools.advisor.case import Case, Sharding

IN_FLIGHT = "samples in flight"
_KINDS: dict[str, Callable[[Case], object]] = {
    "the student": lambda case: case.policy.model,
    "the teachers": lambda case: {each.model for each in case.teachers.values()},
    "a LoRA": lambda case: bool(case.lora_rank),
    "colocation": lambda case: case.takes_turns,
    "the lag": lambda case: case.recipe.max_policy_lag,
    "the offload": lambda case: case.trainer.offload,
    "trainer GPUs": lambda case: (case.trainer.gpus, case.trainer.nodes),
    "the trainer's parallelism": lambda case: _sizes(case.trainer)[1:],
    "the engines' parallelism": lambda case: case.policy.tensor_parallel,
    "the teachers' parallelism": lambda case: {each.tensor_parallel for each in case.teachers.values()},
}
_AMOUNTS: dict[str, Callable[[Case], int]] = {
    "tokens per GPU": lambda case: case.trainer.tokens_per_gpu,
    "policy engines": lambda case: case.policy.engines,
    "the batch": lambda case: case.batch,
    "the context": lambda case: case.recipe.sampling.context_tokens,
    IN_FLIGHT: lambda case: case.in_flight,
}


def _sizes(trainer: Sharding) -> tuple[int, ...]:
    return trainer.tokens_per_gpu, trainer.tensor_parallel, trainer.context_parallel, trainer.expert_parallel


def published_cases(calibration: Calibration) -> list[Case]:
    runs = published.read(published.FILE).runs
    return [published.case_for(run, calibration.lengths) for run in runs if run.outcome.status != "out_of_memory"]


@dataclass(frozen=True)
class Precedent:
    """The runs of one framework."""

    runs: list[Case]
    gpu: str

    @property
    def on_this_gpu(self) -> list[Case]:
        return [run for run in self.runs if run.device.name == self.gpu]

    def untried(self, case: Case) -> list[str]:
        """A setting has been tried if a run on this GPU had it, and an amount if it lies between those runs'."""
        runs = self.on_this_gpu
        if not runs:
            return [f"{case.framework} on {self.gpu}"]
        found = [name for name, of in _KINDS.items() if of(case) not in map(of, runs)]
        return found + [
            name for name, of in _AMOUNTS.items() if not min(map(of, runs)) <= of(case) <= max(map(of, runs))
        ]

    def distance(self, case: Case) -> float:
        """Of its trainer's sizes from the nearest run's. Another student needs no more parallelism than fits it."""
        distances = []
        for run in self.on_this_gpu or self.runs:
            theirs = _sizes(run.trainer)
            if run.policy.model != case.policy.model:
                theirs = (theirs[0], 1, 1, theirs[3])
            pairs = zip(_sizes(case.trainer), theirs, strict=True)
            distances.append(sum(abs(math.log(mine / other)) for mine, other in pairs))
        return min(distances, default=0.0)
