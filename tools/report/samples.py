"""A few responses before and after, side by side."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence

from opd.tools.analysis.entries import Entry, Member
from opd.tools.analysis.partial_reads import UNREADABLE
from opd.tools.analysis.report_schema import Report
from opd.tools.analysis.responses import Answers, Example, examples
from opd.tools.report.document import Block, Quotes, Text
from opd.tools.report.plain import printable

_SHOWN, _SEARCHED = 3, 40
_HEAD, _TAIL = 250, 350


def _cut(text: str) -> str:
    """The end holds the answer."""
    if (left_out := len(text) - _HEAD - _TAIL) > 100:
        text = f"{text[:_HEAD]}\n[{left_out:,} characters left out]\n{text[-_TAIL:]}"
    return printable(text)


def _has_lost(example: Example) -> bool:
    return bool(example.base and example.student and (example.student.score or 0) < (example.base.score or 0))


def _chosen(member: Member, update: int | None) -> tuple[list[Example], str]:
    def first(count: int, changed: bool) -> list[Example]:
        with contextlib.suppress(*UNREADABLE):
            found = itertools.islice(examples(member.run, update=update, changed=changed), count)
            return [each for each in found if each.base and each.student]
        return []

    if not any(member.run.benchmarks.glob("update-*/responses.jsonl")):
        return [], ""
    if changed := first(_SEARCHED, changed=True):
        losses = [each for each in changed if _has_lost(each)][:1]
        others = [each for each in changed if each not in losses][: _SHOWN - len(losses)]
        return [*others, *losses], "Problems whose score changed most, and so no fair sample"
    return first(_SHOWN, changed=False), "The first problems"


def _quote(role: str, answers: Answers) -> tuple[str, str]:
    heading = role
    if answers.score is not None:
        heading += f", right in {answers.score:.0%} of its tries"
    elif answers.reverse_kl is not None:
        heading += f", reverse KL {answers.reverse_kl:z.3f}"
    return heading, _cut(answers.typical().text or "")


def blocks(report: Report, entries: Sequence[Entry]) -> Iterator[Block]:
    """Of the checkpoint to take, or else of the first run."""
    taken = report.answer.checkpoint if report.answer else None
    chosen = [entry for entry in entries if report.answer and entry.key in report.answer.use] or entries
    members = [member for entry in chosen for member in entry.members]
    member = next((each for each in members if taken and each.typed.meta.name == taken.run), members[0])
    found, which = _chosen(member, taken.update if taken else None)
    if found:
        yield Text(
            f"From the benchmark of {member.typed.meta.name}. {which}: the command opd samples shows all.", "small"
        )
    for example in found:
        yield Text(f"{example.task}: {example.problem_id}", "heading")
        if example.question is not None:
            yield Text(_cut(example.question) + (f" (Truth: {_cut(example.truth)})" if example.truth else ""))
        sides = {"Base": example.base, "Student": example.student, "Teacher": example.teacher}
        yield Quotes(dict(_quote(role, answers) for role, answers in sides.items() if answers))
