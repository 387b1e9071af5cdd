"""`opd status`, `opd logs`, `opd cancel` and `opd diagnose`."""

import dataclasses
import json
from pathlib import Path
from typing import Annotated

import typer

Runs = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder, or the folder of a set.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def status(
    run: Runs,
    once: Annotated[bool, typer.Option("--once", help="Print once, even on a terminal.")] = False,
    as_json: Json = False,
) -> None:
    """Stage, update, time left and dollars so far. On a terminal it stays live until the run is over."""
    from opd.tools import running
    from opd.tools.report.terminal import console, say

    found = running.status(run, wait=console.is_terminal and not (once or as_json), verbose=True)
    say(json.dumps([dataclasses.asdict(each) for each in found], indent=2) if as_json else "\n".join(map(str, found)))


def logs(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")],
    process: Annotated[str | None, typer.Argument(help="One process, such as trainer. Default: all.")] = None,
    attempt: Annotated[int | None, typer.Option(help="An attempt's number. Default: the latest.")] = None,
    lines: Annotated[int, typer.Option("--lines", "-n", min=1, help="How many of the last lines.")] = 20,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on printing until the attempt ends.")] = False,
) -> None:
    """The end of each process's log."""
    from opd.shared.run_folder import RunFolder
    from opd.tools.campaign.logs import show_logs

    show_logs(RunFolder.existing(run), process, attempt, lines, follow)


def cancel(run: Runs) -> None:
    """Stop a run and all that would follow it. Nothing is deleted, and the same `opd run` resumes."""
    from opd.tools.campaign.cancelling import cancel_runs

    cancel_runs(run)


def _logs_in(path: Path) -> list[Path]:
    from opd.shared.errors import BadInput

    files = [path]
    if path.is_dir():
        named = (each for each in sorted(path.rglob("*")) if each.is_file())
        files = [each for each in named if each.name.removesuffix(".gz").endswith((".log", ".out", ".err"))]
    if not files:
        raise BadInput(f"{path} is not a run folder, and holds no .log, .out or .err file.")
    if all(each.is_file() and not each.stat().st_size for each in files):
        raise BadInput(f"{path} is empty, which shows neither a failure nor health. Give the job's other logs.")
    return files


def diagnose(
    path: Annotated[Path, typer.Argument(help="A run folder, an attempt's folder, a folder of logs, or one log.")],
    as_json: Json = False,
) -> None:
    """The first cause of a failure, its evidence, and what to do about it."""
    from opd.shared.files import user_path
    from opd.shared.run_folder import RunFolder
    from opd.shared.runtime.attempts import Attempt
    from opd.shared.runtime.diagnosis import diagnose_attempt, diagnose_logs
    from opd.tools.campaign.status import diagnose_run

    path = user_path(path)
    if (path / "spec.json").exists():
        found = diagnose_run(RunFolder.existing(path))
    elif (path / "attempt.json").exists():
        found = diagnose_attempt(Attempt(path))
    else:
        found = diagnose_logs(_logs_in(path))
    print(json.dumps(dataclasses.asdict(found), indent=2) if as_json else found)
