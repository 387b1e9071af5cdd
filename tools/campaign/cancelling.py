"""`opd cancel`."""

from pathlib import Path

from opd.shared.run_folder import RunFolder
from opd.tools.campaign import run_sets
from opd.tools.campaign.executors import executor_of
from opd.tools.campaign.executors.interface import Executor


def cancel_runs(path: Path) -> None:
    """An executor is given all its runs at once, or a set would go on with its next member."""
    by_kind: dict[type[Executor], list[RunFolder]] = {}
    for run in run_sets.runs_in(path):
        by_kind.setdefault(type(executor_of(run)), []).append(run)
    for kind, runs in by_kind.items():
        kind().cancel(runs, path)
