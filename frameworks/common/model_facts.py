"""What a plan takes from a model's `config.json`: its experts, and the memory in which a teacher scores."""

from opd.shared.adapter import Launch
from opd.shared.model_configs import SHIPPED, model_config
from opd.shared.models.shape import Config, language_model
from opd.shared.parity import FRAMEWORK, Ledger
from opd.shared.spec.recipe import MINIATURE
from opd.shared.spec.spec import Spec

KNOWN = {name: {**language_model(whole), "model_type": whole["model_type"]} for name, whole in SHIPPED.items()}
"""For a plan that is made before the model is downloaded."""
_EXPERT_COUNTS = ("num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts")
_PROVEN_FRACTION = 0.8  # a published teacher ran out of memory at 0.9
_BYTES_A_LOGIT = 6  # in bf16, and its log-probability in fp32


def text_config(spec: Spec, launch: Launch, name: str = "base") -> Config:
    """Of `base` or a teacher. Empty while it is unknown: the plan is made again at the launch, when it is there."""
    return language_model(model_config(*spec.recipe.models[name], launch.models[name]) or {})


def _config(ledger: Ledger, launch: Launch, name: str) -> Config | None:
    """From the model's folder, or else without a download."""
    source, revision = ledger.spec.recipe.models[name]
    whole = model_config(source, revision, launch.models[name])
    if whole is None:
        return {} if source.startswith(MINIATURE) else None
    return {**whole, **language_model(whole)}


def experts_of(ledger: Ledger, launch: Launch, name: str = "base") -> int | None:
    """In a layer: 0 for a dense model, and None when that is not known."""
    return experts_in(_config(ledger, launch, name))


def experts_in(whole: Config | None) -> int | None:
    if whole is None:
        return None
    config = {**whole, **language_model(whole)}
    counts = [count for key in _EXPERT_COUNTS if isinstance(count := config.get(key), int)]
    if counts:
        return counts[0]
    return None if "expert" in str(config) else 0


def expert_parallel(ledger: Ledger, launch: Launch) -> int:
    """The layout's, as far as the student has experts to share out."""
    field, asked = "layout.trainer.expert_parallel", ledger.spec.layout.trainer.expert_parallel
    experts = experts_of(ledger, launch)
    if asked > 1 and experts == 0:
        ledger.deviate(field, f"The student has no experts, so it is 1 and not {asked}.")
        return 1
    if asked > 1 and experts is None:
        ledger.deviate(field, "It is 1 if the student has no experts, which its config.json has not shown yet.")
    if experts and experts % asked:
        ledger.refuse(field, f"it must divide the student's {experts} experts.")
    return asked


def pin_moe_backend(ledger: Ledger, launch: Launch, key: str, *models: str) -> None:
    """vLLM's own choice on Hopper. On Blackwell it would take one that rearranges the experts' weights.

    A quantized model is left to vLLM, since Triton lacks some formats.
    """
    is_quantized = any("quantization_config" in (_config(ledger, launch, name) or {}) for name in models)
    if any(experts_of(ledger, launch, name) != 0 for name in models) and not is_quantized:
        ledger.set(FRAMEWORK, key, "triton")


def warn_of_padding_that_teachers_lack(ledger: Ledger, launch: Launch) -> None:
    """For engines that sample from every row of the head, those beyond the tokenizer too."""
    sizes = {name: (_config(ledger, launch, name) or {}).get("vocab_size") for name in ledger.spec.recipe.models}
    student = sizes.pop("base")
    for name, size in sizes.items():
        if student and size and size < student:
            ledger.warn(
                f"{name} has {size:,} rows in its vocabulary, and the student {student:,}. Should the student ever "
                "sample one of the others, that teacher cannot score it, which may end the run. verl samples none."
            )


def check_headroom(ledger: Ledger, launch: Launch, fraction: object, batched_tokens: object) -> None:
    """A teacher's logits span the vocabulary at each position of a batch, outside the memory that it reserves."""
    spec, field = ledger.spec, "layout.teacher.memory_fraction"
    is_served = any(teacher.model for teacher in spec.recipe.teachers.values())
    gpu = spec.site.gpus.get(spec.layout.gpu or "")
    if not (is_served and gpu and isinstance(fraction, int | float)):
        return
    vocabulary = (_config(ledger, launch, "base") or {}).get("vocab_size")  # teachers share the student's tokens
    if isinstance(vocabulary, int) and isinstance(batched_tokens, int):
        tokens = min(batched_tokens, spec.recipe.sampling.context_tokens)
        needed, left = tokens * vocabulary * _BYTES_A_LOGIT / 2**30, (1 - fraction) * gpu.memory_gb
        if needed > left:
            most = min(_PROVEN_FRACTION, int(100 * (1 - needed / gpu.memory_gb)) / 100)
            mend = f"Lower it to {most}" if most > 0 else "Score fewer tokens at once"
            ledger.refuse(
                field,
                f"at {fraction} a teacher has {left:.1f} GiB of headroom, but the log-probabilities of {tokens:,} "
                f"tokens at once take {needed:.1f} GiB, so it would run out of memory under load. {mend}.",
            )
    if fraction > _PROVEN_FRACTION:
        ledger.warn(
            f"{field}: at {fraction} a teacher may run out of memory on long samples, since its log-probabilities "
            f"lie outside that share. No published run finished above {_PROVEN_FRACTION}."
        )
