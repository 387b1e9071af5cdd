"""`FRAMEWORK QUESTION ARGUMENTS...`: asks the framework's own code, with the flags of `check.json`."""

import argparse
import asyncio
import importlib
import json
import os
import runpy
import shlex
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import ray
from opd_hooks.slime_family.hooks.flags import command_line

name, question, *arguments = sys.argv[1:]
is_miles, flags = name == "miles", json.loads(Path("check.json").read_text())["config"]["flags"]
source = Path(importlib.import_module(name).__path__[0]).parent


def inside(miles, slime=None):
    return importlib.import_module(f"{name}.{miles if is_miles else slime or miles}")


def parse(words):
    sys.argv = ["train", *words]
    return inside("utils.arguments").parse_args()


def defaults(*left_out):
    args = parse(command_line({flag: value for flag, value in flags.items() if flag not in left_out}))
    return [getattr(args, flag[2:].replace("-", "_")) for flag in left_out]


def engine_hosts(hosts, gpus_per_node=None):
    """The address that each engine is told to serve on, when they really are on `hosts`."""
    args = parse(command_line(flags | ({"--num-gpus-per-node": gpus_per_node} if gpus_per_node else {})))
    ray.get = lambda value: value

    def engine(host):
        return mock.Mock(
            _get_current_node_ip_and_free_port=mock.Mock(remote=lambda start_port=1, **_: (host, start_port))
        )

    module = inside("ray.rollout.addr_allocator", "ray.rollout")
    allocate = getattr(module, "_" * (not is_miles) + "allocate_rollout_engine_addr_and_ports_normal")
    found, _ = allocate(args=args, rollout_engines=list(enumerate(map(engine, hosts.split(",")))))
    return [found[rank]["host"] for rank in range(hosts.count(",") + 1)]


def roles(gpus, role="actor"):
    """Its placement of a cluster's `[host, GPU]` pairs, which Ray lists in any order. The log shows it."""
    module, pairs = inside("ray.placement_group"), json.loads(gpus)
    module.placement_group = module.PlacementGroupSchedulingStrategy = module.InfoActor = mock.MagicMock()
    ray.get, ray.kill, ray.wait = lambda *args, **_: pairs, mock.Mock(), lambda refs, **_: (refs, [])
    return list(module.create_placement_groups(parse(command_line(flags)))[role][2])


def learning_rates():
    from megatron.core.optimizer_param_scheduler import OptimizerParamScheduler

    args = parse(command_line(flags))
    text = (source / name / "backends/megatron_utils/model.py").read_text()  # importing it would need a GPU
    start = text.index("def get_optimizer_param_scheduler")
    scope = {"OptimizerParamScheduler": OptimizerParamScheduler}
    exec("from __future__ import annotations\n" + text[start : text.index("\ndef ", start)], scope)
    optimizer = SimpleNamespace(param_groups=[{"lr": 0.0}])
    scheduler, rates = scope["get_optimizer_param_scheduler"](args, optimizer), []
    for _ in range(args.num_rollout):
        rates.append(optimizer.param_groups[0]["lr"])
        scheduler.step(args.global_batch_size)
    return rates


def model_differences(script, *ours):
    """What changes in the parsed flags when upstream's description of the model takes the place of `ours`."""
    path = source / "scripts" / "models" / script
    if is_miles:
        sys.path += [str(path.parent), str(source / "miles/utils/external_utils")]
        theirs = shlex.split(runpy.run_path(f"{path}.py")["model_args"]())
    else:
        command = ["bash", "-c", 'source "$0"; printf "%s\\n" "${MODEL_ARGS[@]}"', f"{path}.sh"]
        theirs = subprocess.check_output(command, text=True).splitlines()
    before = vars(parse(command_line(flags)))
    after = vars(parse(command_line({flag: value for flag, value in flags.items() if flag not in ours}) + theirs))
    return {key: [repr(before[key]), repr(after[key])] for key in before if before[key] != after[key]}


def rope_frequencies():
    """Megatron's as the framework builds them, then after our hook, and transformers's."""
    from megatron.core.models.common.embeddings.rotary_pos_embedding import RotaryEmbedding
    from transformers import AutoConfig
    from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

    args = parse(command_line(flags))
    assert "rope_scaling_factor" not in (source / name / "backends/megatron_utils/model_provider.py").read_text()

    def built():
        given = {"rotary_base": args.rotary_base, "rope_scaling": args.use_rope_scaling, "cp_group": object()}
        return RotaryEmbedding(args.kv_channels, 1.0, use_cpu_initialization=True, **given).inv_freq.tolist()

    stock = built()
    inside("utils.misc").load_function(args.custom_megatron_init_path)(args)
    return stock, built(), ROPE_INIT_FUNCTIONS["llama3"](AutoConfig.from_pretrained(args.hf_checkpoint))[0].tolist()


def stock_reward(url):
    args = parse(command_line(flags | {"--rm-url": f"{url}/generate"}))
    sample = inside("utils.types").Sample(index=0, group_index=0, tokens=[1, 2, 3], response_length=2)
    sample.reward = asyncio.run(inside("rollout.on_policy_distillation").reward_func(args, sample))
    try:
        inside("ray.rollout.metrics", "observability.rollout_metrics").log_rollout_data(0, args, [sample], {}, 1.0)
    except TypeError as error:
        return str(error)
    return None


def teacher(words):
    from sglang.srt.server_args import ServerArgs

    parser = argparse.ArgumentParser(allow_abbrev=False)
    ServerArgs.add_cli_args(parser)
    return json.loads(json.dumps(vars(parser.parse_args(json.loads(words))), default=str))


def conversion(words, ranks="8"):
    """The converter's own argument handling."""
    tool, *words = json.loads(words)
    os.environ["WORLD_SIZE"], sys.argv = ranks, [tool, *words]
    needs_gpu = [
        f"{name}.backends.megatron_utils.{each}" for each in ("initialize", "model_provider", "hf_to_megatron")
    ]
    for module in ("mbridge", "miles_plugins.mbridge", "megatron.training.training", *needs_gpu):
        sys.modules[module] = mock.MagicMock()
    args = runpy.run_path(tool)["get_args"]()
    return [args.save, args.hf_checkpoint, args.num_experts]


Path("answer.json").write_text(json.dumps(globals()[question](*arguments)))
