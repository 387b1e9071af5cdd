# mypy: disable-error-code="import-not-found, misc"
"""In place of vLLM, and under its name: transformers in a Ray actor, for the policy and for each teacher."""

import asyncio
import os
import time
from dataclasses import dataclass, field
from typing import Any

import ray
import torch
import transformers
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from verl.workers.rollout.replica import RolloutMode, RolloutReplica, RolloutReplicaRegistry, TokenOutput

from .metrics import Metrics

_GATHERING_S = 0.2
_BATCH_TOKENS = 16_384  # of context, which bounds the logits that are held at once


@dataclass
class _Request:
    prompt: list[int]
    params: dict[str, Any]
    reply: asyncio.Future[TokenOutput] = field(default_factory=asyncio.Future)


class Server:
    def __init__(self, path: str, config: Any, gpus: str, replica: int) -> None:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpus  # as verl's own server sets it
        self.model = transformers.AutoModelForCausalLM.from_pretrained(path, dtype=torch.float32)
        self.stops = torch.tensor(self.model.generation_config.eos_token_id)
        if config.load_format == "dummy":  # random weights, as in vLLM: a policy gets its own from the first sync
            self.model = transformers.AutoModelForCausalLM.from_config(self.model.config, dtype=torch.float32)
        self.model.eval().generation_config = transformers.GenerationConfig()  # the request alone shapes a sample
        self.config, self.metrics = config, Metrics(ray.util.get_node_ip_address())
        self.version: int | None = None
        self.waiting: list[_Request] = []
        self.is_open = asyncio.Event()
        self.is_open.set()
        torch.manual_seed(config.seed + replica)

    def get_server_address(self) -> tuple[str, int]:
        return self.metrics.address

    async def load(self, weights: dict[str, torch.Tensor], version: int) -> None:
        self.model.load_state_dict(weights)
        self.version = version

    async def abort_all_requests(self, reject_request: bool = False) -> None:
        """No response is ever half written, so those that wait only go on waiting."""
        self.is_open.clear()

    async def resume_generation(self) -> None:
        self.is_open.set()

    async def sleep(self) -> None:
        """The weights are lost, as in vLLM, until a sync brings them all."""
        for weight in self.model.parameters():
            weight.data.fill_(torch.nan)

    async def generate(self, prompt_ids: list[int], sampling_params: dict[str, Any], **_: Any) -> TokenOutput:
        request, began = _Request(list(prompt_ids), sampling_params), time.monotonic()
        self.waiting.append(request)
        if len(self.waiting) == 1:
            await asyncio.sleep(_GATHERING_S)
            await self.is_open.wait()
            self._answer_all()
        output = await request.reply
        self.metrics.count(len(prompt_ids), len(output.token_ids), time.monotonic() - began)
        return output

    @torch.no_grad()
    def _answer_all(self) -> None:
        """It never yields, so one version of the weights writes a whole response."""
        size = max(1, _BATCH_TOKENS // self.config.max_model_len)
        while self.waiting:
            batch, self.waiting = self.waiting[:size], self.waiting[size:]
            answer = self._score if "prompt_logprobs" in batch[0].params else self._sample
            for request, output in zip(batch, answer(batch), strict=True):
                request.reply.set_result(output)

    def _score(self, batch: list[_Request]) -> list[TokenOutput]:
        """Entry i scores token i + 1, and the last is a filler, as verl passes on vLLM's scores."""
        ids = _padded([request.prompt for request in batch], "right")
        logprobs = self.model(ids, use_cache=False).logits.log_softmax(-1)
        scores = logprobs[:, :-1].gather(-1, ids[:, 1:, None]).tolist()
        outputs = []
        for request, row in zip(batch, scores, strict=True):
            tokens = [[token] for token in request.prompt[1:]]
            found = {"prompt_ids": [*tokens, [0]], "prompt_logprobs": [*row[: len(tokens)], [0.0]]}
            outputs.append(TokenOutput(token_ids=[], extra_fields=found))
        return outputs

    def _sample(self, batch: list[_Request]) -> list[TokenOutput]:
        """One run has one set of sampling settings, so the first request's stand for all."""
        params, prompts = batch[0].params, [request.prompt for request in batch]
        ids = _padded(prompts, "left")
        drawn = self.model.generate(
            ids,
            attention_mask=_padded([[1] * len(prompt) for prompt in prompts], "left"),
            do_sample=True,
            temperature=float(params["temperature"]),
            top_p=float(params["top_p"]),
            top_k=max(params["top_k"], 0),
            max_new_tokens=params["max_tokens"],
            eos_token_id=self.stops.tolist(),
            pad_token_id=0,
            return_dict_in_generate=True,
            output_scores=True,
            output_logits=True,
        )
        logits = drawn.logits if self.config.logprobs_mode == "raw_logprobs" else drawn.scores
        responses = drawn.sequences[:, ids.shape[1] :]
        logprobs = torch.stack(logits, dim=1).log_softmax(-1).gather(-1, responses[..., None])[..., 0]
        outputs = []
        for tokens, scores in zip(responses, logprobs, strict=True):
            ends = torch.isin(tokens, self.stops).nonzero()
            length = int(ends[0]) + 1 if len(ends) else len(tokens)
            outputs.append(
                TokenOutput(
                    token_ids=tokens[:length].tolist(),
                    log_probs=scores[:length].tolist(),
                    stop_reason="completed",
                    extra_fields={"global_steps": self.version},
                )
            )
        return outputs


def _padded(rows: list[list[int]], side: str) -> torch.Tensor:
    return torch.nn.utils.rnn.pad_sequence([torch.tensor(row) for row in rows], batch_first=True, padding_side=side)


def _place(_worker: object) -> tuple[str, str]:
    return ray.get_runtime_context().get_node_id(), str(ray.get_gpu_ids()[0])


class Replica(RolloutReplica):
    async def launch_servers(self) -> None:
        nodes, gpus = zip(*await asyncio.gather(*(w.__ray_call__.remote(_place) for w in self.workers)), strict=True)
        kind = "vllm_server_teacher" if self.is_teacher_model else "vllm_server"
        server = ray.remote(Server).options(
            name=f"{kind}_{self.replica_rank}_0{self.name_suffix}",
            max_concurrency=self.max_concurrency,
            scheduling_strategy=NodeAffinitySchedulingStrategy(nodes[0], soft=False),
        )
        self._server_handle = server.remote(self.model_config.path, self.config, ",".join(gpus), self.replica_rank)
        host, port = await self._server_handle.get_server_address.remote()
        self._server_address = f"{host}:{port}"
        if self.rollout_mode == RolloutMode.HYBRID:  # any other has no cache to free, and no response to interrupt
            self.servers = [self._server_handle]


RolloutReplicaRegistry.register("vllm", lambda: Replica)
