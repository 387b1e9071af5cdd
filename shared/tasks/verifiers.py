"""The built-in verifiers."""

import importlib.util
import re
import unicodedata

from opd.shared.errors import BadInput
from opd.shared.tasks import amounts, scorer, values
from opd.shared.tasks.amounts import amount_of
from opd.shared.tasks.answers import conclusion
from opd.shared.tasks.problems import Problem
from opd.shared.tasks.verifier import Verifier

_ROUNDED_BY_A_SHEET = re.compile(r"-?\d\.\d{5}E\+1[1-9]")
_WORDS_OF_PROSE = 10
_WORD = re.compile(r"[^\W\d_]{4,}")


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

    def read_truth(self, text: str, decimal: str | None) -> str:
        return conclusion(text)

    def credit(self, problem: Problem, answer: str, response: str) -> float:
        return float(_spaced(answer) == _spaced(problem.answer or ""))

    def is_right_by_value(self, problem: Problem, answer: str, is_strictly_right: bool) -> bool:
        """pandas saves a column of integers with gaps as `7.0`."""
        truth = _spaced(problem.answer or "").casefold()
        truths = {truth, truth.removesuffix("."), re.sub(r"^(-?\d+)\.0$", r"\1", truth)}
        return any(_spaced(text).casefold() in truths for text in values.unwrapped(answer))


def _final(text: str, decimal: str | None) -> str:
    """In the last line or box of a worked solution, as in a response, a comma groups thousands."""
    final = conclusion(text)
    return amounts.with_decimal_point(final, decimal or ("point" if final != text else None))


class Number(Verifier):
    answer_format = "boxed"
    takes_tags_and_boxed = True
    is_isolated = False

    def read_truth(self, text: str, decimal: str | None) -> str:
        truth = _final(text, decimal)
        if _ROUNDED_BY_A_SHEET.fullmatch(truth):
            raise ValueError("was rounded by a spreadsheet. Format the column as text, and write all its digits")
        if amount_of(truth) is not None:
            return truth
        if amounts.has_decimal_comma(truth):
            raise ValueError("seems to have a decimal comma. If so, give the task `decimal: comma`")
        if amounts.amount_among_words(truth) is not None:
            raise ValueError("has a unit or words beside its number. Move them to the prompt")
        raise ValueError("is not a number. For other answers, use the verifier exact or math")

    def value_of(self, truth: str) -> object:
        return amount_of(truth)

    def credit(self, problem: Problem, answer: str, response: str) -> float:
        given = amount_of(answer)
        return float(given is not None and given == amount_of(problem.answer or ""))

    def is_right_by_value(self, problem: Problem, answer: str, is_strictly_right: bool) -> bool:
        """Also the right number among words, such as `18 dollars`, and `50%` for `0.5`."""
        if is_strictly_right:
            return True
        truth = problem.answer or ""
        given, true = amount_of(answer), amount_of(truth)
        if given is None:
            given = amounts.amount_among_words(answer)
        if given is None or true is None:
            return False
        return given == true or given / (100 if "%" in answer else 1) == true / (100 if "%" in truth else 1)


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
        truth = _final(text, decimal)
        braces = re.findall(r"\\.|[{}]", truth)
        if braces.count("{") != braces.count("}"):
            raise ValueError("has a brace that is not closed, or not opened")
        if len(re.findall(r"(?<!\S)[^\W\d_]{2,}[,.]?(?!\S)", truth)) >= _WORDS_OF_PROSE:
            raise ValueError("is prose that marks no final answer. Put that in \\boxed{}, or in a column of its own")
        return truth

    def value_of(self, truth: str) -> object:
        number = amount_of(truth)
        return "".join(truth.split()) if number is None else number

    def _parsed(self, text: str) -> list[object]:
        from math_verify import parse

        inner = conclusion(text).strip().removesuffix(".").strip("$")
        inner = re.sub(r"(?<=[\w)]) ?\*\* ?(-?[\w.]+|\([^()]*\))", r"^{\1}", inner)  # as Python and SymPy write it
        inner = re.sub(r"(?<![\\a-zA-Z])pi\b", r"\\pi", inner)
        return list(parse(f"\\boxed{{{inner}}}", parsing_timeout=None))

    def credit(self, problem: Problem, answer: str, response: str) -> float:
        from math_verify import verify

        truth = problem.answer or ""
        if self.value_of(truth) == self.value_of(answer):
            return 1.0
        if _WORD.fullmatch(truth) and _WORD.fullmatch(answer):  # as products of letters, anagrams are equal
            return float(truth.casefold() == answer.casefold())
        true, given = amount_of(truth), amount_of(answer)
        if (
            true is not None
            and given is not None
            and "%" not in truth + answer
            and abs(given - true) * 1000 > abs(true)
        ):
            return 0.0  # math-verify rounds to six decimals, where all small numbers are equal
        return float(verify(self._parsed(truth), self._parsed(answer), timeout_seconds=None, raise_on_error=True))
