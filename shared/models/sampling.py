"""Sampling a batch of responses with a KV cache."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from opd.shared.models.completion import Completion
from opd.shared.models.loading import Model
from opd.shared.models.scoring import padded


@dataclass(frozen=True)
class Shaping:
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int | None = None


def pick(logprobs: torch.Tensor, luck: torch.Tensor, shaping: Shaping) -> torch.Tensor:
    """One token per row, by inverting the cumulative distribution at that row's uniform number."""
    if shaping.temperature == 0:
        return logprobs.argmax(-1)
    probs = torch.softmax(logprobs.double() / shaping.temperature, dim=-1)
    if shaping.top_k or shaping.top_p < 1:
        ranked, order = probs.sort(dim=-1, descending=True)
        if shaping.top_k:
            ranked[:, shaping.top_k :] = 0
        ranked[ranked.cumsum(-1) - ranked >= shaping.top_p * ranked.sum(-1, keepdim=True)] = 0
        probs = torch.zeros_like(probs).scatter(-1, order, ranked)
    cumulative = probs.cumsum(-1)
    tokens = torch.searchsorted(cumulative, luck[:, None] * cumulative[:, -1:], right=True)
    return tokens.squeeze(-1).clamp(max=probs.shape[-1] - 1)


@torch.inference_mode()
def sample(
    model: Model,
    prompts: Sequence[list[int]],
    luck: Sequence[np.ndarray],
    stops: Sequence[int],
    shaping: Shaping,
    on_tokens: Callable[[int], None] = lambda count: None,
    vocabulary: int | None = None,
) -> list[Completion]:
    """Each row brings one uniform number per token that it may write, so its result does not depend on its batch.

    The log-probabilities are the model's own, before temperature and truncation, as vLLM reports them. No id
    from `vocabulary` on is drawn: a model's rows beyond its tokenizer are padding, which a teacher may not have.
    """
    done = [Completion([], [], "length") for _ in prompts]
    ids, mask = padded(prompts, model.device, left=True)
    positions = (mask.cumsum(-1) - 1).clamp(min=0)
    uniform = np.zeros((max(map(len, luck)), len(prompts)))
    for row, numbers in enumerate(luck):
        uniform[: len(numbers), row] = numbers
    in_batch, writing, cache = list(range(len(prompts))), set(range(len(prompts))), None

    for step, numbers in enumerate(uniform):
        output = model(ids, attention_mask=mask, position_ids=positions, cache=cache, use_cache=True, logits_to_keep=1)
        logprobs, cache = torch.log_softmax(output.logits[:, -1].float(), dim=-1), output.cache
        ids = pick(logprobs[:, :vocabulary], torch.from_numpy(numbers[in_batch]).to(ids.device), shaping)[:, None]
        on_tokens(len(writing))
        for row, token, logprob in zip(
            in_batch, ids[:, 0].tolist(), logprobs.gather(-1, ids)[:, 0].tolist(), strict=True
        ):
            if row in writing:
                done[row].tokens.append(token)
                done[row].logprobs.append(logprob)
                if token in stops:
                    done[row].status = "stop"
                if token in stops or step + 1 == len(luck[row]):
                    writing.remove(row)
        if not writing:
            break
        mask, positions = torch.nn.functional.pad(mask, (0, 1), value=True), positions[:, -1:] + 1
        if len(writing) <= 0.75 * len(in_batch):  # dropping rows copies the cache, so wait until it pays
            kept = torch.tensor([index for index, row in enumerate(in_batch) if row in writing], device=ids.device)
            cache.reorder_cache(kept)
            ids, mask, positions, in_batch = ids[kept], mask[kept], positions[kept], sorted(writing)
    return done
