"""Why a file gave no update: most often it is of another kind than the command was told."""

import contextlib
import re
from pathlib import Path

from opd.frameworks.common.logs import lines_with
from opd.frameworks.registry import CLUSTER_FRAMEWORKS, adapter_for
from opd.shared.errors import BadInput
from opd.tools.analysis.imported import TABLE
from opd.tools.analysis.importers.table import read_tables
from opd.tools.analysis.importers.wandb_export import export_in, metrics_of

_STARTS = {
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": "is a workbook or a zip archive. Save it as CSV, or unpack it.",
    rb".{257}ustar|\x28\xb5\x2f\xfd|7z\xbc\xaf|\x1f\x8b": "is an archive. Unpack it, and give the files of one run.",
    rb"PAR1": "is a Parquet file. Save it as CSV.",
    rb":W&B": "is W&B's own record of a run. Give its output.log, or export a chart as CSV.",
}
_LINES = {
    "| Reward": "holds the lines of Prime-RL's orchestrator. Give the trainer's log, or both metrics.jsonl.",
    '"progress/rollouts"': "holds the metrics of Prime-RL's orchestrator. Give the trainer's metrics.jsonl too.",
    "'train/step'": "holds optimizer steps, but no `perf` or `rollout` line to place them. Give the whole log.",
    "step:0 - ": "holds verl's first validation, and no finished update after it.",
    "= Step ": "holds the start of a step of NeMo-RL, but not its `Timing` block, so no finished update.",
}


def refuse_containers(path: Path) -> None:
    """Even where lines of a log show through: they may be of several runs."""
    with path.open("rb") as file:
        start = file.read(512)
    for mark, why in _STARTS.items():
        if re.match(mark, start, re.DOTALL):
            raise BadInput(f"{path} {why}")


def _readers(path: Path) -> list[str]:
    found = []
    for name in (*CLUSTER_FRAMEWORKS, TABLE):
        with contextlib.suppress(BadInput):
            if name == TABLE:
                read_tables([path], None, is_priced=False)
                found.append(name)
            elif sheet := export_in(path):
                found += [name] if adapter_for(name).read_metrics(metrics_of({path: sheet}, None)) else []
            elif adapter_for(name).read_logs([path]):
                found.append(name)
    return found


def other_kind(path: Path, tried: str) -> str | None:
    """For a file that another importer takes."""
    readers = _readers(path)
    if not readers or tried in readers:
        return None
    kind = "a table" if readers == [TABLE] else f"the output of {' or '.join(readers)}"
    return f"{path} is {kind}. Use `opd import {readers[0]}`."


def lacking(path: Path) -> str | None:
    """For a log that is known, but holds no update."""
    with path.open("rb") as file:
        start = file.read(512)
    if not start.strip():
        return f"{path} is empty."
    if re.match(rb"\[\s*\{\s*\n", start):
        return f"{path} is one JSON array. Give a row a line, as `jq -c '.[]'` writes them."
    if b"brain.Event:" in start[:64]:
        return f"{path} holds TensorBoard events, of which only NeMo-RL's finished updates are read. Give the log."
    return next((f"{path} {why}" for needle, why in _LINES.items() if lines_with(path, needle, unended=True)), None)
