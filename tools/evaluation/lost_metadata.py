"""What a verifier needs of a problem's metadata, read back from its question and its truth."""

import ast
import contextlib
import importlib
import re
from collections.abc import Callable

from opd.shared.tasks.code_answers import would_run

Metadata = dict[str, object]
NEEDED = {"graph_color": "puzzle", "propositional_logic": "premises", "rush_hour": "board_config"}
"""These tasks have no truth to try the metadata on, and their verifiers give 0 without a word where it is lacking."""


def _sorting(question: str, truth: str) -> Metadata:
    ((direction, listed),) = re.findall(r"in (ascending|descending) order: (.+)", question)
    numbers = sorted(listed.split(", "), key=float, reverse=direction == "descending")
    return {"direction": direction, "sorted_numbers": numbers}


def _ladder(question: str, truth: str) -> Metadata:
    first, *_, last = truth.split(",")
    return {"start_word": first, "end_word": last}


def _path(question: str, truth: str) -> Metadata:
    matrix = [line.split() for line in re.findall(r"^[*#OX](?: [*#OX])+$", question, re.M)]
    return {"matrix": matrix} if matrix else {}


def _integral(question: str, truth: str) -> Metadata:
    sympy = importlib.import_module("sympy")
    integral = sympy.parse_expr(truth, local_dict={"C": sympy.Integer(0)})
    (variable,) = integral.free_symbols
    return {"variable": str(variable), "integrand": str(integral.diff(variable))}


def _knights(question: str, truth: str) -> Metadata:
    if truth == "No":
        return {"is_possible": False}
    columns = re.findall(r"^ +A(?: +[B-Z])*(?= *$)", question, re.M)[0].split()
    pieces = {
        column + row: None if cell == " . " else cell.strip()
        for row, cells in re.findall(r"^(\d) \|(.*)\|$", question, re.M)
        for column, cell in zip(columns, cells.split("|"), strict=True)
        if cell.strip()
    }
    board = {a: [b for b in pieces if abs((ord(a[0]) - ord(b[0])) * (int(a[1]) - int(b[1]))) == 2] for a in pieces}
    moves = ast.literal_eval(truth)
    return {"is_possible": True, "board": board, "pieces": pieces, "start_turn": moves[0][0], "solution": moves}


_READERS: dict[str, Callable[[str, str], Metadata]] = {
    "intermediate_integration": _integral,
    "knight_swap": _knights,
    "number_sorting": _sorting,
    "shortest_path": _path,
    "simple_integration": _integral,
    "word_ladder": _ladder,
}


def read_back(generator: str, question: str, truth: str | None) -> Metadata:
    """Empty where they do not tell."""
    if truth and generator in _READERS and not would_run(generator, truth):
        with contextlib.suppress(Exception):  # SymPy raises every kind on a text that is no formula
            return _READERS[generator](question, truth)
    return {}
