"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Recipe = Annotated[
    str | None,
    typer.Option("--recipe", metavar="NAME|FILE", help="mopd, opd-caesar, mini, mopd-hosted, or a YAML file."),
]
Site = Annotated[str | None, typer.Option("--site", metavar="FILE", help="Default: $OPD_SITE, else config/site.yaml.")]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a recipe key, or a layout.KEY or site.KEY. Repeatable."),
]
Run = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")]
