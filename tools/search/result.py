"""What `opd advise` gives. Unknown is None."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from opd.tools.advisor.result import Basis, Estimate


class Advised(BaseModel):
    framework: str
    layout: Path
    cost_usd: float | None
    training_s: float
    gpu_hours: float
    """These three are of training only, as in the case study."""
    usd_per_million_tokens: float | None
    total_usd: float | None
    total_s: float | None
    median_update_s: float | None
    train_tokens: float | None
    dropped_samples: float | None
    token_share: float
    """The tokens that it trains on, of those that it would with no sample dropped."""
    nodes: int
    summary: str
    best_at: list[str]
    inside_what_has_run: bool
    untried: list[str]
    """In what it differs from the runs of its framework on this GPU."""
    basis: Basis
    recipe_changes: dict[str, int]
    """By key. A layout file cannot hold them, so `command` sets them."""
    command: str
    estimate: Estimate


class Advice(BaseModel):
    format_version: Literal[1] = 1
    recipe: str
    gpu: str
    plans: list[Advised]
    """Cheapest first."""
    plot: Path | None = None
    nearest_miss: str | None = None
    """When there is no plan."""
    left_out: dict[str, str] = {}
    """Why, for each framework that has no layout at all."""
    layouts_played: int
    notes: list[str] = []
