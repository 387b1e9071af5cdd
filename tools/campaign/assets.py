"""`python -m opd.tools.campaign.assets RUN`: downloads or trains the models that the run lacks."""

import importlib
import shutil
import sys
from pathlib import Path

from opd.shared.errors import BadInput
from opd.shared.files import new_folder, read_json
from opd.shared.hub import download
from opd.shared.run_folder import RunFolder
from opd.shared.runtime.child import run_as_child
from opd.shared.spec.recipe import MINIATURE, is_folder
from opd.shared.spec.spec import Spec
from opd.tools.campaign.models import Models


def _miniature(run: RunFolder, spec: Spec, name: str) -> Path:
    """A copy inside the run folder, so that the run keeps its models when the cache is cleared."""
    kept = run.path / "models" / name
    if not kept.exists():
        build = importlib.import_module("opd.shared.miniature.build")  # by name: a login node has no torch
        cached = build.Miniature(spec.recipe, run.data, spec.site.cache).get(name)
        with new_folder(kept) as folder:
            shutil.copytree(cached, folder, dirs_exist_ok=True)
    return kept


def _token_ids(folder: str) -> dict[str, int] | None:
    path = Path(folder) / "tokenizer.json"
    if not path.exists():
        return None
    tokenizer = read_json(path)
    listed = tokenizer["model"]["vocab"]
    ids = dict(listed) if isinstance(listed, dict) else {entry[0]: index for index, entry in enumerate(listed)}
    return ids | {token["content"]: token["id"] for token in tokenizer.get("added_tokens", [])}


def check_tokenizers(folders: dict[str, str]) -> None:
    """A teacher is sent the student's token ids. Equal vocabulary sizes would prove nothing."""
    student = _token_ids(folders["base"])
    for name, folder in folders.items():
        teacher = _token_ids(folder)
        wrong = (
            [token for token, index in student.items() if teacher.get(token) != index] if student and teacher else []
        )
        if wrong:
            raise BadInput(
                f"{name} does not share the student's tokenizer: {len(wrong):,} tokens, such as {wrong[0]!r}, have "
                "another id or none. Choose a teacher of the student's family."
            )


def prepare(run: RunFolder) -> None:
    spec, models = run.read_spec(), Models(run)
    for name, (source, revision) in spec.recipe.models.items():
        if name in models.ready(spec.recipe):
            continue
        if source.startswith(MINIATURE):
            models.add(name, source, revision, _miniature(run, spec, source.removeprefix(MINIATURE)))
        elif is_folder(source):
            models.add(name, source, revision, Path(source))
        else:
            # A run that fetches a model again must get the weights that it began with, wherever `main` is now.
            known = models.entries().get(name, {})
            commit = known.get("commit") if (known.get("source"), known.get("revision")) == (source, revision) else None
            folder = download(source, commit or revision)
            models.add(name, source, revision, folder, commit=folder.name)


if __name__ == "__main__":
    run_as_child(lambda: prepare(RunFolder(Path(sys.argv[1]))))
