"""The runs that one command stands for: frameworks x swept values x seeds, each with its folder."""

import functools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from opd.shared.errors import BadInput
from opd.shared.files import digest, user_path
from opd.shared.run_folder import RunFolder
from opd.shared.sets import RunSet
from opd.shared.spec.spec import Spec
from opd.tools.campaign import resolve, run_sets, total_budget
from opd.tools.campaign.order import Order
from opd.tools.campaign.sweeping import Choice, Point, axes_of, grid, label_of
from opd.tools.report.terminal import say

MOST_SEEDS = 100
MOST_SWEPT_RUNS = 100
_LONGEST_NAME = 120


@dataclass
class Lineup:
    members: list[tuple[Spec, RunFolder]]
    orders: dict[RunFolder, Order] = field(default_factory=dict)
    """What each would be asked for by, on its own."""
    run_set: RunSet | None = None
    """None for one run that has its folder to itself."""

    @property
    def folder(self) -> Path:
        path = self.members[0][1].path
        return path.parent if self.run_set else path

    @property
    def total_budget_usd(self) -> float | None:
        return self.run_set.total_budget_usd if self.run_set else None


class _Sweep:
    def __init__(self, order: Order, axes: list[list[Choice]], is_placed: bool) -> None:
        self.order, self.axes, self.is_placed = order, axes, is_placed
        self.run_set = RunSet(swept=[axis[0].key for axis in axes])

    def _folder(self, spec: Spec) -> Path:
        frameworks = "+".join(resolve.framework_names(self.order.frameworks))
        keys = sorted(axis[0].short_key for axis in self.axes)
        name = resolve.default_folder("set", frameworks, spec.layout.name, spec.recipe.name, *keys)
        return user_path(self.order.out or name)

    def _path(self, point: Point, spec: Spec) -> Path:
        """A member keeps its folder however its values are spelt."""
        folder, values = self._folder(spec), {each.key: each.value_in(spec) for each in point}
        earlier = RunSet.of(folder).values if self.is_placed else {}
        first, last = f"{spec.framework}-", f"-seed{spec.recipe.seed}"
        for name in (name for name in earlier if earlier[name] == values):
            if name.startswith(first) and name.endswith(last) and name not in self.run_set.values:
                return folder / name
        words = re.sub(r"[^\w.+-]+", "-", "-".join(each.word for each in point))[:_LONGEST_NAME]
        if f"{first}{words}{last}".lower() in (name.lower() for name in earlier | self.run_set.values):
            words += f"-{digest([label_of(point), values])[:6]}"
        return folder / f"{first}{words}{last}"

    def _specs(self) -> list[tuple[Point, Order, Spec]]:
        found: list[tuple[Point, Order, Spec]] = []
        said, notes = set[str](), dict[str, None]()
        for point in grid(self.axes):
            order = self.order.with_settings([each.setting for each in point])
            try:
                specs = order.specs(functools.partial(self._path, point), said)
            except BadInput as error:
                text = str(error)
                for each in point:
                    text = text.replace(f"--set {each.setting.partition('=')[0]}:", "--sweep:")
                raise BadInput(f"With {label_of(point)}: {text}") from None
            for spec in specs:
                if same := next((other for other, _, earlier in found if earlier == spec), None):
                    notes[f"{label_of(point)} is the same run as {label_of(same)}, so it is made once."] = None
                else:
                    found.append((point, order, spec))
        for note in notes:
            say(note)
        if len({spec.layout.place for *_, spec in found}) > 1:
            raise BadInput("--sweep: the members of a set run in one place. Give each place a command of its own.")
        return found

    def lineup(self, seeds: int) -> Lineup:
        count = math.prod(map(len, self.axes)) * seeds * len(resolve.framework_names(self.order.frameworks))
        if count > MOST_SWEPT_RUNS:
            raise BadInput(
                f"--sweep: that is {count:,} runs, with seeds and frameworks, and the limit is {MOST_SWEPT_RUNS}. "
                "Give fewer values or seeds."
            )
        found, lineup = self._specs(), Lineup([], {}, self.run_set)
        if self.is_placed:
            run_sets.check_folder(self._folder(found[0][2]))
        for offset in range(seeds):
            for point, order, first in found:
                spec = resolve.with_seed(first, first.recipe.seed + offset)
                run = RunFolder(self._path(point, spec))
                if self.is_placed:
                    spec, run = resolve.member_in(spec, run.path)
                lineup.members.append((spec, run))
                lineup.orders[run] = order
                self.run_set.values[run.path.name] = {each.key: each.value_in(spec) for each in point}
                self.run_set.labels[run.path.name] = label_of(point)
        return lineup


def _plain(order: Order, seeds: int, is_placed: bool) -> Lineup:
    specs = order.specs()
    members = resolve.members_of(specs, seeds, order.out) if is_placed else resolve.seeded(specs, seeds, Path())
    return Lineup(members, {run: order for _, run in members}, RunSet() if len(members) > 1 else None)


def _check_same_keys(folder: Path, earlier: RunSet, now: RunSet) -> None:
    if earlier.members and set(earlier.swept) != set(now.swept):
        swept = " and ".join(key.removeprefix("recipe.") for key in earlier.swept) or "no key"
        raise BadInput(f"{folder} is a set that sweeps {swept}. Sweep the same, or choose another --out.")


def lineup_of(
    order: Order, sweep: Sequence[str], seeds: int, total: float | str | None, *, is_placed: bool = True
) -> Lineup:
    """Without `is_placed` the folders are only names, and what they hold is not looked at."""
    if not 1 <= seeds <= MOST_SEEDS:
        raise BadInput(f"seeds is how many seeds to run, from 1 to {MOST_SEEDS}.")
    total_usd, axes = total_budget.amount(total), axes_of(sweep, order.settings)
    lineup = _Sweep(order, axes, is_placed).lineup(seeds) if axes else _plain(order, seeds, is_placed)
    if lineup.run_set:
        earlier = RunSet.of(lineup.folder) if is_placed else RunSet()
        _check_same_keys(lineup.folder, earlier, lineup.run_set)
        total_usd = lineup.run_set.total_budget_usd = total_usd or earlier.total_budget_usd
    if total_usd:
        lineup.members = [(total_budget.under(spec, total_usd), run) for spec, run in lineup.members]
    return lineup
