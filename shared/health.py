"""What a launch's own records say of its teachers and its policy. docs/checks.md gives the ground of each limit."""

import contextlib
import functools
import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from opd.shared.errors import BadInput, RunFailed
from opd.shared.files import read_json
from opd.shared.findings import Finding, skipping
from opd.shared.records import Sample, Update
from opd.shared.run_folder import RunFolder
from opd.shared.runtime.watchdog import PLAUSIBLE_FIRST_KL
from opd.shared.spec.recipe import Recipe
from opd.shared.spec.spec import Spec
from opd.shared.summaries import TaskSummary, average
from opd.shared.tasks.judging import judge

_SAME_WEIGHTS_KL = 1e-5  # rounding in fp32
_FAINT_KL = 0.002  # two bf16 engines with the same weights are 0.001 apart, and real teachers 0.003 or more
_ERRORS = 3  # standard errors, by which a mean must be beyond a limit
_FEWEST_SAMPLES = 4  # to tell their spread
_DOUBTFUL_MISMATCH = {"logprob_gap": 0.05, "sampler_kl": 0.01}  # healthy bf16 runs have 0.018 and 0.001 at most
_BROKEN_MISMATCH = 0.5
_LOOSE_MISMATCH = (1.0, 5.0)  # doubtful and broken, where the two sides are meant to differ


def _by_task(samples: Sequence[Sample]) -> dict[str, list[Sample]]:
    found = defaultdict(list)
    for sample in samples:
        found[sample.task].append(sample)
    return found


def _teacher(name: str, values: list[float], recipe: Recipe, is_batch: bool = False) -> Finding | None:
    """`values` are the reverse KLs of its responses, or the one of a whole batch."""
    mean, (low, high) = statistics.fmean(values), PLAUSIBLE_FIRST_KL
    said = f"At update 1 the reverse KL to {name} is {mean:.2g} nats a token"
    if max(map(abs, values)) < _SAME_WEIGHTS_KL / (100 if is_batch else 1):  # a mean may be small by chance
        return Finding(f"{said}: it has the student's own weights, and nothing to teach.", "check_teachers: false")
    if not recipe.sampling.is_plain or (len(values) < _FEWEST_SAMPLES and not is_batch):
        return None
    margin = 0 if is_batch else _ERRORS * statistics.stdev(values) / math.sqrt(len(values))
    if mean - margin > high or mean + margin < low:
        return Finding(f"{said}: it has random weights, or its scores are misaligned.", "check_teachers: false")
    if abs(mean) + margin < _FAINT_KL:
        return Finding(f"{said}, as little as between two copies of one model. Check that it is not the student.")
    return None


def teacher_findings(update: Update, samples: Sequence[Sample], recipe: Recipe) -> Iterator[Finding]:
    """Of update 1. Later, a student that has learnt is as near to its teacher as a copy would be."""
    found = []
    for task, own in _by_task(samples).items():
        values = [each.reverse_kl for each in own if each.reverse_kl is not None and math.isfinite(each.reverse_kl)]
        if values:
            found.append(_teacher(f"the {task} teacher", values, recipe))
    if not found and update.reverse_kl is not None and math.isfinite(update.reverse_kl):
        found.append(_teacher(f"the {' or '.join(recipe.teachers)} teacher", [update.reverse_kl], recipe, True))
    return filter(None, found)


def mismatch_findings(update: Update, is_fresh: bool, recipe: Recipe) -> Iterator[Finding]:
    """The trainer scores what the policy wrote after a sync. `is_fresh` says that the two had the same version."""
    if recipe.sampling.temperature > 1:  # a sampler may report its flattened distribution, which is far from any other
        return
    for measure, tight in _DOUBTFUL_MISMATCH.items():
        value = getattr(update, measure)
        doubtful, broken = (tight, _BROKEN_MISMATCH) if is_fresh and recipe.sampling.is_plain else _LOOSE_MISMATCH
        if value is not None and value > doubtful:
            yield Finding(
                f"At update {update.update} the trainer and the policy disagree by {value:.2g} nats a token "
                f"({measure}), where a sound run stays under {doubtful:g}. The weight sync may have missed tensors, "
                "or the two compute the model differently, as when state leaks between packed samples.",
                skipping("logprob_gap") if value > broken else None,
            )


