"""Whether an answer is right by value, however it is spelt. In doubt it is not: docs/definitions.md has the rules.

Only a table below lets a task's answers be read as numbers or without their case: `1e2` is not `100` in base 16.
"""

import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from fractions import Fraction

from opd.shared.tasks.problems import Problem
from opd.shared.tasks.scorer import generator_of, has_full_marks

_DEGREES = r"°|º|\^\{?\\circ\}?|\\degree|deg|degrees?"
_UNITS = {
    **dict.fromkeys(("aiw", "basic_arithmetic", "chain_sum", "circuit_logic", "coin_flip", "count_primes"), ""),
    **dict.fromkeys(("decimal_arithmetic", "decimal_chain_sum", "dice", "gcd", "gsm_symbolic", "largest_island"), ""),
    **dict.fromkeys(("lcm", "number_format", "number_sequence", "power_function", "products", "self_reference"), ""),
    "advanced_geometry": _DEGREES,
    "binary_alternation": "swaps?",
    "calendar_arithmetic": "days?",
    "count_bits": "bits?",
    "leg_counting": "legs?",
    "letter_counting": "times?",
    "maze": "steps?",
    "rectangle_count": "rectangles?",
    "rotten_oranges": "minutes?",
    "simple_equations": "",
    "simple_geometry": _DEGREES,
}
"""The tasks whose answer is a quantity, with the one unit that may follow it."""
_NUMBER_LISTS = {"list_functions", "number_filtering", "number_sorting"}
_SENTENCES = {"caesar_cipher", "letter_jumble", "sentence_reordering"}
_ANY_CASE = {
    *("acre", "base_conversion", "bf", "calendar_arithmetic", "course_schedule", "game_of_life_halting"),
    *("isomorphic_strings", "mahjong_puzzle", "ransom_note", "shortest_path", "syllogism"),
}
_LITERAL = {"codeio"}  # its answers are a program's data, where quotes and spaces count

_BRACED = r"(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*"
_WRAPPERS = [
    re.compile(each, re.DOTALL)
    for each in (
        r"(.*[^.])\.",
        r"(?i:(?:the )?(?:final )?answer(?: is:?|:))\s(.+)",
        r"```(?:[a-z]*\n)?([^`]+)```",
        r"`([^`]+)`",
        r"\*\*(.+)\*\*",
        r"\*([^*]+)\*",
        r"\$\$?([^$]+)\$\$?",
        r"\\[(\[](.+)\\[)\]]",
        rf"\\(?:boxed|text|textbf|mathbf|mathrm)\{{({_BRACED})\}}",
        r'["\u201c]([^"\u201c]+)["\u201d]',
        r"['\u2018]([^'\u2018]+)['\u2019]",
    )
]
_MOST_WRAPPERS = 6
_DECIMAL = r"[-+]?(?:(?:[1-9][0-9]{0,2}(?:,[0-9]{3})+|[0-9]+)(?:\.[0-9]+)?|\.[0-9]+)(?:[eE][-+]?[0-9]{1,3})?"
_HEDGE = re.compile(r"\b(?:or|not|nanj?)\b", re.IGNORECASE)
_ANY_NUMBER = re.compile(r"-?(?:[0-9]+(?:\.[0-9]+)?|(?<![\w.])\.[0-9]+)")
_OPERATIONS = {"pi", "squared", "cubed", "factorial", "root", "half", "twice", "sqrt", "log", "ln", "sin", "cos"}
_SCALES = re.compile(r"(?i)\b(?:(?:hundred|thousand|(?:[mb]|tr)illion)(?:th)?|dozen|tenth|third|halve)s?\b")
_ALTERS_A_NUMBER = re.compile(
    r"(?i)\b(?:hundred|thousand|[mb]illion|dozen|minus|negative|(?:than|least|most|over|under)(?= \W?\d))\b"
    r"|[<>\u2264\u2265\u221a\u03c0]|\\(?:sqrt|pi|[lg]eq?)\b|-\$"
)


def unwrapped(text: str) -> Iterator[str]:
    """The text, and what is left as each layer of Markdown, LaTeX, quotes or a full stop comes off."""
    yield text
    for _ in range(_MOST_WRAPPERS):
        if not (found := next(filter(None, (each.fullmatch(text) for each in _WRAPPERS)), None)):
            return
        text = found[1].strip()
        yield text


def number_of(text: str) -> Decimal | Fraction | None:
    """Exact, so that no near miss is rounded into the truth. A whole number left as a division is not worked out."""
    text = re.sub(r"\{,\}|(?<=[0-9])\\,(?=[0-9])", ",", text.replace("\u2212", "-"))
    text = re.sub(r"^(-?)\\[dt]?frac\{([0-9]+)\}\{([0-9]+)\}$", r"\1\2/\3", text)
    if re.fullmatch(_DECIMAL, text):
        return Decimal(text.replace(",", ""))
    if re.fullmatch(r"-?[0-9]{1,99}/[1-9][0-9]{0,99}", text) and Fraction(text).denominator > 1:
        return Fraction(text)
    return None


