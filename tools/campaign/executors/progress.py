"""Where a run stands, and the display that follows it."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from rich.live import Live
from rich.text import Text

from opd.shared.run_folder import RunFolder
from opd.shared.spec.fields import clock
from opd.tools.report.terminal import console, say


@dataclass(frozen=True)
class Status:
    name: str
    state: str
    """`waiting`, `queued`, `running`, `done`, `failed`, `cancelled` or `stopped`."""
    stage: str | None
    update: int
    updates: int
    eta_s: float | None
    """Until the last update, at the median pace so far."""
    spent_usd: float | None
    note: str = ""
    cause: str | None = None
    """As `opd diagnose` names it, if something went wrong."""
    starting: str | None = None
    """Until a launch's first update: what it waits for, and for how long."""

    @property
    def is_live(self) -> bool:
        return self.state in ("queued", "running")

    def __str__(self) -> str:
        parts = [f"{self.stage} {self.state}" if self.stage else self.state, f"update {self.update}/{self.updates}"]
        parts += [] if self.starting is None else [self.starting]
        parts += [] if self.eta_s is None else [f"training ends in about {clock(self.eta_s)}"]
        parts += [] if self.spent_usd is None else [f"${self.spent_usd:,.2f} so far"]
        line = f"{self.name}: {', '.join(parts)}"
        return f"{line}\n{self.note}" if self.note else line


def watch(runs: list[RunFolder], status_of: Callable[[RunFolder], Status]) -> list[Status]:
    """Show the runs until none has work under way. In a log, only what changes is printed."""
    began, idle_polls = time.monotonic(), 0
    shown: dict[str, object] = {}
    with Live(console=console, auto_refresh=False, transient=True) as live:
        while True:
            found = [status_of(run) for run in runs]
            # Between two members of a set there is a moment when one is over and the next has no job yet.
            idle_polls = 0 if any(each.is_live for each in found) else idle_polls + 1
            if idle_polls > (20 if any(each.state == "waiting" for each in found) else 0):
                return found
            if console.is_terminal:
                live.update(Text("\n".join(map(str, found))), refresh=True)
            for each in () if console.is_terminal else found:
                key = (each.state, each.stage, each.update, (each.starting or "").partition(";")[0])
                if shown.get(each.name) != key and each.is_live:
                    shown[each.name] = key
                    say(str(each))
            time.sleep(min(15, 2 + (time.monotonic() - began) / 120))  # a scheduler is shared, so long waits ask less
