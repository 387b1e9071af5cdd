"""`opd import table`: per-update columns from CSV files."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import cast

from opd.shared.errors import BadInput, nearest
from opd.shared.parity import nested
from opd.tools.analysis import schema
from opd.tools.analysis.importers.spreadsheet import Numbers, Sheet, is_empty, read_sheet
from opd.tools.analysis.schema import Cells

_Flat = dict[str, float | str | None]

_DERIVED = {"train_tok_s_gpu", "mfu", "mfu_with_attention", "filtered_ratio", "effective_tok_s_gpu_policy"}
"""Worked out afresh, so that every run has them by one definition."""
_WHOLE = {"update", "samples", "train_tokens", "response_tokens", "filtered", "max_lag"}
_SIGNED = {"reverse_kl"}
_BY_KEY = {"train_score", "gpu_use", "gpu_memory_gb", "gpu_power_w"}
_SHARES = {"truncated", "gpu_use", "train_score", "teacher_mfu", "rollout_coverage", "teacher_coverage", "gpu_coverage"}
_FOOTER = re.compile(r"(#.*|(grand )?totals?|sum|mean|average|avg|median|min|max)\W*", re.IGNORECASE)


def _folded(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


_COLUMNS = {_folded(name): name for name in schema.Row.model_fields} | {"step": "update", "iteration": "update"}


def _column(heading: str) -> str | None:
    """`Train tokens` is `train_tokens`, `Step (s)` is `step_s`, and `train_score.caesar_cipher` names its task."""
    if heading.casefold() == "steps":  # a counter, though it folds like `step_s`
        return "update"
    name, dot, key = heading.partition(".")
    if dot and _COLUMNS.get(_folded(name)) in _BY_KEY and re.fullmatch(r"[\w-]+", key):
        return f"{_COLUMNS[_folded(name)]}.{key}"
    return _COLUMNS.get(_folded(heading))


def _is_header(cells: list[str]) -> bool:
    found = set(map(_column, cells)) - {None}
    return "update" in found and len(found) > 1


class _Table:
    def __init__(self, path: Path, sheet: Sheet, decimal: str | None, is_priced: bool) -> None:
        self.path, self.sheet = path, sheet
        self.remarks: list[str] = []
        self.places = self._places(_DERIVED | _BY_KEY | ({"cost_usd"} if is_priced else set()))
        self.lines = [(number, cells) for number, cells in sheet.rows if self._is_update(number, cells)]
        columns = {name: [_cell(cells, at) for _, cells in self.lines] for name, at in self.places.items()}
        numeric = (cell for name, cells in columns.items() if name != "attempt" for cell in cells)
        counts = (cell for name, cells in columns.items() if name in _WHOLE for cell in cells)
        self.numbers = Numbers(numeric, counts, sheet.delimiter, decimal)
        self.has_plain = {name: any(cell.isdigit() and int(cell) for cell in each) for name, each in columns.items()}

    def _places(self, unread: set[str]) -> dict[str, int]:
        places: dict[str, int] = {}
        header = self.sheet.header
        has_update = any(_folded(heading) == "update" for heading in header)
        for at, heading in enumerate(header):
            name = _column(heading)
            if name is None or (name == "update" and has_update and _folded(heading) != "update"):
                hint = nearest(heading, [each for each in schema.Row.model_fields if each != "update"])
                if heading:
                    self.remarks.append(
                        f"Column {heading!r} is not read." + (f" {hint}" if hint.startswith("Did") else "")
                    )
            elif name in places:
                raise BadInput(f"{self.path}: {header[places[name]]!r} and {heading!r} are both {name}. Remove one.")
            elif name not in unread:
                places[name] = at
            elif not all(is_empty(_cell(cells, at)) for _, cells in self.sheet.rows):
                why = f"Name its task or role, as in {name}.NAME" if name in _BY_KEY else "It is worked out afresh"
                self.remarks.append(f"Column {heading!r} is not read. {why}.")
        if not places.keys() - {"update", "attempt"}:
            raise BadInput(f"{self.path} has no column to import. Add window_s, step_s, train_s or train_tokens.")
        return places

    def _is_update(self, number: int, cells: list[str]) -> bool:
        width, update = len(self.sheet.header), _cell(cells, self.places["update"])
        filled = [cell for cell in cells if cell]
        if _is_header(cells):
            return False
        is_words = len(filled) == 1 and re.search(r"[^\W\d]{3}", filled[0])
        is_remark = is_words or not re.search(r"\d", "".join(filled))  # a note, or a row of units
        if (is_remark or _FOOTER.fullmatch(filled[0])) and not update.isdigit():
            self.remarks.append(f"Line {number} ({filled[0][:40]!r}) is no update, and is left out.")
            return False
        if any(cells[width:]):
            cause = " A decimal comma or a thousands comma needs quotes, or semicolons between the cells."
            raise BadInput(
                f"{self.path}, line {number}: {len(cells)} cells under {width} headings."
                + (cause if self.sheet.delimiter == "," else "")
            )
        if len(cells) < width and number == self.sheet.rows[-1][0] and not self.sheet.ends_in_newline:
            self.remarks.append(f"Line {number} is short and has no line end. Check that the file was not cut.")
        return True

    def _value(self, number: int, name: str, cell: str) -> float | str | None:
        kind = name.partition(".")[0]
        try:
            if is_empty(cell):
                if name == "update":
                    raise ValueError("is empty. Number the row, or remove it")
                return None
            if name == "attempt":
                return cell
            value = self.numbers.read(cell, kind in _WHOLE, self.has_plain[name])
            if value < 0 and kind not in _SIGNED:
                raise ValueError("is negative. For an unknown value, leave the cell empty")
            if value > 1 and kind in _SHARES:
                raise ValueError("is above 1. Write a share as 0.25 or 25%")
        except ValueError as error:
            raise BadInput(f"{self.path}, line {number}: {name}: {cell[:40]!r} {error}.") from None
        return value

    def rows(self) -> dict[int, _Flat]:
        """By line."""
        return {
            number: {name: self._value(number, name, _cell(cells, at)) for name, at in self.places.items()}
            for number, cells in self.lines
        }


def _cell(cells: list[str], at: int) -> str:
    return cells[at] if at < len(cells) else ""


def read_tables(files: Sequence[Path], decimal: str | None, is_priced: bool) -> tuple[list[Cells], list[str]]:
    """The rows in order of update, and what the user should know. Several files may hold other rows or columns."""
    merged: dict[int, _Flat] = {}
    remarks = []
    for path in files:
        if (sheet := read_sheet(path, _is_header)) is None:
            raise BadInput(
                f"{path} has no header row. It needs `update` and at least one more column of the case study, such as "
                "update,window_s,step_s,train_s,wait_s,train_tokens."
            )
        table = _Table(path, sheet, decimal, is_priced)
        if not table.lines:
            raise BadInput(f"{path} has a header, but no update below it.")
        for line, row in table.rows().items():
            earlier = merged.setdefault(cast(int, row["update"]), {})
            for name, value in row.items():
                if value is not None and earlier.setdefault(name, value) != value:
                    raise BadInput(
                        f"{path}, line {line}: update {row['update']} already has {name} = {earlier[name]}, "
                        f"and here {value}. Keep one row of each update: after a resume, the later."
                    )
        remarks += [f"{path.name}: {remark}" for remark in table.remarks]
    if merged.get(0) == {"update": 0} and len(merged) > 1:  # a baseline, of which nothing is read
        del merged[0]
    if shift := int(0 in merged):
        remarks.append("The table counts updates from 0. They are counted from 1 here.")
    return [nested(row | {"update": number + shift}) for number, row in sorted(merged.items())], remarks