def _quantity(text: str, generator: str, truth: str) -> Decimal | Fraction | None:
    unit = _UNITS[generator]
    if unit and (generator != "advanced_geometry" or truth.endswith("°")):
        text = re.sub(rf"(?i)(?:{unit}|\\text\{{ ?(?:{unit})\}})$", "", text).removesuffix("\\,").strip()
    if generator == "simple_equations":
        text = re.sub(r"^[a-z] ?= ?", "", text)
    *_, bare = unwrapped(text)
    return number_of(bare)


def _number_list(text: str) -> list[Decimal | Fraction | None] | None:
    inside = text[1:-1] if text.startswith("[") and text.endswith("]") else text
    numbers = [number_of(each.strip().strip("'\"")) for each in inside.split(",")]
    return None if None in numbers else numbers


def _value(text: str, generator: str, truth: str) -> object:
    """Equal for two spellings of one answer."""
    if generator in _UNITS and (number := _quantity(text, generator, truth)) is not None:
        return number
    if generator == "prime_factorization":
        return sorted(re.split(r"[\u00d7*x·]|\\times|\\cdot", "".join(re.split(r"(?<![0-9])\s|\s(?![0-9])", text))))
    if generator in _NUMBER_LISTS and (numbers := _number_list(text)):
        return numbers
    if generator in _SENTENCES:
        return re.findall(r'[^\s,.;:!?"\u201c\u201d\u2013\u2014-]+', text.lower())
    lines = (text.lower() if generator in _ANY_CASE else text).splitlines()
    return [re.findall(r"[,\[\]]|[^\s,\[\]]+", line) for line in lines if line.strip()]


def _same_numbers(text: str, truth: str) -> bool:
    given, true = (list(map(Decimal, _ANY_NUMBER.findall(each.replace("\u2212", "-")))) for each in (text, truth))
    return given == true


def _same_amount(text: str, truth: str) -> bool:
    return _same_numbers(text, truth) and not _ALTERS_A_NUMBER.search(text)


def only_number(text: str) -> str | None:
    """The one number among words that neither hedge nor alter it."""
    words = re.sub(r"\\(?:text|mathrm)\{([^{}]*)\}|\\[ ,;]", r" \1", text).strip().removesuffix(".").split()
    others = [word for word in words if not re.fullmatch(r"[^\W\d_]{2,}[,:]?", word)]
    is_altered = any(each.search(text) for each in (_HEDGE, _ALTERS_A_NUMBER, _SCALES))
    return others[0] if len(others) == 1 and not is_altered and _OPERATIONS.isdisjoint(words) else None


def _same_time(text: str, truth: str) -> bool:
    return _same_numbers(text, truth) or _same_numbers(text, f"{truth}:00")


def _same_letters(text: str, truth: str) -> bool:
    return "".join(text.lower().split()) == "".join(truth.lower().split())


def _as_many_parts(text: str, truth: str) -> bool:
    return text.rstrip(",").count(",") == truth.count(",")


def _is_close(text: str, truth: str) -> bool:
    given, true = number_of(text), number_of(truth)
    return given is not None and true is not None and given > 0 and abs(float(given) - float(true)) <= 1e-4


def _makes_24(text: str, truth: str) -> bool:
    from reasoning_gym.games.puzzle24 import parse_expr

    given, true = (sorted(re.findall("[0-9]+", each)) for each in (text, truth))
    return given == true and bool(parse_expr(text) == 24)


_SECOND_OPINIONS: dict[str, Callable[[str, str], bool]] = {
    "advanced_geometry": _as_many_parts,  # passes a third coordinate
    "coin_flip": _is_close,  # passes any prefix of the truth, such as 0
    "figlet_font": _same_letters,  # passes ten right letters
    "fraction_simplification": _same_numbers,  # reads the first fraction alone
    "game_of_life": _same_numbers,  # passes cells beyond the board
    "game_of_life_halting": _same_letters,  # passes any text
    "gsm_symbolic": _same_amount,  # reads the first number alone, and not its sign
    "letter_jumble": _same_letters,  # passes further words
    "number_sorting": _same_numbers,  # passes numbers that are off by 1
    "polynomial_equations": _as_many_parts,  # passes further roots that it cannot read
    "puzzle24": _makes_24,  # passes any four numbers, and 24.5
    "spell_backward": _same_letters,  # passes further letters
    "time_intervals": _same_time,  # reads no further than it needs
    "word_sorting": _as_many_parts,  # passes further words
}
"""For the verifiers that give full marks to wrong answers."""


def _is_confirmed(text: str, generator: str, truth: str) -> bool:
    """Many verifiers skip the words that they do not know, and so pass a denial, two answers or NaN."""
    if len(_HEDGE.findall(text)) > len(_HEDGE.findall(truth)):
        return False
    return generator not in _SECOND_OPINIONS or _SECOND_OPINIONS[generator](text, truth)


def is_right_by_value(problem: Problem, answer: str, is_strictly_right: bool) -> bool:
    generator, truth = generator_of(problem), problem.answer or ""
    if generator in _LITERAL:
        return is_strictly_right
    if generator == "number_sorting":  # early versions rounded the truth
        truth = str(problem.metadata.get("sorted_numbers", truth))
    for text in filter(None, unwrapped(answer)):
        is_verified = is_strictly_right if text == answer else has_full_marks(problem, text)
        if is_verified and _is_confirmed(text, generator, truth):
            return True
        if truth and _value(text, generator, truth) == _value(truth, generator, truth):
            return True
    return False
