"""`opd benchmark`: of a model, of a run's models, of a server, or of saved responses."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path

from opd.hosted.prompts import tokenizer_of
from opd.shared.errors import BadInput, RunFailed
from opd.shared.files import write_json
from opd.shared.hub import download
from opd.shared.models.tokens import Tokenizer
from opd.shared.run_folder import RunFolder
from opd.shared.run_models import Models
from opd.shared.runtime.lock import locked
from opd.shared.spec.fields import local_path
from opd.shared.spec.recipe import MINIATURE, Recipe, is_folder, model_source
from opd.shared.spec.spec import Spec
from opd.shared.stored import note_spend
from opd.shared.summaries import Summary
from opd.shared.tasks.problems import Problem, system_prompt
from opd.tools.evaluation.benchmark import Benchmark
from opd.tools.evaluation.context import fitted
from opd.tools.evaluation.fingerprint import fingerprint
from opd.tools.evaluation.meter import Hardware
from opd.tools.evaluation.paired import Paired, compare, print_comparison, read_summary
from opd.tools.evaluation.placing import check_engines, sized, submit
from opd.tools.evaluation.prompt_ids import encoder, require_same_tokens, tokenizer_in
from opd.tools.evaluation.remote import connect, score_at_urls, teacher_at
from opd.tools.evaluation.request import Request
from opd.tools.evaluation.run_benchmarks import benchmarks_of, drawn, model_folders, run_all, teacher_ids
from opd.tools.evaluation.saved import score_saved
from opd.tools.evaluation.serving import serve_and_run, usd_per_hour
from opd.tools.evaluation.tables import print_benchmark, print_models
from opd.tools.report.terminal import say

_LAUNCHING = ("engine", "tensor_parallel", "slurm")
_SAMPLING = ("split", "samples", "seed", "limit")


@dataclasses.dataclass(frozen=True)
class Results:
    summaries: dict[str, Summary]
    """By model. Only a run has several."""
    paired: Paired | None = None
    run_folder: Path | None = None
    """Where a run's benchmarks lie."""
    is_from_job: bool = False
    """A Slurm job has printed them."""

    @classmethod
    def of(cls, summary: Summary, is_from_job: bool = False) -> "Results":
        return cls({summary["name"]: summary}, is_from_job=is_from_job)


def _problems(request: Request, spec: Spec) -> dict[str, list[Problem]]:
    recipe, split = spec.recipe, spec.recipe.benchmark.split
    problems = {task: drawn(recipe, task) for task in request.chosen_tasks(recipe)}
    for task in (task for task in problems if not problems[task]):
        raise BadInput(f"{task} has no {split} problem. Use --split dev.")
    return problems


def _refuse_conflicts(benchmarks: Sequence[Benchmark]) -> None:
    for benchmark in benchmarks:
        if conflicts := benchmark.conflicts():
            listing = "".join(f"  {each}\n" for each in conflicts)
            raise BadInput(
                f"{benchmark.folder} holds a benchmark of another model, or with other settings:\n"
                f"{listing}Choose another --out."
            )


def _of_saved(request: Request, path: Path) -> Summary:
    request.refuse("to saved responses", "urls", "gpus", "gpu_type", *_LAUNCHING, *_SAMPLING)
    spec, out = request.spec(), request.folder()
    if (out / "settings.json").exists():
        raise BadInput(f"{out} holds a benchmark that was sampled there. Choose another --out.")
    if (out / "summary.json").exists():
        read_summary(out)  # only one of our own may be replaced
    summary = score_saved(path, spec.recipe, request.tasks, spec.site.benchmark.max_error_share, request.model)
    with locked(out):
        write_json(out / "summary.json", summary)
    return summary


def _not_miniature(source: str, key: str) -> None:
    if source.startswith(MINIATURE):
        raise BadInput(f"{key}: {source} exists only within a run. Benchmark the run, or --set {key}=FOLDER.")


