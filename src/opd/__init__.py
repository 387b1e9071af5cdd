"""opd-bench: one on-policy distillation recipe on many frameworks, under one set of definitions.

These names are the Python API. Each loads at its first use, so that `import opd` is quick.
"""

import importlib
import sys
from typing import TYPE_CHECKING

from opd.moved import Finder

__version__ = "0.1.0"
__all__ = [
    "BadInput",
    "RunFailed",
    "advise",
    "benchmark",
    "case_study",
    "clean",
    "compare",
    "estimate",
    "export",
    "import_published",
    "list_runs",
    "pack",
    "plan",
    "run",
    "runs",
    "samples",
    "status",
]

sys.meta_path.insert(0, Finder)

_HOMES = {
    "opd.shared.errors": ("BadInput", "RunFailed"),
    "opd.tools.advising": ("advise",),
    "opd.tools.after.cleaning": ("clean",),
    "opd.tools.after.exporting": ("export",),
    "opd.tools.after.listing": ("list_runs",),
    "opd.tools.after.packing": ("pack",),
    "opd.tools.after.samples": ("samples",),
    "opd.tools.estimating": ("estimate",),
    "opd.tools.results": ("benchmark", "case_study", "compare", "import_published", "runs"),
    "opd.tools.running": ("plan", "run", "status"),
}

if TYPE_CHECKING:
    from opd.shared.errors import BadInput, RunFailed
    from opd.tools.advising import advise
    from opd.tools.after.cleaning import clean
    from opd.tools.after.exporting import export
    from opd.tools.after.listing import list_runs
    from opd.tools.after.packing import pack
    from opd.tools.after.samples import samples
    from opd.tools.estimating import estimate
    from opd.tools.results import benchmark, case_study, compare, import_published, runs
    from opd.tools.running import plan, run, status
else:

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(importlib.import_module(home), name)
        raise AttributeError(f"module 'opd' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
