"""Reading log lines as Ray and terminals leave them."""

import ast
import functools
import io
import itertools
import json
import math
import os
import re
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from opd.shared.errors import BadInput
from opd.shared.files import OF_LOGS, as_text
from opd.shared.records import Metrics

_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_RAY_PREFIX = re.compile(r"^(?:\([^()]*\bpid=\d+[^()]*\) ?)+")
_REPEATED = re.compile(r"\s*\[repeated \d+x across cluster\].*")
_WRAPPED = re.compile(r"[\w.]+\(\[?([^(),\]]*)\]?(?:,[^()]*)?\)")
_OBJECT = re.compile(r'\{\s*"')
_DECODER = json.JSONDecoder()  # unlike orjson, it takes a bare NaN
_CHUNK = 1 << 20
_TAIL = 256
_Row = TypeVar("_Row")


def clean(line: str) -> str:
    """Without colour, Ray's `(Actor pid=1)` prefix and its `[repeated 2x across cluster]` suffix."""
    return _REPEATED.sub("", _RAY_PREFIX.sub("", _COLOUR.sub("", line.replace("\xa0", " ")))).strip()


def number(value: object) -> float | None:
    """Of a number or its text, bare or wrapped as in `np.float64(1.5)`. None for `nan`, `inf` and anything else."""
    if isinstance(value, str) and (wrapped := _WRAPPED.fullmatch(value.strip())):
        value = wrapped[1]
    try:
        found = float(value) if isinstance(value, str | int | float) else math.nan
    except (ValueError, OverflowError):
        return None
    return found if math.isfinite(found) else None


def whole(value: object) -> int | None:
    """`number`, for a count."""
    found = number(value)
    return None if found is None else round(found)


def rounding(text: object) -> float:
    """How far the true value may lie from one that was printed with a fixed number of decimals."""
    decimals = re.fullmatch(r"-?\d+\.(\d+)", str(text))
    return 0.5 * 10.0 ** -len(decimals[1]) if decimals else 0


def is_rounded_away(text: object) -> bool:
    """Printed with a fixed number of decimals, it has fewer than two digits left, as `0.000` and `0.004` have."""
    return (found := number(text)) is not None and abs(found) < 19 * rounding(text)


def by_counter(rows: Sequence[Metrics], own: str, timer: str | None = None) -> dict[int, Metrics]:
    """A tracker's rows, by the framework's `own` counter or else by the tracker's.

    Give a `timer` of each update where the framework lets the tracker count by itself, several times an update.
    """
    counter = own if any(own in row for row in rows) else "_step"
    found: dict[int, Metrics] = {}
    for row in rows:
        if (step := whole(row.get(counter))) is not None:
            found[step] = found.get(step, {}) | row
    timed = [step for step, row in found.items() if timer in row]
    gaps = {b - a for a, b in itertools.pairwise(sorted(timed))}
    is_strided = math.gcd(*gaps) > 1  # as under Slime's --wandb-always-use-train-step
    if not found or is_strided or (timer and counter != own and gaps != {1}):
        raise BadInput(f"Its rows are not numbered by update. Export every update, with {own} as the chart's x axis.")
    return found


def from_one(rows: Mapping[int, _Row]) -> dict[int, _Row]:
    """In order, and counted from 1 where a row 0 shows that they were not."""
    shift = 1 if 0 in rows else 0
    return {step + shift: rows[step] for step in sorted(rows)}


def steady_rate(before: float | None, after: float | None) -> float | None:
    """Versions differ in whether they log an update's learning rate or the next one's. A steady rate is both."""
    return after if before == after else None


def by_step(folders: Iterable[Path], name: str = r"step_(\d+)") -> dict[int, Path]:
    """Those whose name is of this form, by the number in it."""
    return {int(match[1]): each for each in folders if (match := re.fullmatch(name, each.name))}


def gradient(row: Mapping[str, object], key: str) -> float | None:
    """For `Update.grad_norm`. Loggers write one that is not finite as `nan`, `inf` or null."""
    found = number(row.get(key))
    return math.nan if found is None and key in row else found


def _literal(node: ast.expr) -> Any:
    if isinstance(node, ast.Call) and node.args:
        return number(_literal(node.args[0]))
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        return None


def python_dict(text: str) -> dict[str, Any] | None:
    """A printed dict, with wrapped numbers unwrapped and `nan` and `inf` as None. None when it is cut or no dict."""
    try:
        node = ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    if not isinstance(node, ast.Dict):
        return None
    return {str(_literal(key)): _literal(value) for key, value in zip(node.keys, node.values, strict=True) if key}


def json_objects(line: str) -> Iterator[dict[str, Any]]:
    """The whole ones in a line, whatever stands around them, such as a comma or a row that was cut."""
    text, at = re.sub(r", *(?=[}\]])", "", line), 0
    while start := _OBJECT.search(text, at):
        try:
            found, at = _DECODER.raw_decode(text, start.start())
        except ValueError:
            at = start.end()
        except RecursionError:
            return
        else:
            yield found


class _Follower:
    """The lines of one file that hold one of `needles`. Each call reads only what has been added."""

    def __init__(self, path: Path, needles: tuple[str, ...]) -> None:
        self.path, self.needles, self.lock = path, [needle.encode() for needle in needles], threading.Lock()
        self.found: list[str] = []
        self.seen, self.offset, self.tail = (0, 0, 0), 0, b""
        self.unended: list[str] = []

    def _matching(self, data: bytes) -> list[str]:
        if not any(needle in data for needle in self.needles):
            return []
        lines = data.splitlines()  # at the bare CR of a progress bar too
        return [clean(line.decode(errors="replace")) for line in lines if any(each in line for each in self.needles)]

    def read(self, unended: bool) -> list[str]:
        with self.lock, self.path.open("rb") as opened:
            status = os.fstat(opened.fileno())
            now = (status.st_ino, status.st_size, status.st_mtime_ns)
            if now != self.seen:
                text = as_text(opened, "replace", encodings=OF_LOGS)
                file = opened if text.encoding == "utf-8" else io.BytesIO(text.read().encode())
                self._catch_up(file, grown=now[0] == self.seen[0] and now[1] > self.seen[1])
                self.seen = now
            return self.found + (self.unended if unended else [])

    def _catch_up(self, file: BinaryIO, grown: bool) -> None:
        file.seek(self.offset - len(self.tail))
        if not grown or file.read(len(self.tail)) != self.tail:  # it was replaced or rewritten
            self.found, self.offset, self.tail = [], 0, b""
        file.seek(self.offset)
        rest = b""
        while chunk := file.read(_CHUNK):
            data = rest + chunk
            end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
            self.found += self._matching(data[:end])
            self.offset, self.tail, rest = self.offset + end, (self.tail + data[:end])[-_TAIL:], data[end:]
        self.unended = self._matching(rest)


_follower = functools.lru_cache(maxsize=64)(_Follower)


def lines_with(path: Path, *needles: str, unended: bool = False) -> list[str]:
    """The cleaned lines that hold any of `needles`. It is cheap to ask again as the file grows.

    A missing file has none. A last line without its newline may be cut, so it is left out unless `unended`, which
    suits lines whose own syntax shows whether they are whole.
    """
    try:
        return _follower(path, needles).read(unended)
    except FileNotFoundError:
        return []
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None
