"""Finds the first cause of a failure, and not the last error. The rules are `causes.yaml`."""

import functools
import gzip
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from opd.shared.errors import BadInput
from opd.shared.files import OF_LOGS, as_text
from opd.shared.runtime.attempts import Attempt

_CHUNK = 4 * 2**20
_LINE = 2_000
_OUTLIVED_LINES = 2_000
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_STRENGTH = ["root", "doubt", "echo", "ending", "error"]


@dataclass(frozen=True)
class Diagnosis:
    cause: str
    evidence: list[str] = field(default_factory=list)
    advice: str = ""

    def __str__(self) -> str:
        return "\n".join([f"Cause: {self.cause}", *(f"  {line}" for line in self.evidence), self.advice])


@dataclass(frozen=True)
class _Finding:
    cause: str
    kind: str
    evidence: str
    line: int


def _pattern(wording: str) -> re.Pattern[str]:
    parts = filter(None, wording.lstrip("^").split("*"))
    anchor = "^" if wording.startswith("^") else ""
    return re.compile(anchor + ".*".join(map(re.escape, parts)), re.IGNORECASE)


class _Rules:
    def __init__(self) -> None:
        rules = yaml.safe_load((Path(__file__).parent / "causes.yaml").read_text("utf-8"))
        self.advice = {cause: rule["advice"] for cause, rule in rules["causes"].items()}
        self.harmless, self.finished = (
            re.compile("|".join(rules[key]), re.IGNORECASE) for key in ("harmless", "finished")
        )
        self.patterns = [
            (cause, kind, _pattern(wording))
            for kind in _STRENGTH
            for cause, rule in rules["causes"].items()
            for wording in rule.get(kind, ())
        ]
        # Plain searches for these pick the few lines that the patterns are tried on.
        wordings = [each for rule in rules["causes"].values() for kind in _STRENGTH for each in rule.get(kind, ())]
        self.cues = {max(wording.lower().lstrip("^").split("*"), key=len).encode() for wording in wordings}

    def classify(self, line: str) -> tuple[str, str] | None:
        if self.harmless.search(line):
            return None
        return next(((cause, kind) for cause, kind, pattern in self.patterns if pattern.search(line)), None)


_rules = functools.cache(_Rules)


def diagnosis_of(cause: str, *evidence: str) -> Diagnosis:
    return Diagnosis(cause, list(evidence), _rules().advice[cause])


def _chunks(path: Path) -> Iterator[bytes]:
    """UTF-8 in pieces that end with a line, where the lines are short enough for that."""
    try:
        with path.open("rb") as raw:
            file = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
            text, carried = as_text(file, "replace", newline="", encodings=OF_LOGS), b""
            while piece := text.read(_CHUNK):
                data = carried + piece.encode()
                end = max(data.rfind(b"\n") + 1, len(data) - _LINE)
                carried = data[end:]
                yield data[:end]
            yield carried
    except (OSError, EOFError, zlib.error) as error:
        raise BadInput(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None


def _cued_lines(chunk: bytes, cues: set[bytes]) -> Iterator[tuple[int, str]]:
    lower, spans = chunk.lower().replace(b"\r", b"\n"), set()
    for cue in cues:
        at = lower.find(cue)
        while at >= 0:
            start = max(lower.rfind(b"\n", max(0, at - _LINE), at) + 1, at - _LINE)
            end = lower.find(b"\n", at, at + _LINE)
            spans.add((start, end := end if end >= 0 else at + _LINE))
            at = lower.find(cue, end)
    for start, end in sorted(spans):
        yield start, _COLOUR.sub("", chunk[start:end].decode(errors="replace")).strip().lstrip("\ufeff")


def _unless_outlived(finding: _Finding | None, line: int) -> _Finding | None:
    return None if finding and finding.kind == "doubt" and line - finding.line > _OUTLIVED_LINES else finding


def _scan(path: Path) -> _Finding | None:
    """The first root cause, or else the first of the strongest kind. What follows Slurm's own ending is ignored."""
    rules, lines_before, tail, is_settled = _rules(), 0, b"", False
    best: _Finding | None = None
    for chunk in _chunks(path):
        number, counted = lines_before + 1, 0
        for start, line in () if is_settled else _cued_lines(chunk, rules.cues):
            if (found := rules.classify(line)) is None:
                continue
            number, counted = number + chunk.count(b"\n", counted, start), start
            best = _unless_outlived(best, number)
            if best is None or _STRENGTH.index(found[1]) < _STRENGTH.index(best.kind):
                best = _Finding(*found, f"{path.name}:{number}: {line[:400]}", number)
            if is_settled := found[1] in ("root", "ending"):
                break
        lines_before, tail = lines_before + chunk.count(b"\n"), (tail + chunk[-_LINE:])[-_LINE:]
    last_line = tail.decode(errors="replace").strip().splitlines()[-1:]
    return None if any(map(rules.finished.search, last_line)) else _unless_outlived(best, lines_before)


def _strongest(paths: list[Path]) -> _Finding | None:
    """Between equally strong findings, the earlier path wins."""
    return min(filter(None, map(_scan, paths)), key=lambda finding: _STRENGTH.index(finding.kind), default=None)


def diagnose_logs(paths: list[Path]) -> Diagnosis:
    best = _strongest(paths)
    return diagnosis_of(best.cause, best.evidence) if best else diagnosis_of("none")


def diagnose_attempt(attempt: Attempt) -> Diagnosis:
    """What the supervisor or Slurm saw at first hand, unless a log shows what led to it."""
    outcome = attempt.outcome
    if outcome and outcome.status != "failed":
        return diagnosis_of(outcome.cause or "none", *filter(None, [outcome.reason]))
    logs = sorted(
        (attempt.path / "logs").glob("*.log"), key=lambda log: (not outcome or log.stem != outcome.process, log)
    )
    if outcome is None:
        return diagnose_logs(logs)
    seen = (outcome.reason or "").splitlines()
    if attempt.stacks.exists():
        seen.append(f"Stack dumps: {attempt.stacks}")
    if outcome.cause is None:
        has_own_words = outcome.process and (outcome.exit_status or 0) >= 0  # after a kill, logs hold only echoes
        believed = _STRENGTH if has_own_words else ["root"]
    else:  # these three are inferred from silence, which a root cause explains better
        believed = {"hang": ["root", "echo"], "nccl_timeout": ["root"], "node_failure": ["root"]}.get(outcome.cause, [])
    if (best := _strongest(logs)) and best.kind in believed:
        return diagnosis_of(best.cause, best.evidence, *seen)
    return diagnosis_of(outcome.cause or "unknown", *seen)
