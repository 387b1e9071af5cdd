"""Weights & Biases' CSV: a chart's export, headed `RUN - KEY`, or a run's history, headed by bare keys."""

import re
from collections.abc import Mapping
from pathlib import Path

from opd.frameworks.common.logs import number
from opd.shared.errors import BadInput
from opd.shared.files import as_text
from opd.shared.records import Metrics
from opd.tools.analysis.importers import units
from opd.tools.analysis.importers.spreadsheet import Numbers, Sheet, cell_at, read_sheet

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


class _Export:
    def __init__(self, path: Path, sheet: Sheet, decimal: str | None) -> None:
        self.path, self.sheet = path, sheet
        self.places = {
            (m[2], m[3]): at for at, text in enumerate(sheet.header) if (m := _HEADING.fullmatch(text[:500]))
        }
        self.keys = [key for key, copy in self.places if not copy and ("/" in key or _COUNTER.fullmatch(key))]
        self.lines = [row for row in sheet.rows if row[1] != sheet.header]
        if self.lines and len(self.lines[-1][1]) < len(sheet.header) and not sheet.ends_in_newline:
            self.lines.pop()  # it is cut
        if not self.lines:
            raise BadInput(f"{path} has a header, but no update below it.")
        self.is_as_exported = sheet.delimiter == "," and not decimal
        every = (self._cell(cells, key) for _, cells in self.lines for key in self.keys)
        self.numbers = Numbers(every, (), sheet.delimiter, decimal)

    def _cell(self, cells: list[str], key: str, copy: str | None = None) -> str:
        return cell_at(cells, self.places[key, copy]) if (key, copy) in self.places else ""

    def _number(self, cell: str) -> float | None:
        if _NOT_FINITE.fullmatch(cell) or (self.is_as_exported and number(cell) is not None):
            return number(cell)
        return self.numbers.read(cell, is_whole=False, column_has_plain=True)

    def row(self, line: int, cells: list[str]) -> Metrics:
        """Text, tables and notes are passed over, but not a unit or a damaged number."""
        if any(cells[len(self.sheet.header) :]):
            raise BadInput(f"{self.path}, line {line}: {len(cells)} cells under {len(self.sheet.header)} headings.")
        row: Metrics = {}
        is_note = not re.search(r"\d", "".join(cells[1:])) and number(cells[0]) is None
        for key in self.keys:
            cell, least, most = (self._cell(cells, key, copy) for copy in (None, "__MIN", "__MAX"))
            try:
                if (units.scale("step_s", cell) or 1) != 1:
                    raise ValueError("is a unit, which W&B's exports lack. Import it as a table, with our columns")
                if (
                    is_note
                    or cell.startswith(("{", "["))
                    or not (re.search(r"\d", cell) or _NOT_FINITE.fullmatch(cell))
                ):
                    continue
                row["_step" if key in ("Step", "STEP") else key] = self._number(cell)
                if len({number(each.replace(",", ".")) for each in (least, most)} - {None}) > 1:
                    raise ValueError(
                        "is a mean over several runs or steps, as its __MIN and __MAX differ. Export one run, "
                        "ungrouped and with every step"
                    )
            except ValueError as error:
                raise BadInput(f"{self.path}, line {line}: {key}: {cell[:40]!r} {error}.") from None
        return row


def metrics_of(exports: Mapping[Path, Sheet], decimal: str | None) -> list[Metrics]:
    """The rows of every file, each of which may hold other keys of one run."""
    headings = (_HEADING.fullmatch(text[:500]) for sheet in exports.values() for text in sheet.header)
    if len(runs := sorted({found[1] for found in headings if found and found[1]})) > 1:
        raise BadInput(
            f"{', '.join(map(str, exports))}: {len(runs)} runs ({', '.join(runs[:5])}). Export one at a time."
        )
    read = (_Export(path, sheet, decimal) for path, sheet in exports.items())
    return [export.row(*line) for export in read for line in export.lines]
