"""From names and settings to the specs that will run, and their run folders."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from opd.frameworks.registry import CLUSTER_FRAMEWORKS, adapter_for, canonical_name
from opd.shared.adapter import Adapter
from opd.shared.errors import BadInput
from opd.shared.files import is_partial, user_path
from opd.shared.run_folder import RunFolder
from opd.shared.run_models import Models
from opd.shared.runtime.lock import LOCK_FILE
from opd.shared.spec.loader import (
    CONFIG,
    builtin_layouts,
    default_site,
    given_layout_keys,
    layout_frameworks,
    load_layout,
    load_spec,
)
from opd.shared.spec.lora import check_one_rank
from opd.shared.spec.options import OPTIONS, asked
from opd.shared.spec.spec import Spec, differences
from opd.shared.tasks.problems import system_prompt
from opd.shared.tasks.store import sources
from opd.tools.campaign import record, run_sets, workstation
from opd.tools.campaign.chain import jobs_folder
from opd.tools.campaign.executors import executor_for
from opd.tools.campaign.fitting import Fitting, Tell, fetch_configs, is_split_alike
from opd.tools.campaign.preview import preview
from opd.tools.campaign.smoke import kept_if_begun, with_resume
from opd.tools.campaign.stored_spec import changes
from opd.tools.report.terminal import say


def _local_recipe(frameworks: Sequence[str], layout: str, settings: Sequence[str]) -> str | None:
    """The recipe that one of these takes in place of `mini`. All of them then take it, to be comparable."""
    for name in map(canonical_name, frameworks):
        loaded = load_layout(layout, settings, name)
        is_mini_here = executor_for(loaded).takes_local_recipe and loaded.default_recipe == "mini"
        if is_mini_here and (recipe := adapter_for(name).local_recipe):
            return recipe
    return None


def with_options(spec: Spec, adapter: Adapter) -> Spec:
    """Teachers take turns where the framework allows it, and an option that it cannot follow is refused."""
    if spec.layout.colocate and spec.layout.colocate_teachers is None:
        joined = {"colocate_teachers": "layout.colocate_teachers" in adapter.follows}
        spec = spec.model_copy(update={"layout": spec.layout.model_copy(update=joined)})
    for field in asked(spec):
        if field not in adapter.follows:
            able = [name for name in CLUSTER_FRAMEWORKS if field in adapter_for(name).follows]
            others = f", or use {' or '.join(able)}" if able else ""
            raise BadInput(f"{field}: {spec.framework} cannot {OPTIONS[field].what}.\n{OPTIONS[field].mend}{others}.")
    return spec


def _placed(spec: Spec, given: set[str], begun: RunFolder | None, tell: Tell) -> Spec:
    """With its layout fitted to the models and, where it runs here, to this machine."""
    adapter, stored = adapter_for(spec.framework), begun.read_spec().layout if begun else None
    is_shared_out = workstation.needs_sharing_out(spec, stored)
    if not (begun or spec.layout.hosted):
        fetch_configs(spec.recipe, tell if spec.layout.nodes or is_shared_out else lambda text: None)
    if not (spec.layout.nodes or is_shared_out):
        return spec
    if is_shared_out:
        spec = workstation.with_gpu_defaults(spec, given)
    fitting = Fitting(spec.layout, given, tell)
    fitting.to_context(spec.recipe)
    if not adapter.runs_on_cpu and not (stored and is_split_alike(stored, spec.layout)):
        fitting.to_models(spec.recipe, Models(begun).ready(spec.recipe) if begun else {})
    spec = spec.model_copy(update={"layout": fitting.layout})
    if spec.layout.place.has_slurm:
        return spec

    def plan(way: Spec) -> None:
        preview(adapter.with_defaults(with_options(way, adapter)), RunFolder(user_path(default_folder("plan"))))

    spec = spec if is_shared_out else with_options(spec, adapter)  # teachers that take turns change what it uses
    return workstation.on_this_machine(spec, given, stored, plan, tell)


def resolve(
    framework: str,
    layout: str,
    recipe: str | None,
    site: str | None,
    settings: Sequence[str],
    needs_site: bool,
    check_data: bool = True,
    *,
    begun: Callable[[Spec], RunFolder | None] = lambda spec: None,
    tell: Tell = say,
) -> Spec:
    """The spec, checked as far as it can be without weights or a cluster. `begun` finds the run that it resumes."""
    recipe = recipe or _local_recipe([framework], layout, settings)
    spec = load_spec(canonical_name(framework), layout, recipe, site, settings)
    if needs_site and executor_for(spec.layout).needs_site and not (site or default_site()):
        raise BadInput(
            f"Layout {spec.layout.name} runs on a cluster, so it needs a site file.\n"
            f"Copy {(CONFIG / 'sites' / 'example.yaml').resolve()} and edit it. "
            "Then pass --site FILE, set OPD_SITE, or save it as config/site.yaml."
        )
    adapter = adapter_for(spec.framework)
    if spec.recipe.lora:
        check_one_rank(spec.recipe)
    elif "lora_rank" in spec.recipe.hosted.model_fields_set and not adapter.trains_lora:
        raise BadInput(
            f"{recipe or spec.recipe.name}: hosted.lora_rank: this recipe trains a LoRA, but {spec.framework} would "
            f"train all the weights, at the LoRA's rate of {spec.recipe.optimizer.lr:g}.\n"
            "Use tinker or fireworks, or a recipe such as mopd. If you mean that, add --set hosted=null.\n"
            "For a LoRA on a framework that trains one, give `lora: {rank: N}` in its place."
        )
    with_options(spec, adapter)  # its refusals come first
    spec = _placed(spec, given_layout_keys(layout, settings, spec.framework), begun(spec), tell)
    spec = adapter.with_defaults(with_options(spec, adapter))
    for name in layout_frameworks(layout, settings):
        try:
            load_layout(layout, settings, canonical_name(name))
        except BadInput as error:
            raise BadInput(f"Layout {spec.layout.name}: frameworks.{name}: {error}") from None
    if not check_data:
        return spec
    try:
        for source in sources(spec.recipe):
            source.dataset()
        system_prompt(spec.recipe.data)
    except BadInput as error:
        raise BadInput(f"{recipe or spec.recipe.name}: {error}") from None
    return spec


def as_smoke(spec: Spec) -> Spec:
    """Two short updates, which still take every stage through its paces."""
    return executor_for(spec.layout).for_smoke(spec)


def _usual_folders(spec: Spec, frameworks: list[str], out: Path | None) -> list[Path]:
    """Of a run on its own, and of the first of its framework in a set."""
    rest = (spec.layout.name, spec.recipe.name)
    alone = [out or default_folder(spec.framework, *rest)] if len(frameworks) == 1 else []
    member = (out or default_folder("set", "+".join(frameworks), *rest)) / f"{spec.framework}-seed{spec.recipe.seed}"
    return [*alone, member]


def _begun(folders: list[Path]) -> RunFolder | None:
    for run in (RunFolder(user_path(path)) for path in folders):
        if run.spec_path.exists() and (record.has_begun(run) or jobs_folder(run).exists()):
            return run
    return None


def framework_names(frameworks: str) -> list[str]:
    """`frameworks` is one name, several with commas, or `all`."""
    given = CLUSTER_FRAMEWORKS if frameworks.lower() == "all" else frameworks.replace(",", " ").split() or [frameworks]
    return list(dict.fromkeys(map(canonical_name, given)))


def resolve_all(
    frameworks: str,
    layout: str,
    recipe: str | None,
    site: str | None,
    settings: Sequence[str],
    needs_site: bool,
    smoke: bool,
    check_data: bool = True,
    *,
    out: Path | None = None,
    member: Callable[[Spec], Path] | None = None,
    said: set[str] | None = None,
    refused: dict[str, str] | None = None,
) -> list[Spec]:
    """A run keeps what it began on: the one in `out`, or in the folder that `member` gives. `said` is not repeated.

    With `refused`, a framework's refusal is put there, unless all are refused.
    """
    names, notes = framework_names(frameworks), set[str]() if said is None else said
    recipe = recipe or _local_recipe(names, layout, settings)

    def tell(note: str) -> None:
        if note not in notes:
            notes.add(note)
            say(note)

    def begun(spec: Spec) -> RunFolder | None:
        spec = spec.model_copy(update={"recipe": with_resume(spec.recipe)}) if smoke else spec
        return _begun([member(spec)] if member else _usual_folders(spec, names, out))

    specs, errors = [], {}
    for name in names:
        try:
            specs.append(resolve(name, layout, recipe, site, settings, needs_site, check_data, begun=begun, tell=tell))
        except BadInput as error:
            if refused is None:
                raise
            errors[name], refused[name] = error, " ".join(str(error).splitlines())
    if not specs:
        raise errors[names[0]]
    for warning in specs[0].site.warnings():
        tell(f"Warning: {warning}")
    return [as_smoke(spec) if smoke else spec for spec in specs]


def _as_started(spec: Spec, run: RunFolder) -> tuple[Spec, RunFolder]:
    """A run that began on a built-in layout's general values keeps them, where its framework now has its own."""
    if not (run.spec_path.exists() and (run.attempts() or jobs_folder(run).exists())):
        return spec, run
    spec, stored = kept_if_begun(spec, run), run.read_spec().layout
    found = changes(spec.model_copy(update={"layout": stored}), spec)
    tuned = [
        change
        for general, own in zip(builtin_layouts(), builtin_layouts(spec.framework), strict=True)
        for change in differences(general.model_dump(mode="json"), own.model_dump(mode="json"), "layout")
    ]
    if found and all(change in tuned for change in found):
        kept = ", ".join(f"{change.key} = {change.before}" for change in found)
        say(f"{run.path} keeps the layout that it was started with: {kept}.")
        return spec.model_copy(update={"layout": stored}), run
    return spec, run


