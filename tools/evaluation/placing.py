"""Where `opd benchmark` runs its engines: on this machine, or in a job that runs the same command."""

import dataclasses
import os
import shlex
import sys
from pathlib import Path

from opd.shared.engines.servers import site_flags
from opd.shared.errors import BadInput
from opd.shared.runtime import slurm
from opd.shared.runtime.containers import Container, container_of
from opd.shared.spec.loader import default_site
from opd.shared.spec.spec import Spec
from opd.tools.evaluation.one_job import run_as_job
from opd.tools.evaluation.request import Request
from opd.tools.evaluation.serving import Fleet


def sized(request: Request, stored: Spec | None = None) -> Request:
    """A job takes a whole node unless it is told otherwise."""
    if not request.slurm:
        return request
    if not (stored or request.site or default_site()):
        raise BadInput("--slurm needs a site. Copy config/sites/example.yaml, edit it, and pass --site FILE.")
    spec = request.spec(stored)
    return dataclasses.replace(request, gpus=spec.site.benchmark.gpus or spec.layout.gpus_per_node)


def _check_image(container: Container, key: str, has_slurm: bool) -> None:
    if container.refusal:
        raise BadInput(f"{key}.image: {container.refusal}")
    if container.needs_slurm and not has_slurm:
        raise BadInput(
            f"{key}.image: Pyxis needs Slurm. Add --slurm, set `container: apptainer` or name an environment."
        )
    if container.file.exists():
        return
    absent = f"{key}.image: there is no {container.file}."
    if not container.is_imported:
        raise BadInput(absent)
    scratch = container.site.scratch_dir / f"opd-import-{os.getuid()}"
    folders = shlex.join(["mkdir", "-p", str(container.file.parent), str(scratch)])
    raise BadInput(f"{absent} Run: {folders} && {shlex.join(container.import_command(container.file, scratch))}")


def check_engines(request: Request, spec: Spec) -> None:
    """What can be refused before a model is downloaded or a GPU is paid for."""
    fleet, visible = Fleet.of(spec), os.environ.get("CUDA_VISIBLE_DEVICES")
    runtime, key = spec.site.runtime(fleet.engine), f"runtimes.{fleet.engine}"
    if fleet.engine != "builtin":
        site_flags(fleet.engine, runtime)
    for warning in spec.site.warnings():
        print(f"Warning: {warning}", file=sys.stderr)
    if visible and not request.slurm and visible.count(",") + 1 < fleet.gpus:
        raise BadInput(f"{fleet.gpus} GPUs are asked for, but CUDA_VISIBLE_DEVICES is {visible}. Lower --gpus.")
    if runtime.environment and not (runtime.environment / "bin" / runtime.python).exists():
        raise BadInput(f"{key}.environment: there is no {runtime.environment / 'bin' / runtime.python}.")
    if runtime.image:
        _check_image(container_of(spec.site, fleet.engine), key, has_slurm=bool(request.slurm or slurm.own_job()))


def submit(request: Request, spec: Spec, model: Path, folder: Path) -> None:
    """The job is given a folder, since a compute node may not reach the hub."""
    argv = dataclasses.replace(request, model=str(model)).argv()
    run_as_job(argv, site=spec.site, folder=folder, gpus=Fleet.of(spec).gpus)
