"""In verl's environment: our sampler, which also keeps each batch's tokens for the reference to train on."""

import json

import transfer_queue as tq
from opd_hooks.verl.hooks import sampler

FIELDS = ["prompts", "responses", "rollout_log_probs"]


class Sampler(sampler.Sampler):
    def _record_batch(self, update, began_at, batch):
        super()._record_batch(update, began_at, batch)
        found = tq.kv_batch_get(keys=batch.keys, partition_id="train", select_fields=FIELDS)
        rows = zip(*([each.tolist() for each in found[field].unbind()] for field in FIELDS), strict=True)
        (self.attempt / f"tokens-{update}.json").write_text(json.dumps(list(rows)))
