"""Reading what can be read of a damaged run, and keeping a list of what cannot."""

import contextlib
import json
import shutil
import tempfile
from collections.abc import Callable, Iterator
from itertools import groupby
from pathlib import Path
from typing import TypeVar

import orjson
from pydantic import ValidationError

from opd.shared.errors import BadInput

UNREADABLE = (BadInput, OSError, ValidationError, json.JSONDecodeError, UnicodeError)
"""What a reader raises on a file that is absent, cut or of another shape. Anything else is the reader's own fault."""

T = TypeVar("T")
_NOT_OURS = "It is not as opd-bench wrote it."


@contextlib.contextmanager
def as_we_wrote_it() -> Iterator[None]:
    """Around the reading of our own files where no model checks their shape. Never around an adapter."""
    try:
        yield
    except (ValueError, TypeError, KeyError, AttributeError):
        raise BadInput(_NOT_OURS) from None


def _is_row(line: bytes) -> bool:
    try:
        return isinstance(orjson.loads(line), dict)
    except orjson.JSONDecodeError:
        return False


def _link_or_mend(source: str, target: str) -> None:
    if not source.endswith(".jsonl"):
        Path(target).symlink_to(Path(source).absolute())
        return
    with Path(source).open("rb") as lines, Path(target).open("wb") as mended:
        mended.writelines(line for line in lines if _is_row(line))


@contextlib.contextmanager
def without_damaged_lines(attempt: Path) -> Iterator[Path]:
    """A temporary view of an attempt, for an adapter whose reader stops at a damaged line. The run is not changed."""
    with tempfile.TemporaryDirectory(prefix="opd-") as folder:
        view, unneeded = Path(folder) / attempt.name, shutil.ignore_patterns("captures")
        if attempt.exists():
            shutil.copytree(attempt, view, symlinks=True, ignore=unneeded, copy_function=_link_or_mend)
        yield view


class Missing:
    def __init__(self, run: Path) -> None:
        self._run = run
        self.said: list[str] = []

    def add(self, sentence: str) -> None:
        if (short := sentence.replace(f"{self._run}/", "")) not in self.said:
            self.said.append(short)

    def add_error(self, what: str, error: Exception) -> None:
        detail = str(error) if isinstance(error, BadInput | OSError) else _NOT_OURS
        self.add(f"{what} could not be read in full. {detail.splitlines()[0]}")

    def read(self, what: str, reader: Callable[[], T]) -> T | None:
        try:
            return reader()
        except UNREADABLE as error:
            self.add_error(what, error)
            return None


def ranges(numbers: list[int]) -> str:
    """`update 3`, or `updates 3-5, 9`."""
    runs = [[number for _, number in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    listed = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs[:8])
    return f"update{'s' if len(numbers) > 1 else ''} {listed}{' and others' if len(runs) > 8 else ''}"
