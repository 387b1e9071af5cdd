"""CSV files as spreadsheets and people save them: any usual delimiter, encoding and spelling of numbers."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from opd.shared.errors import BadInput
from opd.shared.files import as_text

_MAX_BYTES = 256 * 2**20
_EMPTY = {"", "-", "--", "\u2013", "\u2014", "na", "n/a", "#n/a", "nan", "null", "none"}
_ORNAMENT = re.compile(r"^(?:US)?\$\s*|\s*(?:\$|USD|s|secs?|seconds)$", re.IGNORECASE)
_SPACED_GROUP = re.compile(r"(?<=\d)[\s'\u2019_](?=\d{3}(?!\d))")
_COULD_BE_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
_OTHER = {".": ",", ",": "."}


@dataclass(frozen=True)
class Sheet:
    delimiter: str
    header: list[str]
    rows: list[tuple[int, list[str]]]
    """Those below the header that are not empty, each with its line."""
    ends_in_newline: bool
    titles: tuple[tuple[int, list[str]], ...] = ()
    """The rows above the header."""
    row_word: str = "line"
    """What the number of a row counts."""


def table_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")) or len(data) > _MAX_BYTES:
        raise BadInput(f"{path} is a workbook, an archive or too large to be a table of updates. Save it as CSV.")
    return as_text(io.BytesIO(data), "replace").read()


def _lines(path: Path, text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        return [(reader.line_num, [cell.strip() for cell in row]) for row in reader if "".join(row).strip()]
    except csv.Error as error:
        raise BadInput(f"{path}, line {reader.line_num}: this is not CSV ({error}). Is a quote left open?") from None


def read_sheet(path: Path, is_header: Callable[[list[str]], bool]) -> Sheet | None:
    """Whatever stands above the header is a title. None when no delimiter gives a header."""
    text = table_text(path)
    for delimiter in ",;\t|":
        lines = _lines(path, text, delimiter)
        for index, (_, cells) in enumerate(lines):
            if is_header(cells):
                return Sheet(delimiter, cells, lines[index + 1 :], text.endswith("\n"), tuple(lines[:index]))
    return None


def cell_at(cells: list[str], at: int) -> str:
    return cells[at] if at < len(cells) else ""


def is_empty(cell: str) -> bool:
    return cell.casefold() in _EMPTY


def _bare(cell: str) -> str:
    """Without a unit, the marks that make a spreadsheet keep text, and spaces or apostrophes between thousands."""
    text = re.sub(r'^(?:="(.*)"|\'(.*))$', lambda found: found[1] or found[2] or "", cell).replace("\u2212", "-")
    return _SPACED_GROUP.sub("", _ORNAMENT.sub("", text).removesuffix("%").strip())


def _proven_decimal(text: str) -> str | None:
    """The decimal mark, if this number can be read in only one way."""
    marks = re.findall(r"[.,]", text)
    if not marks or _COULD_BE_GROUPED.fullmatch(text) or not re.fullmatch(r"[-+\d.,eE]+", text):
        return None
    return str(_OTHER[marks[0]] if len(marks) > 1 and len(set(marks)) == 1 else marks[-1])


class Numbers:
    """Reads a sheet's numbers. Whether `1,234` is a fraction or a thousand is settled by its other numbers."""

    def __init__(self, cells: Iterable[str], counts: Iterable[str], delimiter: str, decimal: str | None) -> None:
        """`counts` are those of the cells that must be whole numbers."""
        texts = [_bare(cell) for cell in cells]
        self._chosen = decimal
        self._proven = {mark for text in texts if (mark := _proven_decimal(text))}
        if delimiter == ";" and any(text.count(",") == 1 and "." not in text for text in texts):
            has_grouping_commas = any("," in text and _proven_decimal(text) == "." for text in texts)
            self._proven |= set() if has_grouping_commas else {","}
        grouped = (found for text in map(_bare, counts) if (found := _COULD_BE_GROUPED.fullmatch(text)))
        shown = {_OTHER[found[1]] for found in grouped if not found[0].endswith("000")} - {delimiter}
        self._proven = self._proven or shown
        self._commas_are_decimal = delimiter == ";" and "," in self._proven
        self._leaves_thousands_bare = any(re.fullmatch(r"\d{4,}", text) for text in texts)

    def _decimal_of(self, text: str, is_whole: bool, column_has_plain: bool) -> str:
        unclear = _COULD_BE_GROUPED.fullmatch(text)
        if self._chosen or not unclear:
            return self._chosen or _proven_decimal(text) or "."
        mark = unclear[1]
        if mark == "," and self._commas_are_decimal:
            return ","
        if is_whole and not text.endswith("000"):
            return _OTHER[mark]
        if len(self._proven) == 1:
            return next(iter(self._proven))
        if not self._proven and (mark == "." or (self._leaves_thousands_bare and not column_has_plain)):
            return mark
        if not self._proven and is_whole:
            return "."
        fraction, thousands = text.replace(",", "."), text.replace(mark, "")
        raise ValueError(f"could be {fraction} or {thousands}. Say which with --decimal point or --decimal comma")

    def read(self, cell: str, is_whole: bool, column_has_plain: bool) -> float:
        """`column_has_plain`: some number in its column has no mark, as those below 1,000 would if the mark groups."""
        text = _bare(cell)
        decimal = self._decimal_of(text, is_whole, column_has_plain)
        point, group = re.escape(decimal), re.escape(_OTHER[decimal])
        digits = rf"(?:[1-9]\d{{0,2}}(?:{group}\d{{2,3}})*{group}\d{{3}}|\d*)"
        if not re.fullmatch(rf"[-+]?(?={point}?\d){digits}(?:{point}\d*)?(?:[eE][-+]?\d+)?", text, re.ASCII):
            raise ValueError("is not a number. Mend it, or leave the cell empty")
        value = float(text.replace(_OTHER[decimal], "").replace(",", ".")) / (100 if cell.endswith("%") else 1)
        if not abs(value) < 1e15:
            raise ValueError("is too large")
        if is_whole and not math.isclose(value, round(value), rel_tol=0, abs_tol=1e-6):
            rule = " (with semicolons, a comma is decimal)" if self._commas_are_decimal and "," in text else ""
            raise ValueError(f"is not a whole number{rule}. Write it without a thousands separator")
        return round(value) if is_whole else value
