"""The plan that Miles and Slime share: SGLang teachers, a Ray cluster, and their own driver with our hooks."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import ClassVar

import yaml

from opd.frameworks.common import staging
from opd.frameworks.common.layouts import gpus_by_node, require_layout
from opd.frameworks.common.model_facts import text_config
from opd.frameworks.common.prompts import data_process
from opd.frameworks.common.ray import FREE_PORTS, ray_cluster
from opd.frameworks.common.samples import recorded_samples
from opd.frameworks.common.staging import in_runtime, version_process
from opd.frameworks.slime_family import layout_flags, logs, settings, site_settings
from opd.frameworks.slime_family.checkpoints import Checkpoints
from opd.frameworks.slime_family.hooks.flags import command_line
from opd.frameworks.slime_family.layout_flags import FRACTION_IN_TURNS
from opd.frameworks.slime_family.model import (
    Flags,
    context_env,
    conversion_gpus,
    has_draft_head,
    model_flags,
    rope_scaling,
)
from opd.frameworks.slime_family.teachers import teacher_servers
from opd.shared.adapter import Adapter, Launch
from opd.shared.errors import RunFailed
from opd.shared.files import read_json
from opd.shared.parity import FRAMEWORK, Ledger
from opd.shared.plan import Endpoint, Placement, Plan, Process
from opd.shared.records import Metrics, Sample, Update
from opd.shared.run_folder import RunFolder
from opd.shared.spec.spec import Spec
from opd.shared.workings import Workings

_HOOK_SETTINGS, _PROMPTS, _LOG = "hooks.yaml", "prompts.jsonl", "logs/trainer.log"
_NEEDS = (
    "torch",
    "ray",
    "megatron.core",
    "transformer_engine",
    "flash_attn:flash-attn",
    "sglang:sglang>=0.5.15",  # for --mamba-radix-cache-strategy and --cuda-graph-backend-*
    "sglang_router:sglang-router",
)
_LINEAR_ATTENTION = "fla:flash-linear-attention>=0.4.2"  # both images' version; Miles's context parallelism needs it
_RAY_ENV = {"RAY_memory_monitor_refresh_ms": "0"}  # Ray would kill a rank of CPU Adam on a node that is nearly full
_NVSWITCH_GPUS = ("H", "B", "GB")
_CHECKPOINT_SHAPE = ("--mtp-num-layers", "--use-precision-aware-optimizer")
"""A checkpoint's optimizer loads only under the values with which it was saved."""


def _refuse_resume_without_optimizer(ledger: Ledger, saved: Checkpoints) -> None:
    update, layout = saved.latest(), ledger.spec.layout
    if not 0 < update < ledger.spec.recipe.updates:
        return
    if site_settings.site_flags(ledger.spec).get("--no-load-optim"):
        return  # the site asks for it, and the plan declares that
    earlier = saved.flags_of(update)
    if earlier.get("--no-save-optim") if earlier else not layout.save_optimizer:
        ledger.refuse(
            "layout.save_optimizer",
            f"the checkpoint of update {update} has neither Adam's state nor the fp32 weights, so training cannot go "
            f"on from it. Choose another --out, or end the run there with --set updates={update} "
            "--allow-recipe-change.",
        )