def _teacher_folders(spec: Spec, tasks: Sequence[str], student: Callable[[], Tokenizer]) -> dict[str, str]:
    """Of those that we serve, for the tasks without a verifier. What is wrong with one shows before any sampling."""
    folders = {}
    for task in (task for task in tasks if not spec.recipe.is_scored(task)):
        teacher = spec.recipe.teachers[task]
        if teacher.model is None:
            teacher_at(str(teacher.url), spec)
            continue
        _not_miniature(teacher.model, f"tasks.{task}.teacher.model")
        folder = _model_folder(f"{teacher.model}@{teacher.revision}" if teacher.revision else teacher.model)
        require_same_tokens(student(), folder, task)
        folders[f"teacher-{task}"] = str(folder)
    return folders


def _student_tokenizer(recipe: Recipe) -> Tokenizer:
    _not_miniature(recipe.student.model, "student.model")
    return tokenizer_of(recipe.student)


def _of_server(request: Request) -> Summary:
    spec, out = request.spec(), request.folder()
    recipe, tasks = spec.recipe, request.chosen_tasks(spec.recipe)
    serves_teacher = any(recipe.teachers[task].model for task in tasks if not recipe.is_scored(task))
    request.refuse("to a server that is already up", *(["slurm"] if serves_teacher else _LAUNCHING))
    if serves_teacher:
        check_engines(request, spec)
    problems, tokenizer = _problems(request, spec), functools.cache(lambda: _student_tokenizer(recipe))
    folders = _teacher_folders(spec, tasks, tokenizer)
    identity, responders = connect(request.urls, request.model, spec, encoder(recipe, problems, tokenizer))
    teachers = teacher_ids(recipe, tasks, folders)
    benchmark = Benchmark(responders[0].client.model, identity, recipe, problems, out, teachers=teachers).limited(
        request.limit
    )
    with locked(out) as lock:
        _refuse_conflicts([benchmark])
        if benchmark.needs_responses:
            hardware = Hardware(responders[0].kind, request.gpus, usd_per_hour(spec, request.gpus))
            benchmark.run(responders, spec.site.benchmark, hardware)
        if serves_teacher:
            serve_and_run([benchmark], folders, spec, lock)
        score_at_urls([benchmark], spec)
    return read_summary(out)


def _model_folder(model: str) -> Path:
    """A folder, or `NAME` or `NAME@REVISION` on the hub."""
    folder, (name, _, revision) = Path(local_path(model)), model.partition("@")
    if not folder.exists() and not is_folder(model_source(name)):
        folder = download(name, revision or None)
    if not (folder / "config.json").is_file():
        lack = "it has no config.json" if folder.exists() else "there is no such folder"
        raise BadInput(f"{folder} is not a Hugging Face model folder or a run: {lack}.")
    return folder


def _of_model(request: Request, model: str) -> Results:
    spec, out = request.spec(), request.folder()
    check_engines(request, spec)
    system_prompt(spec.recipe.data)
    problems, folder = _problems(request, spec), _model_folder(model)
    weights = fingerprint(folder)
    if weights is None:
        raise BadInput(f"{folder} holds no weights. Give a folder with *.safetensors files.")
    is_snapshot = folder.parent.name == "snapshots"  # of the hub's cache, and named after its commit
    name = folder.parents[1].name.removeprefix("models--").replace("--", "/") if is_snapshot else folder.name
    folders = _teacher_folders(spec, list(problems), functools.cache(lambda: tokenizer_in(folder)))
    teachers = teacher_ids(spec.recipe, list(problems), folders)
    name = f"{name}-student" if name in folders else name
    benchmark = Benchmark(name, "checkpoint", spec.recipe, problems, out, weights, teachers).limited(request.limit)
    if benchmark.conflicts() or not benchmark.responses.exists():  # one that was begun goes on as it was
        spec = fitted(spec, [folder, *map(Path, folders.values())], request.given_keys())
        benchmark = dataclasses.replace(benchmark, recipe=spec.recipe)
    with locked(out) as lock:
        _refuse_conflicts([benchmark])
        if not request.slurm:
            serve_and_run([benchmark], {name: str(folder), **folders}, spec, lock)
            score_at_urls([benchmark], spec)
    if needs_job := request.slurm and not benchmark.is_done:
        submit(request, spec, folder, out)
    return Results.of(read_summary(out), needs_job)


