"""Flags and their values as a command line."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any


def as_words(value: Any) -> list[str]:
    if isinstance(value, list):
        return [word for each in value for word in as_words(each)]
    return [json.dumps(value) if isinstance(value, dict) else str(value)]


def command_line(flags: Mapping[str, Any]) -> list[str]:
    """True is a bare flag, and False and None leave it out. A list is several words, and a mapping is JSON."""
    words = []
    for flag, value in flags.items():
        if value is not False and value is not None:
            words += [flag] if value is True else [flag, *as_words(value)]
    return words
