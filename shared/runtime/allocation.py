"""`allocation.json`: the machines that an attempt was given, in the order of the layout."""

import hashlib
import ipaddress
import os
import socket
from pathlib import Path

import psutil
from pydantic import BaseModel

from opd.shared.errors import RunFailed
from opd.shared.spec.site import Site

HOST = "127.0.0.1"


class Node(BaseModel):
    name: str
    address: str
    cores: int


class Allocation(BaseModel):
    format_version: int = 1
    nodes: list[Node]
    scratch: Path
    mounts: list[Path]
    """What a container must see: the run or benchmark folder, and the models."""
    job_id: str | None = None

    @property
    def hosts(self) -> list[str]:
        return [node.address for node in self.nodes]


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def node_name() -> str:
    return os.environ.get("SLURMD_NODENAME") or socket.gethostname()


def scratch_for(site: Site, attempt: Path) -> Path:
    """Short, because Ray puts its sockets here and a socket's path may have 107 bytes."""
    return site.scratch_dir / f"opd-{hashlib.sha256(bytes(attempt)).hexdigest()[:8]}"


def own_address(interface: str | None) -> str:
    """The address by which other nodes reach this one."""
    if interface is None:
        try:
            return socket.gethostbyname(socket.gethostname())
        except OSError:
            raise RunFailed(f"{node_name()} cannot resolve its own name. Set network_interface in the site.") from None
    found = {
        name: each.address
        for name, addresses in psutil.net_if_addrs().items()
        for each in reversed(addresses)
        if each.family == socket.AF_INET
    }
    if interface not in found:
        raise RunFailed(
            f"network_interface: {node_name()} has no IPv4 address on {interface}. It has: {', '.join(found)}."
        )
    return found[interface]


def in_layout_order(nodes: list[Node]) -> list[Node]:
    """By numeric address, whatever order Slurm lists them in: Miles and Slime train on the lowest."""
    return sorted(nodes, key=lambda node: (ipaddress.ip_address(node.address), node.name))
