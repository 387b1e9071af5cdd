"""`case-study.json` and `case-study.csv`: a run's numbers, made from its files alone."""

import contextlib
import itertools
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from opd import __version__
from opd.shared.errors import BadInput, nearest, same_name
from opd.shared.files import read_json, write_bytes, write_json
from opd.shared.health import Health
from opd.shared.models.shape import Config, model_size
from opd.shared.records import Sample
from opd.shared.run_folder import RunFolder
from opd.shared.runtime.notices import warnings_of
from opd.shared.spec.spec import Spec
from opd.shared.tasks.unanswered import Unanswered
from opd.shared.telemetry.hardware import Hardware
from opd.shared.telemetry.windows import Servers
from opd.tools.analysis import caveats, formulas, reconcile, schema, scores
from opd.tools.analysis.bottleneck import bottleneck
from opd.tools.analysis.columns import Columns, lengths
from opd.tools.analysis.divergence import read_kls
from opd.tools.analysis.formulas import known, median, ratio, total
from opd.tools.analysis.history import History, Stretch
from opd.tools.analysis.partial_reads import UNREADABLE, Missing, as_we_wrote_it
from opd.tools.analysis.schema import CaseStudy, Meta, Row, Summary
from opd.tools.analysis.spending import spending, usd_by_role
from opd.tools.analysis.weak_teachers import weak_teachers

if TYPE_CHECKING:
    import pandas as pd

_STUDENT_CONFIG = "student-config.json"


@dataclass(frozen=True)
class Assumptions:
    """What the reader may choose after the run."""

    prices: Mapping[str, float] = field(default_factory=dict)
    """$ per GPU-hour, by GPU, in place of the site's."""
    targets: Mapping[str | None, float] = field(default_factory=dict)
    """The score to reach, by task. None stands for every trained task."""

    def targets_of(self, tasks: list[str], trained: list[str]) -> dict[str, float]:
        every = dict.fromkeys(trained, self.targets[None]) if None in self.targets else {}
        return every | {task: self.targets[task] for task in tasks if task in self.targets}


def priced_spec(run: RunFolder, prices: Mapping[str, float]) -> Spec:
    spec = run.read_spec()
    name, gpus = spec.layout.gpu, spec.site.gpus
    if name is not None and name not in gpus:
        raise BadInput(f"{run.spec_path}: layout.gpu: unknown GPU {name!r}, so it has no peak. {nearest(name, gpus)}")
    if name is None or (given := same_name(name, prices)) is None:
        return spec
    gpu = gpus[name].model_copy(update={"usd_per_hour": prices[given]})
    return spec.model_copy(update={"site": spec.site.model_copy(update={"gpus": gpus | {name: gpu}})})


def _student_config(run: RunFolder) -> Config | None:
    """From the model while it is there, and on another machine from the copy that the run keeps."""
    places = [run.path / _STUDENT_CONFIG, *sorted(run.checkpoints.glob("update-*/config.json"))]
    with contextlib.suppress(*UNREADABLE), as_we_wrote_it():
        places.insert(0, run.path / read_json(run.path / "models.json")["models"]["base"]["path"] / "config.json")
    for path in places:
        with contextlib.suppress(*UNREADABLE), as_we_wrote_it():
            return dict(read_json(path))
    return None


def steady(rows: list[Row]) -> list[Row]:
    """Without each attempt's first update."""
    return [row for before, row in itertools.pairwise(rows) if before["attempt"] == row["attempt"]]


