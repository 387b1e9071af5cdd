"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

Recipe = Annotated[
    str | None,
    typer.Option("--recipe", metavar="NAME|FILE", help="mopd, opd-caesar, mini, mini-short, mopd-hosted, or a file."),
]
Site = Annotated[str | None, typer.Option("--site", metavar="FILE", help="Default: $OPD_SITE, else config/site.yaml.")]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a recipe key, or a layout.KEY or site.KEY. Repeatable."),
]
Run = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")]


def _with_bare_switches(parameters: list[Any]) -> list[Any]:
    """Typer's help would show `--smoke <bool>`, as if a switch took a value."""
    for each in parameters:
        if getattr(each, "is_flag", False):
            each.metavar = ""
    return parameters


class Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _with_bare_switches(super().get_params(ctx))


class Group(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _with_bare_switches(super().get_params(ctx))
