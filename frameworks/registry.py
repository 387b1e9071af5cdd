"""Finds adapters by name: our own, and those of other packages, through the `opd.frameworks` entry point."""

from importlib.metadata import EntryPoint, entry_points

from opd.shared.adapter import Adapter
from opd.shared.errors import BadInput, choose

GROUP = "opd.frameworks"

_BUILT_IN = {
    "reference": "opd.frameworks.reference.adapter:Reference",
}
_PLANNED = ("miles", "slime", "verl", "prime-rl", "nemo-rl", "tinker", "fireworks")


def _available() -> dict[str, EntryPoint]:
    ours = {name: EntryPoint(name, target, GROUP) for name, target in _BUILT_IN.items()}
    return {entry.name: entry for entry in entry_points(group=GROUP)} | ours


def canonical_name(name: str) -> str:
    return choose("framework", name, {*_available(), *_PLANNED})


def adapter_for(name: str) -> Adapter:
    name, available = canonical_name(name), _available()
    if name not in available:
        raise BadInput(f"This version has no adapter for {name}. Available: {', '.join(sorted(available))}.")
    adapter: Adapter = available[name].load()()
    return adapter
