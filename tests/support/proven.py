"""`python tests/support/proven.py [FOLDER]`: holds our plans against the settings of published runs that finished.

It lists each difference, and fails on one that the framework's page does not explain. A page explains a key by naming
it in backticks, in a row of the table under its heading "Against the published runs". `*` stands for any text there.
`tests/frameworks/FOLDER/proven_keys.py` brings a plan and a published run into one spelling.
"""

import fnmatch
import json
import re
import runpy
import sys
from dataclasses import dataclass
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).parents[1])

from support.commands import ROOT, SAMPLES
from support.plans import plan_for

_FOLDERS = {"miles": "slime_family", "slime": "slime_family", "prime-rl": "prime_rl"}
_UNSET = "(not set)"


@dataclass(frozen=True)
class Difference:
    key: str
    theirs: object
    ours: object
    is_explained: bool

    def __str__(self):
        return f"{'' if self.is_explained else 'UNEXPLAINED '}{self.key}: published {self.theirs}, ours {self.ours}"


def explained_keys(framework):
    page = (ROOT / "docs" / "frameworks" / f"{framework}.md").read_text()
    section = page.partition("## Against the published runs")[2].split("\n## ")[0]
    rows = [line.strip("|").split("|") for line in section.splitlines() if line.startswith("|")]
    return [key for cells in rows if cells[-1].strip() for key in re.findall(r"`([^`]+)`", cells[0])]


def differences(path):
    """`path` is FRAMEWORK-LAYOUT.json."""
    framework, _, layout = path.stem.rpartition("-")
    published = json.loads(path.read_text())
    plan = plan_for(framework, layout, "mopd" if "mopd" in published["run"] else "opd-caesar")
    keys = runpy.run_path(ROOT / "tests" / "frameworks" / _FOLDERS.get(framework, framework) / "proven_keys.py")
    theirs, ours = keys["aligned"](published, plan)
    explained = explained_keys(framework)
    return [
        Difference(
            key,
            theirs.get(key, _UNSET),
            ours.get(key, _UNSET),
            any(fnmatch.fnmatchcase(key, pattern) for pattern in explained),
        )
        for key in theirs | ours
        if theirs.get(key, _UNSET) != ours.get(key, _UNSET)
    ]


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if sys.argv[1:] else SAMPLES / "proven"
    found = {path.stem: differences(path) for path in sorted(folder.glob("*.json"))}
    for name, listed in found.items():
        print(name, *listed, sep="\n  ")
    if not found:
        sys.exit(f"{folder} holds no published run.")
    sys.exit(not all(each.is_explained for listed in found.values() for each in listed))
