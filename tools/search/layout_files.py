"""A plan as a layout file that a person can read and edit."""

import json
import re
import textwrap
from pathlib import Path

from opd.shared.errors import BadInput
from opd.shared.files import write_bytes
from opd.shared.spec.layout import Layout
from opd.shared.spec.spec import Spec

_HEADER = "# From `opd advise`."
_PLAIN = re.compile(r"\w[\w-]*")
_ALWAYS = {"gpu", "policy", "teacher", "in_flight"}


def _count(number: int, what: str) -> str:
    return f"{number} {what}{'' if number == 1 else 's'}"


def summary(spec: Spec) -> str:
    layout, slots = spec.layout, spec.layout.slots(spec.recipe)
    engines, teachers = (sum(slot.role == role for slot in slots) for role in ("policy", "teacher"))
    policy = f"{_count(engines, 'engine')} of {_count(layout.policy.tensor_parallel, 'GPU')}"
    trainer = f"a trainer of {_count(spec.role_gpus('trainer'), 'GPU')}"
    parts = [f"{trainer} in turns with {policy}" if layout.colocate else f"{trainer}, {policy}"]
    if teachers:
        parts.append(f"{_count(teachers, 'teacher')} on {_count(spec.role_gpus('teacher'), 'GPU')}")
    if layout.trainer.cpu_optimizer:
        parts.append("cpu_optimizer")
    parts += [f"{layout.trainer.tokens_per_gpu:,} tokens a GPU", f"{layout.in_flight:,} in flight"]
    return f"{_count(len(layout.nodes), 'node')}: {', '.join(parts)}"


def _flow(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_flow(each)}" for key, each in value.items()) + "}"
    return value if isinstance(value, str) and _PLAIN.fullmatch(value) else json.dumps(value, ensure_ascii=False)


def as_yaml(layout: Layout, remarks: list[str]) -> str:
    """It extends nothing, and has what differs from the defaults and what one would look for."""
    lines = [_HEADER]
    for remark in remarks:
        lines += textwrap.wrap(remark, 118, initial_indent="# ", subsequent_indent="#   ", break_long_words=False)
    whole, said = layout.model_dump(mode="json"), layout.model_dump(mode="json", exclude_defaults=True)
    for key, value in whole.items():
        if key == "nodes":
            lines += ["nodes:", *(f"  - {_flow(node)}" for node in said[key])]
        elif key == "trainer":
            lines += ["trainer:", *(f"  {name}: {_flow(each)}" for name, each in value.items())]
        elif key in _ALWAYS:
            lines.append(f"{key}: {_flow(value)}")
        elif key in said and key != "name":
            lines.append(f"{key}: {_flow(said[key])}")
    return "\n".join(lines) + "\n"


def _is_ours(path: Path) -> bool:
    return path.is_file() and path.read_bytes().startswith(_HEADER.encode())


def earlier(folder: Path, written: list[Path]) -> list[str]:
    """They stay, since a run may have begun on one."""
    return [path.name for path in sorted(folder.glob("*.yaml")) if path not in written and _is_ours(path)]


def paths_for(specs: list[Spec], folder: Path) -> list[Path]:
    """An earlier search's files are replaced. No other layout is."""
    paths = []
    for number, spec in enumerate(specs, 1):
        paths.append(path := folder / f"{number}-{spec.framework}.yaml")
        if path.exists() and not _is_ours(path):
            raise BadInput(f"{path} is not from `opd advise`, and would be replaced. Move it, or choose another --out.")
    return paths


def write(path: Path, layout: Layout, remarks: list[str]) -> None:
    write_bytes(path, as_yaml(layout, remarks).encode())
