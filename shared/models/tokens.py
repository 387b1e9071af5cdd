"""Tokenizers and prompts. This needs transformers but not torch."""

from pathlib import Path
from typing import Any

from opd.shared.errors import BadInput
from opd.shared.spec.recipe import Sampling
from opd.shared.tasks.problems import Problem, messages

Tokenizer = Any


def load_tokenizer(source: str | Path) -> Tokenizer:
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(source)


def chat_prompt(tokenizer: Tokenizer, messages: list[dict[str, str]], **template_options: Any) -> list[int]:
    """A model without a chat template gets the messages as paragraphs."""
    if not tokenizer.chat_template:
        return list(tokenizer.encode("".join(f"{message['content']}\n\n" for message in messages)))
    text = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False, **template_options)
    return list(tokenizer.encode(text, add_special_tokens=False))


def problem_prompt(tokenizer: Tokenizer, problem: Problem, system: str | None, sampling: Sampling) -> list[int]:
    """One that leaves too little room for its response is refused."""
    prompt = chat_prompt(tokenizer, messages(problem, system), enable_thinking=sampling.thinking)
    if len(prompt) > sampling.prompt_tokens:
        raise BadInput(
            f"The prompt of {problem.problem_id} has {len(prompt)} tokens, but sampling.context_tokens minus "
            f"sampling.response_tokens leaves {sampling.prompt_tokens}. Raise sampling.context_tokens."
        )
    return prompt
