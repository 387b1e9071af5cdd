"""A published Prime-RL run and our plan in one spelling, which is v0.8.0's. See `support/proven.py`."""

import fnmatch
import itertools
import json

from opd.shared.parity import flattened
from support.plans import process

BOTH = ("trainer", "orchestrator")
RENAMED = {
    "max_steps": [f"{each}.max_steps" for each in BOTH],
    "seq_len": ["trainer.model.seq_len", "orchestrator.seq_len"],
    "deployment.num_train_gpus": ["torchrun.nproc-per-node"],
    "orchestrator.num_train_workers": ["torchrun.nproc-per-node"],  # v0.8.0's trainer packs for its own ranks
    "deployment.num_infer_gpus": ["orchestrator.weight_broadcast.inference_world_size"],
    "weight_broadcast.type": [f"{each}.weight_broadcast.type" for each in (*BOTH, "policy")],
    "rollout_transport.type": [f"{each}.rollout_transport.type" for each in BOTH],
    "ckpt.interval": ["trainer.ckpt.interval"],
}
RESPELT = {
    "vllm.max_model_len": "model.max_model_len",
    "vllm.enforce_eager": "model.enforce_eager",
    "vllm.tensor_parallel_size": "parallel.tp",
    "vllm.data_parallel_size_local": "data_parallel_size_local",
    "vllm.data_parallel_size": "parallel.dp",
    "vllm.": "",
}
DEFAULTS = {
    "trainer.optim.type": "adamw",
    "trainer.optim.betas1": 0.9,
    "trainer.optim.betas2": 0.999,
    "trainer.optim.max_norm": 1.0,
    "trainer.scheduler.type": "constant",
    "trainer.model.optimization_dtype": "float32",
    "trainer.model.ep": "auto",
    "trainer.model.cp": 1,
    "trainer.model.cp_style": "ring",
    "trainer.model.fsdp_cpu_offload": False,
    "trainer.model.optim_cpu_offload": True,
    "orchestrator.train.sampling.top_p": 1.0,
    "orchestrator.train.source.0.ratio": 1.0,
    "policy.gpu_memory_utilization": 0.9,
    "policy.parallel.dp": 1,
    "policy.data_parallel_size_local": 1,
    "policy.api_server_count": 1,
    "policy.seed": 0,
    "router.intra-node-data-parallel-size": 1,
    "torchrun.nnodes": 1,
}
"""Upstream's, for keys that only one side passes."""
LAUNCHER = {
    "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
    "OMP_NUM_THREADS": "1",
    "PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True",
}
"""What upstream's launcher gives the trainer. The engines set their own variables."""
NO_BEARING = """*.name *.host *port *url *urls *_dir *.path *timeout *timeout_seconds *startup-timeout-secs
*monitor* dashboard *.resume_step *.skip_progress *.taskset.id torchrun.master-addr torchrun.node-rank
env.PYTHONPATH env.SPT_NOENV env.WANDB_MODE env.NCCL_DEBUG env.UV_NO_SYNC"""
"""Addresses, files, logging and patience at start-up."""


def _bearing(settings):
    return {
        key: value
        for key, value in (DEFAULTS | settings).items()
        if key.endswith("renderer.name") or not any(fnmatch.fnmatchcase(key, each) for each in NO_BEARING.split())
    }


def _theirs(published):
    found = {f"env.{name}": value for name, value in (LAUNCHER | published["env"]).items()}
    for key, value in published["settings"].items():
        spelt = next((key.replace(old, new) for old, new in RESPELT.items() if old in key), key)
        found |= dict.fromkeys(RENAMED.get(key, [spelt]), value)
    return found


def _flags(program, words):
    words = [part for word in words for part in word.split("=", 1)]
    return {
        f"{program}.{flag[2:]}": int(value) if value.isdigit() else value
        for flag, value in itertools.pairwise(words)
        if flag.startswith("--")
    }


def _ours(plan):
    first = {each.role: each.name for each in reversed(plan.processes)}
    trees = {role: json.loads(plan.files[f"configs/{first[role]}.json"]) for role in (*BOTH, "policy", "teacher")}
    train = trees["orchestrator"]["train"]
    train["source"] = dict(enumerate(train["source"]))
    trainer = process(plan, "trainer")
    env = {f"env.{name}": value for name, value in trainer.env.items()}
    return flattened(trees) | _flags("router", process(plan, "router").argv) | _flags("torchrun", trainer.argv) | env


def aligned(published, plan):
    return _bearing(_theirs(published)), _bearing(_ours(plan))
