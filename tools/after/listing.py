"""`opd list`: the figures of `opd status` and the final scores, for many runs at once. Nothing is written."""

import contextlib
import os
import re
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from opd.frameworks.registry import adapter_for
from opd.shared.errors import BadInput, OpdError
from opd.shared.files import read_json, user_path
from opd.shared.run_folder import RunFolder, checkpoint_name
from opd.shared.spec.spec import Spec
from opd.shared.summaries import average
from opd.tools.analysis import imported
from opd.tools.analysis.history import History
from opd.tools.analysis.partial_reads import UNREADABLE, Missing, as_we_wrote_it
from opd.tools.analysis.scores import update_of
from opd.tools.analysis.spending import spending
from opd.tools.campaign import record
from opd.tools.campaign.chain import Chain
from opd.tools.campaign.executors import executor_for, executor_of

_SQUEUE_S = 20
_Queue = dict[str, str] | None
"""The state of each job that has not ended. None where Slurm cannot be asked."""


@dataclass(frozen=True)
class Listed:
    name: str
    """Its path from the folder that was listed."""
    path: Path
    state: str
    """As `opd status` gives it, or `imported`, `damaged`, or `unknown` while Slurm cannot be asked."""
    framework: str | None = None
    update: int | None = None
    updates: int | None = None
    scored_update: int | None = None
    """The last student that has a whole benchmark. `scores` and `reverse_kl` are its own, by task."""
    scores: dict[str, float] = field(default_factory=dict)
    reverse_kl: dict[str, float] = field(default_factory=dict)
    cost_usd: float | None = None
    size_bytes: int | None = None
    note: str = ""

    @property
    def is_live(self) -> bool:
        return self.state in ("queued", "running")


def size_on_disk(folder: str | Path, seen: set[int] | None = None) -> int:
    """As `du` counts: links are not followed, and a file with several names counts once."""
    total, seen = 0, set() if seen is None else seen
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            try:
                found = entry.stat(follow_symlinks=False)
            except OSError:  # a live run has just renamed it
                continue
            if found.st_ino not in seen:
                seen.add(found.st_ino)
                total += found.st_blocks * 512
            if entry.is_dir(follow_symlinks=False):
                total += size_on_disk(entry.path, seen)
    return total


def _folders(folder: Path, seen: set[str]) -> Iterator[Path]:
    """A link is followed only to a run or a set."""
    try:
        with os.scandir(folder) as listing:
            entries = {each.name: each for each in listing if not each.name.startswith(".")}
    except OSError:
        return
    is_run = "spec.json" in entries or {"record.json", "data"} <= entries.keys()
    if (real := os.path.realpath(folder)) in seen or (
        seen and folder.is_symlink() and not is_run and "set.json" not in entries
    ):
        return
    seen.add(real)
    if is_run:
        yield folder
        return
    for name in sorted(entries, key=lambda name: (entries[name].is_symlink(), name)):
        yield from _folders(folder / name, seen)


def _chain_under_way(run: RunFolder) -> Chain | None:
    chain = Chain.of(run)
    return chain if chain.state == "running" and chain.jobs else None


def _queue(runs: Sequence[RunFolder]) -> _Queue:
    """One question for all the runs, and no second try: a listing does not wait for a controller."""
    ids: list[str] = []
    for run in runs:
        with contextlib.suppress(*UNREADABLE):
            ids += chain.live_ids if (chain := _chain_under_way(run)) else ()
    if not ids:
        return {}
    env = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    argv = ["squeue", "--noheader", f"--jobs={','.join(ids)}", "--format=%i|%T"]
    try:
        done = subprocess.run(argv, env=env, capture_output=True, text=True, timeout=_SQUEUE_S, check=False)
    except (OSError, subprocess.TimeoutExpired):
        return None
    if done.returncode and "Invalid job id" not in done.stderr:
        return None
    return dict(
        re.findall(r"^(\S+)\|(PENDING|RUNNING|COMPLETING|CONFIGURING|SUSPENDED|REQUEUE\w*)$", done.stdout, re.M)
    )


