"""From many candidates to a few plans: a formula picks those to play once, and the best of those are played in full."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from opd.frameworks.registry import adapter_for
from opd.shared.errors import BadInput
from opd.shared.run_folder import RunFolder
from opd.shared.spec.spec import Spec
from opd.tools.advisor.assumed import DRIFT_UPDATES
from opd.tools.advisor.case import Case
from opd.tools.advisor.estimating import estimate
from opd.tools.advisor.result import Estimate
from opd.tools.advisor.timeline import SEEDS
from opd.tools.campaign.checks.preflight import recipe_findings
from opd.tools.campaign.fitting import Fitting
from opd.tools.campaign.preview import preview
from opd.tools.campaign.resolve import default_folder, with_options
from opd.tools.search.placing import MOST_NODES
from opd.tools.search.precedent import IN_FLIGHT
from opd.tools.search.space import Candidate, Space, with_layout

NOISE = 0.02
"""Estimates that are nearer to each other than this are level: other seeds might swap them."""
_SCREENED, _MOST_OF_A_KIND, _MOST_REFUSALS, _FINALISTS, _MOST_PLANS = 130, 12, 6, 3, 10
_LEEWAY = 1.08  # by which one seed may miss a limit that all of them keep
_DROPPED_SHARE = 0.01
LEAST_TOKEN_SHARE = 0.75
"""Dropping late samples saves time by training on short ones. The published Miles run on H100 went about this far."""


@dataclass(frozen=True, eq=False)
class Trial:
    space: Space
    spec: Spec
    estimate: Estimate
    untried: list[str]
    token_share: float
    """The tokens that it trains on, of those that it would with no sample dropped."""

    @property
    def seconds(self) -> float:
        assert self.estimate.training_s
        return self.estimate.training_s

    @property
    def gpu_hours(self) -> float:
        """Of training. All plans have one kind of GPU, so this ranks them as cost does, with or without a price."""
        return self.seconds * self.spec.layout.total_gpus / 3600

    @property
    def gpu_hours_per_token(self) -> float:
        assert self.estimate.train_tokens
        return self.gpu_hours / self.estimate.train_tokens

    @property
    def doubt(self) -> float:
        """The factor of its range, roughly."""
        return round(self.estimate.figures["training_s"].high / self.seconds, 1)

    @property
    def drops_samples(self) -> bool:
        recipe = self.spec.recipe
        trained = recipe.updates * recipe.batch_prompts * recipe.samples_per_prompt
        return (self.estimate.dropped_samples or 0) > _DROPPED_SHARE * trained


@dataclass(frozen=True)
class Limits:
    """On the whole run, with its exports and benchmarks."""

    usd: float | None = None
    seconds: float | None = None

    def used(self, trial: Trial) -> float:
        """The share that it takes of the tighter one."""
        pairs = (trial.estimate.total_usd, self.usd), (trial.estimate.total_s, self.seconds)
        return max((amount / limit for amount, limit in pairs if amount and limit), default=0.0)


@dataclass(frozen=True)
class Goal:
    title: str
    measure: Callable[[Trial], float] = lambda trial: trial.gpu_hours
    admits: Callable[[Trial], bool] = lambda trial: True

    def best(self, trials: Iterable[Trial]) -> list[Trial]:
        return sorted(filter(self.admits, trials), key=self.measure)

    def level(self, trials: Iterable[Trial]) -> list[Trial]:
        ranked = self.best(trials)
        return [trial for trial in ranked if self.measure(trial) <= (1 + NOISE) * self.measure(ranked[0])]

    def winner(self, trials: Iterable[Trial]) -> Trial | None:
        """Of those that are level with the best, the surest."""
        return min(self.level(trials), key=lambda trial: (trial.doubt, len(trial.untried)), default=None)


def goals_for(spaces: list[Space]) -> list[Goal]:
    recipe = spaces[0].base.recipe

    def of(framework: str) -> Goal:
        return Goal(f"cheapest with {framework}", admits=lambda trial: trial.spec.framework == framework)

    goals = [Goal("cheapest")]
    if any(space.base.recipe != recipe for space in spaces):
        goals.append(Goal("cheapest with the recipe as it is", admits=lambda trial: trial.spec.recipe == recipe))
    return [
        *goals,
        Goal("cheapest that drops no samples", admits=lambda trial: not trial.drops_samples),
        Goal("cheapest inside what has run", admits=lambda trial: not trial.untried),
        Goal("cheapest for a trained token", lambda trial: trial.gpu_hours_per_token),
        Goal("cheapest on one node", admits=lambda trial: len(trial.spec.layout.nodes) == 1),
        Goal("fastest", lambda trial: trial.seconds),
        *map(of, dict.fromkeys(space.base.framework for space in spaces)),
    ]


def _token_share(case: Case, found: Estimate) -> float:
    if not (found.dropped_samples and found.train_tokens):
        return 1.0
    recipe, drifting = case.recipe, min(case.recipe.updates, DRIFT_UPDATES)
    whole = (recipe.updates - drifting) * case.batch * case.sample_tokens
    for update, (task, share) in itertools.product(range(drifting), recipe.shares.items()):
        lengths = case.lengths[task]
        sample = lengths.prompt + lengths.after(update).mean(recipe.sampling.response_tokens)
        whole += share * recipe.samples_per_prompt * sample
    return min(1.0, found.train_tokens / whole)


def accepted(spec: Spec) -> Spec:
    """As `opd plan` would take it, or else `BadInput`."""
    adapter = adapter_for(spec.framework)
    spec = adapter.with_defaults(with_options(spec, adapter))
    sizes = [f"{role}.tensor_parallel" for role in ("trainer", "policy", "teacher")]
    Fitting(spec.layout, [*sizes, "trainer.expert_parallel"], lambda text: None).to_models(spec.recipe, {})
    for finding in recipe_findings(spec, preview(spec, RunFolder(default_folder("advice").absolute()))):
        raise BadInput(finding)
    return spec


def _short_list(trials: list[Trial], goals: list[Goal]) -> dict[Trial, list[str]]:
    """A goal adds a plan only if none that is on the list already is level with its best."""
    chosen: list[Trial] = []
    for goal in goals:
        winner = goal.winner(trials)
        if winner and len(chosen) < _MOST_PLANS and not set(chosen) & set(goal.level(trials)):
            chosen.append(winner)
    titles: dict[Trial, list[str]] = {trial: [] for trial in goals[0].best(chosen)}
    cheapest = goals[0].level(chosen)
    for goal in goals:
        level = [trial for trial in goal.level(trials) if trial in titles]
        if goal is goals[0]:
            level = cheapest
        for trial in level:
            is_implied = goal is not goals[0] and goal.measure is goals[0].measure and trial in cheapest
            if not is_implied:
                titles[trial].append(goal.title if len(level) == 1 else f"level for {goal.title}")
    return titles


@dataclass
class Search:
    spaces: list[Space]
    """The first has the user's own recipe."""
    most_nodes: int
    limits: Limits
    least_token_share: float = LEAST_TOKEN_SHARE
    screened: list[Trial] = field(default_factory=list)
    refusals: dict[str, str] = field(default_factory=dict)
    """The first of each framework."""
    nearest_miss: Trial | None = None

    def _played(self, space: Space, spec: Spec, seeds: int = 1) -> Trial:
        case, found = space.case(spec), estimate(spec, space.calibration, seeds=seeds)
        return Trial(space, spec, found, space.precedent.untried(case), _token_share(case, found))

    def keeping(self, trials: list[Trial]) -> list[Trial]:
        return [trial for trial in trials if trial.token_share >= self.least_token_share]

    def _screen(self, space: Space, ways: list[Spec]) -> bool:
        """Plays the first way that the adapter accepts, if any."""
        for way in ways:
            if any(trial.space is space and trial.spec.layout == way.layout for trial in self.screened):
                return True
            try:
                accepted(way)
            except BadInput as error:
                self.refusals.setdefault(way.framework, " ".join(str(error).splitlines()))
                continue
            trial = self._played(space, way)
            if all(need.verdict == "fits" for need in trial.estimate.memory.values()):
                self.screened.append(trial)
                return True
        return False

    def _kinds(self) -> Iterator[tuple[Space, list[Candidate]]]:
        """The formula is trusted only to rank layouts of one kind: framework, nodes, colocation, tried or not."""
        for space in self.spaces:
            kinds = defaultdict(list)
            for each in space.candidates(self.most_nodes):
                layout = each.ways[0].layout
                kinds[len(layout.nodes), layout.colocate, each.untried in ([], [IN_FLIGHT])].append(each)
            for kind in kinds.values():
                yield space, sorted(kind, key=lambda each: each.update_s)

    def _screen_kinds(self) -> None:
        kinds = list(self._kinds())
        share = min(_MOST_OF_A_KIND, math.ceil(_SCREENED / max(1, len(kinds))))
        for space, candidates in kinds:
            outcomes: list[bool] = []
            for each in candidates:
                if outcomes.count(True) == share or outcomes.count(False) == _MOST_REFUSALS:
                    break
                ways = each.ways
                if each.untried == [IN_FLIGHT] and "in_flight" not in space.pinned:
                    tried = max(run.in_flight for run in space.precedent.on_this_gpu)
                    ways = [with_layout(way, in_flight=tried) for way in ways]
                outcomes.append(self._screen(space, ways))

    def _leaders(self, trials: list[Trial], goals: list[Goal], count: int) -> list[Trial]:
        near = [trial for trial in trials if self.limits.used(trial) <= _LEEWAY]
        within = [trial for trial in near if self.limits.used(trial) <= 1 / _LEEWAY]
        leaders = [trial for goal in goals for trial in goal.best(near)[:count] + goal.best(within)[:1]]
        if not within:
            leaders += sorted(trials, key=self.limits.used)[:count]
        return list(dict.fromkeys(leaders))

    def plans(self) -> dict[Trial, list[str]]:
        """Cheapest first, each with the goals that it meets best."""
        goals = goals_for(self.spaces)
        self._screen_kinds()
        for trial in self._leaders(self.screened, goals, _FINALISTS - 1):
            for count in trial.space.in_flight():
                self._screen(trial.space, [with_layout(trial.spec, in_flight=count)])
        finalists = self._leaders(self.keeping(self.screened), goals, _FINALISTS)
        played = self.keeping([self._played(trial.space, trial.spec, SEEDS) for trial in finalists])
        within = [trial for trial in played if self.limits.used(trial) <= 1]
        if not within:
            self.nearest_miss = min(played, key=self.limits.used, default=None)
        return _short_list(within, goals)

    def on_more_nodes(self) -> Trial | None:
        """A layout on the fewest nodes that have one, when those allowed have none."""
        wider = Search(self.spaces, min(MOST_NODES, 4 * self.most_nodes), Limits())
        kinds = sorted(wider._kinds(), key=lambda kind: len(kind[1][0].ways[0].layout.nodes))
        for space, candidates in kinds:
            is_new = len(candidates[0].ways[0].layout.nodes) > self.most_nodes
            if is_new and wider._screen(space, candidates[0].ways):
                return wider.screened[0]
        return None
