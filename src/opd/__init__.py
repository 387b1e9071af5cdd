"""opd-bench: one on-policy distillation recipe on many frameworks, under one set of definitions."""

import sys

from opd.moved import Finder

__version__ = "0.1.0"

sys.meta_path.insert(0, Finder)
