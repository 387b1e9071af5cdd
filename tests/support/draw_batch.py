"""`python -m support.draw_batch UPDATE`, in tests/: stores the miniature's base and its samples for two updates.

They are stored because each CPU's rounding trains another miniature, and an off-policy error depends on the model.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import torch

from opd.frameworks.common.prompts import training_prompts
from opd.shared.files import json_lines
from opd.shared.miniature.build import Miniature
from opd.shared.models.loading import load_model
from opd.shared.models.scoring import response_logprobs
from opd.shared.models.tokens import chat_prompt, load_tokenizer
from opd.shared.run_folder import RunFolder
from opd.shared.spec.loader import load_spec
from opd.shared.tasks.store import sources, splits_of
from support.gradients import STORED


@torch.no_grad()
def draw(run, update):
    spec = load_spec("reference", "local")
    run.write_spec(spec, [])
    for source in sources(spec.recipe):
        run.data.write(source, splits_of(source))
    miniature = Miniature(spec.recipe, run.data, spec.site.cache)
    models = {name: miniature.get(name.removeprefix("teacher-")) for name in spec.recipe.models}
    loaded = {name: load_model(folder, torch.device("cpu")) for name, folder in models.items()}
    base, tokenizer, draws = loaded["base"], load_tokenizer(models["base"]), torch.Generator().manual_seed(0)

    def sampled(each):
        prompt, response = chat_prompt(tokenizer, each.messages), []
        while len(response) < spec.recipe.sampling.response_tokens and response[-1:] != [tokenizer.eos_token_id]:
            chances = base(torch.tensor([prompt + response])).logits[0, -1].softmax(-1)
            response.append(int(chances.multinomial(1, generator=draws)))
        teacher = response_logprobs(loaded[f"teacher-{each.problem.task}"], [prompt], [response])
        return {"prompt": prompt, "response": response, "teacher": teacher.tolist()}

    shutil.copytree(models["base"], STORED, dirs_exist_ok=True, copy_function=shutil.copyfile)
    for name, number in (("earlier", update - 1), ("rows", update)):
        rows = map(sampled, training_prompts(run, range(number, number + 1)))
        (STORED / f"{name}.jsonl").write_bytes(json_lines(rows))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        draw(RunFolder(Path(folder)), int(sys.argv[1]))
