"""The site: what is particular to one machine or cluster. It may change between attempts of a run."""

import os
import re
from pathlib import Path
from typing import Annotated

from pydantic import Field, field_validator

from opd.shared.spec.fields import Duration, KeyProblem, LocalPath, Positive, Strict

_SECRET = re.compile(r"(^|_)(TOKEN|KEY|APIKEY|SECRET|PASSWORD|PASSWD|CREDENTIALS?)$", re.IGNORECASE)


class Gpu(Strict):
    peak_tflops: Positive
    """Dense bf16."""
    memory_gb: Positive
    usd_per_hour: Annotated[float, Field(ge=0)] | None = None

    @property
    def peak_flops(self) -> float:
        return self.peak_tflops * 1e12


class Site(Strict):
    name: str
    gpus: dict[str, Gpu] = Field(default_factory=dict)
    """`config/hardware.yaml`, with this site's prices and additions laid over it."""
    cache_dir: LocalPath | None = None
    time_limit: Duration | None = None
    startup_timeout: Duration = 3600
    scrape_interval_s: Annotated[float, Field(ge=0.05)] = 5.0
    env: dict[str, str] = Field(default_factory=dict)

    @field_validator("env")
    @classmethod
    def _plain_variables(cls, env: dict[str, str]) -> dict[str, str]:
        for name, value in env.items():
            if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) or "\0" in value:
                raise KeyProblem(name, "this cannot be an environment variable")
            if _SECRET.search(name):
                raise KeyProblem(name, "the site is saved with the run, so export secrets in your shell instead")
        return env

    @property
    def cache(self) -> Path:
        return self.cache_dir or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "opd-bench"
