"""The archives of `opd pack`, opened as run folders. Anyone may have made one, so only plain files come out."""

import contextlib
import functools
import lzma
import shutil
import stat
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from opd.shared.errors import BadInput
from opd.shared.files import user_path
from opd.shared.run_folder import RunFolder

FORMATS = {".tar.gz": "gztar", ".tgz": "gztar", ".tar.xz": "xztar", ".tar.bz2": "bztar", ".tar": "tar", ".zip": "zip"}
MOST_BYTES = 50 * 10**9
MOST_FILES = 500_000

_DAMAGED = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, RuntimeError)
_Item = tuple[str, int, Callable[[], IO[bytes] | None] | None]
"""A name, a size, and what opens it if it is a plain file."""
_kept: list[tempfile.TemporaryDirectory[str]] = []
"""Until Python exits: the tables of a case study read their run when they are first used."""


def _items(path: Path) -> Iterator[_Item]:
    if not tarfile.is_tarfile(path):
        with zipfile.ZipFile(path) as zipped:
            for info in (each for each in zipped.infolist() if not each.is_dir()):
                is_link = stat.S_ISLNK(info.external_attr >> 16)
                yield info.filename, info.file_size, None if is_link else functools.partial(zipped.open, info)
        return
    with tarfile.open(path) as tar:
        for member in (each for each in tar if not each.isdir()):
            yield member.name, member.size, functools.partial(tar.extractfile, member) if member.isfile() else None
        while tar.fileobj and tar.fileobj.read(2**20):  # the checksum is at the end
            pass


def _unpack(path: Path, folder: Path) -> None:
    room, total = min(MOST_BYTES, shutil.disk_usage(folder).free), 0
    for count, (name, size, opener) in enumerate(_items(path), 1):
        inner, total = PurePosixPath(name), total + size
        if opener is None or inner.is_absolute() or ".." in inner.parts:
            raise BadInput(f"{path} holds {name!r}, which is no plain file within it. Make it with `opd pack`.")
        if total > room or count > MOST_FILES:
            raise BadInput(
                f"{path} unpacks to over {room / 1e9:,.1f} GB or {MOST_FILES:,} files, the limit in {folder.parent}. "
                "Unpack it yourself, and give the folder."
            )
        (folder / inner).parent.mkdir(parents=True, exist_ok=True)
        if source := opener():
            with source, (folder / inner).open("wb") as target:
                shutil.copyfileobj(source, target)


@functools.cache
def _unpacked(path: Path, version: tuple[int, int]) -> Path:
    _kept.append(tempfile.TemporaryDirectory(prefix="opd-"))
    folder = Path(_kept[-1].name) / stem(path)
    folder.mkdir()
    try:
        _unpack(path, folder)
    except _DAMAGED as error:
        raise BadInput(
            f"{path} is neither a run folder nor a whole archive of `opd pack` ({error}). Give one of those."
        ) from None
    found = (
        each.parent for depth in ("", "*/") for name in ("spec", "set") for each in folder.glob(f"{depth}{name}.json")
    )
    if len(tops := set(found)) > 1 and folder in tops:
        return folder
    if len(tops) != 1:
        raise BadInput(f"{path} does not hold one run or one set. Make it with `opd pack`.")
    return tops.pop()


def stem(path: Path) -> str:
    suffix = next((each for each in FORMATS if path.name.lower().endswith(each)), path.suffix)
    return path.name[: len(path.name) - len(suffix)].strip(".") or "run"


def is_archive(path: str | Path) -> bool:
    with contextlib.suppress(OSError):
        return user_path(Path(path)).is_file()
    return False


def folder_of(path: str | Path) -> Path:
    """The run or set in an archive, in a temporary folder. Any other path is returned as it is."""
    if not is_archive(path):
        return Path(path)
    found = (file := user_path(Path(path)).resolve()).stat()
    return _unpacked(file, (found.st_size, found.st_mtime_ns))


def one_run(path: str | Path) -> RunFolder:
    folder = folder_of(path)
    if is_archive(path) and not (folder / "spec.json").exists():
        raise BadInput(f"{path} holds a set. `opd compare` takes it as it is; for one of its runs, unpack it.")
    return RunFolder.existing(folder)


def beside(archive: str | Path, name: str) -> Path:
    """Where a file goes that a run folder would hold: `mini-case-study.json` for `mini.tar.gz`."""
    path = user_path(Path(archive))
    return path.with_name(f"{stem(path)}-{name}")
