"""The shape of `report.json`."""

from dataclasses import dataclass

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


class Report(BaseModel):
    format_version: int
    opd_bench: str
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
