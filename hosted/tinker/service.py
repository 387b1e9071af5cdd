"""Tinker, through its SDK."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import tinker
from tinker import types

from opd.hosted import sdk
from opd.hosted.access import Access
from opd.hosted.billing import Charge, Statement, windows
from opd.hosted.service import Context, Ending, Row, Stepped, Weights
from opd.shared.errors import BadInput, nearest
from opd.shared.spec.lora import hosted_lora
from opd.shared.spec.recipe import Optimizer

_SHORTEST_TTL_S = 3600


class TinkerService:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.checkpoint_ttl_s: int | None = context.spec.site.hosted.checkpoint_ttl
        self.client = tinker.ServiceClient(base_url=context.access.url, api_key=context.access.key)

    def open(self) -> None:
        self.context.calls.run(self._check_model)
        self.context.note_session(self.context.calls.run(lambda: self.client.holder.get_session_id()))

    def _check_model(self) -> None:
        access, model = self.context.access, self.context.model
        capabilities = tinker.RestClient(base_url=access.url, api_key=access.key).get_server_capabilities().result()
        offered = {each.model_name or "": each for each in capabilities.supported_models if each.trainable is not False}
        if model not in offered:
            raise BadInput(f"Tinker cannot train {model}. Set hosted.models.tinker. {nearest(model, offered)}")
        limit = offered[model].max_context_length
        if limit and self.context.spec.recipe.sampling.context_tokens >= limit:  # scoring asks for one token more
            raise BadInput(f"{model} has a context of {limit:,} on Tinker. Set sampling.context_tokens below that.")

    def learner(self, seed: int, state: str | None) -> "TinkerLearner":
        if state:
            return TinkerLearner(self, self.client.create_training_client_from_state_with_optimizer(state).result())
        rank = hosted_lora(self.context.spec.recipe).rank
        created = self.client.create_lora_training_client(
            self.context.model, rank=rank, seed=seed, train_mlp=True, train_attn=True, train_unembed=True
        )
        return TinkerLearner(self, created.result())

    def sampler(self, weights: Weights | None) -> sdk.SdkSampler:
        name = weights.sampler if weights and weights.sampler else self.context.model
        path, base = (name, None) if name.startswith("tinker://") else (None, name)
        client = self.client.create_sampling_client(model_path=path, base_model=base).result()
        return sdk.SdkSampler(types, client, self.context.tokenizer.eos_token_id)

    scorer = sampler

    def close(self, ending: Ending) -> None:
        sdk.tidy(lambda: self.client.close(ending).result())


@dataclass(frozen=True)
class TinkerLearner:
    service: TinkerService
    client: Any

    def step(self, rows: Sequence[Row], adam: Optimizer, lr: float) -> Stepped:
        return sdk.step(types, self.client, rows, adam, lr)

    def _for_sampler(self, name: str, ttl_s: int | None) -> str:
        return str(self.client.save_weights_for_sampler(name, ttl_seconds=ttl_s).result().path)

    def publish(self, name: str) -> sdk.SdkSampler:
        """These weights serve one batch, and storage is billed."""
        ttl_s = max(_SHORTEST_TTL_S, 8 * self.service.context.spec.site.hosted.stall_timeout)
        return self.service.sampler(Weights(sampler=self._for_sampler(name, ttl_s)))

    def save(self, name: str, for_sampling: bool) -> Weights:
        ttl_s = self.service.checkpoint_ttl_s
        state = self.client.save_state(name, ttl_seconds=ttl_s).result().path
        return Weights(state, self._for_sampler(name, ttl_s) if for_sampling else None)

    def close(self) -> None:
        """A training client ends with its session."""


def statement(access: Access, start: float, end: float) -> Statement:
    admin = tinker.AdminClient(base_url=access.url, api_key=access.key)
    replies = [admin.get_billing_usage(*window).result() for window in windows(start, end)]
    charges = [Charge(row.session_id, row.estimated_cost_usd) for reply in replies for row in reply.data]
    through = replies[-1].cost_data_through
    return Statement(charges, through.timestamp() if through else None)
