"""`RUN FILE BASE`: writes the prompts as NeMo Gym's rows, and keeps a copy of the base's tokenizer."""

import sys
from pathlib import Path

from opd.frameworks.common.prompts import Prompt, training_prompts
from opd.frameworks.nemo_rl.places import tokenizer_copy
from opd.shared.files import json_lines, write_bytes
from opd.shared.run_folder import RunFolder
from opd.shared.spec.recipe import Recipe

SPARE_UPDATES = 8


def agent(task: str) -> str:
    """Gym's servers share one namespace with its settings, so a task's bare name could collide."""
    return f"{task}_agent"


def _row(prompt: Prompt, recipe: Recipe) -> dict[str, object]:
    problem = prompt.problem
    row: dict[str, object] = {
        "responses_create_params": {"input": prompt.messages},
        # Of a row, only this reaches the record of trained samples, so the problem's identity rides in it.
        "agent_ref": {
            "type": "responses_api_agents",
            "name": agent(problem.task),
            "task": problem.task,
            "problem_id": problem.problem_id,
        },
    }
    if recipe.tasks[problem.task].is_own:  # Gym scores none of these
        return row
    return row | {
        "question": problem.question,
        "answer": problem.answer,
        "metadata": {"source_dataset": recipe.generator(problem.task), **problem.metadata},
    }


def write_prompts(run: RunFolder, path: Path, base: Path) -> None:
    """From update 1 in every attempt, since a checkpoint holds a position in this file.

    It is read once, ahead of training, and each resume skips the batches that were in flight. Hence the spare ones.
    """
    recipe = run.read_spec().recipe
    updates = range(1, 2 * recipe.updates + recipe.max_policy_lag + SPARE_UPDATES + 1)
    write_bytes(path, json_lines(_row(prompt, recipe) for prompt in training_prompts(run, updates)))
    if (base / "tokenizer.json").is_file():
        write_bytes(tokenizer_copy(run), (base / "tokenizer.json").read_bytes())


if __name__ == "__main__":
    write_prompts(RunFolder(Path(sys.argv[1])), Path(sys.argv[2]), Path(sys.argv[3]))
