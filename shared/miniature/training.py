"""Supervised training of the miniature's base and teachers. Only `train` problems are ever seen, probes included."""

import copy
import random

import torch
from transformers import Qwen3Config, Qwen3ForCausalLM

from opd.shared.distill.schedule import lr_factor
from opd.shared.models.loading import Model
from opd.shared.models.scoring import response_logprobs
from opd.shared.models.tokens import Tokenizer

Example = tuple[list[int], list[int]]

_LR, _BATCH, _WARMUP = 3e-3, 32, 20
_DECAY = 0.3  # with 0.01, some caesar teachers learn the training words by heart and fail on a third of the others
_BASE_SKILL, _BASE_MAX_STEPS = 0.2, 2_000
_TEACHER_SKILL, _TEACHER_STEPS = 0.9, (600, 1_500)


def random_model(tokenizer: Tokenizer, seed: int, context: int) -> Model:
    torch.manual_seed(seed)
    config = Qwen3Config(
        vocab_size=len(tokenizer),
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=2,
        num_key_value_heads=2,
        head_dim=32,  # the smallest that vLLM's CPU build serves
        max_position_embeddings=context,
        rope_parameters={"rope_type": "default", "rope_theta": 10_000.0},
        tie_word_embeddings=False,
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    return Qwen3ForCausalLM(config)


@torch.no_grad()
def skill(model: Model, examples: list[Example]) -> float:
    """The mean probability of writing exactly the target: an avg@k without its sampling noise."""
    prompts, responses = zip(*examples[:128], strict=True)
    rows = response_logprobs(model, prompts, responses).split([len(response) for response in responses])
    return float(torch.stack([row.sum() for row in rows]).exp().mean())


class _Supervised:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.98), weight_decay=_DECAY, fused=True)

    def step(self, batch: list[Example], factor: float) -> None:
        self.optimizer.param_groups[0]["lr"] = _LR * factor
        prompts, responses = zip(*batch, strict=True)
        (-response_logprobs(self.model, prompts, responses).mean()).backward()
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0, foreach=True)
        self.optimizer.step()
        self.optimizer.zero_grad()


def train_base(model: Model, examples: dict[str, list[Example]], seed: int) -> dict[str, float]:
    """Train until the model is a little good at every task, and return how good.

    A task can idle near zero for hundreds of steps and then jump, so probes end the training and not a step count,
    and most of each batch goes to the task that lags.
    """
    rng, trainer, tasks = random.Random(seed), _Supervised(model), list(examples)
    skills = dict.fromkeys(tasks, 0.0)
    for step in range(1, _BASE_MAX_STEPS + 1):
        lagging = [min(tasks, key=skills.__getitem__)] * (24 if step > 40 else 0)
        mix = (lagging + tasks * _BATCH)[:_BATCH]
        trainer.step([rng.choice(examples[task]) for task in mix], min(1.0, step / _WARMUP))
        if step % 10 == 0:
            skills = {task: skill(model, examples[task]) for task in tasks}
            if min(skills.values()) >= _BASE_SKILL:
                break
    return skills


def train_teacher(base: Model, examples: list[Example], seed: int) -> tuple[Model, float]:
    """A copy of the base that is good at one task. One that falls short is trained again, for longer."""
    for steps in _TEACHER_STEPS:
        rng, trainer = random.Random(seed), _Supervised(copy.deepcopy(base))
        for step in range(1, steps + 1):
            trainer.step(rng.choices(examples, k=_BATCH), lr_factor(step, steps, _WARMUP, "hold_then_decay"))
        reached = skill(trainer.model, examples)
        if reached >= _TEACHER_SKILL:
            break
    return trainer.model, reached
