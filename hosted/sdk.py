"""What the two SDKs have in common. Their methods match, but each accepts only the types of its own `types` module."""

import contextlib
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from opd.hosted.service import Row, Stepped
from opd.shared.models.completion import Completion
from opd.shared.spec.recipe import Optimizer, Sampling


def datum(types: Any, row: Row) -> Any:
    """Position i of the input predicts token i + 1, so all but the prompt's last position carry no weight."""
    tokens, silent = row.prompt + row.response, [0.0] * (len(row.prompt) - 1)
    if row.sampler_logprobs is None:
        floats = {"weights": row.weights}
    else:
        floats = {"advantages": row.weights, "logprobs": row.sampler_logprobs}
    shape = [len(tokens) - 1]
    inputs = {name: types.TensorData(silent + values, dtype="float32", shape=shape) for name, values in floats.items()}
    inputs["target_tokens"] = types.TensorData(tokens[1:], dtype="int64", shape=shape)
    return types.Datum(model_input=types.ModelInput.from_ints(tokens[:-1]), loss_fn_inputs=inputs)


def step(types: Any, client: Any, rows: Sequence[Row], adam: Optimizer, lr: float, **options: Any) -> Stepped:
    params = types.AdamParams(  # every field: the defaults are beta2 0.95, eps 1e-12 and no clipping
        learning_rate=lr,
        beta1=adam.betas[0],
        beta2=adam.betas[1],
        eps=adam.eps,
        weight_decay=adam.weight_decay,
        grad_clip_norm=adam.clip_grad_norm,
    )
    loss = "cross_entropy" if rows[0].sampler_logprobs is None else "importance_sampling"
    backward = client.forward_backward([datum(types, row) for row in rows], loss)
    stepped = client.optim_step(params, **options)  # back to back, or the service would idle between them
    logprobs = [output["logprobs"].data for output in backward.result().loss_fn_outputs if "logprobs" in output]
    metrics = stepped.result().metrics or {}
    norms = [value for name, value in metrics.items() if name.partition(":")[0].rpartition("/")[2] == "grad_norm"]
    return Stepped(logprobs, norms[0] if norms else None)


@dataclass(frozen=True)
class SdkSampler:
    types: Any
    client: Any
    stop_token: int
    on_close: Callable[[], None] = lambda: None

    def sample(self, prompt: list[int], sampling: Sampling, seed: int) -> Completion:
        """One response a request: a seed on a request for several has been seen to make them all the same."""
        params = self.types.SamplingParams(
            max_tokens=sampling.response_tokens,
            temperature=sampling.temperature,
            top_p=sampling.top_p,
            top_k=sampling.top_k or -1,
            stop=[self.stop_token],
            seed=seed,
        )
        [sequence] = self.client.sample(self.types.ModelInput.from_ints(prompt), 1, params).result().sequences
        return Completion(list(sequence.tokens), list(sequence.logprobs or []), sequence.stop_reason)

    def logprobs(self, tokens: list[int]) -> Sequence[float | None]:
        return list(self.client.compute_logprobs(self.types.ModelInput.from_ints(tokens)).result() or [])

    def close(self) -> None:
        self.on_close()


def tidy(call: Callable[[], object], seconds: float = 10) -> None:
    """For a courtesy that costs nothing when it fails, such as ending a session, which would also expire."""

    def attempt() -> None:
        with contextlib.suppress(Exception):
            call()

    thread = threading.Thread(target=attempt, daemon=True)
    thread.start()
    thread.join(seconds)
