"""Slurm. submitit submits; the state of a job is read from `squeue`, so no accounting database is needed."""

import contextlib
import math
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opd.shared.errors import BadInput, RunFailed
from opd.shared.runtime.scripts import render
from opd.shared.spec.cluster import Slurm

_ENDED = {
    "COMPLETED",
    "FAILED",
    "CANCELLED",
    "TIMEOUT",
    "NODE_FAIL",
    "PREEMPTED",
    "OUT_OF_MEMORY",
    "BOOT_FAIL",
    "DEADLINE",
}
_PAUSES_S = (1, 2, 5, 10, 20, 30, 60, 60, 60, 60, 60, 60, 0)  # long enough for a controller to restart
_OUTAGE = re.compile("timed out|unable to contact|temporarily|zero bytes|connection refused", re.IGNORECASE)
UNSAFE_IN_PATHS = "\"'\\%$`\n\r,:"
"""sbatch gives some of these a meaning in a log's path, and Pyxis the others in a mount."""


@dataclass(frozen=True)
class Request:
    """What a job asks for."""

    stage: str
    seconds: float
    nodes: int = 1
    gpus: int = 0
    """Per node."""
    whole_nodes: bool = False
    cpus: int = 4
    memory_gb: int = 16
    """These two are the least that it gets; GPUs bring the site's share with them."""
    after: str | None = None
    exclude: tuple[str, ...] = ()


@dataclass(frozen=True)
class Job:
    state: str
    reason: str
    started_at: float | None
    ended_at: float | None

    @property
    def is_over(self) -> bool:
        return self.state in _ENDED


def _options(request: Request, site: Slurm) -> dict[str, object]:
    chosen = {
        "partition": site.partition if request.gpus else site.cpu_partition or site.partition,
        "account": site.account,
        "qos": site.qos,
        "dependency": request.after and f"afterany:{request.after}",
        "gres": request.gpus and f"{site.gres}:{request.gpus}",
    }
    options: dict[str, object] = {"job-name": f"opd-{request.stage}", "nodes": request.nodes, "ntasks-per-node": 1}
    options |= {"time": math.ceil(request.seconds / 60)} | {key: value for key, value in chosen.items() if value}
    if request.whole_nodes:
        options |= {"exclusive": None, "mem": 0}  # overlapping steps fail unless the job names its memory
    else:
        options["cpus-per-task"] = max(request.gpus * site.cpus_per_gpu, request.cpus)
        options["mem"] = f"{max(request.gpus * site.memory_gb_per_gpu, request.memory_gb)}G"
    if request.gpus:
        options |= {key.replace("_", "-"): value for key, value in site.options.items()}
    if request.exclude:
        options["exclude"] = ",".join(filter(None, [str(options.get("exclude") or ""), *request.exclude]))
    return options


def log_of(folder: Path, job: str) -> Path:
    return folder / f"{job}.log"


def batch_script(request: Request, site: Slurm, folder: Path) -> str:
    options = _options(request, site)
    return render(
        "job.sbatch.j2",
        options={name: value for name, value in options.items() if not isinstance(value, bool)},
        switches=[name for name, value in options.items() if value is True],
        folder=folder,
        log=log_of(folder, "%j"),
        srun_cpus=f" --cpus-per-task={cpus}" if (cpus := options.get("cpus-per-task")) else "",  # not inherited
        command=shlex.join([sys.executable, "-P", "-u", "-m", "submitit.core._submit", str(folder)]),
    )


def _call(*argv: str, stdin: str = "") -> subprocess.CompletedProcess[str]:
    if shutil.which(argv[0]) is None:
        raise BadInput(f"There is no {argv[0]} on this machine. Run this on a login node of the cluster.")
    env = {name: value for name, value in os.environ.items() if not name.startswith(("SQUEUE_", "SCANCEL_", "SINFO_"))}
    env["SLURM_TIME_FORMAT"] = "%s"
    return subprocess.run(argv, input=stdin, env=env, capture_output=True, text=True, errors="replace", check=False)


