"""What is used, and what that costs."""

from collections.abc import Iterator
from dataclasses import dataclass

from pydantic import Field

from opd.hosted.layout import hosted_layout
from opd.shared.errors import BadInput, same_name
from opd.shared.spec import yaml_text
from opd.shared.spec.fields import Strict
from opd.shared.spec.hosted import Prices
from opd.shared.spec.loader import CONFIG, validated
from opd.shared.spec.spec import Spec


@dataclass(frozen=True)
class Usage:
    """Tokens, by the meter that bills them."""

    prefill: int = 0
    sample: int = 0
    train: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(self.prefill + other.prefill, self.sample + other.sample, self.train + other.train)

    def __mul__(self, times: int) -> "Usage":
        return Usage(self.prefill * times, self.sample * times, self.train * times)


def sampling(prompt: int, response: int) -> Usage:
    return Usage(prefill=prompt, sample=response)


def scoring(prompt: int, response: int) -> Usage:
    """Both services score with a request for one more token."""
    return Usage(prefill=prompt + response, sample=1)


def training(prompt: int, response: int) -> Usage:
    return Usage(train=prompt + response)


def distilling(prompt: int, response: int) -> Usage:
    return sampling(prompt, response) + scoring(prompt, response) + training(prompt, response)


@dataclass(frozen=True)
class Rates:
    """USD per million tokens and per GPU-hour. What the layout does not bill is 0."""

    as_of: str
    prefill: float = 0
    sample: float = 0
    train: float = 0
    gpu_hour: float = 0

    def usd(self, used: Usage) -> float:
        """No discount is taken for a cached prompt, so this errs high."""
        return (used.prefill * self.prefill + used.sample * self.sample + used.train * self.train) / 1e6


class _Model(Strict):
    id: str | None = None
    prices: Prices = Prices()


class _Catalogue(Strict):
    models: dict[str, _Model] = Field(default_factory=dict)
    gpus: dict[str, Prices] = Field(default_factory=dict)


def _catalogue(service: str) -> _Catalogue:
    path = CONFIG / "prices.yaml"
    return validated(_Catalogue, yaml_text.read_mapping(path).get(service, {}), path)


def model_id(spec: Spec) -> str:
    """What the service calls the student."""
    student = spec.recipe.student.model
    listed = _catalogue(spec.framework).models.get(student, _Model())
    return spec.recipe.hosted.models.get(spec.framework) or listed.id or student


def _listed(spec: Spec) -> tuple[str, list[str], Prices]:
    """What is priced, by which meters, and its list prices."""
    catalogue, model = _catalogue(spec.framework), model_id(spec)
    if dedicated := hosted_layout(spec).dedicated:
        return dedicated.gpu, ["gpu_hour"], catalogue.gpus.get(same_name(dedicated.gpu, catalogue.gpus) or "", Prices())
    listed = next((each.prices for name, each in catalogue.models.items() if (each.id or name) == model), Prices())
    return model, ["prefill", "sample", "train"], listed


def below_list(spec: Spec) -> list[str]:
    """The site's prices apply to every service and model, so they may have been meant for another."""
    _, meters, listed = _listed(spec)
    own = spec.site.hosted.prices.model_dump(include=set(meters), exclude_none=True)
    return [meter for meter, usd in own.items() if usd < (getattr(listed, meter) or 0)]


def _other_models(spec: Spec) -> Iterator[str]:
    """Teachers from the service's catalogue, which have prices of their own."""
    for task in spec.recipe.teachers:
        name = spec.recipe.hosted.teacher(task).checkpoint or model_id(spec)
        is_model = "://" not in name if spec.framework == "tinker" else "/models/" in name
        if is_model and name != model_id(spec):
            yield name


def rates_for(spec: Spec) -> Rates:
    """A budget cannot be kept without every price, so a missing one is refused."""
    own, (subject, meters, listed) = spec.site.hosted.prices, _listed(spec)
    dedicated = "gpu_hour" in meters
    given = own.model_dump(include=set(meters), exclude_none=True)
    prices = listed.model_dump(include=set(meters), exclude_none=True) | given
    for teacher in () if dedicated or {"prefill", "sample"} <= given.keys() else _other_models(spec):
        raise BadInput(
            f"The teacher {teacher} has other prices than the student, and a run has one set. Set "
            "hosted.prices.prefill and .sample in the site file to the higher of each, in USD per million tokens."
        )
    if missing := [f"hosted.prices.{meter}" for meter in meters if meter not in prices]:
        unit = "GPU-hour" if dedicated else "million tokens"
        raise BadInput(
            f"There is no {spec.framework} price for {subject}. Set {', '.join(missing)} in the site file, "
            f"in USD per {unit}."
        )
    return Rates(as_of=(own.as_of or "the site file") if given else str(listed.as_of), **prices)


def usd_per_hour(spec: Spec, rates: Rates) -> float:
    dedicated = hosted_layout(spec).dedicated
    return dedicated.gpus * rates.gpu_hour if dedicated else 0
