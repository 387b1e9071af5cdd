"""`jobs/chain.json`: the Slurm jobs of a run, and how far it has come."""

import re
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, Field

from opd.shared.files import log_tail, write_json
from opd.shared.run_folder import RunFolder
from opd.shared.runtime import slurm
from opd.shared.stored import is_copy, read_stored


class StageJob(BaseModel):
    id: str
    stage: str
    gpus: int
    is_settled: bool = False
    """Whether its end has been looked at."""
    saved_before: int = 0
    """A measure of the exports and responses that there were when it was submitted."""


def jobs_folder(run: RunFolder) -> Path:
    return run.path / "jobs"


def cancel_marker(run: RunFolder) -> Path:
    """Written without the lock, so that `opd cancel` never has to wait."""
    return jobs_folder(run) / "cancelled"


def done_marker(run: RunFolder, job_id: str) -> Path:
    """Slurm forgets a job within minutes, so success is written down."""
    return jobs_folder(run) / f"{job_id}.done"


class Chain(BaseModel):
    format_version: int = 1
    state: Literal["new", "running", "done", "failed", "cancelled", "stopped"] = "new"
    message: str = ""
    jobs: list[StageJob] = Field(default_factory=list)
    home: str | None = None
    """The run folder that the jobs were given."""
    steering_job: str | None = None
    finished_stages: list[str] = Field(default_factory=list)
    resumes: int = 0
    suspect_nodes: list[str] = Field(default_factory=list)
    """These three count from the latest `opd run`."""

    @classmethod
    def of(cls, run: RunFolder) -> Self:
        """A copy of a run has none of the original's jobs: it neither asks after them nor cancels them."""
        path = jobs_folder(run) / "chain.json"
        if not path.exists():
            return cls()
        mend = "Cancel any job that the run still has with scancel, and delete this file. The same `opd run` resumes."
        chain = read_stored(path, cls, mend, needs=("state", "jobs"))
        if chain.state == "running" and is_copy(run.path, home := chain._home(run)):
            note = f"It is a copy of {home}, whose jobs it leaves alone. The same `opd run` resumes it here."
            return cls(
                state="stopped", message=note, jobs=[job.model_copy(update={"is_settled": True}) for job in chain.jobs]
            )
        return chain

    def _home(self, run: RunFolder) -> Path | None:
        """Where a chain does not name it, its last job's script does."""
        if self.home or not self.jobs:
            return Path(self.home) if self.home else None
        script = log_tail(jobs_folder(run) / f"{self.jobs[-1].id}_submission.sh", 200)
        found = re.search(r'^#SBATCH --chdir="(.*)"$', script, re.MULTILINE)
        return Path(found[1]).parent if found else None

    def save(self, run: RunFolder) -> None:
        write_json(jobs_folder(run) / "chain.json", self.model_dump())

    @property
    def live_ids(self) -> list[str]:
        return [*filter(None, [self.steering_job]), *(job.id for job in self.jobs[-1:])]

    def is_active(self) -> bool:
        return self.state == "running" and any(map(slurm.is_active, self.live_ids))
