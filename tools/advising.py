"""The Python API for advice. Bad input raises `BadInput`."""

import dataclasses
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from opd.shared.errors import BadInput
from opd.shared.files import user_path, write_bytes
from opd.shared.spec.loader import load_site
from opd.shared.spec.recipe import Recipe
from opd.tools.campaign.resolve import default_folder
from opd.tools.estimating import calibration_for
from opd.tools.report.formatting import amount
from opd.tools.report.terminal import silenced
from opd.tools.search import layout_files, showing
from opd.tools.search.placing import MOST_NODES
from opd.tools.search.question import Question
from opd.tools.search.ranking import NOISE, Limits, Search, Trial
from opd.tools.search.result import Advice, Advised
from opd.tools.search.space import Space

_TO_DROP = "To see them all the same, give --set layout.in_flight=N."
_PLOT = "cost-against-time.png"


def _limit(option: str, key: str, value: object) -> float | None:
    """Read as the site's key of that kind is."""
    if value is None:
        return None
    try:
        return float(getattr(load_site("example", [f"site.{key}={value}"]), key))
    except TypeError:
        raise BadInput(f"{option} is empty. Give it a value, or leave it out.") from None
    except BadInput as error:
        raise BadInput(f"{option}: {str(error).partition(f': {key}: ')[2] or error}") from None


def _with_more_lag(space: Space) -> Space:
    recipe = space.base.recipe.model_copy(update={"max_policy_lag": space.base.recipe.max_policy_lag + 1})
    return dataclasses.replace(space, base=space.base.model_copy(update={"recipe": recipe}))


def _advised(trial: Trial, best_at: list[str], path: Path, recipe: Recipe, options: list[str]) -> Advised:
    spec, found = trial.spec, trial.estimate.model_copy(update={"layout": path.stem})
    lag = spec.recipe.max_policy_lag
    changes = {} if lag == recipe.max_policy_lag else {"max_policy_lag": lag}
    options = options + [word for key, value in changes.items() for word in ("--set", f"{key}={value}")]
    return Advised(
        **found.model_dump(include=set(Advised.model_fields) - {"layout"}),
        layout=path,
        gpu_hours=trial.gpu_hours,
        token_share=trial.token_share,
        nodes=len(spec.layout.nodes),
        summary=layout_files.summary(spec),
        best_at=best_at,
        inside_what_has_run=not trial.untried,
        untried=trial.untried,
        basis=found.figures["training_s"].basis,
        recipe_changes=changes,
        command=shlex.join(["opd", "run", spec.framework, str(path), *options]),
        estimate=found,
    )


def _why_none(space: Space, search: Search) -> str:
    if any(trial.spec.framework == space.base.framework for trial in search.screened):
        lost = 1 - search.least_token_share
        return f"Its layouts drop so many late samples that they train on over {lost:.0%} fewer tokens. {_TO_DROP}"
    if refusal := search.refusals.get(space.base.framework):
        return refusal
    for role, need in space.misfits.items():
        return f"Of the {role}'s settings, the nearest has the verdict `{need.verdict}`. {need.reason}"
    return f"The trainer, the engines and the teachers have no room together within --max-nodes {search.most_nodes}."


def _nearest_miss(search: Search) -> str:
    if trial := search.nearest_miss:
        takes = amount(trial.estimate.total_usd, trial.estimate.total_s)
        return (
            f"None is within {amount(search.limits.usd, search.limits.seconds)}. The nearest takes {takes} with its "
            f"exports and benchmarks: {trial.spec.framework} on {layout_files.summary(trial.spec)}."
        )
    if trial := search.on_more_nodes():
        nodes = len(trial.spec.layout.nodes)
        return f"The nearest needs --max-nodes {nodes}: {trial.spec.framework} on {layout_files.summary(trial.spec)}."
    return "No framework has a layout that fits and that it accepts."