def score_findings(
    samples: Sequence[Sample], mark: Callable[[Sample], int | None], base: Mapping[str, TaskSummary]
) -> Iterator[Finding]:
    """Update 1's responses are the base's. Other problems, and a batch of the quickest, keep this from being proof."""
    for task, own in _by_task(samples).items():
        summary = base.get(task, {})
        if not summary.get("complete", True) or not (interval := summary.get("ci95")):
            continue
        scores = [found for each in own if (found := mark(each)) is not None]
        problems = min(len(scores), len({each.problem_id for each in own}))
        if not problems:
            continue
        mean, margin = statistics.fmean(scores), _ERRORS * 0.5 / math.sqrt(problems)  # 0.5 is the most a score spreads
        if not interval[0] - margin <= mean <= interval[1] + margin:
            yield Finding(
                f"The responses of update 1 score {mean:.2f} on {task}, but the base scores "
                f"{average(summary)[1]:.2f} in its benchmark. Check that the policy began with the student's weights, "
                "not a teacher's, and that it gets the same prompts."
            )


@dataclass
class Health:
    """Of one launch, whose updates it is shown in order."""

    recipe: Recipe
    skipped: Collection[str] = ()
    warn: Callable[[str], None] = lambda text: None
    run: RunFolder | None = None
    """Where the base's benchmark may be."""
    mark: Callable[[Sample], int | None] | None = field(default=None, kw_only=True)
    """A sample's strict score, from whoever has it without asking the verifier again."""
    _was_broken: bool = field(default=False, init=False)
    _has_doubted: bool = field(default=False, init=False)
    _has_begun: bool = field(default=False, init=False)

    @classmethod
    def of(cls, run: RunFolder, spec: Spec, warn: Callable[[str], None] = lambda text: None) -> Self:
        return cls(spec.recipe, spec.site.skip_checks, warn, run)

    def _first_score(self, samples: Sequence[Sample]) -> Iterable[Finding]:
        run, recipe = self.run, self.recipe
        if run is None or not samples or not (path := run.benchmarks / "base" / "summary.json").exists():
            return ()
        finder = functools.cache(lambda: run.data.finder(filter(recipe.is_scored, recipe.teachers)))

        def mark(sample: Sample) -> int | None:
            problem, response = finder()(sample.problem_id or ""), sample.response
            if problem is None or response is None:
                return None
            found = judge(problem, response, recipe.sampling.thinking, sample.status)
            return None if found is None else found.strict

        return score_findings(samples, self.mark or mark, read_json(path)["tasks"])

    def _mismatch(self, update: Update, samples: Sequence[Sample]) -> Iterator[Finding]:
        """A doubt is raised once. Under lag, one update is no proof: a few tokens can carry its mean."""
        is_fresh = update.update == 1 or not self.recipe.max_policy_lag or {each.lag for each in samples} == {0}
        found = next(mismatch_findings(update, is_fresh, self.recipe), None)
        is_broken = bool(found and found.switch)
        if found and is_broken and (is_fresh or self._was_broken):
            yield found
        elif found and not self._has_doubted:
            yield Finding(found.text)
        self._was_broken, self._has_doubted = is_broken, self._has_doubted or bool(found)

    def findings(self, update: Update, samples: Sequence[Sample]) -> Iterator[Finding]:
        """Samples are needed of the launch's first update only."""
        if self.skipped and not self._has_begun:
            yield Finding(f"The site's skip_checks turns off these checks: {', '.join(self.skipped)}.")
        self._has_begun = True
        if update.update == 1 and self.recipe.check_teachers:
            yield from teacher_findings(update, samples, self.recipe)
        if "logprob_gap" not in self.skipped:
            yield from self._mismatch(update, samples)
        if update.update == 1 and "first_score" not in self.skipped:
            with contextlib.suppress(BadInput):  # a damaged file is named by the stage that needs it
                yield from self._first_score(samples)

    def check(self, update: Update, samples: Sequence[Sample]) -> None:
        """Raises if the run is certainly broken."""
        found = list(self.findings(update, samples))
        for finding in found:
            if finding.switch is None:
                self.warn(finding.text)
        if broken := [finding.reason for finding in found if finding.switch]:
            raise RunFailed("\n".join(broken))
