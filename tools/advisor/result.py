"""What `opd estimate` gives. Unknown is None."""

from typing import Literal

from pydantic import BaseModel

from opd.shared.spec.layout import Role

Verdict = Literal["fits", "unknown", "at risk", "does not fit"]
Standing = Literal["fitted", "extrapolated", "assumed"]
Activity = Literal["start-up", "wait", "train", "sync", "save", "swap", "decode"]


class Basis(BaseModel):
    """What a figure stands on. Its standing is that of its weakest part."""

    standing: Standing
    runs: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


class Figure(BaseModel):
    value: float
    low: float
    high: float
    basis: Basis


class Need(BaseModel):
    """Of one GPU, of the host or of the disk."""

    gib: float | None = None
    verdict: Verdict = "unknown"
    has_gib: float | None = None
    least_gib: float | None = None
    """What it cannot do with less than. `does not fit` rests on this alone."""
    parts: dict[str, float] = {}
    basis: Basis | None = None
    reason: str | None = None
    """For any verdict but `fits`."""


class Memory(BaseModel):
    roles: dict[Role, Need]
    """`teacher` is the one that fares worst, and is absent when every teacher is a URL."""
    teachers: dict[str, Need]
    host: Need
    """Of a trainer's node."""
    disk: Need

    @property
    def misfits(self) -> dict[str, Need]:
        """Those that surely do not fit."""
        every = {str(role): need for role, need in self.roles.items()} | {"host": self.host}
        return {name: need for name, need in every.items() if need.verdict == "does not fit"}


class Part(BaseModel):
    seconds: Figure | None
    usd: Figure | None = None
    ceiling_usd: float | None = None
    """On a hosted service, with every prompt and response at its full length."""


class Stretch(BaseModel):
    role: Role
    activity: Activity
    start_s: float
    end_s: float


class Estimate(BaseModel):
    format_version: Literal[1] = 1
    framework: str
    layout: str
    recipe: str
    median_update_s: float | None = None
    training_s: float | None = None
    cost_usd: float | None = None
    """These two are of training only, as in the case study: from the allocation's start to the last update's end."""
    usd_per_million_tokens: float | None = None
    train_tokens: float | None = None
    dropped_samples: float | None = None
    total_s: float | None = None
    total_usd: float | None = None
    """With the last save, exports and benchmarks."""
    figures: dict[str, Figure] = {}
    """The range and the basis of each time and cost above that is known, under its name."""
    parts: dict[str, Part] = {}
    memory: dict[Role, Need] = {}
    teachers: dict[str, Need] = {}
    host: Need | None = None
    disk: Need | None = None
    bottleneck: str | None = None
    timeline: list[Stretch] = []
    """The first updates of one seed, in seconds from the end of start-up."""
    notes: list[str] = []
    """Why a figure is unknown and how to get it, and what is not counted."""


class Checked(BaseModel):
    median_update_s: float | None = None
    cost_usd: float | None = None
    memory: dict[Role, Need]
    fitted_on: tuple[str, ...] = ()
    errors: dict[str, float] = {}
    """Predicted / measured - 1, of each figure that was measured."""
    copy_errors: dict[str, float] = {}
    """The same for an answer that is copied from the nearest other run."""
    outcome: str | None = None


class Check(BaseModel):
    runs: dict[str, Checked]
