"""Which problems each update trains on."""

import random
from collections.abc import Mapping, Sequence

from opd.shared.files import stable_seed
from opd.shared.tasks.problems import Problem


class Batches:
    """Equal shares of every task, each task shuffled anew for each pass.

    A batch depends on its update's number alone, so a resumed run needs no saved position.
    """

    def __init__(self, problems: Mapping[str, Sequence[Problem]], prompts: int, seed: int) -> None:
        self.problems, self.share, self.seed = problems, prompts // len(problems), seed
        self._orders: dict[str, tuple[int, list[Problem]]] = {}

    def _at(self, task: str, position: int) -> Problem:
        epoch, index = divmod(position, len(self.problems[task]))
        if task not in self._orders or self._orders[task][0] != epoch:
            order = list(self.problems[task])
            random.Random(stable_seed(self.seed, task, epoch)).shuffle(order)
            self._orders[task] = (epoch, order)
        return self._orders[task][1][index]

    def for_update(self, update: int) -> list[Problem]:
        positions = range((update - 1) * self.share, update * self.share)
        return [self._at(task, position) for task in self.problems for position in positions]
