"""Makes the miniature's models once per seed and data, and keeps them in the cache."""

from pathlib import Path

import torch
import transformers
from filelock import FileLock

from opd.shared.errors import BadInput
from opd.shared.files import digest, new_folder, remove_partials, stable_seed
from opd.shared.miniature import training
from opd.shared.miniature.targets import target
from opd.shared.miniature.tokenizer import build_tokenizer
from opd.shared.models.loading import Model, load_model
from opd.shared.models.tokens import chat_prompt
from opd.shared.spec.recipe import Recipe
from opd.shared.tasks.problems import Problem, messages, system_prompt
from opd.shared.tasks.store import Store

_CONTEXT = 1024


class Miniature:
    def __init__(self, recipe: Recipe, data: Store, cache: Path) -> None:
        self.seed, self.system = recipe.seed, system_prompt(recipe.data)
        self.problems = {task: data.read(task, "train") for task in recipe.tasks}
        code = [path.read_text("utf-8") for path in sorted(Path(__file__).parent.glob("*.py"))]
        self.folder = cache / "miniature" / digest([self.seed, self.system, [*self.problems.values()], code])[:16]
        self.tokenizer = build_tokenizer(
            ([(self.system or "") + each.question for each in problems] for problems in self.problems.values()),
            (target(each) for problems in self.problems.values() for each in problems),
        )
        self.sampling = recipe.sampling

    def get(self, name: str) -> Path:
        """The folder of `base`, `random` or a task's teacher, trained now if the cache lacks it."""
        if name in self.problems:
            self.get("base")
        with FileLock(self.folder / "lock"):  # two runs may want the same model at once
            remove_partials(self.folder)
            if not (self.folder / name).exists():
                self._save(self._make(name), self.folder / name)
        return self.folder / name

    def _example(self, problem: Problem) -> training.Example:
        prompt = chat_prompt(self.tokenizer, messages(problem, self.system))
        response = [*self.tokenizer.encode(target(problem)), self.tokenizer.eos_token_id]
        if len(response) > self.sampling.response_tokens or len(prompt) + len(response) > _CONTEXT:
            raise BadInput(
                f"{problem.problem_id} needs a prompt of {len(prompt)} and a response of {len(response)} miniature "
                f"tokens. Raise sampling.response_tokens, or choose options for {problem.task} that keep it shorter."
            )
        return prompt, response

    def _make(self, name: str) -> Model:
        torch.set_num_threads(1)  # as fast as more at this size, and the same result on any number of cores
        seed = stable_seed(self.seed, name)
        if name in self.problems:
            base = load_model(self.folder / "base", torch.device("cpu"))
            model, reached = training.train_teacher(base, [self._example(each) for each in self.problems[name]], seed)
            print(
                f"Trained the {name} teacher. It writes the target of a train problem with probability {reached:.2f}."
            )
            return model
        model = training.random_model(self.tokenizer, seed, _CONTEXT)
        if name == "base":
            examples = {task: [self._example(each) for each in problems] for task, problems in self.problems.items()}
            for task, reached in training.train_base(model, examples, seed).items():
                print(f"Trained the base. It writes the target of a {task} problem with probability {reached:.2f}.")
        return model

    def _save(self, model: Model, path: Path) -> None:
        transformers.logging.disable_progress_bar()
        with new_folder(path) as folder:
            model.save_pretrained(folder)
            self.tokenizer.save_pretrained(folder)
