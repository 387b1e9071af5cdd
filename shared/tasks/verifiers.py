"""The built-in verifiers."""

import importlib.util
import re
import unicodedata
from fractions import Fraction

from opd.shared.errors import BadInput
from opd.shared.tasks import scorer, values
from opd.shared.tasks.answers import conclusion
from opd.shared.tasks.problems import Problem
from opd.shared.tasks.verifier import Verifier

_LONGEST_NUMBER = 1000
_ORNAMENT = re.compile(r"^(?:[a-zA-Z] ?= ?)?(-?)(?:\\?\$|[€£])? ?(.*?) ?(?:\\?%|°|\^\{?\\circ\}?|[€£])?$", re.DOTALL)
_SPACED_GROUP = re.compile(r"(?<=\d)[ \u00a0\u202f'\u2019](?=\d{3}(?!\d))")
_COULD_BE_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_WITH_DECIMAL_COMMA = re.compile(r"[-+]?(?:[1-9]\d{0,2}(?:\.\d{3})+|\d+)(?:,\d+)?(?:[eE][-+]?\d+)?")


class ReasoningGym(Verifier):
    """The verifier of the generator that drew the problem."""

    needs_truth = is_isolated = False

    def credit(self, problem: Problem, answer: str, response: str) -> float:
        return scorer.credit(problem, answer)

    def is_right_by_value(self, problem: Problem, answer: str, is_strictly_right: bool) -> bool:
        return values.is_right_by_value(problem, answer, is_strictly_right)


def _spaced(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


class Exact(Verifier):
    is_isolated = False

    def credit(self, problem: Problem, answer: str, response: str) -> float:
        return float(_spaced(answer) == _spaced(problem.answer or ""))

    def is_right_by_value(self, problem: Problem, answer: str, is_strictly_right: bool) -> bool:
        truth = _spaced(problem.answer or "").casefold()
        return any(_spaced(text).casefold() == truth for text in values.unwrapped(answer))


def _bare(text: str) -> str:
    """Without Markdown, LaTeX, `x =`, a currency, a per cent or degree sign, and spaces between thousands."""
    *_, inner = values.unwrapped(text.replace("\u2212", "-"))
    return _SPACED_GROUP.sub("", _ORNAMENT.sub(r"\1\2", inner, count=1))


def _number(text: str) -> Fraction | None:
    if len(text) > _LONGEST_NUMBER:
        return None
    if text.isascii() and text.isdigit():
        return Fraction(int(text))
    bare = re.sub(r"^(-?)\\[dt]?frac\{(-?[0-9]+)\}\{([0-9]+)\}$", r"\1\2/\3", _bare(text))
    if found := re.fullmatch(r"([-+]?[0-9]+) ?/ ?([1-9][0-9]*)", bare):
        return Fraction(int(found[1]), int(found[2]))
    number = values.number_of(bare)
    return None if number is None else Fraction(number)


def _with_decimal_point(text: str, decimal: str | None) -> str:
    if len(text) > _LONGEST_NUMBER or ("," not in text and decimal != "comma"):
        return text
    bare = _bare(text)
    if decimal == "comma":
        if _WITH_DECIMAL_COMMA.fullmatch(bare):
            return bare.replace(".", "").replace(",", ".")
        if re.fullmatch(r"[-+\d.,]+", bare):
            raise ValueError("is not written with a decimal comma, as the task's `decimal` says")
    elif decimal is None and _COULD_BE_GROUPED.fullmatch(bare):
        readings = f"{bare.replace(',', '.')} or {bare.replace(',', '')}"
        raise ValueError(f"could be {readings}. Give the task `decimal: comma` or `decimal: point`")
    return text


class Number(Verifier):
    answer_format = "boxed"
    takes_tags_and_boxed = True
    is_isolated = False

    def read_truth(self, text: str, decimal: str | None) -> str:
        truth = _with_decimal_point(conclusion(text), decimal)
        if _number(truth) is not None:
            return truth
        if len(truth) <= _LONGEST_NUMBER and _WITH_DECIMAL_COMMA.fullmatch(_bare(truth)):
            raise ValueError("seems to have a decimal comma. If so, give the task `decimal: comma`")
        raise ValueError("is not a number. For other answers, use the verifier exact or math")

    def value_of(self, truth: str) -> object:
        return _number(truth)

    def credit(self, problem: Problem, answer: str, response: str) -> float:
        given = _number(answer)
        return float(given is not None and given == _number(problem.answer or ""))

    def is_right_by_value(self, problem: Problem, answer: str, is_strictly_right: bool) -> bool:
        """Also the right number among words, such as `18 dollars`."""
        if is_strictly_right or len(answer) > _LONGEST_NUMBER:
            return is_strictly_right
        only = values.only_number(answer)
        return only is not None and bool(self.credit(problem, only, ""))


class Math(Verifier):
    """Equal expressions, by math-verify. Its own time limits are off: they would give a 0."""

    answer_format = "boxed"
    takes_tags_and_boxed = True

    def __init__(self) -> None:
        if importlib.util.find_spec("math_verify") is None:
            raise BadInput("The verifier math needs math-verify. Install it with: pip install 'opd-bench[math]'")

    def prepare(self) -> None:
        self._parsed("x + 1")

    def read_truth(self, text: str, decimal: str | None) -> str:
        return _with_decimal_point(conclusion(text), decimal)

    def value_of(self, truth: str) -> object:
        number = _number(truth)
        return "".join(truth.split()) if number is None else number

    def _parsed(self, text: str) -> list[object]:
        from math_verify import parse

        inner = conclusion(text).strip().removesuffix(".").strip("$")
        return list(parse(f"\\boxed{{{inner}}}", parsing_timeout=None))

    def credit(self, problem: Problem, answer: str, response: str) -> float:
        from math_verify import verify

        truth = problem.answer or ""
        if self.value_of(truth) == self.value_of(answer):
            return 1.0
        return float(verify(self._parsed(truth), self._parsed(answer), timeout_seconds=None, raise_on_error=True))