class _Analysis:
    def __init__(self, run: RunFolder, assumed: Assumptions) -> None:
        self.run, self.assumed, self.missing = run, assumed, Missing(run.path)
        self.spec = spec = priced_spec(run, assumed.prices)
        self.history = History(run, spec.framework, self.missing)
        self.columns = Columns(run, spec, model_size(_student_config(run) or {}), self.missing)
        self.rows: list[Row] = []
        self.checks: list[schema.Check] = []
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self.training = Unanswered()
        self.trained = [stretch for stretch in self.history.stretches if stretch.spans]
        for stretch in self.trained:
            self._add(stretch)
        self.benchmarks = scores.read_benchmarks(run, spec.recipe, self.history.source, self.missing)
        self.kls = read_kls(run, spec.recipe, self.missing)

    def _add(self, stretch: Stretch) -> None:
        spec, layout, captures = self.spec, self.spec.layout, stretch.attempt.captures

        @as_we_wrote_it()
        def captured(folder: Path) -> tuple[Servers, Hardware]:
            return Servers(folder, stretch.began), Hardware(folder, layout.total_gpus, layout.place.owns_nodes)

        found = self.missing.read(f"The captures of attempt {stretch.name}", lambda: captured(captures))
        servers, hardware = found or captured(Path(os.devnull))
        batches, health = [], Health.of(self.run, spec)
        health.mark = self.columns.score
        for span, samples in self.history.with_samples(stretch):
            row = Row.model_validate(self.columns.row(span, samples, servers, hardware) | {"attempt": stretch.name})
            for sample in samples:
                self._count_answer(sample)
            self.warnings += () if self.history.source else caveats.checked(health, span.update, samples)
            sizes = lengths(samples)
            tokens = sum(sizes) if len(sizes) == row.samples else None
            batches.append(reconcile.Batch(row, tokens, max(sizes, default=0)))
        rows = [batch.row for batch in batches]
        self.rows += rows
        self.checks += reconcile.checks(stretch, batches, servers, spec)
        self.notes += caveats.about_servers(rows, servers)
        self.warnings += caveats.contradictions(rows, hardware, spec)
        self.warnings += caveats.odd_windows(rows) if self.history.source else ()
        self.warnings += warnings_of(stretch.attempt)
        self.warnings += caveats.diverged([span.update for span in stretch.spans])

    def _count_answer(self, sample: Sample) -> None:
        recipe, problem = self.spec.recipe, self.columns.train_scores.problem(sample)
        task = recipe.tasks.get(sample.task)
        if sample.response is not None and (problem or not (task and task.is_own)):
            self.training.add(sample.response, sample.status, recipe.sampling.thinking, problem)

    def _sum(self, column: str) -> float | None:
        return total(row[column] for row in self.rows)

    def _targets(self) -> dict[str, schema.Target]:
        recipe = self.spec.recipe
        tasks, trained = (list(filter(recipe.is_scored, each)) for each in (recipe.tasks, recipe.teachers))
        wanted = scores.default_targets(self.benchmarks, trained) | self.assumed.targets_of(tasks, trained)
        return {task: scores.reach(self.benchmarks, self.rows, task, score) for task, score in wanted.items()}

    def summary(self) -> Summary:
        rows, cost, tokens = self.rows, self._sum("cost_usd"), self._sum("train_tokens")
        priced = [row for row in steady(rows) if row.cost_usd is not None and row.train_tokens]
        whole, split = spending(self.run.path, self.spec, self.history.stretches, self.missing)
        batches = sum(row.samples or self.columns.batch for row in rows)
        return Summary(
            updates=len(rows),
            median_update_s=median(row.step_s for row in rows if row.update >= 2),
            train_tokens=tokens,
            cost_usd=cost,
            usd_by_role=usd_by_role(rows, self.spec),
            usd_per_update=ratio(cost, len(rows)),
            usd_per_million_tokens=ratio(cost, tokens, 1e6),
            steady_usd_per_million_tokens=ratio(
                total(row.cost_usd for row in priced), total(row.train_tokens for row in priced), 1e6
            ),
            total=whole,
            split=split,
            trained_token_share=reconcile.trained_token_share(self.checks, len(self.trained)),
            filtered_ratio=formulas.filtered_ratio(self._sum("filtered"), batches),
            median_mfu=median(row.mfu for row in rows if row.update >= 2),
            max_lag=max(known(row.max_lag for row in rows), default=None),
            energy_kwh=self._sum("energy_kwh"),
            targets=self._targets(),
            bottleneck=bottleneck(rows, self.trained, self.spec),
            reconciliation=self.checks,
            benchmarks=self.benchmarks,
            reverse_kl=self.kls,
        )

    def meta(self) -> Meta:
        spec, source, is_hosted = self.spec, self.history.source, self.spec.layout.hosted is not None
        plan = None if source else self.missing.read("The plan", self.run.read_plan)
        unfinished = caveats.unfinished(self.rows, self.history, self.benchmarks, spec)
        unknowns = caveats.unknowns(self.rows, spec, bool(source), self.columns.model is not None)
        is_estimate = any(span.update.cost_usd is not None for each in self.trained for span in each.spans)
        shared = spec.layout.gpus_by_holder(spec.recipe).get("shared") if spec.layout.nodes else None
        return Meta(
            opd_bench=__version__,
            name=self.run.path.resolve().name.encode(errors="replace").decode(),
            framework=source.framework if source else spec.framework,
            layout=spec.layout.name,
            hosted=is_hosted,
            imported=schema.Source(files=source.files, credit=source.credit) if source else None,
            recipe=spec.recipe.model_dump(mode="json"),
            recipe_changes=[dict(change) for change in self.run.recipe_changes()],
            deviations=[each.model_dump() for each in plan.deviations] if plan else [],
            gpu=schema.GpuUsed(name=spec.layout.gpu, **spec.gpu.model_dump()) if spec.gpu else None,
            gpus={"total": spec.layout.total_gpus, **self.columns.gpus, **({"shared": shared} if shared else {})},
            active_parameters=self.columns.active_parameters,
            cost_is_estimate=is_hosted or is_estimate,
            missing=[*self.missing.said, *unfinished],
            warnings=[
                *caveats.unanswered(self.training, self.benchmarks),
                *self.columns.train_scores.warnings(),
                *(reconcile.disagreement(check) for check in self.checks if not check.agrees),
                *dict.fromkeys([*weak_teachers(self.run, spec.recipe), *self.warnings]),
            ],
            notes=[*(source.notes if source else ()), *unknowns, *dict.fromkeys(self.notes)],
        )


