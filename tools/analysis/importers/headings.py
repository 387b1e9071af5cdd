"""Which column of the case study a table's heading names, and in what unit."""

import re
from typing import NamedTuple

from opd.tools.analysis import schema
from opd.tools.analysis.importers import units

BY_KEY = {"train_score", "task_reverse_kl", "gpu_use", "gpu_memory_gb", "gpu_power_w"}
_BRACKETED = re.compile(r"(.+?) ?[(\[](.*)[)\]]")
_BEFORE_UNIT = re.compile(r"[ _]in[ _]|, ?| ?/ ?|[ _]|(?=%$)")


class Heading(NamedTuple):
    column: str
    unit: str = ""


def folded(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


_COLUMNS = {folded(name): name for name in schema.Row.model_fields} | {"step": "update", "iteration": "update"}
_WITHOUT_UNIT = {
    folded(found[1]) + word: name
    for name in schema.Row.model_fields
    if (found := re.fullmatch(r"(.+)_(s|usd|gb|kwh|w)", name))
    for word in (("", "time") if found[2] == "s" else ("",))
}


def _named(text: str, columns: dict[str, str]) -> str | None:
    name, dot, key = text.partition(".")
    if dot and columns.get(folded(name)) in BY_KEY and re.fullmatch(r"[\w-]+", key):
        return f"{columns[folded(name)]}.{key}"
    return columns.get(folded(text))


def _with_unit(text: str, unit: str) -> Heading | None:
    """`Step` is the counter, and with a unit of time it is `step_s`."""
    full = "update" if text.casefold() == "steps" else _named(text, _COLUMNS)  # it folds like `step_s`
    short = _named(text, _WITHOUT_UNIT) if units.is_stated(unit) else None
    column = short if short and (not full or units.scale(short, unit)) else full
    return Heading(column, unit) if column else None


def heading(text: str, below: str = "") -> Heading | None:
    """`Train tokens` is `train_tokens`, `Step (min)` and `step_min` are `step_s`, and `train_score.TASK` names a task.

    `below` is its cell in a row of units, which counts where the heading gives none.
    """
    if len(text) > 200:
        return None
    if found := _BRACKETED.fullmatch(text):
        return _with_unit(found[1], found[2])
    if not text.endswith("%") and (plain := _with_unit(text, below)):
        return plain
    for mark in _BEFORE_UNIT.finditer(text):
        name, unit = text[: mark.start()], text[mark.end() :]
        named = _with_unit(name, unit)
        if named and units.is_stated(unit) and units.scale(named.column, unit):
            is_minimum = unit.casefold() == "min" and folded(name) == folded(named.column)  # as in `step_s_min`
            return None if is_minimum else named
    return None


def is_header(cells: list[str]) -> bool:
    found = {named.column for cell in cells if (named := heading(cell))}
    return "update" in found and (
        len(found) > 1 or any(folded(cell) in _WITHOUT_UNIT.keys() - {"step"} for cell in cells)
    )
