"""Reading files as people save them, and writing files that are whole or absent."""

import codecs
import contextlib
import hashlib
import io
import json
import os
import secrets
import shutil
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import orjson
import tenacity

from opd.shared.errors import BadInput

PACKAGE = Path(__file__).parent.parent
"""The folder that holds `config/` and `data/`, in a checkout and in an installed wheel alike."""

_PARTIAL = ".opd-partial"
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
"""Among all that there are, a short file would be guessed wrong."""
OF_LOGS = ("ascii", "utf-8", "utf-8-sig", "utf-16")
"""UTF-16 only with its mark: a lost node leaves a hole of NULs in a log, which would pass for it."""
_SNIFFED_BYTES = 200_000


def user_path(path: Path) -> Path:
    """Absolute, with `~` expanded. `Path.expanduser` would raise for a user who does not exist."""
    return Path(os.path.expanduser(path)).absolute()  # noqa: PTH111


def as_text(
    file: Any, errors: str = "strict", newline: str | None = None, encodings: tuple[str, ...] = _ENCODINGS
) -> io.TextIOWrapper:
    """The one place where a user's bytes become text. The file's start decides among the usual encodings."""
    import chardet

    buffered = io.BufferedReader(file, _SNIFFED_BYTES)
    if len(start := buffered.peek()) == _SNIFFED_BYTES:
        start = start.rstrip(bytes(range(128, 256)))  # half a character would pass for Windows-1252
    guess = chardet.detect(start, include_encodings=encodings, no_match_encoding="utf-8", compat_names=False)
    encoding = "utf-8" if guess["encoding"] in ("ascii", None) else guess["encoding"]
    return io.TextIOWrapper(buffered, encoding, errors, newline)


def decode_text(data: bytes, name: object) -> str:
    if data.isascii() and b"\0" not in data:  # as our own files are, of which `opd list` reads thousands
        return data.decode()
    try:
        return as_text(io.BytesIO(data), newline="").read()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{name}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from None


def read_text(path: Path, max_bytes: int | None = None) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(-1 if max_bytes is None else max_bytes + 1)
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None
    if max_bytes is not None and len(data) > max_bytes:
        raise BadInput(f"{path} is over the limit of {max_bytes // 1024} KiB. Is it the right file?")
    return decode_text(data, path)


def read_json(path: Path) -> Any:
    try:
        return orjson.loads(read_text(path))
    except orjson.JSONDecodeError as error:
        raise BadInput(f"{path}, line {error.lineno}: not valid JSON ({error.msg}).") from None


class _Lacking(BadInput, KeyError):
    __str__ = BadInput.__str__


class _LogRow(dict[str, Any]):
    """A field that a row lacks is the file's fault, and not its reader's."""

    where: str

    def __missing__(self, key: str) -> Any:
        raise _Lacking(f"{self.where}: this row has no {key}. Mend or remove that line.")

    def __delitem__(self, key: str) -> None:
        if key not in self:
            self.__missing__(key)
        super().__delitem__(key)


def _numbered_values(path: Path) -> Iterator[tuple[int, Any]]:
    if not path.exists():
        return
    with path.open("rb") as file:
        for number, line in enumerate(file, start=1):
            line = line.removeprefix(codecs.BOM_UTF8)
            if not line.strip():
                continue
            try:
                yield number, json.loads(line) if b"NaN" in line or b"Infinity" in line else orjson.loads(line)
            except (json.JSONDecodeError, UnicodeDecodeError):
                if line.endswith(b"\n"):
                    raise BadInput(f"{path}, line {number}: not valid JSON. Mend or remove that line.") from None


def read_log(path: Path) -> Iterator[Any]:
    """The rows of a JSON Lines file that a run appends to. A missing file is empty; a cut last line is left out."""
    return (value for _, value in _numbered_values(path))


def log_rows(path: Path) -> Iterator[_LogRow]:
    """`read_log`, for rows that must be objects and have whatever field is asked of them."""
    for number, value in _numbered_values(path):
        if not isinstance(value, dict):
            raise BadInput(f"{path}, line {number}: not a valid JSON object. Mend or remove that line.")
        row = _LogRow(value)
        row.where = f"{path}, line {number}"
        yield row


