"""What each node of a cluster checks in its first seconds, before anything costly starts."""

import resource
import socket
import subprocess
import sys
from collections.abc import Iterator

from opd.shared.cost import is_gpu
from opd.shared.findings import Finding
from opd.shared.plan import Plan
from opd.shared.runtime import stacks
from opd.shared.runtime.allocation import Node
from opd.shared.runtime.attempts import Attempt, Outcome
from opd.shared.runtime.notices import warn
from opd.shared.runtime.ports import is_free
from opd.shared.runtime.rendezvous import Board

_PEERS_S = 120
_LEAST_LIMITS = {
    "open files": (resource.RLIMIT_NOFILE, 16_384, "a server under load may run out of sockets"),
    "bytes of locked memory": (resource.RLIMIT_MEMLOCK, 2**30, "InfiniBand may fail to register its buffers"),
}


def _gpu_names() -> list[str] | None:
    try:
        query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
        done = subprocess.run(query, capture_output=True, text=True, timeout=60, check=False)
    except FileNotFoundError:
        return None
    except subprocess.TimeoutExpired:
        return []
    return done.stdout.splitlines() if done.returncode == 0 else []


def gpu_findings(names: list[str] | None, count: int, model: str) -> Iterator[tuple[str | None, str]]:
    """Each finding comes with its cause, where it has one."""
    if names is None:
        yield "driver_mismatch", "it has no nvidia-smi, so no NVIDIA driver"
    elif len(names) < count:
        yield "node_failure", f"nvidia-smi shows {len(names)} GPUs, where the layout has {count}"
    for name in sorted({name for name in names or () if not is_gpu(name, model)}):
        yield None, f"it has {name}, but the layout's gpu is {model}, so MFU and cost would be wrong"


def _unreachable(board: Board, nodes: list[Node], node: int) -> Iterator[tuple[str | None, str]]:
    with socket.create_server((nodes[node].address, 0), backlog=len(nodes)) as listener:
        board.post("listening", node, listener.getsockname()[1])
        for number in sorted(board.wait_for("listening", range(len(nodes)), _PEERS_S)):
            yield "node_failure", f"{nodes[int(number)].name} never came up"
        for number, port in board.notes("listening").items():
            peer = nodes[int(number)]
            try:
                socket.create_connection((peer.address, port), timeout=10).close()
            except OSError as error:
                mend = "Set network_interface in the site"
                yield "rendezvous_timeout", f"it cannot reach {peer.name} at {peer.address} ({error}). {mend}"
        board.post("connected", node)
        board.wait_for("connected", board.keys("listening"), 10 * len(nodes))


def _py_spy_refusal() -> str | None:
    script = "print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-S", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()  # type: ignore[union-attr]
        worked, text = stacks.dump(child.pid, [["--nonblocking"]])
        child.kill()
    return None if worked else text


def low_limits() -> Iterator[str]:
    """Each process raises its soft limits to the hard ones, which only the cluster's administrator can raise."""
    for what, (kind, least, risk) in _LEAST_LIMITS.items():
        hard = resource.getrlimit(kind)[1]
        if hard != resource.RLIM_INFINITY and hard < least:
            yield f"has a hard limit of {hard:,} {what}, so {risk}. Ask for slurmd's limit to be raised"


def check_node(
    attempt: Attempt,
    board: Board,
    plan: Plan,
    node: int,
    gpus: tuple[int, str] | None,
    cpu_will_do: bool,
    memory: Finding | None = None,
) -> Outcome | None:
    """Every node's findings at once. No node starts anything until all have been checked."""
    nodes = attempt.allocation.nodes
    me, findings = nodes[node], list(_unreachable(board, nodes, node))
    for process in (each for each in plan.processes if each.node == node):
        for port in process.ports:
            if not is_free(me.address, port):
                findings.append(("port_in_use", f"port {port} of {process.name} is taken. Set first_port in the site"))
    if gpus and ((names := _gpu_names()) is not None or not cpu_will_do):
        findings += gpu_findings(names, *gpus)
    if memory and memory.switch:
        findings.append(("host_oom", memory.reason.removesuffix(".")))
    elif memory:
        warn(attempt, memory.text)
    if refusal := _py_spy_refusal():  # a run without stack dumps is still worth having
        print(f"Warning: py-spy may not attach on {me.name}, so a hang will leave no stack dumps: {refusal}")
    for warning in low_limits():
        print(f"Warning: {me.name} {warning}.")
    board.post("checked", node, [(cause, me.name, text) for cause, text in findings])
    board.wait_for("checked", board.keys("listening"), _PEERS_S)
    found = [each for notes in board.notes("checked").values() for each in notes]
    found.sort(key=lambda each: each[0] is None)  # those with a cause first
    if not found:
        return None
    reason = "\n".join(f"{name}: {text}." for _, name, text in found)
    return Outcome(status="failed", cause=found[0][0], node=found[0][1], reason=reason)
