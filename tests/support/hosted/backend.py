"""What is behind the test server: real models, LoRA and Adam, in PyTorch."""

import copy
import queue
import threading
import time
from collections import defaultdict
from concurrent.futures import Future
from dataclasses import dataclass, field

import numpy as np
import torch

from opd.shared.models.loading import load_model
from opd.shared.models.sampling import Shaping, sample
from opd.shared.models.scoring import padded
from opd.shared.models.tokens import load_tokenizer

ALPHA = 32


def token_logprobs(model, weights, inputs, targets):
    ids, _ = padded(inputs, model.device)
    logits = torch.func.functional_call(model, weights, (ids,), {"use_cache": False}).logits
    chosen = torch.log_softmax(logits, -1).gather(-1, padded(targets, model.device)[0][..., None])[..., 0]
    return [row[: len(target)] for row, target in zip(chosen, targets, strict=True)]


class Lora:
    def __init__(self, base, rank, seed, alpha=ALPHA):
        self.alpha = alpha
        self.base, self.frozen, self.rank, self.steps = base, base.state_dict(), rank, 0
        generator, self.factors = torch.Generator().manual_seed(seed or 0), {}
        for name, layer in base.named_modules():
            if isinstance(layer, torch.nn.Linear):
                down = torch.randn(rank, layer.in_features, generator=generator) / layer.in_features**0.5
                up = torch.zeros(layer.out_features, rank)
                self.factors[f"{name}.weight"] = (up.requires_grad_(), down.requires_grad_())
        self.parameters = [factor for pair in self.factors.values() for factor in pair]
        self.adam = torch.optim.AdamW(self.parameters)

    def weights(self):
        changes = {name: self.alpha / self.rank * up @ down for name, (up, down) in self.factors.items()}
        return {name: weight + changes.get(name, 0) for name, weight in self.frozen.items()}

    def forward(self, data, loss_fn, backward):
        """`data` holds each sequence's `input` and its loss's inputs. The loss is a sum, as on both services."""
        with torch.set_grad_enabled(backward):
            rows = token_logprobs(
                self.base, self.weights(), [each["input"] for each in data], [each["target_tokens"] for each in data]
            )
        if backward:

            def joined(name):
                return torch.tensor([value for each in data for value in each[name]])

            own = torch.cat(rows)
            if loss_fn == "cross_entropy":
                (-own * joined("weights")).sum().backward()
            else:
                assert loss_fn == "importance_sampling"
                (-torch.exp(own - joined("logprobs")) * joined("advantages")).sum().backward()
        return [row.tolist() for row in rows]

    def step(self, adam):
        norm = torch.nn.utils.clip_grad_norm_(self.parameters, adam["grad_clip_norm"] or float("inf"))
        self.adam.param_groups[0].update(
            lr=adam["learning_rate"],
            betas=(adam["beta1"], adam["beta2"]),
            eps=adam["eps"],
            weight_decay=adam["weight_decay"],
        )
        self.adam.step()
        self.adam.zero_grad()
        self.steps += 1
        return float(norm)

    def state(self):
        return copy.deepcopy(
            {"factors": self.parameters, "adam": self.adam.state_dict(), "steps": self.steps, "rank": self.rank}
        )

    def load(self, state, with_optimizer):
        for own, saved in zip(self.parameters, state["factors"], strict=True):
            own.data.copy_(saved)
        if with_optimizer:
            self.adam.load_state_dict(copy.deepcopy(state["adam"]))
            self.steps = state["steps"]


@dataclass
class Ask:
    model: str
    prompt: list
    max_tokens: int
    seed: int | None
    scores_prompt: bool
    answer: Future = field(default_factory=Future)


class Backend:
    """Requests that arrive together are sampled together, and each still depends on its own seed alone."""

    def __init__(self, base, catalogue):
        self.base, self.tokenizer = load_model(base, torch.device("cpu")).requires_grad_(False), load_tokenizer(base)
        self.scratch = copy.deepcopy(self.base)
        self.served = {name: load_model(path, self.base.device).state_dict() for name, path in catalogue.items()}
        self.states, self.lock, self.asks = {}, threading.RLock(), queue.SimpleQueue()
        threading.Thread(target=self._serve, daemon=True).start()

    def publish(self, name, lora):
        with self.lock, torch.no_grad():
            self.served[name] = lora.weights()

    def ask(self, *request):
        """A future of the completion, and of the log-probabilities of all but the prompt's first token."""
        self.asks.put(asked := Ask(*request))
        return asked.answer

    def _serve(self):
        while True:
            waiting, groups = [self.asks.get()], defaultdict(list)
            time.sleep(0.02)
            while not self.asks.empty():
                waiting.append(self.asks.get())
            for each in waiting:
                groups[each.model, each.scores_prompt].append(each)
            for (model, scores_prompt), group in groups.items():
                try:
                    with self.lock, torch.no_grad():
                        answers = self._answer(self.served[model], group, scores_prompt)
                except KeyError as error:
                    answers = [error] * len(group)
                for each, answer in zip(group, answers, strict=True):
                    (each.answer.set_exception if isinstance(answer, KeyError) else each.answer.set_result)(answer)

    def _answer(self, weights, group, scores_prompt):
        self.scratch.load_state_dict(weights)
        prompts, scores = [each.prompt for each in group], [None] * len(group)
        luck = [np.random.default_rng(each.seed).random(each.max_tokens) for each in group]
        if scores_prompt:
            rows = token_logprobs(self.scratch, {}, [each[:-1] for each in prompts], [each[1:] for each in prompts])
            scores = [row.tolist() for row in rows]
        return list(
            zip(sample(self.scratch, prompts, luck, [self.tokenizer.eos_token_id], Shaping()), scores, strict=True)
        )
