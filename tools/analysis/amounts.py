"""Money and time as people read them."""

UNKNOWN = "n/a"


def shown(value: float | None, form: str) -> str:
    return UNKNOWN if value is None else form.format(value)


def usd(value: float | None) -> str:
    return shown(value, "${:.2g}" if value and 1e-4 <= value < 0.1 else "${:,.2f}")


def duration(seconds: float | None) -> str:
    if seconds is None:
        return UNKNOWN
    if seconds < 600:
        return f"{seconds:.3g} s" if seconds >= 0.001 else "0 s"
    return f"{seconds / 60:.0f} min" if seconds < 3 * 3600 else f"{seconds / 3600:,.1f} h"


def amount(dollars: float | None, seconds: float | None) -> str:
    parts = [say(value) for say, value in ((usd, dollars), (duration, seconds)) if value is not None]
    return ", ".join(parts) or UNKNOWN
