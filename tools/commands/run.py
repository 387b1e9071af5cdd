"""`opd run` and `opd plan`."""

from pathlib import Path
from typing import Annotated

import typer

from opd.tools.commands import options

Frameworks = Annotated[
    str,
    typer.Argument(
        metavar="FRAMEWORK",
        help="reference, miles, slime, verl, prime-rl, nemo-rl, tinker or fireworks; several with commas; or all.",
    ),
]
Layout = Annotated[
    str, typer.Argument(help="local, b200x2, h100x3, h100x2, b200x3, b200x4, h100x4, serverless, dedicated, or a file.")
]
Out = Annotated[Path | None, typer.Option(metavar="RUN", help="Default: runs/FRAMEWORK-LAYOUT-RECIPE.")]
Smoke = Annotated[bool, typer.Option("--smoke", help="Two short updates through every stage, with a resume.")]
Budget = Annotated[
    str | None, typer.Option(metavar="USD", help="The most that a run may cost: --set site.max_usd=USD.")
]


def _settings(settings: list[str] | None, budget: str | None) -> list[str]:
    return [*(settings or []), *([f"site.max_usd={budget.removeprefix('$')}"] if budget is not None else [])]


def run(
    frameworks: Frameworks,
    layout: Layout,
    recipe: options.Recipe = None,
    site: options.Site = None,
    settings: options.Settings = None,
    out: Out = None,
    seeds: Annotated[int, typer.Option(min=1, max=100, help="Run this many seeds, from the recipe's on.")] = 1,
    smoke: Smoke = False,
    budget: Budget = None,
    detach: Annotated[bool, typer.Option("--detach", help="Return once the first Slurm job is submitted.")] = False,
    allow_recipe_change: Annotated[
        bool, typer.Option("--allow-recipe-change", help="Resume although the recipe has changed, and record that.")
    ] = False,
) -> None:
    """Check, prepare, train, export, benchmark and report. Run again, it resumes."""
    from opd.tools.campaign import campaign, opening

    specs = opening.resolve_all(
        frameworks, layout, recipe, site, _settings(settings, budget), needs_site=True, smoke=smoke
    )
    campaign.run_members(opening.members_of(specs, seeds, out), allow_recipe_change, detach)


def plan(
    frameworks: Frameworks,
    layout: Layout,
    recipe: options.Recipe = None,
    site: options.Site = None,
    settings: options.Settings = None,
    out: Out = None,
    smoke: Smoke = False,
    budget: Budget = None,
) -> None:
    """Write the plan, and print its placement, deviations and cost ceiling. For several frameworks, their parity."""
    from opd.tools.campaign import opening, parity, planning

    specs = opening.resolve_all(
        frameworks, layout, recipe, site, _settings(settings, budget), needs_site=False, smoke=smoke
    )
    if len(specs) > 1:
        parity.show_parity(specs, out)
    else:
        planning.write_and_show(specs[0], opening.folder_for(specs[0], out))
