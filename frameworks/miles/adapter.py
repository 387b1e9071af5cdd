"""Miles: Megatron trains and SGLang generates, under Ray."""

from typing import ClassVar

from opd.frameworks.slime_family.adapter import SlimeFamily
from opd.frameworks.slime_family.model import Flags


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
