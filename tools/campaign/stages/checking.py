"""The `check` stage. What it checks is in `checks/check_stage.py`."""

from opd.shared.runtime.allocation import HOST, usable_cores
from opd.tools.campaign.checks import check_stage
from opd.tools.campaign.stages.stage import Campaign, Stage
from opd.tools.report.terminal import say


def check(campaign: Campaign) -> None:
    spec, run = campaign.spec, campaign.run
    if due := check_stage.due(spec, run):
        attempt = campaign.new_attempt("check")
        hosts = [HOST] * max(1, len(spec.layout.nodes))
        with attempt.concluding():
            plan = check_stage.plan_of(due, spec, campaign.launch(attempt, hosts, usable_cores()))
            campaign.run_on_this_node(attempt, plan)
        for warning in check_stage.record(attempt, due, spec):
            say(warning)


STAGE = Stage(
    "check",
    check,
    has_work=lambda spec, run: bool(check_stage.due(spec, run)),
    remarks=lambda spec, run: "\n".join(check_stage.warnings(run)),
    last_words=check_stage.last_words,
)
