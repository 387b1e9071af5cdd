"""How a user's rows are divided. Each split is in the order of its ids, so the order of the rows changes nothing."""

import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from opd.shared.errors import BadInput
from opd.shared.spec.recipe import Data, Task
from opd.shared.tasks.isolation import VerifierFailed, worker_of
from opd.shared.tasks.plug_ins import verifier_named
from opd.shared.tasks.problem_file import ProblemFile
from opd.shared.tasks.problems import Problem, Source
from opd.shared.tasks.spool import Entries, Spool
from opd.shared.tasks.survey import Kind, Survey, note
from opd.shared.tasks.tables import Row
from opd.shared.tasks.user_code import read_code, trust

MAX_EVALUATED = 100_000
_DEFAULTS = Data()
_NAMED = 5

Part = tuple[str, Iterable[Row]]
"""A file or a split, by the name that messages give it."""


class OwnSplits(dict[str, Sequence[Problem]]):
    survey: Survey
    code: str | None
    """Of a verifier that is the user's function."""


def _verifier(source: Source, task: Task) -> tuple[str, str | None]:
    """Its name in a problem, and its code. One that cannot start is refused."""
    name, code = task.verifier_name, None
    file, _, function = name.rpartition(":")
    try:
        if file:
            code = read_code(Path(file))
            name = f"{trust(code)}:{function}"
        if name != "none" and verifier_named(name).is_isolated:
            worker_of(name).start()
    except BadInput as error:
        raise BadInput(f"tasks.{source.task}.verifier: {error}") from None
    except VerifierFailed as error:
        is_alone = str(error).startswith(("ModuleNotFoundError", "ImportError", "FileNotFoundError"))
        alone = (
            " The file runs alone, so it can import installed packages only, and reads no file beside it."
            if is_alone
            else ""
        )
        raise BadInput(f"tasks.{source.task}.verifier: {file or name}: {str(error).rstrip('.')}.{alone}") from None
    return name, code


def _try_verifier(source: Source, name: str, problems: Sequence[Problem]) -> None:
    """One that fails on every sample would leave a paid run without a score."""
    failures = []
    for problem in problems:
        try:
            worker_of(name).credit(problem, problem.answer or "1", problem.answer or "1")
            return
        except VerifierFailed as error:
            failures.append(error)
    if any(problem.answer for problem in problems):
        raise BadInput(f"tasks.{source.task}.verifier fails on the rows' own answers: {failures[0]}. Mend it.")


def _note(spool: Spool, kind: Kind, entries: Entries) -> None:
    for entry in np.sort(entries, order=["place", "number"])[:_NAMED]:
        note(spool.survey, kind, spool.where(entry), 0)
    note(spool.survey, kind, None, len(entries))


def _distinct(spool: Spool, entries: Entries) -> Entries:
    """One of each prompt, with its answer if any row has it, and none of a prompt that has two answers."""
    entries = entries[np.lexsort((entries["answer"] == 0, entries["prompt"]))]
    is_first = np.ones(len(entries), bool)
    is_first[1:] = entries["prompt"][1:] != entries["prompt"][:-1]
    first = np.flatnonzero(is_first)[np.cumsum(is_first) - 1]
    differs = (entries["answer"] != entries["answer"][first]) & (entries["answer"] != 0)
    for at in np.flatnonzero(differs)[:_NAMED]:
        cause = f"the same prompt has another answer in {spool.where(entries[first[at]])}"
        note(spool.survey, "bad_rows", f"{spool.where(entries[at])}: {cause}", 0)
    is_disputed = np.isin(first, first[differs])
    note(spool.survey, "bad_rows", None, int(is_disputed.sum()))
    _note(spool, "duplicates", entries[~is_first & ~is_disputed])
    return entries[is_first & ~is_disputed]


def _by_content(entries: Entries) -> Entries:
    """A seeded order."""
    return entries[np.argsort(entries["content"], kind="stable")]


def _cut(spool: Spool, entries: Entries, size: int, default: int) -> Entries:
    """The default sizes are those of reasoning_gym's tasks, and cut nothing of the user's."""
    if size == default or len(entries) <= size:
        return entries
    note(spool.survey, "unused", None, len(entries) - size)
    return _by_content(entries)[:size]


def _divided(spool: Spool, own: Entries, evaluated: Entries | None) -> dict[str, Entries]:
    data = spool.source.data

    def scorable(entries: Entries) -> Entries:
        return entries[entries["answer"] != 0] if spool.verifier and spool.verifier.needs_truth else entries

    if evaluated is None and not spool.task.train:
        own, evaluated = own[:0], own
    if evaluated is None:
        able = _by_content(scorable(own))
        count = min(max(1, round(data.unseen_share * len(able))), data.dev_size + data.heldout_size)
        held = able[:count]
        dev, heldout = held[: data.dev_size], held[data.dev_size :]
        own = own[~np.isin(own["prompt"], held["prompt"])]
    else:
        held = evaluated
        dev, heldout = _cut(spool, scorable(held), data.dev_size, _DEFAULTS.dev_size), held[:0]
    is_held = np.isin(own["content"], held["content"])
    _note(spool, "overlap", own[is_held])
    return {"train": _cut(spool, own[~is_held], data.train_size, _DEFAULTS.train_size), "dev": dev, "heldout": heldout}


def _refuse_bad_rows(spool: Spool, name: str) -> None:
    bad = spool.survey["findings"]["bad_rows"]
    if bad["count"] and spool.task.bad_rows != "skip":
        listing = "".join(f"  {each}.\n" for each in bad["examples"])
        mend = f"Mend them, or leave them out with `bad_rows: skip` in tasks.{spool.source.task}."
        raise BadInput(f"{name} has rows that cannot be used ({bad['count']:,}):\n{listing}{mend}")


def _refuse_sizes(spool: Spool, name: str, divided: dict[str, Entries]) -> None:
    where = f"tasks.{spool.source.task}: "
    if not len(divided["dev"]):
        raise BadInput(f"{where}no row is left to evaluate on. Each needs a prompt and, with a verifier, an answer.")
    if len(divided["dev"]) > MAX_EVALUATED:
        raise BadInput(f"{where}at most {MAX_EVALUATED:,} prompts are evaluated. Take a sample with data.dev_size.")
    if spool.task.train and not len(divided["train"]):
        raise BadInput(f"{where}no prompt of {name} is left to train on beside those for evaluation. Add other rows.")


def divide(source: Source, task: Task, own: Part, evaluated: Part | None) -> OwnSplits:
    verifier, code = _verifier(source, task)
    with tempfile.TemporaryFile(prefix="opd-prompts-") as file:
        spool, parts = Spool(source, task, verifier, file), []
        for part in filter(None, (own, evaluated)):
            parts.append(_distinct(spool, spool.add(*part, needs_answers=part is (evaluated or own))))
            _refuse_bad_rows(spool, part[0])
        divided = _divided(spool, parts[0], parts[1] if evaluated else None)
        _refuse_sizes(spool, own[0], divided)
        splits = OwnSplits()
        for name, entries in divided.items():
            order = np.argsort(entries["prompt"])
            problems = ProblemFile(file, entries["start"][order], entries["end"][order])
            splits[name] = problems if name == "train" else list(problems)
    if spool.verifier and spool.verifier.is_isolated:
        _try_verifier(source, verifier, splits["dev"][:3])
    splits.survey, splits.code = spool.survey, code
    return splits
