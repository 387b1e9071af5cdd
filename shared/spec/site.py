"""The site: what is particular to one machine or cluster. It may change between attempts of a run."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from opd.shared.spec.cluster import Lines, Runtime, Slurm, Smoke
from opd.shared.spec.engines import BenchmarkEngines
from opd.shared.spec.fields import Duration, Environment, Extensions, LocalPath, Name, Positive, Strict, Usd, sane
from opd.shared.spec.hosted import HostedSite

_FOR_A_SHELL = re.compile(r"\$(\w+|\{[A-Z_]\w*\}?|\()|(?<![^:= ])~[\w.-]*(?![^/: ])")
"""`${lower.case}` is left out: that is a reference in Hydra."""


def _texts(value: object, key: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for name, each in value.items():
            if key or name not in ("name", "setup"):
                yield from _texts(each, f"{key}.{name}" if key else name)
    elif isinstance(value, list):
        for each in value:
            yield from _texts(each, key)
    elif isinstance(value, str):
        yield key, value


class Gpu(Strict):
    peak_tflops: Annotated[Positive, sane(10**6, least=0.001)]
    """Dense bf16."""
    memory_gb: Annotated[Positive, sane(10_000, least=0.1)]
    usd_per_hour: Usd | None = None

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
    scrape_interval_s: Annotated[float, Field(ge=0.05), sane(86_400)] = 5.0
    env: Environment = Field(default_factory=dict)
    env_prepend: Extensions = Field(default_factory=dict)
    env_append: Extensions = Field(default_factory=dict)

    update_timeout: Duration | None = 1800
    max_usd: Annotated[Positive, sane(10**8)] | None = None
    """A cap on the whole run, over all its stages and attempts."""
    skip_checks: tuple[Literal["teacher_prompt", "host_memory", "logprob_gap", "policy_probe", "first_score"], ...] = ()

    slurm: Slurm = Slurm()
    runtimes: dict[Name, Runtime] = Field(default_factory=dict)
    """By the name of a framework, or `vllm` or `sglang`."""
    container: Literal["pyxis", "apptainer"] = "pyxis"
    """What starts the runtimes that are images."""
    container_options: Lines = ()
    """Further options of `srun` for Pyxis, or of `apptainer exec`."""
    unpack_once: bool = True
    """Pyxis unpacks an image once a node, under a name. A name turns its `use_squashfuse` off."""
    setup: Lines = ()
    """Shell lines that run before each process, outside its container."""
    smoke: Smoke = Smoke()
    network_interface: str | None = None
    scratch_dir: LocalPath = Path("/tmp")
    """On each node's own disk."""
    first_port: Annotated[int, Field(ge=1024, le=30_000)] = 20_000
    benchmark: BenchmarkEngines = BenchmarkEngines()
    hosted: HostedSite = HostedSite()

    @field_validator("runtimes", mode="before")
    @classmethod
    def _usual_names(cls, runtimes: Any) -> Any:
        """`Prime_RL` is `prime-rl`."""
        if not isinstance(runtimes, dict):
            return runtimes or {}
        usual = {name: name.lower().replace("_", "-") for name in runtimes}
        return {name if name == usual[name] else usual[name]: runtime for name, runtime in runtimes.items()}

    def runtime(self, name: str | None) -> Runtime:
        return self.runtimes.get(name or "", Runtime())

    def warnings(self) -> Iterator[str]:
        """Of text that is written as for a shell, which only `setup` is given to."""
        for key, text in _texts(self.model_dump(mode="json")):
            if found := list(dict.fromkeys(each[0] for each in _FOR_A_SHELL.finditer(text))):
                mend = "Write the value out."
                if variable := re.search(r"\benv\.(\w+)$", key):
                    mend += f" To add a folder to the variable, use `env_prepend: {{{variable[1]}: FOLDER}}`."
                yield f"Site {self.name}: {key}: {', '.join(found[:3])} stays literal, and is not expanded. {mend}"

    @property
    def cache(self) -> Path:
        return self.cache_dir or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "opd-bench"
