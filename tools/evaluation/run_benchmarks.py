"""The benchmarks of a run: its base, each teacher on its own task, and every checkpoint."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path

from opd.shared.engines.client import EngineClient
from opd.shared.errors import BadInput, RunFailed
from opd.shared.files import read_json
from opd.shared.run_folder import RunFolder, checkpoint_name
from opd.shared.runtime.lock import Lock
from opd.shared.spec.recipe import Recipe
from opd.shared.spec.spec import Spec
from opd.shared.tasks.problems import Problem, Source
from opd.shared.tasks.store import FROZEN, Store, splits_of
from opd.tools.analysis.weak_teachers import weak_teachers
from opd.tools.evaluation.benchmark import Benchmark
from opd.tools.evaluation.fingerprint import fingerprint
from opd.tools.evaluation.meter import Hardware
from opd.tools.evaluation.remote import connect, score_at_urls
from opd.tools.evaluation.serving import serve_and_run
from opd.tools.evaluation.tables import warn_of_unanswered
from opd.tools.evaluation.teacher_scores import TeacherId
from opd.tools.report.terminal import say


def set_aside(run: RunFolder, benchmark: Benchmark) -> None:
    """Responses made under a recipe that has since been changed are kept, but no longer reported."""
    names = (run.path / "superseded" / f"{benchmark.name}-{number}" for number in itertools.count(1))
    target = next(path for path in names if not path.exists())
    target.parent.mkdir(exist_ok=True)
    benchmark.folder.rename(target)


def model_folders(run: RunFolder, models: Mapping[str, str]) -> dict[str, str]:
    return {**models, **{checkpoint_name(update): str(run.checkpoint(update)) for update in run.exported_updates()}}


def _identity(model: str, revision: str | None) -> str:
    return f"{model}@{revision}" if revision else model


def teacher_ids(recipe: Recipe, tasks: Sequence[str], folders: Mapping[str, str]) -> dict[str, TeacherId]:
    """Of the tasks without a verifier."""
    found = {}
    for task, teacher in recipe.teachers.items():
        if task in tasks and not recipe.is_scored(task):
            folder = folders.get(f"teacher-{task}")
            weights = fingerprint(Path(folder)) if folder else None
            found[task] = TeacherId(_identity(teacher.model or str(teacher.url), teacher.revision), weights)
    return found


def drawn(recipe: Recipe, task: str) -> list[Problem]:
    """By seed, `dev` does not depend on `train`, whose thousands of problems some generators take minutes to draw."""
    source, data, split = Source.of(recipe, task), recipe.data, recipe.benchmark.split
    if (data.split, split) == ("by_seed", "dev") and not source.own and not Store(FROZEN).has(source):
        few = {"train_size": min(data.train_size, data.dev_size), "heldout_size": 1}
        source = dataclasses.replace(source, data=data.model_copy(update=few))
    return list(splits_of(source)[split])


def benchmarks_of(
    run: RunFolder, models: Mapping[str, str], recipe: Recipe, tasks: Sequence[str], root: Path
) -> list[Benchmark]:
    own_tasks, split = run.read_spec().recipe.tasks, recipe.benchmark.split
    problems = {task: run.data.read(task, split) if task in own_tasks else drawn(recipe, task) for task in tasks}
    for task in (task for task in problems if not problems[task]):
        raise BadInput(f"{task} has no {recipe.benchmark.split} problem. Use --set benchmark.split=dev.")
    folders = model_folders(run, models)
    teachers = teacher_ids(recipe, tasks, folders)

    def benchmark(name: str, model: str, revision: str | None, own: Sequence[str]) -> Benchmark:
        identity = _identity(model, revision)
        weights = fingerprint(Path(folders[name])) if name in folders else None
        return Benchmark(name, identity, recipe, {task: problems[task] for task in own}, root / name, weights, teachers)

    return [
        benchmark("base", *recipe.models["base"], tasks),
        *(
            benchmark(f"teacher-{task}", teacher.model or str(teacher.url), teacher.revision, [task])
            for task, teacher in recipe.teachers.items()
            if task in tasks and recipe.is_scored(task)
        ),
        *(benchmark(name, name, None, tasks) for name in map(checkpoint_name, run.exported_updates())),
    ]


def run_all(
    wanted: Sequence[Benchmark], folders: Mapping[str, str], spec: Spec, lock: Lock, with_teachers: bool = True
) -> None:
    """Without `with_teachers`, responses that a teacher is to score are left for later."""
    left = [each for each in wanted if not each.is_done]
    if len(left) < len(wanted):
        say(f"Benchmarks: {len(wanted) - len(left)} of {len(wanted)} are done.")
    urls = {f"teacher-{task}": teacher.url for task, teacher in spec.recipe.teachers.items() if teacher.url}
    needed = {each.name: each.model for each in left if each.needs_responses}
    for each in left:
        owed = each.unscored_tasks if each.name in needed else each.awaiting_teachers()
        needed |= {f"teacher-{task}": each.teachers[task].name for task in owed}
    for name in (name for name in needed if name not in {*folders, *urls}):
        raise RunFailed(f"The files of {name} ({needed[name]}) are gone. `opd run` fetches them again.")
    serve_and_run([each for each in left if each.name not in urls], folders, spec, lock, with_teachers)
    for each in (each for each in left if each.name in urls):
        _, responders = connect([urls[each.name]], EngineClient(urls[each.name]).model, spec)
        each.run(responders, spec.site.benchmark, Hardware(responders[0].kind))
    if with_teachers:
        score_at_urls(left, spec)


def _own(run: RunFolder, models: Mapping[str, str]) -> list[Benchmark]:
    recipe = run.read_spec().recipe
    return benchmarks_of(run, models, recipe, list(recipe.tasks), run.benchmarks)


def has_work(run: RunFolder, models: Mapping[str, str]) -> bool:
    """Whether `benchmark_run` would ask a model anything, and so needs GPUs."""
    return any(each.conflicts() or not each.is_done for each in _own(run, models))


def _set_aside_outdated(run: RunFolder, benchmarks: Sequence[Benchmark]) -> None:
    for each in benchmarks:
        if each.conflicts():
            set_aside(run, each)


def warn_of_weak_teachers(run: RunFolder, recipe: Recipe) -> None:
    for warning in weak_teachers(run, recipe):
        say(f"Warning: {warning}")


def benchmark_baseline(run: RunFolder, models: Mapping[str, str], lock: Lock) -> None:
    """Base and teachers. A reverse KL waits for the checkpoints, so that its teacher is loaded once for all."""
    spec = run.read_spec()
    wanted = [each for each in _own(run, models) if each.name == "base" or each.name.startswith("teacher-")]
    _set_aside_outdated(run, wanted)
    run_all([each for each in wanted if each.needs_responses], models, spec, lock, with_teachers=False)
    warn_of_unanswered({each.name: read_json(each.summary) for each in wanted})
    warn_of_weak_teachers(run, spec.recipe)


def benchmark_run(run: RunFolder, models: Mapping[str, str], lock: Lock) -> None:
    wanted = _own(run, models)
    _set_aside_outdated(run, wanted)
    run_all(wanted, model_folders(run, models), run.read_spec(), lock)
    summaries = {each.name: read_json(each.summary) for each in wanted}
    warn_of_unanswered(summaries)
    incomplete = [each.name for each in wanted if not summaries[each.name].get("complete", True) and not each.is_done]
    if incomplete:
        say(f"Incomplete benchmarks: {', '.join(incomplete)}. The same command asks again for what they lack.")
