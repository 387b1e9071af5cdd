"""Which problems each update trains on."""

import random
from array import array
from collections.abc import Mapping, Sequence

from opd.shared.files import stable_seed
from opd.shared.tasks.problems import Problem


class Batches:
    """The same shares of the tasks in every batch, equal unless given. Each task is shuffled anew for each pass.

    A batch depends on its update's number alone, so a resumed run needs no saved position.
    """

    def __init__(
        self,
        problems: Mapping[str, Sequence[Problem]],
        prompts: int,
        seed: int,
        shares: Mapping[str, int] | None = None,
    ) -> None:
        self.problems, self.share, self.seed = problems, prompts // len(problems), seed
        self.shares = dict(shares or dict.fromkeys(problems, self.share))
        self._orders: dict[str, tuple[int, Sequence[int]]] = {}

    def _at(self, task: str, position: int) -> Problem:
        epoch, index = divmod(position, len(self.problems[task]))
        if task not in self._orders or self._orders[task][0] != epoch:
            order = array("I", range(len(self.problems[task])))
            random.Random(stable_seed(self.seed, task, epoch)).shuffle(order)
            self._orders[task] = (epoch, order)
        return self.problems[task][self._orders[task][1][index]]

    def for_update(self, update: int) -> list[Problem]:
        return [
            self._at(task, position)
            for task, share in self.shares.items()
            for position in range((update - 1) * share, update * share)
        ]
