"""`opd clean`: what a finished run needs no more. No link is followed out of the run, or deleted through."""

import contextlib
import os
import re
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from opd.frameworks.nemo_rl import places as nemo_rl
from opd.frameworks.prime_rl import places as prime_rl
from opd.frameworks.slime_family.checkpoints import Checkpoints as Megatron
from opd.shared.errors import BadInput
from opd.shared.files import user_path
from opd.shared.run_folder import RunFolder
from opd.shared.run_models import Models
from opd.shared.runtime.lock import locked
from opd.shared.stored import Record
from opd.shared.weights import tensors_in
from opd.tools.after.listing import standing
from opd.tools.analysis.case_study import analyse
from opd.tools.analysis.entries import Member, entries_of
from opd.tools.analysis.outcome import outcome_of
from opd.tools.analysis.partial_reads import UNREADABLE
from opd.tools.campaign import record, run_sets

_TENSORS = re.compile(r".*\.(safetensors|pt|pth|bin|distcp|ckpt)")
_OPTIMIZER = re.compile(r"optim.*\.(safetensors|pt|pth|bin)")


@dataclass(frozen=True)
class Cleaned:
    path: Path
    frees: dict[str, int] = field(default_factory=dict)
    """Bytes, by the folder or file of the run that they are in."""
    kept: Path | None = None
    """The final weights."""
    elsewhere: list[str] = field(default_factory=list)
    """Links to checkpoints outside the run, which are left alone."""
    refused: str | None = None
    """Why a member of a set is left as it is. For a single run, that raises."""
    deleted: bool = False
    better: Path | None = None
    """Earlier weights that stay too, since the run's report says to take them."""


def _files(path: Path) -> Iterator[Path]:
    """A link counts as a file, whatever it leads to."""
    if path.is_dir() and not path.is_symlink():
        for each in sorted(path.iterdir()):
            yield from _files(each)
    elif os.path.lexists(path):
        yield path


def _reached(path: Path, seen: set[Path]) -> None:
    """Add the real place of all that is read through `path`."""
    if (real := Path(os.path.realpath(path))) not in seen and not _OPTIMIZER.fullmatch(path.name):
        seen.add(real)
        for each in real.iterdir() if real.is_dir() else ():
            _reached(each, seen)


def _stores(run: RunFolder) -> list[Path]:
    """The folders that hold nothing but saved states and converted models."""
    megatron = Megatron(run).training.parent
    return [run.checkpoints, megatron, prime_rl.state_folder(run), nemo_rl.checkpoints(run), nemo_rl.converted(run)]


def _is_within(path: Path, run: RunFolder) -> bool:
    """Whether no link lies on the way from the run to it."""
    return Path(os.path.realpath(path)) == path and path.is_relative_to(run.path)


def _better(run: RunFolder) -> Path | None:
    """An earlier checkpoint that is clearly better than the last."""
    last = run.read_spec().recipe.updates
    if any(update < last for update in run.exported_updates()):
        with contextlib.suppress(*UNREADABLE):
            taken = outcome_of(entries_of([Member(run, analyse(run))])[0]).checkpoint
            if taken and taken.path and taken.update < last:
                return run.checkpoint(taken.update)
    return None


def _unneeded(run: RunFolder, kept: list[Path]) -> list[Path]:
    needed: set[Path] = set()
    for path in (*kept, *(run.path / entry["path"] for entry in Models(run).entries().values())):
        _reached(path, needed)
    on_the_way = needed | {parent for path in needed for parent in path.parents}
    found = [file for store in _stores(run) if _is_within(store, run) for file in _files(store)]
    found += [file for file in _files(run.path / "attempts") if _TENSORS.fullmatch(file.name)]
    return [file for file in found if Path(os.path.realpath(file)) not in on_the_way and not _leads_out(file, run)]


