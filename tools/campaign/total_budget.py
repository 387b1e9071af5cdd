"""`--total-budget`. Members run one at a time, so each is given as its own budget what the others have left."""

import contextlib
import math
from pathlib import Path

from opd.hosted.ledger import read_books
from opd.hosted.prices import rates_for
from opd.shared.cost import cost_usd, spent_usd
from opd.shared.errors import BadInput, RunFailed
from opd.shared.run_folder import RunFolder
from opd.shared.sets import RunSet
from opd.shared.spec.spec import Spec
from opd.tools.campaign import record, run_sets
from opd.tools.campaign.stored_spec import is_done_as

_MOST_USD = 10**8
_NOTHING_USD = 1e-9  # a site's budget must be above zero
_LEAST_TRAINING_S = 120  # the watchdog would stop a launch with less at once


def amount(given: float | str | None) -> float | None:
    if given is None:
        return None
    with contextlib.suppress(ValueError):
        if 0 < (usd := float(str(given).strip().removeprefix("$"))) <= _MOST_USD:
            return usd
    raise BadInput(f"--total-budget {given}: give dollars above 0 and up to {_MOST_USD}, such as 400 or 12.50.")


def _with_budget(spec: Spec, usd: float) -> Spec:
    least = min(spec.site.max_usd or math.inf, max(usd, _NOTHING_USD))
    return spec.model_copy(update={"site": spec.site.model_copy(update={"max_usd": least})})


def under(spec: Spec, total_usd: float) -> Spec:
    """The spec as it is checked, before anything is known to be spent."""
    if spec.layout.hosted:
        rates_for(spec)
    elif spec.usd_per_hour is None:
        gpu = spec.layout.gpu
        mend = f"site.gpus.{gpu}.usd_per_hour=USD" if gpu else "layout.gpu=NAME, a GPU with a usd_per_hour in the site"
        raise BadInput(f"--total-budget cannot be kept without a price. Add --set {mend}.")
    return _with_budget(spec, total_usd)


def _spent_by(run: RunFolder) -> float:
    spec = run.read_spec()
    if spec.layout.hosted:
        return read_books(run.path).usd
    if not record.has_begun(run):
        return 0.0
    if (spent := spent_usd(run, spec)) is None or not record.is_spend_known(spec, run):
        raise BadInput(f"--total-budget cannot be kept, since what {run.path} cost is unknown. Move it out of the set.")
    return spent


def spent_in(folder: Path, but: RunFolder | None = None) -> float:
    """By every run in the set's folder, whether or not the latest command named it."""
    return sum(_spent_by(run) for run in run_sets.all_in(folder) if run != but)


def capped(spec: Spec, run: RunFolder) -> Spec:
    total = RunSet.of(run.path.parent).total_budget_usd
    if total is None or record.needs_only_report(run):
        return spec
    return _with_budget(spec, total - spent_in(run.path.parent, but=run))


def standing(run: RunFolder) -> str:
    """For a member that money has stopped. Empty without a total budget."""
    if (total := RunSet.of(run.path.parent).total_budget_usd) is None:
        return ""
    return f"The set has spent ${spent_in(run.path.parent):,.2f} of its --total-budget of ${total:,.2f}."


def to_start(spec: Spec, run: RunFolder) -> Spec:
    """Where no queue stands between the stages, a member is not begun on what would buy no update.

    A finished member is capped too: under a changed recipe it has work again.
    """
    total = RunSet.of(run.path.parent).total_budget_usd
    if total is None:
        return spec
    is_trained = run.spec_path.exists() and record.is_trained(spec, run)
    least = 0.0 if is_trained else cost_usd(_LEAST_TRAINING_S, spec.usd_per_hour) or 0.0
    if total - spent_in(run.path.parent) <= least and not is_done_as(spec, run):
        raise RunFailed(f"The budget is used up. {standing(run)} Raise that to go on.")
    return _with_budget(spec, total - spent_in(run.path.parent, but=run))
