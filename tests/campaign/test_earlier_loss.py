from opd.shared.run_folder import RunFolder
from opd.shared.runtime.attempts import Start, new_attempt, write_plan
from opd.tools.campaign.earlier_loss import with_earlier_loss
from support.plans import plan_for


def test_a_loss_that_changed_at_a_resume_stays_a_deviation(tmp_path):
    run, now = RunFolder(tmp_path), plan_for("verl", "h100x3")
    ratio = next(each for each in now.settings if each.key.endswith("bypass_mode"))
    old = now.model_copy(update={"settings": [*now.settings, ratio.model_copy(update={"value": False})]})
    for resumed_after, plan in ((0, old), (5, now)):
        write_plan(new_attempt(tmp_path, Start(stage="train", resumed_after=resumed_after)).path, plan)
    for finished in (5, 10):
        reason = with_earlier_loss(now, run, finished).deviations[-1].reason
        assert "after update 5: algorithm.rollout_correction.bypass_mode: False -> True" in reason
    assert with_earlier_loss(now, run, 0) == now
    assert with_earlier_loss(old, run, 5) == old
