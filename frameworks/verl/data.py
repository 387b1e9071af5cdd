"""`python -m opd.frameworks.verl.data RUN FILE BATCHES`: the prompts as rows of verl's dataset."""

import sys
from pathlib import Path

from opd.frameworks.common.prompts import training_prompts
from opd.shared.files import json_lines, write_bytes
from opd.shared.run_folder import RunFolder


def write_prompts(run: RunFolder, path: Path, batches: int) -> None:
    """Always from the first batch: a checkpoint holds verl's position in this file."""
    rows = (
        {
            "prompt": prompt.messages,
            "data_source": prompt.problem.task,
            "reward_model": {"ground_truth": ""},  # required, but responses are scored on the host
            "extra_info": {"index": index, "problem_id": prompt.problem.problem_id},
        }
        for index, prompt in enumerate(training_prompts(run, range(1, batches + 1)))
    )
    write_bytes(path, json_lines(rows))


if __name__ == "__main__":
    write_prompts(RunFolder(Path(sys.argv[1])), Path(sys.argv[2]), int(sys.argv[3]))
