"""Where NeMo-RL is, and where its files go."""

from pathlib import Path

from opd.shared.run_folder import RunFolder
from opd.shared.spec.spec import Spec

CONFIG = "config.yaml"
PROMPTS = "prompts.jsonl"
ROLES = "roles.json"
OUTPUT = "output"
"""These four are within an attempt. NeMo-RL writes to a new `exp_NNN` in the last."""
STATE = "nemo-rl"
"""Within the run: what outlives an attempt."""


def checkout(spec: Spec) -> str:
    return spec.site.runtime(spec.framework).source or "/opt/nemo-rl"


def checkpoints(run: RunFolder) -> Path:
    return run.path / STATE / "checkpoints"


def converted(run: RunFolder) -> Path:
    """The base and the teachers in Megatron's format."""
    return run.path / STATE / "converted"


def tokenizer_copy(run: RunFolder) -> Path:
    """Responses are saved as token ids. With this copy they can be read wherever the run folder goes."""
    return run.path / STATE / "tokenizer.json"
