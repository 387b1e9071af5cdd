"""Miles: Megatron trains and SGLang generates, under Ray."""

from typing import ClassVar

from opd.frameworks.slime_family.adapter import SlimeFamily
from opd.frameworks.slime_family.checkpoints import Checkpoints
from opd.frameworks.slime_family.model import Flags
from opd.shared.parity import Ledger


class Miles(SlimeFamily):
    name = "miles"
    pin = "31f1ca96"
    export_marker = ".complete"  # a failed export is only logged
    megatron_pin, sglang_pin = "2e64d788", "0.5.16"
    own_needs = ("mbridge",)  # the conversion's
    own_flags: ClassVar[Flags] = {
        # A sync then ends what the buffer has cancelled, and each part of a response reports its own weights.
        "--pause-generation-mode": "abort",
        # Those aborts must not take an engine out of the router's service. Slime always turns this off.
        "--router-disable-circuit-breaker": True,
    }

    def _refuse_unloadable(self, ledger: Ledger, saved: Checkpoints) -> None:
        earlier = saved.flags_of(saved.latest()) or {}
        is_unloadable = earlier.get("--optimizer-cpu-offload") and not earlier.get("--custom-megatron-init-path")
        if is_unloadable and saved.latest() < ledger.spec.recipe.updates:
            ledger.refuse(
                "layout.trainer.cpu_optimizer",
                f"the checkpoint of update {saved.latest()} was saved without our optimizer hook, so Megatron would "
                "fail to load it on the GPUs, or resume Adam at step 1. Choose another --out.",
            )
