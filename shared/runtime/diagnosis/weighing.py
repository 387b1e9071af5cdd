"""Weighs what the lines of a log say by their places: what the program outlived is no cause."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from opd.shared.runtime.diagnosis.chunks import chunks_of
from opd.shared.runtime.diagnosis.findings import Finding
from opd.shared.runtime.diagnosis.rules import Frame, Landmark, Symptom, rules

_WEAK = ("hint", "aftermath", "complaint")
_REACH = {"hint": 20, "aftermath": 200, "complaint": 3}
"""Lines that may follow one of these in a log with no firmer sign of failure."""
_LONGEST_REACH = 2_000
_DORMANT_LINES = 200
_TRACEBACK_LINES = 60
_NEARBY_LINES = 5
_MESSAGE_LINES = 2
_PASSING = ("port_in_use", "hub_access", "rendezvous_timeout", "stale_file_handle")
_UPDATES_OF_A_RESTART = 2  # one may still be on its way from a worker when the job ends


def _servers_survive(finding: Finding) -> bool:
    """An engine is several processes. It refuses single requests, and logs whole tracebacks of what it does without."""
    is_logged_traceback = finding.kind in ("doubt", "crash", "aftermath") and " ERROR " in finding.evidence
    is_mere_message = finding.kind in _WEAK and not finding.is_raised
    return is_logged_traceback or is_mere_message or finding.cause == "context_overflow"


def _may_pass(finding: Finding) -> bool:
    return finding.kind in _WEAK or finding.cause in _PASSING


class _Story:
    """The findings that still stand, as a log is read. It keeps one for each kind and cause, so memory is bounded."""

    def __init__(self) -> None:
        self.standing: list[Finding] = []
        self._last_update: str | None = None
        self._updates_since_the_end: set[str] = set()
        self._has_ended_well = self._is_winding_down = False
        self._quote: tuple[int, str] | None = None
        self._ignored_until = 0
        self._last_said: dict[tuple[str, str], int] = {}
        self._frames: dict[Frame, int] = {}
        self._raised_at = -_TRACEBACK_LINES

    def _has(self, *kinds: str) -> bool:
        return any(each.kind in kinds for each in self.standing)

    def add(self, finding: Finding, text: str) -> None:
        if finding.line <= self._ignored_until and (finding.is_raised or finding.kind in _WEAK):
            self._ignored_until = 0 if finding.is_raised else self._ignored_until
            return
        finding = self._in_its_traceback(finding, text)
        if self._is_winding_down and finding.kind in _WEAK:
            return
        if ending := next((each for each in self.standing if each.kind == "ending"), None):
            is_slurms_reason = ending.cause == "unknown" and finding.kind == "root" and "slurmstepd" in finding.evidence
            if not is_slurms_reason:
                return
        key = (finding.kind, finding.cause, False)
        self._last_said[finding.kind, finding.cause] = finding.line
        if finding.kind in _WEAK:  # these count by how near the end they are
            self.standing = [each for each in self.standing if (each.kind, each.cause, False) != key]
        if all((each.kind, each.cause, each.is_dormant) != key for each in self.standing):
            self.standing.append(finding)

    def _in_its_traceback(self, finding: Finding, text: str) -> Finding:
        """An exception may say too little, where its frames or the further lines of its message say more."""
        if finding.kind == "hint" and finding.line - self._raised_at <= _MESSAGE_LINES:
            return replace(finding, kind="doubt")
        if not finding.is_raised:
            return finding
        frames, self._frames, self._raised_at = self._frames, {}, finding.line
        for frame, line in frames.items():
            is_near = finding.line - line <= (_NEARBY_LINES if frame.is_innermost else _TRACEBACK_LINES)
            if is_near and finding.cause == frame.instead_of and re.search(frame.raising, rules().message(text)):
                return replace(finding, cause=frame.cause, kind="root" if finding.kind == "root" else "doubt")
        return finding

    def pass_landmark(self, landmark: Landmark, line: int, text: str) -> None:
        match landmark.name:
            case "update":
                self._update(landmark, text)
                self._is_winding_down = self._is_winding_down or landmark.is_last_update
            case "trained":
                self._end_well(is_of_training=True)
            case "succeeded":
                self._end_well(is_of_training=self._last_update is not None)
            case "finished":
                if all(each.kind in _WEAK or each.is_dormant for each in self.standing):
                    self._end_well(is_of_training=True)
            case "serving":
                self._serve(line, rules().speaker(text))
            case "generated":
                self._serve(line, rules().speaker(text))
                self._is_winding_down = self._is_winding_down or self._last_update is None
            case "stopping":
                self._is_winding_down = True
            case "retrying":
                self._survive(lambda each: line - each.line <= _NEARBY_LINES and _may_pass(each))
            case "frame":
                outer = {frame: at for frame, at in self._frames.items() if not frame.is_innermost}
                self._frames = outer | dict.fromkeys(landmark.frames, line)
            case "starting":
                self._is_winding_down = False
                if self._has_ended_well:
                    self._outlive()
                    self._has_ended_well = False
            case "ignored":
                self._ignored_until = line + _TRACEBACK_LINES
            case "quote_begins":
                self._quote = (line, rules().speaker(text))
            case "quote_ends":
                self._unquote(line)

    def _outlive(self) -> None:
        """A run can go on, and even finish, without learning."""
        self.standing = [each for each in self.standing if each.cause == "diverged"]
        self._updates_since_the_end.clear()

    def _update(self, landmark: Landmark, text: str) -> None:
        if landmark.update and landmark.words == self._last_update:  # another rank's word on the same one
            return
        self._last_update = landmark.words
        if self._has("ending", "exit"):
            if landmark.update:
                self._updates_since_the_end.add(landmark.update)
            if len(self._updates_since_the_end) < _UPDATES_OF_A_RESTART:
                return
        self._outlive()
        self._has_ended_well = self._is_winding_down = False
        self.standing = [each for each in self.standing if not rules().shows_recovery(text, each.evidence)]

    def _end_well(self, is_of_training: bool) -> None:
        self._outlive()
        self._has_ended_well, self._is_winding_down = is_of_training or self._has_ended_well, True

    def _serve(self, line: int, speaker: str) -> None:
        """That a server works says little of the other processes that write to the same log."""
        self.standing = [each for each in self.standing if not each.is_dormant or line - each.line <= _DORMANT_LINES]
        self._survive(lambda each: each.speaker == speaker or _servers_survive(each))

    def _survive(self, is_survived: Callable[[Finding], bool]) -> None:
        """Weaker than an update: a fault may yet prove to be the cause."""
        if self._has("ending", "exit"):
            return
        kept = []
        for each in self.standing:
            if each.cause == "diverged" or not is_survived(each):
                kept.append(each)
            elif each.kind in ("root", "broad"):
                kept.append(replace(each, is_dormant=True))
        self.standing = list({(each.kind, each.cause, each.is_dormant): each for each in kept}.values())

    def _unquote(self, line: int) -> None:
        if self._quote and line - self._quote[0] <= _LONGEST_REACH:
            begun, speaker = self._quote
            self.standing = [each for each in self.standing if each.line < begun or each.speaker != speaker]
        self._quote = None

    def conclusion(self, last_line: int, has_failed: bool) -> list[Finding]:
        has_failed = has_failed or self._has("exit")
        if self._has_ended_well:  # what came after training, such as its last save, may yet have failed the job
            faults = ("root", "broad", "doubt") if has_failed else ()
            return [each for each in self.standing if each.cause == "diverged" or each.kind in faults]
        is_firm = has_failed or any(
            not each.is_dormant and (each.kind in ("ending", "crash") or each.is_raised or each.cause == "diverged")
            for each in self.standing
        )
        found = [
            each
            for each in self.standing
            if (is_firm and each.kind != "hint")
            or last_line - self._last_said[each.kind, each.cause] <= _REACH.get(each.kind, _LONGEST_REACH)
        ]
        return found if has_failed or not all(each.is_dormant for each in found) else []


def _excerpt(text: str, at: int) -> str:
    """The start of a line, and the words at `at` however far along they are."""
    return text[:400] if at < 300 else f"{text[:120]} ... {text[at - 60 : at + 220]}"


def findings_in(path: Path, has_failed: bool = False) -> list[Finding]:
    """What stands at the end of a log, in its order. `has_failed` is for a log whose job is known to have failed."""
    story, last_line = _Story(), 0
    for chunk in chunks_of(path):
        said = {span: rules().read(chunk.text(span), cues) for span, cues in chunk.holding(rules().cues).items()}
        if story.standing or any(isinstance(each, Symptom) for each in said.values()):  # most of a log is serving
            for span, cues in chunk.holding(rules().serving_cues).items():
                said[span] = said.get(span) or rules().read(chunk.text(span), cues)
        for span in sorted(span for span in said if said[span]):
            meaning, line, text = said[span], chunk.number(span), chunk.text(span)
            if isinstance(meaning, Landmark):
                story.pass_landmark(meaning, line, text)
            elif meaning:
                evidence, speaker = f"{path.name}:{line}: {_excerpt(text, meaning.at)}", rules().speaker(text)
                if meaning.is_update:
                    story.pass_landmark(Landmark("update"), line, "")
                story.add(Finding(meaning.cause, meaning.kind, meaning.is_raised, evidence, line, speaker), text)
        last_line = chunk.last_line
    return story.conclusion(last_line, has_failed)
