"""Apptainer: the image is mounted and not unpacked, and each process is a child of its node's supervisor."""

import os
import subprocess
from pathlib import Path

from opd.shared.plan import Process
from opd.shared.runtime.containers.interface import Container, Place


def _overlays(node: int, place: Place) -> Path:
    return place.allocation.scratch / f"overlays-{node}"


class Apptainer(Container):
    suffix = ".sif"

    def import_command(self, target: Path, scratch: Path) -> list[str]:
        variables = [f"APPTAINER_CACHEDIR={scratch / 'apptainer-cache'}", f"APPTAINER_TMPDIR={scratch}"]
        # mksquashfs would take a quarter of the node's memory, which is more than the job has.
        return ["env", *variables, "apptainer", "build", "--mksquashfs-args", "-mem 4G", str(target), self.image]

    def prepare(self, process: Process, place: Place) -> None:
        (_overlays(process.node, place) / process.name).mkdir(parents=True, exist_ok=True)

    def command(self, process: Process, place: Place) -> list[str]:
        # Images expect to be root. A real root may lack a capability, and then needs a user namespace too.
        as_root = ["--userns"] if os.getuid() == 0 else ["--fakeroot", "--ignore-fakeroot-command"]
        return [
            "apptainer",
            "--silent",  # but for errors: a process's last line of output may be read
            "exec",
            "--nv",  # harmless without a driver
            *as_root,
            "--no-eval",
            "--no-mount=home,tmp,cwd",  # the image's own home is where Miles and Slime are installed
            "--pwd=/",
            f"--overlay={_overlays(process.node, place) / process.name}",  # --writable-tmpfs holds only 64 MB
            *(f"--bind={path}" for path in self.mounts(process, place)),
            *self.site.container_options,
            str(self.file),
        ]

    def environment(self, inherited: dict[str, str], place: Place) -> dict[str, str]:
        return inherited | {"APPTAINER_TMPDIR": str(place.allocation.scratch)}

    def clean_up(self, node: int, place: Place) -> None:
        """The kernel leaves a folder in each overlay that not even its owner may enter."""
        subprocess.run(["chmod", "-R", "u+rwX", _overlays(node, place)], capture_output=True, check=False)
