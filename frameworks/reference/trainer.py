"""`python -m opd.frameworks.reference.trainer CONFIG`: the trainer process, which wires the loop to its servers."""

import gc
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from opd.frameworks.reference.config import TrainerConfig
from opd.frameworks.reference.learner import TorchLearner
from opd.shared.child import run_as_child
from opd.shared.distill.batches import Batches
from opd.shared.distill.journal import Journal
from opd.shared.distill.loop import Distillation
from opd.shared.engines.client import EngineClient
from opd.shared.health import Health
from opd.shared.models.completion import Completion
from opd.shared.models.loading import load_model, pick_device
from opd.shared.models.tokens import Tokenizer, load_tokenizer, problem_prompt
from opd.shared.spec.recipe import Recipe, Sampling
from opd.shared.tasks.problems import system_prompt
from opd.shared.tasks.store import Store


@dataclass(frozen=True)
class ServedPolicy:
    client: EngineClient
    sampling: Sampling

    def sample(self, prompts: Sequence[list[int]], seed: int) -> list[Completion]:
        return self.client.complete(prompts, self.sampling, seed)


def encode_all(recipe: Recipe, batches: Batches, tokenizer: Tokenizer, finished: int) -> dict[str, list[int]]:
    """Every prompt that the run will use, so that one that is too long stops it before the first update."""
    system, sampling, prompts = system_prompt(recipe.data), recipe.sampling, {}
    available = sum(map(len, batches.problems.values()))
    for update in range(finished + 1, recipe.updates + 1):
        for problem in batches.for_update(update):
            if problem.problem_id not in prompts:
                prompts[problem.problem_id] = problem_prompt(tokenizer, problem, system, sampling)
        if len(prompts) == available:
            break
    return prompts


def _learner(config: TrainerConfig, device: torch.device, tokenizer: Tokenizer, policy: EngineClient) -> TorchLearner:
    recipe, kind = config.recipe, TorchLearner
    if recipe.lora:
        from opd.frameworks.reference import lora  # peft takes seconds to import

        base, kind = load_model(config.base or config.weights, device), lora.LoraLearner
        if config.finished:
            model = lora.with_saved_lora(base, Path(config.weights))
        else:
            model = lora.with_new_lora(base, recipe.lora, recipe.seed)
    else:
        model = load_model(config.weights, device)
    learner = kind(model, tokenizer, recipe.optimizer, config.token_budget, policy, config.checkpoints)
    if config.finished:
        learner.restore_optimizer(Path(config.weights))
    return learner


def train(config: TrainerConfig) -> None:
    recipe, device = config.recipe, pick_device(config.device)
    tokenizer, policy = load_tokenizer(config.weights), EngineClient(config.policy_url)
    learner = _learner(config, device, tokenizer, policy)
    problems = {task: Store(config.data).open(task, "train") for task in recipe.teachers}
    batches = Batches(problems, recipe.batch_prompts, recipe.seed, recipe.shares)
    prompts = encode_all(recipe, batches, tokenizer, config.finished)
    gc.freeze()  # replies are many small objects, and each collection would walk all of torch and transformers
    print(f"Training updates {config.finished + 1} to {recipe.updates} on {device}.")
    Distillation(
        recipe=recipe,
        batches=batches,
        encode=lambda problem: prompts[problem.problem_id],
        policy=ServedPolicy(policy, recipe.sampling),
        teachers={task: EngineClient(url) for task, url in config.teacher_urls.items()},
        learner=learner,
        journal=Journal(config.output),
        health=Health(recipe, config.skip_checks),  # the supervisor gives the warnings, from the records
    ).run(config.finished)


if __name__ == "__main__":
    run_as_child(lambda: train(TrainerConfig.model_validate_json(Path(sys.argv[1]).read_bytes())))
