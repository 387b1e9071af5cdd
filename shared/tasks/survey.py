"""What was found in a task's rows."""

from pathlib import Path
from typing import Literal

from typing_extensions import TypedDict

_EXAMPLES = 5

Kind = Literal[
    "duplicates", "overlap", "empty_prompts", "empty_answers", "bad_rows", "over_max_characters", "unused", "unsent"
]

_WORDS: dict[Kind, str] = {
    "duplicates": "Rows that repeat an earlier one, and count once",
    "overlap": "Training prompts that are also in the evaluation set, and are not trained on",
    "empty_prompts": "Rows with no prompt, which are left out",
    "empty_answers": "Rows with no answer, which may be trained on but are never scored",
    "bad_rows": "Rows that cannot be used, and are left out",
    "over_max_characters": "Prompts over max_characters, which are left out",
    "unused": "Prompts beyond data.train_size, dev_size or heldout_size, which are left out",
    "unsent": "Rows with text in a column that is not sent (`prompt_field: a + b` joins columns)",
}


class Finding(TypedDict):
    count: int
    examples: list[str]


class Survey(TypedDict):
    rows: int
    prompt_field: str | None
    answer_field: str | None
    """Also of a task without a verifier, which leaves it unused."""
    findings: dict[Kind, Finding]


def new_survey() -> Survey:
    findings = {kind: Finding(count=0, examples=[]) for kind in _WORDS}
    return Survey(rows=0, prompt_field=None, answer_field=None, findings=findings)


def note(survey: Survey, kind: Kind, example: str | None, count: int = 1) -> None:
    finding = survey["findings"][kind]
    finding["count"] += count
    if example and len(finding["examples"]) < _EXAMPLES:
        finding["examples"].append(example)


def short(place: str) -> str:
    """Without the folder, which the run folder must not depend on."""
    return Path(place).name


def sentences(survey: Survey) -> list[str]:
    lines = []
    for kind, finding in survey["findings"].items():
        if finding["count"]:
            more = "; ..." if finding["count"] > len(finding["examples"]) else ""
            examples = f" ({'; '.join(finding['examples'])}{more})" if finding["examples"] else ""
            lines.append(f"{_WORDS[kind]}: {finding['count']:,}{examples}.")
    return lines
