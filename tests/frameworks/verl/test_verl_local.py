"""Real verl on this machine, whose batches the reference then trains on."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from opd.frameworks.reference.learner import TorchLearner
from opd.frameworks.verl.adapter import Verl
from opd.frameworks.verl.checkpoints import saved_folder
from opd.shared.distill.roles import Rollout
from opd.shared.models.completion import Completion
from opd.shared.models.loading import load_model
from opd.shared.models.scoring import response_logprobs
from opd.shared.models.tokens import load_tokenizer, problem_prompt
from opd.shared.run_folder import RunFolder
from opd.shared.run_models import Models
from support.commands import TAG, assert_whole, case_study, sets, tagged
from support.plans import verl_python

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("verl-local"), pytest.mark.timeout(1800)]

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def run(cluster, tmp_path_factory):
    """A smoke run at lag 0, which resumes on its way. The cluster only lends its network, which has loopback alone."""
    folder = tmp_path_factory.mktemp("verl-local")
    recording = {"trainer.v1.sampler.custom_sampler.path": str(Path(__file__).parent / "inside" / "recording.py")}
    runtime = {"python": verl_python(), "settings": recording}
    options = sets(max_policy_lag=0, batch_prompts=16, site__runtimes__verl=json.dumps(runtime))
    arguments = "run", "verl", "local", "--smoke", *options, "--out", folder / "a run é"
    cluster.opd(*arguments, env={TAG: str(folder)}, timeout=1500).succeeded()
    assert not tagged(folder)
    return RunFolder(folder / "a run é")


def flat(model):
    return torch.cat([weight.detach().flatten() for weight in model.parameters()])


def test_verl_and_the_reference_reach_the_same_weights_from_the_same_batches(run):
    recipe = run.read_spec().recipe
    models = {name: load_model(folder, CPU) for name, folder in Models(run).ready(recipe).items()}
    student, tokenizer = models["base"], load_tokenizer(Models(run).ready(recipe)["base"])
    problems = {each.problem_id: each for task in recipe.teachers for each in run.data.read(task, "train")}
    learner, start = TorchLearner(student, tokenizer, recipe.optimizer, 4096, None, None), flat(student)
    attempts, seen = run.attempts("train"), []
    assert [attempt.start.resumed_after > 0 for attempt in attempts] == [False, True]
    for attempt in attempts:
        for update in Verl().updates(attempt.path):
            samples = [each for each in Verl().samples(attempt.path) if each.update == update.update]
            drawn, rollouts = json.loads((attempt.path / f"tokens-{update.update}.json").read_text()), []
            for sample, (prompt, response, logprobs) in zip(samples, drawn, strict=True):
                problem = problems[sample.problem_id]
                assert (sample.lag, prompt) == (0, problem_prompt(tokenizer, problem, None, recipe.sampling))
                with torch.no_grad():
                    teacher = response_logprobs(models[f"teacher-{sample.task}"], [prompt], [response]).tolist()
                rollouts.append(Rollout(problem, prompt, Completion(response, logprobs, "stop"), teacher))
            step = learner.step(rollouts, recipe.optimizer.lr)
            assert (update.reverse_kl, update.grad_norm) == pytest.approx((step.reverse_kl, step.grad_norm), rel=1e-4)
            assert step.logprob_gap < 1e-3  # so the sync brought the policy these weights
            assert abs(update.sampler_kl) < 1e-3
            own = [np.mean(each.completion.logprobs) - np.mean(each.teacher_logprobs) for each in rollouts]
            assert [sample.reverse_kl for sample in samples] == pytest.approx(own, abs=1e-3)
            seen += [sample.problem_id for sample in samples]
    assert len(set(seen)) == recipe.updates * recipe.batch_prompts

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