def _state(run: RunFolder, spec: Spec, queue: _Queue) -> tuple[str, str]:
    if not (chain := _chain_under_way(run)):
        state, _, note = executor_of(run, spec).state(run, spec)
        return state, note
    if queue and queue.get(chain.jobs[-1].id) == "PENDING":
        return "queued", ""
    if (queue and queue.keys() & set(chain.live_ids)) or Chain.of(run) != chain:
        return "running", ""
    if record.is_finished(run):
        return "done", ""
    return ("unknown", "It has jobs, and squeue does not answer here.") if queue is None else ("stopped", "")


def _progress(run: RunFolder, spec: Spec) -> int:
    done = 0
    for attempt in run.attempts("train")[-1:]:
        updates = adapter_for(spec.framework).updates(attempt.path)
        done = updates[-1].update if updates else attempt.start.resumed_after
    return max(done, record.trained(spec, run))


def _with_scores(listed: Listed, run: RunFolder) -> Listed:
    students = {update_of(path.name) or 0 for path in run.benchmarks.glob("update-*")} - {0}
    for update in sorted(students, reverse=True):
        with contextlib.suppress(*UNREADABLE), as_we_wrote_it():
            summary = read_json(run.benchmarks / checkpoint_name(update) / "summary.json")
            whole = {task: each for task, each in summary["tasks"].items() if each.get("complete", True)}
            scores = {task: float(value) for task, each in whole.items() if (value := average(each)[1]) is not None}
            kls = {
                task: float(each["mean"]) for task, each in summary.get("reverse_kl", {}).items() if each["complete"]
            }
            if scores or kls:
                return replace(listed, scored_update=update, scores=scores, reverse_kl=kls)
    return listed


def _of_import(run: RunFolder, name: str, spec: Spec) -> Listed | None:
    missing, last = Missing(run.path), spec.recipe.updates
    history = History(run, spec.framework, missing)
    if not (source := history.source):
        return None
    students = {last if model == "final" else update_of(model) or 0: each for model, each in source.scores.items()}
    scored = max(students, default=0) or None
    update = max((span.update.update for stretch in history.stretches for span in stretch.spans), default=0)
    cost = spending(run.path, spec, history.stretches, missing)[0].usd
    scores = students[scored] if scored else {}
    return Listed(name, run.path, "imported", source.framework, update, last, scored, scores, cost_usd=cost)


def _listed(run: RunFolder, name: str, queue: _Queue) -> Listed:
    spec = run.read_spec()
    if any((run.path / "attempts").glob(f"*-{imported.STAGE}")) and (found := _of_import(run, name, spec)):
        return found
    state, note = _state(run, spec, queue)
    update = spec.recipe.updates if state == "done" else _progress(run, spec)
    cost = executor_for(spec.layout).spend(run, spec, is_running=state == "running")
    return Listed(name, run.path, state, spec.framework, update, spec.recipe.updates, cost_usd=cost, note=note)


def standing(runs: Sequence[RunFolder], root: Path) -> list[Listed]:
    """Without scores and sizes."""
    queue, found = _queue(runs), []
    for run in runs:
        name = run.path.name if run.path == root else str(run.path.relative_to(root))
        try:
            found.append(_listed(run, name, queue))
        except (OpdError, *UNREADABLE) as error:
            found.append(Listed(name, run.path, "damaged", note=str(error)))
    return found


def list_runs(folder: str | Path | None = None) -> list[Listed]:
    """Every run under a folder, by default `runs`, or the working folder where there is no `runs`."""
    usual = Path("runs") if Path("runs").is_dir() else Path()
    root = user_path(usual if folder is None else Path(folder))
    if not root.is_dir():
        raise BadInput(f"{root} is not a folder. Give the one that holds your runs.")
    found = standing([RunFolder(path) for path in _folders(root, set())], root)
    return [replace(_with_scores(each, RunFolder(each.path)), size_bytes=size_on_disk(each.path)) for each in found]
