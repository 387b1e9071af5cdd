"""YAML read as text: every scalar stays a string that knows where it was written.

YAML 1.1 guesses types, and guesses badly here: `1e-6` is a string, `4:00:00` is 14400, and the revision `1234e56`
may be a float. So nothing is guessed. The field that receives a value decides its type.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import yaml

from opd.shared.errors import BadInput
from opd.shared.files import read_text

MAX_BYTES = 256 * 1024
MAX_DEPTH = 16
MAX_VALUES, MAX_CHARACTERS = 5_000, 1_000_000  # with aliases expanded

_NULLS = {"", "~", "null", "Null", "NULL"}
_INT = re.compile(r"[-+]?\d{1,18}(_\d{3})*")
_FLOAT = re.compile(r"[-+]?(\d{1,99}(_\d{1,99}){0,9}(\.\d*)?|\.\d+)([eE][-+]?\d{1,2})?")


@dataclass(frozen=True)
class Origin:
    label: str
    folder: Path
    """What relative paths start from."""
    numbered: bool = True

    def at(self, line: int) -> str:
        return f"{self.label}, line {line + 1}" if self.numbered else self.label


class Text(str):
    where: str
    folder: Path
    quoted: bool

    @classmethod
    def written(cls, value: str, origin: Origin, line: int = 0, quoted: bool = False) -> Self:
        text = cls(value)
        text.where, text.folder, text.quoted = origin.at(line), origin.folder, quoted
        return text

    def part(self, value: str) -> Self:
        """A piece of this text, from the same place."""
        return self.written(value, Origin(self.where, self.folder, numbered=False))


def inferred(value: Any) -> Any:
    """Types for free-form settings, where no field can say what is meant."""
    if isinstance(value, dict):
        return {str(key): inferred(item) for key, item in value.items()}
    if isinstance(value, list):
        return [inferred(item) for item in value]
    if not isinstance(value, Text):
        return value
    if not value.quoted:
        if value.lower() in ("true", "false"):
            return value.lower() == "true"
        if _INT.fullmatch(value):
            return int(value)
        if _FLOAT.fullmatch(value):
            return float(value)
    return str(value)


class _Reader:
    """Builds dicts and lists straight from the parser's events, so that limits apply before any work is done."""

    def __init__(self, text: str, origin: Origin) -> None:
        self.events = yaml.parse(text, Loader=yaml.SafeLoader)
        self.origin = origin
        self.anchors: dict[str, tuple[Any, int, int, int]] = {}
        self.values = self.characters = 0
        self.deepest = 0

    def error(self, event: Any, message: str) -> BadInput:
        return BadInput(f"{self.origin.at(event.start_mark.line)}: {message}")

    def document(self) -> Any:
        found = None
        for event in self.events:
            if isinstance(event, yaml.NodeEvent) and (value := self.node(event, 1)) is not None:
                if found is not None:
                    raise self.error(event, "a second YAML document starts here. Keep one per file.")
                found = value
        return found

    def count(self, event: Any, values: int, characters: int, depth: int) -> None:
        self.values += values
        self.characters += characters
        self.deepest = max(self.deepest, depth)
        if depth > MAX_DEPTH:
            raise self.error(event, f"nested deeper than the limit of {MAX_DEPTH} levels.")
        if self.values > MAX_VALUES:
            raise self.error(event, f"more than the limit of {MAX_VALUES:,} values.")
        if self.characters > MAX_CHARACTERS:
            raise self.error(event, f"its aliases expand to more than the limit of {MAX_CHARACTERS:,} characters.")

    def node(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise self.error(event, f"*{event.anchor} refers to no finished anchor above it.")
            value, size, characters, height = self.anchors[str(event.anchor)]
            self.count(event, size, characters, depth + height)
            return value
        if event.tag is not None:
            raise self.error(event, f"YAML tags ({event.tag}) are not supported. Remove it, or quote the value.")
        values_before, deepest_before, self.deepest = self.values, self.deepest, 0
        characters_before = self.characters
        self.count(event, 1, len(getattr(event, "value", "")), depth)
        if isinstance(event, yaml.ScalarEvent):
            quoted = bool(event.style)
            text = Text.written(event.value, self.origin, event.start_mark.line, quoted)  # type: ignore[union-attr]
            value = None if text in _NULLS and not quoted else text
        elif isinstance(event, yaml.SequenceStartEvent):
            value = []
            while not isinstance(item := next(self.events), yaml.SequenceEndEvent):
                value.append(self.node(item, depth + 1))
        else:
            value = self.mapping(depth)
        if event.anchor:
            sizes = self.values - values_before, self.characters - characters_before
            self.anchors[event.anchor] = (value, *sizes, self.deepest - depth)
        self.deepest = max(self.deepest, deepest_before)
        return value

    def mapping(self, depth: int) -> dict[Text, Any]:
        found: dict[Text, Any] = {}
        while not isinstance(event := next(self.events), yaml.MappingEndEvent):
            key = self.node(event, depth + 1)
            if not isinstance(key, Text):
                raise self.error(event, "a key must be a name.")
            if key in found:
                first = next(each for each in found if each == key)
                raise self.error(event, f"{key} is repeated (first at {first.where}). Keep one of them.")
            found[key] = self.node(next(self.events), depth + 1)
        merges = found.pop("<<", None) or []  # type: ignore[call-overload]
        for merged in merges if isinstance(merges, list) else [merges]:
            if not isinstance(merged, dict):
                raise self.error(event, "<< takes a mapping or a list of mappings.")
            found = merged | found
        return found


def parse(text: str, origin: Origin) -> Any:
    # Text pasted from a web page is indented and spaced with no-break spaces, which YAML takes for letters.
    text = re.sub(r"(?m)(?:^|(?<=:))[ \xa0]+", lambda run: " " * len(run[0]), text)
    try:
        return _Reader(text, origin).document()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        mend = " Use spaces, not tabs." if "'\\t'" in str(error.problem) else ""
        raise BadInput(f"{origin.at(line)}: not valid YAML: {error.problem}.{mend}") from None
    except yaml.YAMLError as error:
        raise BadInput(f"{origin.label}: not valid YAML: {str(error).splitlines()[0]}.") from None


def read_mapping(path: Path) -> dict[str, Any]:
    found = parse(read_text(path, MAX_BYTES), Origin(str(path), path.absolute().parent))
    if not isinstance(found, dict):
        raise BadInput(f"{path}: {'it is empty; ' if found is None else ''}expected lines of `key: value`.")
    return found
