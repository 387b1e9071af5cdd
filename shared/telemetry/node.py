"""One reading of this machine: its memory, and the use, memory and power of its GPUs."""

import os
import subprocess
from collections.abc import Mapping
from typing import cast

import psutil

# A process rather than NVML in this one: a call into a hung driver would keep the supervisor from ever exiting.
_QUERY = ["--query-gpu=index,uuid,utilization.gpu,memory.used,power.draw,name", "--format=csv,noheader,nounits"]
_TIMEOUT_S = 10
_MIB_IN_GB = 2**20 / 1e9


def _number(text: str, scale: float = 1.0) -> float | None:
    """A sensor that is absent reads `[N/A]` or `[Not Supported]`."""
    try:
        return round(float(text) * scale, 3)
    except ValueError:
        return None


def parse_gpus(listing: str, visible: str | None) -> list[dict[str, object]]:
    """The GPUs that we were given, in the order of `CUDA_VISIBLE_DEVICES`, which names them by index or by UUID."""
    lines = ([cell.strip() for cell in line.split(",", 5)] for line in listing.splitlines())
    rows = [cells for cells in lines if len(cells) == 6 and cells[0].isdigit()]
    named = enumerate(each.strip() for each in (visible or "").split(","))
    wanted = {int(row[0]): row[0] for row in rows} if visible is None else dict(named)
    return [
        {
            "gpu": number,
            "name": name,
            "use": _number(use, 0.01),
            "memory_gb": _number(memory, _MIB_IN_GB),
            "power_w": _number(power),
        }
        for number, given in wanted.items()
        for index, uuid, use, memory, power, name in rows
        if given == index or (given.startswith("GPU-") and uuid.startswith(given))
    ]


def read_node(nvidia_smi: str | None, roles: Mapping[int, str]) -> dict[str, object]:
    memory = psutil.virtual_memory()
    reading: dict[str, object] = {"host_memory_gb": round((memory.total - memory.available) / 1e9, 3)}
    if nvidia_smi:
        try:
            listing = subprocess.run(
                [nvidia_smi, *_QUERY], stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT_S, check=False
            ).stdout  # with one GPU lost it fails, and still lists the others
        except (OSError, subprocess.TimeoutExpired) as error:
            return reading | {"error": type(error).__name__}
        gpus = parse_gpus(listing.decode(errors="replace"), os.environ.get("CUDA_VISIBLE_DEVICES"))
        reading["gpus"] = [gpu | {"role": roles.get(cast(int, gpu["gpu"]))} for gpu in gpus]
    return reading
