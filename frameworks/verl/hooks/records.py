"""The files that the sampler adds to an attempt's folder, beside the samples."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

BATCHES = "batches.jsonl"
"""Per update: `began_at`, `reverse_kl`, `samples`, `tokens`."""
ROLES = "roles.jsonl"
"""Per server and trainer rank: `name`, `role`, `host`, `gpus`, and a server's `port`."""


def append(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.write("".join(json.dumps({"format_version": 1, **row}) + "\n" for row in rows))
