"""What the policy's engines say of themselves, in the shapes of the pins and of Miles's rewritten rollout layer."""

from __future__ import annotations

import json
import urllib.request
from typing import Any

LISTED = "The router lists an engine at"


def log_engines(router: str) -> None:
    """The rewritten layer logs no addresses. They serve only the engines' metrics, so training goes on without them."""
    try:
        with urllib.request.urlopen(f"{router}/workers", timeout=10) as reply:
            urls = [worker["url"] for worker in json.load(reply)["workers"]]
    except (OSError, ValueError, LookupError) as error:
        print(f"The router at {router} does not list its engines: {error!r}", flush=True)
        return
    for url in sorted(urls):
        print(LISTED, url, flush=True)


def syncs_seen(sample: Any) -> list[int]:
    """For each part of a response, how many weight syncs its engine had had."""
    versions = []
    for call in sample.weight_versions:
        versions += [span.version for span in call.spans] if hasattr(call, "spans") else [call]
    # "default" is what SGLang reports until its first sync.
    counts = ["0" if version == "default" else str(version) for version in versions]
    if not all(map(str.isdecimal, counts)) or (sample.response_length and not counts):
        raise RuntimeError(
            f"The weight sync cannot be checked: a response names its weights as {sample.weight_versions!r}. "
            "Use the framework at its pinned commit."
        )
    return list(map(int, counts))
