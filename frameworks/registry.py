"""Finds adapters by name: our own, and those of other packages, through the `opd.frameworks` entry point."""

from importlib.metadata import EntryPoint, entry_points

from opd.shared.adapter import Adapter
from opd.shared.errors import BadInput, choose

GROUP = "opd.frameworks"

_BUILT_IN = {
    "reference": "opd.frameworks.reference.adapter:Reference",
    "miles": "opd.frameworks.miles.adapter:Miles",
    "slime": "opd.frameworks.slime.adapter:Slime",
    "verl": "opd.frameworks.verl.adapter:Verl",
    "prime-rl": "opd.frameworks.prime_rl.adapter:PrimeRL",
    "nemo-rl": "opd.frameworks.nemo_rl.adapter:NemoRL",
    "tinker": "opd.hosted.tinker.adapter:Tinker",
    "fireworks": "opd.hosted.fireworks.adapter:Fireworks",
}
CLUSTER_FRAMEWORKS = ("miles", "slime", "verl", "prime-rl", "nemo-rl")
"""What `all` stands for."""


def _available(wanted: str) -> dict[str, EntryPoint]:
    """Other packages are searched only for a name that is not ours: that reads a file of every one installed."""
    ours = {name: EntryPoint(name, target, GROUP) for name, target in _BUILT_IN.items()}
    return ours if wanted in ours else {entry.name: entry for entry in entry_points(group=GROUP)} | ours


def canonical_name(name: str) -> str:
    return choose("framework", name, _available(name))


def adapter_for(name: str) -> Adapter:
    try:
        adapter: Adapter = _available(name)[canonical_name(name)].load()()
    except ModuleNotFoundError as error:
        raise BadInput(f"The adapter for {name} cannot be loaded: {error}.") from None
    return adapter
