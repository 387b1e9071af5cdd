"""A user's own experiment, for the adapters' tests: two weighted files of chats, and students of several kinds."""

import json

from opd.shared.run_folder import RunFolder
from opd.shared.tasks.store import sources, splits_of

STUDENTS = ["Qwen/Qwen3-8B", "Qwen/Qwen3-30B-A3B", "Qwen/Qwen2.5-7B", "meta-llama/Llama-3.1-8B"]
RECIPE = """
student: {model: Qwen/Qwen3-8B}
tasks:
  support: {file: support.jsonl, weight: 3, teacher: Qwen/Qwen3-32B}
  sums: {file: sums.jsonl, verifier: number, teacher: Qwen/Qwen3-32B}
batch_prompts: 96
sampling: {context_tokens: 9216, response_tokens: 8192}
"""


def chat(number):
    turns = {"system": "Be kind.", "user": f"Order {number} is late.", "assistant": "Sorry. Since when?"}
    return [*({"role": role, "content": text} for role, text in turns.items()), {"role": "user", "content": "Mai, é"}]


def own_recipe(folder):
    """`support` has chats of several turns and no answers. `sums` has questions and answers."""
    folder.mkdir(parents=True, exist_ok=True)
    files = {
        "support": [{"messages": chat(number)} for number in range(200)],
        "sums": [{"prompt": f"What is {number} + 1?", "answer": number + 1} for number in range(200)],
    }
    for task, rows in files.items():
        (folder / f"{task}.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    (folder / "own.yaml").write_text(RECIPE)
    return str(folder / "own.yaml")


def frozen_run(spec, folder):
    """A run folder with the spec and its tasks' splits, as a plan's data process finds it."""
    run = RunFolder(folder)
    run.write_spec(spec, [])
    for source in sources(spec.recipe):
        run.data.write(source, splits_of(source))
    return run
