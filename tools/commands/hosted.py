"""`opd billing`."""

import math
from typing import Annotated

import typer

from opd.shared.errors import BadInput
from opd.tools.commands import options


def billing(
    run: options.Run,
    billed: Annotated[
        float | None, typer.Option(metavar="USD", min=0, help="Record this sum from the invoice, and ask no service.")
    ] = None,
) -> None:
    """Compare a hosted run's estimated cost with what the service billed."""
    from opd.shared.run_folder import RunFolder
    from opd.tools.campaign.executors.hosted.reconcile import reconcile

    if billed is not None and not math.isfinite(billed):
        raise BadInput("--billed takes a sum in USD, such as 83.20.")
    reconcile(RunFolder.existing(run), billed)


def register(app: typer.Typer) -> None:
    app.command("billing")(billing)
