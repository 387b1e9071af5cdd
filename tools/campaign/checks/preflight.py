"""Checks before anything is queued. They report every finding at once."""

import contextlib
import importlib.util
import os
import re
import shutil
import subprocess
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from opd.frameworks.registry import adapter_for
from opd.shared.engines.servers import site_flags
from opd.shared.errors import BadInput
from opd.shared.plan import Plan
from opd.shared.run_folder import RunFolder
from opd.shared.run_models import Models
from opd.shared.runtime import slurm
from opd.shared.runtime.containers import container_of
from opd.shared.sizes import size_texts
from opd.shared.spec.cluster import Runtime
from opd.shared.spec.recipe import MINIATURE, is_folder
from opd.shared.spec.spec import Spec
from opd.tools.campaign.checks import memory, teacher_prompts
from opd.tools.campaign.models import IS_THE_STUDENT, teacher_findings, used_runtimes
from opd.tools.campaign.preview import preview
from opd.tools.evaluation.serving import Fleet

_ON = r"[\w.-]*=(?!false|none|0\b)"
_BAD_PAIRS = [
    (rf"dynamic[-_](batch|bsz){_ON}", r"=bshd", "Dynamic batching cannot be used with the bshd format. Use thd."),
    (
        r"cp[-_]style=ring",
        r"student=.*qwen3[._][56]",
        "Ring context parallelism fails on linear attention. Use Ulysses.",
    ),
    (
        rf"rout(er|ing)[-_]replay{_ON}",
        rf"(hierarchical[-_]cache|kv[-_\w]*offload){_ON}",
        "Router replay cannot be used with KV-cache offload.",
    ),
    (
        r"(optimization|fsdp_config.model|main[-_]params)[-_]dtype=(bf16|bfloat16)",
        r"small_lr=true",
        "bf16 master weights lose most of a step this small. Keep them in fp32.",
    ),
]
_PACKAGES = {
    "verl": "verl",
    "prime-rl": "prime_rl",
    "vllm": "vllm",
    "sglang": "sglang",
    "miles": "sglang",
    "slime": "sglang",
}
"""What each runtime must be able to import. Miles and Slime themselves run from a checkout."""
_LOOK_UP = "import importlib.util, sys; print('found' if importlib.util.find_spec(sys.argv[1]) else 'absent')"
_CHECKPOINT_FACTOR = 8  # of the bf16 weights: fp32 masters and two moments, the framework's bf16 copy, and the export


