"""A real Apptainer image, made from this machine's own bash and Python, and a model as the hub's cache holds it."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock

_PROGRAMS = ("bash", "sh", "head", "cp", "touch", "true")
_LOADED = """
import encodings.idna, importlib.metadata, importlib.util, json, pathlib, pkgutil, runpy, socket, sys
for module in list(sys.modules.values()):
    print(getattr(module, "__file__", None) or "", getattr(module, "__cached__", None) or "", sep="\\n")
"""


def _fill(root):
    python = Path(sys.executable).resolve()
    modules = subprocess.check_output([python, "-S", "-c", _LOADED], text=True).splitlines()
    programs = {name: shutil.which(name) for name in _PROGRAMS}
    binaries = [python, *programs.values(), *(each for each in modules if each.endswith(".so"))]
    libraries = re.findall(r"(/\S+) \(0x", subprocess.run(["ldd", *binaries], capture_output=True, text=True).stdout)
    copies = {root / str(each).lstrip("/"): each for each in (python, *modules, *libraries) if Path(each).is_file()}
    for target, source in (copies | {root / "bin" / name: path for name, path in programs.items()}).items():
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(source, target)
    (root / "bin" / "python3").symlink_to(python)


def built_image(folder):
    """It has the standard modules that the toy framework needs, and no package."""
    if shutil.which("apptainer") is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("this needs apptainer")
    image = folder / "toy.sif"
    with FileLock(folder / "image.lock"):
        if not image.exists():
            _fill(folder / "image")
            subprocess.run(["apptainer", "--silent", "build", image, folder / "image"], check=True)
    return image


def into_hub_cache(model, hub):
    """Moves a model's files as huggingface_hub does: the snapshot links to a blob, and weights on to a shared store."""
    repository = hub / f"models--org--{model.name}"
    snapshot = repository / "snapshots" / "c0ffee"
    for file in list(model.iterdir()):
        blob = stored = repository / "blobs" / f"etag-{file.name}"
        if file.suffix == ".safetensors":
            stored = hub / "blobs" / model.name[:2] / f"hash-{model.name}"
        for folder in (snapshot, blob.parent, stored.parent):
            folder.mkdir(parents=True, exist_ok=True)
        file.rename(stored)
        if stored != blob:
            blob.symlink_to(os.path.relpath(stored, blob.parent))
        (snapshot / file.name).symlink_to(os.path.relpath(blob, snapshot))
    model.rmdir()
    model.symlink_to(snapshot)
    return snapshot
