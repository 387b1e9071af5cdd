"""One fixed batch of the miniature with the reference's gradients on it, to hold each framework's loss against."""

import copy
import json
import os
import subprocess

from opd.shared.files import read_log
from support.commands import ROOT

STORED = ROOT / "tests" / "support" / "batch"
"""Written by `draw_batch`. Of updates 2 to 9, it holds the one on which Prime-RL's mask matters most."""
RATES = (0, 1e-6, 1e-4, 1e-3)
"""The student is one first Adam step of this rate ahead of the sampler. At 0 it is on-policy."""


def write_batch(path):
    import torch

    from opd.frameworks.reference.learner import distillation_loss
    from opd.shared.models.loading import load_model
    from opd.shared.models.scoring import response_logprobs

    base = load_model(STORED, torch.device("cpu"))

    @torch.no_grad()
    def scored(row):
        sampler = response_logprobs(base, [row["prompt"]], [row["response"]])
        return row | {"sampler": sampler, "teacher": torch.tensor(row["teacher"])}

    def gradient(model, rows):
        model.zero_grad()
        student = response_logprobs(model, [row["prompt"] for row in rows], [row["response"] for row in rows])
        sampler, teacher = (torch.cat([row[key] for row in rows]) for key in ("sampler", "teacher"))
        distillation_loss(student, sampler, teacher).mean().backward()
        return torch.cat([each.grad.flatten() for each in model.parameters()])

    earlier, rows = ([scored(row) for row in read_log(STORED / f"{name}.jsonl")] for name in ("earlier", "rows"))
    cases = {}
    for rate in RATES:
        model = copy.deepcopy(base)
        gradient(model, earlier)
        torch.optim.Adam(model.parameters(), lr=rate).step()
        cases[rate] = {"weights": model.state_dict(), "gradient": gradient(model, rows)}
    torch.save({"model": str(STORED), "rows": rows, "cases": cases}, path)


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
