"""`opd run`: checks every member, then takes each through its stages, here or through Slurm."""

from collections.abc import Sequence

from opd.frameworks.registry import adapter_for
from opd.shared.errors import BadInput, OpdError, RunFailed
from opd.shared.files import read_json
from opd.shared.run_folder import RunFolder
from opd.shared.runtime.diagnosis import diagnose_attempt
from opd.shared.runtime.lock import Lock, locked
from opd.shared.spec.spec import Spec
from opd.tools.campaign import preflight, sets, stages, status, steering
from opd.tools.campaign.assets import adopt_folders, check_prompts
from opd.tools.campaign.chain import Chain
from opd.tools.campaign.opening import changes, store_spec
from opd.tools.campaign.resources import cost_ceiling
from opd.tools.campaign.snapshot import take_snapshot
from opd.tools.report.summary import print_summary
from opd.tools.report.terminal import say

Member = tuple[Spec, RunFolder]


def _open(spec: Spec, run: RunFolder, lock: Lock, allow_change: bool) -> stages.Campaign:
    adapter = adapter_for(spec.framework)
    store_spec(run, spec, adapter, allow_change)
    campaign = stages.Campaign(spec, run, adapter, lock, take_snapshot(run).name)
    stages.data(campaign)
    adopt_folders(run, spec)
    return campaign


def _check(spec: Spec, run: RunFolder, members: int) -> None:
    if spec.layout.hosted:  # it has checks of its own
        return
    plan = preflight.check(spec, run, members)
    say(f"{spec.framework} on {spec.layout.name}, recipe {spec.recipe.name}, in {run.path}")
    for deviation in plan.deviations:
        say(f"Deviation in {deviation.field}: {deviation.reason}")
    if spec.layout.gpu:
        say(cost_ceiling(spec, run))


def _run_here(spec: Spec, run: RunFolder, allow_change: bool) -> None:
    if spec.layout.hosted:
        from opd.tools.campaign import hosted

        return hosted.run_hosted(spec, run, allow_change)
    with locked(run.path) as lock:
        campaign, earlier = _open(spec, run, lock, allow_change), run.attempts()
        try:
            for stage in stages.STAGES.values():
                stage(campaign)
        except KeyboardInterrupt:
            say("Stopped. The same command resumes.")
            raise
        except RunFailed as error:
            found = [diagnose_attempt(attempt) for attempt in run.attempts()[len(earlier) :][-1:]]
            raise RunFailed("\n".join([str(error), *(str(each) for each in found if each.cause != "none")])) from None


def _attach(spec: Spec, run: RunFolder, is_set: bool) -> None:
    """Nothing is changed or queued while a run, or any member of its set, has jobs."""
    if is_set and not sets.siblings(run):
        raise BadInput("Its set is under way without it. Give the command again once that has ended.")
    if found := changes(run.read_spec(), spec):
        listing = "".join(f"  {change}\n" for change in found)
        raise BadInput(f"{run.path} has jobs in Slurm, with other settings:\n{listing}Stop them with `opd cancel`.")
    say(f"{run.path} was submitted already, and keeps the site and budget that it had then.")


def _prepare_for_slurm(spec: Spec, run: RunFolder, allow_change: bool) -> None:
    with locked(run.path) as lock:
        _open(spec, run, lock, allow_change)
    check_prompts(run, spec)
    steering.rearm(run)


def _follow_slurm(runs: list[RunFolder], detach: bool) -> dict[RunFolder, OpdError]:
    where = runs[0].path.parent if len(runs) > 1 else runs[0].path
    steering.advance(str(next((run for run in runs if Chain.of(run).state == "running"), runs[0]).path))
    hint = f"The jobs go on without this command. Use `opd status`, `opd logs` or `opd cancel` on {where}"
    chains = {run: Chain.of(run) for run in runs}
    troubles = {
        run: f"{chain.message}\nJob {chain.jobs[-1].id} is queued, but nothing follows it. Give the command again."
        for run, chain in chains.items()
        if chain.state == "running" and chain.jobs and chain.steering_job is None and chain.message
    }
    say("\n".join(troubles.values()) or hint)
    if detach:
        troubles |= {run: chain.message for run, chain in chains.items() if chain.state == "failed"}
        return {run: RunFailed(message) for run, message in troubles.items()}
    try:
        found = dict(zip(runs, status.follow(runs), strict=True))
    except KeyboardInterrupt:
        say(hint)
        raise
    for run in (run for run in runs if found[run].state == "done"):
        print_summary(read_json(run.case_study), run)
    return {run: RunFailed(str(each)) for run, each in found.items() if each.state != "done"}


def run_members(members: Sequence[Member], allow_change: bool = False, detach: bool = False) -> None:
    """A member that is refused or fails does not stop the others."""
    failures: dict[RunFolder, OpdError] = {}
    folder, is_local = members[0][1].path.parent, members[0][0].layout.is_local
    is_set = len(members) > 1
    is_under_way = any(
        Chain.of(run).is_active() for run in {*sets.members(folder) * is_set, *(run for _, run in members)}
    )
    for spec, run in members:
        try:
            if is_under_way:
                _attach(spec, run, is_set)
                continue
            _check(spec, run, members=sum(not each.case_study.exists() for _, each in members) or 1)
            if not is_local:
                _prepare_for_slurm(spec, run, allow_change)
        except OpdError as error:
            failures[run] = error
    accepted = [(spec, run) for spec, run in members if run not in failures]
    if is_set and accepted:
        if not is_under_way:
            if budget := accepted[0][0].site.max_usd:
                say(f"The budget applies to each of {len(accepted)} runs: up to ${budget * len(accepted):,.2f} in all.")
            sets.write_set(folder, [run for _, run in accepted])
        for run, refusal in failures.items():
            say(f"{run.path.name} is left out: {refusal}")
    if is_local:
        for spec, run in accepted:
            try:
                _run_here(spec, run, allow_change)
            except OpdError as error:
                failures[run] = error
    elif accepted:
        failures |= _follow_slurm([run for _, run in accepted], detach)
    if is_set and (is_local or not detach):
        sets.compare(folder)
    if failures and not is_set:
        raise failures[members[0][1]]
    if failures:
        kind = RunFailed if accepted else BadInput
        raise kind("\n".join(f"{run.path.name}: {error}" for run, error in failures.items()))
