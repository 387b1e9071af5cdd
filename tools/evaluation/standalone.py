"""`opd benchmark MODEL`: one model, outside any run."""

from collections.abc import Sequence
from pathlib import Path

from opd.shared.errors import BadInput
from opd.shared.files import read_json
from opd.shared.hub import download
from opd.shared.runtime.lock import locked
from opd.shared.spec.loader import load_spec
from opd.shared.tasks.store import sources, splits_of
from opd.tools.evaluation.benchmark import Benchmark
from opd.tools.evaluation.serving import serve_and_run
from opd.tools.report.summary import print_benchmarks
from opd.tools.report.terminal import say


def benchmark_model(model: str, out: Path, recipe_name: str, settings: Sequence[str]) -> None:
    spec = load_spec("benchmark", "local", recipe_name, None, settings)
    recipe, folder = spec.recipe, Path(model).expanduser()
    folder = folder.resolve() if folder.is_dir() else download(model, None)
    if not (folder / "config.json").is_file():
        raise BadInput(f"{folder} is not a Hugging Face model folder: it has no config.json.")
    problems = {source.task: splits_of(source)[recipe.benchmark.split] for source in sources(recipe)}
    benchmark = Benchmark("model", str(folder), recipe, problems, out)
    with locked(out) as lock:
        if conflicts := benchmark.conflicts():
            listing = "".join(f"  {each}\n" for each in conflicts)
            raise BadInput(f"{out} holds a benchmark with other settings:\n{listing}Choose another --out.")
        if not benchmark.is_done:
            serve_and_run([benchmark], {"model": str(folder)}, spec, lock)
    print_benchmarks({model: read_json(out / "summary.json")["tasks"]})
    say(f"Summary: {out / 'summary.json'}")
