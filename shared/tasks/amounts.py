"""The value of a number as people and models write it."""

import re
from fractions import Fraction

from opd.shared.tasks import values

LONGEST = 1000
_CURRENCY = "[€£¥₹]"
_ORNAMENT = re.compile(
    rf"^(?:[a-zA-Z] ?= ?)?(-?)(?:\\?\$|{_CURRENCY})? ?(.*?) ?(?:\\?%|°|\^\{{?\\circ\}}?|{_CURRENCY})?$", re.DOTALL
)
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}  # NFKC would also make 3² into 32
_RESPELT = [
    (re.compile(pattern), plain)
    for pattern, plain in (
        (r"[\u2212\u2013]", "-"),
        (r"\\!|\\displaystyle", ""),
        (r"\\[ ,;]|~", " "),
        (r"\\text\{ ?(\\[%$]) ?\}", r"\1"),
        (r"\\[dt]?frac ?([0-9])([0-9])", r"\\frac{\1}{\2}"),
        (r" ?(?:\\times|\\cdot|\u00d7) ?10\^(?:\{([-+]?[0-9]+)\}|([-+]?[0-9]+))", r"e\1\2"),
    )
]
_FRACTION = re.compile(r"([-+]?)(?:([0-9]+) +)?(-?[0-9]+) ?/ ?([1-9][0-9]*)")
_SPACED_GROUP = re.compile(r"(?<=\d)[ \u00a0\u202f'\u2019](?=\d{3}(?![\d/]))")
_COULD_BE_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_WITH_DECIMAL_COMMA = re.compile(r"[-+]?(?:[1-9]\d{0,2}(?:\.\d{3})+|\d+)(?:,\d+)?(?:[eE][-+]?\d+)?")
_UNIT = re.compile(r"\\(?:text|mathrm)\{ ?(?:[kcm]?m|[km]?g|s|h|m?L|ft|in)\}(?:\^\{?[23]\}?)?$")


def _bare(text: str) -> str:
    """Without Markdown, LaTeX, `x =`, a currency, a per cent or degree sign, and spaces between thousands."""
    text = text.translate(_FULL_WIDTH)
    for pattern, plain in _RESPELT:
        text = pattern.sub(plain, text)
    *_, inner = values.unwrapped(text.strip())
    return _SPACED_GROUP.sub("", _ORNAMENT.sub(r"\1\2", inner, count=1))


def amount_of(text: str) -> Fraction | None:
    if len(text) > LONGEST:
        return None
    if text.isascii() and text.isdigit():
        return Fraction(int(text))
    bare = re.sub(r"^(-?)([0-9]*) ?\\[dt]?frac\{(-?[0-9]+)\}\{([0-9]+)\}$", r"\1\2 \3/\4", _bare(text))
    if found := _FRACTION.fullmatch(bare.replace("- ", "-").strip()):
        sign, whole, part = found[1], found[2], Fraction(int(found[3]), int(found[4]))
        if whole and not 0 < part < 1:
            return None
        return (-1 if sign == "-" else 1) * (int(whole or 0) + part)
    number = values.number_of(bare)
    return None if number is None else Fraction(number)


def amount_among_words(text: str) -> Fraction | None:
    """Such as `18 dollars`."""
    if len(text) > LONGEST:
        return None
    only = values.only_number(_UNIT.sub("", text))
    return None if only is None else amount_of(only)


def has_decimal_comma(text: str) -> bool:
    return len(text) <= LONGEST and bool(_WITH_DECIMAL_COMMA.fullmatch(_bare(text)))


def point_could_group(text: str) -> bool:
    """As in `1.500`, and not in `0.500` or `1.50`."""
    return len(text) <= LONGEST and bool(_COULD_BE_GROUPED.fullmatch(_bare(text).replace(".", ",")))


def with_decimal_point(text: str, decimal: str | None) -> str:
    """Raises ValueError where the comma is in doubt. After a dollar or pound sign it is not."""
    if len(text) > LONGEST or ("," not in text and decimal != "comma"):
        return text
    bare = _bare(text)
    if decimal == "comma":
        if _WITH_DECIMAL_COMMA.fullmatch(bare):
            return bare.replace(".", "").replace(",", ".")
        if re.fullmatch(r"[-+\d.,]+", bare):
            raise ValueError("is not written with a decimal comma, as the task's `decimal` says")
    elif decimal is None and _COULD_BE_GROUPED.fullmatch(bare) and not re.search(r"[$£]|,\\!", text):
        readings = f"{bare.replace(',', '.')} or {bare.replace(',', '')}"
        raise ValueError(f"could be {readings}. Give the task `decimal: comma` or `decimal: point`")
    return text
