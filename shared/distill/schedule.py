"""The learning-rate schedule."""


def lr_factor(update: int, updates: int, warmup: int, schedule: str) -> float:
    """The share of the learning rate at `update`, counted from 1.

    `hold_then_decay` holds it for half the run and then falls in a line that would reach 0 just after the last update.
    """
    warm = min(1.0, update / warmup) if warmup else 1.0
    decay = min(1.0, 2 * (updates - update + 1) / updates) if schedule == "hold_then_decay" else 1.0
    return warm * decay
