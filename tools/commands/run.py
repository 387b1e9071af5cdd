"""`opd run` and `opd plan`."""

from pathlib import Path
from typing import Annotated

import typer

from opd.tools.commands import options

Framework = Annotated[str, typer.Argument(help="Which framework trains, such as reference.")]
Layout = Annotated[str, typer.Argument(help="local, b200x2, h100x3, h100x2, b200x3, b200x4, h100x4, or a YAML file.")]
Out = Annotated[Path | None, typer.Option(metavar="RUN", help="Default: runs/FRAMEWORK-LAYOUT-RECIPE.")]


def run(
    framework: Framework,
    layout: Layout,
    recipe: options.Recipe = None,
    site: options.Site = None,
    settings: options.Settings = None,
    out: Out = None,
    allow_recipe_change: Annotated[
        bool, typer.Option("--allow-recipe-change", help="Resume although the recipe has changed, and record that.")
    ] = False,
) -> None:
    """Check, prepare, train, export, benchmark and report. Run again, it resumes."""
    from opd.tools.campaign import campaign, opening

    spec = opening.resolve(framework, layout, recipe, site, settings or [], needs_site=True)
    campaign.run_campaign(spec, opening.folder_for(spec, out), allow_recipe_change)


def plan(
    framework: Framework,
    layout: Layout,
    recipe: options.Recipe = None,
    site: options.Site = None,
    settings: options.Settings = None,
    out: Out = None,
) -> None:
    """Write the plan, and print its placement, deviations and cost ceiling. Nothing is started or downloaded."""
    from opd.tools.campaign import opening, preview

    spec = opening.resolve(framework, layout, recipe, site, settings or [], needs_site=False)
    preview.write_and_show(spec, opening.folder_for(spec, out))
