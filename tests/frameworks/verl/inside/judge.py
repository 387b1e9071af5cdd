"""In verl's environment: `judge.py FOLDER...` runs our check on each, and leaves its verdict there."""

import os
import sys
from pathlib import Path
from unittest.mock import DEFAULT, MagicMock, patch

from opd_hooks.verl.hooks import check
from verl.trainer.ppo.v1 import trainer_separate_async as separate


def set_up_logging_at(level):
    """The asynchronous trainer's own start-up, with no workers."""
    trainer = object.__new__(separate.PPOTrainerSeparateAsync)
    trainer.config, trainer.llm_server_manager, trainer.actor_rollout_wg = MagicMock(), MagicMock(), None
    trainer._enable_hybrid_replicas = False
    separate.logger.setLevel(level)
    costly = ("LLMServerManager", "CheckpointEngineManager", "omega_conf_to_dataclass", "update_prometheus_config")
    with patch.object(separate.PPOTrainer, "_setup"), patch.multiple(separate, **dict.fromkeys(costly, DEFAULT)):
        try:
            trainer._setup()
        except TypeError as error:
            return str(error)
    return "started"


for level, name in (("INFO", "stock"), (os.environ["VERL_LOGGING_LEVEL"], "ours")):
    Path(sys.argv[1], f"logging-{name}").write_text(set_up_logging_at(level))
for folder in map(Path, sys.argv[1:]):
    sys.argv[1:] = [str(folder / "check.json")]
    try:
        check.main(check.resolve)
        verdict = "accepted"
    except SystemExit as stop:
        verdict = str(stop)
    (folder / "verdict").write_text(verdict)
