"""How the supervisors of one launch talk: each note is a small file in a folder that every node sees."""

import os
import time
from collections.abc import Collection
from pathlib import Path
from typing import Any

from opd.shared.files import read_json, write_json


class Board:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    def post(self, kind: str, key: object, note: Any = None) -> None:
        write_json(self.folder / f"{kind}.{key}", note)

    def remove(self, kind: str, key: object) -> None:
        (self.folder / f"{kind}.{key}").unlink(missing_ok=True)

    def keys(self, kind: str) -> set[str]:
        """The folder is listed anew each time, which also makes an NFS client drop what it has cached about it."""
        names = os.listdir(self.folder)  # noqa: PTH208
        return {name.removeprefix(f"{kind}.") for name in names if name.startswith(f"{kind}.")}

    def notes(self, kind: str) -> dict[str, Any]:
        return {key: read_json(self.folder / f"{kind}.{key}") for key in self.keys(kind)}

    def wait_for(self, kind: str, keys: Collection[object], seconds: float) -> set[str]:
        """Returns the keys that never came."""
        deadline = time.monotonic() + seconds
        while (missing := set(map(str, keys)) - self.keys(kind)) and time.monotonic() < deadline:
            time.sleep(0.05)
        return missing
