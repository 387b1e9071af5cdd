"""What a framework must provide. An adapter is pure: it plans and it reads, and it starts nothing."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from opd.shared.records import Sample, Update
from opd.shared.run_folder import RunFolder
from opd.shared.runtime.plan import Plan
from opd.shared.spec.spec import Spec


@dataclass(frozen=True)
class Launch:
    """What is known only when a launch begins. `opd plan` fills it with stand-in values."""

    run: RunFolder
    folder: Path
    """This attempt's own folder, where the plan's files are written and the framework's output belongs."""
    models: Mapping[str, str]
    """The folders of `base` and of each `teacher-<task>`."""
    hosts: Sequence[str]
    """The address of each node, in the order of the layout."""
    ports: range
    """Free on every node."""
    cores: int
    """Per node."""
    finished: int = 0
    """The update to resume after."""


class Adapter(ABC):
    @abstractmethod
    def plan(self, spec: Spec, launch: Launch) -> Plan:
        """Map every recipe field, or declare a deviation, or raise `BadInput`."""

    @abstractmethod
    def updates(self, attempt: Path) -> list[Update]:
        """The finished updates of one attempt, in order. Called on a run in progress too."""

    @abstractmethod
    def samples(self, attempt: Path) -> Iterator[Sample]:
        """The trained samples of one attempt, in the order of their updates."""

    def resume_point(self, run: RunFolder) -> int:
        """The last update that training can go on from, or 0."""
        return max(run.exported_updates(), default=0)

    def check_installed(self, spec: Spec) -> None:  # noqa: B027 (most frameworks need nothing on this machine)
        """Raise `BadInput` if something that this machine must have for a run is missing."""
