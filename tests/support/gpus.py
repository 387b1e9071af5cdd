"""A stand-in for nvidia-smi."""

import os

H100 = "NVIDIA H100 80GB HBM3"


def pretend_gpus(patch, folder, names, used_mib=100):
    """GPU N reports a use of N percent, so a reading shows which one it came from."""
    rows = [(number, f"GPU-{number}abc", name) for number, name in enumerate(names)]
    listed = "".join(f"{number}, {uuid}, {used_mib}, {name}\n" for number, uuid, name in rows)
    read = "".join(f"{number}, {uuid}, {number}, {used_mib}, 300, {name}\n" for number, uuid, name in rows)
    program = folder / "bin" / "nvidia-smi"
    program.parent.mkdir(exist_ok=True)
    program.write_text(f"#!/bin/sh\ncase $1 in *power*) printf '{read}';; *) printf '{listed}';; esac\n")
    program.chmod(0o755)
    patch.setenv("PATH", str(program.parent), prepend=os.pathsep)
    patch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