def _of_run(request: Request, run: RunFolder) -> Results:
    request.refuse("to a run, which has its own recipe", "recipe", "settings")
    request.refuse("to a run. Compare two of the folders under its benchmarks/", "against")
    if request.out is None:
        request.refuse("to the run's own benchmarks. Add --out DIR to make others", "tasks", *_SAMPLING)
    request = sized(request, run.read_spec())
    spec = request.spec(run.read_spec())
    models, root = Models(run).ready(spec.recipe), request.out or run.benchmarks
    wanted = benchmarks_of(run, models, spec.recipe, request.chosen_tasks(spec.recipe), root)
    wanted = [each.limited(request.limit) for each in wanted]
    if not all(each.is_done for each in wanted):
        check_engines(request, spec)
    with locked(request.out or run.path) as lock:
        _refuse_conflicts(wanted)
        if not request.slurm:
            try:
                run_all(wanted, model_folders(run, models), spec, lock)
            finally:
                note_spend(request.out or run.path)
    if needs_job := request.slurm and not all(each.is_done for each in wanted):
        submit(request, spec, run.path, request.out or run.path)
    return Results({each.name: read_summary(each.summary) for each in wanted}, run_folder=root, is_from_job=needs_job)


def _is_finished_benchmark(path: Path) -> bool:
    return path.name == "summary.json" or ((path / "summary.json").is_file() and not (path / "config.json").exists())


def _results(request: Request) -> Results:
    if not (request.model or request.urls or request.responses):
        raise BadInput("Say what to benchmark: a MODEL folder, hub name or run, --url URL, or --responses FILE.")
    model = request.model or "."
    given = Path(local_path(model))
    if request.responses:
        return Results.of(_of_saved(request, request.responses))
    if request.urls:
        return Results.of(_of_server(request))
    if (given / "spec.json").is_file():
        return _of_run(request, RunFolder.existing(given))
    if _is_finished_benchmark(given):
        options = (each.name for each in dataclasses.fields(request) if each.name not in ("model", "against"))
        request.refuse("to a finished benchmark, which is only shown or compared", *options)
        return Results.of(read_summary(given))
    return _of_model(sized(request), model)


def measure(request: Request) -> Results:
    other = read_summary(request.against) if request.against else None
    results = _results(request)
    if other is None:
        return results
    paired = compare(next(iter(results.summaries.values())), other)
    if request.out:
        write_json(request.out / "comparison.json", paired)
    return dataclasses.replace(results, paired=paired)


def run_request(request: Request) -> None:
    results = measure(request)
    if results.is_from_job:
        return
    if results.run_folder:
        print_models(results.summaries)
        say(f"Benchmarks: {results.run_folder}")
    else:
        print_benchmark(*results.summaries.values())
        if request.out:
            say(f"Summary: {request.out / 'summary.json'}")
    if results.paired:
        print_comparison(results.paired)
    was_sampled = results.run_folder or (request.out and not request.responses)
    incomplete = [summary for summary in results.summaries.values() if not summary["complete"]]
    if was_sampled and incomplete:
        tasks = [scores for summary in incomplete for scores in summary["tasks"].values()]
        if any(scores.get("unscored") and not scores["scored"] for scores in tasks):
            raise RunFailed("A verifier scored no response at all. Mend it, and choose another --out.")
        raise RunFailed("The result is incomplete. The same command asks again for what is missing.")
