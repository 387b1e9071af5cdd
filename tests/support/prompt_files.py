"""A recipe with one task of the user's, `own`, in a folder."""

from opd.shared.spec.loader import load_recipe
from opd.shared.tasks.problems import Source
from opd.shared.tasks.store import splits_of


def sums(count=20):
    return "question,answer\n" + "".join(f"What is {number} + 1?,{number + 1}\n" for number in range(count))


def write_recipe(folder, content, name="prompts.csv", student="miniature:base", **keys):
    folder.mkdir(parents=True, exist_ok=True)
    if content is not None:
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    task = {"file": name, "teacher": '"miniature:random"'} | keys
    lines = "".join(f"    {key}: {value}\n" for key, value in task.items() if value is not None)
    (folder / "recipe.yaml").write_text(f"student:\n  model: {student}\ntasks:\n  own:\n{lines}")
    return folder / "recipe.yaml"


def built(folder, content, name="prompts.csv", settings=(), **keys):
    return splits_of(Source.of(load_recipe(str(write_recipe(folder, content, name, **keys)), settings), "own"))


def everything(splits):
    return [problem for problems in splits.values() for problem in problems]


def pairs(folder, content, name="prompts.csv", **keys):
    """Each prompt as the file has it, with its answer."""
    splits = built(folder, content, name, ["data.system_prompt=null"], **{"verifier": "exact"} | keys)
    return {problem.question: problem.answer for problem in everything(splits)}
