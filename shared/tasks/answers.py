"""Finding the answer in a response, and asking for it."""

import re
from collections.abc import Collection

INSTRUCTIONS = {
    "tags": "Give your final answer between <answer> and </answer>.",
    "boxed": "Put your final answer within \\boxed{}.",
    "whole": "Reply with the answer alone.",
}
MARKERS = {"tags": "<answer>", "boxed": "\\boxed"}
"""A prompt that holds one asks for that format."""

_BOX_OR_BRACE = re.compile(r"\\boxed\s{0,3}\{|\\[\\{}]|[{}]")
_BLANK = re.compile(r"\s*")
_LAST_LINE = re.compile(r"(?:^|\s)#### ?([^#\n]+)\Z")


def without_instruction(words: str) -> str:
    """Of a prompt in lower case, with single spaces."""
    for instruction in INSTRUCTIONS.values():
        words = words.removesuffix(f" {instruction.casefold()}")
    return words


def _last_tagged(text: str) -> tuple[int, str] | None:
    start = text.rfind("<answer>", 0, max(0, text.rfind("</answer>")))
    if start < 0:
        return None
    end = text.index("</answer>", start)
    return end, text[start + len("<answer>") : end]


def _last_boxed(text: str) -> tuple[int, str] | None:
    """In one pass, however many boxes are left open. An empty one is the instruction, repeated."""
    opened: list[int | None] = []
    last = None
    for found in _BOX_OR_BRACE.finditer(text, max(0, text.find("\\boxed"))):
        if found[0] == "}":
            start = opened.pop() if opened else None
            if start is not None and not _BLANK.fullmatch(text, start, found.start()):
                last = start, found.start()
        elif found[0] == "{":
            opened.append(None)
        elif found[0].startswith("\\boxed"):
            opened.append(found.end())
    return None if last is None else (last[1], text[last[0] : last[1]])


def find_answer(text: str, formats: Collection[str]) -> str | None:
    """The one that ends last, in any of the formats. Of tags around words and one box, the box."""
    if "whole" in formats:
        return text.strip() or None
    tagged = _last_tagged(text) if "tags" in formats else None
    boxed = _last_boxed(text) if "boxed" in formats else None
    if tagged and boxed and tagged[0] - len(tagged[1]) <= boxed[0] < tagged[0] and tagged[1].count("\\boxed") == 1:
        return boxed[1].strip()
    found = [each for each in (tagged, boxed) if each]
    return max(found)[1].strip() if found else None


def conclusion(solution: str) -> str:
    """The answer that a worked solution marks with tags, a box or a last line of `#### 72`; else all of it."""
    if "<answer>" in solution or "\\boxed" in solution:
        return find_answer(solution, ("tags", "boxed")) or solution
    last = _LAST_LINE.search(solution)
    return last[1].strip() if last else solution
