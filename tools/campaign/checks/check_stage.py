"""The `check` stage: what can fail on a CPU fails there, inside the real runtimes, before a GPU is paid for.

It has two parts, the framework and the benchmark's engine. Each is due while it has work ahead, until it has passed.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from opd.frameworks.registry import adapter_for
from opd.shared.adapter import Launch
from opd.shared.engines import flag_check
from opd.shared.files import digest, log_tail, write_json
from opd.shared.plan import Plan, Process
from opd.shared.run_folder import RunFolder
from opd.shared.run_models import Models
from opd.shared.runtime.attempts import Attempt
from opd.shared.runtime.containers import container_of
from opd.shared.runtime.scripts import render
from opd.shared.spec.spec import Spec
from opd.shared.stored import read_stored
from opd.tools.campaign.checks.versions import version_difference
from opd.tools.campaign.exports import unexported
from opd.tools.campaign.preview import stand_in_launch
from opd.tools.evaluation.run_benchmarks import has_work
from opd.tools.evaluation.serving import Fleet, engine_processes

_PASSED = "passed.json"
_ENGINE = "engine-flags"
_NO_BEARING = {"name", "max_usd", "time_limit", "startup_timeout", "update_timeout", "smoke", "skip_checks"}
"""Of the site. Raising a budget or a limit repeats no check."""


def _needed_files(launch: Launch, with_data: bool) -> list[Path]:
    models = [path for folder in launch.models.values() for path in sorted(Path(folder).glob("[!.]*"))]
    data = sorted(launch.run.data.folder.rglob("*.jsonl")) if with_data else []
    return [path for path in dict.fromkeys([*models, *data]) if not path.is_dir()]


def _reading(spec: Spec, name: str, files: list[Path], launch: Launch, programs: Iterable[str]) -> Plan:
    """In bash, since the runtime's Python is one of the things in doubt."""
    runtime, script = spec.site.runtime(name), f"checks/read-{name}.sh"
    mend = "Check its permissions, and that the nodes see it."
    if runtime.image:
        mend = f"Check its permissions, or add its folder to runtimes.{name}.mounts."
    python = runtime.python if runtime.python in programs else None
    process = Process(name=f"read-{name}", role="setup", argv=["bash", str(launch.folder / script)], runtime=name)
    return Plan(
        processes=[process], files={script: render("read.sh.j2", name=name, files=files, python=python, mend=mend)}
    )


def _joined(plans: Iterable[Plan]) -> Plan:
    """On one node with no GPU. A runtime is read from first, so that a fault there is not reported by its echo."""
    processes: dict[str, Process] = {}
    files: dict[str, str] = {}
    for plan in plans:
        files = plan.files | files
        for process in plan.processes:
            reading = [name for name in processes if name == f"read-{process.runtime}"]
            here = process.model_copy(update={"node": 0, "gpus": (), "after": [*process.after, *reading]})
            processes.setdefault(process.name, here)
    return Plan(processes=list(processes.values()), files=files)


def checks_of(plan: Plan) -> list[Process]:
    """The plan's checks, and whatever they wait for."""
    wanted = {process.name for process in plan.processes if process.is_check}
    for process in reversed(plan.processes):
        if process.name in wanted:
            wanted.update(process.after)
    return [process for process in plan.processes if process.name in wanted]


def _framework(spec: Spec, launch: Launch) -> list[Plan]:
    """On one machine the plan's own checks are left to training, which begins with them and waits in no queue."""
    plan, site = adapter_for(spec.framework).plan(spec, launch), spec.site
    checks = checks_of(plan) if spec.layout.place.has_queue else []
    found = []
    for name in sorted({process.runtime or spec.framework for process in plan.processes}):
        runtime = site.runtime(name)
        is_in_doubt = bool(checks or runtime.environment or site.setup) and spec.layout.place.has_queue
        if runtime.image or is_in_doubt:
            programs = [process.argv[0] for process in plan.processes if process.runtime == name]
            found.append(_reading(spec, name, _needed_files(launch, with_data=True), launch, programs))
    return [*found, Plan(processes=checks, files=plan.files)] if checks else found


