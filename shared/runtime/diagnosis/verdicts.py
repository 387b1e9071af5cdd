"""The diagnosis of logs or of an attempt: one cause, its evidence and its advice."""

import signal
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from opd.shared.runtime.attempts import Attempt, Outcome
from opd.shared.runtime.diagnosis.findings import Finding, strongest
from opd.shared.runtime.diagnosis.rules import KINDS, rules
from opd.shared.runtime.diagnosis.weighing import findings_in

_FAULTS = ("root", "broad")
_INFERRED_FROM_SILENCE = {"hang": (*_FAULTS, "echo"), "nccl_timeout": _FAULTS, "node_failure": ("root",)}
"""Causes that the supervisor infers, and the kinds of line that explain the silence better."""
_KILLED = (-signal.SIGKILL, 128 + signal.SIGKILL)


@dataclass(frozen=True)
class Diagnosis:
    cause: str
    evidence: list[str] = field(default_factory=list)
    advice: str = ""

    def __str__(self) -> str:
        return "\n".join([f"Cause: {self.cause}", *(f"  {line}" for line in self.evidence), self.advice])


def diagnosis_of(cause: str, *evidence: str) -> Diagnosis:
    return Diagnosis(cause, list(evidence), rules().advice[cause])


def _findings(paths: Sequence[Path], has_failed: bool) -> list[Finding]:
    return [finding for path in paths for finding in findings_in(path, has_failed)]


def diagnose_logs(paths: list[Path]) -> Diagnosis:
    """Between equally strong findings, the earlier path wins."""
    best = strongest(_findings(paths, has_failed=False))
    return diagnosis_of(best.cause, best.evidence) if best else diagnosis_of("none")


def diagnose_failure(reason: str, paths: Sequence[Path] = ()) -> Diagnosis:
    """For work that is known to have failed, from what was said of it and from its logs. It is never `none`."""
    best = strongest(_findings([path for path in paths if path.exists()], has_failed=True))
    if best and best.cause != "unknown":
        return diagnosis_of(best.cause, best.evidence, *reason.splitlines())
    if cause := rules().cause_in(reason):
        return diagnosis_of(cause, *reason.splitlines())
    return diagnosis_of("unknown", *([best.evidence] if best else []), *reason.splitlines())


def _first_hand(outcome: Outcome) -> str | None:
    """An outcome that names no class may still give one in its words."""
    if outcome.cause in rules().advice and outcome.cause != "none":
        return outcome.cause
    if outcome.exit_status in _KILLED:
        return "killed"
    return rules().cause_in(outcome.reason or "")


def _believed(outcome: Outcome, cause: str | None) -> Sequence[str]:
    """The kinds of line that know better than the supervisor."""
    if cause == "killed" or outcome.exit_status == -signal.SIGTERM:  # the other logs hold only echoes
        return ("root",)
    if cause and (outcome.cause or outcome.by_watchdog):
        return _INFERRED_FROM_SILENCE.get(cause, ())
    return KINDS if outcome.process else ("root",)


def diagnose_attempt(attempt: Attempt) -> Diagnosis:
    """What the supervisor or Slurm saw at first hand, unless a log shows what led to it."""
    outcome = attempt.outcome
    logs = sorted(
        (attempt.path / "logs").glob("*.log"), key=lambda log: (not outcome or log.stem != outcome.process, log)
    )
    if outcome is None:
        return diagnose_logs(logs)
    cause, seen = _first_hand(outcome), (outcome.reason or "").splitlines()
    if outcome.status != "failed":
        is_named = cause == "budget" or outcome.cause
        return diagnosis_of(cause if cause and is_named else "none", *filter(None, [outcome.reason]))
    if attempt.stacks.exists():
        seen.append(f"Stack dumps: {attempt.stacks}")
    believed = _believed(outcome, cause)
    found = _findings(logs, has_failed=True) if believed else []
    best = strongest([each for each in found if each.kind in believed and not (cause and each.is_dormant)])
    if best and not (best.cause == "unknown" and cause):
        return diagnosis_of(best.cause, best.evidence, *seen)
    return diagnosis_of(cause or "unknown", *seen)
