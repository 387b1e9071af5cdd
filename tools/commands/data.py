"""`opd data`."""

from pathlib import Path
from typing import Annotated

import typer

from opd.shared.files import user_path
from opd.tools.commands import options


def data(
    recipe: options.Recipe = "mopd",
    settings: options.Settings = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also write the splits and their manifest here.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    trust: Annotated[
        Path | None, typer.Option(metavar="RUN", help="Let the verifiers' code in this run folder run on this machine.")
    ] = None,
) -> None:
    """Build a recipe's splits, and print their rows, duplicates, overlap, lengths and use."""
    from opd.shared.spec.loader import load_recipe
    from opd.tools.campaign import data_report

    if trust is not None:
        data_report.trust_run(trust)
        return
    report = data_report.DataReport.of(load_recipe(recipe or "mopd", settings or []), user_path(out) if out else None)
    if as_json:
        print(report.as_json())
    else:
        report.show(out)
    report.refuse_faults()
