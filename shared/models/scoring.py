"""Log-probabilities of given tokens."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from opd.shared.models.loading import Model


def micro_batches(lengths: Sequence[int], budget: int) -> Iterator[list[int]]:
    """Indices in groups of similar length, each within `budget` tokens once padded. A longer row goes alone."""
    group: list[int] = []
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        if group and (len(group) + 1) * lengths[index] > budget:
            yield group
            group = []
        group.append(index)
    if group:
        yield group


def padded(
    rows: Sequence[Sequence[int]], device: torch.device, left: bool = False
) -> tuple[torch.Tensor, torch.Tensor]:
    """Token ids and the mask of the real ones."""
    lengths = np.array([len(row) for row in rows])
    columns = np.arange(lengths.max())
    mask = (columns[::-1] if left else columns) < lengths[:, None]
    ids = np.zeros(mask.shape, dtype=np.int64)
    ids[mask] = [token for row in rows for token in row]
    return torch.from_numpy(ids).to(device), torch.from_numpy(mask).to(device)


def next_token_logprobs(model: Model, ids: torch.Tensor) -> torch.Tensor:
    """[row, position, vocabulary]. Padding is on the right, where a causal model never looks, so there is no mask."""
    return torch.log_softmax(model(input_ids=ids, use_cache=False).logits.float(), dim=-1)


def response_logprobs(model: Model, prompts: Sequence[list[int]], responses: Sequence[list[int]]) -> torch.Tensor:
    """The log-probability of every response token, rows joined end to end."""
    ids, real = padded([prompt + response for prompt, response in zip(prompts, responses, strict=True)], model.device)
    starts = torch.tensor([len(prompt) for prompt in prompts], device=ids.device)
    in_response = real & (torch.arange(ids.shape[1], device=ids.device) >= starts[:, None])
    chosen = next_token_logprobs(model, ids[:, :-1]).gather(-1, ids[:, 1:, None]).squeeze(-1)
    return chosen[in_response[:, 1:]]
