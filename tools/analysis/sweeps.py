"""The keys that were swept, which are a comparison's variables and no breach of its parity."""

from collections.abc import Iterator, Sequence

from opd.shared.sets import RunSet
from opd.tools.analysis.entries import Entry
from opd.tools.analysis.naming import short_key


def swept_keys(entries: Sequence[Entry]) -> list[str]:
    """Those that every entry was swept over, and in which they differ."""
    values = [entry.swept for entry in entries]
    shared = [key for key in values[0] if all(key in each for each in values)]
    return [key for key in shared if any(each[key] != values[0][key] for each in values)]


def is_swept(key: str, swept: Sequence[str]) -> bool:
    """A swept key may be a whole section."""
    return any(key == each or key.startswith(f"{each}.") for each in swept)


def numbers(entries: Sequence[Entry], key: str) -> list[float] | None:
    """Each entry's value. None unless all are numbers."""
    values = [entry.swept[key] for entry in entries]
    found = [float(each) for each in values if isinstance(each, int | float) and not isinstance(each, bool)]
    return found if len(found) == len(values) else None


def at_the_edge(best: Entry, entries: Sequence[Entry]) -> Iterator[str]:
    for key in swept_keys(entries):
        values, own = numbers(entries, key), numbers([best], key)
        if values and own and own[0] in (min(values), max(values)):
            side, further = ("highest", "higher") if own[0] == max(values) else ("lowest", "lower")
            yield f"It has the {side} {short_key(key)} that was judged, so a {further} one may be better still."


def absent(entries: Sequence[Entry]) -> list[str]:
    """The members of these runs' sweeps that are not among them. One that failed must not vanish."""
    runs = [member.run.path for entry in entries for member in entry.members if member.swept]
    folders = dict.fromkeys(path.parent for path in runs)
    return [name for folder in folders for name in RunSet.of(folder).members if folder / name not in runs]
