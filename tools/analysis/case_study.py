"""`case-study.json`: a run's numbers, made from its files alone."""

from typing import Any

from opd import __version__
from opd.frameworks.registry import adapter_for
from opd.shared.files import read_json, write_json
from opd.shared.run_folder import RunFolder, checkpoint_name
from opd.shared.spec.spec import Spec
from opd.tools.analysis.columns import Columns, median
from opd.tools.analysis.history import stretches

FORMAT_VERSION = 1


def _total(rows: list[dict[str, Any]], column: str) -> float | None:
    """Unknown as soon as one part is."""
    values = [row[column] for row in rows]
    return sum(values) if values and None not in values else None


def _benchmarks(run: RunFolder, spec: Spec) -> dict[str, Any]:
    names = [
        "base",
        *(f"teacher-{task}" for task in spec.recipe.teachers),
        *map(checkpoint_name, run.exported_updates()),
    ]
    paths = {name: run.benchmarks / name / "summary.json" for name in names}
    found = {name: read_json(path)["tasks"] for name, path in paths.items() if path.exists()}
    if final := found.get(checkpoint_name(spec.recipe.updates)):
        found["final"] = final
    return found


def _unknowns(spec: Spec) -> list[str]:
    """Why columns are null, and which setting would fill them."""
    if spec.gpu is None:
        return ["Cost, MFU and per-GPU rates are null: the layout names no GPU. On a GPU, use --set layout.gpu=NAME."]
    notes = []
    if spec.usd_per_hour is None:
        notes.append(f"Cost is null: set gpus.{spec.layout.gpu}.usd_per_hour in the site file.")
    if spec.recipe.student.active_parameters is None:
        notes.append("MFU is null: set student.active_parameters in the recipe.")
    return notes


def build_case_study(run: RunFolder) -> dict[str, Any]:
    spec = run.read_spec()
    adapter = adapter_for(spec.framework)
    columns = Columns(run, spec, adapter)
    rows = [row for stretch in stretches(run, adapter) for row in columns.rows(stretch)]
    cost, tokens = _total(rows, "cost_usd"), _total(rows, "train_tokens")
    plan = run.read_plan()
    meta = {
        "format_version": FORMAT_VERSION,
        "opd_bench": __version__,
        "name": run.path.name,
        "framework": spec.framework,
        "layout": spec.layout.name,
        "recipe": spec.recipe.model_dump(mode="json"),
        "recipe_changes": run.recipe_changes(),
        "deviations": [each.model_dump() for each in plan.deviations] if plan else [],
        "gpu": {"name": spec.layout.gpu, **spec.gpu.model_dump()} if spec.gpu else None,
        "gpus": {"total": spec.layout.total_gpus, **columns.gpus},
        "notes": _unknowns(spec),
    }
    summary = {
        "updates": len(rows),
        "median_update_s": median(row["step_s"] for row in rows if row["update"] >= 2),
        "train_tokens": tokens,
        "cost_usd": cost,
        "usd_per_million_tokens": cost / tokens * 1e6 if cost is not None and tokens else None,
        "benchmarks": _benchmarks(run, spec),
    }
    return {"meta": meta, "updates": rows, "summary": summary}


def write_case_study(run: RunFolder) -> dict[str, Any]:
    study = build_case_study(run)
    write_json(run.case_study, study)
    return study
