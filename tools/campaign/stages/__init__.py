"""The stages, in order. A new one is a file with a `STAGE`, and its place in this table."""

from opd.tools.campaign.stages import benchmarking, checking, converting, exporting, fetching, reporting, training

STAGES = {
    module.STAGE.name: module.STAGE
    for module in (fetching, checking, converting, training, exporting, benchmarking, reporting)
}
