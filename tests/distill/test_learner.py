import copy

import pytest
import torch

from opd.frameworks.reference.learner import TorchLearner, distillation_loss
from opd.shared.distill.roles import Rollout
from opd.shared.errors import RunFailed
from opd.shared.models.completion import Completion
from opd.shared.models.loading import load_model
from opd.shared.spec.recipe import Optimizer

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("stale", [False, True])
def test_the_expected_gradient_is_that_of_the_reverse_kl(stale):
    torch.manual_seed(0)
    logits = torch.randn(6, dtype=torch.float64, requires_grad=True)
    student, teacher = logits.log_softmax(0), torch.randn(6, dtype=torch.float64).log_softmax(0)
    sampler = (logits.detach() + stale * torch.randn(6)).log_softmax(0)
    expected_loss = (sampler.exp() * distillation_loss(student, sampler, teacher)).sum()
    reverse_kl = (student.exp() * (student - teacher)).sum()
    ours, exact = (torch.autograd.grad(each, logits, retain_graph=True)[0] for each in (expected_loss, reverse_kl))
    assert torch.allclose(ours, exact)


def rollouts(teacher=-2.0):
    return [
        Rollout(None, list(range(4, 6 + n)), Completion([9] * n, [-3.0] * n, "stop"), [teacher] * n)
        for n in (1, 7, 3, 5)
    ]


def test_micro_batches_do_not_change_the_step(random_model):
    model = load_model(random_model, torch.device("cpu"))
    steps = [
        TorchLearner(copy.deepcopy(model), None, Optimizer(), budget, None, None).step(rollouts(), 1e-3)
        for budget in (1, 999)
    ]
    assert steps[0].reverse_kl == pytest.approx(-1)
    assert vars(steps[0]) == pytest.approx(vars(steps[1]), rel=1e-4)


def test_a_gradient_that_is_not_finite_leaves_the_weights_alone(random_model):
    model = load_model(random_model, torch.device("cpu"))
    with pytest.raises(RunFailed, match="not finite"):
        TorchLearner(model, None, Optimizer(), 999, None, None).step(rollouts(float("-inf")), 1e-3)
    assert all(parameter.isfinite().all() for parameter in model.parameters())
