"""The units in which people give a table's columns, as multiples of the columns' own."""

import re
from fractions import Fraction

_Scales = dict[str, Fraction]


def _scales(*groups: tuple[str, str | int]) -> _Scales:
    return {name: Fraction(scale) for names, scale in groups for name in names.split()}


_TIME = _scales(
    ("s sec secs second seconds", 1),
    ("ms msec millis millisecond milliseconds", "1e-3"),
    ("us \u03bcs microseconds", "1e-6"),
    ("m min mins minute minutes", 60),
    ("h hr hrs hour hours", 3600),
    ("d day days", 86400),
)
_MULTIPLES = _scales(
    ("k thousand thousands 1000 1000s 000s 000 1e3 10^3", 1000),
    ("m mn mio million millions 1000000 1e6 10^6", 10**6),
    ("b bn billion billions 1e9 10^9", 10**9),
)
_SHARE = _scales(("% pct percent", "0.01"), ("share fraction ratio 0-1", 1))
_MEMORY = _scales(("gb", 1), ("mb", "1e-3"), ("tb", 1000), ("gib", "1.073741824"), ("mib", "0.001048576"))
_KINDS: tuple[tuple[str, _Scales, str], ...] = (
    # The columns, their units, and the name of what is counted, which may stand beside a multiple.
    (r".*_s|ended_at", _TIME | _scales(("unix", 1)), ""),
    (r"cost_usd", _MULTIPLES | _scales(("cent cents \xa2", "0.01")), r"usd|us\$|\$|dollars?"),
    (r".*_tok_s_gpu.*", _MULTIPLES, r"tok(en)?s?/s(ec)?(/gpu)?"),
    (r".*_tokens|(prompt|response)_p\d+", _MULTIPLES, r"tok(en)?s?"),
    (r"samples|filtered|rollout_(requests|running)|.*_waiting", _MULTIPLES, r"samples|responses|requests|seqs"),
    (r"truncated|gpu_use|.*_(score|coverage|ratio|peak)|.*mfu.*", _SHARE, ""),
    (r".*_gb", _MEMORY, ""),
    (r"gpu_power_w", _scales(("w watts", 1), ("kw", 1000)), ""),
    (r"energy_kwh", _scales(("kwh", 1), ("wh", "1e-3"), ("mj", "5/18")), ""),
    (r"update|.*_lag", {}, r"updates?|steps?|index|no"),
    (r"reverse_kl|logprob_gap", {}, r"nats?(/tok(en)?)?"),
)
_NO_UNIT = {"", "-", "--", "\u2013", "\u2014", "n/a", "none", "1", "#", "n", "count", "number", "int", "float"}
_OTHER_UNITS = r"min(ute)?s?|h(ou)?rs?|ms|milliseconds|thousands|millions"
_IN_PROSE = re.compile(rf"(?:\bin |\bunits?\W+|[(\[]|^)({_OTHER_UNITS})(?:[)\].,;]|$| (?:and|unless|per)\b)", re.I)
_SPELT_OUT = re.compile(
    r"(?<![\d-])(?<!\d )(?<!gpu )(?<!node )\b(minutes|hours|milliseconds|thousands|millions)\b", re.I
)
"""And not an amount, such as `3 hours` or `GPU hours`."""
_AMOUNT = re.compile(r"([-+]?[\d.,]+) ?([^\W\d]+)\.? ?")


def scale(column: str, unit: str) -> Fraction | None:
    """What a figure in this unit is multiplied by. None when it is no unit of this column."""
    text = re.sub(r"^(in |[x\xd7*] ?(?=1))|[()\[\]',]|\.$", "", unit.strip().casefold()).removeprefix("in ").strip()
    if text in _NO_UNIT or column == "attempt":
        return Fraction(1)
    for columns, scales, counted in _KINDS:
        if re.fullmatch(columns, column.partition(".")[0]):
            rest = re.sub(rf" ?(of )?({counted}) ?", "", text, count=1) if counted else text
            return scales.get(rest) if rest else Fraction(1)
    return None


def is_stated(unit: str) -> bool:
    return unit.strip("()[] ").casefold() not in _NO_UNIT


def in_prose(text: str) -> str | None:
    """The unit that a title or a note names, as `All times in minutes` does, unless it is a column's own."""
    return found[1] if (found := _IN_PROSE.search(text) or _SPELT_OUT.search(text)) else None


def amounts(column: str, cell: str) -> list[tuple[str, Fraction]]:
    """The numbers of a cell that names its units, each with its scale: `800k`, `2m 14s`, `0:02:14`. Else none."""
    is_time = column.endswith("_s")
    if is_time and (clock := re.fullmatch(r"(\d+):([0-5]\d):([0-5]\d(?:[.,]\d+)?)", cell)):
        return [(part, _TIME[unit]) for part, unit in zip(clock.groups(), "hms", strict=True)]
    parts = _AMOUNT.findall(cell) if len(cell) < 60 and not _AMOUNT.sub("", cell) else []
    found = [(amount, by) for amount, unit in parts if (by := scale(column, unit))]
    return found if len(found) == len(parts) and (is_time or len(found) == 1) else []
