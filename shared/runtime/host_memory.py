"""Whether a trainer's node has the memory for a save, which is when it needs the most."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path

import psutil

from opd.shared.findings import Finding, skipping
from opd.shared.sizes import size_texts
from opd.shared.spec.spec import Spec
from opd.shared.weights import tensors_in

# In bytes a parameter.
_WEIGHTS, _GRADIENTS, _ADAM = 2, 4, 12  # bf16; fp32; fp32 masters and two moments


def _cgroup_limits(groups: Path, mounted: Path) -> Iterator[int]:
    """Of this process's group and those above it, in either version of cgroups."""
    for line in groups.read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers in ("", "memory"):
            own, name = Path(group.lstrip("/")), "memory.limit_in_bytes" if controllers else "memory.max"
            for folder in (own, *own.parents):
                with contextlib.suppress(OSError, ValueError):  # there is no such file, or it says `max`
                    yield int((mounted / controllers / folder / name).read_text())


def usable_bytes(groups: Path = Path("/proc/self/cgroup"), mounted: Path = Path("/sys/fs/cgroup")) -> int:
    return min([psutil.virtual_memory().total, *(_cgroup_limits(groups, mounted) if groups.exists() else ())])


def save_finding(spec: Spec, student: Path, trainer_gpus: int, has: int, where: str) -> Finding | None:
    """For a node with that many of the trainer's GPUs, and `has` bytes of memory."""
    if not trainer_gpus or "host_memory" in spec.site.skip_checks:
        return None
    parameters = sum(math.prod(tensor.shape) for tensor in tensors_in(student).values())
    share, is_offloaded = parameters * trainer_gpus / spec.role_gpus("trainer"), spec.layout.trainer.cpu_optimizer
    least = share * (_WEIGHTS + (_ADAM if is_offloaded else 0))
    most = share * (
        _WEIGHTS + _ADAM + (_GRADIENTS + _ADAM if is_offloaded else 0)
    )  # a save may copy all that it writes
    if has >= most:
        return None
    mend = "Use nodes with more, or more trainer nodes"
    if is_offloaded:
        mend += ", or set layout.trainer.cpu_optimizer to false"
    verb, needed = ("needs at least", least) if has < least else ("may need up to", most)
    had, wanted = size_texts(has, needed)
    text = f"{where} has {had} of host memory, but the trainer {verb} {wanted} there when it saves. {mend}."
    return Finding(text, skipping("host_memory") if has < least else None)
