"""Weights & Biases' CSV: a chart's export, headed `RUN - KEY`, or a run's history, headed by bare keys."""

import re
from collections.abc import Mapping
from pathlib import Path

from opd.frameworks.common.logs import number
from opd.shared.errors import BadInput
from opd.shared.files import as_text
from opd.shared.records import Metrics
from opd.tools.analysis.importers.spreadsheet import Numbers, Sheet, cell_at, is_empty, read_sheet

_HEADING = re.compile(r"(?:(.+) - )?([\w./@-]+?)(__MIN|__MAX)?")
_COUNTER = re.compile(r"([\w-]+/)?(global_|_)?step", re.IGNORECASE)
_NOT_FINITE = re.compile(r"[-+]?(nan|inf|infinity)", re.IGNORECASE)
_KEY = re.compile(r"[\w-]+/[\w./@-]+")
_SNIFFED = 100_000


def _is_header(cells: list[str]) -> bool:
    found = [match for cell in cells if len(cell) < 500 and (match := _HEADING.fullmatch(cell))]
    has_axis = any(match[3] or _COUNTER.fullmatch(match[0]) for match in found)
    return has_axis and len(found) > 1 and any(_KEY.fullmatch(match[2]) for match in found)


def export_in(path: Path) -> Sheet | None:
    """None for any other file. A log may be large, so its first lines decide."""
    with path.open("rb") as file:
        lines = as_text(file, "replace").read(_SNIFFED).split("\n")[:10]
    cells = ([cell.strip('" ') for cell in line.split(delimiter)] for line in lines for delimiter in ",;\t|")
    return read_sheet(path, _is_header) if any(map(_is_header, cells)) else None


def _rows(path: Path, sheet: Sheet, decimal: str | None) -> list[Metrics]:
    places = {(m[2], m[3]): at for at, text in enumerate(sheet.header) if (m := _HEADING.fullmatch(text[:500]))}
    keys = {key: at for (key, copy), at in places.items() if not copy and ("/" in key or _COUNTER.fullmatch(key))}
    lines = [row for row in sheet.rows if row[1] != sheet.header]
    if lines and len(lines[-1][1]) < len(sheet.header) and not sheet.ends_in_newline:
        lines.pop()  # it is cut
    every = [cell_at(cells, at) for _, cells in lines for at in keys.values()]
    numbers = Numbers(every, (), sheet.delimiter, decimal)
    rows = []
    for line, cells in lines:
        if any(cells[len(sheet.header) :]):
            raise BadInput(f"{path}, line {line}: {len(cells)} cells under {len(sheet.header)} headings.")
        row: Metrics = {}
        for key, at in keys.items():
            cell = cell_at(cells, at)
            name = "_step" if key.casefold() == "step" and key != "step" else key
            if len({cell_at(cells, places.get((key, copy), at)) for copy in ("__MIN", "__MAX")}) > 1:
                raise BadInput(
                    f"{path}, line {line}: {key} is a mean over several runs or steps, as its __MIN and __MAX differ. "
                    "Export one run, ungrouped and with every step."
                )
            if _NOT_FINITE.fullmatch(cell) or (sheet.delimiter == "," and not decimal and number(cell) is not None):
                row[name] = number(cell)
            elif not is_empty(cell) and not cell.startswith(("{", "[")) and re.search(r"\d", cell):
                try:
                    row[name] = numbers.read(cell, False, True)
                except ValueError as error:
                    if any(
                        _COUNTER.fullmatch(each) and number(cell_at(cells, keys[each])) is not None for each in keys
                    ):
                        raise BadInput(f"{path}, line {line}: {key}: {cell[:40]!r} {error}.") from None
        rows.append(row)
    return rows


def metrics_of(exports: Mapping[Path, Sheet], decimal: str | None) -> list[Metrics]:
    """The rows of every file, each of which may hold other keys of one run."""
    headings = (_HEADING.fullmatch(text[:500]) for sheet in exports.values() for text in sheet.header)
    if len(runs := sorted({found[1] for found in headings if found and found[1]})) > 1:
        raise BadInput(
            f"{', '.join(map(str, exports))}: {len(runs)} runs ({', '.join(runs[:5])}). Export one at a time."
        )
    return [row for path, sheet in exports.items() for row in _rows(path, sheet, decimal)]
