"""A published run of Miles or Slime, and our plan, in one spelling. A flag that is off counts as absent."""

import fnmatch
import itertools
import json

_TEACHER = "sglang.launch_server"
_NO_BEARING = (
    # paths and addresses
    *("--hf-checkpoint", "--ref-load", "--load", "--save", "--prompt-data", "--custom-config-path"),
    *("--input-key", "--metadata-key", "--sglang-router-port", "PYTHONPATH", "*_HOST_IP"),
    *(f"{_TEACHER} --{flag}" for flag in ("model-path", "served-model-name", "host", "port")),
    # logs and time limits
    *("NCCL_DEBUG", "WANDB_MODE", "TZ", "RAY_COLOR_PREFIX", "RAY_USAGE_STATS_ENABLED"),
    *("--distributed-timeout-minutes", "--sglang-router-request-timeout-secs"),
    # how the container and Ray are started
    *("NVIDIA_*", "PYTHONNOUSERSITE", "MILES_SCRIPT_EXTERNAL_RAY", "RAY_*prestart*"),
)


def _bearing(values):
    return {
        key: value
        for key, value in values.items()
        if value is not False and value is not None
        if not any(fnmatch.fnmatchcase(key, pattern) for pattern in _NO_BEARING)
    }


def _teacher_flags(words):
    flags = {}
    for word, following in itertools.pairwise([*words, "--"]):
        if word.startswith("--"):
            flags[f"{_TEACHER} {word}"] = "True" if following.startswith("--") else following
    return flags


def aligned(published, plan):
    config = json.loads(plan.files["check.json"])["config"]
    # The published files leave out the model's shape. test_real_parsers.py holds ours against upstream's.
    shape = {each.key for each in plan.settings if each.field == "student.model"} - published["settings"].keys()
    ours = {flag: value for flag, value in config["flags"].items() if flag not in shape}
    ours |= next(each.env for each in plan.processes if each.name == "ray-0") | ours.pop("--train-env-vars")
    ours |= _teacher_flags(config["teachers"][0])

    theirs = {key: str(value) if key.startswith(_TEACHER) else value for key, value in published["settings"].items()}
    if strategy := theirs.pop("--sglang-mamba-scheduler-strategy", None):  # SGLang has renamed these two
        theirs["--sglang-mamba-radix-cache-strategy"] = strategy
    if theirs.pop(f"{_TEACHER} --disable-cuda-graph", None):
        theirs |= {f"{_TEACHER} --cuda-graph-backend-{phase}": "disabled" for phase in ("decode", "prefill")}
    return _bearing(theirs | published["env"]), _bearing(ours)
