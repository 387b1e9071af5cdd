"""A compressed file or a pipe, as a plain file that can be read more than once."""

import bz2
import contextlib
import gzip
import io
import lzma
import tempfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from opd.shared.errors import BadInput

_OPENERS: dict[bytes, Callable[[io.BufferedReader], io.BufferedIOBase]] = {
    b"\x1f\x8b": lambda file: gzip.GzipFile(fileobj=file),
    **{b"BZh%d" % level: bz2.BZ2File for level in range(1, 10)},
    b"\xfd7zXZ\x00": lzma.LZMAFile,
}
_MOST_GIB = 8


def _plain(path: Path, copy: Path) -> Path:
    with path.open("rb") as file:
        start = file.peek(8)
        opener = next((each for mark, each in _OPENERS.items() if start.startswith(mark)), None)
        if not opener and path.is_file():
            return path
        source = opener(file) if opener else file
        with copy.open("wb") as target:
            while chunk := source.read(2**20):
                if target.tell() >= _MOST_GIB * 2**30:
                    raise BadInput(f"{path} holds over {_MOST_GIB} GiB. Give only its lines of metrics.")
                target.write(chunk)
    return copy


@contextlib.contextmanager
def unpacked(files: Sequence[Path]) -> Iterator[list[Path]]:
    """A refusal within the block names the user's file, and not its copy."""
    with tempfile.TemporaryDirectory(prefix="opd-") as folder:
        plain = []
        for number, path in enumerate(files):
            (place := Path(folder) / str(number)).mkdir()
            try:
                plain.append(_plain(path, place / path.name))
            except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
                if isinstance(error, OSError) and error.strerror:
                    raise BadInput(f"Cannot read {path}: {error.strerror}.") from None
                raise BadInput(f"{path} is compressed, and is cut or damaged ({error}). Copy it again.") from None
        try:
            yield plain
        except BadInput as error:
            message = str(error)
            for path, copy in zip(files, plain, strict=True):
                message = message.replace(str(copy), str(path))
            raise BadInput(message) from None
