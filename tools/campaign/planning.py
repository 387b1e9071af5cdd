"""`opd plan`: writes the plan and its scripts for review, and says what it would cost."""

from opd.frameworks.registry import adapter_for
from opd.shared.attempts import write_plan
from opd.shared.errors import BadInput
from opd.shared.files import write_bytes
from opd.shared.run_folder import RunFolder
from opd.shared.runtime import slurm
from opd.shared.runtime.allocation import Allocation, Node
from opd.shared.runtime.lock import locked
from opd.shared.runtime.plan import Plan
from opd.shared.runtime.spawning import Spawner
from opd.shared.spec.spec import Spec
from opd.tools.campaign.chain import Chain
from opd.tools.campaign.opening import store_spec
from opd.tools.campaign.preflight import recipe_findings
from opd.tools.campaign.preview import preview, stand_in_launch
from opd.tools.campaign.resources import cost_ceiling, requests
from opd.tools.report.terminal import console, say, table


def _write_scripts(spec: Spec, run: RunFolder, plan: Plan) -> None:
    launch = stand_in_launch(spec, run)
    nodes = [Node(name=host, address=host, cores=launch.cores) for host in launch.hosts]
    spawner = Spawner(launch.folder, spec.site, Allocation(nodes=nodes, scratch=launch.scratch, mounts=[run.path]))
    write_plan(launch.folder, plan)
    for process in plan.processes:
        spawner.write_script(process, visible_gpus=[])
    for request in () if spec.layout.is_local else requests(spec, run).values():
        script = slurm.batch_script(request, spec.site.slurm, run.path / "jobs")
        write_bytes(launch.folder / "scripts" / f"{request.stage}.sbatch", script.encode())


def write_and_show(spec: Spec, run: RunFolder) -> None:
    if spec.layout.hosted:
        from opd.tools.campaign import hosted

        return hosted.show_hosted_plan(spec, run)
    plan = preview(spec, run)
    if findings := list(recipe_findings(spec, plan)):
        raise BadInput("\n".join(findings))
    if Chain.of(run).is_active():
        raise BadInput(f"{run.path} has jobs in Slurm. Choose another --out.")
    with locked(run.path):
        if run.attempts():  # the root's plan.json is then the one that ran
            path = run.path / "plan" / "plan.json"
        else:
            store_spec(run, spec, adapter_for(spec.framework), allow_change=False)
            path = run.write_plan(plan)
        _write_scripts(spec, run, plan)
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
    say(cost_ceiling(spec, run))
    say(f"Plan: {path}\nScripts: {run.path / 'plan' / 'scripts'}")
