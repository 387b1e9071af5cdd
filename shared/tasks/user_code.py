"""A verifier that is a function in a user's file.

A run folder holds a copy of the file, but anyone may have written a run folder. So code runs only from the user's own
folder of trusted files, where it is put when their recipe names it, or by `opd data --trust`.
"""

import inspect
import os
import re
import sys
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

from opd.shared.errors import BadInput, nearest
from opd.shared.files import digest, read_text, user_path, write_bytes
from opd.shared.tasks.problems import Problem
from opd.shared.tasks.verifier import Verifier

_MAX_BYTES = 2**20
_NAMES = {
    "truth": "truth|gold|expected|target|label|reference|^(?:correct|true)(?:_answer)?$|^(?:gt|ref|y_true)$",
    "prompt": "^(?:prompt|question)$",
    "response": "^(?:response|completion|reply|output|prediction|pred)$",
}


def read_code(path: Path) -> str:
    return read_text(path, _MAX_BYTES).replace("\r\n", "\n")


def _trusted(name: str) -> Path:
    home = os.environ.get("XDG_DATA_HOME") or "~/.local/share"
    return user_path(Path(home)) / "opd-bench" / "verifiers" / name


def trust(code: str) -> str:
    """The name of the file from which it may now run."""
    path = _trusted(f"{digest(code)[:32]}.py")
    try:
        if not path.exists() or read_code(path) != code:
            write_bytes(path, code.encode())
    except OSError as error:
        raise BadInput(f"Cannot write {path}: {error.strerror}. Set XDG_DATA_HOME to a folder of yours.") from None
    return path.name


def _roles(names: list[str]) -> dict[str, str]:
    """What each parameter is given: by its name where that says, and else `answer` and `truth` in this order."""
    by_role: dict[str, str] = {}
    for name in names:
        role = next((role for role, pattern in _NAMES.items() if re.search(pattern, name.lower())), None)
        if role and role not in by_role:
            by_role[role] = name
    if "answer" in names and "truth" not in by_role and {*names[: names.index("answer")]} & {by_role.get("response")}:
        by_role["truth"] = "answer"  # as in (completion, answer)
    elif "answer" in names:
        by_role["answer"] = "answer"
    others = [name for name in names[:2] if name not in by_role.values()]
    if "answer" not in by_role and "response" in by_role and len(others) + ("truth" in by_role) < 2:
        by_role["answer"] = by_role.pop("response")
    by_role |= zip([role for role in ("answer", "truth") if role not in by_role], others, strict=False)
    return {name: role for role, name in by_role.items()}


class Function(Verifier):
    answer_format = "whole"
    needs_truth = False
    _function: Callable[..., Any]

    def __init__(self, name: str) -> None:
        self._file, _, self._name = name.rpartition(":")

    @property
    def is_trusted(self) -> bool:
        return bool(re.fullmatch(r"[0-9a-f]{32}\.py", self._file)) and _trusted(self._file).is_file()

    def prepare(self) -> None:
        module = sys.modules["user_verifier"] = types.ModuleType("user_verifier")
        module.__file__ = str(_trusted(self._file))
        exec(compile(read_code(Path(module.__file__)), "the verifier", "exec"), vars(module))
        functions = {name: value for name, value in vars(module).items() if callable(value)}
        if self._name not in functions:
            raise BadInput(f"it has no function {self._name}. {nearest(self._name, functions)}")
        self._function = functions[self._name]
        signature = inspect.signature(self._function)
        parameters = [each for each in signature.parameters.values() if each.kind is not each.VAR_KEYWORD]
        self._roles = _roles([each.name for each in parameters])
        self._by_place = [each.name for each in parameters if each.kind is each.POSITIONAL_ONLY]
        is_unfilled = (each.default is each.empty and each.name not in self._roles for each in parameters)
        is_starred = any(each.kind is each.VAR_POSITIONAL for each in parameters)
        if any(is_unfilled) or is_starred or "answer" not in self._roles.values():
            raise BadInput(f"{self._name} must take (answer, truth), and may also take prompt and response.")

    def credit(self, problem: Problem, answer: str, response: str) -> float:
        known = {"answer": answer, "truth": problem.answer, "prompt": problem.question, "response": response}
        named = {name: known[role] for name, role in self._roles.items()}
        placed = [named.pop(name) for name in self._by_place if name in named]
        paid = self._function(*placed, **named)
        if not hasattr(paid, "__float__"):
            raise TypeError(f"{self._name} returned {paid!r:.40}, and not True, False or a number from 0 to 1")
        return float(paid)
