"""What a place to run must do. The defaults are for one where the stages start processes of our own."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from opd.frameworks.registry import adapter_for
from opd.shared.cost import spent_usd
from opd.shared.errors import BadInput, OpdError
from opd.shared.plan import Plan
from opd.shared.run_folder import RunFolder
from opd.shared.runtime.lock import Lock
from opd.shared.spec.spec import Spec
from opd.tools.campaign import record, smoke, starting
from opd.tools.campaign.assets import adopt_folders
from opd.tools.campaign.checks import preflight
from opd.tools.campaign.executors import planning
from opd.tools.campaign.executors.progress import Status, watch
from opd.tools.campaign.executors.resources import cost_ceiling
from opd.tools.campaign.failure import cause_of, with_cause
from opd.tools.campaign.snapshot import take_snapshot
from opd.tools.campaign.stages import fetching
from opd.tools.campaign.stages.stage import Campaign
from opd.tools.campaign.stored_spec import store_spec
from opd.tools.report.terminal import say

Member = tuple[Spec, RunFolder]
Failures = dict[RunFolder, OpdError]


class Executor(ABC):
    needs_site = False
    takes_local_recipe = False
    """Whether an adapter's `local_recipe` takes the place of `mini`."""

    def __init__(self) -> None:
        self.when_opened: Callable[[Spec, RunFolder], None] = lambda spec, run: None
        """Called under the run's lock, once its folder has taken the spec."""

    def for_smoke(self, spec: Spec) -> Spec:
        layout = spec.layout.model_copy(update={"save_optimizer": True})  # its resume needs the optimizer
        return spec.model_copy(update={"recipe": smoke.with_resume(spec.recipe), "layout": layout})

    def plan(self, spec: Spec, run: RunFolder) -> Plan:
        """Write the plan for review, and say what it would cost. Nothing is started."""
        return planning.show_plan(spec, run)

    def findings(self, spec: Spec, run: RunFolder, plan: Plan | None) -> Iterator[str]:
        """What stands in the way here, beyond what would anywhere."""
        yield from ()

    def check(self, spec: Spec, run: RunFolder, members: int) -> None:
        """Raise all that stands in the way, or say what will run. `members` share the run's disk."""
        plan = preflight.checked_plan(spec, run, members, self.findings)
        say(f"{spec.framework} on {spec.layout.name}, recipe {spec.recipe.name}, in {run.path}")
        planning.say_deviations(plan)
        if spec.layout.gpu:
            say(cost_ceiling(spec, run))

    def prepare(self, spec: Spec, run: RunFolder, allow_change: bool) -> None:  # noqa: B027 (most need nothing)
        """What each member of a set needs before the first one starts."""

    @abstractmethod
    def start(self, members: Sequence[Member], allow_change: bool, detach: bool) -> Failures:
        """Take each member through its stages. With `detach`, return as soon as they go on by themselves."""

    def follow(self, runs: list[RunFolder]) -> list[Status]:
        return watch(runs, self.status)

    @abstractmethod
    def state(self, run: RunFolder, spec: Spec) -> tuple[str, str | None, str]:
        """The `state`, `stage` and `note` of its status."""

    def status(self, run: RunFolder) -> Status:
        spec = run.read_spec()
        if run.attempts("import"):
            raise BadInput(f"{run.path} was imported, so it has no status. Use `opd case-study`.")
        state, stage, note = self.state(run, spec)
        cause = None
        if state in ("failed", "stopped", "done") and (found := cause_of(run, is_live=False)).cause != "none":
            cause, note = found.cause, with_cause(note, found)
        attempt = next(reversed(run.attempts("train")), None)
        updates = adapter_for(spec.framework).updates(attempt.path) if attempt else []
        done = updates[-1].update if updates else attempt.start.resumed_after if attempt else 0
        done = spec.recipe.updates if state == "done" else max(done, record.trained(spec, run))
        is_training = (stage, state) == ("train", "running")
        eta_s = starting.left_s(updates, spec.recipe.updates - done) if is_training else None
        is_starting = is_training and not (updates or spec.layout.hosted)
        doing = (
            starting.start_up(run, adapter_for(spec.framework), attempt)
            if is_starting and attempt and not attempt.is_over
            else None
        )
        spent = self.spend(run, spec, is_running=state == "running")
        return Status(run.path.name, state, stage, done, spec.recipe.updates, eta_s, spent, note, cause, doing)

    def spend(self, run: RunFolder, spec: Spec, is_running: bool) -> float | None:
        return spent_usd(run, spec, is_running=is_running) if record.is_spend_known(spec, run) else None

    @abstractmethod
    def cancel(self, runs: list[RunFolder], asked: Path) -> None:
        """Stop the runs and all that would follow them, and say so. `asked` is the folder that the user named."""


def opened(spec: Spec, run: RunFolder, lock: Lock, allow_change: bool) -> Campaign:
    adapter = adapter_for(spec.framework)
    store_spec(run, spec, adapter, allow_change)
    campaign = Campaign(spec, run, adapter, lock, take_snapshot(run).name)
    if not record.needs_only_report(run):
        record.keep(run, has_finished=False)
        fetching.data(campaign)
        adopt_folders(run, spec)
    return campaign
