"""The supervisor's entry point for training. It hands the runtime the adapter's reader."""

import contextlib
import time
import traceback
from pathlib import Path

from opd.frameworks.registry import adapter_for
from opd.shared.cost import spent_usd
from opd.shared.errors import BadInput
from opd.shared.files import log_tail, write_json
from opd.shared.findings import Finding
from opd.shared.plan import Deviation, Placement
from opd.shared.records import Update
from opd.shared.run_folder import RunFolder
from opd.shared.run_models import Models
from opd.shared.runtime import host_memory
from opd.shared.runtime.attempts import Outcome
from opd.shared.runtime.devices import visible_devices
from opd.shared.runtime.guard import supervise
from opd.shared.runtime.kernels import KeptKernels
from opd.shared.runtime.node_checks import check_node
from opd.shared.runtime.supervisor import Supervisor
from opd.shared.runtime.watchdog import Watchdog
from opd.shared.spec.layout import SHARED
from opd.tools.campaign import smoke
from opd.tools.campaign.checks.first_updates import UpdateChecks
from opd.tools.campaign.checks.versions import version_difference


class TrainingWatch:
    def __init__(self, supervisor: Supervisor) -> None:
        self.supervisor, self.attempt = supervisor, supervisor.attempt
        self.run = RunFolder(self.attempt.owner)
        self.spec = spec = self.run.read_spec()
        self.adapter = adapter_for(spec.framework)
        self.watchdog = Watchdog(
            spec,
            started_at=self.attempt.start.started_at,
            spent_before_usd=spent_usd(self.run, spec, before=self.attempt) or 0.0,
            teachers_are_probed=any(each.teaches for each in supervisor.plan.processes),
        )
        self.checks = UpdateChecks(spec, self.adapter, self.attempt)
        self.updates: list[Update] = []
        self.placements: list[Placement] = []
        self.watched: set[str] = set()
        self.versions = {each.name: each.pinned_version for each in supervisor.plan.processes if each.pinned_version}
        self.next_read: float | None = None
        self.pauses = smoke.is_stopped_by_us(spec, self.adapter, self.attempt)
        self.slot_of: dict[int, int] = {}
        self.kernels = KeptKernels(spec.site, spec.layout.gpu, supervisor.own) if spec.layout.keep_kernels else None

    def __call__(self) -> Outcome | None:
        if self.next_read is None:
            self.next_read = 0.0
            return self._begin()
        if (began := time.monotonic()) < self.next_read:
            return None
        is_lead = self.supervisor.node == 0
        of_lead = [self._read_updates, self._read_endpoints, self._read_versions] if is_lead else []
        for read in (self._read_placements, *of_lead):
            try:
                read()
            except Exception:  # noqa: BLE001 (a fault in one reader must cost neither the others nor the run)
                traceback.print_exc()
        # A small model leaves a smoke run only seconds between its two saves, in which it must be stopped.
        self.next_read = began + (0.2 if self.pauses else max(1.0, 30 * (time.monotonic() - began)))
        if not is_lead:
            return None
        lost = self.watchdog.check(time.time(), self.updates, self.supervisor.all_started)
        return self._judge() or lost or self._pause()

    def _judge(self) -> Outcome | None:
        try:
            return self.checks(self.updates)
        except Exception:  # noqa: BLE001 (nor must a fault in a check)
            traceback.print_exc()
            return None

    def _pause(self) -> Outcome | None:
        """Not before the saved update is on record, and so judged: some frameworks save first and log afterwards."""
        if self.pauses and self.updates and self.adapter.resume_point(self.run) == smoke.PAUSE_AFTER:
            return Outcome(status="done", reason="A smoke run stops after its first save, to resume from it.")
        return None

    def _begin(self) -> Outcome | None:
        supervisor, layout = self.supervisor, self.spec.layout
        if layout.executor == "local" and layout.device != "cpu":
            self.slot_of = {device.number: slot for slot, device in enumerate(visible_devices())}
        supervisor.capture.watch_node(supervisor.node, self._gpu_roles)
        if self.kernels:
            self.kernels.fetch()
        if not layout.place.owns_nodes:
            return None
        gpus = (layout.gpus_per_node, str(layout.gpu))
        cpu_will_do = self.adapter.runs_on_cpu and layout.device != "cuda"
        node = supervisor.node
        return check_node(self.attempt, supervisor.board, supervisor.plan, node, gpus, cpu_will_do, self._memory())

    def end(self) -> None:
        """Kernels are kept only from a launch that has shown them to work."""
        with contextlib.suppress(BadInput, OSError):  # a damaged log shows nothing
            if self.kernels and self.adapter.updates(self.attempt.path):
                self.kernels.keep()

    def _memory(self) -> Finding | None:
        spec, node = self.spec, self.supervisor.node
        if (student := Models(self.run).ready(spec.recipe).get("base")) is None:
            return None
        slots = spec.layout.slots(spec.recipe)
        gpus = sum(len(slot.gpus) for slot in slots if (slot.role, slot.node) == ("trainer", node))
        name = self.supervisor.allocation.nodes[node].name
        return host_memory.save_finding(spec, Path(student), gpus, host_memory.usable_bytes(), f"Node {name}")

    def _gpu_roles(self) -> dict[int, str]:
        """A framework reports the machine's own numbers, which are the slots' only where it is all ours."""
        me, layout = self.supervisor.allocation.nodes[self.supervisor.node], self.spec.layout
        found = [each for each in self.placements if each.host in (me.address, me.name)]
        planned = {gpu: process.role for process in self.supervisor.own for gpu in process.gpus or ()}
        roles = planned | {self.slot_of.get(gpu, gpu): each.role for each in found for gpu in each.gpus}
        pooled = ("trainer", "policy", *(["teacher"] if layout.colocate_teachers else [])) if layout.colocate else ()
        return {gpu: SHARED if role in pooled else role for gpu, role in roles.items()}

    def _read_updates(self) -> None:
        self.updates = self.adapter.updates(self.attempt.path)

    def _read_placements(self) -> None:
        before, self.placements = self.placements, self.adapter.placements(self.attempt.path)
        if self.placements != before and self.supervisor.node == 0:
            roles = [each.model_dump() for each in self.placements]
            write_json(self.attempt.path / "placement.json", {"format_version": 1, "roles": roles})

    def _read_endpoints(self) -> None:
        for endpoint in self.adapter.endpoints(self.attempt.path):
            if endpoint.name not in self.watched:
                self.watched.add(endpoint.name)
                self.supervisor.capture.watch(endpoint.name, endpoint.role, endpoint.metrics_url)

    def _read_versions(self) -> None:
        for name in self.versions.keys() & self.supervisor.reached:
            self._compare_version(name, log_tail(self.attempt.log(name), 1).strip(), self.versions.pop(name))

    def _compare_version(self, process: str, found: str, pin: str) -> None:
        """Images float, so another version is a recorded deviation and not a failure."""
        if (reason := version_difference(self.spec.framework, process, found, pin)) is None:
            return
        print(f"Warning: {reason}")
        plan = self.run.read_plan() or self.supervisor.plan
        self.run.write_plan(
            plan.model_copy(update={"deviations": [*plan.deviations, Deviation(field="version", reason=reason)]})
        )


if __name__ == "__main__":
    supervise(TrainingWatch, TrainingWatch.end)
