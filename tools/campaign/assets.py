"""`python -m opd.tools.campaign.assets RUN`: fetches, trains, fuses and imports what the run lacks."""

import importlib
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from filelock import FileLock

from opd.shared import weights
from opd.shared.child import run_as_child
from opd.shared.errors import BadInput, RunFailed
from opd.shared.files import digest, new_folder, remove_partials
from opd.shared.hub import download
from opd.shared.models.tokens import load_tokenizer, problem_prompt
from opd.shared.run_folder import RunFolder
from opd.shared.run_models import Models
from opd.shared.runtime.containers import Container, container_of
from opd.shared.spec.recipe import MINIATURE, Recipe, is_folder
from opd.shared.spec.spec import Spec
from opd.shared.tasks.problems import system_prompt
from opd.tools.campaign.checks import chat_template, own_prompts
from opd.tools.campaign.checks.teacher_prompts import prompt_findings
from opd.tools.campaign.models import teacher_findings, used_runtimes
from opd.tools.report.terminal import say

_NOT_FOUND = 127
_fitting: set[str] = set()
"""What this process has measured already: a million prompts take a while."""


def _miniature(run: RunFolder, spec: Spec, name: str) -> Path:
    """A copy inside the run folder, so that the run keeps its models when the cache is cleared."""
    kept = run.path / "models" / name
    if not kept.exists():
        build = importlib.import_module("opd.shared.miniature.build")  # by name: a login node has no torch
        cached = build.Miniature(spec.recipe, run.data, spec.site.cache).get(name)
        with new_folder(kept) as folder:
            shutil.copytree(cached, folder, dirs_exist_ok=True)
    return kept


def _fused(spec: Spec, folder: Path, base: Path) -> Path:
    """Engines load a teacher's experts only in the base's layout. The result is kept for other runs."""
    if not weights.needs_fusing(folder, base):
        return folder
    files = [(path.name, path.stat().st_size, path.stat().st_mtime) for path in sorted(folder.glob("*.safetensors"))]
    target = spec.site.cache / "fused" / digest([str(folder), str(base), files])[:16]
    with FileLock(target / "lock"):
        remove_partials(target)
        if not (target / "model").exists():
            print(f"Fusing the experts of {folder}")
            weights.conform(folder, base, target / "model")
    return target / "model"


def _unimported(spec: Spec) -> list[Container]:
    containers = (container_of(spec.site, name) for name in used_runtimes(spec))
    return [each for each in containers if each.is_imported and not each.file.exists()]


def _import_image(container: Container) -> None:
    """Layers are kept and unpacked on the node's own disk. The image takes its name once it is whole."""
    path, site = container.file, container.site
    with (
        FileLock(path.with_suffix(".lock")),
        tempfile.TemporaryDirectory(dir=path.parent) as beside,
        tempfile.TemporaryDirectory(prefix="opd-import-", dir=site.scratch_dir, ignore_cleanup_errors=True) as scratch,
    ):
        if path.exists():
            return
        made = Path(beside) / path.name
        status = subprocess.run(container.import_command(made, Path(scratch)), check=False).returncode
        if status == _NOT_FOUND:
            raise BadInput(
                f"There is no program here to import {container.image} for {site.container}. Load it under `setup` in "
                f"the site, or import the image yourself and name the {container.suffix} file."
            )
        if status:
            raise RunFailed(f"{container.image} could not be imported for {site.container}.")
        made.rename(path)


def adopt_folders(run: RunFolder, spec: Spec) -> None:
    """Models that are on disk and need no work need no job either."""
    base = spec.recipe.student.model
    for name, (source, revision) in spec.recipe.models.items():
        if is_folder(base) and is_folder(source) and not weights.needs_fusing(Path(source), Path(base)):
            Models(run).add(name, source, revision, Path(source))


def lacks_assets(run: RunFolder, spec: Spec) -> bool:
    return Models(run).ready(spec.recipe).keys() != spec.recipe.models.keys() or bool(_unimported(spec))