def _leads_out(path: Path, run: RunFolder) -> bool:
    """Such a link frees nothing, and may be all that says where those files are."""
    return os.path.exists(path) and not Path(os.path.realpath(path)).is_relative_to(run.path)  # noqa: PTH110


def _frees(run: RunFolder, files: list[Path], kept: list[Path]) -> dict[str, int]:
    """A file that has another name which stays frees nothing."""
    stats, sizes = {file: file.lstat() for file in files}, Counter[str]()
    names = Counter(each.st_ino for each in stats.values())
    for file, found in stats.items():
        inner = file.relative_to(run.path)
        place = str(inner) if any(map(file.is_relative_to, kept)) else "/".join(inner.parts[:2])
        place += " (tensors only)" if inner.parts[0] == "attempts" else ""
        sizes[place] += found.st_size if names.pop(found.st_ino, 0) == found.st_nlink else 0
    return dict(sizes)


def _require_finished(run: RunFolder) -> None:
    (now,) = standing([run], run.path)
    if now.state == "damaged":
        raise BadInput(now.note)
    if now.is_live or now.state in ("waiting", "unknown"):
        how = "may have jobs, and squeue does not answer here" if now.state == "unknown" else f"is {now.state}"
        raise BadInput(f"{run.path} {how}, and needs its checkpoints. Clean it once it has finished.")
    if now.state != "imported":
        _require_no_work(run)


def _require_no_work(run: RunFolder) -> None:
    if not record.needs_only_report(run):
        raise BadInput(
            f"{run.path} has work left, which needs its checkpoints. The same `opd run` finishes it. "
            "If you want nothing of it, delete the folder."
        )


def _plan(run: RunFolder, better: Path | None) -> tuple[Cleaned, list[Path]]:
    final = run.checkpoint(run.read_spec().recipe.updates)
    kept = [final, better] if better else [final]
    files = _unneeded(run, kept)
    if files and not tensors_in(final):
        raise BadInput(f"{final} holds no weights, so the other checkpoints are all that is left. Put it back first.")
    saved = (file for store in _stores(run) for file in (_files(store) if _is_within(store, run) else [store]))
    elsewhere = [str(file.relative_to(run.path)) for file in saved if _leads_out(file, run)]
    frees = _frees(run, files, kept)
    return Cleaned(run.path, frees, final if final.exists() else None, elsewhere, better=better), files


def _delete(run: RunFolder, agreed: list[Path], better: Path | None) -> None:
    """The record comes first, so that a clean-up that is cut short leaves the run finished."""
    with locked(run.path, wait_s=0):
        _require_no_work(run)
        files = sorted(set(_plan(run, better)[1]) & set(agreed))
        record.keep(run)
        if any(not file.is_relative_to(run.path / "attempts") for file in files):
            Record.of(run.path).model_copy(update={"cleaned_at": time.time()}).save(run.path)
        for file in files:
            file.unlink(missing_ok=True)
        for store in (each for each in _stores(run) if _is_within(each, run)):
            for folder, _, _ in os.walk(store, topdown=False):
                with contextlib.suppress(OSError):  # it is not empty
                    Path(folder).rmdir()


def _clean(run: RunFolder, yes: bool) -> Cleaned:
    _require_finished(run)
    planned, files = _plan(run, _better(run))
    if not (yes and files):
        return planned
    _delete(run, files, planned.better)
    return replace(planned, deleted=True)


def clean(run: str | Path, *, yes: bool = False) -> list[Cleaned]:
    """What would be freed of a run, or of each member of a set. Only with `yes` is it deleted."""
    found, is_set = [], run_sets.is_set(user_path(Path(run)))
    for member in (RunFolder(each.path.resolve()) for each in run_sets.runs_in(Path(run))):
        try:
            found.append(_clean(member, yes))
        except BadInput as error:
            if not is_set:
                raise
            found.append(Cleaned(member.path, refused=str(error)))
    if found and all(each.refused for each in found):
        raise BadInput("\n".join(str(each.refused) for each in found))
    return found
