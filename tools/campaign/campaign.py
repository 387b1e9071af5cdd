"""`opd run`: checks every member, then has its executor take each through its stages."""

from collections.abc import Sequence

from opd.shared.errors import BadInput, OpdError, RunFailed
from opd.shared.run_folder import RunFolder
from opd.shared.spec.spec import Spec
from opd.tools.campaign import record, run_sets
from opd.tools.campaign.chain import Chain
from opd.tools.campaign.executors import executor_for
from opd.tools.campaign.executors.interface import Executor, Failures, Member
from opd.tools.campaign.forecast import Forecast
from opd.tools.campaign.order import Order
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


def _check(executor: Executor, member: Member, unfinished: int, forecast: Forecast, order: Order | None) -> None:
    """All that stands in its way is said at once."""
    refusals = []
    try:
        executor.check(*member, members=unfinished)
    except BadInput as error:
        refusals.append(str(error))
    try:
        if order:
            forecast.refuse_misfit(order, *member)
    except BadInput as error:
        refusals.append(str(error))
    if refusals:
        raise BadInput("\n".join(refusals))


def run_members(
    members: Sequence[Member],
    allow_change: bool = False,
    detach: bool = False,
    *,
    forecast: Forecast | None = None,
    order: Order | None = None,
) -> None:
    """A member that is refused or fails does not stop the others."""
    failures: Failures = {}
    forecast = forecast or Forecast()
    members = [(forecast.to_run(spec), run) for spec, run in members]
    folder, layout = members[0][1].path.parent, members[0][0].layout
    executor, is_set = executor_for(layout), len(members) > 1
    executor.when_opened = forecast.keep
    earlier = run_sets.members(folder) if is_set else []
    is_under_way = any(Chain.of(run).is_active() for run in {*earlier, *(run for _, run in members)})
    unfinished = sum(not record.is_finished(run) for _, run in members)
    for spec, run in members:
        try:
            if is_under_way:
                _attach(spec, run, is_set)
                continue
            if is_done_as(spec, run):
                say(f"{run.path} is done, so only its report is made again.")
            else:
                _check(executor, (spec, run), unfinished or 1, forecast, order)
                forecast.show(spec, run)
            executor.prepare(spec, run, allow_change)
        except OpdError as error:
            failures[run] = error
    accepted = [(spec, run) for spec, run in members if run not in failures]
    if is_set and accepted:
        if not is_under_way:
            if budget := accepted[0][0].site.max_usd:
                say(f"The budget applies to each of {len(accepted)} runs: up to ${budget * len(accepted):,.2f} in all.")
            run_sets.write_set(folder, [run for _, run in accepted])
        for run, refusal in failures.items():
            say(f"{run.path.name} is left out: {refusal}")
    if accepted:
        failures |= executor.start(accepted, allow_change, detach)
    if is_set and not (detach and layout.place.has_queue):
        run_sets.compare(folder)
    if failures and not is_set:
        raise failures[members[0][1]]
    if failures:
        kind = RunFailed if accepted else BadInput
        raise kind("\n".join(f"{run.path.name}: {error}" for run, error in failures.items()))
