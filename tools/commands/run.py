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
    str, typer.Argument(help="local, h100x1 to h100x4, b200x1 to b200x4, serverless, dedicated, or a file.")
]
Out = Annotated[Path | None, typer.Option(metavar="RUN", help="Default: runs/FRAMEWORK-LAYOUT-RECIPE.")]
Smoke = Annotated[bool, typer.Option("--smoke", help="Two short updates through every stage, with a resume.")]
Budget = Annotated[
    str | None, typer.Option(metavar="USD", help="The most that a run may cost: --set site.max_usd=USD.")
]
Executor = Annotated[
    str | None, typer.Option(metavar="local", help="Run a layout of one node on this machine's GPUs, without Slurm.")
]
Like = Annotated[
    Path | None, typer.Option(metavar="RUN", help="Fit the estimate on a finished run, a smoke run or an import.")
]
Seeds = Annotated[int, typer.Option(min=1, max=100, help="This many seeds, from the recipe's on.")]
Sweep = Annotated[
    list[str] | None, typer.Option(metavar="KEY=a,b,c", help="A run for each value. Repeat it for a grid.")
]
TotalBudget = Annotated[str | None, typer.Option(metavar="USD", help="The most that all runs of a set may cost.")]
IgnoreMemory = Annotated[bool, typer.Option("--ignore-memory", help="Go on although it is not expected to fit.")]


def run(
    frameworks: Frameworks,
    layout: Layout,
    recipe: options.Recipe = None,
    site: options.Site = None,
    settings: options.Settings = None,
    out: Out = None,
    seeds: Seeds = 1,
    smoke: Smoke = False,
    budget: Budget = None,
    detach: Annotated[bool, typer.Option("--detach", help="Return once the first Slurm job is submitted.")] = False,
    allow_recipe_change: Annotated[
        bool, typer.Option("--allow-recipe-change", help="Resume although the recipe has changed, and record that.")
    ] = False,
    executor: Executor = None,
    like: Like = None,
    ignore_memory: IgnoreMemory = False,
    sweep: Sweep = None,
    total_budget: TotalBudget = None,
) -> None:
    """Check, prepare, train, export, benchmark and report. Run again, it resumes."""
    from opd.tools import running

    running.run(
        frameworks,
        layout,
        recipe=recipe,
        site=site,
        settings=settings or (),
        out=out,
        seeds=seeds,
        smoke=smoke,
        budget=budget,
        detach=detach,
        allow_recipe_change=allow_recipe_change,
        executor=executor,
        like=like,
        ignore_memory=ignore_memory,
        sweep=sweep or (),
        total_budget=total_budget,
        verbose=True,
    )


def plan(
    frameworks: Frameworks,
    layout: Layout,
    recipe: options.Recipe = None,
    site: options.Site = None,
    settings: options.Settings = None,
    out: Out = None,
    smoke: Smoke = False,
    budget: Budget = None,
    executor: Executor = None,
    like: Like = None,
    ignore_memory: IgnoreMemory = False,
    sweep: Sweep = None,
    total_budget: TotalBudget = None,
    seeds: Seeds = 1,
) -> None:
    """Write the plan, and print its placement, deviations and estimate. For several frameworks, parity and costs."""
    from opd.tools import running

    running.plan(
        frameworks,
        layout,
        recipe=recipe,
        site=site,
        settings=settings or (),
        out=out,
        seeds=seeds,
        smoke=smoke,
        budget=budget,
        executor=executor,
        like=like,
        ignore_memory=ignore_memory,
        sweep=sweep or (),
        total_budget=total_budget,
        verbose=True,
    )
