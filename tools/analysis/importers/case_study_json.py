"""A case study's JSON as a table: ours, or one that SemiAnalysis published."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path

from opd.shared.errors import BadInput
from opd.shared.parity import flattened
from opd.shared.spec.spec import Spec
from opd.tools.analysis.importers.spreadsheet import Sheet, table_text


def _document(path: Path) -> Mapping[str, object] | None:
    """None for a file that is no JSON. A bare list, or JSON Lines, is the updates."""
    text = table_text(path).strip()
    if not text.removeprefix("[").lstrip().startswith("{") and '"updates":' not in text:
        return None
    try:
        try:
            found = json.loads(text)  # unlike orjson, it takes a bare NaN
        except json.JSONDecodeError as error:
            if error.msg != "Extra data":
                raise
            found = json.loads("[" + ",\n".join(line for line in text.split("\n") if line.strip()) + "]")
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path} is not valid JSON ({error}). Mend it there, or copy it again.") from None
    if not isinstance(found, dict):
        return {"updates": found}
    return {"updates": [found]} if "update" in found else dict(found)


def _cell(value: object) -> str:
    return "" if value is None or value == {} else str(value)


def json_sheet(path: Path) -> Sheet | None:
    if (document := _document(path)) is None:
        return None
    updates = document.get("updates")
    if not isinstance(updates, list) or not updates or not all(isinstance(row, dict) for row in updates):
        raise BadInput(f'{path} is JSON, but holds no update. It needs "updates": a list with an object for each.')
    rows = [{key: text for key, value in flattened(row).items() if (text := _cell(value))} for row in updates]
    header = list(dict.fromkeys(key for row in rows for key in row))
    cells = [(number, [row.get(key, "") for key in header]) for number, row in enumerate(rows, 1) if row]
    return Sheet("", header, cells, ends_in_newline=True, row_word="entry")


def _meta(path: Path) -> Mapping[str, object]:
    meta = (_document(path) or {}).get("meta")
    return meta if isinstance(meta, dict) else {}


def framework_of(path: Path) -> str | None:
    name = _meta(path).get("framework")
    return name if isinstance(name, str) and name.isprintable() else None


def disagreements(path: Path, spec: Spec) -> Iterator[str]:
    """Cost and rates are worked out from the options, so the user must hear where the file says otherwise."""
    meta, gpu = flattened(_meta(path)), (spec.layout.gpu or "").lower()
    parameters, price = spec.recipe.student.active_parameters, spec.gpu.usd_per_hour if spec.gpu else None
    ours = {
        "nodes": len(spec.layout.nodes),
        "gpus.total": spec.layout.total_gpus,
        "gpus.trainer": spec.role_gpus("trainer"),
        **dict.fromkeys(("policy_gpus", "gpus.policy"), spec.role_gpus("policy")),
        **dict.fromkeys(("active_params", "active_parameters"), parameters),
        **dict.fromkeys((f"{gpu}_usd_per_hour", "gpu.usd_per_hour"), price),
    }
    for key, theirs in meta.items():
        if isinstance(theirs, int | float) and ours.get(key, theirs) != theirs:
            used = ours[key]
        elif key.endswith("_peak_flops") and not key.startswith(f"{gpu}_"):
            used = None
        else:
            continue
        instead = f"{spec.layout.name} on {spec.layout.gpu}" if used is None else f"{used:g}"
        yield f"{path.name} gives {key} = {theirs}, but the figures use {instead}. Check --layout, --recipe and --site."
