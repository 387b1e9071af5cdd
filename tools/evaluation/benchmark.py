"""One model's benchmark, in one folder: its settings, every response, and the summary."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from opd.shared.engines.client import EngineClient
from opd.shared.files import append_log, digest, read_json, read_log, stable_seed, write_json
from opd.shared.spec.recipe import Recipe
from opd.shared.spec.spec import Difference, differences
from opd.shared.tasks.problems import Problem, messages, system_prompt
from opd.shared.tasks.scorer import THINK_END, score
from opd.tools.evaluation.statistics import interval95, pass_at
from opd.tools.report.terminal import progress

_IN_FLIGHT = 64


def _response_text(message: dict[str, Any]) -> str:
    """A server-side reasoning parser takes the tags out, so they are put back for the scorer."""
    thought, content = message.get("reasoning") or message.get("reasoning_content"), message.get("content") or ""
    return content if not thought else f"{thought}{THINK_END}{content}" if content else thought


@dataclass(frozen=True)
class Benchmark:
    name: str
    model: str
    """What identifies the weights."""
    recipe: Recipe
    problems: Mapping[str, Sequence[Problem]]
    folder: Path

    @property
    def settings(self) -> dict[str, Any]:
        recipe = self.recipe
        return {
            "format_version": 1,
            "model": self.model,
            **recipe.benchmark.model_dump(),
            "sampling": recipe.sampling.model_dump(),
            "system_prompt": recipe.data.system_prompt,
            "problems": {task: digest(problems)[:16] for task, problems in self.problems.items()},
        }

    def conflicts(self) -> list[Difference]:
        """How the responses already in the folder were made differently."""
        path = self.folder / "settings.json"
        return list(differences(read_json(path), self.settings)) if path.exists() else []

    @property
    def is_done(self) -> bool:
        return (self.folder / "summary.json").exists()

    def _responses(self) -> dict[str, list[dict[str, Any]]]:
        rows = defaultdict(list)
        for row in read_log(self.folder / "responses.jsonl"):
            rows[row["problem_id"]].append(row)
        return rows

    def run(self, client: EngineClient) -> dict[str, Any]:
        """Ask for the responses that are missing, then write the summary."""
        write_json(self.folder / "settings.json", self.settings)
        recipe, system, have = self.recipe, system_prompt(self.recipe.data), self._responses()
        problems, k = [each for task in self.problems.values() for each in task], recipe.benchmark.samples

        def ask(problem: Problem, first: int) -> list[dict[str, Any]]:
            seed = stable_seed(recipe.benchmark.seed, "benchmark", problem.problem_id, first)
            row = {"task": problem.task, "problem_id": problem.problem_id, "answer": problem.answer}
            return [
                {
                    **row,
                    "sample": first + index,
                    "response": _response_text(choice["message"]),
                    "status": choice["finish_reason"],
                }
                for index, choice in enumerate(client.chat(messages(problem, system), recipe.sampling, seed, k - first))
            ]

        pool = ThreadPoolExecutor(_IN_FLIGHT)
        with progress(f"Benchmark {self.name}", len(problems)) as report:
            try:
                asked = [
                    pool.submit(ask, each, len(have[each.problem_id]))
                    for each in problems
                    if len(have[each.problem_id]) < k
                ]
                for done, reply in enumerate(as_completed(asked), len(problems) - len(asked) + 1):
                    append_log(self.folder / "responses.jsonl", reply.result())
                    report(done, "")
            finally:
                pool.shutdown(wait=False, cancel_futures=True)
            have = self._responses()
            tasks = {task: self._task_summary(each, have) for task, each in self.problems.items()}
            report(len(problems), "  ".join(f"{task} {scores[f'avg@{k}']:.3f}" for task, scores in tasks.items()))
        summary = {"format_version": 1, "settings": self.settings, "tasks": tasks}
        write_json(self.folder / "summary.json", summary)
        return summary

    def _task_summary(self, problems: Sequence[Problem], rows: dict[str, list[dict[str, Any]]]) -> dict[str, Any]:
        k, thinking = self.recipe.benchmark.samples, self.recipe.sampling.thinking
        correct = [sum(score(each, row["response"], thinking) for row in rows[each.problem_id]) for each in problems]
        return {
            f"avg@{k}": float(np.mean(correct)) / k,
            f"pass@{k}": float(np.mean([pass_at(k, k, count) for count in correct])),
            "ci95": interval95([count / k for count in correct]),
            "problems": len(problems),
            "errors": 0,  # a request that fails ends the benchmark, and is asked again when it resumes
            "truncated": float(
                np.mean([row["status"] == "length" for each in problems for row in rows[each.problem_id]])
            ),
        }
