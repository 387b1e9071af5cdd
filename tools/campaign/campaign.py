"""`opd run`: checks every member, then has its executor take each through its stages."""

import contextlib
from collections.abc import Sequence

from opd.shared.errors import BadInput, OpdError, RunFailed
from opd.shared.run_folder import RunFolder
from opd.shared.runtime.lock import locked
from opd.shared.sets import RunSet
from opd.shared.spec.spec import Spec
from opd.tools.campaign import record, run_sets, total_budget
from opd.tools.campaign.chain import Chain
from opd.tools.campaign.executors import executor_for
from opd.tools.campaign.executors.interface import Executor, Failures, Member
from opd.tools.campaign.forecast import Forecast
from opd.tools.campaign.lineup import Lineup
from opd.tools.campaign.set_estimate import show_set
from opd.tools.campaign.stored_spec import changes, is_done_as
from opd.tools.report.terminal import say


def _attach(spec: Spec, run: RunFolder, is_set: bool) -> None:
    """Nothing is changed or queued while a run, or any member of its set, has jobs."""
    if is_set and not run_sets.siblings(run):
        raise BadInput("Its set is under way without it. Give the command again once that has ended.")
    if found := changes(run.read_spec(), spec):
        listing = "".join(f"  {change}\n" for change in found)
        raise BadInput(f"{run.path} has jobs in Slurm, with other settings:\n{listing}Stop them with `opd cancel`.")
    say(f"{run.path} was submitted already, and keeps the site and budget that it had then.")


def _check(executor: Executor, member: Member, unfinished: int, forecast: Forecast, lineup: Lineup) -> None:
    """All that stands in its way is said at once."""
    spec, run = member
    if is_done_as(spec, run):
        say(f"{run.path} is done, so only its report is made again.")
        return
    refusals = []
    try:
        executor.check(spec, run, members=unfinished or 1)
    except BadInput as error:
        refusals.append(str(error))
    try:
        if run in lineup.orders:
            forecast.refuse_misfit(lineup.orders[run], spec, run)
    except BadInput as error:
        refusals.append(str(error))
    if refusals:
        raise BadInput("\n".join(refusals))
    if not lineup.run_set:
        forecast.show(spec, run)


def _open_set(lineup: Lineup, run_set: RunSet, accepted: Sequence[Member], forecast: Forecast) -> None:
    budgets = [spec.site.max_usd for spec, _ in accepted if spec.site.max_usd]
    if run_set.total_budget_usd:
        spent = total_budget.spent_in(lineup.folder)
        say(f"The set stops at ${run_set.total_budget_usd:,.2f} (--total-budget), of which ${spent:,.2f} is spent.")
    elif budgets:
        say(f"The budget applies to each of {len(accepted)} runs: up to ${sum(budgets):,.2f} in all.")
    if not all(record.is_finished(run) for _, run in accepted):
        show_set(accepted, forecast, run_set.total_budget_usd)
    run_sets.write_set(lineup.folder, [run for _, run in accepted], run_set)


def _run(lineup: Lineup, forecast: Forecast, allow_change: bool, detach: bool) -> None:
    failures: Failures = {}
    members = [(forecast.to_run(spec), run) for spec, run in lineup.members]
    folder, run_set, layout = lineup.folder, lineup.run_set, members[0][0].layout
    executor = executor_for(layout)
    executor.when_opened = forecast.keep
    earlier = run_sets.members(folder) if run_set else []
    is_under_way = any(Chain.of(run).is_active() for run in {*earlier, *(run for _, run in members)})
    unfinished = sum(not record.is_finished(run) for _, run in members)
    for spec, run in members:
        try:
            if is_under_way:
                _attach(spec, run, run_set is not None)
                continue
            _check(executor, (spec, run), unfinished, forecast, lineup)
            if run_set and not run_sets.is_set(folder):
                RunSet().save(folder)  # members that are prepared now share their data
            executor.prepare(spec, run, allow_change)
        except OpdError as error:
            failures[run] = error
    accepted = [(spec, run) for spec, run in members if run not in failures]
    if run_set and accepted:
        if not is_under_way:
            _open_set(lineup, run_set, accepted, forecast)
        for run, refusal in failures.items():
            say(f"{run.path.name} is left out: {refusal}")
    if accepted:
        failures |= executor.start(accepted, allow_change, detach)
    if run_set and not (detach and layout.place.has_queue):
        run_sets.compare(folder)
    if failures and not run_set:
        raise failures[members[0][1]]
    if failures:
        kind = RunFailed if accepted else BadInput
        raise kind("\n".join(f"{run.path.name}: {error}" for run, error in failures.items()))


def run_lineup(lineup: Lineup, forecast: Forecast, allow_change: bool, detach: bool) -> None:
    """A member that is refused or fails does not stop the others."""
    with contextlib.ExitStack() as stack:
        if lineup.total_budget_usd and not lineup.members[0][0].layout.place.has_queue:
            stack.enter_context(locked(lineup.folder / ".budget"))  # a second command would spend the same money
        _run(lineup, forecast, allow_change, detach)


def run_members(members: Sequence[Member], allow_change: bool = False, detach: bool = False) -> None:
    run_lineup(Lineup(list(members), {}, RunSet() if len(members) > 1 else None), Forecast(), allow_change, detach)
