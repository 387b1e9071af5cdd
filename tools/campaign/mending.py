"""The smallest change of the layout with which a run would fit. An answer is planned before it is given."""

import contextlib
import itertools
import json
import shlex
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from pydantic import ValidationError

from opd.shared.errors import BadInput
from opd.shared.parity import flattened, nested
from opd.shared.run_folder import RunFolder
from opd.shared.spec.layout import Layout, Role
from opd.shared.spec.loader import builtin_layouts
from opd.shared.spec.spec import Spec
from opd.tools.advisor.assumed import SAFE_TEACHER_FRACTION
from opd.tools.advisor.calibration import Calibration
from opd.tools.advisor.estimating import memory
from opd.tools.campaign.checks.memory import host_gib, misfits
from opd.tools.campaign.checks.preflight import recipe_findings
from opd.tools.campaign.order import Order
from opd.tools.campaign.preview import preview
from opd.tools.report.terminal import silenced

Change = Mapping[str, object]
"""Values of the layout, by dotted key."""

_MOST_TRIED, _MOST_PLANNED = 400, 20
_MOST_FRACTION = {"policy": 0.9, "teacher": SAFE_TEACHER_FRACTION}


def check_accepted(spec: Spec) -> None:
    plan = preview(spec, RunFolder(Path("runs").absolute() / spec.framework))
    if findings := list(recipe_findings(spec, plan)):
        raise BadInput("\n".join(findings))


def _trainer_steps(spec: Spec) -> Iterator[Change]:
    trainer = spec.layout.trainer
    halved = {"trainer.tokens_per_gpu": trainer.tokens_per_gpu // 2}
    if trainer.tokens_per_gpu // 2 * trainer.context_parallel >= spec.recipe.sampling.context_tokens:
        yield halved
    yield {"trainer.cpu_optimizer": True}
    if trainer.context_parallel < spec.layout.trainer_gpus:
        yield halved | {"trainer.context_parallel": 2 * trainer.context_parallel}
    for key in ("expert_parallel", "tensor_parallel"):
        if (size := 2 * getattr(trainer, key)) <= spec.layout.trainer_gpus:
            yield {f"trainer.{key}": size}
    yield {"colocate": True}


def _engine_steps(layout: Layout, role: Role) -> Iterator[Change]:
    engine = layout.policy if role == "policy" else layout.teacher
    for fraction in (0.9, 0.8, 0.7, 0.6, 0.5):  # an adapter may want more room outside it
        if fraction <= _MOST_FRACTION[role]:
            yield {f"{role}.memory_fraction": fraction}
    doubled = {f"{role}.tensor_parallel": 2 * engine.tensor_parallel}
    if engine.replicas % 2 == 0:
        yield doubled | {f"{role}.replicas": engine.replicas // 2}
    yield doubled
    teaching, generating = (
        each.gpus * (2 if name == role else 1)
        for name, each in (("teacher", layout.teacher), ("policy", layout.policy))
    )
    nodes = []
    for node in layout.nodes:  # policy engines give way
        room = max(0, layout.gpus_per_node - node.trainer_gpus - node.teachers * teaching) // generating
        nodes.append(node.model_dump() | {"policy_engines": min(node.policy_engines, room)})
    yield doubled | {"nodes": tuple(nodes)}


def _settings(before: Layout, after: Layout) -> list[str]:
    old, new = (flattened(each.model_dump(mode="json")) for each in (before, after))
    new["nodes"] = [each.model_dump(exclude_defaults=True) for each in after.nodes]
    if before.nodes == after.nodes:
        del new["nodes"]
    return [f"layout.{key}={json.dumps(value)}".replace('"', "") for key, value in new.items() if value != old[key]]


class _Search:
    def __init__(self, order: Order, spec: Spec, calibration: Calibration) -> None:
        self.order, self.spec, self.calibration = replace(order, frameworks=spec.framework), spec, calibration
        self.misfits = misfits(spec, calibration)

    def _fits(self, spec: Spec, role: str) -> bool:
        found = memory(spec, self.calibration, host_gib=host_gib(spec))
        return (found.roles | {"host": found.host})[role].verdict == "fits"

    def _planned(self, order: Order) -> Spec | None:
        with contextlib.suppress(BadInput):
            (spec,) = replace(order, needs_site=False, check_data=False).specs()
            check_accepted(spec)
            return spec
        return None

    def _works(self, order: Order) -> bool:
        spec = self._planned(order)
        if spec is None or misfits(spec, self.calibration):
            return False
        return all(self._fits(spec, role) for role in self.misfits if role != "host")

    def _fitting(self, start: Spec, role: Role) -> Iterator[Spec]:
        """Those in which the role fits, by the number of steps that they take."""
        waiting, seen = deque([start]), {start.layout.model_dump_json()}
        while waiting and len(seen) < _MOST_TRIED:
            spec = waiting.popleft()
            with contextlib.suppress(BadInput):
                if self._fits(spec, role):
                    yield spec
            for change in _trainer_steps(spec) if role == "trainer" else _engine_steps(spec.layout, role):
                with contextlib.suppress(ValidationError):
                    layout = Layout.model_validate(nested(flattened(spec.layout.model_dump()) | dict(change)))
                    if (key := layout.model_dump_json()) not in seen:
                        seen.add(key)
                        waiting.append(spec.model_copy(update={"layout": layout}))

    def _on_the_same_gpus(self) -> list[str] | None:
        def settings(spec: Spec) -> list[str]:
            return _settings(self.spec.layout, spec.layout)

        spec, roles = self.spec, list[Role](("teacher", "policy", "trainer"))
        for role in (role for role in roles if role in self.misfits):
            tried = itertools.islice(self._fitting(spec, role), _MOST_PLANNED)
            found = next((each for each in tried if self._planned(self.order.with_settings(settings(each)))), None)
            if found is None:
                return None
            spec = found
        return settings(spec) if self._works(self.order.with_settings(settings(spec))) else None

    def smallest(self) -> str | None:
        """Settings first, then more GPUs of the same kind, then larger ones."""
        layout, gpus = self.spec.layout, self.spec.site.gpus
        if layout.nodes and (settings := self._on_the_same_gpus()):
            return " ".join(f"--set {shlex.quote(each)}" for each in settings)
        recipe = self.order.recipe or layout.default_recipe
        others = (each for each in builtin_layouts() if each.nodes and each.name != layout.name)
        for other in sorted(others, key=lambda each: (each.gpu != layout.gpu, each.total_gpus)):
            if self._works(replace(self.order, layout=other.name, recipe=recipe)):
                keeps_recipe = self.order.recipe or other.default_recipe == recipe
                change = f"layout {other.name}" + ("" if keeps_recipe else f" and --recipe {shlex.quote(recipe)}")
                return f"{change} (on a cluster)" if layout.is_local else change
        for name in sorted(gpus, key=lambda name: gpus[name].memory_gb) if layout.place.has_queue else ():
            if self._works(self.order.with_settings([f"layout.gpu={name}"])):
                return f"--set layout.gpu={shlex.quote(name)}"
        return None


def smallest_change(order: Order, spec: Spec, calibration: Calibration) -> str | None:
    """As it would be typed. The recipe stays as it is."""
    with silenced():
        return _Search(order, spec, calibration).smallest()
