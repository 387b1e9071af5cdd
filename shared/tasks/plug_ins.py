"""Finds a task source or a verifier by name: our own, and those of other packages, through an entry point."""

import functools
from collections.abc import Mapping
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from opd.shared.errors import BadInput, choose
from opd.shared.tasks.user_code import Function
from opd.shared.tasks.verifier import Verifier

_VERIFIERS = {
    "exact": "opd.shared.tasks.verifiers:Exact",
    "number": "opd.shared.tasks.verifiers:Number",
    "math": "opd.shared.tasks.verifiers:Math",
    "reasoning_gym": "opd.shared.tasks.verifiers:ReasoningGym",
}


def plug_in(kind: str, group: str, built_in: Mapping[str, str], name: str) -> Any:
    available = {name: EntryPoint(name, target, group) for name, target in built_in.items()}
    if name not in available:
        available = {entry.name: entry for entry in entry_points(group=group)} | available
    try:
        return available[choose(kind, name, available)].load()()
    except ModuleNotFoundError as error:
        raise BadInput(f"The {kind} {name} cannot be loaded: {error}.") from None


@functools.cache
def verifier_named(name: str) -> Verifier:
    """A user's function is named `DIGEST.py:function`, by the digest of its file."""
    if ".py:" in name:
        return Function(name)
    verifier: Verifier = plug_in("verifier", "opd.verifiers", _VERIFIERS, name)
    return verifier
