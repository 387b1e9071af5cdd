"""A resumed run whose first updates were trained with another loss, as after an upgrade."""

from opd.shared.parity import MEASURED
from opd.shared.plan import Deviation, Plan
from opd.shared.run_folder import RunFolder
from opd.shared.spec.spec import differences


def _loss(plan: Plan) -> dict[str, object]:
    settings = plan.model_dump(mode="json")["settings"]
    return {each["key"]: each["value"] for each in settings if each["field"] == "loss" and each["key"] != MEASURED}


def with_earlier_loss(plan: Plan, run: RunFolder, finished: int) -> Plan:
    """Reports read only the latest plan, so it must say what the kept updates were trained with."""
    for attempt in reversed(run.attempts("train")):
        if attempt.start.resumed_after >= finished or not (attempt.path / "plan.json").exists():  # it left no update
            continue
        before = _loss(attempt.plan)
        if before and (found := list(differences(before, _loss(plan)))):
            reason = f"The loss's settings changed after update {finished}: {'; '.join(map(str, found))}."
            return plan.model_copy(update={"deviations": [*plan.deviations, Deviation(field="loss", reason=reason)]})
        finished = attempt.start.resumed_after
    return plan
