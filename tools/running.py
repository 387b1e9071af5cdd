"""The Python API for runs. It prints only with `verbose`. Bad input raises `BadInput`, and a failure `RunFailed`."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from opd.shared.errors import BadInput, choose
from opd.shared.files import user_path
from opd.shared.plan import Plan
from opd.shared.spec.spec import Spec
from opd.tools.campaign import resolve, run_sets
from opd.tools.campaign.campaign import run_members
from opd.tools.campaign.executors import write_and_show
from opd.tools.campaign.executors.progress import Status
from opd.tools.campaign.parity import show_parity
from opd.tools.campaign.status import follow, status_of
from opd.tools.report.terminal import silenced

MOST_SEEDS = 100


@dataclass(frozen=True)
class Planned:
    plans: dict[str, Plan]
    refused: dict[str, str]
    """Both by framework. Only one of several is listed as refused; otherwise that raises."""
    folder: Path | None
    """Where they were written."""


def _specs(
    frameworks: str,
    layout: str | Path,
    recipe: str | Path | None,
    site: str | Path | None,
    settings: Sequence[str],
    budget: float | str | None,
    *,
    smoke: bool,
    needs_site: bool,
    executor: str | None = None,
    out: str | Path | None = None,
) -> list[Spec]:
    if isinstance(settings, str):
        raise BadInput(f"settings is a list: write [{settings!r}].")
    if budget is not None:
        settings = [*settings, f"site.max_usd={str(budget).removeprefix('$')}"]
    if executor is not None:
        settings = [*settings, f"layout.executor={choose('executor', executor, ('local', 'slurm'))}"]
    recipe, site = (None if each is None else str(each) for each in (recipe, site))
    folder = None if out is None else Path(out)
    return resolve.resolve_all(frameworks, str(layout), recipe, site, settings, needs_site, smoke, out=folder)


def plan(
    frameworks: str,
    layout: str | Path,
    *,
    recipe: str | Path | None = None,
    site: str | Path | None = None,
    settings: Sequence[str] = (),
    out: str | Path | None = None,
    smoke: bool = False,
    budget: float | str | None = None,
    executor: str | None = None,
    verbose: bool = False,
) -> Planned:
    """What `opd plan` writes, with its options. `frameworks` is one name, several with commas, or `all`."""
    folder = None if out is None else user_path(Path(out))
    with contextlib.nullcontext() if verbose else silenced():
        specs = _specs(
            frameworks,
            layout,
            recipe,
            site,
            settings,
            budget,
            smoke=smoke,
            needs_site=False,
            executor=executor,
            out=out,
        )
        if len(specs) > 1:
            return Planned(*show_parity(specs, folder), folder)
        ((spec, own),) = resolve.members_of(specs, 1, folder)
        return Planned({spec.framework: write_and_show(spec, own)}, {}, own.path)


def run(
    frameworks: str,
    layout: str | Path,
    *,
    recipe: str | Path | None = None,
    site: str | Path | None = None,
    settings: Sequence[str] = (),
    out: str | Path | None = None,
    seeds: int = 1,
    smoke: bool = False,
    budget: float | str | None = None,
    detach: bool = False,
    allow_recipe_change: bool = False,
    executor: str | None = None,
    verbose: bool = False,
) -> list[Path]:
    """What `opd run` does, with its options. Returns the folder of each run. Called again, it resumes."""
    if not 1 <= seeds <= MOST_SEEDS:
        raise BadInput(f"seeds is how many seeds to run, from 1 to {MOST_SEEDS}.")
    with contextlib.nullcontext() if verbose else silenced():
        specs = _specs(
            frameworks, layout, recipe, site, settings, budget, smoke=smoke, needs_site=True, executor=executor, out=out
        )
        members = resolve.members_of(specs, seeds, None if out is None else Path(out))
        run_members(members, allow_recipe_change, detach)
    return [each.path for _, each in members]


def status(run: str | Path, *, wait: bool = False, verbose: bool = False) -> list[Status]:
    """Of one run, or of each member of a set. With `wait`, once none of them has work under way."""
    runs = run_sets.runs_in(Path(run))
    with contextlib.nullcontext() if verbose else silenced():
        return follow(runs) if wait else [status_of(each) for each in runs]
