"""Raw settings for a framework whose config is nested sections."""

from opd.shared.errors import BadInput
from opd.shared.parity import Ledger


def add_site_sections(ledger: Ledger) -> None:
    """`Ledger.add_site_settings`, after which no key lies within another, so that `nested` can render them.

    The site may fill a section that we turn off with null. It may not replace a whole section that we fill.
    """
    ledger.add_site_settings()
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
