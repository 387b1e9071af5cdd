"""What a sampler returns, whichever engine or service it is."""

from dataclasses import dataclass


@dataclass
class Completion:
    tokens: list[int]
    logprobs: list[float]
    status: str
    """`stop` when the model ended it, `length` when it was cut."""
    text: str = ""
