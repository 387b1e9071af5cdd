"""`opd export`: the case study's columns and the benchmarks, as points for a tracker."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from time import sleep, time

from opd.shared.errors import BadInput
from opd.shared.files import digest, user_path
from opd.shared.run_folder import RunFolder
from opd.tools.after.listing import standing
from opd.tools.after.redacting import Redactor
from opd.tools.after.trackers import Point, TensorBoard, Tracker, Wandb
from opd.tools.analysis.case_study import analyse, flat_table
from opd.tools.analysis.divergence import kl_curve
from opd.tools.analysis.schema import CaseStudy
from opd.tools.analysis.scores import curve
from opd.tools.campaign import run_sets

POLL_S = 10.0
_NOT_FIGURES = ("update", "attempt", "ended_at")


@dataclass(frozen=True)
class Exported:
    name: str
    updates: int
    columns: list[str]
    tensorboard: str | None
    """The folder."""
    wandb: str | None
    """The run's address, or its folder when W&B is offline."""


def _points(study: CaseStudy, began: float, until: float | None) -> Iterator[Point]:
    """What is unknown has no point. Updates that ended after `until` wait for the scrape that closes their window."""
    ended = {row.update: row.ended_at or began for row in study.updates}
    for row in flat_table(study.updates).to_dict("records"):
        if until is None or ended[row["update"]] <= until:
            values = {str(name): each for name, each in row.items() if each is not None and name not in _NOT_FIGURES}
            yield Point(f"{row['attempt']}/{row['update']}", row["update"], values, ended[row["update"]])
    scores, kls = study.summary.benchmarks, study.summary.reverse_kl
    tasks = sorted({task for each in scores.values() for task in each})
    figures = [(f"score.{task}", update, score) for task in tasks for update, score, _ in curve(scores, task)]
    figures += [(f"held_out_kl.{task}", update, each.mean) for task in kls for update, each in kl_curve(kls, task)]
    for name, update, value in figures:
        yield Point(f"{name}/{update}={value}", update, {name: value}, ended.get(update, began))


class _Export:
    def __init__(self, run: RunFolder, tensorboard: Path | None, wandb: bool) -> None:
        self.run, self.spec, first = run, run.read_spec(), run.attempts()[0].start
        self.began, identity = first.started_at, digest([first.marker, first.started_at])[:12]
        config = {"framework": self.spec.framework, "layout": self.spec.layout.name}
        recipe = Redactor().data(self.spec.recipe.model_dump(mode="json"))
        self.trackers: dict[str, Tracker] = {}
        if tensorboard:
            self.trackers["tensorboard"] = TensorBoard(tensorboard, identity)
        if wandb:
            self.trackers["wandb"] = Wandb(run.path, identity, config | {"recipe": recipe})
        self._sent_for: object = None

    def send(self, update: int | None, is_live: bool) -> Exported:
        """The case study is made again only when there is news."""
        news = (update, is_live, sorted(self.run.benchmarks.glob("*/summary.json")))
        if news != self._sent_for:
            study = analyse(self.run)
            until = time() - 2 * self.spec.site.scrape_interval_s if is_live else None
            points = list(_points(study, self.began, until))
            for tracker in self.trackers.values():
                tracker.send(points)
            updates = sum(until is None or (row.ended_at or 0) <= until for row in study.updates)
            self._sent_for = news if updates == len(study.updates) else None
            columns = sorted({name for point in points for name in point.values})
            places = (self.trackers[name].where if name in self.trackers else None for name in ("tensorboard", "wandb"))
            self._result = Exported(self.run.path.name, updates, columns, *places)
        return self._result


def export(
    run: str | Path, *, tensorboard: str | Path | None = None, wandb: bool = False, follow: bool = False
) -> list[Exported]:
    """Of one run, or of each member of a set. With `follow`, until none of them has work under way."""
    if tensorboard is None and not wandb:
        raise BadInput("Say where to: give --tensorboard DIR, --wandb, or both.")
    root, board = user_path(Path(run)), None if tensorboard is None else user_path(Path(tensorboard))
    exports: dict[RunFolder, _Export] = {}
    was_live = False
    with contextlib.ExitStack() as stack:
        while True:
            runs, found = run_sets.runs_in(root), []
            states = standing(runs, root)
            for each, now in zip(runs, states, strict=True):
                if each not in exports and each.attempts():
                    exports[each] = _Export(each, board and board / each.path.relative_to(root), wandb)
                    for tracker in exports[each].trackers.values():
                        stack.callback(tracker.close)
                if each in exports:
                    found.append(exports[each].send(now.update, now.is_live))
            is_live = any(now.is_live or (was_live and now.state == "unknown") for now in states)
            if not (follow and (is_live or was_live)):  # between two members or two jobs, nothing is live
                break
            was_live = is_live
            sleep(POLL_S)
    if not found:
        raise BadInput(f"Nothing has run in {root} yet, so there is nothing to export.")
    return found
