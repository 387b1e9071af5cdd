"""`opd benchmark`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from opd.shared.files import user_path
from opd.tools.commands import options


def _option(metavar: str, meaning: str, panel: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=meaning, rich_help_panel=panel)


def benchmark(
    model: Annotated[
        str | None,
        typer.Argument(
            help="A Hugging Face folder or hub name, a run, a finished benchmark, or a name at --url or in --responses."
        ),
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Where responses and summary.json go.")] = None,
    url: Annotated[
        list[str] | None, typer.Option("--url", metavar="URL", help="An OpenAI-compatible server. Repeatable.")
    ] = None,
    responses: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Score saved responses: ours, lm-eval's, reasoning-gym's, Inspect's or verl's."
        ),
    ] = None,
    against: Annotated[Path | None, typer.Option(metavar="DIR", help="Compare with another benchmark.")] = None,
    tasks: Annotated[
        list[str] | None,
        _option("A,B", "Some of the recipe's tasks, or any of reasoning-gym's.", "Problems", "--tasks", "--task"),
    ] = None,
    split: Annotated[str | None, _option("dev|heldout", "Default: the recipe's, dev.", "Problems")] = None,
    samples: Annotated[int | None, _option("K", "Per problem. Default: the recipe's, 8.", "Problems")] = None,
    seed: Annotated[int | None, _option("N", "Default: the recipe's benchmark.seed, 0.", "Problems")] = None,
    engine: Annotated[str | None, _option("vllm|sglang|builtin", "Default: vllm with --gpus.", "Engines")] = None,
    gpus: Annotated[int | None, _option("N", "GPUs for all the engines together.", "Engines")] = None,
    tensor_parallel: Annotated[int | None, _option("N", "GPUs per engine.", "Engines")] = None,
    gpu_type: Annotated[str | None, _option("NAME", "Such as H100: its price gives the cost.", "Engines")] = None,
    slurm: Annotated[bool, _option("", "Run as a job on the site's cluster.", "Engines", "--slurm")] = False,
    recipe: options.Recipe = None,
    site: options.Site = None,
    settings: options.Settings = None,
    limit: Annotated[int | None, _option("N", "Only the first N problems of each task.", "Problems")] = None,
) -> None:
    """avg@k of a model, a run's checkpoints, a server or saved responses. Run again, it resumes."""
    from opd.tools.evaluation.request import Request
    from opd.tools.evaluation.standalone import run_request

    request = Request(
        model=model,
        urls=tuple(url or ()),
        responses=responses and user_path(responses),
        out=out and user_path(out),
        against=against and user_path(against),
        tasks=tuple(task for listed in tasks or () for task in listed.replace(",", " ").split()),
        split=split,
        samples=samples,
        seed=seed,
        engine=engine,
        gpus=gpus,
        tensor_parallel=tensor_parallel,
        gpu_type=gpu_type,
        slurm=slurm,
        recipe=recipe,
        site=site,
        settings=tuple(settings or ()),
        limit=limit,
    )
    run_request(request)
