"""`opd run` on a hosted service. Everything that can be refused is refused before anything is created there."""

import functools
import os
from collections.abc import Callable
from pathlib import Path

from opd.hosted.access import access_to
from opd.hosted.adapter import HostedAdapter
from opd.hosted.billing import note_session
from opd.hosted.calls import Calls
from opd.hosted.checkpoints import STUDENT, Checkpoints
from opd.hosted.ledger import Ledger
from opd.hosted.prices import Rates, model_id, rates_for, usd_per_hour
from opd.hosted.prompts import Prompts, tokenizer_of
from opd.hosted.resources import Resources
from opd.hosted.service import Context
from opd.hosted.session import opened
from opd.hosted.student import lora_identity
from opd.shared.cost import cost_usd
from opd.shared.errors import BadInput
from opd.shared.models.tokens import load_tokenizer
from opd.shared.plan import Plan
from opd.shared.run_folder import RunFolder
from opd.shared.runtime.lock import locked
from opd.shared.spec.spec import Spec
from opd.tools.campaign import record, run_sets, smoke
from opd.tools.campaign.checks import chat_template
from opd.tools.campaign.executors.hosted.control import cancel_hosted, release_leftovers, spent_usd, stopping_gently
from opd.tools.campaign.executors.hosted.preview import planned, show_deviations, show_estimate, show_hosted_plan
from opd.tools.campaign.executors.hosted.sharing import borrow_teachers
from opd.tools.campaign.executors.hosted.stages import Stages
from opd.tools.campaign.executors.local import Local, recorded, resumable
from opd.tools.campaign.snapshot import take_snapshot
from opd.tools.campaign.stages import fetching, reporting
from opd.tools.campaign.stages.stage import Campaign
from opd.tools.campaign.stored_spec import store_spec
from opd.tools.report.terminal import say


def _prompts(campaign: Campaign) -> Prompts:
    recipe = campaign.spec.recipe
    if recipe.is_miniature:
        fetching.assets(campaign)
        return Prompts(recipe, load_tokenizer(campaign.models["base"]))
    tokenizer = tokenizer_of(recipe.student)
    if warnings := chat_template.warnings(recipe, tokenizer, campaign.run.data):
        say(warnings)
    return Prompts(recipe, tokenizer)


def _work(adapter: HostedAdapter, left: Stages, rates: Rates, budget_usd: float) -> None:
    spec, run = left.campaign.spec, left.campaign.run
    site, prompts = spec.site.hosted, _prompts(left.campaign)
    left.check(prompts)
    ledger = Ledger(run.path, rates, budget_usd, site.shutdown_margin)
    expected = show_estimate(spec, rates, run)
    say(f"Budget: ${budget_usd:,.2f}, of which ${ledger.spent_usd:,.2f} is spent.")
    if expected > budget_usd:
        say("That is less than the estimate. If it runs out, the run saves its state and stops.")
    # GPUs that could only be released are not started.
    ledger.require(cost_usd(2 * site.shutdown_margin, usd_per_hour(spec, rates)) or 0.0)
    access = access_to(spec.framework, site)
    calls, note = Calls(access, site.stall_timeout, say), functools.partial(note_session, run.path)
    context = Context(spec, run.path, model_id(spec), access, rates, calls, prompts.tokenizer, note)
    with stopping_gently(calls), opened(context, adapter.service(spec), ledger, prompts) as session:
        left.run(session)


def _checked(spec: Spec, run: RunFolder) -> tuple[HostedAdapter, Plan, Rates, float]:
    adapter, plan = planned(spec, run)
    adapter.check_installed(spec)
    rates, budget_usd = rates_for(spec), spec.site.max_usd
    if budget_usd is None:
        show_estimate(spec, rates, run)
        raise BadInput("A hosted run needs a budget. Give --budget USD, or set max_usd in the site file.")
    access_to(spec.framework, spec.site.hosted)
    return adapter, plan, rates, budget_usd


def run_hosted(
    spec: Spec, run: RunFolder, allow_change: bool = False, when_opened: Callable[[Spec, RunFolder], None] | None = None
) -> None:
    os.environ["TINKER_TELEMETRY"] = "0"  # for both SDKs, whose reports would carry our errors and stack traces
    adapter, plan, rates, budget_usd = _checked(spec, run)

    with locked(run.path) as lock:
        Resources(run.path).settle()
        release_leftovers(run, spec.site.hosted.shutdown_margin / 2)
        if (saved := Checkpoints(run.path).latest(STUDENT)) and saved.made_by != lora_identity(spec):
            raise BadInput(f"{run.path} holds {saved.made_by}, not {lora_identity(spec)}. Choose another --out.")
        store_spec(run, spec, adapter, allow_change)
        run.write_plan(plan)
        if when_opened:
            when_opened(spec, run)
        show_deviations(spec, plan)
        say(f"Run folder: {run.path}")
        campaign = Campaign(spec, run, adapter, lock, take_snapshot(run).name)
        with resumable(), recorded(run):
            fetching.data(campaign)
            if not record.needs_only_report(run):
                borrow_teachers(run, spec)
                run_sets.borrow_benchmarks(run, spec)
            left = Stages(campaign, plan)
            for teacher in (each for each in left.teachers if each.traces_changed and not allow_change):
                raise BadInput(
                    f"{teacher.name} was trained on other traces or settings than hosted.teachers.{teacher.task}.sft "
                    "has now. Choose another --out, or train it anew with --allow-recipe-change."
                )
            is_done = record.needs_only_report(run) and not any(each.traces_changed for each in left.teachers)
            if not (is_done or left.are_done()):
                record.keep(run, has_finished=False)
                _work(adapter, left, rates, budget_usd)
            reporting.report(campaign)
        say(f"Spent: an estimated ${spent_usd(run) or 0:,.2f}. `opd billing {run.path}` compares that with the bill.")


class Hosted(Local):
    takes_local_recipe = False

    def for_smoke(self, spec: Spec) -> Spec:
        return spec.model_copy(update={"recipe": smoke.for_service(spec.recipe)})

    def plan(self, spec: Spec, run: RunFolder) -> Plan:
        return show_hosted_plan(spec, run)

    def check(self, spec: Spec, run: RunFolder, members: int) -> None:
        """Those that need the run's lock and its books are the first part of `run_hosted`."""
        os.environ["TINKER_TELEMETRY"] = "0"
        _checked(spec, run)

    def run_one(self, spec: Spec, run: RunFolder, allow_change: bool) -> None:
        run_hosted(spec, run, allow_change, self.when_opened)

    def spend(self, run: RunFolder, spec: Spec, is_running: bool) -> float | None:
        return spent_usd(run)

    def cancel(self, runs: list[RunFolder], asked: Path) -> None:
        for run in runs:
            cancel_hosted(run)  # it releases what is billing even when the client hangs
