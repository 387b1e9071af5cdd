import pytest

import opd
from opd.shared import sets
from opd.tools.campaign.total_budget import spent_in
from support.hosted.running import SMALL

pytestmark = pytest.mark.slow


def test_a_sweep_trains_its_teacher_once_and_keeps_its_total_budget(hosted, monkeypatch):
    campaign = hosted("tinker")
    monkeypatch.setattr("opd.tools.campaign.stages.reporting.report", lambda campaign: None)
    trained = {
        "hosted__teachers__caesar_cipher__checkpoint": None,
        "hosted__teachers__caesar_cipher__rl": "{target: 0, window: 1, batch_prompts: 2}",
        "check_teachers": "false",
        "site__max_usd": None,
    }
    given = campaign.settings | SMALL | trained
    settings = [f"{key.replace('__', '.')}={value}" for key, value in given.items() if value is not None]

    def run(rates, total):
        sweep = [f"optimizer.lr={rates}"]
        opd.run(
            "tinker", "serverless", recipe="mini", settings=settings, out=campaign.path, sweep=sweep, total_budget=total
        )

    run("1e-4,2e-4", 1000)
    assert [len(each.attempts("teacher")) for each in sets.members(campaign.path)] == [1, 0]
    total = spent_in(campaign.path) + 0.1
    with pytest.raises(opd.RunFailed, match="budget"):
        run("3e-4,4e-4", total)
    assert total - 0.1 < campaign.billed_usd <= total
