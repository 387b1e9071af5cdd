"""The Python API for estimates. Bad input raises `BadInput`."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from opd.shared.errors import BadInput
from opd.shared.files import user_path
from opd.tools.advisor.result import Estimate
from opd.tools.campaign.forecast import calibration_for as calibration_for
from opd.tools.campaign.forecast import estimate_here as estimate_here
from opd.tools.campaign.order import Order
from opd.tools.campaign.shortfalls import shortfalls
from opd.tools.report.terminal import silenced


def estimates(
    frameworks: str,
    layout: str | Path,
    recipe: str | Path | None,
    site: str | Path | None,
    settings: Sequence[str],
    like: str | Path | None,
    out: str | Path | None,
    smoke: bool,
    budget: float | str | None,
    executor: str | None,
    verbose: bool = False,
) -> list[Estimate]:
    """One for each framework. With `verbose`, it says how the layout was fitted to the models."""
    order = Order.of(frameworks, layout, recipe, site, settings, smoke, None, budget, executor)
    with contextlib.nullcontext() if verbose else silenced():
        specs = replace(order, check_data=False).specs()
    calibration, found = calibration_for(like), []
    for spec in specs:
        found.append(each := estimate_here(spec, calibration, None if out is None else user_path(Path(out))))
        each.notes += shortfalls(spec, each)
    return found


def estimate(
    framework: str,
    layout: str | Path,
    *,
    recipe: str | Path | None = None,
    site: str | Path | None = None,
    settings: Sequence[str] = (),
    like: str | Path | None = None,
    out: str | Path | None = None,
    smoke: bool = False,
    budget: float | str | None = None,
    executor: str | None = None,
) -> Estimate:
    """What `opd estimate` prints, with its options, for one framework. Nothing is written."""
    found, *others = estimates(framework, layout, recipe, site, settings, like, out, smoke, budget, executor)
    if others:
        raise BadInput(f"opd.estimate takes one framework, and not {framework!r}. Call it for each.")
    return found
