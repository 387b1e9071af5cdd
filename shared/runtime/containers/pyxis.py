"""Pyxis: each process is a Slurm step, which Enroot starts in the image."""

import contextlib
import os
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path

from opd.shared.files import digest
from opd.shared.plan import Process
from opd.shared.runtime import slurm
from opd.shared.runtime.containers.interface import Container, Place

# Enroot's own, and a limit: mksquashfs would take a quarter of the node's memory, which is more than the job has.
_SQUASH_OPTIONS = "-comp lzo -noD -exit-on-error -mem 4G"


def _folders(scratch: Path) -> dict[str, str]:
    """Pyxis drops ENROOT_DATA_PATH and its like. Without these Enroot unpacks under HOME, and fails on /run."""
    return {"XDG_DATA_HOME": str(scratch / "enroot-data"), "XDG_RUNTIME_DIR": str(scratch / "enroot-runtime")}


def _step_file(process: Process, place: Place) -> Path:
    return place.folder / "scripts" / f"{process.name}.step"


class Pyxis(Container):
    suffix = ".sqsh"
    needs_slurm = True

    @property
    def refusal(self) -> str | None:
        if self.image.lower().endswith(".sif"):
            return "Pyxis cannot start a .sif file. Set `container: apptainer` in the site, or name a .sqsh file."
        return None

    def import_command(self, target: Path, scratch: Path) -> list[str]:
        variables = _folders(scratch) | {
            "XDG_CACHE_HOME": str(scratch / "enroot-cache"),
            "TMPDIR": str(scratch),
            "ENROOT_SQUASH_OPTIONS": _SQUASH_OPTIONS,
        }
        assignments = [f"{name}={value}" for name, value in variables.items()]
        return ["env", *assignments, "enroot", "import", "--output", str(target), self.image]

    @property
    def is_unpacked_first(self) -> bool:
        """Of two steps that create one named container at once, one fails."""
        return self.site.unpack_once

    def _name(self, node: int, place: Place) -> str:
        """The node is part of it, since a cluster's enroot.conf may give all nodes one folder."""
        return f"opd-{digest([place.allocation.job_id, str(place.folder), node, self.image])[:12]}"

    def command(self, process: Process, place: Place) -> list[str]:
        # Without no_exec, a step would join a running container, and its own mounts would be ignored.
        name = [f"--container-name={self._name(process.node, place)}:no_exec"] if self.site.unpack_once else []
        return [
            "srun",
            "--overlap",  # the supervisor's own step holds the node
            "--nodes=1",
            "--ntasks=1",
            f"--nodelist={place.allocation.nodes[process.node].name}",
            "--cpu-bind=none",
            f"--job-name={process.name}",
            f"--container-image={self.file}",
            *name,
            f"--container-mounts={','.join(f'{path}:{path}' for path in self.mounts(process, place))}",
            "--container-writable",
            "--no-container-mount-home",  # the image's own home is where Miles and Slime are installed
            "--container-remap-root",
            *self.site.container_options,
        ]

    def environment(self, inherited: dict[str, str], place: Place) -> dict[str, str]:
        # CUDA_VISIBLE_DEVICES narrows `all`. An image's own `all` would need a driver on a node without GPUs.
        devices = {"NVIDIA_VISIBLE_DEVICES": "all" if place.has_gpus else "void"}
        return slurm.step_environment(inherited) | _folders(place.allocation.scratch) | devices

    def first_lines(self, process: Process, place: Place) -> list[str]:
        return [
            f'echo "$SLURM_JOB_ID.$SLURM_STEP_ID" >{shlex.quote(str(_step_file(process, place)))}',
            "unset XDG_DATA_HOME XDG_RUNTIME_DIR  # they were for Enroot",
        ]

    def stop(self, started: Sequence[Process], place: Place) -> None:
        """They are children of Slurm's daemon, so Slurm is asked to end them."""
        steps = []
        for process in started:
            with contextlib.suppress(OSError):
                steps += _step_file(process, place).read_text().split()
        if steps:
            slurm.cancel(steps, signal_name="TERM")

    def clean_up(self, node: int, place: Place) -> None:
        """A named container outlives its job, and enroot.conf may have put it outside our scratch folder.

        Under Pyxis's `container_scope=job` it has another name, and Pyxis removes it.
        """
        if self.site.unpack_once:
            argv = ["enroot", "remove", "--force", f"pyxis_{self._name(node, place)}"]
            with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                subprocess.run(argv, env=self.environment(dict(os.environ), place), timeout=120, check=False)
