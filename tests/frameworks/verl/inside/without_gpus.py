"""In verl's environment: `verl.trainer.main_ppo` with stand-ins for the FSDP workers and the vLLM servers.

The rest is verl's own: Hydra, the task runner, the dataset, the agent loop, the reward manager, TransferQueue on Ray,
the training loop, its metrics and its loggers. Actors that would each import verl anew are folded into this process.
"""

import asyncio
import http.server
import json
import random
import shutil
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import ray
import torch
from safetensors.torch import load_file
from verl.experimental.reward_loop.reward_loop import RewardLoopWorker
from verl.trainer import main_ppo
from verl.trainer.ppo.v1 import AgentLoopManagerTQ, trainer_base, trainer_separate_async
from verl.trainer.ppo.v1.agent_loop_tq import AgentLoopWorkerTQ
from verl.workers.rollout.replica import TokenOutput


@ray.remote(num_cpus=0)
class Actor:
    """Holds GPUs under one of verl's names, and serves a counter as vLLM would."""

    def get_server_address(self):
        class Metrics(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_response(200)
                self.end_headers()
                self.wfile.write(f"vllm:generation_tokens_total {time.monotonic() * 100}\n".encode())

            def log_message(self, *_):
                pass

        server = http.server.HTTPServer((ray.util.get_node_ip_address(), 0), Metrics)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        return server.server_address


class Engines:
    """The policy's and the teachers' client, and the weight sync."""

    version = 0

    def update_weights(self, version):
        self.version = version

    async def generate(self, prompt_ids, sampling_params, **_):
        if "prompt_logprobs" in sampling_params:
            scores = {"prompt_ids": [[token] for token in prompt_ids], "prompt_logprobs": [[-1.0]] * len(prompt_ids)}
            return TokenOutput(token_ids=[], extra_fields=scores)
        versions = dict.fromkeys(("min_global_steps", "max_global_steps"), self.version)
        tokens = self.tokenizer.encode("A B C" * random.randint(1, 9), add_special_tokens=False)
        await asyncio.sleep(random.random() / 10)
        return TokenOutput(token_ids=tokens, log_probs=[-0.5] * len(tokens), extra_fields=versions)


def save_shards(model, folder):
    """As FSDP on one GPU would."""
    shutil.copytree(model, folder / "huggingface", ignore=shutil.ignore_patterns("*.safetensors"), dirs_exist_ok=True)
    torch.save(load_file(model / "model.safetensors"), folder / "model_world_size_1_rank_0.pt")
    (folder / "fsdp_config.json").write_text(json.dumps({"FSDP_version": 2, "world_size": 1}))


def set_up(self):
    self._init_tokenizer()
    self._init_dataloader()
    self._init_dump_executor()
    config, rollout = self.config, self.config.actor_rollout_ref.rollout
    engines.tokenizer, teachers = self.tokenizer, list(config.distillation.teacher_models.values())[1:]
    sizes = {f"global_poolWorkerDict_0:{rank}": 1 for rank in range(config.trainer.n_gpus_per_node)}
    sizes |= {f"vllm_server_teacher_0_0_{each.key}": each.inference.tensor_model_parallel_size for each in teachers}
    replicas = rollout.nnodes * rollout.n_gpus_per_node // rollout.tensor_model_parallel_size
    sizes |= {f"vllm_server_{rank}_0": rollout.tensor_model_parallel_size for rank in range(replicas)}
    self.actors = [Actor.options(name=name, num_gpus=gpus).remote() for name, gpus in sizes.items()]
    ray.get([actor.__ray_ready__.remote() for actor in self.actors])

    model = Path(config.actor_rollout_ref.model.path)
    self.actor_rollout_wg = MagicMock(_dispatch_info={"actor": [0]})
    self.actor_rollout_wg.save_checkpoint = lambda path, *_, **__: save_shards(model, Path(path))
    self.resource_pool_manager = SimpleNamespace(get_n_gpus=lambda: config.trainer.n_gpus_per_node)
    self.llm_server_manager, self.reward_loop_manager = MagicMock(), MagicMock()
    self.get_teacher_client = lambda: {each.key: engines for each in teachers}
    self.get_llm_client = lambda: engines
    self._load_checkpoint()


def update_actor(self, batch, metrics):
    time.sleep(1.5)  # long enough for the servers' metrics to be read
    metrics.update({"actor/distillation/loss": 1 / self.global_steps, "actor/grad_norm": 1.0})
    return batch


def old_log_prob(self, batch, metrics):
    queue = trainer_base.tq
    found = queue.kv_batch_get(keys=batch.keys, partition_id="train", select_fields=["rollout_log_probs"])
    found["old_log_probs"] = found.pop("rollout_log_probs")
    return queue.kv_batch_put(keys=batch.keys, partition_id="train", fields=found)


def agent_loops(config, llm_client, teacher_client, **_):
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()

    def call(coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, loop).result()

    async def start():
        reward = SimpleNamespace(compute_score=SimpleNamespace(remote=RewardLoopWorker(config).compute_score))
        return AgentLoopWorkerTQ.__ray_actor_class__(config, llm_client, teacher_client, [reward])

    worker = call(start())
    return SimpleNamespace(generate_sequences=lambda batch: call(worker.generate_sequences(batch)))


def in_this_process():
    runner = task_runner.__ray_actor_class__()
    return SimpleNamespace(run=SimpleNamespace(remote=lambda config: ray.put(runner.run(config))))


engines, task_runner = Engines(), main_ppo.TaskRunnerV1
trainer_base.PPOTrainer._setup, trainer_base.PPOTrainer._update_actor = set_up, update_actor
trainer_separate_async.PPOTrainerSeparateAsync._compute_old_log_prob = old_log_prob
trainer_separate_async.LLMServerManager = MagicMock()
trainer_separate_async.CheckpointEngineManager = lambda **_: engines
AgentLoopManagerTQ.create = agent_loops
main_ppo.TaskRunnerV1 = SimpleNamespace(remote=in_this_process)
del sys.argv[1:3]  # -m verl.trainer.main_ppo
main_ppo.main()
