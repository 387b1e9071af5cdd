"""Reading the samples that a hook recorded."""

from collections.abc import Iterator
from pathlib import Path

from opd.frameworks.common.hooks.samples import FOLDER
from opd.shared.files import log_rows
from opd.shared.records import Sample


def recorded_samples(attempt: Path) -> Iterator[Sample]:
    for path in sorted((attempt / FOLDER).glob("[0-9]*.jsonl"), key=lambda path: int(path.stem)):
        for row in log_rows(path):
            del row["format_version"]
            yield Sample(**row)
