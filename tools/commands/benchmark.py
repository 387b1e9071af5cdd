"""`opd benchmark`."""

from pathlib import Path
from typing import Annotated

import typer

from opd.tools.commands import options


def benchmark(
    model: Annotated[str, typer.Argument(help="A Hugging Face folder or hub name.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where responses and summary.json go.")],
    recipe: options.Recipe = "mopd",
    settings: options.Settings = None,
) -> None:
    """avg@k of a model on a recipe's tasks, at its sampling settings. Run again, it resumes."""
    from opd.tools.evaluation.standalone import benchmark_model

    benchmark_model(model, out.expanduser().absolute(), recipe or "mopd", settings or [])
