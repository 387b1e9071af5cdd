"""Settings as Hydra's command-line overrides."""

import json
import re
from typing import Any

from opd.frameworks.verl.raw_settings import add_raw_settings
from opd.shared.errors import BadInput
from opd.shared.parity import Ledger, flattened

_OPEN = re.compile(
    r"(\.task_[\w-]+|_kwargs|\.override_config|\.override_optimizer_config|\.mixed_precision|\.env_vars)\."
    r"|\.save_lora_only$"
)
"""Keys that verl's YAML lacks, which Hydra takes only with a `+`. Anywhere else a `+` would hide a typo."""


def hydra_value(value: Any) -> str:
    if isinstance(value, str):  # backslashes are special only before a quote
        return "'" + re.sub(r"(\\*)('|\Z)", lambda m: m[1] * 2 + "\\'" * len(m[2]), value) + "'"
    if isinstance(value, list):
        return f"[{','.join(map(hydra_value, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{hydra_value(each)}" for key, each in value.items()) + "}"
    return json.dumps(value)


def overrides(ledger: Ledger) -> list[str]:
    """Ours, and then the site's, which may mark a key that is new to verl's config with `+`, as Hydra does."""
    site, added = {}, set()
    for given, value in flattened(ledger.spec.site.runtime("verl").settings).items():
        key = given.replace("+", "")
        if not re.fullmatch(r"\w[\w-]*(\.[\w-]+)*", key, re.ASCII):
            raise BadInput(
                f"Site {ledger.spec.site.name}: runtimes.verl.settings: {given!r} is not a key of verl's config. "
                "Write it as `actor_rollout_ref.rollout.enforce_eager: true`."
            )
        site[key] = value
        if key != given:
            added.add(key)
    add_raw_settings(ledger, site)
    added |= set(filter(_OPEN.search, ledger.passed))
    return [f"{'++' if key in added else ''}{key}={hydra_value(value)}" for key, value in ledger.passed.items()]
