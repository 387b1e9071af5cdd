"""Where a run stands, from its files and from Slurm."""

from opd.shared.run_folder import RunFolder
from opd.shared.runtime.diagnosis import Diagnosis
from opd.shared.runtime.lock import holder
from opd.tools.campaign.chain import Chain
from opd.tools.campaign.executors import executor_of
from opd.tools.campaign.executors.progress import Status, watch
from opd.tools.campaign.failure import cause_of


def status_of(run: RunFolder) -> Status:
    return executor_of(run).status(run)


def follow(runs: list[RunFolder]) -> list[Status]:
    return watch(runs, status_of)


def diagnose_run(run: RunFolder) -> Diagnosis:
    """Of the run's last launch, or of what failed outside one."""
    return cause_of(run, is_live=holder(run.path) is not None or Chain.of(run).is_active())
