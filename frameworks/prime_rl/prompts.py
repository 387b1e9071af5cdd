"""`RUN FOLDER FINISHED`: writes each task's prompts for `rg_tasks`, from the update after FINISHED on."""

import sys
from collections import defaultdict
from pathlib import Path

from opd.frameworks.common.prompts import training_prompts
from opd.shared.files import json_lines, write_bytes
from opd.shared.run_folder import RunFolder

SPARE_UPDATES = 8


def write_prompts(run: RunFolder, folder: Path, finished: int) -> None:
    """Cancelled responses use up prompts too, so there are over twice as many as training needs. Then they repeat."""
    last = 2 * run.read_spec().recipe.updates + SPARE_UPDATES
    rows = defaultdict(list)
    for prompt in training_prompts(run, range(finished + 1, last + 1)):
        text = {message["role"]: message["content"] for message in prompt.messages}
        row = {"problem_id": prompt.problem.problem_id, "system_prompt": text.get("system"), "prompt": text["user"]}
        rows[prompt.problem.task].append(row)
    for task, own in rows.items():
        write_bytes(folder / f"{task}.jsonl", json_lines(own))


if __name__ == "__main__":
    write_prompts(RunFolder(Path(sys.argv[1])), Path(sys.argv[2]), int(sys.argv[3]))
