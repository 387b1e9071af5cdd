"""A Ray cluster as processes of a plan."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from opd.frameworks.common.staging import hook, in_runtime
from opd.shared.adapter import Launch
from opd.shared.errors import BadInput
from opd.shared.plan import Process
from opd.shared.runtime.allocation import scratch_for
from opd.shared.spec.layout import Slot
from opd.shared.spec.spec import Spec

FREE_PORTS = 200
"""The first this many of `Launch.ports` are left to the adapter."""
_BLOCKS, _BLOCK = 4, 450  # neighbouring nodes get different ports, so that several can share a machine
_AGENTS = (
    "node-manager-port",
    "object-manager-port",
    "runtime-env-agent-port",
    "dashboard-agent-grpc-port",
    "dashboard-agent-listen-port",
    "metrics-export-port",
)
_HEAD_ONLY = ("port", "ray-client-server-port")
_LONGEST_SOCKET = "ray/session_2000-01-01_00-00-00_000000_4194304/sockets/plasma_store"  # with the highest process id
_SOCKET_BYTES = 107
_ENV = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_DEDUP_LOGS": "0",  # it would fold lines that differ only in their numbers
    "RAY_COLOR_PREFIX": "0",
    "RAY_enable_worker_prestart": "0",  # an idle worker for every core would take half of a node's ports
    "RAY_prestart_worker_first_driver": "0",
    "OMP_NUM_THREADS": "16",  # Ray would give an actor one, which idles the GPUs while Adam runs on the CPU
}

_ON_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "GLOO_SOCKET_IFNAME": "lo"}
"""Ray would else swap loopback for the machine's public address."""


@dataclass(frozen=True)
class RayCluster:
    processes: list[Process]
    env: dict[str, str]
    """For the driver, which runs on node 0 and waits for `ready`."""
    address: str
    ready: str = "ray-ready"


def _require_short_scratch(spec: Spec, launch: Launch) -> None:
    over = len(bytes(scratch_for(spec.site, launch.folder) / _LONGEST_SOCKET)) - _SOCKET_BYTES
    if over > 0:
        length = len(bytes(spec.site.scratch_dir))
        raise BadInput(
            f"Site {spec.site.name}: scratch_dir: {spec.site.scratch_dir} is too long for Ray's sockets, whose paths "
            f"may have {_SOCKET_BYTES} bytes. It has {length}: choose one of up to {length - over}, or a link to it."
        )


def ray_cluster(
    spec: Spec,
    launch: Launch,
    slots: Sequence[Slot],
    env: Mapping[str, str],
    *,
    after: Sequence[str] = (),
    node_env: Mapping[int, Mapping[str, str]] | None = None,
    keeps_roles: bool = True,
) -> RayCluster:
    """Ray on the GPUs of `slots`, with its head on node 0.

    Actors inherit `env`, which must hold `hook_env`, and their node's `node_env`. `keeps_roles` is False for a
    framework that may put any role on any of these GPUs.
    """
    _require_short_scratch(spec, launch)
    if not spec.layout.place.owns_nodes:
        env = {**env, **_ON_LOOPBACK}
    nodes = sorted({0, *(slot.node for slot in slots)})
    first = launch.ports.start + FREE_PORTS
    address = f"{launch.hosts[0]}:{first + len(_AGENTS)}"
    processes = []
    for node in nodes:
        gpus = tuple(sorted({gpu for slot in slots if slot.node == node for gpu in slot.gpus}))
        roles = {slot.role for slot in slots if slot.node == node}
        start = first + node % _BLOCKS * _BLOCK
        names = _AGENTS + _HEAD_ONLY if node == 0 else _AGENTS
        ports = {name: start + index for index, name in enumerate(names)}
        head = ["--head", "--include-dashboard=false", f"--temp-dir={launch.scratch / 'ray'}"]
        arguments = [
            *("-m", "ray.scripts.scripts", "start", "--block", "--disable-usage-stats"),
            *(head if node == 0 else [f"--address={address}"]),
            f"--node-ip-address={launch.hosts[node]}",
            f"--num-gpus={len(gpus)}",
            f"--num-cpus={launch.cores}",
            *(f"--{name}={port}" for name, port in ports.items()),
            f"--min-worker-port={start + 10}",
            f"--max-worker-port={start + _BLOCK - 1}",
        ]
        processes.append(
            in_runtime(
                spec,
                f"ray-{node}",
                arguments,
                role=roles.pop() if keeps_roles and len(roles) == 1 else "ray",
                node=node,
                gpus=gpus,
                env={**_ENV, **env, **(node_env or {}).get(node, {})},
                ports=list(ports.values()),
                service=True,
                after=list(after) if node == 0 else ["ray-0"],
                ready_port=ports["node-manager-port"],
                scratch_logs="ray/session_latest/logs",
            )
        )
    driver_env = {**processes[0].env, "RAY_ADDRESS": address}
    total = sum(len(each.gpus or ()) for each in processes)
    wait = ["-m", hook("common", "ray_wait"), len(nodes), total, spec.site.startup_timeout]
    ready = in_runtime(spec, RayCluster.ready, wait, env=driver_env, after=[each.name for each in processes])
    return RayCluster([*processes, ready], driver_env, address)