class SlimeFamily(Adapter):
    name: ClassVar[str]
    pin: ClassVar[str]
    export_marker: ClassVar[str]
    """The file that the framework writes last into Hugging Face weights."""
    follows = frozenset(
        {"tasks.weight", "layout.teachers", "layout.colocate", "layout.speculative_tokens", "layout.save_optimizer"}
    )
    workings = Workings(rule="buffered", trainer="megatron", engine="sglang", fraction_in_turns=FRACTION_IN_TURNS)
    own_flags: ClassVar[Flags] = {}
    own_needs: ClassVar[tuple[str, ...]] = ()
    megatron_pin: ClassVar[str] = ""
    sglang_pin: ClassVar[str] = ""

    def _source(self, spec: Spec) -> PurePosixPath:
        return PurePosixPath(spec.site.runtime(self.name).source or f"/root/{self.name}")

    def _env(self, spec: Spec, launch: Launch) -> dict[str, str]:
        source = self._source(spec)
        # At 1, NCCL uses NVSwitch's multicast without asking whether the machine has it.
        has_switch = spec.layout.place.owns_nodes and (spec.layout.gpu or "").startswith(_NVSWITCH_GPUS)
        return staging.hook_env(launch, str(source), str(source.parent / "Megatron-LM")) | {
            "PYTHONUNBUFFERED": "1",
            "TZ": "UTC",  # log lines name no zone, and cost rests on their times
            "CUDA_DEVICE_MAX_CONNECTIONS": "1",  # Megatron insists, for tensor and context parallelism on Hopper
            "NCCL_NVLS_ENABLE": str(int(has_switch)),  # alike for the trainer and the engines, which sync
        }

    def _map(self, ledger: Ledger, launch: Launch) -> None:
        model, saved = model_flags(ledger, launch.models["base"]), Checkpoints(launch.run)
        if "--mtp-num-layers" in model:
            # Newer Megatron trains that layer on a language-model loss, which reaches the weights that it shares.
            del model["--mtp-num-layers"]
            ledger.set("loss", "--mtp-num-layers", 0)
            ledger.set("loss", "--mtp-loss-scaling-factor", 0.0)  # 0.2
        for flag, value in (model | {"--hf-checkpoint": launch.models["base"]}).items():
            ledger.set("student.model", flag, value)
        settings.map_batches(ledger)
        settings.map_loss(ledger)
        settings.map_optimizer(ledger)
        settings.map_sampling(ledger)
        layout_flags.map_turns(ledger)
        layout_flags.map_trainer(ledger, model)
        layout_flags.map_policy(ledger, model)
        layout_flags.map_drafts(ledger, has_draft_head(ledger, launch.models["base"]))
        config = text_config(ledger.spec, launch, "base")
        if config.get("dtype", config.get("torch_dtype")) in ("float32", "float16"):
            ledger.set(FRAMEWORK, "--sglang-dtype", "bfloat16")  # the trainer's; SGLang would take fp16
        ledger.set("data", "--prompt-data", str(launch.folder / _PROMPTS))
        ledger.set("data", "--input-key", "prompt")
        ledger.set("data", "--metadata-key", "metadata")
        ledger.set("data", "--rollout-shuffle", False)  # the file is in the recipe's order
        ledger.set(FRAMEWORK, "--ref-load", str(saved.base))
        # Without a checkpoint in --load, the parser silently turns to the base. The check would show that.
        ledger.set(FRAMEWORK, "--load", str(saved.training) if launch.finished else None)
        ledger.expected["--load"] = str(saved.training if launch.finished else saved.base)
        ledger.set(FRAMEWORK, "--save", str(saved.training))
        ledger.set(FRAMEWORK, "--save-hf", saved.export_pattern)
        ledger.set(FRAMEWORK, "--custom-config-path", str(launch.folder / _HOOK_SETTINGS))
        ledger.set(FRAMEWORK, "--sglang-router-port", launch.ports[0])
        for flag, value in self.own_flags.items():
            ledger.set(FRAMEWORK, flag, value)
        self._refuse_unloadable(ledger, saved)
        _refuse_resume_without_optimizer(ledger, saved)
        if launch.finished and (earlier := saved.flags_of(launch.finished)):
            for flag in _CHECKPOINT_SHAPE:
                if flag in earlier and earlier[flag] != ledger.passed.get(flag):
                    ledger.set(FRAMEWORK, flag, earlier[flag])

    def _refuse_unloadable(self, ledger: Ledger, saved: Checkpoints) -> None:
        """Raise if training has work left, and its checkpoint could not be loaded."""

    def _checks(self, spec: Spec, launch: Launch) -> list[Process]:
        source, env = self._source(spec), self._env(spec, launch)
        megatron = version_process(spec, launch, self.megatron_pin, checkout=str(source.parent / "Megatron-LM"))
        sglang = version_process(spec, launch, self.sglang_pin, package="sglang")
        needs = [self.name, *_NEEDS, *self.own_needs]
        if spec.layout.colocate:
            needs.append("torch_memory_saver")
        return [
            version_process(spec, launch, self.pin, checkout=str(source)),
            megatron.model_copy(update={"name": "version-megatron"}),
            sglang.model_copy(update={"name": "version-sglang"}),
            staging.needs_process(spec, launch, env, needs, [_LINEAR_ATTENTION]),
            staging.check_process(spec, launch, staging.hook("slime_family", "check"), env, after=["needs"]),
        ]

    def plan(self, spec: Spec, launch: Launch) -> Plan:
        require_layout(spec, layout_flags.obstacle)
        recipe, ledger, source = spec.recipe, Ledger(spec), self._source(spec)
        self._map(ledger, launch)
        teachers, urls = teacher_servers(ledger, launch, launch.ports[1:FREE_PORTS])
        context = ledger.passed["--sglang-context-length"]
        site_settings.map_site(ledger)

        batches = recipe.updates + math.ceil(spec.layout.in_flight / recipe.batch_prompts)
        hook_settings = {
            "format_version": 1,
            "framework": self.name,
            "attempt": str(launch.folder),
            "teachers": urls,
            "shares": recipe.shares,
            "prompts": batches * recipe.batch_prompts,
            **settings.buffer_settings(spec),
        }
        if scaling := rope_scaling(ledger, launch.models["base"]):
            hook_settings["rope_scaling"] = scaling
        config = {"framework": self.name, "flags": ledger.passed, "teachers": [each.argv[3:] for each in teachers]}
        files = staging.hook_files("slime_family") | staging.check_files(config, ledger.expected)
        files[_HOOK_SETTINGS] = yaml.safe_dump({"opd_bench": hook_settings}, sort_keys=False)

        env = self._env(spec, launch) | _RAY_ENV | context_env(ledger, launch, "base", context)
        setup = [
            *self._checks(spec, launch),
            data_process(launch, "opd.frameworks.slime_family.data", launch.folder / _PROMPTS, batches),
        ]
        addresses = {node: {f"{self.name.upper()}_HOST_IP": host} for node, host in enumerate(launch.hosts)}
        slots = layout_flags.ray_slots(spec.layout, recipe)
        # Each GPU's bundle and two more actors reserve a core. With too few, Ray would wait for ever.
        roomy = dataclasses.replace(launch, cores=max(launch.cores, spec.layout.gpus_per_node + 2))
        ray = ray_cluster(spec, roomy, slots, env, after=["check"], node_env=addresses)
        driver = in_runtime(
            spec,
            "trainer",
            [source / ("train_async.py" if hook_settings["max_lag"] else "train.py"), *command_line(ledger.passed)],
            role="driver",
            env=ray.env,
            ports=[launch.ports[0]],
            fatal_patterns=["Failed to update parameter online"],  # the engine would go on with half its weights new
            after=["data", ray.ready, *(teacher.name for teacher in teachers)],
        )
        processes = [*setup, *teachers, *ray.processes, driver]
        return ledger.plan(processes, files)

    def convert(self, spec: Spec, launch: Launch) -> Plan | None:
        saved = Checkpoints(launch.run)
        if saved.has_base():
            return None
        flags = model_flags(Ledger(spec), launch.models["base"])
        flags |= {"--hf-checkpoint": launch.models["base"], "--save": str(saved.base)}
        gpus, port = conversion_gpus(flags, gpus_by_node(spec.layout, spec.recipe, "trainer")[0]), launch.ports[0]
        torchrun = ["-m", "torch.distributed.run", "--nproc-per-node", gpus, "--master-port", port]
        arguments = [*torchrun, self._source(spec) / "tools/convert_hf_to_torch_dist.py", *command_line(flags)]
        env = self._env(spec, launch)
        return Plan(processes=[in_runtime(spec, "convert", arguments, env=env, gpus=tuple(range(gpus)), ports=[port])])

    def export(self, spec: Spec, launch: Launch, update: int, target: Path) -> Plan | Path:
        saved = Checkpoints(launch.run)
        if (saved.exported(update) / self.export_marker).is_file():
            return saved.exported(update)
        if update > saved.latest() or not saved.iteration(update).is_dir():
            raise RunFailed(f"Training ended without a checkpoint of update {update} in {saved.training}.")
        flags = {
            "--input-dir": saved.iteration(update),
            "--output-dir": target,
            "--origin-hf-dir": launch.models["base"],
            "--vocab-size": model_flags(Ledger(spec), launch.models["base"])["--vocab-size"],  # to undo the padding
            "--force": True,
        }
        arguments = [self._source(spec) / "tools/convert_torch_dist_to_hf.py", *command_line(flags)]
        return Plan(processes=[in_runtime(spec, "export", arguments, env=self._env(spec, launch))])

    def export_gpus(self, spec: Spec) -> int | None:
        return 0  # the converter runs on the CPU

    def resume_point(self, run: RunFolder) -> int:
        return Checkpoints(run).latest()

    def updates(self, attempt: Path) -> list[Update]:
        return logs.read_updates([attempt / _LOG], finished_only=True)

    def read_logs(self, files: Sequence[Path]) -> list[Update]:
        return logs.read_updates(files, finished_only=False)

    def read_metrics(self, rows: Sequence[Metrics]) -> list[Update]:
        return logs.exported_updates(rows)

    def samples(self, attempt: Path) -> Iterator[Sample]:
        return recorded_samples(attempt)

    def endpoints(self, attempt: Path) -> list[Endpoint]:
        return logs.read_endpoints(attempt / _LOG)

    def placements(self, attempt: Path) -> list[Placement]:
        if not (attempt / _LOG).exists():
            return []
        flags = read_json(attempt / "check.json")["config"]["flags"]
        found = logs.read_placements(attempt / _LOG, flags["--actor-num-nodes"] * flags["--actor-num-gpus-per-node"])
        if flags.get("--colocate"):
            found += [Placement(role="policy", host=each.host, gpus=each.gpus) for each in found]
        return found
