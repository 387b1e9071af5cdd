"""The stages, in order. A new one is a file with a `STAGE`, and its place in this table."""

from opd.shared.run_folder import RunFolder
from opd.tools.campaign import record
from opd.tools.campaign.stages import (
    baseline,
    benchmarking,
    checking,
    converting,
    exporting,
    fetching,
    reporting,
    training,
)
from opd.tools.campaign.stages.stage import Stage

STAGES = {
    module.STAGE.name: module.STAGE
    for module in (fetching, checking, converting, baseline, training, exporting, benchmarking, reporting)
}


def stages_ahead(run: RunFolder) -> dict[str, Stage]:
    """A finished run is given no stage that costs anything, whatever has been deleted from it."""
    return {"report": STAGES["report"]} if record.needs_only_report(run) else STAGES
