"""Takes secrets out of what leaves the user's hands: by their values where those are known, and else by their looks."""

import os
import re
from typing import Any

MARK = "REDACTED"

_NAME = (
    r"(?:api|access|secret|private|wandb|license)[-_]?key|(?:hf|hub|auth|access|api|refresh|session|github)[-_]?token"
    r"|secret|passw(?:or)?d|credentials?|authorization|(?-i:[A-Z]_(?:KEY|TOKEN))"
)
_SECRET_NAME = re.compile(rf"(?:{_NAME})$", re.IGNORECASE)
_SECRET_VARIABLE = re.compile(r"(^|_)(TOKEN|KEY|APIKEY|SECRET|PASSWORD|PASSWD|PASS|AUTH|CREDENTIALS?)(_|$)", re.I)
_LOOKS = [
    re.compile(r"(://)[^\s/@\"'\\]{1,500}(?=@)"),
    re.compile(r"(\b(?:Bearer|Basic) )[\w.~+/=-]{12,}"),
    re.compile(rf"((?:{_NAME})\\?[\"']?(?: ?[=:] ?| \.{{3,}} )\\?[\"']?)[^\s\"'\\,;&}}\]]{{4,}}", re.IGNORECASE),
    re.compile(rf"(--[\w-]{{0,40}}(?:{_NAME}) +)[^\s\"'\\]{{4,}}", re.IGNORECASE),
    re.compile(r"([?&](?:key|token|sig|signature)=)[^\s\"'\\&]+", re.IGNORECASE),
    re.compile(r"()\b(?:hf_|fw_|gh[pousr]_|wandb_v1_|sk-|tml-|AKIA)(?=[\w-]{0,200}[A-Z\d])[\w-]{16,}"),
]
_SHORTEST = 8


class Redactor:
    def __init__(self) -> None:
        exported = (value for name, value in os.environ.items() if _SECRET_VARIABLE.search(name))
        values = {each for each in exported if len(each) >= _SHORTEST and not each.startswith("/")}
        self._known = sorted(map(os.fsencode, values), key=len, reverse=True)

    def known(self, data: bytes) -> bytes:
        """For records, in which a model may rightly write what looks like a key. Their length stays."""
        for value in self._known:
            data = data.replace(value, MARK.encode().ljust(len(value), b"_"))
        return data

    def text(self, text: str) -> str:
        text = self.known(text.encode(errors="surrogateescape")).decode(errors="surrogateescape")
        for pattern in _LOOKS:
            text = pattern.sub(rf"\1{MARK}", text)
        return text

    def data(self, value: Any, name: str = "") -> Any:
        """Of JSON."""
        if isinstance(value, dict):
            own_name = value.get("key") if isinstance(value.get("key"), str) else None  # a plan's setting
            return {
                key: self.data(each, own_name if own_name and key == "value" else key) for key, each in value.items()
            }
        if isinstance(value, list):
            return [self.data(each, name) for each in value]
        if isinstance(value, str):
            return MARK if value and _SECRET_NAME.search(name) else self.text(value)
        return value
