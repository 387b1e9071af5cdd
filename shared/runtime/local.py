"""Running a plan on this machine, which may be the one node of a Slurm job."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from opd.shared.plan import Plan
from opd.shared.runtime import guard, slurm
from opd.shared.runtime.allocation import HOST, Allocation, Node, node_name, scratch_for, usable_cores
from opd.shared.runtime.attempts import Attempt
from opd.shared.runtime.containers.mounts import mounts_for
from opd.shared.runtime.guard import Running
from opd.shared.runtime.lock import Lock
from opd.shared.spec.site import Site

__all__ = ["HOST", "Running", "allocation_for", "launched"]


def allocation_for(attempt: Attempt, plan: Plan, site: Site, nodes: list[Node], models: Iterable[str]) -> Allocation:
    """Its mounts are the owner's folder, every model folder, and where their links lead."""
    arguments = (argument for process in plan.processes for argument in process.argv if argument.startswith("/"))
    paths = dict.fromkeys(Path(each) for each in (*models, *arguments) if len(each) < 1000)
    mounts = mounts_for(attempt.owner, [path for path in paths if (path / "config.json").exists()])
    return Allocation(nodes=nodes, scratch=scratch_for(site, attempt.path), mounts=mounts, job_id=slurm.own_job())


@contextlib.contextmanager
def launched(
    attempt: Attempt, plan: Plan, site: Site, lock: Lock, entry: str = guard.__name__, models: Iterable[str] = ()
) -> Iterator[Running]:
    """However the block ends, no process of the plan outlives it."""
    here = Node(name=node_name(), address=HOST, cores=usable_cores())
    attempt.prepare(plan, site, allocation_for(attempt, plan, site, [here], models))
    with guard.guarded(attempt, 0, lock, entry) as running:
        yield running
