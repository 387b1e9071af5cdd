"""What the supervisor checks as updates come in: the records, and the policy's servers after the first weight sync."""

import itertools
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial
from pathlib import Path

from opd.shared.adapter import Adapter
from opd.shared.engines.client import EngineClient, server_of
from opd.shared.engines.probe import policy_fault, policy_text
from opd.shared.errors import OpdError, RunFailed
from opd.shared.findings import Finding, skipping
from opd.shared.health import Health
from opd.shared.records import Update
from opd.shared.run_folder import RunFolder
from opd.shared.run_models import Models
from opd.shared.runtime.attempts import Attempt, Outcome
from opd.shared.runtime.notices import warn
from opd.shared.spec.spec import Spec
from opd.tools.analysis.weak_teachers import weak_teachers
from opd.tools.campaign.run_sets import borrow_benchmarks


class UpdateChecks:
    def __init__(self, spec: Spec, adapter: Adapter, attempt: Attempt) -> None:
        self.spec, self.adapter, self.attempt, self.run = spec, adapter, attempt, RunFolder(attempt.owner)
        self.health = Health.of(self.run, spec, partial(warn, attempt))
        self.judged = 0
        self.probed: Future[str | None] = Future()
        self.probe = threading.Thread(target=self._probe_policy, daemon=True)  # a busy server must hold nothing up

    def __call__(self, updates: Sequence[Update]) -> Outcome | None:
        try:
            for update in updates[self.judged :]:
                self.judged += 1
                self._check(update)
        except RunFailed as error:
            return Outcome(status="failed", reason=str(error))
        fault = self.probed.result() if self.probed.done() else None
        return Outcome(status="failed", reason=Finding(fault, skipping("policy_probe")).reason) if fault else None

    def _check(self, update: Update) -> None:
        if self.judged > 1:
            self.health.check(update, [])
            return
        may_sleep = self.spec.layout.colocate and self.spec.layout.nodes
        is_probed = not may_sleep and "policy_probe" not in self.spec.site.skip_checks
        if update.update < self.spec.recipe.updates and is_probed:
            self.probe.start()
        if update.update == 1:
            borrow_benchmarks(self.run, self.spec)  # in a set, an earlier member has scored the base
            for warning in weak_teachers(self.run, self.spec.recipe) if self.spec.layout.place.has_queue else ():
                warn(self.attempt, warning)
        samples = itertools.takewhile(
            lambda each: each.update <= update.update, self.adapter.samples(self.attempt.path)
        )
        self.health.check(update, [each for each in samples if each.update == update.update])

    def _probe_policy(self) -> None:
        """Only servers of our own plan. A framework puts its own to sleep at times, when a request may crash them."""
        servers = [each for each in self.attempt.plan.processes if each.role == "policy" and each.ready_url]
        base = Models(self.run).ready(self.spec.recipe).get("base")
        faults = []
        if servers and base and (text := policy_text(Path(base))):
            for server in servers:
                client = EngineClient(server_of(str(server.ready_url)))
                try:
                    faults.append(policy_fault(client, server.name, text))
                except OpdError as error:
                    print(f"{server.name} could not be probed after the first weight sync: {error}")
        fault = "\n".join(filter(None, faults)) or None
        if fault and not self.spec.recipe.check_teachers:  # a control experiment's student may be random itself
            warn(self.attempt, fault)
            fault = None
        self.probed.set_result(fault)
