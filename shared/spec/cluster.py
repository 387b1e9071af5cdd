"""The parts of a site that describe a cluster: its scheduler, and where frameworks are installed."""

import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from opd.shared.spec.fields import (
    Count,
    Duration,
    Environment,
    Extensions,
    FreeForm,
    KeyProblem,
    LocalPath,
    Strict,
    local_path,
    sane,
    without_secrets,
)
from opd.shared.spec.yaml_text import Text, inferred


def _one_word(value: str) -> str:
    if not value or any(character.isspace() or character in "'\"`$\\#" for character in value):
        raise ValueError("Slurm takes this as one word, without spaces, quotes, `$`, `#` or `\\`")
    return value


Word = Annotated[str, AfterValidator(_one_word)]
_OURS = {"nodes", "ntasks", "ntasks-per-node", "time", "dependency", "output", "error", "array", "wrap", "job-name"}
_NO_JOB_NUMBER = {"help", "parsable", "quiet", "test-only", "usage", "version", "wait"}
_SWITCHES = {
    *("contiguous", "exclusive", "get-user-env", "hold", "ignore-pbs", "no-kill", "no-requeue", "overcommit"),
    *("oversubscribe", "reboot", "requeue", "spread-job", "stepmgr", "use-min-nodes", "verbose"),
}
_ANSWERS = {"true": True, "yes": True, "on": True, "": True, "false": False, "no": False, "off": False}


def _option(name: str, value: object) -> object:
    """`yes` is a switch's `true`, but the value of an option such as `kill-on-invalid-dep`."""
    spelt = name.replace("_", "-")
    if spelt in _NO_JOB_NUMBER and isinstance(name, Text):
        raise KeyProblem(name, "with this, sbatch would not answer with the job's number. Remove it")
    if spelt in _SWITCHES and not isinstance(value, list | dict):
        return _ANSWERS.get("" if value is None else str(value).lower(), value)
    if not isinstance(value, str | bool):
        raise KeyProblem(name, "give one value, or `true` for an option that takes none")
    return switch if isinstance(switch := inferred(value), bool) else value


def _word_or_switch(value: str | bool) -> str | bool:
    return value if isinstance(value, bool) else _one_word(value)


class Slurm(Strict):
    partition: Word | None = None
    cpu_partition: Word | None = None
    """For the jobs that need no GPU. `partition` when not given."""
    account: Word | None = None
    qos: Word | None = None
    gres: Word = "gpu"
    """What precedes the count in `--gres`, such as `gpu:h100`."""
    options: dict[Word, Annotated[str | bool, AfterValidator(_word_or_switch)]] = Field(default_factory=dict)
    """Further sbatch options for the jobs with GPUs, without their dashes. True is one without a value."""
    cpus_per_gpu: Annotated[Count, sane(1024)] = 8
    memory_gb_per_gpu: Annotated[Count, sane(10_000)] = 100
    """These two size the jobs that take part of a node. Training takes whole nodes."""
    stage_time_limit: Duration = 2 * 3600
    """For every stage but training."""
    max_resumes: Annotated[int, Field(ge=0, le=100)] = 2

    @field_validator("options", mode="before")
    @classmethod
    def _with_switches(cls, options: Any) -> Any:
        if not isinstance(options, dict):
            return options or {}
        return {name: _option(name, value) for name, value in options.items()}

    @model_validator(mode="after")
    def _options_are_free(self) -> Self:
        for option in self.options:
            if option.replace("_", "-") in _OURS or option.startswith("-"):
                raise KeyProblem(("options", option), "write options without dashes, and none that a stage sets itself")
        return self


class Smoke(Strict):
    """What `--smoke` puts in place of a cluster run's limits."""

    time_limit: Duration | None = None
    """For each job with GPUs. When not given, the job gets `startup_timeout` for each model that it loads in turn,
    and a quarter of an hour, within its usual limit."""
    max_resumes: Annotated[int, Field(ge=0, le=100)] = 0


def _as_lines(value: Any) -> Any:
    return [value] if isinstance(value, str) else value or []


def _plain_lines(lines: tuple[str, ...]) -> tuple[str, ...]:
    """A secret may be read from a file or another variable, but not be written out."""
    for line in lines:
        if "\0" in line:
            raise ValueError("this cannot be a line of a shell script")
        without_secrets(dict.fromkeys(re.findall(r"""\b([A-Z_][A-Z\d_]*)=["']?[^\s"'$`]""", line)))
    return lines


Lines = Annotated[tuple[str, ...], BeforeValidator(_as_lines), AfterValidator(_plain_lines)]
"""A list, or one text."""


def _image(value: Any) -> Any:
    return value if "://" in str(value) else local_path(value)


class Runtime(Strict):
    """Where a framework or an engine runs: in a container, in an environment on the host, or else on PATH."""

    image: Annotated[str, BeforeValidator(_image)] | None = None
    """A `.sqsh` file for Pyxis, a `.sif` for Apptainer, or `docker://...` to import once."""
    environment: LocalPath | None = None
    """A virtual or conda environment."""
    source: str | None = None
    """The framework's checkout, as its processes see it, where that differs from its image's usual place."""
    python: str = "python3"
    mounts: tuple[LocalPath, ...] = ()
    """Further host folders for the container. The run, the models and the scratch folder are always mounted."""
    env: Environment = Field(default_factory=dict)
    env_prepend: Extensions = Field(default_factory=dict)
    env_append: Extensions = Field(default_factory=dict)
    settings: Annotated[FreeForm, AfterValidator(without_secrets)] = Field(default_factory=dict)
    """Raw settings of the framework or engine, passed on as they are."""
    other_flags: Lines = ()
    """Flags among those settings that this runtime's engine has, and `config/engine-flags.yaml` does not list."""

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if self.image and self.environment:
            raise ValueError("give either image or environment")
        return self
