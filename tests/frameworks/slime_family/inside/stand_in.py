"""Stands in for each GPU program of a plan. The driver runs our real hooks, on a framework reduced to what they use."""

import asyncio
import json
import os
import shutil
import sys
import threading
import time
import urllib.request
from pathlib import Path
from types import SimpleNamespace as Record

import yaml

sys.path.append(str(Path(__file__).parents[3]))
from support.fake_sglang import FakeSglang

TRACKER = "latest_checkpointed_iteration.txt"


def flag(name):
    return sys.argv[sys.argv.index(name) + 1]


def log(text):
    print(f"(Actor pid=1) [{time.strftime('%Y-%m-%d %H:%M:%S')}] stand_in.py:1 - {text}", flush=True)


def log_placement():
    """Asks each node of the real Ray cluster for its GPUs, from a worker that must be able to import our hooks."""
    import ray

    def look():
        import opd_hooks.slime_family.hooks.rollout  # noqa: F401

        return [(ray.util.get_node_ip_address(), int(gpu)) for gpu in ray.get_gpu_ids()]

    ray.init()
    asks = [
        ray.remote(look).options(num_gpus=node["Resources"]["GPU"], resources={f"node:{node['NodeManagerAddress']}": 1})
        for node in ray.nodes()
    ]
    gpus = [pair for pairs in ray.get([each.remote() for each in asks]) for pair in pairs]
    for index, (host, gpu) in enumerate(sorted(gpus, key=lambda pair: (list(map(int, pair[0].split("."))), pair[1]))):
        log(f"  bundle {index:4}, actual_bundle_index: {index:4}, node: {host}, gpu: {gpu}")


def install_framework(args, engine, hooks):
    async def generate(_, group, sampling_params):
        for sample in group:
            body = {"input_ids": sample.tokens, "sampling_params": sampling_params}
            request = urllib.request.Request(f"{engine}/generate", json.dumps(body).encode())
            reply = json.load(await asyncio.to_thread(urllib.request.urlopen, request))
            written = [row[1] for row in reply["meta_info"]["output_token_logprobs"]]
            sample.tokens, sample.response_length, sample.response = (
                sample.tokens + written,
                len(written),
                reply["text"],
            )
            sample.status, sample.weight_versions = Record(value="completed"), [reply["meta_info"]["weight_version"]]
            await hooks.teacher_scores(args, sample)
        return group

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    everything = Record(
        GenerateState=lambda args: Record(args=args, sampling_params={"max_new_tokens": 8}),
        generate_and_rm_group=generate,
        run=lambda work: asyncio.run_coroutine_threadsafe(work, loop).result(),
        RolloutFnTrainOutput=Record,
    )
    generation = ["rollout.sglang_rollout", "rollout.inference_rollout.inference_rollout_common"]
    for module in (*generation, "utils.async_utils", "rollout.base_types"):
        sys.modules[f"{args.opd_bench['framework']}.{module}"] = everything


def save(args, number):
    shutil.copytree(flag("--ref-load"), Path(args.save, f"iter_{number:07d}"))
    Path(args.save, TRACKER).write_text(str(number))
    if args.opd_bench["framework"] == "miles":  # Slime's is left to the export stage
        exported = shutil.copytree(flag("--hf-checkpoint"), flag("--save-hf").format(rollout_id=number))
        Path(exported, ".complete").touch()


def drive():
    from opd_hooks.slime_family.hooks import rollout

    counts = ("num-rollout", "rollout-batch-size", "n-samples-per-prompt", "save-interval")
    args = Record(**{name.replace("-", "_"): int(flag(f"--{name}")) for name in counts}, save=flag("--save"))
    args.opd_bench = yaml.safe_load(Path(flag("--custom-config-path")).read_text())["opd_bench"]
    if args.opd_bench["framework"] == "miles":
        log_placement()
    engine = FakeSglang()
    threading.Thread(target=engine.serve_forever, daemon=True).start()
    args.sglang_router_ip, args.sglang_router_port = engine.server_address
    if args.opd_bench["framework"] == "slime":  # Miles's engine is found as in its rewritten layer, from the router
        log(f"Ports for engine 0: { {'host': '127.0.0.1', 'port': engine.server_port} }")
    install_framework(args, f"http://127.0.0.1:{engine.server_port}", rollout)
    rows = map(json.loads, Path(flag("--prompt-data")).read_text().splitlines())
    source = Record(dataset=Record(samples=[Record(tokens=[1, 2], metadata=row["metadata"]) for row in rows]))

    engine.sync()
    following = rollout.next_batch(args, 0, source)
    for number in range(args.num_rollout):
        batch, last = following, number + 1 == args.num_rollout
        following = None if last else rollout.next_batch(args, number + 1, source)
        time.sleep(1.5)  # log lines are a whole second apart, and scrapes fall between them
        lengths = [len(sample.tokens) for group in batch.samples for sample in group]
        timers = {"perf/step_time": 3.0, "perf/actor_train_time": 2.0, "perf/actor_train_tok_per_s": sum(lengths) / 2}
        log(f"perf {number}: {batch.metrics}")
        log(f"rollout {number}: { {'rollout/total_lengths': sum(lengths) / len(lengths)} }")
        log(f"step {number}: { {'train/opd_reverse_kl': 1 / (number + 1), 'train/grad_norm': 1.0} }")
        log(f"perf {number}: {timers}")
        if last:
            save(args, number)
        engine.sync()


if "sglang.launch_server" in sys.argv:
    FakeSglang((flag("--host"), int(flag("--port")))).serve_forever()
elif "torch.distributed.run" in sys.argv:
    assert os.environ["CUDA_VISIBLE_DEVICES"].count(",") + 1 == int(flag("--nproc-per-node"))
    Path(shutil.copytree(flag("--hf-checkpoint"), flag("--save")), TRACKER).write_text("release")
elif "--output-dir" in sys.argv:
    shutil.copytree(flag("--input-dir"), flag("--output-dir"), dirs_exist_ok=True)
else:
    drive()
