"""The two ways a command fails, and help with misspelt names."""

import difflib
import re
from collections.abc import Iterable


class OpdError(Exception):
    """A failure that is reported as one message, without a traceback."""

    exit_status = 1


class BadInput(OpdError):
    """Something the user gave cannot be used. The message names the cause and the mend."""

    exit_status = 2


class RunFailed(OpdError):
    """The input was good, but the work did not finish."""


def _folded(name: str) -> str:
    return re.sub(r"[\s_.-]", "", name).casefold()


def nearest(name: str, valid: Iterable[str]) -> str:
    """A sentence that offers the valid name most like `name`, or lists the valid ones when none is close."""
    by_fold = {_folded(each): each for each in valid}
    close = difflib.get_close_matches(_folded(name), by_fold, n=1, cutoff=0.6)
    close = close or [fold for fold in by_fold if _folded(name) and _folded(name) in fold]
    if close:
        return f"Did you mean {by_fold[close[0]]}?"
    names = sorted(by_fold.values())
    return f"Choose from: {', '.join(names[:25])}{', ...' if len(names) > 25 else ''}."


def same_name(name: str, valid: Iterable[str]) -> str | None:
    """The valid name that differs from `name` only in letter case and separators: `Prime_RL` is `prime-rl`."""
    return next((each for each in valid if _folded(each) == _folded(name)), None)


def known_name(name: str, valid: Iterable[str], complaint: str) -> str:
    """`same_name`, or an error that makes the complaint and offers the nearest one."""
    names = list(valid)
    found = same_name(name, names)
    if found is None:
        raise BadInput(f"{complaint} {nearest(name, names)}")
    return found


def choose(kind: str, name: str, valid: Iterable[str]) -> str:
    return known_name(name, valid, f"Unknown {kind} {name!r}.")
