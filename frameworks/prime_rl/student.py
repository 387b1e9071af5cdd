"""The settings that depend on the student's architecture: its attention, a LoRA, and drafting by its MTP head."""

from opd.shared.models.shape import Config
from opd.shared.parity import FRAMEWORK, Ledger

_OWN_CODE = (
    *("llama", "qwen3", "qwen3_moe", "qwen3_5", "qwen3_5_text", "qwen3_5_moe", "qwen3_5_moe_text"),
    *("afmoe", "glm4_moe", "glm_moe_dsa", "gpt_oss", "laguna", "minimax_m2", "nemotron_h"),
)
"""The model types that Prime-RL implements itself. Any other runs on transformers' code."""
_TAKE_LORA = ("llama", "qwen2", "qwen3")
_LINEAR_LAYERS = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
_HIGHEST_RANK = 512  # vLLM's
_MTP_LAYERS = ("mtp_num_hidden_layers", "num_nextn_predict_layers")


def attention(ledger: Ledger, config: Config, shards: int) -> None:
    field, split = "layout.trainer.context_parallel", ledger.spec.layout.trainer.context_parallel
    kind, heads = config.get("model_type"), config.get("num_attention_heads")
    if kind and kind not in _OWN_CODE:
        if split > 1:
            context = ledger.spec.recipe.sampling.context_tokens
            mend = f"Set it to 1, and layout.trainer.tokens_per_gpu to {context}."
            ledger.refuse(field, f"it splits sequences only for the models that it implements, not {kind}. {mend}")
        if shards > 1:
            ledger.refuse("layout.trainer.expert_parallel", f"it cannot share out the experts of {kind}. Set it to 1.")
        # On Hopper and Blackwell it would choose FlashAttention 3 or 4, and then refuse them for transformers' code.
        ledger.set(FRAMEWORK, "trainer.model.attn", "flash_attention_2")
    if heads:
        groups = config.get("num_key_value_heads") or heads
        if heads % split or (groups % split and split % groups):
            cause = f"it cannot share out the student's {heads} attention heads, in {groups} groups, among {split} GPUs"
            ledger.refuse(field, f"{cause}. Set it to 1, and raise layout.trainer.tokens_per_gpu.")


def lora(ledger: Ledger, config: Config) -> None:
    asked, kind = ledger.spec.recipe.lora, config.get("model_type")
    if asked is None:
        return
    if kind and kind not in _TAKE_LORA:
        ledger.refuse("lora", f"its LoRA is planned for dense Llama, Qwen2 and Qwen3, not {kind}. Set `lora: null`.")
    if asked.rank > _HIGHEST_RANK:
        ledger.refuse("lora", f"its engines serve a rank of up to {_HIGHEST_RANK}. Lower lora.rank.")
    for program in ("trainer", "orchestrator"):
        ledger.set("lora", f"{program}.model.lora.rank", asked.rank)
        ledger.set("lora", f"{program}.model.lora.alpha", asked.alpha)
    ledger.set("lora", "trainer.model.lora.target_modules", _LINEAR_LAYERS)
    ledger.expect("lora", "trainer.model.lora.dropout", 0)
    ledger.set("lora", "orchestrator.model.lora.name", "student")  # without one, the engines go on serving the base
    ledger.set("lora", "trainer.ckpt.weights.save_adapter_separately", True)  # its saved weights are the bare base
    ledger.set("lora", "policy.enable_lora", True)
    ranks = (8, 16, 32, 64, 128, 256, 320, _HIGHEST_RANK)
    ledger.set("lora", "policy.max_lora_rank", min(rank for rank in ranks if rank >= asked.rank))
    ledger.set("lora", "policy.max_loras", 1)  # upstream keeps room on the GPU for 8


def drafting(ledger: Ledger, config: Config) -> None:
    field, tokens = "layout.speculative_tokens", ledger.spec.layout.speculative_tokens
    if not tokens:
        return
    if config and not any(config.get(key) for key in _MTP_LAYERS):
        ledger.refuse(field, "the student has no MTP head to draft with. Set it to 0.")
    ledger.set(field, "policy.vllm_extra.speculative_config.method", "mtp")
    ledger.set(field, "policy.vllm_extra.speculative_config.num_speculative_tokens", tokens)
