"""Telling models apart by their files, wherever those lie, without reading 70 GB."""

import hashlib
from pathlib import Path

_BLOCK, _BLOCKS = 16 * 1024, 256
_DESCRIBING = ("config.json", "chat_template.jinja", "tokenizer_config.json")


def fingerprint(folder: Path) -> str | None:
    """Of the config, the chat template and evenly spaced blocks of each weights file. None without weights."""
    weights = sorted(folder.glob("*.safetensors")) or sorted(folder.glob("pytorch_model*.bin"))
    if not weights:
        return None
    found = hashlib.sha256()
    for path in (*(folder / name for name in _DESCRIBING if (folder / name).exists()), *weights):
        size = path.stat().st_size
        found.update(f"{path.name} {size}\n".encode())
        with path.open("rb", buffering=0) as file:
            for start in range(0, size, max(_BLOCK, size // _BLOCKS)):
                file.seek(start)
                found.update(file.read(_BLOCK))
    return found.hexdigest()[:16]
