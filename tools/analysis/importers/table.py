"""`opd import table`: per-update columns from CSV files, or from a case study's JSON."""

import re
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path
from typing import cast

from opd.shared.errors import BadInput, nearest
from opd.shared.parity import nested
from opd.tools.analysis import schema
from opd.tools.analysis.importers import units
from opd.tools.analysis.importers.case_study_json import json_sheet
from opd.tools.analysis.importers.headings import BY_KEY, folded, heading, is_header
from opd.tools.analysis.importers.spreadsheet import Numbers, Sheet, cell_at, is_empty, read_sheet, table_text
from opd.tools.analysis.schema import Cells

_Flat = dict[str, float | str | None]

_DERIVED = {"train_tok_s_gpu", "mfu", "mfu_with_attention", "filtered_ratio", "effective_tok_s_gpu_policy"}
"""Worked out afresh, so that every run has them by one definition."""
_WHOLE = {"update", "samples", "train_tokens", "response_tokens", "filtered", "max_lag"}
_SIGNED = {"reverse_kl", "logged_score"}
_SHARES = {"truncated", "gpu_use", "train_score", "teacher_mfu", "rollout_coverage", "teacher_coverage", "gpu_coverage"}
_COMMENT = r"#(?!#+$|\d|N/A|\S+[!?]$).*"
"""And not a spreadsheet's error, such as `#REF!`."""
_FOOTER = re.compile(rf"({_COMMENT}|(grand )?totals?|sum|mean|average|avg|median|min|max)\W*", re.IGNORECASE)


def _is_unit_row(header: list[str], cells: list[str]) -> bool:
    """It numbers no update, and gives some column a unit of its kind."""
    named = [(found, cell) for text, cell in zip(header, cells, strict=False) if (found := heading(text, cell))]
    if any(found.column == "update" and re.search(r"\d", cell) for found, cell in named):
        return False
    words = [(found.column, cell) for found, cell in named if units.is_stated(cell) and not cell.isdigit()]
    return any(units.scale(column, cell) for column, cell in words if column not in ("update", "attempt"))


