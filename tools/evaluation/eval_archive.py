"""Inspect's `.eval`, a zip of JSON files, as the JSON log that it stands for."""

import json
import sys
import zlib
from pathlib import Path

from opd.shared.errors import BadInput

if sys.version_info >= (3, 14):  # Inspect compresses with Zstandard
    import zipfile

    from compression.zstd import ZstdError
else:
    from backports.zstd import ZstdError, zipfile


def _without_events(text: bytes) -> object:
    """They repeat the messages, and are most of a log."""
    return {**json.loads(text), "events": []}


def read_archive(path: Path) -> object:
    try:
        with zipfile.ZipFile(path) as archive:
            names = dict.fromkeys(archive.namelist())  # a sample that ran again is there twice, and the last is read
            header = "header.json" if "header.json" in names else "_journal/start.json"  # of an unfinished eval
            if header not in names:
                raise BadInput(f"{path} is a zip archive, but no log of Inspect. Unpack it, and give one file.")
            samples = [name for name in names if name.startswith("samples/") and name.endswith(".json")]
            return json.loads(archive.read(header)) | {"samples": [_without_events(archive.read(n)) for n in samples]}
    except (zipfile.BadZipFile, zlib.error, ZstdError, EOFError, OSError, RuntimeError, TypeError, ValueError):
        raise BadInput(f"{path} is cut off or damaged. Copy the file again.") from None
