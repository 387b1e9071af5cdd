"""The released names of `opd.shared.parity`."""

from opd.shared.parity import (
    FIELDS,
    FRAMEWORK,
    HANDLED_BY_CAMPAIGN,
    MEASURED,
    SITE,
    TOPICS,
    Ledger,
    flattened,
    nested,
    unaccounted,
)

__all__ = [
    "FIELDS",
    "FRAMEWORK",
    "HANDLED_BY_CAMPAIGN",
    "MEASURED",
    "SITE",
    "TOPICS",
    "Ledger",
    "flattened",
    "nested",
    "unaccounted",
]
