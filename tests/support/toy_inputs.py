"""The least that a run of a made-up framework needs."""

import numpy as np
from safetensors.numpy import save_file


def write_models_and_recipe(folder, updates):
    for seed, name in enumerate(("student", "teacher")):
        (folder / name).mkdir()
        (folder / name / "config.json").write_text("{}")
        save_file({"weight": np.full(4, seed, np.float32)}, folder / name / "model.safetensors")
    (folder / "recipe.yaml").write_text(
        f"student: {{model: ./student}}\ntasks: {{simple_geometry: {{teacher: ./teacher}}}}\nupdates: {updates}\n"
        "data: {train_size: 8, dev_size: 2, heldout_size: 2}\nbenchmark: {enabled: false}\n"
    )
