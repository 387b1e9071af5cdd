"""Entries are named by what differs between them."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

_MOST_KEYS = 2
_LONGEST_VALUE = 24


@dataclass(frozen=True)
class Traits:
    """What an entry may be named by."""

    folder: Path
    framework: str
    layout: str
    recipe: str
    swept: str | None
    settings: Mapping[str, object]
    """By dotted key."""
    is_imported: bool


def short_key(key: str) -> str:
    return key.rpartition(".")[2]


def _by_setup(own: Traits, everybody: Sequence[Traits]) -> str:
    def if_it_differs(trait: Callable[[Traits], str]) -> str:
        return trait(own) if len(set(map(trait, everybody))) > 1 else ""

    parts = map(if_it_differs, (lambda each: each.framework, lambda each: each.layout, lambda each: each.recipe))
    return " ".join(filter(None, [*parts, (own.swept or "").replace(", ", " ")]))


def _by_settings(own: Traits, alike: Sequence[Traits]) -> str:
    """Empty where that would be long."""
    keys = dict.fromkeys(key for each in alike for key in each.settings)
    differing = [key for key in keys if any(each.settings.get(key) != own.settings.get(key) for each in alike)]
    values = [str(own.settings.get(key, "default")) for key in differing]
    if len(differing) > _MOST_KEYS or any(len(value) > _LONGEST_VALUE for value in values):
        return ""
    is_clear = len(set(map(short_key, differing))) == len(differing)
    return " ".join(f"{short_key(k) if is_clear else k}={v}" for k, v in zip(differing, values, strict=True))


def names_of(entries: Sequence[Traits]) -> list[str]:
    """No two are equal. The folder's name serves where the settings do not, and for an import."""
    ours = [each for each in entries if not each.is_imported]
    names = []
    for entry in entries:
        name = "" if entry.is_imported else _by_setup(entry, entries)
        alike = [each for each in ours if _by_setup(each, entries) == name]
        if not entry.is_imported and len(alike) > 1:
            more = _by_settings(entry, alike)
            name = f"{name} {more}".strip() if more else ""
        names.append(name or entry.folder.name)
    for depth in (1, 2, 3):
        counts = Counter(names)
        names = [
            "/".join(entry.folder.parts[-depth:]) if counts[name] > 1 else name
            for name, entry in zip(names, entries, strict=True)
        ]
    counts = Counter(names)
    names = [f"{name} #{number}" if counts[name] > 1 else name for number, name in enumerate(names, 1)]
    marked = (f"{name} (imported)" if each.is_imported else name for name, each in zip(names, entries, strict=True))
    return [name.encode(errors="replace").decode() for name in marked]
