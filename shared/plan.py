"""The plan: everything that a launch will do, as plain data that can be read before anything runs."""

import sys
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator


class _Data(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Process(_Data):
    name: str
    role: str
    node: int = 0
    gpus: tuple[int, ...] | None = None
    """Which of its node's GPUs it sees. None leaves them all visible."""
    argv: list[str]
    env: dict[str, str] = Field(default_factory=dict)
    secret_env: list[str] = Field(default_factory=list)
    """Variables that get one random secret, the same on every node of a launch and written nowhere."""
    ports: list[int] = Field(default_factory=list)
    service: bool = False
    """A service runs until the launch ends, and its exit is a failure. Any other process must exit with 0."""
    after: list[str] = Field(default_factory=list)
    """Services that must be ready, and other processes that must have finished, before this one starts."""
    ready_url: str | None = None
    ready_port: int | None = None
    """For a service without HTTP: it is ready once this port of its node accepts a connection."""
    metrics_url: str | None = None
    optional: bool = False
    """A service whose death ends the launch only when no other process of its node is left."""
    on_demand: bool = False
    """A service that runs only while the command asks for it. It may share ports, and its death ends nothing."""
    fatal_patterns: list[str] = Field(default_factory=list)
    """Regular expressions for errors that the process logs and then outlives. One match ends the launch."""
    scratch_logs: str | None = None
    """A folder within the node's scratch folder. When the launch fails, the end of each file in it is kept."""
    runtime: str | None = None
    """The entry of the site's `runtimes` that it runs in. None is the host."""
    teaches: str | None = None
    """The task of a teacher server. It is probed at `ready_url`'s host before anything that waits for it starts."""
    pinned_version: str | None = None
    """For a process whose last line of output is a framework's version: any other is recorded as a deviation."""
    is_check: bool = False
    """It needs no GPU and no other node, so a CPU job runs it, and what it waits for, before any GPU is paid for."""


class Endpoint(_Data):
    """A server that the framework started by itself, found while it runs."""

    name: str
    role: str
    metrics_url: str


class Placement(_Data):
    """GPUs that the framework itself gave to a role."""

    role: str
    host: str
    gpus: tuple[int, ...]


class Setting(_Data):
    """How one recipe field reaches the framework."""

    field: str
    key: str
    value: Any


class Deviation(_Data):
    """A recipe or layout field that the framework does not follow exactly, and what that means."""

    field: str
    reason: str


class Plan(_Data):
    format_version: int = 1
    processes: list[Process]
    files: dict[str, str] = Field(default_factory=dict)
    """Text to write, by path within the attempt's folder."""
    settings: list[Setting] = Field(default_factory=list)
    deviations: list[Deviation] = Field(default_factory=list)
    warnings: list[str] = Field(default_factory=list)
    """Of what is done as it was asked, and may well fail or be slow."""

    @model_validator(mode="after")
    def _startable(self) -> Self:
        earlier: set[str] = set()
        ports: set[tuple[int, int]] = set()
        for process in self.processes:
            wanted = {(process.node, port) for port in process.ports if not process.on_demand}
            if process.name in earlier or wanted & ports:
                raise ValueError(f"{process.name} repeats a name or a port")
            if not earlier.issuperset(process.after):
                raise ValueError(f"{process.name} waits for a process that is not listed before it")
            earlier.add(process.name)
            ports |= wanted
        return self


def python_module(module: str, *args: object) -> list[str]:
    """`-P` keeps the working folder off the path, where a `tools/` or `shared/` of someone else's may lie."""
    return [sys.executable, "-P", "-m", module, *map(str, args)]
