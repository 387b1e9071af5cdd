"""What a model's `config.json` rules out, and verl would find only once it holds the GPUs."""

from opd.shared.adapter import Launch
from opd.shared.model_configs import model_config
from opd.shared.models.shape import Config, language_model
from opd.shared.parity import Ledger


def config_of(ledger: Ledger, launch: Launch, name: str = "base") -> Config:
    """Empty until the model's is known. A launch plans again, and by then it is."""
    whole = model_config(*ledger.spec.recipe.models[name], launch.models[name]) or {}
    return {**whole, **language_model(whole)}


def check_heads(ledger: Ledger, launch: Launch) -> None:
    student, split = config_of(ledger, launch), ledger.spec.layout.trainer.context_parallel
    heads = student.get("num_attention_heads") or split
    shared = student.get("num_key_value_heads") or heads
    if heads % split or (shared % split and split % shared):
        ledger.refuse(
            "layout.trainer.context_parallel",
            f"the student's {heads} heads and {shared} key-value heads cannot be split {split} ways. Lower it.",
        )


def check_contexts(ledger: Ledger, launch: Launch) -> None:
    """verl's vLLM server refuses a length beyond the model's positions, whatever its RoPE scaling."""
    recipe = ledger.spec.recipe
    for name, (source, _) in recipe.models.items():
        positions = config_of(ledger, launch, name).get("max_position_embeddings")
        spare, why = (0, "") if name == "base" else (1, ", and a teacher needs one beyond the context")
        if positions and recipe.sampling.context_tokens + spare > positions:
            ledger.refuse(
                "sampling.context_tokens", f"{source} has {positions} positions{why}. Use {positions - spare} or less."
            )
