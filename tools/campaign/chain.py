"""`jobs/chain.json`: the Slurm jobs of a run, and how far it has come."""

from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, Field

from opd.shared.files import read_json, write_json
from opd.shared.run_folder import RunFolder
from opd.shared.runtime import slurm


class StageJob(BaseModel):
    id: str
    stage: str
    gpus: int
    is_settled: bool = False
    """Whether its end has been looked at."""


def jobs_folder(run: RunFolder) -> Path:
    return run.path / "jobs"


def cancel_marker(run: RunFolder) -> Path:
    """Written without the lock, so that `opd cancel` never has to wait."""
    return jobs_folder(run) / "cancelled"


class Chain(BaseModel):
    format_version: int = 1
    state: Literal["new", "running", "done", "failed", "cancelled"] = "new"
    message: str = ""
    jobs: list[StageJob] = Field(default_factory=list)
    steering_job: str | None = None
    finished_stages: list[str] = Field(default_factory=list)
    resumes: int = 0
    suspect_nodes: list[str] = Field(default_factory=list)
    """These three count from the latest `opd run`."""

    @classmethod
    def of(cls, run: RunFolder) -> Self:
        path = jobs_folder(run) / "chain.json"
        return cls.model_validate(read_json(path)) if path.exists() else cls()

    def save(self, run: RunFolder) -> None:
        write_json(jobs_folder(run) / "chain.json", self.model_dump())

    @property
    def live_ids(self) -> list[str]:
        return [*filter(None, [self.steering_job]), *(job.id for job in self.jobs[-1:])]

    def is_active(self) -> bool:
        return self.state == "running" and any(map(slurm.is_active, self.live_ids))
