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
        self._extras = {"prompt", "response"} & set(list(signature.parameters)[2:])
        try:
            signature.bind("", "", **dict.fromkeys(self._extras))
        except TypeError:
            raise BadInput(f"{self._name} must take (answer, truth), and may also take prompt and response.") from None

    def credit(self, problem: Problem, answer: str, response: str) -> float:
        extras = {"prompt": problem.question, "response": response}
        paid = self._function(answer, problem.answer, **{name: extras[name] for name in self._extras})
        if not hasattr(paid, "__float__"):
            raise TypeError(f"{self._name} returned {paid!r:.40}, and not True, False or a number from 0 to 1")
        return float(paid)
