"""`--smoke`: every stage of the full run at its least, with a save and a resume between its two updates."""

from opd.frameworks.registry import adapter_for
from opd.shared.adapter import Adapter
from opd.shared.run_folder import RunFolder
from opd.shared.runtime.attempts import Attempt
from opd.shared.spec.recipe import Recipe
from opd.shared.spec.site import Site
from opd.shared.spec.spec import Spec, differences
from opd.tools.evaluation.serving import Fleet
from opd.tools.report.terminal import say

PAUSE_AFTER = 1
_SUFFIX, _UPDATES, _RESPONSE_TOKENS, _PROBLEMS, _SAMPLES = "-smoke", 2, 512, 8, 2
_WORK_S = 15 * 60  # beyond start-up: an update, and a save of the whole optimizer
_SINCE_ADDED = {"checkpoint_every", "benchmark.enabled", "benchmark.samples", "data.dev_size", "data.heldout_size"}


def is_smoke(spec: Spec) -> bool:
    """Whether it is one that resumes. A hosted smoke run, and one that was begun without a resume, save only once."""
    recipe = spec.recipe
    return recipe.name.endswith(_SUFFIX) and (recipe.updates, recipe.checkpoint_every) == (_UPDATES, PAUSE_AFTER)


def resumes_key(spec: Spec) -> str:
    """The site's key that limits this run's resumes."""
    return "smoke.max_resumes" if is_smoke(spec) else "slurm.max_resumes"


def limit_s(site: Site, usual: int, loads: int = 1) -> int:
    """For a job with GPUs. The site's `startup_timeout` says how long a cold start may take there."""
    return site.smoke.time_limit or min(usual, loads * site.startup_timeout + _WORK_S)


def _short(recipe: Recipe, **more: object) -> Recipe:
    sampling = recipe.sampling
    sampling = sampling.model_copy(update={"response_tokens": min(sampling.response_tokens, _RESPONSE_TOKENS)})
    return recipe.model_copy(update={"name": recipe.name + _SUFFIX, "updates": _UPDATES, "sampling": sampling, **more})


def with_resume(recipe: Recipe) -> Recipe:
    benchmark, data = recipe.benchmark, recipe.data
    if not recipe.is_miniature:  # its models are trained from its data, and would be again
        size = f"{benchmark.split}_size"
        data = data.model_copy(update={size: min(getattr(data, size), _PROBLEMS)})
    benchmark = benchmark.model_copy(update={"samples": min(benchmark.samples, _SAMPLES)})
    return _short(recipe, checkpoint_every=PAUSE_AFTER, benchmark=benchmark, data=data)


def for_service(recipe: Recipe) -> Recipe:
    """A service has no engine of ours to try, and bills each token."""
    benchmark = recipe.benchmark.model_copy(update={"enabled": False})
    hosted = recipe.hosted.for_smoke(filter(recipe.is_scored, recipe.teachers))
    unscored = {task: recipe.hosted.teacher(task) for task in recipe.teachers if not recipe.is_scored(task)}
    hosted = hosted.model_copy(update={"teachers": hosted.teachers | unscored})  # RL cannot stand in for their SFT
    return _short(recipe, checkpoint_every=_UPDATES, benchmark=benchmark, hosted=hosted)


def for_queue(spec: Spec) -> Site:
    """Short limits, and one benchmark engine of the size that the full run's widest model takes."""
    site = spec.site
    widths = (Fleet.of(spec).for_model(name, spec).tensor_parallel for name in spec.recipe.models)
    gpus = site.benchmark.gpus or max(widths)
    short = {
        "time_limit": site.time_limit and limit_s(site, site.time_limit),
        "slurm": site.slurm.model_copy(update={"max_resumes": site.smoke.max_resumes}),
        "benchmark": site.benchmark.model_copy(update={"gpus": gpus}),
    }
    return site.model_copy(update=short)


def kept_if_begun(spec: Spec, run: RunFolder) -> Spec:
    """A smoke run that was begun without a resume and a benchmark goes on without them."""
    stored = run.read_spec().recipe
    if not is_smoke(spec) or stored.checkpoint_every != _UPDATES or stored.benchmark.enabled:
        return spec
    found = differences(stored.model_dump(mode="json"), spec.recipe.model_dump(mode="json"))
    if not {each.key for each in found} <= _SINCE_ADDED:
        return spec
    say(f"{run.path} was begun as a smoke run with no resume and no benchmark. Another --out gets both.")
    return spec.model_copy(update={"recipe": stored})


def for_launch(spec: Spec, adapter: Adapter, finished: int) -> Spec:
    """A framework that runs on a CPU could finish before anything stopped it, so its first launch is planned short."""
    if is_smoke(spec) and finished < PAUSE_AFTER and adapter.runs_on_cpu:
        return spec.model_copy(update={"recipe": spec.recipe.model_copy(update={"updates": PAUSE_AFTER})})
    return spec


def is_stopped_by_us(spec: Spec, adapter: Adapter, attempt: Attempt) -> bool:
    """Any other is stopped as a preemption would stop it: Megatron refuses to resume with another number of updates."""
    return is_smoke(spec) and attempt.start.resumed_after < PAUSE_AFTER and not adapter.runs_on_cpu


def has_paused(spec: Spec, run: RunFolder) -> bool:
    """Whether the latest launch was a smoke run's first, and reached its save."""
    if not is_smoke(spec) or adapter_for(spec.framework).resume_point(run) != PAUSE_AFTER:
        return False
    return any(each.start.resumed_after < PAUSE_AFTER for each in run.attempts("train")[-1:])


def untried(spec: Spec, run: RunFolder) -> str:
    """What to say once training has ended, if its second update was saved before it could be stopped."""
    if is_smoke(spec) and not any(each.start.resumed_after for each in run.attempts("train")):
        return "Warning: training ended before it could be stopped, so this smoke run has not tried a resume."
    return ""
