"""What a campaign will cost, from its spec alone."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from opd.hosted.layout import hosted_layout
from opd.hosted.prices import Rates, Usage, distilling, sampling, scoring, training
from opd.shared.cost import cost_usd
from opd.shared.spec.hosted import Dedicated
from opd.shared.spec.recipe import Recipe
from opd.shared.spec.spec import Spec
from opd.shared.tasks.problems import Source
from opd.shared.tasks.store import Store, splits_of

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


def _benchmark_responses(recipe: Recipe, task: str, data: Store | None) -> int:
    """A user's prompts are counted: in the run's frozen copy, if that is what it will use."""
    if not recipe.benchmark.enabled:
        return 0
    split, source = recipe.benchmark.split, Source.of(recipe, task)
    if not source.own:
        problems = recipe.data.dev_size if split == "dev" else recipe.data.heldout_size
    elif data and data.has(source):
        problems = data.manifest()[task]["splits"][split]["count"]
    else:
        problems = len(splits_of(source)[split])
    return problems * recipe.benchmark.samples


def _work(recipe: Recipe, asked: dict[str, int], prompt: int, response: int) -> Iterator[tuple[str, str, Usage]]:
    """Each stage's tokens, when prompts and responses have these lengths. `asked` is a benchmark's size, by task."""
    one, responses = sampling(prompt, response), sum(asked.values())
    by_teacher = sum(count for task, count in asked.items() if not recipe.is_scored(task))
    benchmark = one * responses + scoring(prompt, response) * by_teacher
    yield "baseline", f"{responses:,} responses", benchmark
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
        if recipe.is_scored(task):
            work, used = f"{work}; its benchmark", used + one * asked[task]
        yield f"teacher-{task}", work, used
    batch = recipe.batch_prompts * recipe.samples_per_prompt
    yield "student", f"{recipe.updates} updates of {batch}", distilling(prompt, response) * batch * recipe.updates
    saved = len(recipe.checkpoints)
    yield "benchmarks", f"{responses * saved:,} responses", benchmark * saved


def _by_time(dedicated: Dedicated, rates: Rates) -> Callable[[Usage], float]:
    def usd(used: Usage) -> float:
        seconds = max(used.sample, used.train) / dedicated.expected_tokens_per_s
        return cost_usd(seconds, dedicated.gpus * rates.gpu_hour) or 0.0

    return usd


def estimate(spec: Spec, rates: Rates, data: Store | None = None) -> list[Line]:
    recipe, dedicated = spec.recipe, hosted_layout(spec).dedicated
    usd = _by_time(dedicated, rates) if dedicated else rates.usd
    asked = {task: _benchmark_responses(recipe, task, data) for task in recipe.tasks}
    usual = _work(recipe, asked, *expected_lengths(recipe))
    longest = _work(recipe, asked, recipe.sampling.prompt_tokens, recipe.sampling.response_tokens)
    return [
        Line(stage, work, usd(expected), None if dedicated else max(usd(expected), usd(most)))
        for (stage, work, expected), (_, _, most) in zip(usual, longest, strict=True)
    ]
