"""verl's plan: a Ray cluster on every GPU of the layout, and one driver, which starts all three roles in it."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

from opd.frameworks.common import staging
from opd.frameworks.common.prompts import data_process
from opd.frameworks.common.ray import ray_cluster
from opd.frameworks.common.samples import recorded_samples
from opd.frameworks.verl import on_cpu, on_gpus
from opd.frameworks.verl.checkpoints import last_saved, saved_folder
from opd.frameworks.verl.engine_flags import engine_check_files, engine_checks
from opd.frameworks.verl.hooks.records import ROLES
from opd.frameworks.verl.overrides import overrides
from opd.frameworks.verl.raw_settings import check_teachers_memory, refuse_broken_settings
from opd.frameworks.verl.reader import METRICS, attempt_updates, exported_updates, read_updates
from opd.frameworks.verl.settings import PROMPTS, map_recipe
from opd.shared.adapter import Adapter, Launch
from opd.shared.errors import BadInput
from opd.shared.files import log_rows
from opd.shared.parity import Ledger
from opd.shared.plan import Endpoint, Placement, Plan
from opd.shared.records import Metrics, Sample, Update
from opd.shared.run_folder import RunFolder
from opd.shared.spec.cluster import Runtime
from opd.shared.spec.spec import Spec
from opd.shared.workings import Workings

PIN = "0.9.1"
_NEEDS = ["verl", "ray", "transfer_queue:TransferQueue>=0.1.10"]
_LINEAR_ATTENTION = ["fla.ops:flash-linear-attention"]  # without it, packed samples leak into each other, silently
_RAY_CPUS = 64  # verl reserves a few for each GPU, and would wait for ever for more than a small machine has


def _env(launch: Launch) -> dict[str, str]:
    return staging.hook_env(launch) | {
        "VERL_FILE_LOGGER_PATH": str(launch.folder / METRICS),  # every start empties it, so one for each attempt
        "VERL_LOGGING_LEVEL": "WARN",  # at INFO, a faulty logging call ends any run without the hybrid engine
        "HF_DATASETS_CACHE": str(launch.scratch / "datasets"),
        "HF_HUB_OFFLINE": "1",
        "VLLM_NO_USAGE_STATS": "1",
    }


class Verl(Adapter):
    follows = frozenset(
        (
            "tasks.weight",
            "lora",
            "layout.teachers",
            "layout.colocate",
            "layout.speculative_tokens",
            "layout.save_optimizer",
        )
    )
    workings = Workings(rule="send_ahead", trainer="fsdp", engine="vllm", poll_s=2.0)
    local_ports = 700
    local_recipe = "mini-short"

    def with_defaults(self, spec: Spec) -> Spec:
        runtime = spec.site.runtime("verl")
        says_where = "verl" in spec.site.runtimes and (runtime.image or runtime.environment or runtime == Runtime())
        if not on_cpu.is_here(spec.layout) or says_where or runtime.python != Runtime().python:
            return spec
        ours = runtime.model_copy(update={"environment": on_cpu.default_environment(PIN)})
        site = spec.site.model_copy(update={"runtimes": spec.site.runtimes | {"verl": ours}})
        return spec.model_copy(update={"site": site})

    def check_installed(self, spec: Spec) -> None:
        environment = spec.site.runtime("verl").environment
        if environment == on_cpu.default_environment(PIN) and not (environment / "installed").exists():
            raise BadInput(
                f"verl is not installed in {environment}. Run tools/install_verl.sh, as `./reproduce.sh verl local` "
                "does, or name your own under runtimes.verl.environment in the site."
            )

    def plan(self, spec: Spec, launch: Launch) -> Plan:
        is_here = on_cpu.is_here(spec.layout)
        is_on_cpu = is_here or spec.layout.device == "cpu"
        env = _env(launch) | (on_cpu.ENV if is_on_cpu else on_gpus.env(spec.layout))
        if is_on_cpu or not spec.layout.place.owns_nodes:
            launch = dataclasses.replace(launch, cores=max(launch.cores, _RAY_CPUS))
        if is_on_cpu:
            on_cpu.refuse_what_needs_a_gpu(spec.layout)
        if is_here:
            spec = on_cpu.with_pretend_gpus(spec)
        recipe, ledger = spec.recipe, Ledger(spec)
        map_recipe(ledger, launch)
        if is_on_cpu:
            on_cpu.map_to_cpu(ledger, launch)
        else:
            on_gpus.map_to_gpus(ledger, launch)
        arguments = overrides(ledger)
        refuse_broken_settings(ledger)
        if not is_on_cpu:
            check_teachers_memory(ledger, launch)

        version = staging.version_process(spec, launch, PIN, package="verl")
        batches = recipe.updates + recipe.max_policy_lag  # with those that are sent ahead of the last update
        data = data_process(launch, "opd.frameworks.verl.data", launch.folder / PROMPTS, batches)
        modules = _NEEDS if is_on_cpu else _NEEDS + on_gpus.needs(spec.layout)
        needs = staging.needs_process(spec, launch, env, modules, _LINEAR_ATTENTION)
        check = staging.check_process(spec, launch, staging.hook("verl", "check"), env, after=[needs.name])
        # Ray gives its agents 15 s to start, so it waits until the check has brought the environment into the cache.
        ray = ray_cluster(spec, launch, spec.layout.slots(recipe), env, after=[check.name], keeps_roles=False)
        driver = staging.in_runtime(
            spec,
            "driver",
            ["-m", "verl.trainer.main_ppo", *arguments],
            role="driver",
            env=ray.env,
            after=[version.name, data.name, ray.ready],
        )
        engines = [] if is_on_cpu else engine_checks(spec, launch, ledger.passed, after=needs.name)
        nodes = on_cpu.with_forks(spec, launch, ray.processes) if is_on_cpu else ray.processes
        processes = [version, data, needs, check, *engines, *nodes, driver]
        files = staging.hook_files("verl") | staging.check_files(arguments, ledger.expected) | engine_check_files()
        return ledger.plan(processes, files)

    def updates(self, attempt: Path) -> list[Update]:
        return attempt_updates(attempt)

    def read_logs(self, files: Sequence[Path]) -> list[Update]:
        return read_updates(files)

    def read_metrics(self, rows: Sequence[Metrics]) -> list[Update]:
        return exported_updates(rows)

    def samples(self, attempt: Path) -> Iterator[Sample]:
        """A batch is recorded as it is drawn, so the last one may never have been trained."""
        finished = {update.update for update in self.updates(attempt)}
        return (sample for sample in recorded_samples(attempt) if sample.update in finished)

    def resume_point(self, run: RunFolder) -> int:
        return max(last_saved(run), super().resume_point(run))

    def export(self, spec: Spec, launch: Launch, update: int, target: Path) -> Plan:
        saved, env, files = saved_folder(launch.run, update) / "actor", {"HF_HUB_OFFLINE": "1"}, {}
        if spec.recipe.lora:
            merger = ["-m", staging.hook("verl", "merge_lora"), launch.models["base"]]
            env, files = env | staging.hook_env(launch), staging.hook_files("verl")
        else:
            merger = ["-m", "verl.model_merger"]
        merge = [*merger, "merge", "--backend", "fsdp", "--local_dir", saved, "--target_dir", target]
        return Plan(processes=[staging.in_runtime(spec, "export", merge, role="export", env=env)], files=files)

    def export_gpus(self, spec: Spec) -> int:
        return 0

    def endpoints(self, attempt: Path) -> list[Endpoint]:
        return [
            Endpoint(name=row["name"], role=row["role"], metrics_url=f"http://{row['host']}:{row['port']}/metrics")
            for row in log_rows(attempt / ROLES)
            if row["port"]
        ]

    def placements(self, attempt: Path) -> list[Placement]:
        return [Placement(role=row["role"], host=row["host"], gpus=row["gpus"]) for row in log_rows(attempt / ROLES)]
