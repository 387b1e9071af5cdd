"""What `opd data` finds and prints."""

import dataclasses
import json
from pathlib import Path
from typing import Self

from opd.shared.errors import BadInput, RunFailed
from opd.shared.run_folder import RunFolder
from opd.shared.spec.recipe import Recipe
from opd.shared.tasks import store
from opd.shared.tasks.store import Store, TaskEntry
from opd.shared.tasks.task_source import task_source
from opd.shared.tasks.user_code import read_code, trust
from opd.tools.campaign.checks import own_prompts
from opd.tools.report.terminal import console, say, table


@dataclasses.dataclass
class DataReport:
    recipe: Recipe
    entries: dict[str, TaskEntry] = dataclasses.field(default_factory=dict)
    matches_frozen: dict[str, bool] = dataclasses.field(default_factory=dict)
    """Of the tasks whose settings are those of the shipped splits."""
    too_long: dict[str, own_prompts.TooLong] = dataclasses.field(default_factory=dict)
    """Of the user's tasks, when the student's tokenizer can be had."""
    trained_elsewhere: dict[str, dict[str, int]] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, recipe: Recipe, out: Path | None) -> Self:
        report, frozen, own = cls(recipe), Store(store.FROZEN), {}
        tokenizer = own_prompts.student_tokenizer(recipe) if recipe.own_tasks else None
        for source in store.sources(recipe):
            built = task_source(source).build(source)
            if out is not None:
                Store(out).write(source, built)
            report.entries[source.task] = store.describe(source, built)
            if source.own:
                own[source.task] = built
            if source.own and tokenizer is not None:
                report.too_long[source.task] = own_prompts.too_long(recipe, tokenizer, built)
            if not source.own and frozen.has(source):
                report.matches_frozen[source.task] = frozen.read_all(source.task) == built
        report.trained_elsewhere = own_prompts.trained_elsewhere(own)
        return report

    def as_json(self) -> str:
        tasks = {
            task: {
                "verifier": self.recipe.tasks[task].verifier_name,
                "splits": entry["splits"],
                **(entry.get("survey") or dict.fromkeys(("rows", "prompt_field", "answer_field", "findings"))),
                "times_seen": own_prompts.times_seen(self.recipe, task, entry),
                "too_long": dataclasses.asdict(self.too_long[task]) if task in self.too_long else None,
                "trained_elsewhere": self.trained_elsewhere.get(task),
                "matches_frozen": self.matches_frozen.get(task),
            }
            for task, entry in self.entries.items()
        }
        return json.dumps({"tasks": tasks}, indent=2)

    def _show_drawn(self, tasks: list[str]) -> None:
        rows = [
            [task, name, split["count"], *(split.get("in_train", {}).get(key, "") for key in ("questions", "contents"))]
            for task in tasks
            for name, split in self.entries[task]["splits"].items()
        ]
        columns = ["task", "split", "problems", "question in train", "content in train"]
        console.print(table(columns, rows, text_columns=2))
        say("Content is a caesar problem's plaintext, a geometry problem's set of angles, and otherwise the question.")
        for task in tasks:
            if task not in self.matches_frozen:
                say(f"{task}: no frozen splits have these settings; a run draws its own.")
            elif self.matches_frozen[task]:
                say(f"{task}: identical to the frozen splits.")

    def show(self, out: Path | None) -> None:
        recipe = self.recipe
        if drawn := [task for task in self.entries if task not in recipe.own_tasks]:
            self._show_drawn(drawn)
        for task in recipe.own_tasks:
            say(own_prompts.report(recipe, task, self.entries[task]))
            if task not in self.too_long:
                say(f"  Lengths are unchecked until a run has the tokenizer of {recipe.student.model}.")
            elif not self.too_long[task].count:
                say(f"  Every prompt fits in the {recipe.sampling.prompt_tokens:,} tokens that there is room for.")
        for warning in own_prompts.overlap_warnings(self.trained_elsewhere):
            say(warning)
        if out is not None:
            say(f"Written to {out}")

    def refuse_faults(self) -> None:
        if long := [own_prompts.refusal(self.recipe, task, each) for task, each in self.too_long.items() if each.count]:
            raise BadInput("\n".join(long))
        if differing := [task for task, matches in self.matches_frozen.items() if not matches]:
            raise RunFailed(f"The rebuilt {' and '.join(differing)} splits differ from those in {store.FROZEN}.")


def trust_run(path: Path) -> None:
    data = RunFolder.existing(path).data
    files = [file for task in data.manifest() if (file := data.verifier_path(task)).is_file()]
    for file in files:
        trust(read_code(file))
        say(f"{file} may now run on this machine.")
    if not files:
        say(f"{path} holds no verifier's code.")
