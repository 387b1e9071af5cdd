"""`ledger.json`: what a run has used and spent, by stage, and the budget that holds it."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from pydantic import BaseModel, Field

from opd.hosted.calls import Stopped
from opd.hosted.prices import Rates, Usage
from opd.hosted.resources import Resources
from opd.shared.cost import cost_usd
from opd.shared.files import write_json
from opd.shared.stored import read_kept

_HEADROOM = 0.002
"""The share of the budget that is written down ahead of need, so that not every request costs a write."""


class BudgetReached(Stopped):
    pass


class Account(BaseModel):
    prefill_tokens: int = 0
    sample_tokens: int = 0
    train_tokens: int = 0
    gpu_seconds: float = 0
    token_usd: float = 0
    gpu_usd: float = 0
    unconfirmed_usd: float = 0
    """The most that the requests can have cost whose answer never came."""

    @property
    def usd(self) -> float:
        return self.token_usd + self.gpu_usd + self.unconfirmed_usd


class Books(BaseModel):
    format_version: int = 1
    budget_usd: float | None = None
    rates: Rates | None = None
    stage: str = "start-up"
    stages: dict[str, Account] = Field(default_factory=dict)
    held_usd: float = 0
    """At least what `stage` has asked for since this was written. It counts as spent if the client is killed."""

    @property
    def account(self) -> Account:
        return self.stages.setdefault(self.stage, Account())

    @property
    def usd(self) -> float:
        return sum(account.usd for account in self.stages.values())

    def count_gpu_time(self, resources: Resources) -> float:
        """Give the current stage the GPU time that no stage has yet, and return the price of an hour more."""
        listed = resources.all()
        if listed:
            account, accounts = self.account, self.stages.values()
            seconds = sum(each.seconds * each.gpus for each in listed)
            usd = sum(each.usd for each in listed)
            account.gpu_seconds += seconds - sum(each.gpu_seconds for each in accounts)
            account.gpu_usd += usd - sum(each.gpu_usd for each in accounts)
        return sum(each.usd_per_hour for each in listed if each.released_at is None)

    def write(self, run: Path) -> None:
        by_stage = {
            name: each.usd + (self.held_usd if name == self.stage else 0.0) for name, each in self.stages.items()
        }
        write_json(
            run / "ledger.json", {"estimated_usd": by_stage, "written_at": time.time(), **self.model_dump(mode="json")}
        )


def stored_books(run: Path) -> Books | None:
    return read_kept(run, "ledger.json", Books, needs=("stages",))


def read_books(run: Path) -> Books:
    """Up to now, with what a killed client held counted as spent."""
    books = stored_books(run) or Books()
    if books.held_usd:
        books.account.unconfirmed_usd += books.held_usd
        books.held_usd = 0
    books.count_gpu_time(Resources(run))
    return books


class Ledger:
    """A request is sent only if the budget would hold were it and all those in flight to cost the most they can."""

    def __init__(self, run: Path, rates: Rates, budget_usd: float, margin_s: float) -> None:
        self.run, self.rates, self.budget_usd, self.margin_s = run, rates, budget_usd, margin_s
        self.books = read_books(run)
        self.books.budget_usd, self.books.rates = budget_usd, rates
        self._changed = threading.Condition()
        self._in_flight: list[float] = []
        self._written_usd = self._kept_back_usd = 0.0

    @property
    def spent_usd(self) -> float:
        with self._changed:
            return self.books.usd

    def _write(self, headroom_usd: float = 0) -> None:
        self.books.held_usd = sum(self._in_flight) + headroom_usd
        self.books.write(self.run)
        self._written_usd = self.books.usd + self.books.held_usd

    def _reached(self) -> BudgetReached:
        return BudgetReached(
            f"Stopped before passing the budget of ${self.budget_usd:,.2f}: an estimated ${self.books.usd:,.2f} is "
            "spent. To go on, give the same command with a larger --budget."
        )

    def begin(self, stage: str) -> None:
        with self._changed:
            self.books.count_gpu_time(Resources(self.run))
            self.books.stage = stage
            self._write()

    def save(self) -> None:
        """Count GPU time up to now, and write the file."""
        with self._changed:
            self._kept_back_usd = cost_usd(self.margin_s, self.books.count_gpu_time(Resources(self.run))) or 0.0
            self._write()

    def require(self, usd: float = 0) -> None:
        """Raise unless this much can still be spent."""
        with self._changed:
            if self.books.usd + self._kept_back_usd + usd > self.budget_usd:
                raise self._reached()

    def drain(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._in_flight, timeout=10)

    @contextlib.contextmanager
    def spending(self, most: Usage, check: Callable[[], None] = lambda: None) -> Iterator[Callable[[Usage], None]]:
        """Hold the price of `most` for one request. The block reports what it really used, or else pays for it all.

        `check` may raise after the wait, if the request is no longer wanted.
        """
        usd, used = self.rates.usd(most), list[Usage]()
        with self._changed:
            while (left := self.budget_usd - self._kept_back_usd - self.books.usd - sum(self._in_flight) - usd) < 0:
                if not any(self._in_flight):
                    raise self._reached()
                self._changed.wait()  # most responses end early, and give back the rest of their hold
            check()
            self._in_flight.append(usd)
            account = self.books.account
        try:
            with self._changed:
                if self.books.usd + sum(self._in_flight) > self._written_usd:
                    self._write(min(left, _HEADROOM * self.budget_usd))
            yield used.append
        finally:
            with self._changed:
                self._in_flight.remove(usd)
                account.unconfirmed_usd += 0 if used else usd
                for each in used:
                    account.prefill_tokens += each.prefill
                    account.sample_tokens += each.sample
                    account.train_tokens += each.train
                    account.token_usd += self.rates.usd(each)
                self._changed.notify_all()
