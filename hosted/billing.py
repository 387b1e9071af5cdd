"""`hosted/billing.json`: what the service really charged, beside our estimate. A missing row is unknown, never $0."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from opd.shared.files import append_log, log_rows

_HOUR_S = 3600
_LONGEST_WINDOW_S = 14 * 86_400


@dataclass(frozen=True)
class Charge:
    session: str | None
    usd: float | None


@dataclass(frozen=True)
class Statement:
    charges: list[Charge]
    complete_until: float | None
    """How far the service has worked out its costs."""


def note_session(run: Path, session: str) -> None:
    append_log(run / "hosted" / "sessions.jsonl", [{"session": session, "opened_at": time.time()}])


def sessions_of(run: Path) -> dict[str, float]:
    return {row["session"]: row["opened_at"] for row in log_rows(run / "hosted" / "sessions.jsonl")}


def windows(start: float, end: float) -> Iterator[tuple[datetime, datetime]]:
    """Whole UTC hours, and at most 14 days at a time, as Tinker requires."""
    first, last = int(start // _HOUR_S) * _HOUR_S, (int(end // _HOUR_S) + 1) * _HOUR_S
    for begin in range(first, last, _LONGEST_WINDOW_S):
        yield datetime.fromtimestamp(begin, UTC), datetime.fromtimestamp(min(last, begin + _LONGEST_WINDOW_S), UTC)


def total(statement: Statement, sessions: Iterable[str], ended_at: float) -> tuple[float | None, bool]:
    """What is billed to these sessions so far, and whether that is all of it."""
    own = set(sessions)
    charges = [each for each in statement.charges if each.session in own]
    priced = [each.usd for each in charges if each.usd is not None]
    is_whole = bool(priced) and len(priced) == len(charges) and (statement.complete_until or 0) >= ended_at
    return (sum(priced) if priced else None), is_whole
