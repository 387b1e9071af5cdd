"""What a reader of the numbers must be told: what is missing, what disagrees, and why a column is null."""

import contextlib
import math
from collections.abc import Iterator

from opd.shared.cost import is_gpu
from opd.shared.engines import metric_names as names
from opd.shared.health import Health
from opd.shared.records import Sample, Update
from opd.shared.runtime.attempts import lost_numbers
from opd.shared.spec.spec import Spec
from opd.shared.summaries import own_tasks, unscored_warnings
from opd.shared.tasks.unanswered import Unanswered, of_benchmarks, warnings
from opd.shared.telemetry.hardware import Hardware
from opd.shared.telemetry.windows import Servers
from opd.tools.analysis.history import History
from opd.tools.analysis.partial_reads import UNREADABLE, as_we_wrote_it, ranges
from opd.tools.analysis.schema import Row, Scores, also_as_dicts
from opd.tools.analysis.scores import benchmarked

_SCRAPED = (
    ("policy servers", "rollout_coverage", "rollout_tokens"),
    ("teachers", "teacher_coverage", "teacher_tokens"),
    ("GPUs", "gpu_coverage", "gpu_memory_gb"),
)


def _lacking(rows: list[Row], column: str) -> list[int]:
    return [row.update for row in rows if row[column] is None]


@also_as_dicts
def unfinished(rows: list[Row], history: History, benchmarks: Scores, spec: Spec) -> Iterator[str]:
    recipe, have = spec.recipe, {row.update for row in rows}
    if absent := [number for number in range(1, recipe.updates + 1) if number not in have]:
        yield f"There is no record of {ranges(absent)}, of the recipe's {recipe.updates}."
    if lacking := _lacking(rows, "window_s"):
        mend = " To price them, import a table that has a window_s column." if history.source else ""
        yield f"The window of {ranges(lacking)} is unknown, and so is every sum of windows.{mend}"
    if history.source:
        return
    for number in lost_numbers([stretch.attempt for stretch in history.stretches]):
        yield f"There is no record of attempt {number}, so the run took more time and money than is counted."
    for stretch in history.stretches:
        if stretch.outcome is None:
            yield f"Attempt {stretch.name} is running, or was killed. It is counted up to its last sign of life."
    if lacking := _lacking(rows, "response_tokens"):
        yield f"Sample records are missing or incomplete for {ranges(lacking)}."
    for what, coverage, column in _SCRAPED:
        captured = [row for row in rows if row[coverage] is not None]
        if uncovered := [row for row in captured if row[column] is None or row[coverage] == 0]:
            least = min(row[coverage] for row in uncovered)
            updates = ranges([row.update for row in uncovered])
            yield f"The metrics of the {what} do not cover {updates} (coverage down to {least:.0%})."
    wanted = benchmarked(recipe)
    if recipe.benchmark.enabled and not absent and (left := [name for name in wanted if name not in benchmarks]):
        yield f"There is no benchmark of {', '.join(left)}."


@also_as_dicts
def unknowns(rows: list[Row], spec: Spec, is_import: bool, has_config: bool) -> Iterator[str]:
    """Each names the setting that would fill the column."""
    if not spec.layout.place.shows_hardware:
        yield "Cost is an estimate from the service's prices, not a bill. Its hardware is unknown, so MFU is null."
        return
    if spec.gpu is None:
        yield "Cost, MFU and per-GPU rates are null: the layout names no GPU. On a GPU, use --set layout.gpu=NAME."
    elif spec.usd_per_hour is None:
        gpu = spec.layout.gpu
        yield f"Cost is null: set gpus.{gpu}.usd_per_hour in the site file, or pass --price {gpu}=USD."
    if is_import:
        yield "Imported: the timers are taken as given, and nothing is known of failed attempts or benchmark cost."
        return
    if spec.gpu and not has_config:
        if spec.recipe.student.active_parameters is None:
            yield "MFU is null: set student.active_parameters in the recipe."
        yield "mfu_with_attention is null: the student's config.json is absent, or of an architecture that is unknown."
    for what, coverage, _ in _SCRAPED if spec.gpu else _SCRAPED[:2]:
        if rows and len(_lacking(rows, coverage)) == len(rows):
            yield f"No metrics of the {what} were captured, so their columns are null."


@also_as_dicts
def about_servers(rows: list[Row], servers: Servers) -> Iterator[str]:
    for server in servers.all:
        if server.never_answered:
            yield f"Server {server.name} never gave metrics ({server.error})."
        quantity = names.GENERATED_TOKENS if server.role == "policy" else names.COMPUTED_PROMPT_TOKENS
        if server.counts_at_finish(quantity):
            yield f"The {server.role} servers count tokens only when a request ends, so some show in later windows."
    interval_s = max((server.interval_s for server in servers.all), default=0)
    if any(row.window_s is not None and row.window_s < interval_s for row in rows):
        yield f"Some windows are shorter than the {interval_s:g} s between scrapes: their server columns are estimates."


@also_as_dicts
def contradictions(rows: list[Row], hardware: Hardware, spec: Spec) -> Iterator[str]:
    allowed = spec.recipe.max_policy_lag
    if late := [row.update for row in rows if (row.max_lag or 0) > allowed]:
        yield f"The policy lag exceeded the recipe's {allowed} in {ranges(late)}."
    if idle := [row.update for row in rows if row.grad_norm == 0]:
        yield f"The gradient was zero in {ranges(idle)}: the trainer learnt nothing there."
    for name in sorted(hardware.gpu_names):
        if spec.layout.gpu and not is_gpu(name, spec.layout.gpu):
            yield f"The GPUs call themselves {name}, but peak and price are those of {spec.layout.gpu}."


@also_as_dicts
def odd_windows(rows: list[Row]) -> Iterator[str]:
    """Of an imported attempt. Its first window holds the start-up."""
    odd = [
        row.update
        for row in rows
        if row.window_s is not None
        and row.step_s is not None
        and not row.step_s / 3 <= row.window_s <= (math.inf if row is rows[0] else 3 * row.step_s + 600)
    ]
    if odd:
        yield (
            f"The window of {ranges(odd)} is far from its step_s, and the cost follows the window. Check the units, "
            "and mark a restart in a table's attempt column."
        )


def unanswered(training: Unanswered, benchmarks: Scores) -> Iterator[str]:
    named = {model: tasks for model, tasks in benchmarks.items() if model != "final"}
    yield from unscored_warnings(named)
    yield from warnings({"the training samples": training, **of_benchmarks(named, own_tasks(named))})


def checked(health: Health, update: Update, samples: list[Sample]) -> Iterator[str]:
    """The run's own checks once more, now that the base has its benchmark. Other readers name a damaged file."""
    with contextlib.suppress(*UNREADABLE), as_we_wrote_it():
        yield from (finding.text for finding in health.findings(update, samples))


def diverged(updates: list[Update]) -> Iterator[str]:
    if found := [update.update for update in updates if update.has_diverged]:
        yield f"The gradient was not finite in {ranges(found)}."
