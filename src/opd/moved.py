"""Released names that have moved. They still serve `import`, pickle and `python -m`, as queued Slurm jobs need."""

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, ModuleType

MODULES = {
    "opd.tools.analysis.damage": "opd.tools.analysis.partial_reads",
    "opd.tools.analysis.imported": "opd.tools.analysis.importers.imported",
    "opd.tools.analysis.importing": "opd.tools.analysis.importers.importing",
    "opd.tools.analysis.model_size": "opd.shared.models.shape",
    "opd.tools.analysis.remarks": "opd.tools.analysis.caveats",
    "opd.tools.analysis.spreadsheet": "opd.tools.analysis.importers.spreadsheet",
    "opd.tools.analysis.table": "opd.tools.analysis.importers.table",
    "opd.tools.evaluation.against": "opd.tools.evaluation.paired",
    "opd.tools.evaluation.statistics": "opd.shared.statistics",
    "opd.tools.report.wording": "opd.tools.report.formatting",
}
"""A module that is gone, and the one that took its place."""

NAMES: dict[str, dict[str, str]] = {
    "opd.tools.analysis.case_study": {"Study": "builtins:dict"},
    "opd.tools.analysis.columns": {"Row": "builtins:dict"},
    "opd.tools.analysis.formulas": {"cost_usd": "opd.shared.cost:cost_usd"},
    "opd.tools.analysis.scores": {"average": "opd.shared.summaries:average"},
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
