"""Which cells of a row are its prompt and its answer, and what they say."""

import ast
import datetime
import functools
import math
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import orjson

from opd.shared.errors import same_name
from opd.shared.tasks.tables import Digits

Chat = list[dict[str, str]]

PROMPT_FIELDS = ("prompt", "question", "problem", "messages", "conversations", "instruction", "query", "input")
ANSWER_FIELDS = ("answer", "final_answer", "ground_truth", "expected", "target", "label", "solution")

CONTEXT_FIELDS = ("system", "system_prompt", "instruction", "input", "context", "passage", "choices", "options")
"""Those that are usually a part of the prompt."""

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt"), "assistant"),
}
_PLUS = re.compile(r"\s*\+\s*")
_SHEET_ERRORS = {"#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#ERROR!"}
_STARTS_A_CHAT = re.compile(r"""\[\s*\{\s*["'](?:role|content|from)["']\s*:""")


def named(columns: Iterable[str], given: str | None, usual: tuple[str, ...]) -> list[str]:
    """The columns that have the given name, or else a usual one, whatever their case and spaces."""
    columns = list(columns)
    return [each for name in ([given] if given else usual) for each in columns if same_name(each, [name])]


@functools.lru_cache(maxsize=64)
def fields_among(columns: tuple[str, ...], prompt: str | None, answer: str | None) -> tuple[list[str], list[str]]:
    if prompt and not same_name(prompt, columns):
        prompt = _PLUS.split(prompt)[0]
    prompts = [prompt] if prompt in columns and f"{prompt} " not in columns else named(columns, prompt, PROMPT_FIELDS)
    answers = named(columns, answer, ANSWER_FIELDS)
    return [each for each in prompts if each], named(answers, answers[0], ()) if answers else []


@functools.lru_cache(maxsize=64)
def beside(columns: tuple[str, ...], prompt: str | None, used: tuple[str, ...]) -> tuple[list[str], list[str]]:
    """The further columns that `a + b` joins to the prompt, and those that look like a part of it but are not sent."""
    names = _PLUS.split(prompt)[1:] if prompt and not same_name(prompt, columns) else []
    joined = [same_name(name, columns) or name for name in names]
    return joined, [each for each in named(columns, None, CONTEXT_FIELDS) if each not in (*used, *joined)]


def flattened(cells: dict[str, Any]) -> dict[str, Any]:
    """With `outer.inner` for the fields of an object."""
    nested = [(name, value) for name, value in cells.items() if isinstance(value, dict)]
    return cells | {f"{name}.{key}": each for name, value in nested for key, each in value.items()} if nested else cells


def _as_json(value: object) -> object:
    return orjson.Fragment(str(value)) if isinstance(value, Digits) else str(value)


def text_of(value: object) -> str:
    """What a spreadsheet would show."""
    if isinstance(value, str):
        return str(value).replace("\r\n", "\n").strip()
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bool | list | dict):
        return orjson.dumps(value, default=_as_json, option=orjson.OPT_PASSTHROUGH_SUBCLASS).decode()
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return value.decode().strip() if isinstance(value, bytes) else str(value)


def _message(given: object) -> dict[str, str]:
    if not isinstance(given, dict):
        raise ValueError('the prompt is a list, but not of messages such as {"role": "user", "content": "..."}')
    role, content = str(given.get("role") or given.get("from")), given.get("content", given.get("value"))
    if role.lower() not in _ROLES:
        raise ValueError(f"a message has the role {role!r}, and not system, user or assistant")
    if given.get("tool_calls"):
        raise ValueError("a message calls a tool")
    if isinstance(content, list):
        if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in content):
            raise ValueError("a message holds something other than text")
        content = "\n".join(part["text"] for part in content)
    return {"role": _ROLES[role.lower()], "content": text_of(content)}


def _listed(text: str) -> object:
    """JSON, or Python's notation, in which pandas saves a list."""
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        try:
            return ast.literal_eval(re.sub(r"\}\n \{", "}, {", text))
        except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            raise ValueError("the prompt starts as a list of messages, but is not valid JSON") from None


def chat_of(value: object) -> tuple[Chat, str]:
    """The chat up to the user's last turn, empty if that is, and the reply that followed. Raises ValueError."""
    if isinstance(value, str) and _STARTS_A_CHAT.match(value.lstrip()):
        value = _listed(value.strip())
    if isinstance(value, dict):
        value = [value]
    if not isinstance(value, list):
        text = text_of(value)
        return [{"role": "user", "content": text}] if text else [], ""
    chat, reply = [_message(each) for each in value], ""
    while chat and chat[-1]["role"] == "assistant":
        last = chat.pop()["content"]
        reply = reply or last
    if value and (not chat or chat[-1]["role"] != "user"):
        raise ValueError("the chat does not end in a message of the user's, or in a reply to one")
    if not chat or not chat[-1]["content"]:
        return [], reply
    return [each for each in chat if each["content"] or each["role"] != "system"], reply


def words_of(chat: Chat) -> str:
    """What the user says, whatever its case and spacing."""
    said = " ".join(each["content"] for each in chat if each["role"] == "user")
    return " ".join(unicodedata.normalize("NFC", said).casefold().split())


def answer_of(value: object, takes_a_list: bool) -> str:
    """Empty where a spreadsheet's formula failed. Raises ValueError."""
    if isinstance(value, list) and value and all(isinstance(each, dict) and "role" in each for each in value):
        return _message(value[-1])["content"]
    if isinstance(value, list) and not takes_a_list and all(type(each) is str for each in value):
        if len(set(value)) > 1:
            raise ValueError("the answer is a list of texts. Keep one, or judge with a function, which gets it as JSON")
        value = value[0] if value else None
    text = text_of(value)
    return "" if text in _SHEET_ERRORS else text
