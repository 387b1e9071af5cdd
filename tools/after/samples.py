"""`opd samples`: a run's responses, and how they are laid out."""

import itertools
from collections.abc import Iterator
from pathlib import Path

from opd.shared.errors import BadInput
from opd.shared.files import user_path
from opd.tools.analysis.archives import one_run
from opd.tools.analysis.responses import Answers, Example, examples
from opd.tools.campaign.run_sets import is_set, members

_SHOWN_CHARACTERS = 1200


def samples(
    run: str | Path,
    *,
    task: str | None = None,
    update: int | None = None,
    trained: bool = False,
    wrong: bool = False,
    changed: bool = False,
    limit: int | None = None,
) -> Iterator[Example]:
    """Each problem with the base's, the student's and the teacher's responses. They are read as they are asked for."""
    if limit is not None and limit < 0:
        raise BadInput(f"--limit {limit}: give a number of problems, or 0 for all.")
    if is_set(folder := user_path(Path(run))):
        names = ", ".join(each.path.name for each in members(folder))
        raise BadInput(f"{folder} is a set. Give one of the runs in it: {names}.")
    found = examples(one_run(Path(run)), task=task, update=update, trained=trained, wrong=wrong, changed=changed)
    return itertools.islice(found, limit or None)


def _block(heading: str, text: str | None, full: bool) -> Iterator[str]:
    """Each line is marked, so that none can pass for a heading. The answer is at the end, so the middle goes."""
    yield heading
    text, half = "(not recorded)" if text is None else text, _SHOWN_CHARACTERS // 2
    if len(text) > 2 * _SHOWN_CHARACTERS and not full:
        text = f"{text[:half]}\n[{len(text) - 2 * half:,} characters are left out: --full shows them]\n{text[-half:]}"
    yield from (f"  | {line}" for line in text.split("\n"))


def _answers(role: str, answers: Answers, prefer_wrong: bool, full: bool) -> Iterator[str]:
    count = len(answers.responses)
    figures = ["unscored" if answers.score is None else f"score {answers.score:.2f}"]
    figures += [] if answers.reverse_kl is None else [f"reverse KL {answers.reverse_kl:.3f}"]
    yield f"{role}: {', '.join(figures)}{f' over {count} responses' if count > 1 else ''}"
    for response in answers.responses if full else [answers.typical(prefer_wrong)]:
        marks = [] if response.score is None else ["right" if response.score else "wrong"]
        marks += ["cut off"] if response.status == "length" else []
        marks += [] if response.tokens is None else [f"{response.tokens} tokens"]
        yield from _block(f"  {', '.join(marks) or 'a response'}:", response.text, full)


def shown(example: Example, wrong: bool = False, full: bool = False) -> str:
    """One response of each model, or with `full` all of them, uncut."""
    source = "from the benchmark" if example.source == "benchmark" else "trained on"
    lines = [f"== {example.problem_id or example.task}, {source} =="]
    for message in example.history:
        lines += _block(f"Earlier, {message.get('role')}", str(message.get("content")), full)
    lines += _block("Question", example.question, full)
    lines += () if example.truth is None else _block("Truth", str(example.truth), full)
    if example.base:
        lines += _answers("Base", example.base, wrong and not example.student, full)
    if example.student:
        lines += _answers(f"Student ({example.student.model})", example.student, wrong, full)
    if example.teacher:
        lines += _answers("Teacher", example.teacher, False, full)
    return "\n".join(lines)