def analyse(run: RunFolder, assumed: Assumptions | None = None, keep_verdicts: bool = False) -> CaseStudy:
    """Without `keep_verdicts`, nothing is written."""
    try:
        analysis = _Analysis(run, assumed or Assumptions())
        if keep_verdicts:
            analysis.columns.train_scores.keep()
        summary = analysis.summary()  # first: it may find more that is missing
        return CaseStudy(meta=analysis.meta(), updates=analysis.rows, summary=summary)
    except ValidationError as failure:
        error = failure.errors()[0]
        where = ".".join(map(str, error["loc"]))
        raise BadInput(f"{run.path}: its records give {where} = {error['input']!r:.60}: {error['msg']}.") from None


def flat_table(rows: list[Row]) -> "pd.DataFrame":
    """A column by task or role becomes several, such as `train_score.caesar_cipher`."""
    import pandas as pd

    columns: dict[str, list[object]] = {}
    for name in Row.model_fields:
        cells = [row[name] for row in rows]
        keys = dict.fromkeys(key for cell in cells if isinstance(cell, dict) for key in cell)
        columns |= {f"{name}.{key}": [(cell or {}).get(key) for cell in cells] for key in keys} or {name: cells}
    return pd.DataFrame(columns, dtype=object)  # so that a count stays whole beside a null


def save_as(study: CaseStudy, path: Path) -> None:
    """The JSON, with its table beside it."""
    write_json(path, study.model_dump(mode="json"))
    table = flat_table(study.updates).to_csv(index=False, lineterminator="\n")
    write_bytes(path.with_suffix(".csv"), table.encode())


def _keep_if_fuller(run: RunFolder, updates: int) -> None:
    """Once the attempts are deleted, the stored case study is the only place that holds their updates."""
    with contextlib.suppress(BadInput, LookupError, TypeError):
        stored = read_json(run.case_study)
        if (count := len(stored["updates"])) > updates:
            write_json(run.path / "superseded" / f"case-study-of-{count}-updates.json", stored)


def save(study: CaseStudy, run: RunFolder) -> CaseStudy:
    _keep_if_fuller(run, len(study.updates))
    save_as(study, run.case_study)
    if config := _student_config(run):
        write_json(run.path / _STUDENT_CONFIG, config)
    return study


def build_case_study(run: RunFolder, assumed: Assumptions | None = None) -> dict[str, Any]:
    """`analyse`, as plain data."""
    return analyse(run, assumed).model_dump(mode="json")


def write_case_study(run: RunFolder, assumed: Assumptions | None = None) -> Any:
    """`save`, returning the JSON that it stored."""
    return save(analyse(run, assumed, keep_verdicts=True), run).model_dump(mode="json")
