"""A run played under several seeds, and what that adds up to."""

from dataclasses import dataclass
from statistics import fmean, median

from opd.tools.advisor.case import Case
from opd.tools.advisor.events import Played, World
from opd.tools.advisor.result import Activity, Stretch
from opd.tools.advisor.rules import RULES
from opd.tools.advisor.speeds import Speeds

SEEDS = 8
_WARM_UP, _SHOWN_UPDATES = 2, 5


def _whole_run(world: World) -> list[tuple[Played, float]]:
    """Each played update, with how many it stands for: those past the warm-up stand for the ones not played too."""
    weight = 1 + (world.case.recipe.updates - world.updates) / max(1, world.updates - _WARM_UP)
    return [(update, weight if number >= _WARM_UP else 1) for number, update in enumerate(world.played)]


@dataclass(frozen=True)
class Timeline:
    worlds: list[World]

    @property
    def median_update_s(self) -> float:
        return fmean(median(update.step_s for update in world.played[1:] or world.played) for world in self.worlds)

    def _updates(self) -> list[tuple[Played, float]]:
        return [(update, weight / len(self.worlds)) for world in self.worlds for update, weight in _whole_run(world)]

    @property
    def updates_s(self) -> float:
        return sum(update.step_s * weight for update, weight in self._updates())

    @property
    def tokens(self) -> float:
        return sum(update.tokens * weight for update, weight in self._updates())

    @property
    def dropped(self) -> float:
        return sum(update.dropped * weight for update, weight in self._updates())

    def share(self, activity: Activity) -> float:
        """Of the updates' time."""
        return sum(update.seconds.get(activity, 0) * weight for update, weight in self._updates()) / self.updates_s

    @property
    def decoding_share(self) -> float:
        return fmean(sum(end - start for start, end in world.decoded) / world.now for world in self.worlds)

    @property
    def busiest_teacher(self) -> tuple[str, float]:
        """Its task, and the share of the time for which it scores."""
        shares = {task: fmean(each.scored_s[task] / each.now for each in self.worlds) for task in self.worlds[0].shares}
        return max(shares.items(), key=lambda item: item[1])

    def stretches(self) -> list[Stretch]:
        world = self.worlds[0]
        until = [end for activity, _, end in world.stretches if activity == "train"][:_SHOWN_UPDATES][-1]
        found = [
            Stretch(role="trainer", activity=what, start_s=start, end_s=end) for what, start, end in world.stretches
        ]
        found += [Stretch(role="policy", activity="decode", start_s=start, end_s=end) for start, end in world.decoded]
        return [each.model_copy(update={"end_s": min(each.end_s, until)}) for each in found if each.start_s < until]


def play(case: Case, speeds: Speeds, seeds: int = SEEDS) -> Timeline:
    worlds = [World(case, speeds, seed) for seed in range(seeds)]
    for world in worlds:
        RULES[case.workings.rule](world)
    return Timeline(worlds)


def training_s(case: Case, speeds: Speeds, timeline: Timeline) -> float:
    """The sum of the updates' windows, which the last save is not in."""
    return speeds.startup_s + timeline.updates_s + (len(case.recipe.checkpoints) - 1) * speeds.save_s
