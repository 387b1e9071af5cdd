"""`opd estimate --check`: published runs, predicted from their settings and set beside what was measured."""

import math
from pathlib import Path

from opd.shared.cost import cost_usd
from opd.shared.errors import BadInput
from opd.tools.advisor import published
from opd.tools.advisor.calibration import Calibration, shipped
from opd.tools.advisor.case import Case
from opd.tools.advisor.memory import memory_of
from opd.tools.advisor.published import Run, case_for
from opd.tools.advisor.refitting import fits_on
from opd.tools.advisor.result import Check, Checked, Need
from opd.tools.advisor.speeds import sources_for, speeds_of
from opd.tools.advisor.timeline import play, training_s

_SEEDS = 12


def _predicted(run: Run, case: Case, calibration: Calibration) -> Checked:
    checked = Checked(memory=memory_of(case, calibration, None, None).roles)
    if run.trainer.tokens_per_gpu is None:
        checked.memory["trainer"] = Need(reason="Its trainer.tokens_per_gpu is not given.")
    if None in (run.trainer.tokens_per_gpu, run.lag_rule, run.in_flight):
        return checked
    if (sources := sources_for(case, calibration)) and case.policy.model:
        speeds = speeds_of(case, case.policy.model, sources)
        timeline = play(case, speeds, _SEEDS)
        checked.median_update_s = timeline.median_update_s
        checked.cost_usd = cost_usd(training_s(case, speeds, timeline), case.usd_per_hour)
        checked.fitted_on = tuple(dict.fromkeys(sources.engines.runs + sources.trainer.runs))
    return checked


def _figures(run: Run) -> dict[str, float | None]:
    return {
        "median_update_s": run.median_update_s,
        "cost_usd": run.cost_usd,
        "trainer_gib": run.peak_memory_gib.trainer,
    }


def _errors(answer: dict[str, float | None], run: Run) -> dict[str, float]:
    return {name: given / seen - 1 for name, seen in _figures(run).items() if seen and (given := answer.get(name))}


def _beside(checked: Checked, run: Run) -> Checked:
    answer = checked.model_dump(include={"median_update_s", "cost_usd"}) | {
        "trainer_gib": checked.memory["trainer"].gib
    }
    outcome = " ".join(filter(None, (run.outcome.status, run.outcome.role and f"({run.outcome.role})")))
    return checked.model_copy(update={"errors": _errors(answer, run), "outcome": outcome or None})


def check(path: Path) -> Check:
    given, calibration = published.read(path), shipped()
    lengths, cases = calibration.lengths | given.lengths(), []
    for run in given.runs:
        try:
            cases.append((run, case_for(run, lengths)))
        except BadInput as error:
            raise BadInput(f"{path}: run {run.id}: {error}") from None
    return Check(runs={str(run.id): _beside(_predicted(run, case, calibration), run) for run, case in cases})


def _distance(one: Run, other: Run) -> tuple[bool, bool, bool, float]:
    sizes = [(each.placement.paid_gpus, each.in_flight or 1, each.trainer.tokens_per_gpu or 1) for each in (one, other)]
    apart = sum(abs(math.log(mine / theirs)) for mine, theirs in zip(*sizes, strict=True))
    return one.framework != other.framework, one.gpu != other.gpu, one.recipe != other.recipe, apart


def leave_one_out() -> Check:
    """Each shipped run's time, from a fit on all the others. Its memory is from the shipped constants."""
    whole, runs, found = shipped(), published.read(published.FILE).runs, {}
    known = [(run, case_for(run, whole.lengths)) for run in runs]
    for run, case in known:
        rest = {name for fit in whole.fits if run.id in fit.runs for name in fit.runs} - {run.id}
        fits = [fit for fit in whole.fits if run.id not in fit.runs]
        fits += fits_on([each for each in known if each[0].id in rest], whole.model)
        checked = _beside(_predicted(run, case, whole.model_copy(update={"fits": tuple(fits)})), run)
        others = [each for each in runs if each is not run and each.outcome.status != "out_of_memory"]
        checked.copy_errors = _errors(_figures(min(others, key=lambda other: _distance(run, other))), run)
        found[str(run.id)] = checked
    return Check(runs=found)
