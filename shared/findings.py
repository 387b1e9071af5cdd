"""What a check has found: a doubt, which is a warning, or a certain fault, which ends the run."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    text: str
    switch: str | None = None
    """Given when the run is certainly broken: the setting that lets it go on all the same."""

    @property
    def reason(self) -> str:
        return f"{self.text} To go on all the same, as in a control experiment, set {self.switch}."


def skipping(check: str) -> str:
    return f"skip_checks: [{check}] in the site"
