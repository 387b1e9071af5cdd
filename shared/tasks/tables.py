"""The rows of a file of prompts, one at a time and as text, however the file was saved."""

import csv
import io
import itertools
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

from opd.shared.errors import BadInput
from opd.shared.files import as_text

MAX_ROWS = 5_000_000
MAX_BYTES = 8 * 2**30
MAX_JSON_BYTES = 64 * 2**20  # of a file that is one JSON value, which is read whole
MAX_ROW_CHARACTERS = 4_000_000
SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".parquet")

_TITLE_ROWS = 50
_START_CHARACTERS = 200_000
_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"

HeaderRank = Callable[[list[str]], int]
"""How many of the wanted columns a row names: 0 unless the prompts' is among them."""


class Row(NamedTuple):
    place: str
    """Such as `prompts.csv, row`, which the number completes."""
    number: int
    cells: dict[str, Any]
    has_semicolons: bool = False
    """As spreadsheets save a file where the decimal mark is a comma."""


class Digits(str):
    """A number of JSON's, as it was written."""


def _digits(text: str) -> Digits:
    return Digits(text.removesuffix(".0"))  # a column of integers with gaps is saved as floats


_JSON = json.JSONDecoder(parse_int=Digits, parse_float=_digits, parse_constant=lambda _: None)


def too_many_rows(name: object) -> BadInput:
    return BadInput(f"{name} has more than {MAX_ROWS:,} rows, which is the limit. Give a sample of it.")


def _lines(path: Path, text: IO[str]) -> Iterator[str]:
    while line := text.readline(MAX_ROW_CHARACTERS + 1):
        if len(line) > MAX_ROW_CHARACTERS:
            raise BadInput(f"{path} has a line of over {MAX_ROW_CHARACTERS:,} characters. Is it the right file?")
        yield line


def _header(start: str, rank: HeaderRank) -> tuple[str, int]:
    """The delimiter, and how many rows stand above the header. Failing a known name, it is the first widest row."""
    declared = re.match(r'"?sep=(.)"?[,;\t]*\n', start, re.IGNORECASE)
    candidates = []
    for delimiter in declared[1] if declared else _DELIMITERS:
        reader = csv.reader(io.StringIO(start), delimiter=delimiter, skipinitialspace=True)
        filled = ((index, cells) for index, cells in enumerate(reader) if "".join(cells).strip())
        for index, cells in itertools.islice(filled, bool(declared), _TITLE_ROWS):
            named, width = rank(cells), sum(0 < len(cell.strip()) <= 40 for cell in cells)
            order = (named, -index, len(cells)) if named else (0, min(width, 2), -index)
            candidates.append((order, delimiter if len(cells) > 1 else _NO_DELIMITER, index))
    return max(candidates, key=lambda each: each[0])[1:] if candidates else (",", 0)


def _sheet(path: Path, text: IO[str], rank: HeaderRank) -> Iterator[Row]:
    """Rows are numbered as a spreadsheet shows them. Below a header of one cell, no character divides a row."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    delimiter, titles = _header(text.read(_START_CHARACTERS), rank)
    text.seek(0)
    lines, place, number = _lines(path, text), f"{path}, row", titles + 1
    above = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    header = [name.strip() for name in next(itertools.islice(above, titles, None), [])]
    header = [f"{name} " if name and name in header[:at] else name for at, name in enumerate(header)]
    width = max((at + 1 for at, name in enumerate(header) if name), default=0)
    try:
        for cells in csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True):
            number += 1
            if "".join(cells[width:]).strip():
                raise BadInput(
                    f"{place} {number}: it has more cells than the header has names. "
                    f"Put a cell that holds {delimiter!r} in double quotes, or name the column."
                )
            if "".join(cells).strip() not in ("", "```"):
                named = dict(itertools.zip_longest(header[:width], cells[:width], fillvalue=""))
                yield Row(place, number, named, has_semicolons=delimiter == ";")
    except csv.Error as error:
        raise BadInput(
            f"{place} {number + 1}: a quote is left open or stands alone ({error}). "
            'Put the whole cell in double quotes, and write each " within it as "".'
        ) from None


def _record(place: str, number: int, value: object) -> Row:
    if isinstance(value, str | list):
        return Row(place, number, {"prompt": value})
    if not isinstance(value, dict):
        raise BadInput(f'{place} {number}: not a JSON object. Write it as {{"prompt": "..."}}.')
    return Row(place, number, value)


def _json_lines(path: Path, text: IO[str]) -> Iterator[Row]:
    place = f"{path}, line"
    for number, line in enumerate(_lines(path, text), 1):
        if line := line.lstrip("\ufeff").strip():
            try:
                value = _JSON.decode(line)
            except (json.JSONDecodeError, RecursionError) as error:
                why = getattr(error, "msg", "nested too deeply")
                raise BadInput(f"{place} {number}: not valid JSON ({why}). Write one object on each line.") from None
            yield _record(place, number, value)


def _is_json_lines(start: str) -> bool:
    """By its content, since either kind is often given the other's suffix."""
    first, _, rest = start.strip().partition("\n")
    try:
        _JSON.decode(first)
    except (json.JSONDecodeError, RecursionError):
        return bool(rest) and first.startswith("{") and rest.lstrip().startswith("{")
    return bool(rest)


