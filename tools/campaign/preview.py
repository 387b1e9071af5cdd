"""`opd plan`: the plan as it would be launched, with stand-ins for what only a launch can know."""

from opd.frameworks.registry import adapter_for
from opd.shared.adapter import Launch
from opd.shared.attempts import write_plan
from opd.shared.run_folder import RunFolder
from opd.shared.runtime.local import HOST
from opd.shared.runtime.lock import locked
from opd.shared.runtime.plan import Plan
from opd.shared.spec.fields import clock
from opd.shared.spec.spec import Spec
from opd.tools.campaign.opening import store_spec
from opd.tools.report.terminal import console, say, table


def preview(spec: Spec, run: RunFolder) -> Plan:
    hosts = [f"node-{number}" for number in range(len(spec.layout.nodes))] or [HOST]
    models = {name: source for name, (source, _) in spec.recipe.models.items()}
    launch = Launch(run, run.path / "plan", models, hosts, ports=range(20_001, 20_032), cores=16)
    return adapter_for(spec.framework).plan(spec, launch)


def cost_ceiling(spec: Spec) -> str:
    if spec.layout.gpu is None:
        return "Cost: not priced, since the layout names no GPU (layout.gpu)."
    if spec.usd_per_hour is None:
        return f"Cost: unknown. Set gpus.{spec.layout.gpu}.usd_per_hour in the site file."
    rate = f"Cost: ${spec.usd_per_hour:,.2f} an hour for {spec.layout.total_gpus} x {spec.layout.gpu}"
    if spec.site.time_limit is None:
        return f"{rate}, with no ceiling. Set time_limit in the site file."
    ceiling = spec.usd_per_hour * spec.site.time_limit / 3600
    return f"{rate}; at most ${ceiling:,.2f} for one training attempt of {clock(spec.site.time_limit)}."


def write_and_show(spec: Spec, run: RunFolder) -> None:
    plan = preview(spec, run)
    with locked(run.path):
        if run.attempts():  # the root's plan.json is then the one that ran
            path = run.path / "plan" / "plan.json"
        else:
            store_spec(run, spec, adapter_for(spec.framework), allow_change=False)
            path = run.write_plan(plan)
        write_plan(run.path / "plan", plan)
    say(f"{spec.framework} on {spec.layout.name}, recipe {spec.recipe.name}, site {spec.site.name}")
    rows = [
        [each.name, each.role, each.node, ",".join(map(str, each.gpus or ())) or "-", ",".join(map(str, each.ports))]
        for each in plan.processes
    ]
    console.print(table(["process", "role", "node", "GPUs", "ports"], rows, text_columns=2))
    for deviation in plan.deviations:
        say(f"Deviation in {deviation.field}: {deviation.reason}")
    if not plan.deviations:
        say("No deviation from the recipe.")
    say(cost_ceiling(spec))
    say(f"Plan: {path}")
