import json

import pytest

from opd.shared import sets
from opd.tools.campaign.total_budget import spent_in
from support.commands import wait_for

pytestmark = pytest.mark.slow

ONE_JOB_USD = 24.65
"""A cent more than a training job's ten minutes: whatever a member spends, too little is left for the next."""


def test_a_sweep_is_stopped_by_its_total_budget_and_goes_on_with_a_larger_one(toy):
    folder, options = toy.run.path, ["--sweep=optimizer.lr=1e-6,3e-6,1e-5", "--seeds=2"]

    def one_more():
        return f"--total-budget={spent_in(folder) + ONE_JOB_USD}"

    def found():
        return json.loads(toy.opd("status", folder, "--json").succeeded().out)

    toy.opd("plan", "toy", "h100x3", *toy.files, *options).succeeded()
    first = folder / "toy-lr-1e-6-seed0"
    (first / "hold").touch()
    toy.start(*options, one_more(), "--detach").succeeded()
    wait_for((first / "saved.2").exists, seconds=240)
    toy.opd("cancel", folder).succeeded()
    (first / "hold").unlink()

    toy.start(*options, one_more(), "--detach").succeeded()
    wait_for(lambda: (folder / "report.html").exists() and not toy.cluster.jobs(), seconds=400)
    assert [(each["state"], each["cause"]) for each in found()] == [("done", None), *[("failed", "budget")] * 5]
    assert [len(run.attempts("train")) for run in sets.members(folder)] == [2, 0, 0, 0, 0, 0]

    stopped = toy.start(*options, one_more())
    assert stopped.status == 1
    assert "of its --total-budget" in stopped.err
    assert [each["state"] for each in found()] == ["done", "done", *["failed"] * 4]
    assert 0 < spent_in(folder) < sets.RunSet.of(folder).total_budget_usd
    report = (folder / "report.md").read_text()
    assert "1e-6" in report
    assert "3e-6" in report
