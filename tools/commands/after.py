"""`opd samples`, `opd list`, `opd pack`, `opd clean` and `opd export`."""

import dataclasses
import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from opd.shared.errors import BadInput
from opd.shared.sizes import size_text
from opd.tools.commands.watch import Json, Runs

if TYPE_CHECKING:
    from opd.tools.after.cleaning import Cleaned
    from opd.tools.after.listing import Listed


def _say(text: str) -> None:
    from opd.tools.report.plain import printable

    print(printable(text).encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding))


def _as_json(result: Any) -> str:
    return json.dumps(dataclasses.asdict(result), indent=2, default=str)


def _print_json(results: Iterable[Any]) -> None:
    """A list, of which one item is in memory at a time."""
    print("[", end="")
    for index, each in enumerate(results):
        print("," if index else "", _as_json(each), sep="\n", end="")
    print("\n]")


def samples(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder, or its archive.")],
    task: Annotated[str | None, typer.Option("--task", metavar="TASK", help="Only this task.")] = None,
    update: Annotated[
        int | None,
        typer.Option(
            min=0, metavar="N", help="Its benchmark, or else what it trained on. Default: the last benchmark."
        ),
    ] = None,
    trained: Annotated[bool, typer.Option("--trained", help="What the update trained on, in any case.")] = False,
    wrong: Annotated[bool, typer.Option("--wrong", help="Problems that the student missed.")] = False,
    changed: Annotated[bool, typer.Option("--changed", help="Those whose score changed, the most first.")] = False,
    limit: Annotated[int, typer.Option("--limit", "-n", min=0, metavar="N", help="Problems to show. 0 is all.")] = 5,
    full: Annotated[bool, typer.Option("--full", help="Every response, uncut.")] = False,
    as_json: Json = False,
) -> None:
    """The question, the truth, and what the base, the student and the teacher answered."""
    from opd.tools.after import samples as reading

    found = reading.samples(run, task=task, update=update, trained=trained, wrong=wrong, changed=changed, limit=limit)
    if as_json:
        _print_json(found)
        return
    count = 0
    for example in found:
        count += 1
        _say(reading.shown(example, wrong, full) + "\n")
    if not count:
        _say("No problem matches.")
    elif count == limit:
        _say(f"These are the first {limit}. --limit 0 shows all.")


def _cells(run: "Listed") -> list[str]:
    scores = [f"{task} {score:.3f}" for task, score in run.scores.items()]
    scores += [f"{task} KL {kl:.3f}" for task, kl in run.reverse_kl.items()]
    when = f" at update {run.scored_update}" if scores and run.scored_update != run.updates else ""
    return [
        run.name,
        run.framework or "-",
        run.state,
        "-" if run.update is None else f"{run.update}/{run.updates}",
        "-" if run.cost_usd is None else f"${run.cost_usd:,.2f}",
        size_text(run.size_bytes or 0),
        (", ".join(scores) or "-") + when,
    ]


def list_(
    folder: Annotated[Path | None, typer.Argument(metavar="[FOLDER]", help="Default: runs, or else here.")] = None,
    as_json: Json = False,
) -> None:
    """Every run under a folder, with its state, progress, score, cost and size on disk."""
    from opd.tools.after.listing import list_runs

    found = list_runs(folder)
    if as_json:
        _print_json(found)
        return
    if not found:
        _say(f"There is no run under {folder or 'this folder'}.")
        return
    rows = [["run", "framework", "state", "updates", "cost", "on disk", "score"], *map(_cells, found)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        _say(
            "  ".join(
                f"{cell:{side}{width}}" for cell, side, width in zip(row, "<<<>>><", widths, strict=True)
            ).rstrip()
        )
    _say(
        f"\n{len(found)} run{'' if len(found) == 1 else 's'}, {size_text(sum(each.size_bytes or 0 for each in found))}."
    )
    for each in found:
        if each.state in ("damaged", "unknown"):
            _say(f"{each.name}: {each.note}")


def pack(
    run: Runs,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A .tar.gz, .tar.xz or .zip. Default: the run's name, here.")
    ] = None,
    as_json: Json = False,
) -> None:
    """A small archive with no weights and no secret, for `opd compare` and `opd case-study`. It holds the prompts."""
    from opd.tools.after import packing

    packed = packing.pack(run, out=out)
    if as_json:
        print(_as_json(packed))
        return
    _say(f"{packed.path}: {size_text(packed.size_bytes)}.")
    own = f", your own of {', '.join(packed.own_tasks)} among them" if packed.own_tasks else ""
    _say(f"It holds the prompts and the responses{own}.")
    if packed.logs:
        _say(f"It holds these files of the framework, since figures are read from them: {', '.join(packed.logs)}.")
    if packed.redacted:
        _say(f"What looks like a secret was taken out of: {', '.join(packed.redacted)}.")


def _show_plan(run: "Cleaned") -> None:
    if run.refused or not run.frees:
        _say(run.refused or f"{run.path} has nothing to free.")
    else:
        _say(f"To delete in {run.path}:")
        _say("\n".join(f"  {size_text(size):>10}  {place}" for place, size in run.frees.items()))
        _say(f"The final weights stay: {run.kept}\nAfterwards, this run cannot be trained further.")
    if run.better:
        _say(f"{run.better} stays too: it is clearly better than the last, and the report says to take it.")
    if run.elsewhere:
        _say(f"These lead out of the run, and are left alone: {', '.join(run.elsewhere)}.")


def _freed(runs: list["Cleaned"]) -> str:
    return size_text(sum(size for run in runs for size in run.frees.values()))


def clean(
    run: Runs,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Delete without asking.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON. Without --yes, it deletes nothing.")] = False,
) -> None:
    """Free a finished run's optimizer states and all but its final weights. It asks first."""
    from opd.tools.after import cleaning

    if as_json:
        _print_json(cleaning.clean(run, yes=yes))
        return
    planned = cleaning.clean(run)
    for each in planned:
        _show_plan(each)
    if not (agreed := [each for each in planned if each.frees]):
        return
    if not yes and not (sys.stdin and sys.stdin.isatty()):
        raise BadInput(f"Nothing was deleted: there is no terminal to ask at. Give --yes to free {_freed(agreed)}.")
    if yes or typer.confirm(f"Free {_freed(agreed)}?"):
        _say(f"Freed {_freed([done for each in agreed for done in cleaning.clean(each.path, yes=True)])}.")
    else:
        _say("Nothing was deleted.")


def export(
    run: Runs,
    tensorboard: Annotated[Path | None, typer.Option(metavar="DIR", help="Write TensorBoard's events here.")] = None,
    wandb: Annotated[bool, typer.Option("--wandb", help="Send them to W&B, as its WANDB_ variables say.")] = False,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the run is over.")] = False,
    as_json: Json = False,
) -> None:
    """A run's curves for TensorBoard or Weights & Biases, under the same names for every framework."""
    from opd.tools.after import exporting

    found = exporting.export(run, tensorboard=tensorboard, wandb=wandb, follow=follow)
    if as_json:
        _print_json(found)
        return
    for each in found:
        places = " and ".join(filter(None, [each.tensorboard, each.wandb])) or "no tracker yet"
        _say(f"{each.name}: {each.updates} updates of {len(each.columns)} columns are in {places}")


def register(app: typer.Typer) -> None:
    app.command("samples")(samples)
    app.command("list")(list_)
    app.command("pack")(pack)
    app.command("clean")(clean)
    app.command("export")(export)