def check_teachers(recipe: Recipe, folders: dict[str, str]) -> None:
    if findings := list(teacher_findings(recipe, folders)):
        raise BadInput("\n".join(findings))


def template_warnings(spec: Spec, run: RunFolder) -> str | None:
    """Once the student is here. The miniature is trained to write what scores."""
    base = Models(run).ready(spec.recipe).get("base")
    if spec.recipe.is_miniature or base is None or not any(Path(base).glob("tokenizer*")):
        return None
    try:
        tokenizer = load_tokenizer(base)
    except (OSError, ValueError, KeyError):
        return f"Warning: the tokenizer of {spec.recipe.student.model} does not load here, so its prompt is unchecked."
    return chat_template.warnings(spec.recipe, tokenizer, run.data) or None


def check_own_lengths(run: RunFolder, spec: Spec) -> None:
    """As soon as the student's tokenizer can be had, which is mostly before its weights."""
    recipe, entries = spec.recipe, run.data.manifest()
    key = digest([str(run.path), recipe.model_dump(mode="json"), entries])
    if not recipe.own_tasks or key in _fitting:
        return
    tokenizer = own_prompts.student_tokenizer(recipe, Models(run).ready(recipe).get("base"))
    if tokenizer is None:
        return
    found = {task: own_prompts.too_long(recipe, tokenizer, run.data.read_all(task)) for task in recipe.own_tasks}
    if refusals := [own_prompts.refusal(recipe, task, each) for task, each in found.items() if each.count]:
        raise BadInput("\n".join(refusals))
    _fitting.add(key)


def check_prompts(run: RunFolder, spec: Spec) -> None:
    """Once the student is here. verl would cut a long prompt, and the others would drop it or fail on the GPUs."""
    if warnings := template_warnings(spec, run):
        say(warnings)
    check_own_lengths(run, spec)
    recipe, base = spec.recipe, Models(run).ready(spec.recipe).get("base")
    if not spec.layout.nodes or base is None or not any(Path(base).glob("tokenizer*")):
        return
    tokenizer, system = load_tokenizer(base), system_prompt(recipe.data)
    drawn = [task for task in recipe.teachers if task not in recipe.own_tasks]
    problems = [problem for task in drawn for problem in run.data.read(task, "train")]
    for problem in sorted(problems, key=lambda each: len(each.question.encode()), reverse=True):
        room = recipe.sampling.prompt_tokens - len(problem_prompt(tokenizer, problem, system, recipe.sampling))
        if len(problem.question.encode()) <= room:  # a token is a byte at least, so no shorter question can overflow
            return


def prepare(run: RunFolder) -> None:
    spec, models = run.read_spec(), Models(run)
    for name, (source, revision) in spec.recipe.models.items():
        if name in models.ready(spec.recipe):
            continue
        commit = None
        if source.startswith(MINIATURE):
            folder = _miniature(run, spec, source.removeprefix(MINIATURE))
        elif is_folder(source):
            folder = Path(source)
        else:
            # A run that fetches a model again must get the weights that it began with, wherever `main` is now.
            known = models.entry(name, source, revision)
            folder = download(source, known["commit"] if known else revision)
            commit = folder.name
        if name != "base":
            base = models.ready(spec.recipe)["base"]
            check_teachers(spec.recipe, {"base": base, name: str(folder)})  # fusing gives it the base's tokenizer
            if findings := list(prompt_findings(spec, {"base": base, name: str(folder)})):
                raise BadInput("\n".join(findings))
            folder = _fused(spec, folder, Path(base))
        models.add(name, source, revision, folder, commit)
        if name == "base":
            check_own_lengths(run, spec)
    for container in _unimported(spec):
        _import_image(container)


if __name__ == "__main__":
    run_as_child(lambda: prepare(RunFolder(Path(sys.argv[1]))))