def with_seed(spec: Spec, seed: int) -> Spec:
    return spec.model_copy(update={"recipe": spec.recipe.model_copy(update={"seed": seed})})


def seeded(specs: list[Spec], seeds: int, folder: Path) -> list[tuple[Spec, RunFolder]]:
    numbers = range(specs[0].recipe.seed, specs[0].recipe.seed + seeds)
    return [
        (with_seed(spec, seed), RunFolder(folder / f"{spec.framework}-seed{seed}"))
        for seed in numbers
        for spec in specs
    ]


def member_in(spec: Spec, folder: Path | None) -> tuple[Spec, RunFolder]:
    return _as_started(spec, folder_for(spec, folder))


def members_of(specs: list[Spec], seeds: int, out: Path | None) -> list[tuple[Spec, RunFolder]]:
    """One run has `out` to itself. A set's members are folders within it, and its first seed runs first."""
    first = specs[0]
    if len(specs) == seeds == 1:
        return [member_in(first, out)]
    names = "+".join(spec.framework for spec in specs)
    folder = user_path(out or default_folder("set", names, first.layout.name, first.recipe.name))
    run_sets.check_folder(folder)
    return [member_in(spec, run.path) for spec, run in seeded(specs, seeds, folder)]


def default_folder(*names: str) -> Path:
    return Path("runs") / re.sub(r"[^\w.-]+", "-", "-".join(names))


def folder_for(spec: Spec, out: Path | None) -> RunFolder:
    """A folder that holds anything but a run is refused: our files would mix with its own."""
    run = RunFolder(user_path(out or default_folder(spec.framework, spec.layout.name, spec.recipe.name)))
    others = [path for path in run.path.glob("*") if path.name != LOCK_FILE and not is_partial(path)]
    if others and not run.spec_path.exists():
        raise BadInput(f"{run.path} is not empty and is not a run folder. Choose another --out.")
    return run
