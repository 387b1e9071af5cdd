"""Numbers of bytes, as text."""

_UNITS = {"GB": 1e9, "MB": 1e6, "kB": 1e3}


def _text(size: float, digits: int) -> str:
    unit, scale = next(((unit, scale) for unit, scale in _UNITS.items() if size >= scale), ("bytes", 1))
    number = f"{size / scale:,.{digits + (size < 10 * scale)}f}"
    return f"{number.rstrip('0').rstrip('.') if '.' in number else number} {unit}"


def size_texts(one: float, other: float) -> tuple[str, str]:
    """Each in the unit that suits it, with as many digits as tell the two apart."""
    pairs = [(_text(one, digits), _text(other, digits)) for digits in range(10)]
    return next((pair for pair in pairs if pair[0] != pair[1]), pairs[0])


def size_text(size: float) -> str:
    return _text(size, 0)
