"""A benchmark's context, fitted to its models before any is loaded."""

from collections.abc import Collection, Sequence
from pathlib import Path

from opd.shared.engines.servers import site_flags
from opd.shared.errors import BadInput
from opd.shared.model_configs import model_config
from opd.shared.spec.spec import Spec
from opd.tools.evaluation.serving import Fleet
from opd.tools.report.terminal import say

_CONTEXT, _RESPONSE = "sampling.context_tokens", "sampling.response_tokens"
_OVERRIDES = {"max-model-len", "hf-overrides", "context-length", "json-model-override-args"}


def _positions(folder: Path, engine: str) -> int | None:
    """vLLM and SGLang follow a stretched RoPE beyond the positions that a config states."""
    whole = model_config(str(folder.absolute())) or {}
    config = whole.get("text_config") or whole
    positions, rope = config.get("max_position_embeddings"), config.get("rope_scaling") or config.get("rope_parameters")
    if not isinstance(positions, int) or positions < 2:
        return None
    if engine == "builtin" or not isinstance(rope, dict) or not isinstance(rope.get("factor"), int | float):
        return positions
    return max(positions, int(rope["factor"] * (rope.get("original_max_position_embeddings") or positions)))


def fitted(spec: Spec, folders: Sequence[Path], given: Collection[str]) -> Spec:
    """`given` are the recipe's keys that the user wrote. Those are never changed."""
    engine, sampling = Fleet.of(spec).engine, spec.recipe.sampling
    if engine != "builtin" and _OVERRIDES & site_flags(engine, spec.site.runtime(engine)).keys():
        return spec
    known = [(positions, folder) for folder in folders if (positions := _positions(folder, engine))]
    if not known or min(known)[0] >= sampling.context_tokens:
        return spec
    context, folder = min(known)
    cause = f"{folder / 'config.json'} allows a context of {context:,} tokens"
    if _CONTEXT in given:
        raise BadInput(f"{_CONTEXT} is {sampling.context_tokens:,}, but {cause}. Lower it, or leave it out.")
    response = sampling.response_tokens
    if _RESPONSE not in given:
        response = min(response, context - min(sampling.prompt_tokens, max(1, context // 4)))
    if response >= context:
        raise BadInput(f"{_RESPONSE} is {response:,}, but {cause}, with the prompt. Lower it, or leave it out.")
    say(f"{cause}. That is used in place of {sampling.context_tokens:,}, with responses of up to {response:,}.")
    sampling = sampling.model_copy(update={"context_tokens": context, "response_tokens": response})
    return spec.model_copy(update={"recipe": spec.recipe.model_copy(update={"sampling": sampling})})
