"""The file that the adapter writes and the trainer reads."""

from pathlib import Path

from pydantic import BaseModel

from opd.shared.spec.recipe import Recipe


class TrainerConfig(BaseModel):
    recipe: Recipe
    weights: str
    """The base, or the checkpoint to resume from."""
    finished: int
    """How many updates those weights have had."""
    data: Path
    output: Path
    checkpoints: Path
    policy_url: str
    teacher_urls: dict[str, str]
    device: str
    token_budget: int
    skip_checks: tuple[str, ...] = ()
    base: str | None = None
    """What a LoRA is put on, when that is not `weights`."""
