"""The shape of `report.json`."""

from dataclasses import dataclass, field
from typing import Literal

from pydantic import BaseModel

from opd.tools.analysis.schema import Meta, Summary, Target
from opd.tools.analysis.verdict import Finding, Gap


@dataclass(frozen=True)
class Verdict:
    headline: str
    controlled: bool
    findings: list[Finding]


@dataclass(frozen=True)
class Caution:
    kind: str
    text: str


@dataclass(frozen=True)
class Run:
    meta: Meta
    summary: Summary


@dataclass(frozen=True)
class Listed:
    key: str
    label: str
    hardware: str
    site_settings: dict[str, object]
    runs: list[Run]
    name: str = ""
    """What sets it apart, as the pages call it."""
    swept: dict[str, object] = field(default_factory=dict)


@dataclass(frozen=True)
class Race:
    score: float
    entries: dict[str, list[Target]]


@dataclass(frozen=True)
class Spread:
    entry: str
    measure: str
    mean: float
    sd: float
    values: list[int | float]


@dataclass(frozen=True)
class Mapped:
    status: str
    reasons: list[str]
    settings: dict[str, object]


@dataclass(frozen=True)
class Parity:
    field: str
    entries: dict[str, Mapped]


@dataclass(frozen=True)
class Checkpoint:
    run: str
    update: int
    path: str | None
    """Within the run's folder. None where the weights are not there."""


@dataclass(frozen=True)
class Progress:
    """The mean over `tasks`."""

    tasks: list[str]
    measure: str
    """`score` or `reverse_kl`."""
    base: float | None
    student: float
    teacher: float | None
    gap_closed: float | None
    is_clear: bool | None
    """Whether the change from the base is larger than the noise. None where that cannot be tested."""


@dataclass(frozen=True)
class Needed:
    """What would settle it: seeds of each entry, and problems of each task. None where there are enough."""

    seeds: int | None
    problems: int | None


@dataclass(frozen=True)
class Standing:
    entry: str
    state: str
    """`use`, `level`, `dearer`, `slower`, `worse` or `not judged`."""
    quality: float | None
    usd: float | None
    seconds: float | None
    """Both of its training, with start-up."""


@dataclass(frozen=True)
class Answer:
    outcome: Literal["measured", "unmeasured", "use", "either", "none", "cannot tell"]
    """The first two are of a single entry."""
    headline: str
    reasons: list[str]
    setting: list[str]
    use: list[str] = field(default_factory=list)
    """The keys of the entries that are recommended."""
    checkpoint: Checkpoint | None = None
    overall: Progress | None = None
    tasks: list[Progress] = field(default_factory=list)
    needed: Needed | None = None
    quality: str | None = None
    """What the standings' `quality` is, over `quality_tasks`."""
    quality_tasks: list[str] = field(default_factory=list)
    standings: list[Standing] = field(default_factory=list)


@dataclass(frozen=True)
class Foreseen:
    """One figure of a run's kept estimate, beside its measurement."""

    run: str
    figure: str
    basis: str
    estimated: float
    low: float
    high: float
    measured: float


class Report(BaseModel):
    format_version: int
    opd_bench: str
    answer: Answer | None = None
    """None in a report of an earlier version."""
    swept: list[str] = []
    verdict: Verdict
    warnings: list[Caution]
    entries: list[Listed]
    targets: dict[str, Race]
    paired: list[Gap]
    paired_kl: list[Gap] = []
    """The same for the held-out reverse KL, where lower is better."""
    seeds: list[Spread]
    recipe_differences: dict[str, dict[str, object]]
    parity: list[Parity]
    estimates: list[Foreseen] = []
