"""`RUN FOLDER FINISHED`: writes each task's prompts for `rg_tasks`, from the update after FINISHED on.

For a LoRA that is resumed, it also puts the saved adapter where the orchestrator looks for it.
"""

import shutil
import sys
from collections import defaultdict
from pathlib import Path

from opd.frameworks.common.prompts import training_prompts
from opd.frameworks.prime_rl.places import ORCHESTRATOR_OUTPUT, state_folder
from opd.shared.files import json_lines, write_bytes
from opd.shared.run_folder import RunFolder
from opd.shared.weights import ADAPTER

SPARE_UPDATES = 8


def write_prompts(run: RunFolder, folder: Path, finished: int) -> None:
    """Cancelled responses use up prompts too, so there are over twice as many as training needs. Then they repeat."""
    last = 2 * run.read_spec().recipe.updates + SPARE_UPDATES
    rows = defaultdict(list)
    for prompt in training_prompts(run, range(finished + 1, last + 1)):
        rows[prompt.problem.task].append({"problem_id": prompt.problem.problem_id, "prompt": prompt.messages})
    for task, own in rows.items():
        write_bytes(folder / f"{task}.jsonl", json_lines(own))


def _hand_on_lora(run: RunFolder, attempt: Path, finished: int) -> None:
    """A trainer that syncs through files sends nothing when it starts."""
    target = attempt / ORCHESTRATOR_OUTPUT / "broadcasts" / f"step_{finished}"
    saved = state_folder(run) / "weights" / f"step_{finished}" / "lora_adapters"
    shutil.copytree(saved if saved.is_dir() else run.checkpoint(finished) / ADAPTER, target)
    (target / "STABLE").touch()


def _main(run: RunFolder, folder: Path, finished: int) -> None:
    write_prompts(run, folder, finished)
    if finished and run.read_spec().recipe.lora:
        _hand_on_lora(run, folder.parent, finished)


if __name__ == "__main__":
    _main(RunFolder(Path(sys.argv[1])), Path(sys.argv[2]), int(sys.argv[3]))
