"""The hub of every test that is not marked `hub`: out of reach, with the config.json of a few models in its cache."""

import shutil
from pathlib import Path

from huggingface_hub import constants

CONFIGS = Path(__file__).parent / "configs"
"""`CONFIGS / NAME` is a folder with the dimensions of the hub's model NAME."""
NAMES = sorted(str(path.parent.relative_to(CONFIGS)) for path in CONFIGS.glob("*/*/config.json"))
_COMMIT = "0" * 40


def filled_cache(folder):
    for name in NAMES:
        repository = folder / f"models--{name.replace('/', '--')}"
        shutil.copytree(CONFIGS / name, repository / "snapshots" / _COMMIT)
        (repository / "refs").mkdir()
        (repository / "refs" / "main").write_text(_COMMIT)
    return folder


def use_hub(patch, cache, is_offline):
    """For this process, whose library has read the environment already, and for those that it starts."""
    patch.setenv("HF_HUB_CACHE", str(cache))
    patch.setenv("HF_HUB_OFFLINE", str(int(is_offline)))
    patch.setattr(constants, "HF_HUB_CACHE", str(cache))
    patch.setattr(constants, "HF_HUB_OFFLINE", is_offline)
