"""What one line says, by `causes.yaml` and `context.yaml`. What that is worth depends on its place: `weighing.py`."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

KINDS = ["root", "broad", "doubt", "echo", "ending", "crash", "hint", "exit", "aftermath", "complaint"]
"""From the strongest. `causes.yaml` explains them."""
_HEAD = 300
_FRAME = 'file "'


@dataclass(frozen=True)
class Symptom:
    cause: str
    kind: str
    at: int
    """Where in the line it is said."""
    is_raised: bool = False
    """It is the last line of a traceback, and not a mere message."""
    is_update: bool = False
    """It also says that an update finished."""


@dataclass(frozen=True)
class Frame:
    """What an exception means that is raised under a frame of some code."""

    cause: str
    frame: str
    raising: str
    instead_of: str = "unknown"
    is_innermost: bool = True


@dataclass(frozen=True)
class Landmark:
    """A line that says how far the program has come. `context.yaml` explains the names."""

    name: str
    words: str = ""
    update: str | None = None
    is_last_update: bool = False
    frames: tuple[Frame, ...] = ()


@dataclass(frozen=True)
class _Wording:
    cause: str
    kind: str
    parts: list[str]
    at_start: bool
    at_end: bool

    @property
    def cue(self) -> str:
        return max(self.parts, key=len)

    def is_in(self, line: str, message: str) -> bool:
        if self.at_start and not message.startswith(self.parts[0]):
            return False
        if self.at_end and not message.endswith(self.parts[-1]):
            return False
        at = 0
        for part in self.parts:
            if (at := line.find(part, at)) < 0:
                return False
            at += len(part)
        return True

    def precedence(self) -> tuple[int, bool, int, str]:
        return KINDS.index(self.kind), self.cause == "unknown", -sum(map(len, self.parts)), self.cause


def _table(name: str) -> Any:
    return yaml.safe_load((Path(__file__).parent / name).read_text("utf-8"))


def _any_of(patterns: list[str]) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


class Rules:
    def __init__(self) -> None:
        causes, context = _table("causes.yaml"), _table("context.yaml")
        self.advice: dict[str, str] = {cause: rule.pop("advice") for cause, rule in causes.items()}
        self._wordings: dict[str, list[_Wording]] = defaultdict(list)
        for cause, rule in causes.items():
            for kind, texts in rule.items():
                for text in texts:
                    parts = text.lower().strip("^$").split("*")
                    wording = _Wording(cause, kind, parts, at_start=text.startswith("^"), at_end=text.endswith("$"))
                    self._wordings[wording.cue].append(wording)
        self._prefix = re.compile(rf"(?:\s*+(?:{'|'.join(context['prefixes'])}))*+\s*")
        self._speaker, self._raised, self._quiet_level, self._loud_warning, self._quoted, self._harmless = (
            _any_of(context[key]) for key in ("speaker", "raised", "quiet_level", "loud_warning", "quoted", "harmless")
        )
        self._error_level = _any_of(context["error_level"])
        self._not_finite, self._finite = _any_of(context["not_finite"]), _any_of(context["finite"])
        self._landmarks = {
            name: (set(each["cues"]), [re.compile(pattern, re.IGNORECASE) for pattern in each["patterns"]])
            for name, each in context["landmarks"].items()
        }
        self._frames = [Frame(**each) for each in context["frames"]]
        self._not_finite_cues = set(context["not_finite_cues"])
        self.serving_cues: set[str] = self._landmarks["serving"][0]
        others = [cues for name, (cues, _) in self._landmarks.items() if name != "serving"]
        self.cues: set[str] = set(self._wordings).union([_FRAME], self._not_finite_cues, *others)
        """A line that holds none of these, nor of `serving_cues`, says nothing."""

    def speaker(self, line: str) -> str:
        """The process that wrote a line, as far as its prefix tells."""
        return " ".join(self._speaker.findall(line, 0, _HEAD))

    def message(self, line: str) -> str:
        """A line without its prefixes."""
        prefix = self._prefix.match(line, 0, _HEAD)
        return line[prefix.end() :] if prefix else line

    def shows_recovery(self, update: str, divergence: str) -> bool:
        """Whether the line of an update gives a finite value for what an earlier line said had none."""
        finite = {"grad" if found["grad"] else "loss" for found in self._finite.finditer(update)}
        return "grad" in finite or ("loss" in finite and "grad" not in divergence.lower())

    def read(self, line: str, cues: list[str]) -> Symptom | Landmark | None:
        """`cues` are those that the line holds."""
        message = self.message(line)
        if _FRAME in cues and message.lower().startswith(_FRAME):
            return Landmark("frame", frames=tuple(each for each in self._frames if re.search(each.frame, message)))
        is_raised = bool(self._raised.match(message))
        if not is_raised:
            landmark = self._landmark(line, cues)
            if landmark and landmark.name.startswith("quote_"):
                return landmark
            if self._quoted.search(message, 0, _HEAD):
                return None
            if not self._not_finite_cues.isdisjoint(cues) and (found := self._not_finite.search(line)):
                is_update = landmark is not None and landmark.name == "update"
                return Symptom("diverged", "broad", found.start(), is_update=is_update)
            if landmark:
                return landmark
        if (wording := self._wording(line, message, cues)) is None:
            return None
        if self._is_harmless(line, message, is_raised, wording.kind):
            return None
        kind = wording.kind
        if kind == "complaint" and is_raised:
            kind = "crash"
        elif kind == "doubt" and not is_raised:
            kind = "hint"
        return Symptom(wording.cause, kind, line.lower().find(wording.cue), is_raised)

    def cause_in(self, text: str) -> str | None:
        """For a message that is known to be about a failure."""
        lower = text.lower()
        wording = self._wording(text, text, [cue for cue in self._wordings if cue in lower])
        return wording.cause if wording and wording.cause != "unknown" else None

    def _landmark(self, line: str, cues: list[str]) -> Landmark | None:
        for name, (own_cues, patterns) in self._landmarks.items():
            if own_cues.isdisjoint(cues):
                continue
            for pattern in patterns:
                if found := pattern.search(line, 0, 2 * _HEAD):
                    update, last = (found.groupdict().get(key) for key in ("update", "last"))
                    return Landmark(name, found[0], update, is_last_update=last is not None and update == last)
        return None

    def _wording(self, line: str, message: str, cues: Iterable[str]) -> _Wording | None:
        line, message = line.lower(), message.lower()
        found = [each for cue in cues for each in self._wordings.get(cue, ()) if each.is_in(line, message)]
        return min(found, key=_Wording.precedence, default=None)

    def _is_harmless(self, line: str, message: str, is_raised: bool, kind: str) -> bool:
        """The words of an exception are never played down, but the level that it is logged at may do that."""
        head = line[: len(line) - len(message)] if is_raised else line[:_HEAD]
        if kind not in ("ending", "exit") and self._quiet_level.search(head) and not self._loud_warning.search(line):
            return True
        if kind == "complaint" and not is_raised and not self._error_level.search(head):
            return True
        return not is_raised and bool(self._harmless.search(line))


rules = functools.cache(Rules)
