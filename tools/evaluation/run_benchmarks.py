"""The benchmarks of a run: its base, each teacher on its own task, and every checkpoint."""

import itertools
from collections.abc import Mapping

from opd.shared.engines.client import EngineClient
from opd.shared.errors import BadInput
from opd.shared.run_folder import RunFolder, checkpoint_name
from opd.shared.runtime.lock import Lock
from opd.tools.evaluation.benchmark import Benchmark
from opd.tools.evaluation.serving import serve_and_run
from opd.tools.report.terminal import say


def _set_aside(run: RunFolder, benchmark: Benchmark) -> None:
    """Responses made under a recipe that has since been changed are kept, but no longer reported."""
    names = (run.path / "superseded" / f"{benchmark.name}-{number}" for number in itertools.count(1))
    target = next(path for path in names if not path.exists())
    target.parent.mkdir(exist_ok=True)
    benchmark.folder.rename(target)


def benchmark_run(run: RunFolder, models: Mapping[str, str], lock: Lock) -> None:
    spec = run.read_spec()
    recipe = spec.recipe
    problems = {task: run.data.read(task, recipe.benchmark.split) for task in recipe.tasks}
    for task in (task for task in problems if not problems[task]):
        raise BadInput(f"{task} has no {recipe.benchmark.split} problem. Use --set benchmark.split=dev.")
    checkpoints = {checkpoint_name(update): str(run.checkpoint(update)) for update in run.exported_updates()}

    def benchmark(name: str, model: str, revision: str | None, tasks: list[str]) -> Benchmark:
        identity = f"{model}@{revision}" if revision else model
        return Benchmark(name, identity, recipe, {task: problems[task] for task in tasks}, run.benchmarks / name)

    wanted, urls = [benchmark("base", *recipe.models["base"], list(problems))], {}
    for task, teacher in recipe.teachers.items():
        wanted.append(benchmark(f"teacher-{task}", teacher.model or str(teacher.url), teacher.revision, [task]))
        urls[f"teacher-{task}"] = teacher.url
    wanted += [benchmark(name, name, None, list(problems)) for name in checkpoints]
    for each in wanted:
        if each.conflicts():
            _set_aside(run, each)

    left = [each for each in wanted if not each.is_done]
    if len(left) < len(wanted):
        say(f"Benchmarks: {len(wanted) - len(left)} of {len(wanted)} are done.")
    if served := [each for each in left if not urls.get(each.name)]:
        serve_and_run(served, {**models, **checkpoints}, spec, lock)
    for each in left:
        if url := urls.get(each.name):
            each.run(EngineClient(url))
