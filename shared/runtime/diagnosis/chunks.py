"""Streams a log of any size, and picks the lines that hold given phrases without visiting the others."""

import functools
import gzip
import re
import string
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from opd.shared.errors import BadInput
from opd.shared.files import OF_LOGS, as_text

_CHUNK = 2**20
_LINE = 2**15
_COLOUR = re.compile(rb"\x1b\[[0-9;]{0,20}[A-Za-z]|\[\d\d?(?:;\d\d?){0,4}m(?=\(| |$)")  # pasting drops the escape
_LETTERS_ONLY = bytes(byte if chr(byte) in string.ascii_lowercase else 32 for byte in range(256))


@functools.cache
def _words(phrase: str) -> list[bytes]:
    return phrase.encode().translate(_LETTERS_ONLY).split()


class Chunk:
    """Whole lines of a log, without colours. A line is known by its span, and a progress bar's redraw is a line."""

    def __init__(self, data: bytes, first_line: int) -> None:
        self._data = _COLOUR.sub(b"", data)
        self._lower = self._data.lower().replace(b"\r", b"\n")
        self._vocabulary = b" ".join(set(self._lower.translate(_LETTERS_ONLY).split()))
        self._counted, self._number = 0, first_line

    def holding(self, phrases: Iterable[str]) -> dict[tuple[int, int], list[str]]:
        """The lines that hold any of these lower-case phrases. The vocabulary rules out most without a search."""
        found, text = defaultdict(list), self._lower
        for phrase in phrases:
            if not all(word in self._vocabulary for word in _words(phrase)):
                continue
            at = text.find(wanted := phrase.encode())
            while at >= 0:
                start = max(text.rfind(b"\n", max(0, at - _LINE), at) + 1, at - _LINE)
                end = text.find(b"\n", at, at + _LINE)
                end = end if end >= 0 else min(at + _LINE, len(text))
                found[start, end].append(phrase)
                at = text.find(wanted, end)
        return found

    def text(self, span: tuple[int, int]) -> str:
        return self._data[span[0] : span[1]].decode(errors="replace").strip().lstrip("\ufeff")

    def number(self, span: tuple[int, int]) -> int:
        """Ask in the order of the lines."""
        self._number += self._data.count(b"\n", self._counted, span[0])
        self._counted = span[0]
        return self._number

    @property
    def last_line(self) -> int:
        return self._number + self._data.rstrip().count(b"\n", self._counted)


def _pieces(path: Path) -> Iterator[bytes]:
    """UTF-8 in pieces that end with a line, where the lines are short enough for that."""
    try:
        with path.open("rb") as raw:
            file = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
            text, carried = as_text(file, "replace", newline="", encodings=OF_LOGS), b""
            while piece := text.read(_CHUNK):
                data = carried + piece.encode()
                end = max(data.rfind(b"\n") + 1, len(data) - _LINE)
                carried = data[end:]
                yield data[:end]
            yield carried
    except (OSError, EOFError, zlib.error) as error:
        raise BadInput(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None


def chunks_of(path: Path) -> Iterator[Chunk]:
    first_line = 1
    for piece in _pieces(path):
        if piece.strip():
            yield Chunk(piece, first_line)
        first_line += piece.count(b"\n")
