"""`FRAMEWORK QUESTION`: the trainer's own code, before and after the `--custom-megatron-init-path` of check.json."""

import json
import os
import pkgutil
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import torch
import torch.distributed as dist

flags = json.loads(Path("check.json").read_text())["config"]["flags"]


def before_and_after(measure):
    before = measure()
    pkgutil.resolve_name(flags["--custom-megatron-init-path"])(None)
    return [before, measure()]


def context_gradient():
    """Slime's wrapper of linear attention on two ranks, around a small recurrence: its errors against one rank."""
    from megatron.core import mpu
    from slime_plugins.models.hf_attention import HuggingfaceAttention

    torch.set_num_threads(1)
    child = os.fork()
    rank = 0 if child else 1
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", store=dist.FileStore("store", 2), rank=rank, world_size=2)
    mpu.initialize_model_parallel(context_parallel_size=2, create_gloo_process_groups=False)
    torch.manual_seed(0)
    cell, bounds = torch.nn.GRU(4, 4, batch_first=True).double(), [0, 16, 40]
    whole, slope = torch.randn(2, 40, 1, 4, dtype=torch.float64)
    samples = torch.arange(40).tensor_split(bounds[1:-1])
    own = torch.cat([sample.chunk(4)[part] for sample in samples for part in (rank, 3 - rank)])

    def recur(hidden, _=None):
        return torch.cat([cell(hidden[:, sample])[0] for sample in samples], dim=1)

    def errors():
        inputs = whole.clone().requires_grad_()
        output = recur(inputs.transpose(0, 1)).transpose(0, 1)
        wanted_input, wanted_weight = torch.autograd.grad(output, [inputs, cell.weight_hh_l0], slope)
        layer = SimpleNamespace(args=SimpleNamespace(sequence_parallel=False), hf_forward=recur)
        inputs, packing = whole[own].requires_grad_(), SimpleNamespace(cu_seqlens_q=torch.tensor(bounds))
        output, _ = HuggingfaceAttention.forward(layer, inputs, None, packed_seq_params=packing)
        found_input, found_weight = torch.autograd.grad(output, [inputs, cell.weight_hh_l0], slope[own])
        dist.all_reduce(found_weight)  # Megatron's part
        pairs = [(found_input, wanted_input[own]), (found_weight, wanted_weight)]
        worst = torch.stack([(found - wanted).norm() / wanted.norm() for found, wanted in pairs])
        dist.all_reduce(worst, dist.ReduceOp.MAX)
        return dict(zip(("input", "weight"), worst.tolist(), strict=True))

    found = before_and_after(errors)
    if not child:
        os._exit(0)
    os.waitpid(child, 0)
    return found


def reload_state(inner, state, while_loading):
    """One weight's state out of Megatron's optimizer and back in. Building a whole optimizer would need a GPU."""
    from megatron.core.optimizer.distrib_optimizer import DistributedOptimizer

    weight, outer = torch.zeros(4), object.__new__(DistributedOptimizer)
    inner.param_groups = [{"params": [weight]}]
    inner.state = {weight: state | {key: torch.ones(4) for key in ("master_param", "exp_avg", "exp_avg_sq")}}
    vars(outer).update(
        optimizer=inner,
        config=SimpleNamespace(use_precision_aware_optimizer_no_fp8_or_ds_fp8=True),
        model_param_group_index_map={weight: (0, 0)},
        gbuf_ranges=[{torch.float32: [{"param_map": {weight: {"gbuf_local": SimpleNamespace(start=0, end=4)}}}]}],
        per_bucket_numel=[4],
        per_bucket_numel_unpadded=[4],
    )
    saved = outer.get_parameter_state_dp_reshardable()
    (entry,) = saved[0][torch.float32][0]
    del entry["gbuf_local_start"], entry["gbuf_local_end"]  # as `sharded_state_dict` leaves an entry
    entry["padding"] = False
    inner.state[weight] |= while_loading
    outer.load_parameter_state_from_dp_reshardable(saved)
    return inner.state[weight]


def resumed_optimizers():
    from megatron.core.optimizer.cpu_offloading import HybridDeviceOptimizer

    def measure():
        # Loading takes a dummy step to make the state, and then sets the count from the parameter groups.
        on_cpu = object.__new__(HybridDeviceOptimizer)
        step = reload_state(on_cpu, {"step": torch.tensor(1)}, {"step": torch.tensor(10)})["step"]
        on_gpu = mock.Mock()
        reload_state(on_gpu, {}, {})
        return {"step": int(step), "moments": sorted(call.args[1] for call in on_gpu.set_scaled_state.mock_calls)}

    return before_and_after(measure)


Path("answer.json").write_text(json.dumps(globals()[sys.argv[2]]()))
