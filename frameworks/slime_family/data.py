"""`RUN FILE BATCHES`: writes that many batches of prompts as the JSON Lines that Miles and Slime read."""

import sys
from pathlib import Path

from opd.frameworks.common.prompts import training_prompts
from opd.shared.files import json_lines, write_bytes
from opd.shared.run_folder import RunFolder


def write_prompts(run: RunFolder, path: Path, batches: int) -> None:
    """Always from the first batch, since the buffer resumes by position."""
    rows = (
        {"prompt": each.messages, "metadata": {"task": each.problem.task, "problem_id": each.problem.problem_id}}
        for each in training_prompts(run, range(1, batches + 1))
    )
    write_bytes(path, json_lines(rows))


if __name__ == "__main__":
    write_prompts(RunFolder(Path(sys.argv[1])), Path(sys.argv[2]), int(sys.argv[3]))
