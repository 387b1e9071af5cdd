"""The recipe's LoRA as verl's keys."""

from opd.frameworks.common.model_facts import experts_of
from opd.frameworks.verl.keys import CHECKPOINT, MODEL
from opd.frameworks.verl.model_limits import config_of
from opd.shared.adapter import Launch
from opd.shared.parity import Ledger

_STORED_FUSED = ("qwen3_5_moe", "qwen3_5_moe_text")
"""Models whose published weights hold a layer's experts in one tensor, as the trainer does."""


def map_lora(ledger: Ledger, launch: Launch) -> None:
    lora = ledger.spec.recipe.lora
    if lora is None:
        return
    student = config_of(ledger, launch)
    if not lora.alpha.is_integer():
        ledger.refuse("lora.alpha", "verl saves it as a whole number, so the export would be scaled wrongly. Round it.")
    if experts_of(ledger, launch):
        if student.get("model_type") not in _STORED_FUSED:
            ledger.refuse(
                "lora",
                "verl's sync of a LoRA leaves the experts fused, and vLLM loads this model's one by one. "
                "Set `lora: null`, or use a dense student.",
            )
        ledger.deviate("lora", "The routed experts and the router are not adapted.")
    ledger.set("lora", f"{MODEL}.lora_rank", lora.rank)
    ledger.set("lora", f"{MODEL}.lora_alpha", int(lora.alpha))
    ledger.expect("lora", f"{MODEL}.target_modules", "all-linear")
    if "text_config" in student:  # the language model is only a part of it
        ledger.set("lora", f"{MODEL}.exclude_modules", ".*(visual|vision|projector).*")
    # Without it, a policy on GPUs of its own is sent the base and never the adapter.
    ledger.set("lora", f"{MODEL}.lora.merge", True)
    ledger.set("lora", f"{CHECKPOINT}.save_lora_only", True)  # the rest is the base, in fp32
    ledger.deviate("seed", "verl draws the LoRA's first values without a seed.")
