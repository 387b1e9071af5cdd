"""`--like RUN`: a calibration that holds what one of the user's own runs measured."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, median

from opd.shared.errors import BadInput
from opd.shared.files import read_json
from opd.shared.models.shape import Footprint, footprint
from opd.shared.records import Sample, Update
from opd.shared.run_folder import RunFolder
from opd.shared.run_models import Models
from opd.shared.spec.spec import Spec
from opd.tools.advisor.calibration import Benchmarking, Calibration, Fit, Like, shipped
from opd.tools.advisor.case import case_of, lengths_of, workings_of
from opd.tools.advisor.fitting import Measured, fit_on
from opd.tools.advisor.lengths import Lengths, Spread
from opd.tools.analysis.history import History, Span
from opd.tools.analysis.partial_reads import Missing, as_we_wrote_it

_MOST_UPDATES = 200  # that are read
_MOSTLY = 0.5


@dataclass
class _Seen:
    """Of one task's trained samples."""

    prompts: list[int] = field(default_factory=list)
    responses: dict[int, list[int]] = field(default_factory=lambda: defaultdict(list))
    """By update."""

    def add(self, sample: Sample) -> None:
        if sample.prompt_tokens and sample.response_tokens:
            self.prompts.append(sample.prompt_tokens)
            self.responses[sample.update].append(sample.response_tokens)


def _spread(responses: list[int], limit: int) -> tuple[Spread, float]:
    """With the share of them that the limit cut."""
    return Spread.of(median(responses), fmean(responses), limit), fmean(each >= limit for each in responses)


@as_we_wrote_it()
def _benchmarked(path: Path, task: str, limit: int) -> tuple[Spread, float] | None:
    summary = read_json(path)["tasks"].get(task, {})
    if not (summary.get("complete") and summary.get("response_tokens") and summary.get("generated_tokens")):
        return None
    mean = summary["generated_tokens"] / summary["scored"]
    return Spread.of(summary["response_tokens"]["p50"], mean, limit), summary.get("truncated") or 0.0