class _Table:
    def __init__(self, path: Path, sheet: Sheet, decimal: str | None, is_priced: bool) -> None:
        self.path, self.sheet = path, sheet
        self.remarks: list[str] = []
        self.scales: dict[str, Fraction] = {}
        unit_rows = [row for row in (*sheet.titles, *sheet.rows) if _is_unit_row(sheet.header, row[1])]
        self.units = unit_rows[0][1] if unit_rows else []
        self.places = self._places(_DERIVED | BY_KEY | ({"cost_usd"} if is_priced else set()))
        self.lines = [row for row in sheet.rows if row not in unit_rows and self._is_update(*row)]
        self._check_units(unit_rows)
        columns = {name: [cell_at(cells, at) for _, cells in self.lines] for name, at in self.places.items()}
        numeric = (part for name, cells in columns.items() if name != "attempt" for part in _numerals(name, cells))
        counts = (cell for name, cells in columns.items() if self._is_count(name) for cell in cells)
        self.numbers = Numbers(numeric, counts, sheet.delimiter, decimal)
        self.has_plain = {name: any(re.fullmatch(r"0*[1-9]\d*", c) for c in each) for name, each in columns.items()}

    def at(self, number: int) -> str:
        return f"{self.path}, {self.sheet.row_word} {number}"

    def _is_count(self, name: str) -> bool:
        """Whether its cells must be whole as they are written."""
        return name in _WHOLE and self.scales[name] == 1

    def _scale(self, text: str, name: str, *given: str) -> Fraction:
        found = {unit: units.scale(name, unit) for unit in given if units.is_stated(unit)}
        scales = {scale for scale in found.values() if scale}
        if unknown := [unit for unit, scale in found.items() if not scale]:
            raise BadInput(
                f"{self.path}: column {text!r}: {unknown[0][:40]!r} is not known as a unit of {name}. Give times in s, "
                "ms, min or h, counts plain or in k or M, shares plain or in %, and money in $."
            )
        if len(scales) > 1:
            raise BadInput(f"{self.path}: column {text!r} is given in {' and in '.join(found)}. Keep one unit.")
        return scales.pop() if scales else Fraction(1)

    def _places(self, unread: set[str]) -> dict[str, int]:
        places: dict[str, int] = {}
        header = self.sheet.header
        every = [folded(text) for text in header]
        for at, text in enumerate(header):
            name, unit = heading(text, cell_at(self.units, at)) or (None, "")
            is_minimum = every[at].endswith("min") and f"{every[at][:-3]}max" in every
            if name is None or is_minimum or (name == "update" and "update" in every and every[at] != "update"):
                hint = nearest(text, [each for each in schema.Row.model_fields if each != "update"])
                if text:
                    self.remarks.append(
                        f"Column {text!r} is not read." + (f" {hint}" if hint.startswith("Did") else "")
                    )
            elif name in places:
                raise BadInput(f"{self.path}: {header[places[name]]!r} and {text!r} are both {name}. Remove one.")
            elif name not in unread:
                places[name] = at
                given = () if name == "update" else (unit, cell_at(self.units, at))  # there, a row's label may stand
                self.scales[name] = self._scale(text, name, *given)
            elif not all(is_empty(cell_at(cells, at)) for _, cells in self.sheet.rows):
                why = f"Name its task or role, as in {name}.NAME" if name in BY_KEY else "It is worked out afresh"
                self.remarks.append(f"Column {text!r} is not read. {why}.")
        if "update" not in places or not places.keys() - {"update", "attempt"}:
            raise BadInput(
                f"{self.path} has no column to import. It needs update, and window_s, step_s, train_s or train_tokens."
            )
        return places

    def _check_units(self, unit_rows: list[tuple[int, list[str]]]) -> None:
        """Words that may give a unit are never passed over."""
        first, is_scaled = self.lines[0][0] if self.lines else 0, set(self.scales.values()) != {1}
        for number, cells in unit_rows:
            if cells != self.units or (is_scaled and unit_rows[0][0] > first > 0):
                raise BadInput(
                    f"{self.at(number)}: the units change here. Give a table one row of units, below its header."
                )
        updates = {number for number, _ in self.lines}
        for number, cells in (*self.sheet.titles, *self.sheet.rows):
            if (number, cells) in unit_rows or cells == self.sheet.header:
                continue
            if number in updates:
                cells = [cell for text, cell in zip(self.sheet.header, cells, strict=False) if "unit" in folded(text)]
            elif number < first and (number, cells) in self.sheet.rows and not re.search(r"\d", "".join(cells)):
                for name, at in self.places.items():
                    if at and name != "update":
                        self._scale(self.sheet.header[at], name, cell_at(cells, at))
            said = [cell for cell in cells if number in updates or not _FOOTER.fullmatch(cell) or cell[0] == "#"]
            for unit in filter(None, map(units.in_prose, said)):
                if not any(by != 1 and by == units.scale(name, unit) for name, by in self.scales.items()):
                    raise BadInput(
                        f"{self.at(number)} speaks of {unit}, but not of which columns. Put each unit in its heading, "
                        "as in `step (min)`, or remove those words."
                    )

    def _is_update(self, number: int, cells: list[str]) -> bool:
        width, update = len(self.sheet.header), cell_at(cells, self.places["update"])
        filled = [cell for cell in cells if cell]
        if is_header(cells):
            if any(heading(cell_at(cells, at)) != heading(self.sheet.header[at]) for at in self.places.values()):
                raise BadInput(f"{self.at(number)}: a second header, unlike the first. Give each table its own file.")
            return False
        is_words = len(filled) == 1 and re.search(r"[^\W\d]{3}", filled[0])
        is_remark = is_words or not re.search(r"\d", "".join(filled))
        if (is_remark or _FOOTER.fullmatch(filled[0])) and not update.isdigit():
            word = self.sheet.row_word.capitalize()
            self.remarks.append(f"{word} {number} ({filled[0][:40]!r}) is no update, and is left out.")
            return False
        if any(cells[width:]):
            cause = " A decimal comma or a thousands comma needs quotes, or semicolons between the cells."
            raise BadInput(
                f"{self.at(number)}: {len(cells)} cells under {width} headings."
                + (cause if self.sheet.delimiter == "," else "")
            )
        if len(cells) < width and number == self.sheet.rows[-1][0] and not self.sheet.ends_in_newline:
            self.remarks.append(f"Line {number} is short and has no line end. Check that the file was not cut.")
        return True

    def _number(self, name: str, cell: str) -> float:
        """A unit in the cell wins over its column's."""
        if cell.endswith("%") and not units.scale(name, "%"):
            raise ValueError("is a share, and this column holds none")
        parts = units.amounts(name, cell) or [(cell, Fraction(1) if cell.endswith("%") else self.scales[name])]
        if len(parts) == 1 and parts[0][1] == 1:
            return self.numbers.read(parts[0][0], name in _WHOLE, self.has_plain[name])
        value = sum(Fraction(str(self.numbers.read(text, False, self.has_plain[name]))) * by for text, by in parts)
        if abs(float(value)) >= 1e15:
            raise ValueError("is too large")
        if name in _WHOLE and value != round(value):
            raise ValueError("is not a whole number")
        return round(value) if name in _WHOLE else float(value)

    def _value(self, number: int, name: str, cell: str) -> float | str | None:
        kind = name.partition(".")[0]
        try:
            if is_empty(cell):
                if name == "update":
                    raise ValueError("is empty. Number the row, or remove it")
                return None
            if name == "attempt":
                return cell
            value = self._number(name, cell)
            if value < 0 and kind not in _SIGNED:
                raise ValueError("is negative. For an unknown value, leave the cell empty")
            if value > 1 and kind in _SHARES:
                raise ValueError("is above 1. Write a share as 0.25 or 25%")
        except ValueError as error:
            raise BadInput(f"{self.at(number)}: {name}: {cell[:40]!r} {error}.") from None
        return value

    def rows(self) -> dict[int, _Flat]:
        """By line."""
        return {
            number: {name: self._value(number, name, cell_at(cells, at)) for name, at in self.places.items()}
            for number, cells in self.lines
        }


