"""Where a run executes. A new place is an `Executor`, its line in this table, and its `Place` in the layout."""

import pkgutil

from opd.shared.plan import Plan
from opd.shared.run_folder import RunFolder
from opd.shared.spec.layout import Layout
from opd.shared.spec.spec import Spec
from opd.tools.campaign.chain import jobs_folder
from opd.tools.campaign.checks.preflight import checked_plan
from opd.tools.campaign.executors.interface import Executor

_EXECUTORS = {"local": "local:Local", "slurm": "slurm.executor:Slurm", "hosted": "hosted.executor:Hosted"}
"""By name, so that a run loads only its own."""


def _named(name: str) -> Executor:
    executor: Executor = pkgutil.resolve_name(f"{__name__}.{_EXECUTORS[name]}")()
    return executor


def executor_for(layout: Layout) -> Executor:
    return _named(layout.place.executor)


def executor_of(run: RunFolder, spec: Spec | None = None) -> Executor:
    """The one that has the run now. Until its jobs are submitted, a cluster run is a command on this machine."""
    if jobs_folder(run).exists():
        return _named("slurm")
    place = (spec or run.read_spec()).layout.place
    return _named("local" if place.has_slurm else place.executor)


def check(spec: Spec, run: RunFolder, members: int = 1) -> Plan:
    """The plan, or else everything that stands in its way. It prints nothing."""
    return checked_plan(spec, run, members, executor_for(spec.layout).findings)


def write_and_show(spec: Spec, run: RunFolder) -> Plan:
    return executor_for(spec.layout).plan(spec, run)
