"""`estimate.json`: what `opd estimate --json` said before the run first trained."""

import contextlib
from pathlib import Path

from pydantic import BaseModel

from opd.shared.errors import BadInput
from opd.shared.run_folder import RunFolder
from opd.shared.stored import read_stored


class _Basis(BaseModel):
    standing: str
    """`fitted`, `extrapolated` or `assumed`."""


class Estimated(BaseModel):
    value: float
    low: float
    high: float
    basis: _Basis


class _Need(BaseModel):
    gib: float | None = None
    verdict: str


class _Part(BaseModel):
    seconds: Estimated | None


class KeptEstimate(BaseModel):
    """The part of it that can be set beside a measurement."""

    figures: dict[str, Estimated]
    """Those that were known of `median_update_s`, `training_s`, `cost_usd`, `usd_per_million_tokens`, `total_s` and
    `total_usd`."""
    memory: dict[str, _Need]
    """By role."""
    parts: dict[str, _Part] = {}


def estimate_path(run: RunFolder) -> Path:
    return run.path / "estimate.json"


def kept_estimate(run: RunFolder) -> KeptEstimate | None:
    """None if there is none or it is damaged: nothing rests on it."""
    with contextlib.suppress(BadInput):
        return read_stored(estimate_path(run), KeptEstimate, "")
    return None
