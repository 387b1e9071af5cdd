"""A finished run as the released code, commit eb77373, wrote it.

It is `opd run reference local` with `SETTINGS`. Its weights, tokenizers, scripts, code snapshot and pictures were
deleted, and its folder's path replaced by /runs/released.
"""

import json
import struct
import tarfile
from pathlib import Path

from opd.shared.run_folder import RunFolder

SETTINGS = ["updates=4", "checkpoint_every=2", "batch_prompts=16", "benchmark.samples=2"]


def released_run(path):
    with tarfile.open(Path(__file__).with_name("released.tar.xz")) as archive:
        for member in (each for each in archive if each.isfile()):
            target = path / member.name.removeprefix("released/")
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(archive.extractfile(member).read())
    return RunFolder(path)


def put_weights(folder, name="model.safetensors"):
    """A whole safetensors file of 4,000 zeros."""
    header = json.dumps({"weight": {"dtype": "U8", "shape": [4000], "data_offsets": [0, 4000]}}).encode()
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(struct.pack("<Q", len(header)) + header + bytes(4000))
    return folder / name
