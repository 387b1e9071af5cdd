"""`opd advise`."""

from pathlib import Path
from typing import Annotated

import typer

from opd.tools.commands import options, run


def advise(
    recipe: options.Recipe = None,
    gpu: Annotated[str, typer.Option(metavar="NAME", help="H100, B200, or another that the site knows.")] = "H100",
    max_nodes: Annotated[int, typer.Option(metavar="N", help="The most nodes that a plan may take.")] = 3,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="For the layouts and the plot. Default: advice/RECIPE-GPU.")
    ] = None,
    frameworks: Annotated[str, typer.Option(metavar="NAMES", help="One, several with commas, or all.")] = "all",
    site: options.Site = None,
    settings: options.Settings = None,
    like: run.Like = None,
    budget: Annotated[str | None, typer.Option(metavar="USD", help="The most that the whole run may cost.")] = None,
    deadline: Annotated[
        str | None, typer.Option(metavar="TIME", help="The longest that the whole run may take, such as 4h or 90m.")
    ] = None,
    allow_recipe_change: Annotated[
        bool, typer.Option("--allow-recipe-change", help="Also try a max_policy_lag that is higher by one.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Search frameworks and layouts for the cheapest plans that fit, and write their layout files."""
    from opd.tools import advising
    from opd.tools.search import showing

    advice = advising.advise(
        recipe="mopd" if recipe is None else recipe,
        gpu=gpu,
        max_nodes=max_nodes,
        out=out,
        frameworks=frameworks,
        site=site,
        settings=settings or (),
        like=like,
        budget=budget,
        deadline=deadline,
        allow_recipe_change=allow_recipe_change,
    )
    if as_json:
        print(advice.model_dump_json(indent=2))
    else:
        showing.show(advice)
