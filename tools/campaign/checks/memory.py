"""What a run is refused for want of memory: its roles by the estimate, and a node's by the student's own files."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from opd.frameworks.common.layouts import gpus_by_node
from opd.shared.runtime import host_memory, slurm
from opd.shared.spec.spec import Spec
from opd.tools.advisor.assumed import GIB
from opd.tools.advisor.calibration import Calibration
from opd.tools.advisor.estimating import memory
from opd.tools.advisor.result import Need


def host_gib(spec: Spec) -> float | None:
    """Of this machine, where the run would use it."""
    layout = spec.layout
    may_find_gpu = layout.device != "cpu" and layout.gpu is None and shutil.which("nvidia-smi")
    return None if layout.place.has_queue or may_find_gpu else host_memory.usable_bytes() / GIB


def misfits(spec: Spec, calibration: Calibration) -> dict[str, Need]:
    """By role. The host of a layout with nodes is left to `node_findings`, which each node repeats as it starts."""
    found = memory(spec, calibration, host_gib=host_gib(spec)).misfits
    is_host_skipped = spec.layout.nodes or "host_memory" in spec.site.skip_checks
    return {name: need for name, need in found.items() if not (name == "host" and is_host_skipped)}


def node_findings(spec: Spec, student: str | None) -> Iterator[str]:
    """Against the largest node that the job could get."""
    if not (student and spec.layout.nodes):
        return
    is_here = not spec.layout.place.has_slurm
    if has := host_memory.usable_bytes() if is_here else slurm.most_memory(spec.site.slurm):
        gpus = max(gpus_by_node(spec.layout, spec.recipe, "trainer"))
        where = "This machine" if is_here else "The largest node that Slurm lists"
        found = host_memory.save_finding(spec, Path(student), gpus, has, where)
        if found and found.switch:
            yield found.reason


def unchecked(spec: Spec) -> Spec:
    """For `--ignore-memory`: the nodes must not stop it either."""
    skipped = tuple(dict.fromkeys([*spec.site.skip_checks, "host_memory"]))
    return spec.model_copy(update={"site": spec.site.model_copy(update={"skip_checks": skipped})})
