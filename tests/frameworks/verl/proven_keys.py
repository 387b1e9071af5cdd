"""A published verl run and our plan in one spelling, for tests/support/proven.py."""

import re

_TEACHER = re.compile(r"(?<=teacher_models\.)task_\w+")
_NO_BEARING = re.compile(r"path$|_files$|_dir$|\.attempt$|\.logger$|\.key$|\.seed$|sampler_kwargs|resume_|measured")
_OUR_VARIABLES = ("PYTORCH_", "CUDA_", "NCCL_", "OMP_", "VLLM_ATTENTION")


def aligned(published, plan):
    theirs = {
        re.sub(r"^rollout\.(?=nnodes|n_gpus|n$)", "actor_rollout_ref.rollout.", key): value
        for key, value in published["settings"].items()
    }
    ours = {_TEACHER.sub("*", each.key): each.value for each in plan.settings if " " not in each.key}
    node = next(each for each in plan.processes if each.name == "ray-0")
    ours |= {name: value for name, value in node.env.items() if name.startswith(_OUR_VARIABLES)}
    return theirs | published["env"], {key: value for key, value in ours.items() if not _NO_BEARING.search(key)}
