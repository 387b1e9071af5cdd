"""What a run has cost so far, and the most that it can."""

import time

from opd.shared.attempts import Attempt
from opd.shared.run_folder import RunFolder
from opd.shared.spec.spec import Spec


def usd(spec: Spec, gpus: int, seconds: float) -> float | None:
    price = spec.gpu.usd_per_hour if spec.gpu else None
    return None if price is None else price * gpus * seconds / 3600


def spent_usd(run: RunFolder, spec: Spec, before: Attempt | None = None, is_running: bool = False) -> float | None:
    """Every attempt counts, the failed ones too."""
    attempts = run.attempts()
    attempts = attempts[: attempts.index(before)] if before else attempts
    gpu_seconds = 0.0
    for attempt in attempts:
        is_live = is_running and attempt == attempts[-1] and attempt.outcome is None
        gpu_seconds += attempt.start.gpus * ((time.time() if is_live else attempt.last_seen) - attempt.start.started_at)
    return usd(spec, 1, gpu_seconds)
