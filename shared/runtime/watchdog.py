"""Ends a training launch that is lost. Only a finished update is progress: log lines and busy GPUs are not."""

from collections.abc import Sequence
from dataclasses import dataclass

from opd.shared.cost import cost_usd
from opd.shared.records import Update
from opd.shared.runtime.attempts import Outcome
from opd.shared.spec.fields import clock
from opd.shared.spec.spec import Spec

_ZERO_GRADIENTS = 3
_ENDING_S = 120  # kept back from max_usd, for stack dumps and the teardown
PLAUSIBLE_FIRST_KL = (-0.1, 5.0)
"""A random teacher is about ln(vocabulary) = 12 nats from the student, and published real ones under 0.5."""


def _lost(reason: str, cause: str | None = None) -> Outcome:
    return Outcome(status="failed", reason=reason, cause=cause, by_watchdog=True)


@dataclass
class Watchdog:
    spec: Spec
    started_at: float
    spent_before_usd: float = 0.0
    teachers_are_probed: bool = True
    _seen: int = 0
    _progress_at: float | None = None

    def check(self, now: float, updates: Sequence[Update], all_started: bool) -> Outcome | None:
        if all_started and (self._progress_at is None or len(updates) > self._seen):
            self._seen, self._progress_at = len(updates), now
        return self._training(updates) or self._money(now, updates) or self._deadline(now, updates)

    def _money(self, now: float, updates: Sequence[Update]) -> Outcome | None:
        site, elapsed = self.spec.site, now - self.started_at
        per_second = cost_usd(1, self.spec.usd_per_hour) or 0.0
        spent = self.spent_before_usd + elapsed * per_second
        if site.max_usd is not None and spent + _ENDING_S * per_second >= site.max_usd:
            advice = (
                "Raise it to go on." if updates else "No update had finished: read the stack dumps before you raise it."
            )
            return _lost(f"The run has cost ${spent:,.2f}, which all but reaches the site's max_usd. {advice}")
        if site.time_limit is not None and elapsed >= site.time_limit:
            return _lost(f"The site's time_limit of {clock(site.time_limit)} was reached.", "time_limit")
        return None

    def _deadline(self, now: float, updates: Sequence[Update]) -> Outcome | None:
        """Until every process has started, the supervisor's start-up deadlines apply."""
        site = self.spec.site
        if site.update_timeout is None or self._progress_at is None:
            return None
        last = updates[-1].update if updates else None
        # A trainer loads its models before its first update. A save, which may be logged with either of the updates
        # around it, moves as many bytes.
        is_slow = last is None or not {last, last + 1}.isdisjoint(self.spec.recipe.checkpoints)
        limit = site.update_timeout + (site.startup_timeout if is_slow else 0)
        if now - self._progress_at <= limit:
            return None
        missed = f"No update finished{'' if last is None else f' after update {last}'}"
        if last is not None and last >= self.spec.recipe.updates:
            missed = "After the last update, the framework did not exit"
        allowed = "update_timeout plus startup_timeout" if is_slow else "update_timeout"
        return _lost(f"{missed} within {allowed} ({clock(limit)}).", "hang")

    def _training(self, updates: Sequence[Update]) -> Outcome | None:
        for update in updates:
            if update.has_diverged:
                return _lost(f"The gradient of update {update.update} is not finite.")
        # Some frameworks log a gradient that is not finite as null, or leave it out.
        norms = [each.grad_norm for each in updates]
        if norms[-_ZERO_GRADIENTS:] == [None] * _ZERO_GRADIENTS and any(norm is not None for norm in norms):
            return _lost(f"The framework has logged no finite gradient for {_ZERO_GRADIENTS} updates in a row.")
        if not updates or not self.spec.recipe.check_teachers:
            return None
        if norms[-_ZERO_GRADIENTS:] == [0] * _ZERO_GRADIENTS:
            return _lost(f"The gradient was zero for {_ZERO_GRADIENTS} updates in a row, so nothing is being learnt.")
        first, (low, high) = updates[0].reverse_kl, PLAUSIBLE_FIRST_KL
        is_judged = not self.teachers_are_probed and updates[0].update == 1 and self.spec.recipe.sampling.is_plain
        if is_judged and first is not None and not (low < first < high and abs(first) > 1e-7):
            return _lost(
                f"A reverse KL of {first:.3g} at update 1 is implausible: a teacher has random weights, is the "
                "student, or is misaligned. For a control experiment, set check_teachers: false."
            )
        return None
