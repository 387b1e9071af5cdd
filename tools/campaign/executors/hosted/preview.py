"""`opd plan` for a hosted service: deviations and the estimate. It needs no key, budget, SDK or network."""

from opd.frameworks.registry import adapter_for
from opd.hosted.adapter import HostedAdapter
from opd.hosted.estimate import estimate, expected_lengths
from opd.hosted.prices import Rates, below_list, model_id, rates_for, usd_per_hour
from opd.shared.adapter import Launch
from opd.shared.errors import BadInput
from opd.shared.plan import Plan
from opd.shared.run_folder import RunFolder
from opd.shared.runtime.attempts import write_plan
from opd.shared.runtime.lock import locked
from opd.shared.spec.spec import Spec
from opd.tools.campaign.executors.planning import say_deviations
from opd.tools.campaign.stored_spec import store_spec
from opd.tools.report.terminal import console, say, table


def planned(spec: Spec, run: RunFolder) -> tuple[HostedAdapter, Plan]:
    adapter = adapter_for(spec.framework)
    if not isinstance(adapter, HostedAdapter):
        raise BadInput(
            f"Layout {spec.layout.name} is for a hosted service, and {spec.framework} is not one. "
            "Use tinker or fireworks, or a layout such as local or h100x3."
        )
    return adapter, adapter.plan(spec, Launch(run, run.path / "plan", {}, [], range(0), cores=0))


def show_deviations(spec: Spec, plan: Plan) -> None:
    say(f"{spec.framework} on {spec.layout.name}, recipe {spec.recipe.name}, model {model_id(spec)}")
    say_deviations(plan)


def show_estimate(spec: Spec, rates: Rates, run: RunFolder | None = None) -> float:
    """Returns the expected total."""
    lines = estimate(spec, rates, run.data if run else None)
    groups = {
        "without teachers": [line for line in lines if not line.stage.startswith("teacher-")],
        "teachers": [line for line in lines if line.stage.startswith("teacher-")],
        "total": lines,
    }
    rows = []
    for stage, work, parts in [
        *((line.stage, line.work, [line]) for line in lines),
        *((name, "", parts) for name, parts in groups.items()),
    ]:
        ceilings = [part.ceiling_usd for part in parts if part.ceiling_usd is not None]
        expected = f"${sum(part.expected_usd for part in parts):,.2f}"
        rows.append([stage, work, expected, f"${sum(ceilings):,.2f}" if ceilings else "-"])
    console.print(table(["stage", "work", "estimate", "at full length"], rows, text_columns=2))
    prompt, response = expected_lengths(spec.recipe)
    say(f"Assumed: prompts of {prompt:,} and responses of {response:,} tokens (hosted.expected_response_tokens).")
    if dedicated := spec.layout.hosted and spec.layout.hosted.dedicated:
        say(
            f"${usd_per_hour(spec, rates):,.2f} an hour for {dedicated.gpus} x {dedicated.gpu}, as of {rates.as_of}, "
            f"at an assumed {dedicated.expected_tokens_per_s:,.0f} tokens a second. Start-up comes on top."
        )
    else:
        say(
            f"USD per million tokens, as of {rates.as_of}: prefill {rates.prefill:g}, sample {rates.sample:g}, "
            f"train {rates.train:g}. Storage is not counted."
        )
    if meters := below_list(spec):
        say(
            f"Warning: the site's price for {', '.join(meters)} is below this service's list price. The budget uses it."
        )
    return sum(line.expected_usd for line in lines)


def show_hosted_plan(spec: Spec, run: RunFolder) -> Plan:
    adapter, plan = planned(spec, run)
    with locked(run.path):
        write_plan(run.path / "plan", plan)
        if not run.attempts():  # or else the root's files are those that ran
            store_spec(run, spec, adapter, allow_change=False)
            run.write_plan(plan)
    show_deviations(spec, plan)
    try:
        show_estimate(spec, rates_for(spec), run)
    except BadInput as error:
        say(f"Cost: unknown. {error}")
    budget = spec.site.max_usd
    say(f"Budget: ${budget:,.2f}. The run stops before it." if budget else "A run needs a budget: --budget USD.")
    say(f"Plan: {run.path / 'plan' / 'plan.json'}")
    return plan
