"""A framework's version, held against the one that its adapter was checked with."""


def version_difference(framework: str, process: str, found: str, pin: str) -> str | None:
    """A process named `version-PART` reports on a part of the framework, such as its engine."""
    if found.startswith(pin) or (len(found) >= 7 and pin.startswith(found)):  # a commit may be abbreviated
        return None
    subject = process.removeprefix("version-") if process.startswith("version-") else framework
    return f"{subject} reports version {found or 'nothing'}, where the adapter was checked against {pin}."
