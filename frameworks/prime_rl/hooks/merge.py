"""`STEP TARGET`: adds a saved LoRA to the weights beside it, which Prime-RL writes without it."""

import json
import shutil
import sys
from pathlib import Path

from safetensors.torch import load_file, save_file

SAVED = "lora_adapters"
KEPT = "adapter"
"""The adapter's folder within STEP, and within TARGET."""


def merge(step: Path, target: Path) -> None:
    config = json.loads((step / SAVED / "adapter_config.json").read_text(encoding="utf-8"))
    scale, factors = config["lora_alpha"] / config["r"], load_file(step / SAVED / "adapter_model.safetensors")
    target.mkdir(parents=True, exist_ok=True)
    for shard in sorted(step.glob("*.safetensors")):
        weights = load_file(shard)
        for name, weight in weights.items():
            layer = f"base_model.model.{name.removesuffix('.weight')}"
            if f"{layer}.lora_A.weight" in factors:
                down, up = (factors.pop(f"{layer}.lora_{side}.weight").float() for side in "AB")
                weights[name] = (weight.float() + scale * up @ down).to(weight.dtype)
        save_file(weights, target / shard.name, metadata={"format": "pt"})
    if factors:
        sys.exit(f"{step} has no weight for {len(factors)} of the LoRA's tensors, such as {min(factors)}.")
    for path in step.glob("*.json"):
        shutil.copyfile(path, target / path.name)
    shutil.copytree(step / SAVED, target / KEPT)


if __name__ == "__main__":
    merge(Path(sys.argv[1]), Path(sys.argv[2]))
