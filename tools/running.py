"""The Python API for runs. It prints only with `verbose`. Bad input raises `BadInput`, and a failure `RunFailed`."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from opd.shared.errors import BadInput
from opd.shared.files import user_path
from opd.shared.plan import Plan
from opd.shared.spec.spec import Spec
from opd.tools.campaign import resolve, run_sets
from opd.tools.campaign.campaign import run_members
from opd.tools.campaign.executors import write_and_show
from opd.tools.campaign.executors.progress import Status
from opd.tools.campaign.forecast import Forecast, show_costs
from opd.tools.campaign.order import Order
from opd.tools.campaign.parity import show_parity
from opd.tools.campaign.status import follow, status_of
from opd.tools.report.terminal import silenced

MOST_SEEDS = 100


@dataclass(frozen=True)
class Planned:
    plans: dict[str, Plan]
    refused: dict[str, str]
    """Both by framework. Only one of several is listed as refused; otherwise that raises."""
    folder: Path | None
    """Where they were written."""


def _compared(order: Order, specs: list[Spec], folder: Path | None, forecast: Forecast) -> Planned:
    plans, refused = show_parity(specs, folder, lambda spec: forecast.refuse_misfit(order, spec, None, only_plans=True))
    accepted = [spec for spec in specs if spec.framework in plans]
    show_costs({spec.framework: forecast.of(spec) for spec in accepted}, "framework", cheapest_first=True)
    for spec in accepted:
        forecast.warn(spec, None, f"{spec.framework}: ")
    return Planned(plans, refused, folder)


def plan(
    frameworks: str,
    layout: str | Path,
    *,
    recipe: str | Path | None = None,
    site: str | Path | None = None,
    settings: Sequence[str] = (),
    out: str | Path | None = None,
    smoke: bool = False,
    budget: float | str | None = None,
    executor: str | None = None,
    like: str | Path | None = None,
    ignore_memory: bool = False,
    verbose: bool = False,
) -> Planned:
    """What `opd plan` writes, with its options. `frameworks` is one name, several with commas, or `all`."""
    folder = None if out is None else user_path(Path(out))
    with contextlib.nullcontext() if verbose else silenced():
        order = Order.of(frameworks, layout, recipe, site, settings, smoke, out, budget, executor)
        specs, forecast = order.specs(), Forecast(like, ignore_memory)
        if len(specs) > 1:
            return _compared(order, specs, folder, forecast)
        ((spec, own),) = resolve.members_of(specs, 1, folder)
        forecast.refuse_misfit(order, spec, own, only_plans=True)
        written = write_and_show(spec, own)
        forecast.show(spec, own)
        return Planned({spec.framework: written}, {}, own.path)


def run(
    frameworks: str,
    layout: str | Path,
    *,
    recipe: str | Path | None = None,
    site: str | Path | None = None,
    settings: Sequence[str] = (),
    out: str | Path | None = None,
    seeds: int = 1,
    smoke: bool = False,
    budget: float | str | None = None,
    detach: bool = False,
    allow_recipe_change: bool = False,
    executor: str | None = None,
    like: str | Path | None = None,
    ignore_memory: bool = False,
    verbose: bool = False,
) -> list[Path]:
    """What `opd run` does, with its options. Returns the folder of each run. Called again, it resumes."""
    if not 1 <= seeds <= MOST_SEEDS:
        raise BadInput(f"seeds is how many seeds to run, from 1 to {MOST_SEEDS}.")
    with contextlib.nullcontext() if verbose else silenced():
        order = Order.of(frameworks, layout, recipe, site, settings, smoke, out, budget, executor)
        specs, forecast = replace(order, needs_site=True).specs(), Forecast(like, ignore_memory)
        members = resolve.members_of(specs, seeds, order.out)
        run_members(members, allow_recipe_change, detach, forecast=forecast, order=order)
    return [each.path for _, each in members]


def status(run: str | Path, *, wait: bool = False, verbose: bool = False) -> list[Status]:
    """Of one run, or of each member of a set. With `wait`, once none of them has work under way."""
    runs = run_sets.runs_in(Path(run))
    with contextlib.nullcontext() if verbose else silenced():
        return follow(runs) if wait else [status_of(each) for each in runs]
