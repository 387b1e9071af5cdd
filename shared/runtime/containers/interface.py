"""What the runtime asks of a container. The defaults are those of a process that has none."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from opd.shared.files import digest
from opd.shared.plan import Process
from opd.shared.runtime.allocation import Allocation
from opd.shared.spec.site import Site


def kernel_root(site: Site) -> Path:
    """On the node's own disk, since on NFS a kernel cache hangs or goes stale. It is kept warm for later launches."""
    return site.scratch_dir / f"opd-kernels-{os.getuid()}"


@dataclass(frozen=True)
class Place:
    """One launch: its attempt's folder, and what it was given."""

    folder: Path
    allocation: Allocation
    has_gpus: bool = True


@dataclass(frozen=True)
class Container:
    site: Site
    image: str
    """A file, or an address to import it from."""

    suffix: ClassVar[str] = ""
    needs_slurm: ClassVar[bool] = False

    @property
    def is_imported(self) -> bool:
        return "://" in self.image

    @property
    def file(self) -> Path:
        """Where the image is, or will be once it has been imported."""
        if self.is_imported:
            return self.site.cache / "images" / f"{digest(self.image)[:16]}{self.suffix}"
        return Path(self.image)

    @property
    def refusal(self) -> str | None:
        """Why this image could never start, with the mend."""
        return None

    def import_command(self, target: Path, scratch: Path) -> list[str]:
        """Writes the image to `target`. All else that it writes goes under `scratch`, which must exist."""
        return []

    def mounts(self, process: Process, place: Place) -> list[Path]:
        """Each is seen inside at the path that it has outside."""
        ours = [*place.allocation.mounts, place.allocation.scratch, kernel_root(self.site)]
        return list(dict.fromkeys([*ours, *self.site.runtime(process.runtime).mounts]))

    @property
    def is_unpacked_first(self) -> bool:
        """Whether one empty process must have ended in it, on each node, before any other starts."""
        return False

    def prepare(self, process: Process, place: Place) -> None:
        """Make what `command` expects on this node."""

    def command(self, process: Process, place: Place) -> list[str]:
        """What precedes the process's script."""
        return []

    def environment(self, inherited: dict[str, str], place: Place) -> dict[str, str]:
        """That of `command`."""
        return inherited

    def first_lines(self, process: Process, place: Place) -> list[str]:
        """Of the process's script."""
        return []

    def stop(self, started: Sequence[Process], place: Place) -> None:
        """Signal those that are no descendants of ours."""

    def clean_up(self, node: int, place: Place) -> None:
        """Once its processes are gone, and before the scratch folder is removed."""
