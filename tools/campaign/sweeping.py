"""`--sweep KEY=a,b,c`: its text, its grid, and the names of what differs."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import JsonValue

from opd.shared.errors import BadInput
from opd.shared.spec.spec import Spec

_KINDS = ("recipe", "layout", "site")
_LABEL = "a name is only a label"
_NOT_SWEPT = {"recipe.seed": "use --seeds N"} | {f"{kind}.name": _LABEL for kind in _KINDS}
_LONGEST_WORD = 40


def _full_key(key: str) -> str:
    key = key.strip()
    return key if key.split(".")[0] in _KINDS else f"recipe.{key}"


def _split(text: str, key: str) -> Iterator[str]:
    """At each comma that is outside brackets and quotes. Within a word, a quote or a bracket is just text."""
    start, depth, quote, before = 0, 0, "", ","
    for at, letter in enumerate(text):
        opens = before == "," or (depth > 0 and before in "[{:")
        if quote:
            quote = "" if letter == quote and not (quote == '"' and before == "\\") else quote
        elif letter in "\"'" and (opens or before == letter):
            quote = letter
        elif letter in "[{" and opens:
            depth += 1
        elif letter in "]}" and depth:
            depth -= 1
        elif letter == "," and not depth:
            yield text[start:at].strip()
            start = at + 1
        before = before if letter.isspace() else letter
    if quote or depth:
        raise BadInput(f"--sweep {key}: a {'quote' if quote else 'bracket'} is not closed.")
    yield text[start:].strip()


@dataclass(frozen=True)
class Choice:
    """One value of one key."""

    key: str
    """With its kind, as in `recipe.optimizer.lr`."""
    short_key: str
    text: str

    @property
    def setting(self) -> str:
        return f"{self.key.removeprefix('recipe.')}={self.text}"

    @property
    def word(self) -> str:
        """For a folder's name."""
        value = re.sub(r"[^\w.+-]+", "-", self.text, flags=re.ASCII)[-_LONGEST_WORD:].strip("-.")
        return f"{self.short_key}-{value}"

    def value_in(self, spec: Spec) -> JsonValue:
        """Or as it was typed, for a key that a spec does not keep, such as a layout's section for one framework."""
        found: Any = spec.model_dump(mode="json")
        for part in self.key.split("."):
            if not (isinstance(found, dict) and part in found):
                return self.text
            found = found[part]
        value: JsonValue = found
        return value


Point = tuple[Choice, ...]


def label_of(point: Point) -> str:
    return ", ".join(f"{each.short_key}={each.text}" for each in point)


def _short(key: str, keys: Sequence[str]) -> str:
    """As many of its last parts as tell it from the others."""
    parts = key.split(".")
    endings = (".".join(parts[at:]) for at in reversed(range(len(parts))))
    return next((end for end in endings if sum(f".{each}".endswith(f".{end}") for each in keys) == 1), key)


def _check_key(key: str, typed: str, earlier: Sequence[str], settings: Sequence[str]) -> None:
    if key in _NOT_SWEPT:
        raise BadInput(f"--sweep {typed}: {_NOT_SWEPT[key]}.")
    for other in (each for each in earlier if f"{each}.".startswith(f"{key}.") or key.startswith(f"{each}.")):
        raise BadInput(f"--sweep {typed}: {other} is swept already. Give all its values in one --sweep.")
    if any(_full_key(each.partition("=")[0]) == key for each in settings):
        raise BadInput(f"--sweep {typed}: another option, such as --set, gives this key too. Leave one of them out.")


def axes_of(sweep: Sequence[str], settings: Sequence[str]) -> list[list[Choice]]:
    if isinstance(sweep, str):
        raise BadInput(f"sweep is a list: write [{sweep!r}].")
    values: dict[str, list[str]] = {}
    for each in sweep:
        typed, _, text = (part.strip() for part in each.partition("="))
        key, texts = _full_key(typed), [value for value in _split(text, typed) if value]
        if not (texts and "." in key and all(key.split("."))):
            raise BadInput(f"--sweep {each[:80]}: write KEY=a,b,c, such as optimizer.lr=1e-6,3e-6,1e-5.")
        _check_key(key, typed, list(values), settings)
        values[key] = list(dict.fromkeys(texts))
    return [[Choice(key, _short(key, list(values)), text) for text in texts] for key, texts in values.items()]


def grid(axes: Sequence[Sequence[Choice]]) -> list[Point]:
    return list(itertools.product(*axes))
