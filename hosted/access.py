"""Where a service is, and its key. A key comes from the environment and is never stored."""

import os
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from opd.shared.errors import BadInput
from opd.shared.spec.hosted import HostedSite, service_url

_URLS = {"tinker": "https://tinker.thinkingmachines.dev/services/tinker-prod", "fireworks": "https://api.fireworks.ai"}
_TINKER_KEY = "tml-"
SERVERLESS_PATH = "/training/v1/serverless"


@dataclass(frozen=True)
class Access:
    service: str
    url: str
    key: str = field(repr=False)

    @property
    def title(self) -> str:
        return self.service.capitalize()

    def without_key(self, text: str) -> str:
        """A server may repeat the key in an error."""
        return text.replace(self.key, "[key]")


def key_variable(service: str) -> str:
    return f"{service.upper()}_API_KEY"


def key_for(service: str) -> str:
    variable = key_variable(service)
    key = os.environ.get(variable, "").strip()
    if not key:
        raise BadInput(f"{variable} is not set. Export your {service.capitalize()} key under that name.")
    if not (key.isascii() and key.isprintable()) or " " in key:
        raise BadInput(f"{variable} holds a space or a character that no key has. Export it again.")
    if key.startswith(_TINKER_KEY) != (service == "tinker"):
        raise BadInput(
            f"{variable} does not hold a {service.capitalize()} key, so it was not sent: "
            f"Tinker's keys, and only those, start with {_TINKER_KEY}."
        )
    return key


def _written_url(service: str, site: HostedSite) -> str:
    given = site.tinker_url if service == "tinker" else site.fireworks_url
    return given or os.environ.get(f"{service.upper()}_BASE_URL") or _URLS[service]


def url_for(service: str, site: HostedSite) -> str:
    """Always explicit: given none, the Fireworks SDK would take TINKER_BASE_URL and send its key there."""
    setting, other = f"hosted.{service}_url or {service.upper()}_BASE_URL", next(iter(_URLS.keys() - {service}))
    try:
        url = service_url(_written_url(service, site)).removesuffix(SERVERLESS_PATH)
    except ValueError as error:
        raise BadInput(f"{service.upper()}_BASE_URL: {error}.") from None
    if url == _written_url(other, site).rstrip("/") or urlsplit(url).hostname == urlsplit(_URLS[other]).hostname:
        raise BadInput(
            f"{url} is {other.capitalize()}'s address, so {key_variable(service)} is not sent. Mend {setting}."
        )
    return url


def access_to(service: str, site: HostedSite) -> Access:
    return Access(service, url_for(service, site), key_for(service))
