"""The `fireworks` framework."""

import math
from collections.abc import Callable, Iterator

from opd.hosted.adapter import HostedAdapter
from opd.hosted.layout import hosted_layout
from opd.hosted.prices import model_id
from opd.hosted.service import Context, Service
from opd.shared.errors import BadInput
from opd.shared.parity import Ledger
from opd.shared.plan import Deviation
from opd.shared.spec.spec import Spec


class Fireworks(HostedAdapter):
    sdk_module = "fireworks.training.sdk"

    def check(self, spec: Spec) -> None:
        if not model_id(spec).startswith("accounts/"):
            raise BadInput(
                f"Fireworks has its own name for {spec.recipe.student.model}. "
                "Set hosted.models.fireworks to it, such as accounts/fireworks/models/NAME."
            )
        for task in spec.recipe.teachers:
            if (spec.recipe.hosted.teacher(task).checkpoint or "").startswith("tinker://"):
                raise BadInput(f"hosted.teachers.{task}.checkpoint is on Tinker, and Fireworks cannot load it.")

    def deviations(self, spec: Spec) -> Iterator[Deviation]:
        yield from super().deviations(spec)
        if hosted_layout(spec).dedicated:
            yield Deviation(field="layout.nodes", reason="The teachers score on the trainer's GPUs, between its steps.")

    def map_alpha(self, ledger: Ledger, alpha: float) -> None:
        if alpha != int(alpha):
            ledger.refuse("lora.alpha", f"Fireworks takes only a whole number. Use {math.ceil(alpha)}.")
        ledger.note("lora", "alpha", int(alpha))

    def service(self, spec: Spec) -> Callable[[Context], Service]:
        from opd.hosted.fireworks.dedicated import Dedicated
        from opd.hosted.fireworks.serverless import Serverless

        return Dedicated if hosted_layout(spec).dedicated else Serverless
