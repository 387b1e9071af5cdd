"""What a framework must provide. An adapter is pure: it plans and it reads, and it starts nothing."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from opd.shared.errors import BadInput, RunFailed
from opd.shared.plan import Endpoint, Placement, Plan
from opd.shared.records import Metrics, Sample, Update
from opd.shared.run_folder import RunFolder
from opd.shared.runtime.ports import BLOCK
from opd.shared.spec.spec import Spec
from opd.shared.workings import Workings


@dataclass(frozen=True)
class Launch:
    """What is known only when a launch begins. `opd plan` fills it with stand-in values."""

    run: RunFolder
    folder: Path
    """This attempt's own folder, where the plan's files are written and the framework's output belongs."""
    models: Mapping[str, str]
    """The folders of `base` and of each `teacher-<task>`."""
    hosts: Sequence[str]
    """The address of each node, in the order of the layout. They ascend numerically, as Ray sorts them."""
    ports: range
    """Ours on every node: `local_ports`, or 1,023 for a node on this machine, or 2,000 on a cluster."""
    cores: int
    """Per node."""
    finished: int = 0
    """The update to resume after."""
    scratch: Path = Path("/tmp/opd")
    """A short path on each node's own disk, shared by that node's processes and removed afterwards."""


class Adapter(ABC):
    runs_on_cpu = False
    trains_lora = False
    """Whether it follows `hosted.lora_rank`. A recipe that gives a rank is refused by any other."""
    follows: frozenset[str] = frozenset()
    """Those of `spec.options.OPTIONS` that its plan accounts for. A spec that asks for another is refused."""
    local_ports: int = BLOCK - 1
    """How many ports in a row a launch on a layout without nodes gets, up to 1,023."""
    local_recipe: str | None = None
    """The recipe that it takes in place of `mini` on one machine, when the user names none."""
    workings: Workings | None = None
    """Its scheduling rule, trainer and engine, for `opd estimate`. Without them, time and memory are unknown."""

    def with_defaults(self, spec: Spec) -> Spec:
        """The spec as it was loaded, with whatever the adapter fills in, such as its runtime."""
        return spec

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

    def convert(self, spec: Spec, launch: Launch) -> Plan | None:
        """One node's work that turns the base into the framework's own format. None when none is needed, or left."""
        return None

    def export(self, spec: Spec, launch: Launch, update: int, target: Path) -> Plan | Path:
        """One node's work that writes a saved update to `target` as Hugging Face weights, or where those already are.

        The campaign then rewrites them in the base's tensor layout, refuses them if any are missing, and stores them
        as `run.checkpoint(update)`. A framework that writes that folder itself is never asked.
        """
        raise RunFailed(f"Training ended without a checkpoint of update {update}.")

    def export_gpus(self, spec: Spec) -> int | None:
        """The GPUs of the plan that `export` will give, known before any checkpoint is. None when it gives no plan."""
        return None

    def endpoints(self, attempt: Path) -> list[Endpoint]:
        """Servers whose addresses the framework chose. Asked every few seconds while it runs."""
        return []

    def placements(self, attempt: Path) -> list[Placement]:
        """Where the framework really put its roles, when the plan cannot decide that. Asked like `endpoints`."""
        return []

    def read_logs(self, files: Sequence[Path]) -> list[Update]:
        """The updates in the logs of a run that was started elsewhere, for `opd import`."""
        raise BadInput("This framework's logs cannot be imported. Use `opd import table`.")

    def read_metrics(self, rows: Sequence[Metrics]) -> list[Update]:
        """The updates in the rows of a tracker's export, which holds any few keys. `_step` is the tracker's counter."""
        raise BadInput("This framework's metrics cannot be imported. Use `opd import table`.")

    def check_installed(self, spec: Spec) -> None:  # noqa: B027 (most frameworks need nothing on this machine)
        """Raise `BadInput` if something that this machine must have for a run is missing."""
