"""Rows of JSON Lines or of a JSON array, as people save them, read one at a time.

The standard decoder parses each row. Streaming parsers refuse the NaN that Python writes, and know no line numbers.
"""

import gzip
import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from opd.shared.errors import BadInput
from opd.shared.files import as_text
from opd.tools.evaluation.eval_archive import read_archive

_CHUNK = 2**20
_LONGEST_ROW = 2**30
_BETWEEN_ROWS = re.compile(r"[\s,\ufeff\x1a]*")  # files that were joined carry a BOM each
_DECODER = json.JSONDecoder()


class _Scanner:
    def __init__(self, file: TextIO, path: Path) -> None:
        self.file, self.path = file, path
        self.text, self.at, self.line = "", 0, 1

    def _more(self) -> bool:
        more = self.file.read(max(_CHUNK, len(self.text) - self.at))
        if more:
            self.text, self.at = self.text[self.at :] + more, 0
        return bool(more)

    def _advance(self, to: int) -> None:
        self.line, self.at = self.line + self.text.count("\n", self.at, to), to

    def peek(self) -> str:
        """The next character that matters, or none at the end."""
        while True:
            self._advance(_BETWEEN_ROWS.match(self.text, self.at).end())  # type: ignore[union-attr]
            if self.at < len(self.text) or not self._more():
                return self.text[self.at : self.at + 1]

    def value(self) -> Any:
        while True:
            try:
                value, end = _DECODER.raw_decode(self.text, self.at)
            except json.JSONDecodeError as error:
                ran_out = error.msg.startswith("Unterminated") or error.pos > len(self.text) - 16
                if ran_out and len(self.text) - self.at < _LONGEST_ROW and self._more():
                    continue
                raise self._broken(error, ran_out) from None
            except (ValueError, RecursionError):
                raise BadInput(f"{self.path}, line {self.line}: not valid JSON. Mend or remove that row.") from None
            self._advance(end)
            return value

    def _broken(self, error: json.JSONDecodeError, ran_out: bool) -> BadInput:
        where = f"{self.path}, line {self.line}"
        if len(self.text) - self.at >= _LONGEST_ROW:
            return BadInput(f"{where}: this row is longer than a gigabyte. Save the responses as JSON Lines.")
        if self.text[self.at] == "{" and "\n" not in self.text[self.at :].rstrip() and not self._more():
            return BadInput(
                f"{where}: the last line is cut off or is not valid JSON. Remove it, or copy the file again."
            )
        if ran_out and self.text[self.at : self.at + 2] in ("{\n", "{\r") and self.line == 1:
            return BadInput(f"{self.path} is cut off, or its end is not valid JSON. Copy the file again.")
        return BadInput(f"{where}: this row is not valid JSON ({error.msg.removesuffix(' at')}). Mend or remove it.")

    def rows(self) -> Iterator[tuple[int, Any]]:
        in_array = False
        while first := self.peek():
            if first == ("]" if in_array else "["):
                in_array, self.at = not in_array, self.at + 1
            else:
                yield self.line, self.value()
        if in_array:
            raise BadInput(f"{self.path}, line {self.line}: the array is cut off before its `]`. Copy the file again.")


def json_rows(path: Path) -> Iterator[tuple[int, Any]]:
    """Each row, with the line on which it starts. Bytes that are not UTF-8 come as lone surrogates."""
    scanner = None
    try:
        with path.open("rb") as file:
            if file.peek(4).startswith(b"PK\x03\x04"):
                yield 1, read_archive(path)
                return
            data: Any = gzip.open(file) if file.peek(2).startswith(b"\x1f\x8b") else file  # noqa: SIM115
            scanner = _Scanner(as_text(data, "surrogateescape"), path)
            yield from scanner.rows()
    except (EOFError, zlib.error, gzip.BadGzipFile, UnicodeError):
        line = scanner.line if scanner else 1
        raise BadInput(f"{path} is cut off or damaged, at or after line {line}. Copy the file again.") from None
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None
