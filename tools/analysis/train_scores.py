"""The strict score of each trained sample. `verdicts.json` keeps those of the user's verifiers, which may be slow."""

import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from opd.shared.errors import BadInput
from opd.shared.files import digest, write_json
from opd.shared.records import Sample
from opd.shared.run_folder import RunFolder
from opd.shared.spec.recipe import Recipe
from opd.shared.stored import FORMAT_VERSION, read_stored
from opd.shared.tasks.judging import judge, obstacle
from opd.shared.tasks.problems import Problem, is_own
from opd.tools.analysis.partial_reads import Missing, as_we_wrote_it


@dataclass
class _Stored:
    verdicts: dict[str, Literal[0, 1] | None]


class TrainScores:
    def __init__(self, run: RunFolder, recipe: Recipe, missing: Missing) -> None:
        self.run, self.recipe, self.missing, self.path = run, recipe, missing, run.path / "verdicts.json"
        self._has_new = False
        self._counted: Counter[str] = Counter()
        self._unscored: Counter[str] = Counter()
        self._obstacles: dict[str, str | None] = {}

    @functools.cached_property
    def _find(self) -> Callable[[str], Problem | None]:
        @as_we_wrote_it()
        def read() -> Callable[[str], Problem | None]:
            data, recipe = self.run.data, self.recipe
            return data.finder(task for task in data.manifest() if task not in recipe.tasks or recipe.is_scored(task))

        return self.missing.read("The problems behind train_score", read) or (lambda problem_id: None)

    @functools.cached_property
    def _verdicts(self) -> dict[str, int | None]:
        """By a digest of all that a verdict depends on. A problem names its verifier's code by a digest too."""
        with contextlib.suppress(BadInput):  # absent or damaged: they are judged again
            return dict(read_stored(self.path, _Stored, "").verdicts)
        return {}

    def problem(self, sample: Sample) -> Problem | None:
        """None where it is unknown, and on a task without a verifier."""
        return self._find(sample.problem_id) if sample.problem_id else None

    def of(self, sample: Sample) -> int | None:
        if sample.response is None or not (problem := self.problem(sample)):
            return None
        asked = (problem, sample.response, self.recipe.sampling.thinking, sample.status)
        if not is_own(problem):
            return _strict(*asked)
        if (key := digest(asked)[:20]) not in self._verdicts:
            if problem.task not in self._obstacles:
                self._obstacles[problem.task] = obstacle(problem)
            if self._obstacles[problem.task]:
                return None
            self._verdicts[key], self._has_new = _strict(*asked), True
        return self._verdicts[key]

    def means(self, samples: Sequence[Sample]) -> dict[str, float]:
        """Of one batch, by task. Its unscored samples are counted for `warnings`."""
        scores: dict[str, list[int]] = {}
        for sample in samples:
            if (found := self.of(sample)) is not None:
                scores.setdefault(sample.task, []).append(found)
            elif sample.response is not None and self.problem(sample):
                self._unscored[sample.task] += 1
            self._counted[sample.task] += 1
        return {task: sum(each) / len(each) for task, each in sorted(scores.items())}

    def warnings(self) -> Iterator[str]:
        for task, count in sorted(self._unscored.items()):
            why = self._obstacles.get(task) or "The verifier raised or hung on them, or their rows have no answer."
            yield (
                f"{count:,} of the {self._counted[task]:,} training samples of {task} are unscored, and are left out "
                f"of train_score. {why}"
            )

    def keep(self) -> None:
        if self._has_new:
            with contextlib.suppress(OSError, BadInput):  # a run that is another's may only be read
                write_json(self.path, {"format_version": FORMAT_VERSION, "verdicts": self._verdicts})


def _strict(problem: Problem, response: str, thinking: bool, status: str | None) -> int | None:
    found = judge(problem, response, thinking, status)
    return None if found is None else found.strict
