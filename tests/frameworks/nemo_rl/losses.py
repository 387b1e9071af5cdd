"""In NeMo-RL's Python: `BATCH CONFIG`. Its own advantage and loss on the fixed batch, as that config file asks."""

import sys
from functools import partial

import torch
from nemo_rl.algorithms.advantage_estimator import OPDAdvantageEstimator
from nemo_rl.algorithms.loss.loss_functions import ClippedPGLossConfig, ClippedPGLossFn
from nemo_rl.utils.config import load_config
from omegaconf import OmegaConf

from support.fixed_batch import FixedBatch, pad

batch, rendered = FixedBatch(sys.argv[1]), load_config(sys.argv[2])
assert rendered.grpo.adv_estimator.name == "opd"


def loss(**changes):
    config = ClippedPGLossConfig(**OmegaConf.to_container(rendered.loss_fn, resolve=True) | changes)
    student, mask, teacher = pad(batch.student()), pad(batch.whole()), pad(batch.whole("teacher"))
    data = {
        "token_mask": mask,
        "sample_mask": torch.ones(len(batch.rows)),
        "prev_logprobs": student.detach(),  # its extra pass, on the weights that are about to be trained
        "generation_logprobs": pad(batch.whole("sampler")),
        "advantages": OPDAdvantageEstimator({}, config).compute_advantage(None, None, mask, teacher, student.detach()),
    }
    return ClippedPGLossFn(config)(student[:, 1:], data, torch.tensor(len(batch.rows)), torch.tensor(batch.tokens))[0]


batch.report(
    {
        "as rendered": loss,
        "control: no importance ratio": partial(loss, use_importance_sampling_correction=False),
        "control: a mean of sequences": partial(loss, token_level_loss=False),
    }
)
