"""`opd plan`: writes the plan and its scripts for review, and says what it would cost."""

import shlex
from pathlib import Path

from opd.frameworks.registry import adapter_for
from opd.shared.errors import BadInput
from opd.shared.files import write_bytes
from opd.shared.plan import Plan
from opd.shared.run_folder import RunFolder
from opd.shared.run_models import Models
from opd.shared.runtime import slurm
from opd.shared.runtime.allocation import Allocation, Node
from opd.shared.runtime.attempts import write_plan
from opd.shared.runtime.containers import container_of
from opd.shared.runtime.containers.mounts import mounts_for
from opd.shared.runtime.lock import locked
from opd.shared.runtime.spawning import Spawner
from opd.shared.spec.recipe import is_folder
from opd.shared.spec.spec import Spec
from opd.tools.campaign.chain import Chain
from opd.tools.campaign.checks.preflight import recipe_findings
from opd.tools.campaign.executors.resources import cost_ceiling, requests
from opd.tools.campaign.preview import preview, stand_in_launch
from opd.tools.campaign.record import has_begun
from opd.tools.campaign.stored_spec import store_spec
from opd.tools.report.terminal import console, say, table


def _write_scripts(spec: Spec, run: RunFolder, plan: Plan) -> dict[str, str]:
    """Returns the whole command of each process, by its name."""
    launch = stand_in_launch(spec, run)
    nodes = [Node(name=host, address=host, cores=launch.cores) for host in launch.hosts]
    models = {**launch.models, **Models(run).ready(spec.recipe)}.values()
    mounts = mounts_for(run.path, [Path(each) for each in models if is_folder(each)])
    spawner = Spawner(launch.folder, spec.site, Allocation(nodes=nodes, scratch=launch.scratch, mounts=mounts))
    write_plan(launch.folder, plan)
    commands = {each.name: shlex.join(spawner.command(each, visible_gpus=[])) for each in plan.processes}
    write_bytes(launch.folder / "commands.txt", "".join(f"{each}\n" for each in commands.values()).encode())
    for request in requests(spec, run).values() if spec.layout.place.has_slurm else ():
        script = slurm.batch_script(request, spec.site.slurm, run.path / "jobs")
        write_bytes(launch.folder / "scripts" / f"{request.stage}.sbatch", script.encode())
    return commands


def _show_containers(spec: Spec, plan: Plan, commands: dict[str, str]) -> None:
    """The command of each image's last process stands for the others, which differ by their name and node."""
    for name, process in {
        each.runtime: each for each in plan.processes if spec.site.runtime(each.runtime).image
    }.items():
        container = container_of(spec.site, name)
        imported = f", imported to {container.file}" if container.is_imported else ""
        say(f"Image of {name}: {container.image}{imported}. {process.name} starts as:\n  {commands[process.name]}")
        say("Models from the hub are mounted too, once they are downloaded. plan/commands.txt has every command.")


def say_deviations(plan: Plan) -> None:
    for deviation in plan.deviations:
        say(f"Deviation in {deviation.field}: {deviation.reason}")
    for warning in plan.warnings:
        say(f"Warning: {warning}")


def show_plan(spec: Spec, run: RunFolder) -> Plan:
    plan = preview(spec, run)
    if findings := list(recipe_findings(spec, plan)):
        raise BadInput("\n".join(findings))
    if Chain.of(run).is_active():
        raise BadInput(f"{run.path} has jobs in Slurm. Choose another --out.")
    with locked(run.path):
        if has_begun(run):  # the root's plan.json is then the one that ran
            path = run.path / "plan" / "plan.json"
        else:
            store_spec(run, spec, adapter_for(spec.framework), allow_change=False)
            path = run.write_plan(plan)
        commands = _write_scripts(spec, run, plan)
    say(f"{spec.framework} on {spec.layout.name}, recipe {spec.recipe.name}, site {spec.site.name}")
    rows = [
        [each.name, each.role, each.node, ",".join(map(str, each.gpus or ())) or "-", ",".join(map(str, each.ports))]
        for each in plan.processes
    ]
    console.print(table(["process", "role", "node", "GPUs", "ports"], rows, text_columns=2))
    _show_containers(spec, plan, commands)
    say_deviations(plan)
    if not plan.deviations:
        say("No deviation from the recipe.")
    say(cost_ceiling(spec, run))
    say(f"Plan: {path}\nScripts: {run.path / 'plan' / 'scripts'}")
    return plan
