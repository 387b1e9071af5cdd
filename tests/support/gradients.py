"""One fixed batch of the miniature with the reference's gradients on it, to hold each framework's loss against."""

import copy
import json
import os
import subprocess

from opd.frameworks.common.prompts import training_prompts
from opd.shared.models.tokens import chat_prompt, load_tokenizer
from opd.shared.run_folder import RunFolder
from opd.shared.spec.loader import load_spec
from opd.shared.tasks.store import sources, splits_of
from support.commands import ROOT

RATES = (0, 1e-6, 1e-4, 1e-3)
"""The student is one first Adam step of this rate ahead of the sampler. At 0 it is on-policy."""


def write_batch(folder, path):
    """`folder` becomes a run folder with the miniature's data."""
    import torch

    from opd.frameworks.reference.learner import distillation_loss
    from opd.shared.miniature.build import Miniature
    from opd.shared.models.loading import load_model
    from opd.shared.models.scoring import response_logprobs

    spec, run = load_spec("reference", "local"), RunFolder(folder)
    run.write_spec(spec, [])
    for source in sources(spec.recipe):
        run.data.write(source, splits_of(source))
    miniature = Miniature(spec.recipe, run.data, spec.site.cache)
    models = {name: miniature.get(name.removeprefix("teacher-")) for name in spec.recipe.models}
    loaded = {name: load_model(folder, torch.device("cpu")) for name, folder in models.items()}
    base, tokenizer, draws = loaded["base"], load_tokenizer(models["base"]), torch.Generator().manual_seed(0)
    longest = spec.recipe.sampling.response_tokens

    @torch.no_grad()
    def sampled(each):
        prompt, response = chat_prompt(tokenizer, each.messages), []
        while len(response) < longest and response[-1:] != [tokenizer.eos_token_id]:
            chances = base(torch.tensor([prompt + response])).logits[0, -1].softmax(-1)
            response.append(int(chances.multinomial(1, generator=draws)))
        sampler = response_logprobs(base, [prompt], [response])
        teacher = response_logprobs(loaded[f"teacher-{each.problem.task}"], [prompt], [response])
        return {"prompt": prompt, "response": response, "sampler": sampler, "teacher": teacher}

    def gradient(model, rows):
        model.zero_grad()
        student = response_logprobs(model, [row["prompt"] for row in rows], [row["response"] for row in rows])
        sampler, teacher = (torch.cat([row[key] for row in rows]) for key in ("sampler", "teacher"))
        distillation_loss(student, sampler, teacher).mean().backward()
        return torch.cat([each.grad.flatten() for each in model.parameters()])

    earlier, rows = ([sampled(each) for each in training_prompts(run, range(n, n + 1))] for n in (1, 2))
    cases = {}
    for rate in RATES:
        model = copy.deepcopy(base)
        gradient(model, earlier)
        torch.optim.Adam(model.parameters(), lr=rate).step()
        cases[rate] = {"weights": model.state_dict(), "gradient": gradient(model, rows)}
    torch.save({"model": str(models["base"]), "rows": rows, "cases": cases}, path)


def gradient_errors(python, script, *arguments, paths=()):
    """Runs a script that ends in `FixedBatch.report`, and returns {variant: {rate: error}}. `pytest -rP` shows them."""
    env = {"PYTHONPATH": ":".join(map(str, [*paths, ROOT / "tests"])), "TORCHDYNAMO_DISABLE": "1"}
    argv = list(map(str, [python, script, *arguments]))
    done = subprocess.run(argv, env=os.environ | env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    found = json.loads(next(line for line in done.stdout.splitlines() if line.startswith('{"errors"')))["errors"]
    for variant, errors in found.items():
        print(f"{variant}: " + " | ".join(f"{error:.0e}" if error < 0.01 else f"{error:.2f}" for error in errors))
    return {variant: dict(zip(RATES, errors, strict=True)) for variant, errors in found.items()}
