"""The folders that a container must see to read a model."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

_MOST_LINKS = 40  # the kernel's own limit


def _hops(path: Path) -> Iterator[Path]:
    """Where each link leads in turn, as a container reads it: there, the folders above a mount are no links."""
    for _ in range(_MOST_LINKS):
        if not os.path.islink(path):  # noqa: PTH114 (never raises)
            return
        path = Path(os.path.normpath(path.parent / path.readlink()))
        yield path


def _holder(file: Path) -> Path:
    """The hub cache spreads its shared files over many folders within `blobs`."""
    store = next((folder for folder in file.parents[:3] if folder.name == "blobs"), file.parent)
    return file if store == store.parent else store


def _folders_of(model: Path) -> Iterator[Path]:
    """A hub snapshot is links into its repository's folder, which may be links again."""
    yield model.parent.parent if model.parent.name == "snapshots" else model
    for file in sorted(model.rglob("*")):
        yield from (_holder(hop) for hop in _hops(file) if os.path.lexists(hop))


def mounts_for(owner: Path, models: Iterable[Path]) -> list[Path]:
    """None of them lies within another."""
    wanted = list(dict.fromkeys([owner, *(folder for model in models for folder in _folders_of(model))]))
    return [path for path in wanted if not any(other in path.parents for other in wanted)]
