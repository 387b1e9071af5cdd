"""The Python API for results. Nothing here prints, and bad input raises `BadInput`."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, cast

from opd.frameworks.registry import canonical_name
from opd.shared.errors import BadInput, choose, same_name
from opd.shared.files import user_path
from opd.shared.run_folder import RunFolder
from opd.shared.spec.loader import load_spec
from opd.tools.analysis import archives, imported
from opd.tools.analysis.case_study import Assumptions, analyse, save, save_as
from opd.tools.analysis.comparison import report_of
from opd.tools.analysis.entries import Member, entries_of
from opd.tools.analysis.frames import Comparison, Runs, Study
from opd.tools.analysis.importers import importing, published

if TYPE_CHECKING:
    from opd.tools.evaluation.standalone import Results

Prices = Mapping[str, float] | None
"""$ per GPU-hour by GPU, in place of the site's."""
Targets = Mapping[str, float] | None
"""The score whose time and cost are given, by task. The key "" stands for every trained task."""


def _runs_at(path: str | Path) -> list[RunFolder]:
    from opd.tools.campaign.run_sets import runs_in

    if not (found := runs_in(archives.folder_of(path))):
        raise BadInput(f"No run of the set {path} has begun.")
    return found


def _members(paths: Sequence[str | Path], prices: Prices, targets: Targets) -> list[Member]:
    if not all(usd >= 0 for usd in (prices or {}).values()) or not all(0 <= s <= 1 for s in (targets or {}).values()):
        raise BadInput("A price must be 0 or more, and a target a score from 0 to 1.")
    folders = [folder for path in paths for folder in _runs_at(path)]
    specs = [folder.read_spec() for folder in folders]
    gpus = {name for spec in specs for name in spec.site.gpus}
    tasks = {task for spec in specs for task in spec.recipe.tasks}
    assumed = Assumptions(
        {choose("GPU", gpu, gpus): usd for gpu, usd in (prices or {}).items()},
        {choose("task", task, tasks) if task else None: score for task, score in (targets or {}).items()},
    )
    return [Member(folder, analyse(folder, assumed)) for folder in folders]


def output_file(usual: Path, out: str | Path | None) -> Path:
    """Internal. `out` is a file of the usual one's kind, or a folder for it."""
    if out is None:
        return usual
    path = user_path(Path(out))
    return path if path.suffix.lower() == usual.suffix and not path.is_dir() else path / usual.name


def out_for(run: str | Path, out: str | Path | None, name: str) -> str | Path | None:
    """Internal. What a run folder would hold goes beside its archive."""
    return archives.beside(run, name) if out is None and archives.is_archive(run) else out


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Internal."""
    try:
        yield
    except OSError as error:
        raise BadInput(
            f"Cannot write {path}: {error.strerror}. Give --out DIR, a folder that can be written."
        ) from None


def case_study(
    run: str | Path,
    *,
    prices: Prices = None,
    targets: Targets = None,
    write: bool = False,
    out: str | Path | None = None,
) -> Study:
    """One run's numbers, from its records. `write` stores them as RUN/case-study.json and .csv, and `out` elsewhere."""
    (member,) = _members([archives.one_run(run).path], prices, targets)
    out = out_for(run, out, member.run.case_study.name) if write else out
    with writing(path := output_file(member.run.case_study, out)):
        if out is not None:
            save_as(member.typed, path)
        elif write:
            save(member.typed, member.run)
    return Study([member], member.typed.meta, member.typed.summary)


def compare(
    runs: Sequence[str | Path], *, out: str | Path | None = None, prices: Prices = None, targets: Targets = None
) -> Comparison:
    """Runs side by side, with a verdict. `out` is a folder for report.html, .md and .json."""
    if not runs or isinstance(runs, str):
        raise BadInput("Give a list of run folders to compare.")
    members = _members(runs, prices, targets)
    if out is None:
        return Comparison(members, report_of(entries_of(members)))
    from opd.tools.report.comparison import write_report  # matplotlib is slow to load

    if (folder := user_path(Path(out))).is_file():
        raise BadInput(f"--out {folder} is a file. Give a folder: the report is three files.")
    return Comparison(members, write_report(members, folder))


