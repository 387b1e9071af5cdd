"""Some verifiers hand the model's answer to `eval`. An answer that would then run as a program never reaches them."""

import ast
import importlib
import re
import unicodedata

_READ_A_LIST = ("binary_matrix", "n_queens", "number_sorting", "spiral_matrix", "string_insertion")
_READ_A_FORMULA = (
    "countdown",
    "intermediate_integration",
    "polynomial_multiplication",
    "puzzle24",
    "simple_integration",
)
_HARMLESS = ("abs", "pow", "Rational", "Integral", "integrate", "const", "constant")  # some truths hold `Integral`


def _reaches_out(answer: str) -> bool:
    try:
        return any(
            isinstance(node, ast.Call | ast.Attribute) for node in ast.walk(ast.parse(answer.strip(), mode="eval"))
        )
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False  # `eval` cannot read it either


def _is_formula(answer: str) -> bool:
    """Numbers, short names and mathematical functions, with no text that SymPy would read in its turn."""
    functions = {*_HARMLESS, *importlib.import_module("sympy.functions").__all__}
    names = re.findall(r"[^\W\d]\w*", unicodedata.normalize("NFKC", answer))  # as Python reads a name
    return not {"'", '"'} & set(answer) and all(
        re.fullmatch(r".{1,2}|._?\d+", name) or name in functions for name in names
    )


def would_run(generator: str, answer: str) -> bool:
    if generator in _READ_A_LIST:
        return _reaches_out(answer)
    return generator in _READ_A_FORMULA and not _is_formula(answer)
