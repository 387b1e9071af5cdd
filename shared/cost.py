"""Money: which hardware a GPU's name stands for, time x price, and what a run has spent."""

import re
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

from opd.shared.spec.spec import Spec

if TYPE_CHECKING:  # the runtime, on which these two are built, prices its own time
    from opd.shared.run_folder import RunFolder
    from opd.shared.runtime.attempts import Attempt


def _words(name: str) -> set[str]:
    """As nvidia-smi spells them (`A100-SXM4-40GB`), and as sites name Slurm's types (`a100_40`, `a100-40g`)."""
    words = {re.sub(r"^sxm\d$", "sxm", word) for word in re.findall(r"[a-z0-9]+", name.lower())}
    return {re.sub(r"^(\d\d)g?$", r"\1gb", word) for word in words}


def is_gpu(reported: str, name: str) -> bool:
    """Whether a driver's name for a GPU is the site's `name`. A GB200 is no B200, and an H100 PCIe no H100."""
    found, wanted = _words(reported), _words(name)
    if "a100" in found:  # its forms have one peak, and differ in memory
        found, wanted = (each if "40gb" in each else each | {"80gb"} for each in (found, wanted))
        return wanted - {"sxm", "hgx"} <= found
    return wanted - {"sxm", "hgx"} <= found and found & {"pcie", "nvl"} <= wanted


def gpu_named(reported: str, names: Iterable[str]) -> str | None:
    """Of those that fit, the one that says most."""
    return max((name for name in names if is_gpu(reported, name)), key=len, default=None)


def cost_usd(seconds: float | None, usd_per_hour: float | None) -> float | None:
    return None if seconds is None or usd_per_hour is None else seconds * usd_per_hour / 3600


def usd(spec: Spec, gpus: int, seconds: float) -> float | None:
    """Of some of the layout's GPUs."""
    return cost_usd(gpus * seconds, spec.gpu.usd_per_hour if spec.gpu else None)


def spent_usd(run: "RunFolder", spec: Spec, before: "Attempt | None" = None, is_running: bool = False) -> float | None:
    """Every attempt counts, the failed ones too."""
    attempts = run.attempts()
    attempts = attempts[: attempts.index(before)] if before else attempts
    gpu_seconds = 0.0
    for attempt in attempts:
        is_live = is_running and attempt == attempts[-1] and not attempt.is_over
        until = time.time() if is_live else attempt.last_seen
        gpu_seconds += attempt.start.gpus * max(0.0, until - attempt.start.started_at)
    return usd(spec, 1, gpu_seconds)
