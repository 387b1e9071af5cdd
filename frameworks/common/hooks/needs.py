"""`MODEL NEEDS`: whether the runtime has what the framework and the model need."""

import importlib.util
import json
import re
import sys
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path

_NEED = re.compile(r"([\w.]+):?([\w.-]*)(.*)")


def has_linear_attention(model: Path) -> bool:
    config = json.loads((model / "config.json").read_text(encoding="utf-8"))
    text = config.get("text_config") or config
    return "linear_attention" in (text.get("layer_types") or ()) or "linear_num_key_heads" in text


def _is_present(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ImportError:  # its parent is absent
        return False


def _misfit(package: str, wanted: str) -> str | None:
    from packaging.specifiers import SpecifierSet  # every framework brings it

    try:
        found = metadata.version(package)
    except metadata.PackageNotFoundError:  # it runs from a checkout
        return None
    return None if SpecifierSet(wanted).contains(found, prereleases=True) else found


def unmet(needs: Iterable[str]) -> Iterator[str]:
    for module, package, wanted in (_NEED.findall(need)[0] for need in needs):
        if not _is_present(module):
            yield f"{package or module} is not installed"
        elif wanted and (found := _misfit(package, wanted)):
            yield f"{package} is {found}, but must be {wanted}"


def main(model: Path, needs: dict[str, list[str]]) -> None:
    found = list(unmet(needs["always"]))
    if has_linear_attention(model):
        found += [f"{each}, for the student's linear attention" for each in unmet(needs["linear_attention"])]
    if found:
        sys.exit(f"The runtime lacks what this run needs: {'; '.join(found)}. Its Python is {sys.executable}.")
    print("The runtime has what the framework and the model need.")


if __name__ == "__main__":
    main(Path(sys.argv[1]), json.loads(sys.argv[2]))
