"""opd-bench: one on-policy distillation recipe on many frameworks, under one set of definitions."""

__version__ = "0.1.0"