def json_lines(rows: Iterable[Any]) -> bytes:
    return b"".join(orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE) for row in rows)


def append_log(path: Path, rows: Iterable[Any]) -> None:
    """Add rows in one write, after dropping any line that a killed writer left cut."""
    with path.open("a+b") as file:
        end = keep = file.tell()
        while keep > 0:
            start = max(0, keep - 4096)
            newline = os.pread(file.fileno(), keep - start, start).rfind(b"\n")
            keep = start + newline + 1
            if newline >= 0:
                break
        if keep < end:
            try:
                orjson.loads(os.pread(file.fileno(), end - keep, keep))
                file.write(b"\n")  # the row is whole, and readers have counted it
            except orjson.JSONDecodeError:
                file.truncate(keep)
        file.write(json_lines(rows))


def _partial_name(path: Path) -> Path:
    return path.with_name(f".{path.name}.{secrets.token_hex(4)}{_PARTIAL}")


def _write_through(descriptor: int, data: bytes) -> None:
    with open(descriptor, "wb", closefd=False) as file:
        file.write(data)
    os.fsync(descriptor)


def _write_unnamed(partial: Path, data: bytes) -> None:
    """Write to a file with no name, which vanishes if we are killed, and name it once it is whole."""
    with contextlib.ExitStack() as stack:
        folder = os.open(partial.parent, os.O_RDONLY)
        stack.callback(os.close, folder)
        descriptor = os.open(".", os.O_TMPFILE | os.O_WRONLY, 0o666, dir_fd=folder)
        stack.callback(os.close, descriptor)
        _write_through(descriptor, data)
        os.link(f"/proc/self/fd/{descriptor}", partial.name, dst_dir_fd=folder)


@tenacity.retry(  # another process may take the partial file for a leftover
    retry=tenacity.retry_if_exception_type(FileNotFoundError), stop=tenacity.stop_after_attempt(3), reraise=True
)
def write_bytes(path: Path, data: bytes) -> None:
    """Replace `path` in one step."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = _partial_name(path)
    try:
        try:
            _write_unnamed(partial, data)
        except (OSError, AttributeError):  # NFS and macOS have no unnamed files
            with partial.open("wb") as file:
                _write_through(file.fileno(), data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_chunks(path: Path, chunks: Iterable[bytes]) -> None:
    """`write_bytes`, for more than memory should hold."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = _partial_name(path)
    try:
        with partial.open("wb") as file:
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, orjson.dumps(value, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE))


def _give_mode(folder: Path, mode: int) -> None:
    """safetensors writes for its owner alone, and a copy brings its source's mode. Links are left as they are."""
    for path in (folder, *folder.rglob("*")):
        if not path.is_symlink():
            with contextlib.suppress(OSError):  # some file systems have no modes
                path.chmod(mode if path.is_dir() else mode & 0o666)


@contextlib.contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """A folder to fill, which takes the name `path` only once the block has finished. It follows the umask."""
    partial = _partial_name(path)
    try:
        partial.mkdir(parents=True)
        usual = stat.S_IMODE(partial.stat().st_mode)
        yield partial
        _give_mode(partial, usual)
        partial.rename(path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def is_partial(path: Path) -> bool:
    return path.name.endswith(_PARTIAL)


def remove_partials(folder: Path) -> None:
    """Clear what killed writers left under `folder`. The caller must hold the folder's lock."""
    for partial in sorted(folder.rglob(f".*{_PARTIAL}")):
        if partial.is_dir():
            shutil.rmtree(partial, ignore_errors=True)
        else:
            partial.unlink(missing_ok=True)


def digest(value: Any) -> str:
    """SHA-256 of plain data, whatever the order of its keys."""
    return hashlib.sha256(orjson.dumps(value, option=orjson.OPT_SORT_KEYS)).hexdigest()


def stable_seed(*parts: object) -> int:
    """A 31-bit seed that depends on `parts` alone."""
    return int(digest(parts)[:8], 16) >> 1


def log_tail(path: Path, lines: int = 15) -> str:
    if not path.exists():
        return ""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 200 * lines - 8192))
        return "\n".join(file.read().decode(errors="replace").splitlines()[-lines:])