def _flat(value: object, key: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _flat(item, f"{key}.{name}")
    else:
        yield f"{key}={value}"


def _layout_findings(spec: Spec) -> Iterator[str]:
    trainer, recipe, gpus = spec.layout.trainer, spec.recipe, spec.role_gpus("trainer")
    group, samples = (
        trainer.tensor_parallel * trainer.context_parallel,
        recipe.batch_prompts * recipe.samples_per_prompt,
    )
    if gpus % group:
        yield f"layout.trainer: tensor_parallel x context_parallel is {group}, which does not divide {gpus} GPUs."
    elif samples % (gpus // group):
        yield f"batch_prompts: {samples} samples cannot be shared equally by {gpus // group} trainer replicas."
    if gpus % trainer.expert_parallel:
        yield f"layout.trainer.expert_parallel: {trainer.expert_parallel} does not divide the {gpus} trainer GPUs."
    if trainer.sequence_parallel and trainer.tensor_parallel == 1:
        yield "layout.trainer.sequence_parallel needs a tensor_parallel above 1."
    if (room := trainer.tokens_per_gpu * trainer.context_parallel) < recipe.sampling.context_tokens:
        yield (
            f"layout.trainer: tokens_per_gpu x context_parallel is {room:,}, so the first full sample of "
            f"{recipe.sampling.context_tokens:,} tokens would not fit. Raise either."
        )


def recipe_findings(spec: Spec, plan: Plan | None) -> Iterator[str]:
    """Those that need no file, cluster or network."""
    recipe = spec.recipe
    if spec.layout.trainer_gpus:
        yield from _layout_findings(spec)
    settings = {each.key: each.value for each in plan.settings} if plan else {}
    facts = {"student": recipe.student.model, "small_lr": recipe.optimizer.lr < 1e-5}
    text = "\n".join(_flat(settings | spec.site.runtime(spec.framework).settings | facts)).lower()
    yield from (
        f"runtimes.{spec.framework}.settings: {why}"
        for one, other, why in _BAD_PAIRS
        if re.search(one, text) and re.search(other, text)
    )
    for name, model in recipe.models.items():
        if recipe.check_teachers and name != "base" and model == recipe.models["base"]:
            yield f"{name} {IS_THE_STUDENT}"
    for name in used_runtimes(spec):
        if refusal := container_of(spec.site, name).refusal:
            yield f"runtimes.{name}.image: {refusal}"
        if name != spec.framework and recipe.benchmark.enabled:
            try:
                site_flags(name, spec.site.runtime(name))
            except BadInput as error:
                yield str(error)
    if spec.site.max_usd is not None and spec.usd_per_hour is None:
        yield "max_usd cannot be kept without a price. Set layout.gpu, and that GPU's usd_per_hour in the site."


def _path_findings(spec: Spec, run: RunFolder) -> Iterator[str]:
    site, paths = spec.site, {"--out": run.path, "scratch_dir": spec.site.scratch_dir}
    for name, (source, _) in spec.recipe.models.items():
        if is_folder(source) and not (Path(source) / "config.json").is_file():
            yield f"{name}: {source} is not a Hugging Face model folder: it has no config.json."
        files = sorted(Path(source).glob("*.safetensors")) if is_folder(source) else []
        for link in [path for path in files if not path.exists()][:1]:
            yield f"{name}: {link} is a link to a file that is gone. Download the model again."
    started = {spec.framework, site.benchmark.engine} if spec.recipe.benchmark.enabled else {spec.framework}
    for name, runtime in used_runtimes(spec).items():
        if not spec.layout.place.has_slurm and name in started and container_of(site, name).needs_slurm:
            yield f"runtimes.{name}.image: Pyxis needs Slurm. Without it, use an environment or `container: apptainer`."
        image = [Path(runtime.image)] if runtime.image and "://" not in runtime.image else []
        python = [runtime.environment / "bin" / runtime.python] if runtime.environment else []
        yield from (
            f"runtimes.{name}: there is no {path}." for path in (*image, *python, *runtime.mounts) if not path.exists()
        )
        if runtime.image:
            paths |= {f"runtimes.{name}.mounts.{index}": path for index, path in enumerate(runtime.mounts)}
            paths |= {model: Path(source) for model, (source, _) in spec.recipe.models.items() if is_folder(source)}
            paths["cache_dir"] = site.cache
    is_parsed = spec.layout.place.has_slurm or any(site.runtime(name).image for name in started)
    for key, path in paths.items():
        if is_parsed and (bad := sorted(set(str(path)) & set(slurm.UNSAFE_IN_PATHS))):
            yield f"{key}: Slurm or a container would misread {bad[0]!r} in {str(path)!r}. Choose a path without it."


def _glimpse(source: str, revision: str | None) -> tuple[str, int] | None:
    """A folder with the model's tokenizer, and the size of its weights. What cannot be had now waits for `assets`."""
    if is_folder(source):
        return source, sum(path.stat().st_size for path in Path(source).glob("*.safetensors") if path.exists())
    if source.startswith(MINIATURE):
        return None
    from huggingface_hub import errors, hf_hub_download, model_info

    try:
        files = model_info(source, revision=revision, files_metadata=True, timeout=15).siblings or []
        folder = Path(hf_hub_download(source, "tokenizer.json", revision=revision)).parent
        for name in {each.rfilename for each in files}.intersection(teacher_prompts.FILES):
            hf_hub_download(source, name, revision=revision)
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError, errors.GatedRepoError):
        raise BadInput(
            f"the hub has no model {source} that you may read. Check its name and revision, or export HF_TOKEN."
        ) from None
    except Exception:  # noqa: BLE001 (a login node may be offline, and the hub's client has many ways to say so)
        return None
    return str(folder), sum(each.size or 0 for each in files if each.rfilename.endswith(".safetensors"))


def _free_bytes(path: Path) -> int:
    return shutil.disk_usage(path).free


def _disk_findings(needs: list[tuple[str, Path, int]]) -> Iterator[str]:
    """What goes to one file system adds up."""
    disks = defaultdict(list)
    for what, path, size in (need for need in needs if need[2]):
        existing = next(each for each in (path, *path.parents) if os.path.isdir(each))  # noqa: PTH112
        disks[existing.stat().st_dev].append((f"{what} in {path}", existing, size))
    for shares in disks.values():
        if (needed := sum(size for *_, size in shares)) > (free := _free_bytes(shares[0][1])):
            listing = ", ".join(what for what, *_ in shares)
            had, wanted = size_texts(free, needed)
            yield f"The disk has {had} free, but needs about {wanted} for {listing}. Make room, or use another disk."


def model_findings(spec: Spec, run: RunFolder, members: int) -> Iterator[str]:
    from huggingface_hub.constants import HF_HUB_CACHE

    ready, folders, sizes = Models(run).ready(spec.recipe), {}, {}
    for name, (source, revision) in spec.recipe.models.items():
        try:
            if found := _glimpse(ready.get(name, source), revision):
                folders[name], sizes[name] = found
        except BadInput as error:
            yield f"{name}: {error}"
    with contextlib.suppress(OSError):
        yield from teacher_findings(spec.recipe, folders)
    adapter = adapter_for(spec.framework)
    left = [update for update in spec.recipe.checkpoints if update > adapter.resume_point(run)]
    absent = {name for name, folder in folders.items() if not any(Path(folder).glob("*.safetensors"))}
    if left:
        yield from teacher_prompts.prompt_findings(spec, folders)
        yield from memory.node_findings(spec, None if "base" in absent else folders.get("base"))
    count = len(left) * members
    each_checkpoint = sizes.get("base", 0) * (3 if adapter.runs_on_cpu else _CHECKPOINT_FACTOR)
    yield from _disk_findings(
        [
            (f"{count} checkpoint{'' if count == 1 else 's'}", run.path, count * each_checkpoint),
            ("the models", Path(HF_HUB_CACHE), sum(sizes[name] for name in absent)),
            ("fused teachers", spec.site.cache, sum(sizes[name] for name in absent - {"base"})),
        ]
    )


def _lacks(runtime: Runtime, package: str) -> bool:
    """Only an environment can be asked from here. One whose Python does not run on this node is passed."""
    if runtime.environment is None or "PYTHONPATH" in runtime.env_prepend | runtime.env_append:
        return False
    argv = [str(runtime.environment / "bin" / runtime.python), "-c", _LOOK_UP, package]
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        done = subprocess.run(argv, env=os.environ | runtime.env, cwd="/", capture_output=True, timeout=60, check=False)
        return done.stdout.strip() == b"absent"
    return False


def runtime_findings(spec: Spec, plan: Plan) -> Iterator[str]:
    needed = {process.runtime for process in plan.processes if process.runtime}
    engine = Fleet.of(spec).engine
    if spec.recipe.benchmark.enabled and engine != "builtin" and importlib.util.find_spec(engine) is None:
        needed.add(engine)
    for name in sorted(needed - spec.site.runtimes.keys()):
        yield f"runtimes.{name}: the site does not say where it is. Give its image or environment, or {{}} for PATH."
    for name in sorted(needed & spec.site.runtimes.keys() & _PACKAGES.keys()):
        if _lacks(runtime := spec.site.runtime(name), _PACKAGES[name]):
            yield f"runtimes.{name}: {runtime.environment} has no {_PACKAGES[name]} installed."


def checked_plan(
    spec: Spec, run: RunFolder, members: int, more: Callable[[Spec, RunFolder, Plan | None], Iterator[str]]
) -> Plan:
    """The plan, with stand-in hosts, or else everything that stands in its way. `members` share its disk."""
    findings, plan = [], None
    try:
        adapter_for(spec.framework).check_installed(spec)
        Fleet.of(spec)
        plan = preview(spec, run)
    except BadInput as error:
        findings.append(str(error))
    checks = [recipe_findings(spec, plan), _path_findings(spec, run), model_findings(spec, run, members)]
    for each in (*checks, more(spec, run, plan)):
        try:
            for finding in each:
                findings.append(finding)
        except BadInput as error:
            findings.append(str(error))
    if findings or plan is None:
        unique = list(dict.fromkeys(findings))
        raise BadInput(
            unique[0] if len(unique) == 1 else "Nothing was started:\n" + "\n".join(f"- {each}" for each in unique)
        )
    return plan
