"""The GPUs of this machine that we may use."""

import os
import subprocess
from dataclasses import dataclass

IN_BUS_ORDER = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
"""Makes CUDA number the GPUs as nvidia-smi does."""
_QUERY = ["nvidia-smi", "--query-gpu=index,uuid,memory.used,name", "--format=csv,noheader,nounits"]


@dataclass(frozen=True)
class Device:
    number: int
    """nvidia-smi's."""
    uuid: str
    used_mib: int | None
    name: str


def _listed() -> list[Device]:
    try:
        done = subprocess.run(_QUERY, stdin=subprocess.DEVNULL, capture_output=True, timeout=60, check=False)
    except (OSError, subprocess.TimeoutExpired):
        return []
    rows = ([cell.strip() for cell in line.split(",", 3)] for line in done.stdout.decode(errors="replace").splitlines())
    return [
        Device(int(row[0]), row[1], int(row[2]) if row[2].isdigit() else None, row[3])
        for row in rows
        if len(row) == 4 and row[0].isdigit()
    ]


def visible_devices() -> list[Device]:
    """In the order of `CUDA_VISIBLE_DEVICES`, which CUDA reads up to the first entry that names no GPU."""
    listed, wanted = _listed(), os.environ.get("CUDA_VISIBLE_DEVICES")
    if wanted is None:
        return listed
    found: list[Device] = []
    for entry in map(str.strip, wanted.split(",")):
        is_uuid = entry.startswith("GPU-")
        named = [each for each in listed if (each.uuid.startswith(entry) if is_uuid else entry == str(each.number))]
        if len(named) != 1 or named[0] in found:
            break
        found += named
    return found
