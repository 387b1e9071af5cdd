"""A framework's whole campaign on the rehearsal cluster, with `stand_ins` for its GPU programs."""

import json
import shutil
import tempfile

from safetensors.numpy import load_file, save_file

from opd.shared.run_folder import RunFolder
from support.commands import TAG, assert_whole, tagged, wait_for

TASKS = ("caesar_cipher", "simple_geometry")


def _write_recipe(folder, model):
    for shift, name in enumerate(("student", *TASKS)):
        weights = shutil.copytree(model, folder / name) / "model.safetensors"
        save_file({key: value + shift for key, value in load_file(weights).items()}, weights, {"format": "pt"})
        config = folder / name / "config.json"  # an engine refuses a context beyond the model's
        config.write_text(json.dumps(json.loads(config.read_text()) | {"max_position_embeddings": 40_960}))
    recipe = {
        "student": {"model": "./student"},
        "tasks": {task: {"teacher": f"./{task}"} for task in TASKS},
        "data": {"train_size": 32, "dev_size": 2, "heldout_size": 2, "system_prompt": None},
        "updates": 3,
        "batch_prompts": 8,
        "benchmark": {"enabled": False},
        "check_teachers": False,
    }
    (folder / "recipe.yaml").write_text(json.dumps(recipe))


def run_on_cluster(cluster, folder, model, framework, layout, runtime, *options):
    """Trains 3 updates of 8 prompts on two tasks, and returns the run once it has succeeded and left nothing behind.

    The student and the teachers are made from the folder `model`. `runtime` is the site's entry for the framework.
    """
    if not (folder / "recipe.yaml").exists():
        _write_recipe(folder, model)
    run = RunFolder(folder / "a run é")
    with tempfile.TemporaryDirectory(prefix="") as scratch:  # short, for Ray's sockets
        site = {"time_limit": "20m", "scrape_interval_s": 1, "scratch_dir": scratch, "runtimes": {framework: runtime}}
        (folder / "site.yaml").write_text(json.dumps(site | {"slurm": {"max_resumes": 0}}, default=str))
        files = ["--recipe", folder / "recipe.yaml", "--site", folder / "site.yaml", "--out", run.path]
        try:
            result = cluster.opd("run", framework, layout, *files, *options, env={TAG: str(folder)}, timeout=1500)
            result.succeeded()
            wait_for(lambda: not cluster.jobs() and not tagged(folder))
        finally:
            if left := cluster.jobs():
                cluster.run("scancel", *left)
    assert_whole(run.path)
    return run
