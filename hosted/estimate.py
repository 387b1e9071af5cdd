"""What a campaign will cost, from its spec alone."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from opd.hosted.layout import hosted_layout
from opd.hosted.prices import Rates, Usage, distilling, sampling, training
from opd.shared.cost import cost_usd
from opd.shared.spec.hosted import Dedicated
from opd.shared.spec.recipe import Recipe
from opd.shared.spec.spec import Spec

_BYTES_PER_TOKEN = 3


@dataclass(frozen=True)
class Line:
    stage: str
    work: str
    expected_usd: float
    ceiling_usd: float | None
    """If every prompt and response had its full length. None where time is billed, which has no such bound."""


def expected_lengths(recipe: Recipe) -> tuple[int, int]:
    hosted, limits = recipe.hosted, recipe.sampling
    return (
        min(hosted.expected_prompt_tokens, limits.prompt_tokens),
        min(hosted.expected_response_tokens, limits.response_tokens),
    )


def _work(recipe: Recipe, prompt: int, response: int) -> Iterator[tuple[str, str, Usage]]:
    """Each stage's tokens, when prompts and responses have these lengths."""
    problems = recipe.data.dev_size if recipe.benchmark.split == "dev" else recipe.data.heldout_size
    per_task = problems * recipe.benchmark.samples if recipe.benchmark.enabled else 0
    one = sampling(prompt, response)
    yield "baseline", f"{per_task * len(recipe.tasks):,} responses", one * per_task * len(recipe.tasks)
    for task in recipe.teachers:
        teacher = recipe.hosted.teacher(task)
        if teacher.checkpoint:
            work, used = "a checkpoint", Usage()
        elif teacher.sft:
            tokens = teacher.sft.traces.stat().st_size // _BYTES_PER_TOKEN * teacher.sft.epochs
            work, used = f"SFT on about {tokens:,} tokens", Usage(train=tokens)
        else:
            rl = teacher.rl
            work = f"RL, if it takes all {rl.max_updates} updates"
            used = (one + training(prompt, response)) * (rl.max_updates * rl.batch_prompts * rl.samples_per_prompt)
        yield f"teacher-{task}", f"{work}; its benchmark", used + one * per_task
    batch = recipe.batch_prompts * recipe.samples_per_prompt
    yield "student", f"{recipe.updates} updates of {batch}", distilling(prompt, response) * batch * recipe.updates
    responses = per_task * len(recipe.tasks) * len(recipe.checkpoints)
    yield "benchmarks", f"{responses:,} responses", one * responses


def _by_time(dedicated: Dedicated, rates: Rates) -> Callable[[Usage], float]:
    def usd(used: Usage) -> float:
        seconds = max(used.sample, used.train) / dedicated.expected_tokens_per_s
        return cost_usd(seconds, dedicated.gpus * rates.gpu_hour) or 0.0

    return usd


def estimate(spec: Spec, rates: Rates) -> list[Line]:
    recipe, dedicated = spec.recipe, hosted_layout(spec).dedicated
    usd = _by_time(dedicated, rates) if dedicated else rates.usd
    longest = _work(recipe, recipe.sampling.prompt_tokens, recipe.sampling.response_tokens)
    return [
        Line(stage, work, usd(expected), None if dedicated else max(usd(expected), usd(most)))
        for (stage, work, expected), (_, _, most) in zip(_work(recipe, *expected_lengths(recipe)), longest, strict=True)
    ]
