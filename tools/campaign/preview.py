"""The plan as it would be launched, with stand-ins for what only a launch can know."""

from opd.frameworks.registry import adapter_for
from opd.shared.adapter import Adapter, Launch
from opd.shared.plan import Plan
from opd.shared.run_folder import RunFolder
from opd.shared.runtime.allocation import HOST
from opd.shared.runtime.ports import MOST_PORTS
from opd.shared.spec.spec import Spec

CLUSTER_PORTS = 2_000


def port_count(spec: Spec) -> int:
    if spec.layout.place.owns_nodes:
        return CLUSTER_PORTS
    return MOST_PORTS if spec.layout.nodes else adapter_for(spec.framework).local_ports


def stand_in_launch(spec: Spec, run: RunFolder) -> Launch:
    hosts = [f"node-{number}" for number in range(len(spec.layout.nodes))] if spec.layout.place.has_slurm else [HOST]
    models = {name: source for name, (source, _) in spec.recipe.models.items()}
    ports = range(spec.site.first_port, spec.site.first_port + port_count(spec))
    return Launch(run, run.path / "plan", models, hosts, ports, cores=16)


def preview(spec: Spec, run: RunFolder) -> Plan:
    return adapter_for(spec.framework).plan(spec, stand_in_launch(spec, run))


def conversion(spec: Spec, run: RunFolder, adapter: Adapter) -> Plan | None:
    """The conversion that is still to do."""
    return adapter.convert(spec, stand_in_launch(spec, run))
