"""Case studies as pandas DataFrames."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields

import pandas as pd

from opd.shared.parity import flattened
from opd.shared.records import Sample
from opd.shared.summaries import Misses, average, by_value, miss_counts
from opd.tools.analysis.case_study import flat_table
from opd.tools.analysis.columns import Columns
from opd.tools.analysis.entries import Member
from opd.tools.analysis.history import History
from opd.tools.analysis.partial_reads import Missing
from opd.tools.analysis.report_schema import Report
from opd.tools.analysis.schema import Meta, Summary
from opd.tools.analysis.scores import update_of

_SAMPLE_COLUMNS = [*(each.name for each in fields(Sample)), "lag", "score"]
_SCORE_COLUMNS = ["model", "update", "task", "measure", "score", "low", "high", "complete"]
_MISSES = list(Misses.__annotations__)
_SCORE_COLUMNS += ["by_value", *_MISSES]


def _samples(member: Member) -> Iterator[list[object]]:
    spec, missing = member.run.read_spec(), Missing(member.run.path)
    history, columns = History(member.run, spec.framework, missing), Columns(member.run, spec, None, missing)
    for stretch in history.stretches:
        for _, samples in history.with_samples(stretch) if stretch.spans else ():
            yield from ([*vars(each).values(), each.lag, columns.score(each)] for each in samples)


def _scores(member: Member) -> Iterator[list[object]]:
    for model, tasks in member.typed.summary.benchmarks.items():
        for task, scores in tasks.items():
            interval = scores.get("ci95") or (None, None)
            strict = [model, update_of(model), task, *average(scores), *interval, scores.get("complete", True)]
            yield [*strict, average(by_value(scores))[1], *(miss_counts(scores) or (None for _ in _MISSES))]
    for task, models in member.typed.summary.reverse_kl.items():
        for model, found in models.items():
            figures = [found.mean, *(found.ci95 or (None, None)), found.complete]
            yield [model, update_of(model), task, "reverse_kl", *figures, None, *(None for _ in _MISSES)]


def _settings(member: Member) -> dict[str, object]:
    meta, layout = member.typed.meta, member.run.read_spec().layout.model_dump(mode="json", exclude={"name"})
    own = {"run": meta.name, "seed": meta.recipe["seed"], "framework": meta.framework, "layout": meta.layout}
    found = own | flattened({"recipe": member.recipe, "layout": layout, "site": member.site_settings})
    return {key: str(value) if isinstance(value, list | dict) else value for key, value in found.items()}


@dataclass(frozen=True, repr=False)
class Runs:
    """Each table begins with the columns of `settings`. What is unknown is NaN."""

    members: Sequence[Member]

    @functools.cached_property
    def settings(self) -> pd.DataFrame:
        """A row per run: `run`, `seed`, and each setting in which the runs differ, such as `recipe.optimizer.lr`."""
        every = pd.DataFrame(map(_settings, self.members))
        return every.loc[:, (every.nunique(dropna=False) > 1) | every.columns.isin(["run", "seed"])]

    def _table(self, of: Callable[[Member], pd.DataFrame]) -> pd.DataFrame:
        rows = pd.concat(dict(enumerate(map(of, self.members)))).droplevel(1)
        numbers = dict.fromkeys(rows.columns[rows.isna().all()], float)
        return self.settings.join(rows.astype(numbers).infer_objects(), how="inner").reset_index(drop=True)

    @functools.cached_property
    def updates(self) -> pd.DataFrame:
        """The columns of `case-study.csv`."""
        return self._table(lambda member: flat_table(member.typed.updates).fillna(float("nan")))

    @functools.cached_property
    def samples(self) -> pd.DataFrame:
        """Every response that led to the final weights, with its text."""
        return self._table(lambda member: pd.DataFrame(_samples(member), columns=_SAMPLE_COLUMNS))

    @functools.cached_property
    def scores(self) -> pd.DataFrame:
        """A row per benchmarked model and task. `low` and `high` bound the 95% interval.

        Where `measure` is `reverse_kl`, a lower `score` is better.
        """
        return self._table(lambda member: pd.DataFrame(_scores(member), columns=_SCORE_COLUMNS))


@dataclass(frozen=True, repr=False)
class Study(Runs):
    meta: Meta
    summary: Summary


@dataclass(frozen=True, repr=False)
class Comparison(Runs):
    report: Report
