"""Tokenizers and prompts. This needs transformers but not torch."""

from pathlib import Path
from typing import Any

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
