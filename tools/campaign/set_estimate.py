"""The estimates of a set's members, and their total."""

from collections.abc import Mapping, Sequence
from typing import Literal, Self

from pydantic import BaseModel

from opd.shared.run_folder import RunFolder
from opd.shared.spec.spec import Spec
from opd.tools.advisor.result import Estimate
from opd.tools.campaign.forecast import Forecast, show_costs
from opd.tools.report.formatting import duration, usd
from opd.tools.report.terminal import say


def _total(found: Mapping[str, Estimate | None], key: str) -> float | None:
    values = [getattr(each, key, None) for each in found.values()]
    return None if None in values else sum(filter(None, values))


class SetEstimate(BaseModel):
    format_version: Literal[1] = 1
    members: dict[str, Estimate | None]
    """By the name of each one's folder."""
    cost_usd: float | None
    total_s: float | None
    total_usd: float | None
    """Sums, and None if any member's is unknown. Each member counts the work that they share."""
    total_budget_usd: float | None

    @classmethod
    def of(cls, found: Mapping[str, Estimate | None], total_budget_usd: float | None) -> Self:
        sums = {key: _total(found, key) for key in ("cost_usd", "total_s", "total_usd")}
        return cls.model_validate({"members": found, "total_budget_usd": total_budget_usd, **sums})

    def show(self) -> None:
        show_costs(self.members, "run")
        self.say_total()

    def say_total(self) -> None:
        known = [form(value) for form, value in ((duration, self.total_s), (usd, self.total_usd)) if value is not None]
        if not known:
            say(f"The total of {len(self.members)} runs is unknown. --like RUN may give one.")
            return
        say(f"In all, one after the other: about {' and '.join(known)}, less the work that they share.")
        if self.total_usd and self.total_budget_usd and self.total_usd > self.total_budget_usd:
            say(f"Warning: The total budget of {usd(self.total_budget_usd)} is below that, so later runs may not end.")


def show_set(members: Sequence[tuple[Spec, RunFolder]], forecast: Forecast, total_budget_usd: float | None) -> None:
    SetEstimate.of({run.path.name: forecast.of(spec, run) for spec, run in members}, total_budget_usd).show()
    for spec, run in members:
        forecast.warn(spec, run, f"{spec.framework}: ")
