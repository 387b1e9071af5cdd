"""`opd benchmark`: of a model, of a run's models, of a server, or of saved responses."""

import dataclasses
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from opd.shared.errors import BadInput, RunFailed
from opd.shared.files import read_json, write_json
from opd.shared.hub import download
from opd.shared.run_folder import RunFolder
from opd.shared.runtime.lock import locked
from opd.shared.spec.fields import local_path
from opd.shared.spec.recipe import is_folder, model_source
from opd.shared.spec.spec import Spec
from opd.shared.tasks.problems import Problem, Source, system_prompt
from opd.shared.tasks.store import splits_of
from opd.tools.campaign.models import Models
from opd.tools.evaluation.against import compare, print_comparison, read_summary
from opd.tools.evaluation.benchmark import Benchmark
from opd.tools.evaluation.fingerprint import fingerprint
from opd.tools.evaluation.meter import Hardware
from opd.tools.evaluation.placing import check_engines, sized, submit
from opd.tools.evaluation.remote import connect
from opd.tools.evaluation.request import Request
from opd.tools.evaluation.run_benchmarks import benchmarks_of, model_folders, run_all
from opd.tools.evaluation.saved import score_saved
from opd.tools.evaluation.serving import serve_and_run, usd_per_hour
from opd.tools.evaluation.tables import print_benchmark, print_models
from opd.tools.report.terminal import say

_LAUNCHING = ("engine", "tensor_parallel", "slurm")
_SAMPLING = ("split", "samples", "seed")


def _problems(request: Request, spec: Spec) -> dict[str, list[Problem]]:
    recipe, split = spec.recipe, spec.recipe.benchmark.split
    problems = {task: splits_of(Source.of(recipe, task))[split] for task in request.chosen_tasks(recipe)}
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


def _of_saved(request: Request, path: Path) -> dict[str, Any]:
    request.refuse("to saved responses", "urls", "gpus", "gpu_type", *_LAUNCHING, *_SAMPLING)
    if request.model:
        raise BadInput("Saved responses need no model. Give either MODEL or --responses FILE.")
    spec, out = request.spec(), request.folder()
    if (out / "settings.json").exists():
        raise BadInput(f"{out} holds a benchmark that was sampled there. Choose another --out.")
    if (out / "summary.json").exists():
        read_summary(out)  # only one of our own may be replaced
    summary = score_saved(path, spec.recipe, request.tasks, spec.site.benchmark.max_error_share)
    with locked(out):
        write_json(out / "summary.json", summary)
    return summary


def _of_server(request: Request) -> dict[str, Any]:
    request.refuse("to a server that is already up", *_LAUNCHING)
    spec, out = request.spec(), request.folder()
    problems = _problems(request, spec)
    identity, responders = connect(request.urls, request.model, spec)
    benchmark = Benchmark(responders[0].client.model, identity, spec.recipe, problems, out)
    with locked(out):
        _refuse_conflicts([benchmark])
        if not benchmark.is_done:
            hardware = Hardware(responders[0].kind, request.gpus, usd_per_hour(spec, request.gpus))
            benchmark.run(responders, spec.site.benchmark, hardware)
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


def _of_model(request: Request, model: str) -> dict[str, Any]:
    spec, out = request.spec(), request.folder()
    check_engines(request, spec)
    system_prompt(spec.recipe.data)
    problems, folder = _problems(request, spec), _model_folder(model)
    weights = fingerprint(folder)
    if weights is None:
        raise BadInput(f"{folder} holds no weights. Give a folder with *.safetensors files.")
    is_snapshot = folder.parent.name == "snapshots"  # of the hub's cache, and named after its commit
    name = folder.parents[1].name.removeprefix("models--").replace("--", "/") if is_snapshot else folder.name
    benchmark = Benchmark(name, "checkpoint", spec.recipe, problems, out, weights)
    with locked(out) as lock:
        _refuse_conflicts([benchmark])
        if not request.slurm:
            serve_and_run([benchmark], {name: str(folder)}, spec, lock)
    if request.slurm and not benchmark.is_done:
        submit(request, spec, folder, out)
        sys.exit()  # the job has printed the result
    return read_summary(out)


def _of_run(request: Request, run: RunFolder) -> list[dict[str, Any]]:
    request.refuse("to a run, which has its own recipe", "recipe", "settings")
    request.refuse("to a run. Compare two of the folders under its benchmarks/", "against")
    if request.out is None:
        request.refuse("to the run's own benchmarks. Add --out DIR to make others", "tasks", *_SAMPLING)
    request = sized(request, run.read_spec())
    spec = request.spec(run.read_spec())
    models, root = Models(run).ready(spec.recipe), request.out or run.benchmarks
    wanted = benchmarks_of(run, models, spec.recipe, request.chosen_tasks(spec.recipe), root)
    if not all(each.is_done for each in wanted):
        check_engines(request, spec)
    with locked(request.out or run.path) as lock:
        _refuse_conflicts(wanted)
        if not request.slurm:
            run_all(wanted, model_folders(run, models), spec, lock)
    if request.slurm and not all(each.is_done for each in wanted):
        submit(request, spec, run.path, request.out or run.path)
        sys.exit()
    summaries = {each.name: read_json(each.summary) for each in wanted}
    print_models(summaries)
    say(f"Benchmarks: {root}")
    return list(summaries.values())


def _report(request: Request, summary: dict[str, Any], other: dict[str, Any] | None) -> None:
    print_benchmark(summary)
    if request.out:
        say(f"Summary: {request.out / 'summary.json'}")
    if other:
        comparison = compare(summary, other)
        print_comparison(comparison)
        if request.out:
            write_json(request.out / "comparison.json", comparison)


def _require_complete(summaries: Sequence[dict[str, Any]]) -> None:
    if not all(summary["complete"] for summary in summaries):
        raise RunFailed("The result is incomplete. The same command asks again for what is missing.")


def _is_finished_benchmark(path: Path) -> bool:
    return path.name == "summary.json" or ((path / "summary.json").is_file() and not (path / "config.json").exists())


def run_request(request: Request) -> None:
    other = read_summary(request.against) if request.against else None
    if not (request.model or request.urls or request.responses):
        raise BadInput("Say what to benchmark: a MODEL folder, hub name or run, --url URL, or --responses FILE.")
    model = request.model or "."
    given = Path(local_path(model))
    if request.responses:
        _report(request, _of_saved(request, request.responses), other)
    elif not request.urls and (given / "spec.json").is_file():
        _require_complete(_of_run(request, RunFolder.existing(given)))
    elif not request.urls and _is_finished_benchmark(given):
        options = (each.name for each in dataclasses.fields(request) if each.name not in ("model", "against"))
        request.refuse("to a finished benchmark, which is only shown or compared", *options)
        _report(request, read_summary(given), other)
    else:
        summary = _of_server(request) if request.urls else _of_model(sized(request), model)
        _report(request, summary, other)
        _require_complete([summary])