def _numerals(name: str, cells: list[str]) -> list[str]:
    return [text for cell in cells for text, _ in units.amounts(name, cell) or [(cell, Fraction(1))]]


def read_tables(files: Sequence[Path], decimal: str | None, is_priced: bool) -> tuple[list[Cells], list[str]]:
    """The rows in order of update, and what the user should know. Several files may hold other rows or columns."""
    merged: dict[int, _Flat] = {}
    remarks = []
    for path in files:
        if (sheet := json_sheet(path) or read_sheet(path, is_header)) is None:
            state = "has" if table_text(path).strip() else "is empty, and so has"
            raise BadInput(
                f"{path} {state} no header row. It needs `update` and at least one more column of the case study, "
                "such as update,window_s,step_s,train_s,wait_s,train_tokens."
            )
        table = _Table(path, sheet, decimal if sheet.delimiter else ".", is_priced)
        if not table.lines:
            raise BadInput(f"{path} has a header, but no update below it.")
        for line, row in table.rows().items():
            earlier = merged.setdefault(cast(int, row["update"]), {})
            for name, value in row.items():
                if value is not None and earlier.setdefault(name, value) != value:
                    raise BadInput(
                        f"{table.at(line)}: update {row['update']} already has {name} = {earlier[name]}, "
                        f"and here {value}. Keep one row of each update: after a resume, the later."
                    )
        remarks += [f"{path.name}: {remark}" for remark in table.remarks]
    if merged.get(0) == {"update": 0} and len(merged) > 1:  # a baseline, of which nothing is read
        del merged[0]
    if shift := int(0 in merged):
        remarks.append("The table counts updates from 0. They are counted from 1 here.")
    return [nested(row | {"update": number + shift}) for number, row in sorted(merged.items())], remarks
