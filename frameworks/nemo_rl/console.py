"""NeMo-RL's console, which has little but timers, as rows under the keys of its metrics."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from opd.frameworks.common.logs import lines_with, number
from opd.shared.errors import BadInput
from opd.shared.records import Metrics

TIMER = "timing/train/"
STEP = f"{TIMER}total_step_time"
_SAMPLES = "train/global_valid_seqs"
_FILTERED = "Filtered Reward"
"""Dynamic sampling prints it. An update then takes several batches, and trains on a part of them."""
_NEEDLES = ("= Step ", "= Epoch ", "Generating", "• ", "Avg ", "Total step time", "%)")
_BANNER = re.compile(r"=+ (Step|Epoch) (\d{1,9})/(\d{1,9}) =+")
_BATCH = re.compile(r"Generating responses for batch of size (\d{1,9})\.\.\.")
_AVERAGE = re.compile(r"Avg (Reward|Filtered Reward|Trajectory Age): (\S+)(?: steps)?$")
_TIMER = re.compile(r"(?:^| )(Total step time|[\w/]+): (\S+)s(?: \(\S+%\))?$")


@dataclass
class _Block:
    epoch: int
    step: int
    """Within its epoch."""
    of: int
    row: Metrics


def _first_epoch(lines: list[str]) -> int:
    """Of the steps above the first epoch's banner, in a log that lacks its start."""
    banners = (int(found[2]) for line in lines if (found := _BANNER.search(line)) and found[1] == "Epoch")
    return max(next(banners, 1) - 1, 1)


def _blocks(path: Path) -> list[_Block]:
    """Old versions print no banner, and their blocks are counted from 1."""
    lines = lines_with(path, *_NEEDLES, unended=True)
    names_epochs = any("= Epoch " in line for line in lines)
    blocks: list[_Block] = []
    epoch, opened, last = _first_epoch(lines), None, _Block(1, 0, 0, {})
    before: Metrics = {}  # what is printed above the update's timers
    for line in lines:
        if (banner := _BANNER.search(line)) and banner[1] == "Epoch":
            epoch = int(banner[2])
        elif banner:
            step, of = int(banner[2]), int(banner[3])
            has_epochs = f"{TIMER}generation" in last.row  # the asynchronous loop has none
            if not names_epochs and has_epochs and step == 1 and last.step == of:
                epoch = last.epoch + 1
            opened, before = _Block(epoch, step, of, {}), {}
        elif batch := _BATCH.search(line):
            before[_SAMPLES] = int(batch[1])
        elif average := _AVERAGE.search(line):
            before[average[1]] = number(average[2])
        elif not (timer := _TIMER.search(line)):
            continue
        elif timer[1] != "Total step time":
            (opened or last).row.setdefault(TIMER + timer[1], number(timer[2]))
        elif opened or last.row.get(STEP) != number(timer[2]):  # else the line is repeated
            last = opened or _Block(epoch, last.step + 1, last.of, {})
            last.row = {**before, STEP: number(timer[2])}
            blocks.append(last)
            opened, before = None, {}
    if len(blocks) > 1 and not blocks[0].of and blocks[1].of:  # the log begins below the first block's banner
        first, second = blocks[:2]
        first.step, first.of = second.step - 1 or second.of, second.of
    return blocks


def rows(files: Iterable[Path]) -> dict[int, Metrics]:
    """By update. The banner counts steps within an epoch. Of a step that was done again, the later counts."""
    latest = {(block.epoch, block.step): block for path in files for block in _blocks(path)}
    found: dict[int, Metrics] = {}
    ends = {0: 0}
    for (epoch, step), block in sorted(latest.items()):
        before = (epoch - 1) * block.of
        if _FILTERED in block.row:
            if epoch - 1 not in ends:
                raise BadInput(
                    f"With dynamic sampling, the updates of epoch {epoch} cannot be numbered without the epoch before "
                    "it. Give the earlier logs too, or the TensorBoard events."
                )
            before, block.row[_SAMPLES] = ends[epoch - 1], None
        found[before + step], ends[epoch] = block.row, before + step
    return found