def _engine(spec: Spec, launch: Launch) -> list[Plan]:
    fleet = Fleet.of(spec)
    if fleet.engine == "builtin":
        return []
    server = engine_processes(fleet, {"base": launch.models["base"]}, spec, launch.ports)[0]
    python, _, _, *flags = server.argv  # PYTHON -m MODULE
    script = "checks/flag_check.py"
    argv = [python, str(launch.folder / script), fleet.engine, *flags]
    process = Process(name=_ENGINE, role="setup", argv=argv, env=server.env, runtime=fleet.engine)
    return [
        _reading(spec, fleet.engine, _needed_files(launch, with_data=False), launch, [python]),
        Plan(processes=[process], files={script: Path(flag_check.__file__).read_text("utf-8")}),
    ]


_PARTS: dict[str, Callable[[Spec, Launch], list[Plan]]] = {"framework": _framework, "engine": _engine}


def _parts_ahead(spec: Spec, run: RunFolder, models: Mapping[str, str]) -> list[str]:
    is_training = bool(unexported(spec, run))
    parts = ["framework"] if is_training else []
    if spec.recipe.benchmark.enabled and Fleet.of(spec).engine != "builtin" and (is_training or has_work(run, models)):
        parts.append("engine")
    return parts


def _fingerprint(spec: Spec, plans: list[Plan]) -> str:
    """An image that was replaced under its name counts as a change."""
    containers = [container_of(spec.site, process.runtime) for plan in plans for process in plan.processes]
    images = [each.file.stat().st_mtime for each in containers if each.image and each.file.exists()]
    site = spec.site.model_dump(mode="json", exclude=_NO_BEARING)
    return digest([[plan.model_dump(mode="json") for plan in plans], site, images])


@dataclass
class _Passed:
    fingerprints: list[str]
    warnings: list[str]


def _records(run: RunFolder) -> list[_Passed]:
    paths = (each.path / _PASSED for each in run.attempts("check"))
    return [read_stored(path, _Passed, "Delete it: the check is then made again.") for path in paths if path.exists()]


def due(spec: Spec, run: RunFolder) -> dict[str, str]:
    """The parts that are still to be checked, each with the fingerprint under which it will be recorded."""
    models = Models(run).ready(spec.recipe)
    if models.keys() != spec.recipe.models.keys():  # the stage before this one fetches them
        return {}
    launch = replace(stand_in_launch(spec, run), models=models)
    passed = {fingerprint for record in _records(run) for fingerprint in record.fingerprints}
    planned = {part: _PARTS[part](spec, launch) for part in _parts_ahead(spec, run, models)}
    found = {part: _fingerprint(spec, plans) for part, plans in planned.items() if plans}
    return {part: fingerprint for part, fingerprint in found.items() if fingerprint not in passed}


def plan_of(parts: Iterable[str], spec: Spec, launch: Launch) -> Plan:
    return _joined(plan for part in parts for plan in _PARTS[part](spec, launch))


def record(attempt: Attempt, parts: Mapping[str, str], spec: Spec) -> list[str]:
    """Write down that these have passed. Returns what the user should hear all the same."""
    found = []
    for process in attempt.plan.processes:
        lines = log_tail(attempt.log(process.name)).strip().splitlines() or [""]
        found += [line for line in lines if line.startswith("Warning: the parser")]
        pin = process.pinned_version
        if pin and (why := version_difference(spec.framework, process.name, lines[-1], pin)):
            found.append(f"Warning: {why}")
    write_json(attempt.path / _PASSED, {"format_version": 1, "fingerprints": list(parts.values()), "warnings": found})
    return found


def warnings(run: RunFolder) -> list[str]:
    """Those of the latest check that passed."""
    return [warning for record in _records(run)[-1:] for warning in record.warnings]


def last_words(run: RunFolder, job_id: str) -> str:
    """For a check job that failed. A check ends by saying what is wrong, which no rule of diagnosis need know."""
    said = []
    for attempt in (each for each in run.attempts("check")[-1:] if each.start.job_id == job_id):
        if attempt.outcome and attempt.outcome.process:
            log = attempt.log(attempt.outcome.process)
            said = [f"The end of {log}:", log_tail(log, 8)]
    return "\n".join([*said, "No GPU was asked for after it. Mend this, and give the same command again."])
