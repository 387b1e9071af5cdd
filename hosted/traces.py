"""A user's traces, for a teacher that is trained by SFT."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson

from opd.hosted.prompts import Prompts
from opd.hosted.service import Row
from opd.shared.errors import BadInput
from opd.shared.files import read_text

_FORMS = 'Write {"question": ..., "response": ...}, or {"messages": [...]} that end with the assistant\'s.'
_THINK = "<think>"


@dataclass(frozen=True)
class Trace:
    chat: list[dict[str, str]]
    response: str


def _trace(row: Any, system: str | None) -> Trace | None:
    match row:
        case {"question": str(question), "response": str(response)} if question.strip() and response.strip():
            chat = [{"role": "user", "content": question}]
        case {"messages": [_, *_, {"role": "assistant", "content": str(response)} as last]} if response.strip():
            chat = row["messages"][:-1]
            if isinstance(thought := last.get("reasoning_content") or last.get("reasoning"), str):
                response = f"{_THINK}\n{thought.strip()}\n</think>\n\n{response}"
        case _:
            return None
    if not all(
        isinstance(each, dict) and {type(each.get("role")), type(each.get("content"))} == {str} for each in chat
    ):
        return None
    has_system = not system or chat[0]["role"] == "system"
    return Trace(chat if has_system else [{"role": "system", "content": str(system)}, *chat], response)


def read_traces(path: Path, system: str | None) -> list[Trace]:
    """JSON Lines. A trace without a system prompt gets the recipe's, under which the teacher will score."""
    traces = []
    for number, line in enumerate(read_text(path).replace("\r\n", "\n").replace("\r", "\n").split("\n"), 1):
        if not line.strip():
            continue
        try:
            trace = _trace(orjson.loads(line), system)
        except orjson.JSONDecodeError:
            raise BadInput(f"{path}, line {number}: not valid JSON. Put each trace on one line.") from None
        if trace is None:
            raise BadInput(f"{path}, line {number}: not a trace. {_FORMS}")
        traces.append(trace)
    if not traces:
        raise BadInput(f"{path} has no traces. {_FORMS}")
    return traces


def to_row(trace: Trace, prompts: Prompts) -> Row | None:
    """None if it does not fit the context: cutting it would teach the model to stop without an answer."""
    prompt, text = prompts.of_messages(trace.chat), trace.response
    if prompts.text(prompt[-8:]).rstrip().endswith(_THINK):  # the template has opened the thought already
        text = text.lstrip().removeprefix(_THINK).lstrip("\n")
    response = prompts.response(text)
    fits = len(prompt) + len(response) <= prompts.sampling.context_tokens
    return Row(prompt, response, [1.0] * len(response)) if fits else None
