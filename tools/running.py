"""The Python API for runs. It prints only with `verbose`. Bad input raises `BadInput`, and a failure `RunFailed`."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from opd.shared.errors import BadInput
from opd.shared.files import user_path
from opd.shared.plan import Plan
from opd.tools.campaign import resolve, run_sets
from opd.tools.campaign.campaign import run_lineup
from opd.tools.campaign.executors import write_and_show
from opd.tools.campaign.executors.planning import say_deviations
from opd.tools.campaign.executors.progress import Status
from opd.tools.campaign.forecast import Forecast, show_costs
from opd.tools.campaign.lineup import Lineup, lineup_of
from opd.tools.campaign.order import Order
from opd.tools.campaign.parity import show_parity
from opd.tools.campaign.set_estimate import SetEstimate, show_set
from opd.tools.campaign.status import follow, status_of
from opd.tools.campaign.total_budget import amount, under
from opd.tools.report.terminal import say, silenced


@dataclass(frozen=True)
class Planned:
    plans: dict[str, Plan]
    refused: dict[str, str]
    """Both by framework; with a sweep or seeds, by member. Unless others are planned, a refusal raises."""
    folder: Path | None
    """Where they were written."""


def _compared(order: Order, folder: Path | None, forecast: Forecast, total_usd: float | None) -> Planned:
    unresolved: dict[str, str] = {}
    specs = [under(spec, total_usd) if total_usd else spec for spec in order.specs(refused=unresolved)]
    plans, refused = show_parity(
        specs, folder, lambda spec: forecast.refuse_misfit(order, spec, None, only_plans=True), unresolved
    )
    accepted = [spec for spec in specs if spec.framework in plans]
    found = {spec.framework: forecast.of(spec) for spec in accepted}
    show_costs(found, "framework", cheapest_first=True)
    if total_usd:
        SetEstimate.of(found, total_usd).say_total()
    for spec in accepted:
        forecast.warn(spec, None, f"{spec.framework}: ")
    return Planned(plans, refused, folder)


def _planned_set(lineup: Lineup, forecast: Forecast) -> Planned:
    plans, refused = dict[str, Plan](), dict[str, str]()
    for spec, own in lineup.members:
        try:
            forecast.refuse_misfit(lineup.orders[own], spec, own, only_plans=True)
            with silenced():
                plans[own.path.name] = write_and_show(spec, own)
        except BadInput as error:
            refused[own.path.name] = str(error)
    if not plans:
        raise BadInput("\n".join(f"{name}: {reason}" for name, reason in refused.items()))
    accepted, said = [(spec, own) for spec, own in lineup.members if own.path.name in plans], []
    for _, own in accepted:
        each = plans[own.path.name]
        if (each.deviations or each.warnings) and (each.deviations, each.warnings) not in said:
            said.append((each.deviations, each.warnings))
            say(f"{own.path.name}, and those like it:")
            say_deviations(each)
    show_set(accepted, forecast, lineup.total_budget_usd)
    for name, reason in refused.items():
        say(f"Refused: {name}: {reason}")
    say(f"Plans: {lineup.folder / 'RUN' / 'plan'}")
    return Planned(plans, refused, lineup.folder)


def plan(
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
    executor: str | None = None,
    like: str | Path | None = None,
    ignore_memory: bool = False,
    sweep: Sequence[str] = (),
    total_budget: float | str | None = None,
    verbose: bool = False,
) -> Planned:
    """What `opd plan` writes, with its options. `frameworks` is one name, several with commas, or `all`."""
    folder = None if out is None else user_path(Path(out))
    with contextlib.nullcontext() if verbose else silenced():
        order = Order.of(frameworks, layout, recipe, site, settings, smoke, out, budget, executor)
        forecast = Forecast(like, ignore_memory)
        if not sweep and seeds == 1 and len(resolve.framework_names(frameworks)) > 1:
            return _compared(order, folder, forecast, amount(total_budget))
        lineup = lineup_of(order, sweep, seeds, total_budget)
        if lineup.run_set:
            return _planned_set(lineup, forecast)
        ((spec, own),) = lineup.members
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
    sweep: Sequence[str] = (),
    total_budget: float | str | None = None,
    verbose: bool = False,
) -> list[Path]:
    """What `opd run` does, with its options. Returns the folder of each run. Called again, it resumes."""
    with contextlib.nullcontext() if verbose else silenced():
        order = Order.of(frameworks, layout, recipe, site, settings, smoke, out, budget, executor)
        lineup = lineup_of(replace(order, needs_site=True), sweep, seeds, total_budget)
        run_lineup(lineup, Forecast(like, ignore_memory), allow_recipe_change, detach)
    return [each.path for _, each in lineup.members]


def status(run: str | Path, *, wait: bool = False, verbose: bool = False) -> list[Status]:
    """Of one run, or of each member of a set. With `wait`, once none of them has work under way."""
    runs = run_sets.runs_in(Path(run))
    with contextlib.nullcontext() if verbose else silenced():
        return follow(runs) if wait else [status_of(each) for each in runs]
