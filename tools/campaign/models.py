"""The runtimes that a run uses, and what can be wrong with its teachers."""

from collections.abc import Iterator
from pathlib import Path

from opd.shared.files import read_json
from opd.shared.spec.cluster import Runtime
from opd.shared.spec.recipe import Recipe
from opd.shared.spec.spec import Spec
from opd.shared.weights import same_weights

IS_THE_STUDENT = (
    "is the student itself, so it has nothing to teach. For a control experiment, set check_teachers: false."
)


def used_runtimes(spec: Spec) -> dict[str, Runtime]:
    return {name: each for name, each in spec.site.runtimes.items() if name in (spec.framework, "vllm", "sglang")}


def _token_ids(folder: str) -> dict[str, int] | None:
    path = Path(folder) / "tokenizer.json"
    if not path.exists():
        return None
    tokenizer = read_json(path)
    listed = tokenizer["model"]["vocab"]
    ids = dict(listed) if isinstance(listed, dict) else {entry[0]: index for index, entry in enumerate(listed)}
    return ids | {token["content"]: token["id"] for token in tokenizer.get("added_tokens", [])}


def teacher_findings(recipe: Recipe, folders: dict[str, str]) -> Iterator[str]:
    """What is wrong with those teachers whose files are at hand."""
    if "base" not in folders:
        return
    student = _token_ids(folders["base"])
    for name in sorted(folders.keys() - {"base"}):
        # A teacher is sent the student's token ids. Equal vocabulary sizes would prove nothing.
        teacher = _token_ids(folders[name])
        if (
            student
            and teacher
            and (wrong := [token for token, index in student.items() if teacher.get(token) != index])
        ):
            yield (
                f"{name} does not share the student's tokenizer: {len(wrong):,} tokens, such as {wrong[0]!r}, have "
                "another id or none. Choose a teacher of the student's family."
            )
        if recipe.check_teachers and same_weights(Path(folders["base"]), Path(folders[name])):
            yield f"{name} {IS_THE_STUDENT}"
