"""`opd case-study`, `opd plot`, `opd compare` and `opd import`."""

import math
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from opd.shared.errors import BadInput
from opd.shared.files import user_path
from opd.tools.commands import options

Prices = Annotated[
    list[str] | None,
    typer.Option("--price", metavar="GPU=USD", help="$ per GPU-hour, in place of the site's. Repeatable."),
]
Targets = Annotated[
    list[str] | None,
    typer.Option(
        "--target",
        metavar="[TASK=]SCORE",
        help="The score whose time and cost are given. Default: 80% of the way from base to teacher.",
    ),
]
Out = Annotated[
    Path | None, typer.Option("--out", metavar="DIR|FILE", help="Write here, and leave the run folder as it is.")
]


class DecimalMark(StrEnum):
    POINT = "point"
    COMMA = "comma"


def _numbers(option: str, given: Sequence[str] | None, example: str, highest: float) -> dict[str, float]:
    """From each `KEY=NUMBER`. A bare number has the key ''."""
    found = {}
    for each in given or ():
        key, _, text = (part.strip() for part in each.rpartition("="))
        try:
            value = float(text.removeprefix("$").removesuffix("%")) / (100 if text.endswith("%") else 1)
        except ValueError:
            value = math.nan
        if not 0 <= value <= highest or ("=" in example and not key):
            raise BadInput(f"{option} {each}: write it as {option} {example}, with a number from 0 to {highest:g}.")
        found[key] = value
    return found


def _prices(given: list[str] | None) -> dict[str, float]:
    return _numbers("--price", given, "B200=8.50", 10_000)


def _targets(given: list[str] | None) -> dict[str, float]:
    return _numbers("--target", given, "0.75", 1)


def case_study(run: options.Run, price: Prices = None, target: Targets = None, out: Out = None) -> None:
    """Write RUN/case-study.json and .csv from the run's records. Works on a run in progress."""
    from opd.shared.run_folder import RunFolder
    from opd.tools import results
    from opd.tools.report.summary import print_summary

    (member,) = results.case_study(run, prices=_prices(price), targets=_targets(target), write=True, out=out).members
    usual = member.run.case_study
    saved = results.output_file(usual, results.out_for(run, out, usual.name))
    print_summary(member.typed, RunFolder(user_path(run)), saved)


def plot(run: options.Run, price: Prices = None, out: Out = None) -> None:
    """Draw RUN/dashboard.png. Works on a run in progress."""
    from opd.tools import results
    from opd.tools.report.dashboard import write_dashboard

    (member,) = results.case_study(run, prices=_prices(price)).members
    usual = member.run.dashboard
    with results.writing(path := results.output_file(usual, results.out_for(run, out, usual.name))):
        write_dashboard(member.typed, path)
    print(path)


def compare(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Run folders, imported or not.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where report.html, .md and .json go.")],
    price: Prices = None,
    target: Targets = None,
) -> None:
    """Put runs side by side in one report, which leads with the verdict."""
    from opd.tools import results
    from opd.tools.report.summary import print_verdict

    compared = results.compare(runs, out=out, prices=_prices(price), targets=_targets(target))
    print_verdict(compared.report, user_path(out))


def import_(
    framework: Annotated[str, typer.Argument(help="Whose logs these are, or `table` for CSV or a case study's JSON.")],
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="One run's logs, W&B exports or tables.")],
    layout: Annotated[str, typer.Option(metavar="NAME|FILE", help="What it ran on, such as h100x3.")],
    out: Annotated[Path, typer.Option(metavar="RUN", help="The run folder to make. Its name is the run's name.")],
    recipe: options.Recipe = None,
    site: options.Site = None,
    settings: options.Settings = None,
    credit: Annotated[str | None, typer.Option(metavar="TEXT", help="Who measured it. Reports show this.")] = None,
    ran_on: Annotated[str | None, typer.Option(metavar="FRAMEWORK", help="The framework behind a table.")] = None,
    score: Annotated[
        list[str] | None,
        typer.Option(metavar="[MODEL.]TASK=SCORE", help="A reported avg@k, by default the final one. Repeatable."),
    ] = None,
    decimal: Annotated[
        DecimalMark | None, typer.Option(case_sensitive=False, help="For a table that leaves it unclear.")
    ] = None,
) -> None:
    """Make a run folder from the logs or the table of a run that was started elsewhere."""
    from opd.tools import results
    from opd.tools.report.terminal import say

    scores, mark = _numbers("--score", score, "caesar_cipher=0.76", 1), {"point": ".", "comma": ","}.get(decimal or "")
    said = results.import_run(framework, files, layout, out, recipe, site, settings or [], credit, ran_on, scores, mark)
    say("\n".join(said))
    case_study(out)


def register(app: typer.Typer) -> None:
    app.command("case-study")(case_study)
    app.command("plot")(plot)
    app.command("compare")(compare)
    app.command("import")(import_)
