"""`sittings.json`: the time that each start of a benchmark took, and what that cost."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from opd.shared.cost import cost_usd
from opd.shared.files import write_json
from opd.shared.stored import read_stored
from opd.shared.summaries import FORMAT_VERSION, KlSummary, Summary, TaskSummary
from opd.tools.analysis.formulas import total

_SAVE_EVERY_S = 5


@dataclass(frozen=True)
class Hardware:
    engine: str | None = None
    gpus: int | None = None
    usd_per_hour: float | None = None
    """Of all the GPUs."""
    startup_s: float = 0
    """Paid for before the first request."""


@dataclass(frozen=True)
class _Sitting(Hardware):
    generating_s: float = 0
    tokens: dict[str, int] = field(default_factory=dict)
    teacher_s: float = 0


@dataclass
class _Stored:
    sittings: list[_Sitting]


def _sittings(folder: Path) -> list[_Sitting]:
    path = folder / "sittings.json"
    mend = "Delete it: the benchmark's speed and cost then leave out its earlier sittings."
    return read_stored(path, _Stored, mend).sittings if path.exists() else []


@dataclass
class Paid:
    """A model's part of a machine that several share, in seconds of all the GPUs."""

    startup_s: float = 0
    working_s: float = 0


class Meter:
    """It saves as it goes, so a benchmark that is killed still owns up to its time."""

    def __init__(self, folder: Path, hardware: Hardware, is_teacher: bool = False, paid: Paid | None = None) -> None:
        """Without `paid`, which its owner keeps up to date, all the GPUs are this benchmark's."""
        self.is_teacher, self.paid = is_teacher, paid
        self.folder, self.hardware, self.earlier = folder, hardware, _sittings(folder)
        self.tokens: dict[str, int] = {}
        self.began = time.monotonic()
        self.save()

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self.began

    def tick(self) -> None:
        if time.monotonic() - self.saved > _SAVE_EVERY_S:
            self.save()

    def save(self) -> None:
        self.saved = time.monotonic()
        paid = self.paid or Paid(self.hardware.startup_s, self.elapsed_s)
        hardware = replace(self.hardware, startup_s=paid.startup_s)
        generating_s, teacher_s = (0.0, paid.working_s) if self.is_teacher else (paid.working_s, 0.0)
        sittings, at = _sittings(self.folder), len(self.earlier)  # two teachers may be scoring one benchmark
        sittings[at : at + 1] = [
            _Sitting(**vars(hardware), generating_s=generating_s, tokens=self.tokens, teacher_s=teacher_s)
        ]
        write_json(self.folder / "sittings.json", {"format_version": FORMAT_VERSION, "sittings": sittings})


def add_speed_and_cost(folder: Path, tasks: Mapping[str, TaskSummary | KlSummary]) -> Summary:
    """Fill in each task's share, and return the totals. The tasks ran together, so they share the cost by tokens."""
    sittings = _sittings(folder)
    seconds = sum(each.generating_s for each in sittings)
    cost = total(cost_usd(each.startup_s + each.generating_s + each.teacher_s, each.usd_per_hour) for each in sittings)
    rate = None
    if seconds and (tokens := total(scores["generated_tokens"] for scores in tasks.values())):
        for task, scores in tasks.items():
            # The meter's own count: after a kill, the last seconds' tokens are in the responses but their time is lost.
            scores["tokens_per_s"] = sum(each.tokens.get(task, 0) for each in sittings) / seconds
            scores["cost_usd"] = None if cost is None else cost * (scores["generated_tokens"] or 0) / tokens
        rate = sum(scores["tokens_per_s"] or 0.0 for scores in tasks.values())
    return {
        "engines": sorted({each.engine for each in sittings if each.engine}),
        "startup_s": sum(each.startup_s for each in sittings),
        "generating_s": seconds,
        "teacher_s": sum(each.teacher_s for each in sittings),
        "tokens_per_s": rate,
        "cost_usd": cost,
    }
