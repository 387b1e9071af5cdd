"""A small recipe of a user's own prompts, and the reverse KL worked out without opd-bench."""

import json
import shutil


def write_recipe(folder, tasks, student="a/student", rows=40):
    """A fifth of the rows are held out."""
    lines = (f"Say {chr(65 + number % 26)}{number}.,{number + 1}\n" for number in range(rows))
    (folder / "prompts.csv").write_text("question,answer\n" + "".join(lines))
    recipe = {
        "student": {"model": str(student)},
        "tasks": {name: {"file": "prompts.csv", "prompt_field": "question"} | task for name, task in tasks.items()},
        "data": {"system_prompt": None},
        "sampling": {"context_tokens": 64, "response_tokens": 12, "thinking": False},
        "benchmark": {"samples": 2},
    }
    (folder / "recipe.yaml").write_text(json.dumps(recipe))
    return folder / "recipe.yaml"


def perturbed(source, folder):
    """A copy of a model, with a little noise on its weights."""
    import torch
    from transformers import AutoModelForCausalLM

    model, noise = AutoModelForCausalLM.from_pretrained(source), torch.Generator().manual_seed(0)
    for parameter in model.parameters():
        parameter.data += 0.05 * torch.randn(parameter.shape, generator=noise)
    model.save_pretrained(shutil.copytree(source, folder))
    return folder


def direct_kl(benchmark, student, teacher):
    """Per token of a benchmark's responses: from the tokens that were drawn, and over the whole vocabulary."""
    import torch
    from transformers import AutoModelForCausalLM

    models = [AutoModelForCausalLM.from_pretrained(each, dtype=torch.float32) for each in (student, teacher)]
    sampled, whole = [], []
    for row in map(json.loads, (benchmark / "responses.jsonl").read_text().splitlines()):
        if tokens := row.get("token_ids"):
            ids = torch.tensor([row["prompt_ids"] + tokens])
            with torch.no_grad():
                ours, theirs = (model(ids).logits[0, -len(tokens) - 1 : -1].log_softmax(-1) for model in models)
            sampled += (ours - theirs)[range(len(tokens)), tokens].tolist()
            whole += (ours.exp() * (ours - theirs)).sum(-1).tolist()
    return sum(sampled) / len(sampled), sum(whole) / len(whole)
