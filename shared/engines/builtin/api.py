"""The routes: from a parsed request to a reply in vLLM's shape."""

import threading
import time
from collections.abc import Callable
from typing import Any

from opd.shared.engines.builtin.engine import Engine
from opd.shared.engines.builtin.metrics import Metrics
from opd.shared.engines.builtin.protocol import ChatRequest, CompletionRequest, Request
from opd.shared.models.completion import Completion
from opd.shared.models.sampling import Shaping


class UnknownModel(LookupError):
    pass


def _shaping(request: Request) -> Shaping:
    return Shaping(request.temperature, request.top_p, request.top_k if request.top_k > 0 else None)


class Api:
    """Serves each of `models` by name. One is loaded at a time, so a benchmark of many pays for one start-up."""

    def __init__(self, models: dict[str, str], load: Callable[[str, Metrics], Engine]) -> None:
        self.models, self._load, self._loading = models, load, threading.Lock()
        self.loaded = next(iter(models))
        self.metrics = Metrics(self.loaded)
        self._engine = load(models[self.loaded], self.metrics)

    def engine(self, name: str | None) -> Engine:
        with self._loading:
            if name is not None and name != self.loaded:
                if name not in self.models:
                    raise UnknownModel(f"The model `{name}` does not exist.")
                self._engine, self.loaded = self._load(self.models[name], self.metrics), name
            return self._engine

    def list_models(self) -> dict[str, object]:
        card = {"object": "model", "owned_by": "opd-bench", "max_model_len": self._engine.context}
        return {"object": "list", "data": [{"id": name, "root": root, **card} for name, root in self.models.items()]}

    def completions(self, body: bytes) -> dict[str, object]:
        request, began = CompletionRequest.model_validate_json(body), time.perf_counter()
        engine = self.engine(request.model)
        given: Any = request.prompt
        given = [given] if isinstance(given, str) or isinstance(given[0], int) else given
        prompts = [engine.encode(each) if isinstance(each, str) else each for each in given for _ in range(request.n)]
        scores = None
        if request.prompt_logprobs is None:
            completions = engine.generate(
                prompts, request.max_tokens, request.seed, _shaping(request), request.skip_special_tokens
            )
        elif request.max_tokens == 1:
            scores, completions = engine.score(prompts, request.seed, _shaping(request))
        else:
            raise ValueError("prompt_logprobs is served only with max_tokens 1.")
        choices: list[dict[str, object]] = [{"text": each.text, "logprobs": None} for each in completions]
        for index, choice in enumerate(choices):
            if request.logprobs is not None:
                choice["logprobs"] = {"token_logprobs": completions[index].logprobs}
            if scores is not None:
                pairs = zip(prompts[index][1:], scores[index], strict=True)
                choice["prompt_logprobs"] = [None, *({str(token): {"logprob": logprob}} for token, logprob in pairs)]
        return self._reply("text_completion", request, prompts, completions, choices, began)

    def chat(self, body: bytes) -> dict[str, object]:
        request, began = ChatRequest.model_validate_json(body), time.perf_counter()
        engine = self.engine(request.model)
        messages = [vars(each) for each in request.messages]
        prompts = [engine.encode_chat(messages, request.chat_template_kwargs)] * request.n
        completions = engine.generate(
            prompts, request.max_tokens, request.seed, _shaping(request), request.skip_special_tokens
        )
        choices: list[dict[str, object]] = [
            {"message": {"role": "assistant", "content": each.text}} for each in completions
        ]
        return self._reply("chat.completion", request, prompts, completions, choices, began)

    def update_weights(self, body: bytes) -> dict[str, object]:
        """Not part of vLLM's API: the body is a safetensors file that holds some or all of the parameters."""
        self.engine(None).update_weights(body)
        return {"success": True}

    def _reply(
        self,
        kind: str,
        request: Request,
        prompts: list[list[int]],
        completions: list[Completion],
        choices: list[dict[str, object]],
        began: float,
    ) -> dict[str, object]:
        for index, (choice, completion) in enumerate(zip(choices, completions, strict=True)):
            tokens = completion.tokens if request.return_token_ids else None
            choice.update(index=index, finish_reason=completion.status, token_ids=tokens)
        self.metrics.count_finished([each.status for each in completions], time.perf_counter() - began)
        read, written = sum(map(len, prompts)) // request.n, sum(len(each.tokens) for each in completions)
        return {
            "id": f"cmpl-{time.time_ns():x}",
            "object": kind,
            "created": int(time.time()),
            "model": request.model or self.loaded,
            "choices": choices,
            "usage": {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written},
        }