def _items(value: dict[str, Any]) -> list[Any]:
    """Of a table as pandas or `Dataset.to_dict` saves it, of `{"data": [...]}`, or of one row."""
    columns = list(value.values())
    if {"columns", "data"} <= value.keys() <= {"columns", "data", "index"} and all(
        type(each) is list for each in columns
    ):
        return [
            dict(zip(map(str, value["columns"]), row, strict=False)) if type(row) is list else row
            for row in value["data"]
        ]
    lists = [each for each in columns if isinstance(each, list) and each and isinstance(each[0], dict)]
    if len(lists) == 1 and "role" not in lists[0][0]:
        return lists[0]
    if columns and all(isinstance(each, dict) and all(key.isdigit() for key in each) for each in columns):
        return [{name: column.get(key) for name, column in value.items()} for key in columns[0]]
    if not lists and all(isinstance(each, list) and len(each) == len(columns[0]) for each in columns):
        return [dict(zip(value, row, strict=True)) for row in zip(*columns, strict=True)]
    return [value]


def _json(path: Path, text: IO[str]) -> Iterator[Row]:
    start = text.read(2 * MAX_ROW_CHARACTERS)
    text.seek(0)
    if not start.strip() or _is_json_lines(start):
        yield from _json_lines(path, text)
        return
    if path.stat().st_size > MAX_JSON_BYTES:
        raise BadInput(f"{path} is one JSON value of over {MAX_JSON_BYTES >> 20} MiB. Save it as JSON Lines.")
    try:
        value = _JSON.decode(text.read())
    except (json.JSONDecodeError, RecursionError) as error:
        line, why = getattr(error, "lineno", 1), getattr(error, "msg", "nested too deeply")
        raise BadInput(f"{path}, line {line}: not valid JSON ({why}). Mend that line.") from None
    if isinstance(value, dict):
        value = _items(value)
    for number, item in enumerate(value if isinstance(value, list) else [value], 1):
        yield _record(f"{path}, item", number, item)


def _parquet(path: Path) -> Iterator[Row]:
    import pyarrow as pa
    from pyarrow import parquet

    place, numbers = f"{path}, row", itertools.count(1)
    try:
        with parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            if file.metadata.num_rows > MAX_ROWS:
                raise too_many_rows(path)
            for batch in file.iter_batches(1024, use_threads=False):
                for at, field in enumerate(batch.schema):
                    if pa.types.is_float32(field.type):  # as a double, 0.1 would be 0.10000000149
                        batch = batch.set_column(at, field.name, batch[at].cast(pa.string()).cast(pa.float64()))
                for cells in batch.to_pylist():
                    yield Row(place, next(numbers), cells)
    except (pa.ArrowException, OSError) as error:
        raise BadInput(f"{path} is not a whole Parquet file ({error}). Save it again.") from None


def read_rows(path: Path, rank: HeaderRank) -> Iterator[Row]:
    suffix = path.suffix.lower()
    try:
        with path.open("rb") as file:
            if suffix not in SUFFIXES or file.read(4).startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
                raise BadInput(f"{path} is not a plain .csv, .tsv, .jsonl, .json or .parquet file. Save it as one.")
            if path.stat().st_size > MAX_BYTES:
                raise BadInput(f"{path} is over the limit of {MAX_BYTES >> 30} GiB. Give a sample of it.")
            file.seek(0)
            if suffix == ".parquet":
                yield from _parquet(path)
            elif suffix in (".csv", ".tsv"):
                yield from _sheet(path, as_text(file), rank)
            else:
                yield from _json(path, as_text(file))
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeError:
        raise BadInput(f"{path} is not UTF-8 text throughout. Save the file as UTF-8.") from None