class _Reading:
    def __init__(self, run: RunFolder) -> None:
        self.run, self.spec, self.missing = run, run.read_spec(), Missing(run.path)
        self.history = History(run, self.spec.framework, self.missing)
        self.spans: list[Span] = []
        self.seen: dict[str, _Seen] = defaultdict(_Seen)
        self.resumed: set[int] = set()
        """The updates that began a later attempt, and so were cold."""
        for stretch in self.history.stretches:
            if self.spans and stretch.spans:
                self.resumed.add(stretch.spans[0].update.update)
            for span, samples in self.history.with_samples(stretch):
                if len(self.spans) == _MOST_UPDATES:
                    return
                tokens = sum((each.prompt_tokens or 0) + (each.response_tokens or 0) for each in samples)
                update = dataclasses.replace(span.update, train_tokens=span.update.train_tokens or tokens or None)
                self.spans.append(dataclasses.replace(span, update=update))
                for sample in samples:
                    self.seen[sample.task].add(sample)

    def _benchmark(self, model: str, task: str) -> tuple[Spread, float] | None:
        path, limit = self.run.benchmarks / model / "summary.json", self.spec.recipe.sampling.response_tokens
        return self.missing.read(model, lambda: _benchmarked(path, task, limit)) if path.is_file() else None

    def lengths(self, task: str) -> tuple[Lengths, float] | None:
        """With the share that was cut. Benchmarks come first: a framework may drop its long samples."""
        recipe, seen = self.spec.recipe, self.seen[task]
        limit, by_update = recipe.sampling.response_tokens, list(seen.responses.values())
        known = lengths_of(recipe, task, shipped())
        base, teacher, source = self._benchmark("base", task), self._benchmark(f"teacher-{task}", task), "benchmarks"
        if by_update and (base is None or self.spec.layout.in_flight <= recipe.batch_prompts):
            late = [length for each in by_update[len(by_update) // 2 :] for length in each]
            base, teacher, source = _spread(by_update[0], limit), _spread(late, limit), "samples"
        if base is None and known.source is None and (means := self._mean_lengths()) and task in recipe.shares:
            mean = max(1.0, fmean(means) - min(known.prompt, fmean(means) / 2))
            base, source = (Spread.of(None, mean, limit), float(mean > 0.9 * limit)), "token counts"
            known = dataclasses.replace(known, prompt=fmean(means) - mean)
        if base is None:
            return None
        teacher, prompt = teacher or base, fmean(seen.prompts or [known.prompt])
        return Lengths(prompt, base[0], teacher[0], f"the {source} of {self.run.path.name}"), max(base[1], teacher[1])

    def _mean_lengths(self) -> list[float]:
        batch = self.spec.recipe.batch_prompts * self.spec.recipe.samples_per_prompt
        updates = [span.update for span in self.spans]
        return [each.train_tokens / (each.samples or batch) for each in updates if each.train_tokens]

    def models(self) -> dict[str, Footprint]:
        """The run's own copies serve where the hub's are not at hand."""
        recipe = self.spec.recipe
        folders = self.missing.read("models", lambda: Models(self.run).ready(recipe)) or {}
        paths = {recipe.student.model: self.run.path / "student-config.json"}
        paths |= {recipe.models[name][0]: Path(folder) / "config.json" for name, folder in folders.items()}
        shapes = {source: self._shape(path) for source, path in paths.items() if path.is_file()}
        return {source: shape for source, shape in shapes.items() if shape}

    def _shape(self, path: Path) -> Footprint | None:
        return self.missing.read(path.name, as_we_wrote_it()(lambda: footprint(read_json(path))))

    def _between(self, span: Span) -> float | None:
        """What of its window is not in the update's own timer."""
        if span.seconds is None or span.update.step_s is None:
            return None
        return max(0.0, span.seconds - span.update.step_s)

    def _save_s(self) -> float | None:
        every = self.spec.recipe.checkpoint_every
        after = [span for span in self.spans[1:] if (span.update.update - 1) % every == 0]
        gaps = (self._between(span) for span in after if span.update.update not in self.resumed)
        return _median(span.update.save_s for span in self.spans) or _median(gaps) or None

    def _cores(self) -> int | None:
        for attempt in self.run.attempts("train"):
            read = as_we_wrote_it()(
                lambda path=attempt.path: int(read_json(path / "allocation.json")["nodes"][0]["cores"])
            )
            return self.missing.read("cores", read)
        return None

    def fit(self, calibration: Calibration) -> Fit | None:
        workings = None if self.spec.layout.hosted else workings_of(self.spec.framework)
        timed = [_without_save(span.update) for span in self.spans if _is_timed(span.update)]
        if workings is None or not timed:
            return None
        case = case_of(self.spec, workings, calibration)
        if case.policy.model is None:
            return None
        warm = [each for each in timed if each.update not in self.resumed]
        first = self.spans[0]
        measured = Measured(
            name=self.run.path.name,
            case=case,
            updates=warm if len(warm) > 1 else timed,
            sync_s=_median(each.sync_s for each in timed),
            startup_s=self._between(first) or None if first.update.update == 1 else None,
            save_s=self._save_s(),
            cores=self._cores(),
            is_smoke=len(warm) < 3,
        )
        return fit_on([measured], case.policy.model)

    def export_s(self) -> float | None:
        exports = [each for each in self.history.stretches if each.stage == "export"]
        done = [(each.start, each.outcome) for each in exports if each.outcome and each.outcome.status == "done"]
        return _median(outcome.ended_at - start.started_at for start, outcome in done if start and outcome)

    def benchmarking(self) -> Benchmarking | None:
        path = self.run.benchmarks / "base" / "summary.json"

        @as_we_wrote_it()
        def read() -> Benchmarking | None:
            summary = read_json(path)
            startup_s, rate = summary.get("startup_s"), summary.get("tokens_per_s")
            return Benchmarking(startup_s=startup_s, tokens_per_s=rate) if rate and startup_s is not None else None

        return self.missing.read("base", read) if path.is_file() else None


def _is_timed(update: Update) -> bool:
    return all(value and value > 0 for value in (update.step_s, update.train_s, update.train_tokens))


def _without_save(update: Update) -> Update:
    """Some frameworks' timer of an update holds its save."""
    rest = (update.step_s or 0) - (update.wait_s or 0) - (update.train_s or 0)
    if update.save_s and rest >= update.save_s:
        return dataclasses.replace(update, step_s=(update.step_s or 0) - update.save_s)
    return update


def _median(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return median(known) if known else None


def _cut_at(spec: Spec, found: dict[str, tuple[Lengths, float]]) -> dict[str, int]:
    return {task: spec.recipe.sampling.response_tokens for task, (_, cut) in found.items() if cut > _MOSTLY}


def calibration_like(path: Path) -> Calibration:
    """The shipped calibration, with a finished run, a smoke run or an import laid over it."""
    reading = _Reading(RunFolder.existing(path))
    found = {task: each for task in reading.spec.recipe.tasks if (each := reading.lengths(task))}
    like = Like(
        run=reading.run.path.name,
        recipe=reading.spec.recipe,
        fit=None,
        lengths={task: lengths for task, (lengths, _) in found.items()},
        cut_at=_cut_at(reading.spec, found),
        models=reading.models(),
        export_s=reading.export_s(),
        benchmarking=reading.benchmarking(),
    )
    fit = reading.fit(shipped().model_copy(update={"like": like}))
    if fit is None and not found:
        raise BadInput(
            f"{path} has nothing to fit on: no samples, no benchmark, and no update with step_s, train_s and "
            "train_tokens of a model whose shape is known. Give a run that has trained, or import those columns."
        )
    return shipped().model_copy(update={"like": like.model_copy(update={"fit": fit})})
