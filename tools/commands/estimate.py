"""`opd estimate`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from opd.shared.errors import BadInput
from opd.tools.commands import options, run


def _against_published(check: Path | None, fit: bool, as_json: bool) -> None:
    from opd.shared.files import user_path
    from opd.tools.advisor import checking, published, refitting, showing

    if fit:
        print(refitting.as_json(refitting.calibration_from(published.read(published.FILE))))
        return
    found = checking.check(user_path(check)) if check else checking.leave_one_out()
    if as_json:
        print(found.model_dump_json(indent=2))
    else:
        showing.show_check(found)


def estimate(
    framework: Annotated[str | None, typer.Argument(metavar="FRAMEWORK", help="As for `opd plan`.")] = None,
    layout: Annotated[str | None, typer.Argument(metavar="LAYOUT", help="As for `opd plan`.")] = None,
    recipe: options.Recipe = None,
    site: options.Site = None,
    settings: options.Settings = None,
    like: run.Like = None,
    out: Annotated[Path | None, typer.Option(metavar="RUN", help="Whose disk to judge. Nothing is written.")] = None,
    smoke: run.Smoke = False,
    budget: run.Budget = None,
    executor: run.Executor = None,
    sweep: run.Sweep = None,
    seeds: run.Seeds = 1,
    total_budget: run.TotalBudget = None,
    check: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Predict a file of published runs, and show the errors.")
    ] = None,
    leave_one_out: Annotated[
        bool, typer.Option("--leave-one-out", help="Predict each shipped run from a fit on the others.")
    ] = False,
    fit: Annotated[bool, typer.Option("--fit", help="Print the constants that the shipped runs give.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON. For several frameworks, a list.")] = False,
) -> None:
    """Will it fit, how long will it take, and what will it cost? With what each figure stands on."""
    modes = sum(map(bool, (check, leave_one_out, fit)))
    if modes:
        given = (framework, layout, recipe, site, settings, like, out, smoke, budget, executor, sweep, total_budget)
        if modes > 1 or seeds > 1 or any(given):
            raise BadInput("--check, --leave-one-out and --fit each stand alone: only --json goes with them.")
        _against_published(check, fit, as_json)
        return
    if framework is None or layout is None:
        raise BadInput("Give a framework and a layout, as in `opd estimate verl h100x3`, or --check FILE.")

    from opd.tools import estimating
    from opd.tools.advisor import showing
    from opd.tools.campaign.order import Order

    order = Order.of(framework, layout, recipe, site, settings or (), smoke, out, budget, executor)
    every = estimating.estimates(order, like, sweep or (), seeds, total_budget, verbose=not as_json)
    found, is_set = list(filter(None, every.members.values())), bool(sweep) or seeds > 1
    if as_json:
        data = [each.model_dump(mode="json") for each in ([every] if is_set else found)]
        print(json.dumps(data if len(data) > 1 else data[0], indent=2))
    elif is_set:
        every.show()
        for note in dict.fromkeys(f"{each.framework}: {note}" for each in found for note in each.notes):
            print(note)
    else:
        for each in found:
            showing.show(each)
        if every.total_budget_usd:
            every.say_total()
