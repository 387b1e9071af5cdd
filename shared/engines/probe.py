"""Shows that a teacher is worth training on, before any update is paid for."""

import math
import statistics
from collections.abc import Sequence

from opd.shared.engines.client import EngineClient
from opd.shared.errors import RunFailed

_NOISE = 0.1  # mean nats per token: bf16 kernels differ a little between batch shapes
_RANDOM_SHARE = 0.6  # random weights score -ln(vocabulary) per token, and a teacher must beat this share of that


def _gap(one: Sequence[float], other: Sequence[float]) -> float:
    return statistics.fmean(abs(a - b) for a, b in zip(one, other, strict=True))


def probe(client: EngineClient, name: str, texts: Sequence[tuple[list[int], list[int]]], vocabulary: int) -> float:
    """The teacher's mean log-probability of the likeliest of `texts`, each a prompt and two or more response tokens."""

    def score(prompt: list[int], response: list[int]) -> list[float]:
        return client.score([prompt], [response])[0]

    scored = [(prompt, response, score(prompt, response)) for prompt, response in texts]
    prompt, response, scores = max(scored, key=lambda each: statistics.fmean(each[2]))
    mean, chance = statistics.fmean(scores), -math.log(vocabulary)
    if (gap := _gap(scores, score(prompt, response))) > _NOISE:
        raise RunFailed(f"{name} is not repeatable: two scorings of one text differ by {gap:.2f} nats a token.")
    if mean < _RANDOM_SHARE * chance:
        raise RunFailed(
            f"{name} scores an easy text at {mean:.1f} nats a token, where random weights give {chance:.1f}. Were its "
            "weights loaded, and is it this task's teacher? For a control experiment, set check_teachers: false."
        )
    # Another last token must change the last score, and no other.
    altered = score(prompt, [*response[:-1], next(token for token in (*response, *prompt) if token != response[-1])])
    moved = abs(altered[-1] - scores[-1])
    if _gap(scores[:-1], altered[:-1]) > _NOISE or moved <= max(abs(altered[-2] - scores[-2]), 1e-6):
        raise RunFailed(f"{name} is misaligned: its scores belong to other positions than their tokens.")
    return mean
