"""A launch's warnings, kept for whoever follows the run and for its report. Any node may add one."""

from opd.shared.files import digest, write_bytes
from opd.shared.runtime.attempts import Attempt

_FOLDER = "warnings"


def warn(attempt: Attempt, text: str) -> None:
    print(f"Warning: {text}")
    write_bytes(attempt.path / _FOLDER / f"{digest(text)[:16]}.txt", text.encode())


def warnings_of(attempt: Attempt) -> list[str]:
    return sorted(path.read_text("utf-8", "replace") for path in (attempt.path / _FOLDER).glob("[!.]*.txt"))
