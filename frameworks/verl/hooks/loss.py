# mypy: disable-error-code="import-not-found, misc"
"""verl's distillation loss reads a dual clip from its config, which has no such field, and so always clips at 3."""

from dataclasses import dataclass

from verl.workers.config.distillation import DistillationLossConfig


@dataclass
class Unclipped(DistillationLossConfig):
    clip_ratio_c: float = 1e9  # verl itself bounds the ratio at e^20, which is less
