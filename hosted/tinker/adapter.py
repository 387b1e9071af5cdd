"""The `tinker` framework."""

from collections.abc import Callable

from opd.hosted.adapter import HostedAdapter
from opd.hosted.layout import hosted_layout
from opd.hosted.service import Context, Service
from opd.shared.errors import BadInput
from opd.shared.parity import Ledger
from opd.shared.spec.spec import Spec

_ALPHA = 32


class Tinker(HostedAdapter):
    sdk_module = "tinker"

    def check(self, spec: Spec) -> None:
        if hosted_layout(spec).dedicated:
            raise BadInput(f"Tinker has no dedicated GPUs, so it cannot use {spec.layout.name}. Use layout serverless.")
        for task in spec.recipe.teachers:
            checkpoint = spec.recipe.hosted.teacher(task).checkpoint or ""
            if checkpoint.startswith("tinker://") and "/weights/" in checkpoint:
                raise BadInput(
                    f"hosted.teachers.{task}.checkpoint is a training state, which cannot be sampled. "
                    "Give a path with /sampler_weights/ in it."
                )

    def map_alpha(self, ledger: Ledger, alpha: float) -> None:
        if alpha != _ALPHA:
            ledger.deviate("lora", f"Tinker has no setting for alpha, which is {_ALPHA} there and not {alpha:g}.")

    def service(self, spec: Spec) -> Callable[[Context], Service]:
        from opd.hosted.tinker.service import TinkerService

        return TinkerService
