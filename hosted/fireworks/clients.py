"""The SDK's clients, as serverless and dedicated Fireworks both use them."""

import warnings
from typing import Any

from fireworks.training.sdk import types
from fireworks.training.sdk.concurrency import FixedConcurrencyController

from opd.hosted.sdk import SdkSampler
from opd.hosted.service import Context
from opd.shared.spec.lora import hosted_lora


def new_lora(context: Context, service: Any, seed: int) -> Any:
    lora = hosted_lora(context.spec.recipe)
    return service.create_lora_training_client(
        context.model,
        rank=lora.rank,
        alpha=int(lora.alpha),
        seed=seed,
        train_mlp=True,
        train_attn=True,
        train_unembed=True,
    )


def new_sampler(context: Context, service: Any, **source: str) -> SdkSampler:
    # On serverless a trainer's forward pass costs several times as much, and scores are checked before training.
    warnings.filterwarnings("ignore", message="We don't recommend using the sampling client to compute logprobs")
    client = service.create_sampling_client(
        **source,
        tokenizer=context.tokenizer,  # to spell the stop token
        concurrency_controller=FixedConcurrencyController(context.spec.layout.in_flight),  # the default starts at 8
    )
    return SdkSampler(types, client, context.tokenizer.eos_token_id, lambda: client.close(drain_timeout_s=0))
