"""Miles: Megatron trains and SGLang generates, under Ray."""

from typing import Any, ClassVar

from opd.frameworks.slime_family.adapter import SlimeFamily


class Miles(SlimeFamily):
    name = "miles"
    pin = "31f1ca96"
    export_marker = ".complete"  # a failed export is only logged
    own_flags: ClassVar[dict[str, Any]] = {
        # A sync then ends what the buffer has cancelled, and each part of a response reports its own weights.
        "--pause-generation-mode": "abort",
    }
