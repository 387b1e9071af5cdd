"""Settings that only some frameworks can follow. An adapter lists those that it does, and is refused the others."""

from collections.abc import Callable
from dataclasses import dataclass

from opd.shared.spec.spec import Spec


@dataclass(frozen=True)
class Option:
    is_asked: Callable[[Spec], object]
    what: str
    """After "cannot"."""
    mend: str


OPTIONS = {
    "tasks.weight": Option(lambda spec: spec.recipe.is_weighted, "weight its tasks", "Remove the weights"),
    "lora": Option(lambda spec: spec.recipe.lora, "train a LoRA", "Set `lora: null`, and a rate for all the weights"),
    "layout.teachers": Option(
        lambda spec: spec.layout.teachers, "give each teacher its own settings", "Set layout.teacher for all of them"
    ),
    "layout.colocate": Option(
        lambda spec: spec.layout.colocate, "let the trainer and the policy take turns", "Set layout.colocate=false"
    ),
    "layout.colocate_teachers": Option(
        lambda spec: spec.layout.colocate_teachers, "let teachers take turns", "Set layout.colocate_teachers=false"
    ),
    "layout.speculative_tokens": Option(
        lambda spec: spec.layout.speculative_tokens, "draft with the MTP head", "Set layout.speculative_tokens=0"
    ),
    "layout.save_optimizer": Option(
        lambda spec: not spec.layout.save_optimizer, "save without the optimizer", "Set layout.save_optimizer=true"
    ),
}


def asked(spec: Spec) -> list[str]:
    return [field for field, option in OPTIONS.items() if option.is_asked(spec)]
