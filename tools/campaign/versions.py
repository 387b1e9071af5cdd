"""A framework's version, held against the one that its adapter was checked with."""


def version_difference(framework: str, found: str, pin: str) -> str | None:
    if found.startswith(pin) or (len(found) >= 7 and pin.startswith(found)):  # a commit may be abbreviated
        return None
    return f"{framework} reports version {found or 'nothing'}, where the adapter was checked against {pin}."
