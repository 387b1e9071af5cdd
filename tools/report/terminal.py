"""Printing. Names and paths come from users, so nothing here is read as markup."""

import contextlib
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Table

console = Console(markup=False, highlight=False, emoji=False)
if not console.is_terminal:
    console.width = 200  # a log has no right margin

_LOG_EVERY_S = 15


def say(text: str) -> None:
    console.print(text, soft_wrap=True)


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    before, console.quiet = console.quiet, True
    try:
        yield
    finally:
        console.quiet = before


def table(columns: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1) -> Table:
    """The first `text_columns` are aligned left, and the others, which hold numbers, right."""
    result = Table(box=box.SIMPLE_HEAD)
    for index, column in enumerate(columns):
        result.add_column(column, justify="left" if index < text_columns else "right", overflow="fold")
    for row in rows:
        result.add_row(*map(str, row))
    return result


Report = Callable[[int, str], None]
"""Takes how much is done, and a note to show beside it."""


@contextlib.contextmanager
def progress(title: str, total: int) -> Iterator[Report]:
    """A bar on a terminal. In a log, a line now and then and one at the end."""
    columns = (
        SpinnerColumn(finished_text="✓" if "utf" in console.encoding else "+"),
        TextColumn("{task.description:<26}", markup=False),
        BarColumn(20),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[note]}", markup=False),
    )
    began = logged = time.monotonic()
    with Progress(*columns, console=console, refresh_per_second=4, disable=not console.is_terminal) as bar:
        task = bar.add_task(title, total=total, note="")

        def log() -> None:
            state, seconds = bar.tasks[0], time.monotonic() - began
            if not console.is_terminal:
                say(f"{title}: {state.completed:.0f}/{total}, {seconds:.0f} s  {state.fields['note']}".strip())

        def report(done: int, note: str) -> None:
            nonlocal logged
            bar.update(task, completed=done, note=note)
            if time.monotonic() - logged > _LOG_EVERY_S:
                logged = time.monotonic()
                log()

        yield report
        log()
