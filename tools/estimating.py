"""The Python API for estimates. Bad input raises `BadInput`."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from opd.shared.errors import BadInput
from opd.shared.files import user_path
from opd.tools.advisor.result import Estimate
from opd.tools.campaign.forecast import bearing_on_estimate
from opd.tools.campaign.forecast import calibration_for as calibration_for
from opd.tools.campaign.forecast import estimate_here as estimate_here
from opd.tools.campaign.lineup import lineup_of
from opd.tools.campaign.order import Order
from opd.tools.campaign.set_estimate import SetEstimate
from opd.tools.campaign.shortfalls import shortfalls
from opd.tools.report.terminal import silenced


def estimates(
    order: Order,
    like: str | Path | None,
    sweep: Sequence[str],
    seeds: int,
    total_budget: float | str | None,
    verbose: bool = False,
) -> SetEstimate:
    """With `verbose`, it says how the layout was fitted to the models."""
    with contextlib.nullcontext() if verbose else silenced():
        lineup = lineup_of(replace(order, check_data=False, out=None), sweep, seeds, total_budget, is_placed=False)
    calibration, disk = calibration_for(like), order.out and user_path(order.out)
    made, found = dict[str, Estimate](), dict[str, Estimate]()
    for spec, run in lineup.members:
        if (key := bearing_on_estimate(spec)) not in made:
            made[key] = estimate_here(spec, calibration, disk)
            made[key].notes += shortfalls(spec, made[key])
        found[run.path.name] = made[key]
    return SetEstimate.of(found, lineup.total_budget_usd)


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
    sweep: Sequence[str] = (),
    seeds: int = 1,
    total_budget: float | str | None = None,
) -> Estimate | SetEstimate:
    """What `opd estimate` prints, with its options. With a sweep or seeds, that is of a set. Nothing is written."""
    order = Order.of(framework, layout, recipe, site, settings, smoke, out, budget, executor)
    found = estimates(order, like, sweep, seeds, total_budget)
    if sweep or seeds > 1:
        return found
    only, *others = filter(None, found.members.values())
    if others:
        raise BadInput(f"opd.estimate takes one framework, and not {framework!r}. Call it for each.")
    return only
