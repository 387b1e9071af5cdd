"""Fireworks's resources, over plain HTTP. The SDK hides a refused delete, and a release must work without it."""

import contextlib
import time
from collections.abc import Sequence
from typing import Any

import requests

from opd.hosted.access import Access
from opd.hosted.calls import explain
from opd.hosted.resources import Resource, Resources
from opd.shared.errors import BadInput, OpdError, RunFailed

_ENDED = {"DELETED", "ARCHIVED", "CANCELLED", "COMPLETED", "EARLY_STOPPED"}
_TRAINER_ENDED = {"FAILED", "EXPIRED"}  # a failed deployment may still hold GPUs
_DELETING = {"DELETING", "DELETING_CLEANING_UP"}
ABSENT, QUEUED = "ABSENT", "PENDING"
UNDER_WAY = "Its deletion is under way."
"""No failure, since a delete may take an hour. No release either, since nothing says that it does not bill."""


def _request(access: Access, method: str, name: str, **params: str) -> requests.Response:
    try:
        return requests.request(
            method,
            f"{access.url}/v1/{name}",
            params=params,
            headers={"X-Api-Key": access.key},
            timeout=30,
            allow_redirects=False,  # the key would follow
        )
    except requests.RequestException as error:
        raise RunFailed(f"Cannot reach Fireworks at {access.url}: {type(error).__name__}.") from None


def _read(access: Access, reply: requests.Response) -> Any:
    if reply.status_code != 200:
        raise explain(access, reply.status_code, reply.text)
    try:
        return reply.json()
    except ValueError:
        raise explain(access, None, "the reply is not JSON.") from None


def account_of(access: Access) -> str:
    accounts = _read(access, _request(access, "GET", "accounts", pageSize="2")).get("accounts") or []
    if len(accounts) != 1:
        raise BadInput(f"FIREWORKS_API_KEY reaches {len(accounts)} accounts, but training needs a key of exactly one.")
    return str(accounts[0]["name"]).removeprefix("accounts/")


def state_of(access: Access, resource: Resource) -> str:
    reply = _request(access, "GET", resource.name)
    if reply.status_code != 404:
        return str(_read(access, reply).get("state")).removeprefix("JOB_STATE_")
    if not resource.name.startswith(f"accounts/{account_of(access)}/"):  # to a stranger, everything may look absent
        raise BadInput("FIREWORKS_API_KEY is the key of another account.")
    return ABSENT


def _is_gone(resource: Resource, state: str) -> bool:
    return state == ABSENT or state in _ENDED or (resource.kind == "trainer" and state in _TRAINER_ENDED)


def came_late(key: str, resources: Sequence[Resource]) -> list[Resource]:
    """Those that exist although they were released before they were ever up: the SDK retries a creation for minutes."""
    found = []
    for each in (each for each in resources if not each.was_up):
        with contextlib.suppress(OpdError):
            if not _is_gone(each, state_of(Access("fireworks", each.url, key), each)):
                found.append(each)
    return found


def _try_release(key: str, resource: Resource) -> str | None:
    """None once the service says that it is gone, and else why not."""
    access = Access("fireworks", resource.url, key)
    force = {"ignoreChecks": "true", "hard": "true"} if resource.kind == "deployment" else {}
    try:
        status = _request(access, "DELETE", resource.name, **force).status_code
        state = state_of(access, resource)
    except OpdError as error:
        return str(error)
    if _is_gone(resource, state):
        return None
    if state in _DELETING:  # whatever the reply to a repeated delete was
        return UNDER_WAY
    return (
        f"Its state is {state}." if status < 300 else f"The delete was refused (HTTP {status}); its state is {state}."
    )


def release(key: str, listed: Resources, resources: Sequence[Resource], patience_s: float) -> dict[str, str]:
    """Delete, and ask until each is gone. Returns why, for those that are not."""
    deadline, pause_s, left = time.monotonic() + patience_s, 0.5, {each.name: "" for each in resources}
    while True:
        for resource in (each for each in resources if each.name in left):
            if reason := _try_release(key, resource):
                left[resource.name] = reason
                continue
            del left[resource.name]
            with contextlib.suppress(OSError, BadInput):  # a full disk must not keep the next one billing
                listed.update(resource.name, released_at=time.time())
        if not left or time.monotonic() + pause_s > deadline:
            return left
        time.sleep(pause_s)
        pause_s = min(2 * pause_s, 30)


def still_billing(listed: Resources, reasons: dict[str, str]) -> RunFailed:
    lines = [f"STILL BILLING: {each}. {reasons[each.name]}" for each in listed.all() if each.name in reasons]
    mend = f"Run `opd cancel {listed.path.parent.parent}` again, or delete them in the Fireworks console now."
    return RunFailed("\n".join([*lines, mend]))


def being_deleted(listed: Resources, reasons: dict[str, str]) -> str:
    """What to tell the user of those that `release` left. Raises unless each is on its way out."""
    if any(reason != UNDER_WAY for reason in reasons.values()):
        raise still_billing(listed, reasons)
    names = " and ".join(str(each) for each in listed.all() if each.name in reasons)
    return (
        f"Fireworks is deleting {names}, which can take an hour. That time counts as spent until the watchdog or "
        f"`opd cancel {listed.path.parent.parent}` has seen the release."
    )
