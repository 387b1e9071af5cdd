"""Lines that may be the cause of a failure, and the choice among them."""

from dataclasses import dataclass

from opd.shared.runtime.diagnosis.rules import KINDS

_IN_TURN = ("echo", "crash")  # whichever comes first brought about the other


@dataclass(frozen=True)
class Finding:
    cause: str
    kind: str
    is_raised: bool
    evidence: str
    line: int
    speaker: str
    is_dormant: bool = False
    """A server went on after it, so it counts only if something else fails soon."""


def strongest(findings: list[Finding]) -> Finding | None:
    """Of equally strong findings the first wins, so give them in order."""
    for kinds in (("root",), ("broad", "doubt")):
        if found := [each for each in findings if each.kind in kinds and not each.is_dormant]:
            return found[0]
    present = {each.kind for each in findings if not each.is_dormant}
    if "ending" in present and "echo" not in present:
        return next(each for each in findings if each.kind == "ending")
    if found := [each for each in findings if each.is_dormant] or [each for each in findings if each.kind in _IN_TURN]:
        return found[0]
    return min(findings, key=lambda each: KINDS.index(each.kind), default=None)
