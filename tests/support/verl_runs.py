"""A run of real verl on this machine, whose batches the reference then trains on."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from opd.frameworks.reference.learner import TorchLearner
from opd.frameworks.verl.adapter import Verl
from opd.shared.distill.roles import Rollout
from opd.shared.models.completion import Completion
from opd.shared.models.loading import load_model
from opd.shared.models.scoring import response_logprobs
from opd.shared.models.tokens import load_tokenizer, problem_prompt
from opd.shared.run_folder import RunFolder
from opd.shared.run_models import Models
from support.commands import TAG, sets, tagged
from support.plans import verl_python

CPU = torch.device("cpu")
_RECORDING = Path(__file__).parents[1] / "frameworks" / "verl" / "inside" / "recording.py"


def recorded_run(cluster, folder, *options):
    """The cluster only lends its network, which has loopback alone."""
    recording = {"trainer.v1.sampler.custom_sampler.path": str(_RECORDING)}
    runtime = sets(site__runtimes__verl=json.dumps({"python": verl_python(), "settings": recording}))
    arguments = "run", "verl", "local", *options, *runtime, "--out", folder / "a run é"
    cluster.opd(*arguments, env={TAG: str(folder)}, timeout=1500).succeeded()
    assert not tagged(folder)
    return RunFolder(folder / "a run é")


def base_of(run):
    return load_model(Models(run).ready(run.read_spec().recipe)["base"], CPU)


def flat(model):
    return torch.cat([weight.detach().flatten() for weight in model.parameters()])


def replayed(run, student):
    """Trains `student` on verl's batches, and holds verl's figures to its own. Gives each (update, samples, step)."""
    recipe = run.read_spec().recipe
    folders = Models(run).ready(recipe)
    teachers = {task: load_model(folders[f"teacher-{task}"], CPU) for task in recipe.teachers}
    tokenizer = load_tokenizer(folders["base"])
    problems = {each.problem_id: each for task in recipe.teachers for each in run.data.read(task, "train")}
    learner, steps = TorchLearner(student, tokenizer, recipe.optimizer, 4096, None, None), []
    for attempt in run.attempts("train"):
        for update in Verl().updates(attempt.path):
            samples = [each for each in Verl().samples(attempt.path) if each.update == update.update]
            drawn, rollouts = json.loads((attempt.path / f"tokens-{update.update}.json").read_text()), []
            for sample, (prompt, response, logprobs) in zip(samples, drawn, strict=True):
                problem = problems[sample.problem_id]
                assert prompt == problem_prompt(tokenizer, problem, None, recipe.sampling)
                with torch.no_grad():
                    teacher = response_logprobs(teachers[sample.task], [prompt], [response]).tolist()
                rollouts.append(Rollout(problem, prompt, Completion(response, logprobs, "stop"), teacher))
            step = learner.step(rollouts, recipe.optimizer.lr)
            assert (update.reverse_kl, update.grad_norm) == pytest.approx((step.reverse_kl, step.grad_norm), rel=1e-4)
            own = [np.mean(each.completion.logprobs) - np.mean(each.teacher_logprobs) for each in rollouts]
            assert [sample.reverse_kl for sample in samples] == pytest.approx(own, abs=1e-3)
            steps.append((update, samples, step))
    assert (
        len({each.problem_id for _, samples, _ in steps for each in samples}) == recipe.updates * recipe.batch_prompts
    )
    return steps
