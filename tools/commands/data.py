"""`opd data`."""

from pathlib import Path
from typing import Annotated

import typer

from opd.shared.errors import RunFailed
from opd.shared.files import user_path
from opd.tools.commands import options


def data(
    recipe: options.Recipe = "mopd",
    settings: options.Settings = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also write the splits and their manifest here.")
    ] = None,
) -> None:
    """Rebuild a recipe's splits, verify them against the frozen ones, and print how they overlap."""
    from opd.shared.spec.loader import load_recipe
    from opd.shared.tasks import splits, store
    from opd.tools.report.terminal import console, say, table

    frozen, rows, verdicts, differing = store.Store(store.FROZEN), [], [], []
    for source in store.sources(load_recipe(recipe or "mopd", settings or [])):
        built = splits.build(source)
        if out is not None:
            store.Store(user_path(out)).write(source, built)
        for name, entry in store.describe(source, built)["splits"].items():
            shared = entry.get("in_train", {})
            rows.append([source.task, name, entry["count"], shared.get("questions", ""), shared.get("contents", "")])
        if not frozen.has(source):
            verdicts.append(f"{source.task}: no frozen splits have these settings; a run draws its own.")
        elif frozen.read_all(source.task) == built:
            verdicts.append(f"{source.task}: identical to the frozen splits.")
        else:
            differing.append(source.task)
    console.print(table(["task", "split", "problems", "question in train", "content in train"], rows, text_columns=2))
    say("Content is a caesar problem's plaintext, a geometry problem's set of angles, and otherwise the question.")
    say("\n".join(verdicts))
    if out is not None:
        say(f"Written to {out}")
    if differing:
        raise RunFailed(f"The rebuilt {' and '.join(differing)} splits differ from those in {frozen.folder}.")
