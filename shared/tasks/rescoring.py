"""By-value scores for a summary that was stored without them, from the responses beside it."""

import contextlib
from pathlib import Path

from opd.shared.errors import BadInput
from opd.shared.files import log_rows
from opd.shared.summaries import Summary, TaskSummary, average
from opd.shared.tasks.marks import Marks, mark
from opd.shared.tasks.problems import SPLITS, Problem
from opd.shared.tasks.store import Store


def _rescore(task: str, scores: TaskSummary, responses: Path, data: Store | None) -> None:
    """Only responses that give the stored strict scores again, problem by problem, can be those of this summary."""
    known: dict[str, Problem] = {}
    with contextlib.suppress(BadInput):
        known = {each.problem_id: each for split in SPLITS for each in data.read(task, split)} if data else {}
    thinking, marks, seen = scores["finished_thinking"] is not None, Marks(), set()
    strict = {problem: [0, 0] for problem in scores["per_problem"]}
    for row in log_rows(responses):
        if row.get("error") or row["task"] != task or (key := (row["problem_id"], row["sample"])) in seen:
            continue
        seen.add(key)
        name = row["problem_id"]
        given = mark(
            known.get(name) or Problem(task, name, "", row["answer"]), row["response"], thinking, row["status"]
        )
        if given is None:
            continue
        marks.add(name, given)
        strict[name] = [strict[name][0] + given.strict, strict[name][1] + 1]
    if strict == scores["per_problem"]:
        scores["by_value"] = marks.by_value(strict, int(average(scores)[0].removeprefix("avg@")))
        scores["misses"] = marks.misses


def with_by_value(summary: Summary, folder: Path, data: Store | None = None) -> Summary:
    """They are null where the responses are gone or damaged, or the verifier needs `data`. No file is changed."""
    for task, scores in summary["tasks"].items():
        if "by_value" not in scores:
            scores["by_value"] = scores["misses"] = None
            with contextlib.suppress(BadInput, OSError, KeyError, TypeError, ValueError, AttributeError):
                _rescore(task, scores, folder / "responses.jsonl", data)
    return summary
