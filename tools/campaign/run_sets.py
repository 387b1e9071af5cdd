"""A set: several frameworks or seeds, one run folder each, inside a folder with `set.json`."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from opd.shared.errors import BadInput
from opd.shared.files import new_folder, user_path, write_json
from opd.shared.run_folder import RunFolder
from opd.shared.spec.spec import Spec
from opd.shared.stored import read_stored
from opd.tools.campaign import record

_FILE = "set.json"


@dataclass
class _Set:
    members: list[str]


def write_set(folder: Path, members: list[RunFolder]) -> None:
    write_json(folder / _FILE, {"format_version": 1, "members": [run.path.name for run in members]})


def is_set(folder: Path) -> bool:
    return (folder / _FILE).is_file()


def check_folder(folder: Path) -> None:
    others = set(folder.glob("[!.]*"))
    if any(folder.glob("*/spec.json")):  # a set that has lost its file keeps its report
        others -= set(folder.glob("report.*"))
    if not is_set(folder) and any(not (each / "spec.json").exists() for each in others):
        raise BadInput(f"{folder} is not empty and is not the folder of a set. Choose another --out.")


def members(folder: Path) -> list[RunFolder]:
    """Those that got past their checks, in order."""
    mend = "Delete it: the same `opd run` writes it again."
    names = read_stored(folder / _FILE, _Set, mend).members if is_set(folder) else []
    return [run for name in names if (run := RunFolder(folder / name)).spec_path.exists()]


def runs_in(path: Path) -> list[RunFolder]:
    """A set's members, or the one run."""
    folder = user_path(path)
    return members(folder) if is_set(folder) else [RunFolder.existing(path)]


def siblings(run: RunFolder) -> list[RunFolder]:
    """The members of the run's set, itself included, or none."""
    found = members(run.path.parent)
    return found if run in found else []


def borrow_benchmarks(run: RunFolder, spec: Spec) -> None:
    """Base and teachers are benchmarked once per set. The benchmark itself refuses a copy made under other settings."""
    for other in siblings(run):
        if spec.recipe.is_miniature and other.read_spec().recipe.seed != spec.recipe.seed:
            continue  # each seed trains its own miniatures
        for name in ("base", *(f"teacher-{task}" for task in spec.recipe.teachers)):
            if (other.benchmarks / name / "summary.json").exists() and not (run.benchmarks / name).exists():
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
