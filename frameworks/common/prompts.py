"""The training prompts, for a process of the plan to write in its framework's format."""

from collections.abc import Iterator
from dataclasses import dataclass

from opd.shared.adapter import Launch
from opd.shared.distill.batches import Batches
from opd.shared.plan import Process, python_module
from opd.shared.run_folder import RunFolder
from opd.shared.spec.shares import turns
from opd.shared.tasks.problems import Problem, messages, system_prompt


@dataclass(frozen=True)
class Prompt:
    problem: Problem
    messages: list[dict[str, str]]


def training_prompts(run: RunFolder, updates: range) -> Iterator[Prompt]:
    """The batches of `updates`, which count from 1 and may go past the recipe's last.

    The tasks take turns within a batch, so that any stretch of prompts holds the recipe's shares.
    """
    recipe = run.read_spec().recipe
    problems = {task: run.data.open(task, "train") for task in recipe.teachers}
    batches, order = Batches(problems, recipe.batch_prompts, recipe.seed, recipe.shares), turns(recipe.shares)
    system = system_prompt(recipe.data)
    for update in updates:
        batch = batches.for_update(update)
        of_task = {task: iter([each for each in batch if each.task == task]) for task in problems}
        for task in order:
            problem = next(of_task[task])
            yield Prompt(problem, messages(problem, system))


def data_process(launch: Launch, module: str, *arguments: object) -> Process:
    """`python -m module RUN arguments...` on the host. The splits do not exist yet when a plan is only shown."""
    return Process(name="data", role="setup", argv=python_module(module, launch.run.path, *arguments))