@contextlib.contextmanager
def _outside_this_job() -> Iterator[None]:
    """A job that is submitted from a job would otherwise inherit its shape, and its lack of GPUs."""
    from submitit.helpers import clean_env

    which_cluster = {name: value for name, value in os.environ.items() if name in ("SLURM_CONF", "SLURM_CONF_SERVER")}
    with clean_env(extra_names=("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES")):
        os.environ.update(which_cluster)
        yield


def refusal(request: Request, site: Slurm, folder: Path) -> str | None:
    """Why Slurm would never run this job. Plain `sbatch` accepts some that would wait for ever."""
    with _outside_this_job():
        done = _call("sbatch", "--test-only", stdin=batch_script(request, site, folder))
    return None if done.returncode == 0 else " ".join(done.stderr.split())


def most_memory(site: Slurm) -> int | None:
    """In bytes, of the partition's largest node. None where Slurm does not say, or was never told its nodes' memory."""
    if shutil.which("sinfo") is None:
        return None
    partition = site.options.get("partition", site.partition)
    done = _call("sinfo", "--noheader", "--exact", "--format=%m", f"-p{partition}" if partition else "--all")
    mebibytes = max(map(int, re.findall(r"\d+", done.stdout)), default=0)
    return mebibytes * 2**20 if mebibytes > 1 else None


def submit(request: Request, site: Slurm, folder: Path, function: Callable[..., None], *args: Any) -> str:
    """Run `function(*args)` once on each node. It must be importable there, and its arguments plain."""
    from submitit import SlurmExecutor
    from submitit.core.utils import FailedJobError, FailedSubmissionError

    class Executor(SlurmExecutor):
        def _make_submission_file_text(self, command: str, uid: str) -> str:
            return batch_script(request, site, folder)

    for pause in _PAUSES_S:
        try:
            with _outside_this_job():
                return str(Executor(folder).submit(function, *args).job_id)
        except (FailedJobError, FailedSubmissionError) as error:
            why = str(error)
        if not _OUTAGE.search(why):
            break
        time.sleep(pause)
    raise RunFailed(f"Slurm refused the {request.stage} job: {why}")


def _moment(text: str) -> float | None:
    return float(text) if text.isdigit() else None


def job(job_id: str) -> Job | None:
    """None once Slurm has forgotten it. A controller that does not answer is asked again, and never taken for that."""
    for pause in _PAUSES_S:
        done = _call("squeue", "--noheader", "--states=all", f"--jobs={job_id}", "--format=%T|%r|%S|%e")
        if done.returncode == 0 or "Invalid job id" in done.stderr:
            break
        time.sleep(pause)
    else:
        raise RunFailed(f"squeue does not answer: {done.stderr.strip()}")
    if not done.stdout.strip() and shutil.which("sacct"):
        done = _call(
            "sacct", "--noheader", "--allocations", "--parsable2", f"--jobs={job_id}", "--format=State,Reason,Start,End"
        )
    if done.returncode != 0 or not done.stdout.strip():
        return None
    state, reason, start, end = done.stdout.strip().splitlines()[-1].split("|")
    return Job(state.split()[0], reason, _moment(start), _moment(end))


def is_active(job_id: str | None) -> bool:
    found = job(job_id) if job_id else None
    return found is not None and not found.is_over


def cancel(ids: Sequence[str], signal_name: str | None = None) -> None:
    """Jobs, or steps as `JOB.STEP`."""
    _call("scancel", *([f"--signal={signal_name}"] if signal_name else []), *ids)


def own_job() -> str | None:
    """The job of ours that this process is a task of. A user's own interactive allocation is not one."""
    return os.environ.get("SLURM_JOB_ID") if os.environ.get("SUBMITIT_EXECUTOR") == "slurm" else None


def step_environment(env: dict[str, str]) -> dict[str, str]:
    """For an `srun` inside a step, which would read that step's variables as its own options."""
    kept = ("SLURM_JOB_ID", "SLURM_JOBID", "SLURM_CONF", "SLURM_CLUSTER_NAME", "SLURM_CPUS_PER_TASK")
    env = {name: value for name, value in env.items() if name in kept or not name.startswith(("SLURM_", "PMI"))}
    return env | ({"SRUN_CPUS_PER_TASK": env["SLURM_CPUS_PER_TASK"]} if "SLURM_CPUS_PER_TASK" in env else {})
