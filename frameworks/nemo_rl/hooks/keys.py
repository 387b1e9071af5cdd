"""Finding the keys of a config that NeMo-RL would accept and never read."""

import typing
from collections.abc import Iterator
from typing import Any

OPEN = ("env", "vllm_kwargs", "model_overrides", "hf_config_overrides")
"""Sections that are handed on to other programs."""


def _fields(annotation: Any) -> dict[str, list[Any]] | None:
    """The keys of a pydantic model, a TypedDict or a union of them, with their types. None when any key will do."""
    if annotation in (Any, dict) or typing.get_origin(annotation) is dict:
        return None
    if hasattr(annotation, "model_fields"):
        return {name: [field.annotation] for name, field in annotation.model_fields.items()}
    if hasattr(annotation, "__required_keys__"):
        return {name: [hint] for name, hint in typing.get_type_hints(annotation).items()}
    return _merged(typing.get_args(annotation))


def _merged(annotations: Any) -> dict[str, list[Any]] | None:
    merged: dict[str, list[Any]] = {}
    for annotation in annotations:
        fields = _fields(annotation)
        if fields is None:
            return None
        for name, types in fields.items():
            merged.setdefault(name, []).extend(types)
    return merged


def unknown_keys(ours: Any, base: Any, schemas: list[Any], more: dict[str, Any], prefix: str = "") -> Iterator[str]:
    """Keys that neither the base config nor a schema has. `more` holds further schemas, by dotted key."""
    fields = _merged(schemas)
    if not isinstance(ours, dict) or fields is None:
        return
    base = base if isinstance(base, dict) else {}
    for key, value in ours.items():
        path = f"{prefix}{key}"
        if key not in fields and key not in base:
            yield path
        elif key not in OPEN:
            own = [*fields.get(key, []), *more.get(path, [])]
            yield from unknown_keys(value, base.get(key), own, more, f"{path}.")
