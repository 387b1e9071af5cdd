"""The shell scripts that people review. Every value in them is quoted."""

import shlex
from pathlib import Path
from typing import Any

import jinja2

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters["quote"] = lambda value: shlex.quote(str(value))


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(values)
