"""Each framework's own loss and trainer code, with the flags of our plans. Skipped without a checkout."""

import pytest

from support.gradients import RATES, gradient_errors
from support.slime_family import INSIDE

pytestmark = pytest.mark.slow


def test_the_loss_gives_the_references_gradient_with_no_log_probability_pass(checkout, tmp_path, fixed_batch):
    _, launch, plan = checkout.prepare(tmp_path, "b200x2", "mopd")
    paths = [launch.folder / "hooks", checkout.source, checkout.source.parent / "Megatron-LM"]
    arguments = [checkout.name, INSIDE / "losses.py", fixed_batch, launch.folder / "check.json"]
    errors = gradient_errors(checkout.executable, INSIDE / "without_gpu.py", *arguments, paths=paths)
    (declared,) = [each.value for each in plan.settings if each.key == "measured gradient error"]
    assert declared / 10 < max(errors["as rendered"].values()) <= declared
    assert errors["no ratio"][0] < 3 * declared  # on-policy, the ratio is 1
    for control in ("no ratio", "the sampler's advantages", "clipped"):
        assert errors[control][RATES[-1]] > 0.1
    assert min(errors["mean of sample means"].values()) > 0.05


@pytest.mark.parametrize("checkout", ["slime"], indirect=True)
def test_context_parallelism_loses_no_gradient_in_linear_attention(checkout, tmp_path):
    _, launch, plan = checkout.prepare(tmp_path, "h100x3", "mopd")
    stock, ours = checkout.ask("context_gradient", launch, plan, script="trainer.py")
    print(stock, ours)
    assert stock["input"] > 0.1
    assert max(ours.values()) < 1e-12


@pytest.mark.parametrize("checkout", ["miles"], indirect=True)
def test_a_resumed_optimizer_keeps_its_step_count_and_is_given_only_moments(checkout, tmp_path):
    _, launch, plan = checkout.prepare(tmp_path, "h100x3", "mopd")
    stock, ours = checkout.ask("resumed_optimizers", launch, plan, script="trainer.py")
    moments = ["exp_avg", "exp_avg_sq", "master_param"]
    assert stock == {"step": 1, "moments": [*moments, "padding"]}
    assert ours == {"step": 10, "moments": moments}
