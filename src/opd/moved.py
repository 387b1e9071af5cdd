"""Released names that have moved. They still serve `import`, pickle and `python -m`, as queued Slurm jobs need."""

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, ModuleType

MODULES = {
    "opd.frameworks.common.ledger": "opd.shared.parity",
    "opd.frameworks.slime_family.placement": "opd.frameworks.slime_family.layout_flags",
    "opd.shared.attempts": "opd.shared.runtime.attempts",
    "opd.shared.engines.types": "opd.shared.models.completion",
    "opd.shared.runtime.board": "opd.shared.runtime.rendezvous",
    "opd.shared.runtime.child": "opd.shared.child",
    "opd.shared.runtime.plan": "opd.shared.plan",
    "opd.tools.analysis.damage": "opd.tools.analysis.partial_reads",
    "opd.tools.analysis.importing": "opd.tools.analysis.importers.importing",
    "opd.tools.analysis.model_size": "opd.shared.models.shape",
    "opd.tools.analysis.remarks": "opd.tools.analysis.caveats",
    "opd.tools.analysis.spreadsheet": "opd.tools.analysis.importers.spreadsheet",
    "opd.tools.analysis.table": "opd.tools.analysis.importers.table",
    "opd.tools.campaign.hosted": "opd.tools.campaign.executors.hosted",
    "opd.tools.campaign.hosted.campaign": "opd.tools.campaign.executors.hosted.executor",
    "opd.tools.campaign.hosted.control": "opd.tools.campaign.executors.hosted.control",
    "opd.tools.campaign.hosted.preview": "opd.tools.campaign.executors.hosted.preview",
    "opd.tools.campaign.hosted.reconcile": "opd.tools.campaign.executors.hosted.reconcile",
    "opd.tools.campaign.hosted.stages": "opd.tools.campaign.executors.hosted.stages",
    "opd.tools.campaign.jobs": "opd.tools.campaign.executors.slurm.jobs",
    "opd.tools.campaign.one_job": "opd.tools.evaluation.one_job",
    "opd.tools.campaign.opening": "opd.tools.campaign.resolve",
    "opd.tools.campaign.planning": "opd.tools.campaign.executors.planning",
    "opd.tools.campaign.preflight": "opd.tools.campaign.checks.preflight",
    "opd.tools.campaign.resources": "opd.tools.campaign.executors.resources",
    "opd.tools.campaign.sets": "opd.tools.campaign.run_sets",
    "opd.tools.campaign.spending": "opd.shared.cost",
    "opd.tools.campaign.steering": "opd.tools.campaign.executors.slurm.advance",
    "opd.tools.evaluation.against": "opd.tools.evaluation.paired",
    "opd.tools.evaluation.statistics": "opd.shared.statistics",
    "opd.tools.report.wording": "opd.tools.report.formatting",
}
"""A module that is gone, and the one that took its place."""

NAMES: dict[str, dict[str, str]] = {
    "opd.frameworks.slime_family.settings": {"map_policy": "opd.frameworks.slime_family.layout_flags:map_policy", "map_trainer": "opd.frameworks.slime_family.layout_flags:map_trainer"},
    "opd.shared.runtime.spawning": {"kernel_root": "opd.shared.runtime.containers.interface:kernel_root"},
    "opd.tools.analysis.case_study": {"Study": "builtins:dict"},
    "opd.tools.analysis.columns": {"Row": "builtins:dict"},
    "opd.tools.analysis.formulas": {"cost_usd": "opd.shared.cost:cost_usd"},
    "opd.tools.analysis.scores": {"average": "opd.shared.summaries:average"},
    "opd.tools.campaign.hosted": {"cancel_hosted": "opd.tools.campaign.executors.hosted.control:cancel_hosted", "run_hosted": "opd.tools.campaign.executors.hosted.executor:run_hosted", "show_hosted_plan": "opd.tools.campaign.executors.hosted.preview:show_hosted_plan", "spent_usd": "opd.tools.campaign.executors.hosted.control:spent_usd"},
    "opd.tools.campaign.models": {"Models": "opd.shared.run_models:Models"},
    "opd.tools.campaign.opening": {"changes": "opd.tools.campaign.stored_spec:changes", "store_spec": "opd.tools.campaign.stored_spec:store_spec"},
    "opd.tools.campaign.planning": {"write_and_show": "opd.tools.campaign.executors:write_and_show"},
    "opd.tools.campaign.preflight": {"check": "opd.tools.campaign.executors:check"},
    "opd.tools.campaign.stages": {"Campaign": "opd.tools.campaign.stages.stage:Campaign", "SUPERVISOR": "opd.tools.campaign.stages.stage:SUPERVISOR", "assets": "opd.tools.campaign.stages.fetching:assets", "benchmark": "opd.tools.campaign.stages.benchmarking:benchmark", "convert": "opd.tools.campaign.stages.converting:convert", "data": "opd.tools.campaign.stages.fetching:data", "export": "opd.tools.campaign.stages.exporting:export", "report": "opd.tools.campaign.stages.reporting:report", "train": "opd.tools.campaign.stages.training:train", "unexported": "opd.tools.campaign.exports:unexported"},
    "opd.tools.campaign.status": {"Status": "opd.tools.campaign.executors.progress:Status"},
    "opd.tools.evaluation.scores": {"FORMAT_VERSION": "opd.shared.summaries:FORMAT_VERSION"},
    "opd.tools.evaluation.tables": {"Scores": "builtins:dict"},
}
"""By the module that held them, which may be gone or not: single names, each with its `module:name` of today."""


def _forward(module: ModuleType) -> None:
    old = module.__name__

    def find(name: str) -> object:
        if name in NAMES.get(old, ()):
            home, _, name = NAMES[old][name].partition(":")
            return getattr(importlib.import_module(home), name)
        if old in MODULES and not name.startswith("__"):
            return getattr(importlib.import_module(MODULES[old]), name)
        raise AttributeError(f"module {old!r} has no attribute {name!r}")

    vars(module)["__getattr__"] = find


def _is_package(name: str) -> bool:
    return any(old.startswith(f"{name}.") for old in (*MODULES, *NAMES))


class _Remaining(SourceFileLoader):
    """Of a module that has lost some names."""

    def exec_module(self, module: ModuleType) -> None:
        _forward(module)
        super().exec_module(module)


class _Gone(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        if self.name in NAMES or _is_package(self.name):
            _forward(module)
        else:
            sys.modules[self.name] = importlib.import_module(MODULES[self.name])

    def get_code(self, fullname: str) -> CodeType:
        """What `python -m` runs."""
        call = f"runpy.run_module({MODULES[fullname]!r}, run_name='__main__', alter_sys=True)"
        return compile(f"import runpy; {call}", self.path, "exec")


class Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in MODULES and name not in NAMES:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec and spec.origin:  # a folder that holds only a stale `__pycache__` has none
            spec.loader = _Remaining(name, spec.origin)
            return spec
        return ModuleSpec(name, _Gone(name, __file__), origin=__file__, is_package=_is_package(name))
