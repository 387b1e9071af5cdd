"""A set: several frameworks, seeds or swept values, one run folder each, inside a folder with `set.json`."""

import shutil
from pathlib import Path

from opd.shared.errors import BadInput
from opd.shared.files import new_folder, user_path
from opd.shared.run_folder import RunFolder
from opd.shared.sets import RunSet
from opd.shared.sets import is_set as is_set
from opd.shared.sets import members as members
from opd.shared.spec.lora import hosted_lora
from opd.shared.spec.spec import Spec
from opd.shared.tasks.problems import Source
from opd.tools.campaign import record


def write_set(folder: Path, members: list[RunFolder], described: RunSet | None = None) -> None:
    """A sweep keeps its finished members, so a command that names only a new value adds to it."""
    now, earlier = described or RunSet(), RunSet.of(folder) if described and described.swept else RunSet()
    names = [run.path.name for run in members]
    kept = [name for name in earlier.members if name not in names and record.is_finished(RunFolder(folder / name))]
    merged = {"members": kept + names, "values": earlier.values | now.values, "labels": earlier.labels | now.labels}
    now.model_copy(update=merged).save(folder)


def check_folder(folder: Path) -> None:
    others = set(folder.glob("[!.]*"))
    if any(folder.glob("*/spec.json")):  # a set that has lost its file keeps its report
        others -= set(folder.glob("report.*"))
    if not is_set(folder) and any(not (each / "spec.json").exists() for each in others):
        raise BadInput(f"{folder} is not empty and is not the folder of a set. Choose another --out.")


def all_in(folder: Path) -> list[RunFolder]:
    """Every run in a set's folder, whether or not the set lists it."""
    return [RunFolder(path.parent) for path in sorted(folder.glob("*/spec.json"))]


def runs_in(path: Path) -> list[RunFolder]:
    """A set's members, or the one run."""
    folder = user_path(path)
    return members(folder) if is_set(folder) else [RunFolder.existing(path)]


def siblings(run: RunFolder) -> list[RunFolder]:
    """The members of the run's set, itself included, or none."""
    found = members(run.path.parent)
    return found if run in found else []


def _bearing_on(name: str, spec: Spec, run: RunFolder) -> list[object]:
    """A recipe does not say what a user's files hold. The run's frozen copy does."""
    recipe, frozen = spec.recipe, run.data.manifest() if spec.recipe.own_tasks else {}
    task = name.removeprefix("teacher-")
    is_own_make = recipe.is_miniature or (spec.layout.hosted and name != "base")  # each seed trains its own
    tasks = [task] if name != "base" and not recipe.is_miniature else list(recipe.tasks)
    return [
        recipe.models["base"] if name == "base" else recipe.teachers.get(task),
        recipe.seed if is_own_make else None,
        recipe.benchmark,
        recipe.sampling,
        recipe.data,
        {each: Source.of(recipe, each).as_json() for each in tasks if each in recipe.tasks},
        {each: frozen[each]["splits"] for each in tasks if each in recipe.own_tasks and each in frozen},
        (spec.framework, recipe.student, recipe.hosted.models) if spec.layout.hosted else None,
        (recipe.hosted.teacher(task), hosted_lora(recipe)) if spec.layout.hosted and name != "base" else None,
    ]


def is_alike(name: str, spec: Spec, run: RunFolder, other: RunFolder) -> bool:
    """Whether `base` or `teacher-<task>` is the same model in both, and is asked the same things."""
    return _bearing_on(name, spec, run) == _bearing_on(name, other.read_spec(), other)


def borrow_benchmarks(run: RunFolder, spec: Spec) -> None:
    """Base and teachers are benchmarked once per set, unless a swept key bears on them."""
    for other in siblings(run):
        for name in ("base", *(f"teacher-{task}" for task in spec.recipe.teachers)):
            is_wanted = (other.benchmarks / name / "summary.json").exists() and not (run.benchmarks / name).exists()
            if is_wanted and is_alike(name, spec, run, other):
                with new_folder(run.benchmarks / name) as folder:
                    shutil.copytree(other.benchmarks / name, folder, dirs_exist_ok=True)


def compare(folder: Path) -> None:
    """Write the report over the members that finished, and print its verdict."""
    from opd.tools.analysis.case_study import analyse
    from opd.tools.analysis.entries import Member
    from opd.tools.report.comparison import write_report
    from opd.tools.report.summary import print_verdict

    if finished := [run for run in members(folder) if record.is_finished(run)]:
        print_verdict(write_report([Member(run, analyse(run)) for run in finished], folder), folder)
