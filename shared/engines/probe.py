"""Shows that a teacher is worth training on, and that a policy has survived its first weight sync."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from opd.shared.engines.client import EngineClient
from opd.shared.errors import RunFailed

_NOISE = 0.1  # mean nats per token: bf16 kernels differ a little between batch shapes
_RANDOM_SHARE = 0.6  # random weights score -ln(vocabulary) per token, and a teacher must beat this share of that
_EASY = "The river rises in the hills, runs past the old mill and the market, and reaches the sea in the evening. "
LEAST_VOCABULARY = 1000  # a model with fewer tokens, such as a miniature, may know no English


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


@dataclass(frozen=True)
class Text:
    prompt: list[int]
    response: list[int]
    vocabulary: int


def policy_text(model: Path) -> Text | None:
    """A sentence that goes on repeating itself, which any language model follows, in whatever format it was taught."""
    if not (model / "tokenizer.json").exists():
        return None
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
    if tokenizer.get_vocab_size() < LEAST_VOCABULARY:
        return None
    tokens = tokenizer.encode((_EASY * 2).strip()).ids
    return Text(tokens[: len(tokens) // 2], tokens[len(tokens) // 2 :], tokenizer.get_vocab_size())


def policy_fault(client: EngineClient, name: str, text: Text) -> str | None:
    mean, chance = statistics.fmean(client.score([text.prompt], [text.response])[0]), -math.log(text.vocabulary)
    if mean >= _RANDOM_SHARE * chance:
        return None
    return (
        f"After the first weight sync, {name} scores an easy text at {mean:.1f} nats a token, where random weights "
        f"give {chance:.1f}. The sync missed tensors, or the trainer never loaded the student."
    )