def runs(folder: str | Path, *, prices: Prices = None, targets: Targets = None) -> Runs:
    """Every run in a folder, or in a set of runs that lies in it."""
    root = user_path(Path(folder))
    found = sorted(spec.parent for depth in ("", "*/", "*/*/") for spec in root.glob(f"{depth}spec.json"))
    if not found:
        raise BadInput(f"{root} holds no run. Give the folder that holds the run folders.")
    return Runs(_members(found, prices, targets))


def import_run(
    framework: str,
    files: Sequence[Path],
    layout: str,
    out: Path,
    recipe: str | None,
    site: str | None,
    settings: Sequence[str],
    credit: str | None,
    ran_on: str | None,
    scores: Mapping[str, float],
    decimal: str | None,
) -> list[str]:
    """Internal. Makes the run folder of `opd import`, and returns what the user should know."""
    from opd.tools.campaign.resolve import folder_for

    name = same_name(framework, [imported.TABLE]) or canonical_name(framework)
    spec = load_spec(name, layout, recipe, site, settings)
    run, files = folder_for(spec, out), [user_path(path) for path in files]
    rows, remarks, named = importing.read(spec, files, decimal)
    last = max(cast(int, row["update"]) for row in rows)
    if last > 1_000_000:
        raise BadInput(f"{files[-1]}: the last update is {last}. Its counter must count updates, and not tokens.")
    if last > spec.recipe.updates:  # or the final score would be put at an earlier update
        remarks.append(f"The last update is {last}, so the recipe is taken to have that many.")
        spec = load_spec(name, layout, recipe, site, [*settings, f"updates={last}"])
    reported = importing.reported_scores(scores, spec.recipe)
    names = [path.name.encode(errors="replace").decode() for path in files]
    source = imported.Imported(
        framework=ran_on or named or name, files=names, credit=credit, scores=reported, rows=rows
    )
    importing.import_run(run, spec, source, files)
    return [*remarks, f"Imported {name} as recipe {spec.recipe.name} on {spec.layout.name}."]


def import_published(out: str | Path) -> dict[str, Comparison]:
    """SemiAnalysis's runs, credited and marked as imported: a set of runs with its report for each kind of GPU.

    Returns each comparison by the name of its folder in `out`.
    """
    with writing(folder := user_path(Path(out))):
        sets = published.import_all(folder)
        compared = {path.name: compare([path], out=path) for path in sets}
        for member in (member for each in compared.values() for member in each.members):
            save(member.typed, member.run)
    return compared


def benchmark(
    model: str | Path | None = None,
    *,
    out: str | Path | None = None,
    urls: Sequence[str] = (),
    responses: str | Path | None = None,
    against: str | Path | None = None,
    tasks: Sequence[str] = (),
    split: str | None = None,
    samples: int | None = None,
    seed: int | None = None,
    engine: str | None = None,
    gpus: int | None = None,
    tensor_parallel: int | None = None,
    gpu_type: str | None = None,
    slurm: bool = False,
    recipe: str | None = None,
    site: str | None = None,
    settings: Sequence[str] = (),
    limit: int | None = None,
) -> "Results":
    """What `opd benchmark` measures, with its options. Each summary says whether it is `complete`."""
    from opd.tools.evaluation.request import Request
    from opd.tools.evaluation.standalone import measure
    from opd.tools.report.terminal import silenced

    responses, out, against = (None if each is None else user_path(Path(each)) for each in (responses, out, against))
    source = (None if model is None else str(model), tuple(urls), responses, out, against, tuple(tasks))
    engines = (engine, gpus, tensor_parallel, gpu_type, slurm)
    with silenced():
        return measure(Request(*source, split, samples, seed, *engines, recipe, site, tuple(settings), limit))
