"""The things that are compared. Runs that differ in their seed alone are one entry, and show its noise."""

import contextlib
import functools
import string
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from opd.shared.files import digest, read_json
from opd.shared.parity import SITE, flattened
from opd.shared.plan import Plan
from opd.shared.run_folder import RunFolder, checkpoint_name
from opd.shared.sets import swept_label, swept_values
from opd.shared.statistics import linearised, problem_means
from opd.shared.summaries import TaskSummary, by_value
from opd.tools.analysis.formulas import known, mean
from opd.tools.analysis.naming import Traits, names_of
from opd.tools.analysis.partial_reads import UNREADABLE, as_we_wrote_it
from opd.tools.analysis.schema import CaseStudy, HeldOutKl, Meta
from opd.tools.analysis.scores import read_tasks, whole_score


@dataclass(frozen=True)
class Member:
    run: RunFolder
    study: Any
    """The case study as it is stored. A `CaseStudy` may be given in its place."""
    typed: CaseStudy = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "typed", CaseStudy.model_validate(self.study))
        if self.study is self.typed:
            object.__setattr__(self, "study", self.typed.model_dump(mode="json"))

    @functools.cached_property
    def plan(self) -> Plan | None:
        with contextlib.suppress(*UNREADABLE):  # the case study has said so
            return None if self.typed.meta.imported else self.run.read_plan()
        return None

    @property
    def recipe(self) -> dict[str, object]:
        """Without what only names or seeds it."""
        return {key: value for key, value in self.typed.meta.recipe.items() if key not in ("name", "seed")}

    @property
    def site_settings(self) -> dict[str, object]:
        return {each.key: each.value for each in (self.plan.settings if self.plan else ()) if each.field == SITE}

    @property
    def setup(self) -> str:
        """Equal for the seeds of one experiment. Too little is known of an imported run to say that of it."""
        return self._digest(self.recipe)

    @functools.cached_property
    def machinery(self) -> str:
        """Equal for runs that differ in their seed and their optimizer's numbers alone."""
        optimizer = self.typed.meta.recipe["optimizer"]
        return self._digest(self.recipe | {"optimizer": optimizer.get("master_weights")})

    @functools.cached_property
    def swept(self) -> dict[str, object]:
        """By dotted key of the spec. Empty outside a sweep."""
        return dict(swept_values(self.run))

    @functools.cached_property
    def layout(self) -> dict[str, object]:
        return self.run.read_spec().layout.model_dump(mode="json", exclude={"name", "default_recipe"})

    def _digest(self, recipe: dict[str, object]) -> str:
        meta = self.typed.meta
        site = self.site_settings | {key: value for key, value in self.swept.items() if key.startswith("site.")}
        own = meta.model_dump(include={"framework", "gpu", "deviations"})
        imported_to = meta.imported and str(self.run.path.resolve())
        return digest([recipe, self.layout, site, [own, imported_to]])

    def score(self, model: str, task: str) -> float | None:
        return whole_score(self.typed.summary.benchmarks, model, task)

    def kl(self, model: str, task: str) -> HeldOutKl | None:
        """None for a benchmark that has not finished."""
        found = self.typed.summary.reverse_kl.get(task, {}).get(model)
        return found if found and found.complete else None

    def kl_per_problem(self, model: str, task: str) -> dict[str, float]:
        """Keyed as `per_problem` is."""
        with contextlib.suppress(*UNREADABLE), as_we_wrote_it():
            if self.kl(model, task):
                summary = read_json(self._summary_of(model))
                problems, values = summary["settings"]["problems"][task], summary["reverse_kl"][task]["per_problem"]
                return {f"{problems}/{problem}": value for problem, value in linearised(values).items()}
        return {}

    def _summary_of(self, model: str) -> Path:
        name = checkpoint_name(self.typed.meta.recipe["updates"]) if model == "final" else model
        return self.run.benchmarks / name / "summary.json"

    @functools.cached_property
    def _tasks_in(self) -> Callable[[Path], dict[str, TaskSummary]]:
        """Each summary is read once: one that has no scores by value has all its responses scored again."""
        return functools.cache(functools.partial(read_tasks, data=self.run.data))

    def per_problem_by_value(self, model: str, task: str) -> dict[str, float]:
        with contextlib.suppress(*UNREADABLE):
            return problem_means(by_value(self._tasks_in(self._summary_of(model))[task]).get("per_problem", {}))
        return {}

    def per_problem(self, model: str, task: str) -> dict[str, float]:
        """Keyed by the problem set too: the same id in another set is another problem."""
        with contextlib.suppress(*UNREADABLE), as_we_wrote_it():
            if self.score(model, task) is not None:
                summary = read_json(self._summary_of(model))
                problems = summary.get("settings", {}).get("problems", {}).get(task)
                means = problem_means(summary["tasks"][task]["per_problem"])
                return {f"{problems}/{problem}": value for problem, value in means.items()}
        return {}


