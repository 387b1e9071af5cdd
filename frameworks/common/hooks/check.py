"""The check before training: what the framework's own parser makes of our config, against what the recipe says."""

import json
import sys
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

_ABSENT = object()


def _look_up(values: Any, key: str) -> Any:
    """A key as it stands, or a dotted path through sections and lists."""
    if isinstance(values, list):
        values = {str(index): value for index, value in enumerate(values)}
    if not isinstance(values, dict):
        return _ABSENT
    if key in values:
        return values[key]
    section, dot, rest = key.partition(".")
    return _look_up(values.get(section), rest) if dot else _ABSENT


def mismatches(resolved: Mapping[str, Any], expected: Mapping[str, Any]) -> list[str]:
    found = {key: _look_up(resolved, key) for key in expected}
    return [
        f"{key} should be {value!r}, but " + ("is unknown" if found[key] is _ABSENT else f"is {found[key]!r}")
        for key, value in expected.items()
        if found[key] != value
    ]


def main(resolve: Callable[[Any], Mapping[str, Any]]) -> None:
    """`resolve` takes the rendered config, and returns the parser's values or raises. They go to `resolved.json`."""
    path = Path(sys.argv[1])
    given = json.loads(path.read_text(encoding="utf-8"))
    try:
        resolved = json.loads(json.dumps(resolve(given["config"]), default=str), parse_constant=str)
    except ImportError:
        raise  # the runtime is at fault, and not the config
    except (Exception, SystemExit) as error:  # noqa: BLE001 (parsers assert, raise and exit as they please)
        traceback.print_exc()
        sys.exit(f"The framework's parser rejects the config: {type(error).__name__}: {error}")
    wrong = mismatches(resolved, given["expected"])
    partial = path.with_name(".resolved.json.opd-partial")
    partial.write_text(json.dumps({"format_version": 1, "mismatches": wrong, "resolved": resolved}, indent=2) + "\n")
    partial.replace(path.with_name("resolved.json"))
    if wrong:
        sys.exit("The framework's parser resolves the config differently:\n  " + "\n  ".join(wrong))
    print(f"All {len(given['expected'])} settings resolve as planned.")
