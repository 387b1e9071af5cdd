"""Real verl on this machine, whose batches the reference then trains on."""

import pytest
import torch

from opd.frameworks.verl.checkpoints import saved_folder
from opd.shared.models.loading import load_model
from support.commands import assert_whole, case_study, sets
from support.verl_runs import CPU, base_of, flat, recorded_run, replayed

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("verl-local"), pytest.mark.timeout(1800)]


@pytest.fixture(scope="module")
def run(cluster, tmp_path_factory):
    """A smoke run at lag 0, which resumes on its way."""
    options = sets(max_policy_lag=0, batch_prompts=16)
    return recorded_run(cluster, tmp_path_factory.mktemp("verl-local"), "--smoke", *options)


def test_verl_and_the_reference_reach_the_same_weights_from_the_same_batches(run):
    recipe, student = run.read_spec().recipe, base_of(run)
    start = flat(student)
    assert [attempt.start.resumed_after > 0 for attempt in run.attempts("train")] == [False, True]
    for update, samples, step in replayed(run, student):
        assert {sample.lag for sample in samples} == {0}
        assert step.logprob_gap < 1e-3  # so the sync brought the policy these weights
        assert abs(update.sampler_kl) < 1e-3

    shards = torch.load(saved_folder(run, recipe.updates) / "actor/model_world_size_1_rank_0.pt", weights_only=False)
    saved = torch.cat([shards[name]._local_tensor.flatten() for name, _ in student.named_parameters()])
    print("difference over distance moved:", float((saved - flat(student)).norm() / (flat(student) - start).norm()))
    assert (saved - flat(student)).norm() < 1e-3 * (flat(student) - start).norm()
    assert torch.equal(flat(load_model(run.checkpoint(recipe.updates), CPU)), saved.bfloat16().float())


def test_the_run_is_benchmarked_and_its_report_says_what_was_swapped(run):
    assert_whole(run.path)
    summary = case_study(run.path)["summary"]
    assert "base" in summary["benchmarks"]
    assert summary["cost_usd"] is None
    assert "transformers for vLLM" in (run.path / "report.html").read_text()
