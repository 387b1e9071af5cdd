"""What an adapter declares about its framework, so that a run's memory and time can be estimated."""

from dataclasses import dataclass
from typing import Literal

Rule = Literal[
    "whole_batches", "send_ahead", "buffered", "cancel_late", "top_up", "drop_stale", "one_ahead", "cancel_stale"
]
"""When samples are sent, and which of them a batch takes. docs/estimate.md describes each."""
Backend = Literal["megatron", "fsdp", "torch"]
EngineKind = Literal["vllm", "sglang", "builtin"]


@dataclass(frozen=True)
class Workings:
    rule: Rule
    trainer: Backend
    """`torch` is one process that holds the whole model."""
    engine: EngineKind
    parks_adam: bool = False
    """Whether Adam's state waits on the CPU between steps, even without `cpu_optimizer`."""
    poll_s: float = 0.0
    """How often a waiting trainer looks for its batch. 0 when it is told at once."""
    fraction_in_turns: float = 1.0
    """The most that the policy's `memory_fraction` is let be under `colocate`."""
    teachers_are_workers: bool = False
    """Whether teachers run in the trainer's own code, with experts shared out, and so reserve no memory fraction."""
