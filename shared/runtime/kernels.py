"""Compiled kernels: where a node has them, and keeping them for other nodes and later runs."""

import shutil
import tarfile
import tempfile
from collections.abc import Iterable
from pathlib import Path

from opd.shared.files import digest
from opd.shared.plan import Process
from opd.shared.runtime.containers import container_of, kernel_root
from opd.shared.spec.site import Site


def kernel_folder(site: Site, process: Process) -> Path:
    runtime = site.runtime(process.runtime)
    return kernel_root(site) / digest([process.runtime, runtime.image, str(runtime.environment)])[:8] / process.role


def _unless_lock(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
    """A build that was cut short leaves one, for which the next would wait for ever."""
    return None if entry.name.endswith("lock") else entry


class KeptKernels:
    """One archive in the site's cache for each folder of a node. A fault in it costs a compilation, never the run."""

    def __init__(self, site: Site, gpu: str | None, own: Iterable[Process]) -> None:
        self.archives: dict[Path, Path] = {}
        for process in (each for each in own if each.role != "setup"):
            folder, container = kernel_folder(site, process), container_of(site, process.runtime)
            built = container.file.stat().st_mtime if container.image and container.file.exists() else None
            node = process.node if process.role == "ray" else None  # whose roles Ray chooses
            key = digest([folder.parent.name, built, gpu, node])[:16]
            self.archives[folder] = site.cache / "kernels" / f"{process.role}-{key}.tar"

    def fetch(self) -> None:
        """A node that has its own from an earlier launch keeps those."""
        for folder, archive in self.archives.items():
            if archive.exists() and not folder.exists():
                try:
                    with tarfile.open(archive) as kept:
                        kept.extractall(folder, filter="data")
                except (OSError, tarfile.TarError) as error:
                    shutil.rmtree(folder, ignore_errors=True)
                    print(f"Warning: the kernels in {archive} cannot be used, and are compiled again: {error}")

    def keep(self) -> None:
        """Once the node's processes have ended. An archive takes its name when it is whole."""
        for folder, archive in self.archives.items():
            if not folder.is_dir():
                continue
            try:
                archive.parent.mkdir(parents=True, exist_ok=True)
                with tempfile.TemporaryDirectory(dir=archive.parent) as beside:
                    with tarfile.open(made := Path(beside) / archive.name, "w", dereference=True) as kept:
                        kept.add(folder, ".", filter=_unless_lock)
                    made.replace(archive)
            except (OSError, tarfile.TarError) as error:
                print(f"Warning: the kernels in {folder} could not be kept: {error}")