def _notes(plans: list[Trial]) -> Iterator[str]:
    first = plans[0]
    level = [str(at) for at, plan in enumerate(plans, 1) if plan.gpu_hours <= (1 + NOISE) * first.gpu_hours]
    if len(level) > 1:
        yield f"Plans {' and '.join(level)} are level: other seeds might swap them."
    if host := max((plan.estimate.host.gib or 0 for plan in plans if plan.estimate.host), default=0):
        yield f"The nodes' own memory is not judged. Plans need up to {host:,.0f} GiB a node: see `opd estimate`."
    yield from dict.fromkeys(note for plan in plans for note in plan.estimate.notes)


def advise(
    *,
    recipe: str | Path = "mopd",
    gpu: str = "H100",
    max_nodes: int = 3,
    out: str | Path | None = None,
    frameworks: str = "all",
    site: str | Path | None = None,
    settings: Sequence[str] = (),
    like: str | Path | None = None,
    budget: float | str | None = None,
    deadline: float | str | None = None,
    allow_recipe_change: bool = False,
) -> Advice:
    """What `opd advise` finds and writes, with its options. `deadline` is seconds, or a duration such as `4h`."""
    if isinstance(settings, str):
        raise BadInput(f"settings is a list: write [{settings!r}].")
    if not 1 <= max_nodes <= MOST_NODES:
        raise BadInput(f"--max-nodes is from 1 to {MOST_NODES}, and not {max_nodes}.")
    with silenced():
        question = Question.of(frameworks, str(recipe), gpu, None if site is None else str(site), settings)
    base = question.bases[0]
    assert base.layout.gpu
    limits = Limits(
        _limit("--budget", "max_usd", None if budget is None else str(budget).removeprefix("$")) or base.site.max_usd,
        _limit("--deadline", "time_limit", f"{deadline:.0f}s" if isinstance(deadline, int | float) else deadline),
    )
    if limits.usd and base.usd_per_hour is None:
        raise BadInput(f"A budget needs a price: add --set site.gpus.{base.layout.gpu}.usd_per_hour=USD.")
    folder = user_path(Path(out or Path("advice") / default_folder(base.recipe.name, base.layout.gpu).name))
    if any(each.is_file() for each in (folder, *folder.parents)):
        raise BadInput(f"--out {folder}: a file is in the way. Give a folder.")

    spaces, left_out = question.spaces(calibration_for(like), None if like is None else Path(like))
    search = Search(spaces + [_with_more_lag(each) for each in spaces if allow_recipe_change], max_nodes, limits)
    if any("in_flight" in space.pinned for space in spaces):
        search.least_token_share = 0
    found = search.plans() if spaces else {}
    for space in spaces:
        if not any(trial.spec.framework == space.base.framework for trial in search.keeping(search.screened)):
            left_out[space.base.framework] = _why_none(space, search)
    advice = Advice(
        recipe=base.recipe.name,
        gpu=base.layout.gpu,
        plans=[],
        left_out=left_out,
        layouts_played=len(search.screened),
    )
    if not found:
        return advice.model_copy(update={"nearest_miss": _nearest_miss(search)})

    from opd.tools.search.plot import cost_against_time

    options = ["--recipe", str(recipe), *(["--site", str(site)] if site else [])]
    options += [word for each in settings if not each.strip().startswith("layout.") for word in ("--set", each)]
    plans = list(found)
    for trial, path in zip(plans, layout_files.paths_for([each.spec for each in plans], folder), strict=True):
        advice.plans.append(plan := _advised(trial, found[trial], path, base.recipe, options))
        estimated = f"Estimated for recipe {base.recipe.name}: {amount(plan.cost_usd, plan.training_s)} of training."
        layout_files.write(path, trial.spec.layout, [*showing.remarks(plan), estimated])
    advice.plot, advice.notes = folder / _PLOT, list(_notes(plans))
    if stale := layout_files.earlier(folder, [plan.layout for plan in advice.plans]):
        advice.notes.append(f"From an earlier search, and not among these plans: {', '.join(stale)}.")
    others = search.keeping(search.screened)
    write_bytes(advice.plot, cost_against_time(plans, others, f"{advice.recipe} on {advice.gpu}: estimates"))
    return advice
