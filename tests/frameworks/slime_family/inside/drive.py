"""`DRIVER FLAGS...`: the framework's own driver and rollout manager, without Ray and with a trainer that only listens.

The engine is the server at ENGINE_URL. What the trainer is given goes to `trained.json`.
"""

import asyncio
import functools
import importlib
import inspect
import json
import os
import runpy
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import ray

sys.argv = sys.argv[1:]
name = Path(sys.argv[0]).parent.name
is_miles, trained, engine = name == "miles", {}, os.environ["ENGINE_URL"]
placement = importlib.import_module(f"{name}.ray.placement_group")
module = importlib.import_module("miles.ray.rollout.rollout_manager" if is_miles else "slime.ray.rollout")
actor_thread = ThreadPoolExecutor(1)


def as_actor_method(method):
    async def call(*args, **kwargs):
        result = method(*args, **kwargs)
        return await result if inspect.isawaitable(result) else result

    if is_miles:
        return lambda *args, **kwargs: asyncio.ensure_future(call(*args, **kwargs))
    return lambda *args, **kwargs: actor_thread.submit(method, *args, **kwargs)


def create_rollout_manager(args, _):
    args.sglang_router_ip, args.sglang_router_port = engine.removeprefix("http://").split(":")
    module.start_rollout_servers = lambda *_: {} if is_miles else ({}, [])
    module.Lock = mock.MagicMock()
    module.split_train_data_by_dp = lambda args, data, config: data
    manager = module.RolloutManager.__ray_metadata__.modified_class.__ray_actor_class__(args, None)
    manager.set_train_parallel_config({"dp_size": 1})
    manager._split_train_data_by_dp = lambda data: data
    methods = {each: SimpleNamespace(remote=as_actor_method(getattr(manager, each))) for each in CALLED}
    for turn in ("offload", "onload_weights", "onload_kv"):
        methods[turn] = SimpleNamespace(remote=as_actor_method(functools.partial(take_turn, turn)))
    return SimpleNamespace(**methods), None


def take_turn(turn, **_):
    urllib.request.urlopen(f"{engine}/{turn}").close()


CALLED = ("generate", "save", "dispose")


def train(rollout_id, data):
    time.sleep(0.05)
    keys = ("tokens", "response_lengths", "teacher_log_probs", "rewards", "sample_indices", "rollout_log_probs")
    trained[rollout_id + 1] = {key: data.get("data_ref", data)[key] for key in keys}


def sync(**_):
    urllib.request.urlopen(f"{engine}/sync").close()


def create_training_models(args, *_):
    if args.start_rollout_id is None:  # as loading the checkpoint tells the real one
        args.start_rollout_id = int(Path(args.load, "latest_checkpointed_iteration.txt").read_text()) + 1
    if not is_miles:
        return mock.Mock(async_train=train, update_weights=sync), None
    return mock.AsyncMock(
        train=mock.AsyncMock(side_effect=train), update_weights=mock.AsyncMock(side_effect=sync)
    ), None


placement.create_placement_groups = lambda args: {"rollout": None}
placement.create_rollout_manager = create_rollout_manager
placement.create_training_models = (mock.AsyncMock if is_miles else mock.Mock)(side_effect=create_training_models)
ray.get = lambda future: future and future.result()
ray.init = mock.Mock(side_effect=AssertionError("nothing here may start Ray"))
if is_miles:
    importlib.import_module("miles.utils.object_store").init_instance = mock.Mock()
    importlib.import_module("miles.utils.data").remove_rollout_data_refs = mock.Mock()
runpy.run_path(sys.argv[0], run_name="__main__")
Path("trained.json").write_text(json.dumps(trained))
