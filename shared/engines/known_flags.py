"""Refusing a flag that an engine lacks when the plan is made, where its own parser cannot be asked."""

import functools

from opd.shared.errors import BadInput, nearest
from opd.shared.spec.cluster import Runtime
from opd.shared.spec.loader import CONFIG
from opd.shared.spec.yaml_text import read_mapping


def spelt(flag: str) -> str:
    """Without the dashes in front, and without the key within a flag that takes a section."""
    return flag.lstrip("-+").replace("_", "-").partition(".")[0].partition("=")[0]


@functools.cache
def known_flags(engine: str) -> frozenset[str]:
    return frozenset(read_mapping(CONFIG / "engine-flags.yaml")[engine].split())


def require_flag(engine: str, flag: str, runtime: Runtime, where: str, is_keyword: bool = False) -> None:
    """On a command line an abbreviation will do. Which version has a flag is left to the check job."""
    name, known = spelt(flag), known_flags(engine) | set(map(spelt, runtime.other_flags))
    is_short = not is_keyword and any(each.startswith(name) for each in known)
    if not (is_short or name in known or name.removeprefix("no-") in known):
        hint = nearest(name, known)
        raise BadInput(
            f"{where}: {engine} has no flag --{name}. {hint if hint.startswith('Did') else 'Remove it.'} "
            f"If your version has it, add `other_flags: [{name}]` to this runtime."
        )