@dataclass(frozen=True)
class Entry:
    key: str
    """A letter, by which the parts of `report.json` refer to it."""
    members: list[Member]
    name: str = ""
    """For people: what sets it apart from the others. By default, its first run's name."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", self.name or self.about.name)

    @property
    def swept(self) -> dict[str, object]:
        return next((member.swept for member in self.members if member.swept), {})

    @property
    def meta(self) -> Any:
        """`about`, as it is stored."""
        return self.members[0].study["meta"]

    @property
    def about(self) -> Meta:
        return self.members[0].typed.meta

    @property
    def label(self) -> str:
        meta = self.about
        name = meta.name if len(self.members) == 1 else f"{meta.framework} on {meta.layout}"
        return f"{self.key} ({name}{meta.marks})"

    @property
    def caption(self) -> str:
        framework = textwrap.shorten(self.about.framework, 16, placeholder="") or "other"
        return f"{self.key}: {framework}{', imported' if self.about.imported else ''}"

    @property
    def furthest(self) -> list[Member]:
        """Its runs with the most updates. One that broke off early would make the entry look cheap."""
        most = max(len(member.typed.updates) for member in self.members)
        return [member for member in self.members if len(member.typed.updates) == most]

    def figure(self, *path: str) -> float | None:
        """The mean over its furthest runs of one number of the summary."""
        found = []
        for member in self.furthest:
            value: Any = member.typed.summary
            for key in path:
                value = dict(value or {}).get(key)
            found.append(value)
        return mean(found)

    def scores(self, model: str, task: str) -> list[float]:
        return known(member.score(model, task) for member in self.members)

    def per_problem(self, model: str, task: str) -> dict[str, float]:
        return _averaged(member.per_problem(model, task) for member in self.members)

    def kls(self, model: str, task: str) -> list[HeldOutKl]:
        return [found for member in self.members if (found := member.kl(model, task))]

    def kl_per_problem(self, model: str, task: str) -> dict[str, float]:
        return _averaged(member.kl_per_problem(model, task) for member in self.members)


def _averaged(runs: Iterable[dict[str, float]]) -> dict[str, float]:
    found = defaultdict(list)
    for run in runs:
        for problem, value in run.items():
            found[problem].append(value)
    return {problem: sum(values) / len(values) for problem, values in found.items()}


def _key(index: int) -> str:
    return string.ascii_uppercase[index % 26] + (str(index // 26 + 1) if index >= 26 else "")


def _traits(group: list[Member]) -> Traits:
    first, meta = group[0], group[0].typed.meta
    settings = flattened({"recipe": first.recipe, "layout": first.layout, "site": first.site_settings})
    swept = next(filter(None, (swept_label(member.run) for member in group)), None)
    path = first.run.path.resolve()
    return Traits(path, meta.framework, meta.layout, meta.recipe["name"], swept, settings, bool(meta.imported))


def entries_of(members: Sequence[Member]) -> list[Entry]:
    """A run that is named twice, or copied, counts once.

    Another run of the same seed is an entry of its own, and so is a copy that was benchmarked anew.
    """
    runs: dict[tuple[str, object], dict[str, Member]] = defaultdict(dict)
    for member in members:
        identity = digest(member.typed.model_dump(include={"updates": True, "summary": {"benchmarks", "reverse_kl"}}))
        runs[member.setup, member.typed.meta.recipe["seed"]].setdefault(identity, member)
    groups: dict[tuple[str, int], list[Member]] = defaultdict(list)
    for (setup, _), repeats in runs.items():
        for repeat, member in enumerate(sorted(repeats.values(), key=lambda each: -len(each.typed.updates))):
            groups[setup, repeat].append(member)
    names = names_of([_traits(group) for group in groups.values()])
    return [Entry(_key(index), group, names[index]) for index, group in enumerate(groups.values())]
