"""What only CUDA and vLLM themselves take, and what the runtime must have for them."""

from pathlib import Path

from opd.frameworks.common.model_facts import pin_moe_backend
from opd.frameworks.verl.keys import MODEL, ROLLOUT, teacher_section
from opd.frameworks.verl.model_limits import check_contexts, config_of
from opd.shared.adapter import Launch
from opd.shared.parity import FRAMEWORK, Ledger
from opd.shared.spec.layout import Layout
from opd.shared.weights import tensors_in

_DRAFTS = "layout.speculative_tokens"


def env(layout: Layout) -> dict[str, str]:
    """Long samples fragment the trainer's memory. Under colocation verl itself switches this, off for each sync."""
    return {} if layout.colocate else {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}


def needs(layout: Layout) -> list[str]:
    sync = [] if layout.colocate else ["cupy"]
    return ["vllm:vllm>=0.24", "flash_attn:flash-attn", *sync]


def _lacks_mtp_head(ledger: Ledger, launch: Launch) -> bool:
    """A fine-tuned Qwen often keeps the head in its config, and not in its weights."""
    student = config_of(ledger, launch)
    if student.get("mtp_num_hidden_layers"):
        names = tensors_in(Path(launch.models["base"]))
        return bool(names) and not any(name.startswith("mtp.") for name in names)
    return bool(student) and not student.get("num_nextn_predict_layers")


def _drafts(ledger: Ledger, launch: Launch) -> None:
    """vLLM accepts drafts by rejection sampling, and returns the student's own log-probabilities."""
    if _lacks_mtp_head(ledger, launch):
        ledger.refuse(_DRAFTS, f"{ledger.spec.recipe.student.model} has no MTP head to draft with. Set it to 0.")
    ledger.set(_DRAFTS, f"{MODEL}.mtp.enable", True)
    ledger.set(_DRAFTS, f"{MODEL}.mtp.enable_rollout", True)  # engines then keep their weights through a sleep
    ledger.set(_DRAFTS, f"{MODEL}.mtp.num_speculative_tokens", ledger.spec.layout.speculative_tokens)
    ledger.expect(_DRAFTS, f"{ROLLOUT}.mtp.method", "mtp")
    ledger.expect(_DRAFTS, f"{ROLLOUT}.mtp.enable_train", False)
    ledger.set(_DRAFTS, f"{ROLLOUT}.load_format", "auto")  # the trainer has no head to send, so it would stay random
    ledger.warn(f"{_DRAFTS}: the head is not trained, so it may fall behind the student. Its gain is not measured.")


def map_to_gpus(ledger: Ledger, launch: Launch) -> None:
    layout = ledger.spec.layout
    check_contexts(ledger, launch)
    if layout.policy.tensor_parallel > 1 and not layout.colocate:
        # In a CUDA graph, vLLM's own all-reduce shares its input by CUDA IPC, which expandable memory cannot do.
        ledger.set(FRAMEWORK, f"{ROLLOUT}.engine_kwargs.vllm.disable_custom_all_reduce", True)
    teachers = {f"teacher-{task}": f"{teacher_section(task)}.inference" for task in ledger.spec.recipe.teachers}
    for model, section in {"base": ROLLOUT, **teachers}.items():
        pin_moe_backend(ledger, launch, f"{section}.engine_kwargs.vllm.moe_backend", model)
    if layout.speculative_tokens:
        _drafts(ledger, launch)
