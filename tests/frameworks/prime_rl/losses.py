"""In Prime-RL's Python: `BATCH CONFIGS`. Its own routing and loss on the fixed batch, as those config files ask."""

import json
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import torch
from prime_rl.configs.algorithm import GRPOAlgoConfig
from prime_rl.configs.orchestrator import OrchestratorConfig
from prime_rl.configs.trainer import TrainerConfig
from prime_rl.orchestrator.algo.routing import stamp_loss_routing
from prime_rl.trainer.rl.loss import compute_loss, setup_rl_loss_fn

from support.fixed_batch import FixedBatch

batch = FixedBatch(sys.argv[1])
trainer = TrainerConfig(**json.loads(Path(sys.argv[2], "trainer.json").read_text()))
orchestrator = OrchestratorConfig(**json.loads(Path(sys.argv[2], "orchestrator.json").read_text()))


def loss(algorithm):
    masks = [each.bool() for each in batch.whole()]
    samples = [
        SimpleNamespace(token_ids=ids, mask=mask, rl_weights=None, ce_weights=None, ref_kl_weights=None)
        for ids, mask in zip(batch.ids, masks, strict=True)
    ]
    for sample in samples:
        stamp_loss_routing(sample, algorithm.action_loss_type)
    weights = {
        name: getattr(samples[0], name) and [torch.tensor(getattr(each, name)) for each in samples]
        for name in ("rl_weights", "ce_weights", "ref_kl_weights")
    }
    return compute_loss(
        trainer_logprobs=batch.student(),
        inference_logprobs=batch.whole("sampler"),
        ref_logprobs=batch.whole("teacher"),
        advantages=[torch.zeros(len(ids)) for ids in batch.ids],  # there is no reward
        loss_mask=masks,
        rl_loss_fn=setup_rl_loss_fn(trainer.loss),
        **weights,
        **dict.fromkeys(("rl_scale", "ce_scale", "ref_kl_scale"), batch.tokens),
    )[0]


batch.report(
    {
        "as rendered": partial(loss, orchestrator.train.source[0].algo),
        "control: the default algorithm": partial(loss, GRPOAlgoConfig()),
    }
)
