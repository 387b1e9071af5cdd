"""The base model and the field types that recipes, layouts and sites share."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from opd.shared.errors import nearest, same_name
from opd.shared.spec.yaml_text import Text, inferred


class KeyProblem(ValueError):
    """A problem that a whole model finds, but that is about one of its keys."""

    def __init__(self, key: str | tuple[str, ...], message: str) -> None:
        super().__init__(message)
        self.path = (key,) if isinstance(key, str) else key


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_names(cls, given: Any) -> Any:
        if given is None:  # a section whose lines are all commented out
            return {}
        if not isinstance(given, dict):
            return given
        given = dict(given)
        for key, value in given.items():
            if key not in cls.model_fields:
                raise KeyProblem(key, f"unknown key. {nearest(key, cls.model_fields)}")
            annotation = cls.model_fields[key].annotation
            if get_origin(annotation) is Literal and isinstance(value, str):
                given[key] = same_name(value, get_args(annotation))
                if given[key] is None:
                    raise KeyProblem(key, f"{value!r} is not valid. {nearest(value, get_args(annotation))}")
        return given


def local_path(value: Any) -> Any:
    """Expand `~`, and start a relative path from the file that holds it."""
    if not isinstance(value, str):
        return value
    if not value or "\0" in value:
        raise ValueError("this is not a path")
    path = Path(os.path.expanduser(value))  # noqa: PTH111 (Path.expanduser raises for an unknown user)
    return os.path.normpath((value.folder if isinstance(value, Text) else Path.cwd()) / path)


_CLOCK = re.compile(r"(?:(\d{1,3})-)?(\d{1,4}):([0-5]\d):([0-5]\d)")
_UNITS = re.compile(r"(?:(\d{1,3})d)?(?:(\d{1,4})h)?(?:(\d{1,6})m(?:in)?)?(?:(\d{1,8})s)?")


def _seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    found = _CLOCK.fullmatch(value.strip()) or _UNITS.fullmatch(value.replace(" ", "").lower())
    if not found:  # this includes `90` and `4:00`, which Slurm and people read differently
        raise ValueError(f"{value!r} is not a clear duration. Write 04:00:00, 1-12:00:00, 4h, 90m or 30s")
    days, hours, minutes, seconds = (int(part or 0) for part in found.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def clock(seconds: float) -> str:
    whole = round(seconds)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}"


def _name(value: Any) -> Any:
    if isinstance(value, str) and not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", value):
        raise ValueError(f"{value!r} cannot be a name: use up to 64 letters, digits, - and _")
    return value


_SECRET = re.compile(r"(^|_)(TOKEN|KEY|APIKEY|SECRET|PASSWORD|PASSWD|CREDENTIALS?)$", re.IGNORECASE)


_SECRET_SETTING = re.compile(
    r"(^|[-_.])((wandb|api)[-_]?key|(hf|hub|auth|access)[-_]token|secret|password)$", re.IGNORECASE
)
_NO_SECRETS = "the site is saved with the run, so export secrets in your shell instead"


def without_secrets(settings: dict[str, object], within: tuple[str, ...] = ()) -> dict[str, object]:
    """Narrower than for variables, since `input-key` and `eos-token` are settings too."""
    for name, value in settings.items():
        if _SECRET_SETTING.search(name) or (name.isupper() and _SECRET.search(name)):
            raise KeyProblem((*within, name), _NO_SECRETS)
        if isinstance(value, dict):
            without_secrets(value, (*within, name))
    return settings


def _plain_variables(env: dict[str, object]) -> dict[str, object]:
    for name, value in env.items():
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) or "\0" in str(value):
            raise KeyProblem(name, "this cannot be an environment variable")
        if _SECRET.search(name):
            raise KeyProblem(name, _NO_SECRETS)
    return env


def _folders(value: Any) -> Any:
    """One, a list, or several with colons between them."""
    if isinstance(value, Text):
        value = [value.part(each) for each in value.split(":")]
    for folder in value if isinstance(value, list) else ():
        if "$" in str(folder) or ":" in str(folder):
            raise ValueError("list only the folders to add, without `$` or `:`. The variable's own value is kept")
    return () if value is None else value


def sane(most: float, least: float = 0) -> WrapValidator:
    """Bounds against a slip of the hand. They hold for what a person wrote, so that a stored run always opens."""

    def check(given: object, convert: ValidatorFunctionWrapHandler) -> object:
        number = convert(given)
        if isinstance(given, Text) and not least <= number <= most:
            bound = f"at most {most:,}" if number > most else f"at least {least:,}"
            raise ValueError(f"should be {bound}, but is {given}")
        return number

    return WrapValidator(check)


Environment = Annotated[dict[str, str], AfterValidator(_plain_variables)]
Duration = Annotated[int, BeforeValidator(_seconds), Field(gt=0), PlainSerializer(clock)]
LocalPath = Annotated[Path, BeforeValidator(local_path)]
Extensions = Annotated[
    dict[str, Annotated[tuple[LocalPath, ...], BeforeValidator(_folders)]],
    BeforeValidator(lambda section: {} if section is None else section),
    AfterValidator(_plain_variables),
]
"""By variable: folders to add to the value that a process finds, on the host or in its container."""
Name = Annotated[str, BeforeValidator(_name)]
"""Safe inside a file name and a metric label."""
FreeForm = Annotated[dict[str, Any], BeforeValidator(lambda value: inferred({} if value is None else value))]
Count = Annotated[int, Field(ge=1, le=10**9)]
Whole = Annotated[int, Field(ge=0, le=2**31 - 1)]
Positive = Annotated[float, Field(gt=0)]
Fraction = Annotated[float, Field(gt=0, le=1), sane(1, least=0.001)]
Gpus = Annotated[Count, sane(4096)]
Tokens = Annotated[Count, sane(2**24)]
Rate = Annotated[Positive, sane(1)]
"""Of Adam, whose steps are about this size."""
Usd = Annotated[float, Field(ge=0), sane(10**6)]
"""A price."""
