"""A tokenizer for the tasks at hand: single characters, plus each phrase of the question templates as one token."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from tokenizers import AddedToken, Tokenizer, decoders, models
from transformers import PreTrainedTokenizerFast

TAGS = ["<think>", "</think>", "<answer>", "</answer>"]
_SPECIAL = {"pad_token": "<pad>", "eos_token": "<eos>", "unk_token": "<unk>"}
_ASSISTANT = "<assistant>"
_TEMPLATE = "{% for message in messages %}{{ message.content }}{% endfor %}" + _ASSISTANT
_PIECE = re.compile(r"[^\W\d]+|\d+|.", re.DOTALL)


def template_phrases(questions: Sequence[str]) -> list[str]:
    """The runs of text that many of a task's questions share."""
    pieces = [_PIECE.findall(question) for question in questions]
    counts = Counter(piece for question in pieces for piece in set(question))
    # A small number is common without being part of the template, so a number must be in every question.
    fixed = {piece for piece, count in counts.items() if count >= len(questions) * (1 if piece.isdigit() else 0.2)}
    runs = Counter(
        "".join(run) for question in pieces for shared, run in itertools.groupby(question, fixed.__contains__) if shared
    )
    return sorted(run for run, count in runs.items() if len(run) > 1 and count >= 0.05 * len(questions))


def build_tokenizer(questions_by_task: Iterable[Sequence[str]], targets: Iterable[str]) -> PreTrainedTokenizerFast:
    phrases, texts = set(TAGS), list(targets)
    for questions in questions_by_task:
        phrases.update(template_phrases(questions))
        texts += questions
    ordered = sorted(phrases, key=lambda phrase: (-len(phrase), phrase))
    characters = sorted(set(re.sub("|".join(map(re.escape, ordered)), "", "".join(texts))))
    vocabulary = {token: index for index, token in enumerate([*_SPECIAL.values(), _ASSISTANT, *characters])}
    core = Tokenizer(models.BPE(vocabulary, merges=[], unk_token=_SPECIAL["unk_token"]))
    core.decoder = decoders.Fuse()
    core.add_special_tokens([*_SPECIAL.values(), _ASSISTANT])
    core.add_tokens([AddedToken(phrase, normalized=False) for phrase in ordered])
    return PreTrainedTokenizerFast(tokenizer_object=core, chat_template=_TEMPLATE, **_SPECIAL)
