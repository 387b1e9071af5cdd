"""Raw settings for a framework whose config is nested sections."""

from collections.abc import Iterable

from opd.frameworks.common.raw_settings import Rule, apply_rules, require_engine_flags
from opd.shared.errors import BadInput
from opd.shared.parity import Ledger, flattened


def add_site_sections(ledger: Ledger, rules: Iterable[Rule] = (), for_vllm: str | None = None) -> None:
    """`Ledger.add_site_settings`, after which no key lies within another, so that `nested` can render them.

    The site may fill a section that we turn off with null. It may not replace a whole section that we fill.
    `for_vllm` is the name of the section whose keys are handed to vLLM.
    """
    settings = flattened(ledger.spec.site.runtime(ledger.spec.framework).settings)
    apply_rules(ledger, settings, rules)
    if for_vllm:
        require_engine_flags(ledger, settings, "vllm", rf"\.{for_vllm}\.", as_keywords=True)
    ledger.add_site_settings(settings)
    order = list(ledger.passed)
    for key in order:
        inner = next((each for each in order if each.startswith(f"{key}.")), None)
        if inner and ledger.passed[key] is None and order.index(key) < order.index(inner):
            del ledger.passed[key], ledger.expected[key]
        elif inner:
            raise BadInput(
                f"runtimes.{ledger.spec.framework}.settings: {key} and {inner} cannot both be set. "
                "Set single values, by their whole keys."
            )
