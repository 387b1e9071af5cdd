"""`opd case-study`, `opd plot`, `opd compare` and `opd import`."""

import json
import math
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from opd.shared.errors import BadInput, same_name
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
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else.")]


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
    print_summary(member.typed, RunFolder(user_path(run)), saved, member.run)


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
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Runs, sets of runs or archives.")],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where report.html, .md and .json go. Without it, none is made.")
    ] = None,
    price: Prices = None,
    target: Targets = None,
    as_json: AsJson = False,
) -> None:
    """Put runs side by side in one report, which opens with the one to use."""
    from opd.tools import results
    from opd.tools.report.summary import print_verdict

    compared = results.compare(runs, out=out, prices=_prices(price), targets=_targets(target))
    if as_json:
        print(compared.report.model_dump_json(indent=1))
    else:
        print_verdict(compared.report, out and user_path(out))


def _import_published(out: Path, as_json: bool) -> None:
    from opd.tools import results
    from opd.tools.report.summary import print_verdict
    from opd.tools.report.terminal import say

    compared = results.import_published(out)
    if as_json:
        print(json.dumps({name: each.report.model_dump(mode="json") for name, each in compared.items()}, indent=1))
        return
    for name, each in compared.items():
        say(f"\nImported {len(each.members)} runs into {user_path(out) / name}.")
        print_verdict(each.report, user_path(out) / name)


def import_(
    framework: Annotated[
        str,
        typer.Argument(
            help="Whose logs these are; `table` for CSV or a case study; `published` for SemiAnalysis's runs."
        ),
    ],
    files: Annotated[
        list[Path] | None, typer.Argument(metavar="FILE...", help="One run's logs, W&B exports or tables.")
    ] = None,
    layout: Annotated[str | None, typer.Option(metavar="NAME|FILE", help="What it ran on, such as h100x3.")] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="RUN", help="The run folder to make. Its name is the run's name.")
    ] = None,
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
    as_json: AsJson = False,
) -> None:
    """Make a run folder from the logs or the table of a run that was started elsewhere."""
    from opd.tools import results
    from opd.tools.report.terminal import say

    if same_name(framework, ["published"]):
        if any([files, layout, recipe, site, settings, credit, ran_on, score, decimal]):
            raise BadInput("The published runs come with their files and settings. Give only --out and --json.")
        _import_published(out or Path("runs/published"), as_json)
        return
    if not files or layout is None or out is None:
        lacking = [name for name, given in {"FILE": files, "--layout": layout, "--out": out}.items() if not given]
        raise BadInput(f"Missing {' and '.join(lacking)}. Write: opd import {framework} FILE --layout L --out RUN")
    scores, mark = _numbers("--score", score, "caesar_cipher=0.76", 1), {"point": ".", "comma": ","}.get(decimal or "")
    said = results.import_run(framework, files, layout, out, recipe, site, settings or [], credit, ran_on, scores, mark)
    if as_json:
        print(results.case_study(out, write=True).members[0].typed.model_dump_json(indent=1))
        return
    say("\n".join(said))
    case_study(out)


def register(app: typer.Typer) -> None:
    app.command("case-study")(case_study)
    app.command("plot")(plot)
    app.command("compare")(compare)
    app.command("import")(import_)
