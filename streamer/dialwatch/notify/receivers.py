"""Sending one notice to one receiver. No error names a URL, which may hold a secret."""

from __future__ import annotations

import base64
import copy
import hashlib
import hmac
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import partial

import apprise
import msgspec
import requests

from dialwatch.errors import UserError
from dialwatch.notify.notices import Notification
from dialwatch.settings.acting import ReceiverSettings

TIMEOUT_SECONDS = 15
LONGEST_RETRY_AFTER_SECONDS = 86400.0

Send = Callable[[Notification], None]

for _name in ("apprise", "urllib3"):  # their messages quote URLs and the receivers' answers
    logging.getLogger(_name).propagate = False
    logging.getLogger(_name).addHandler(logging.NullHandler())


class NotDelivered(UserError):
    """`status` is the receiver's HTTP status, where that is known."""

    def __init__(self, cause: str, status: int = 0, retry_after_seconds: float | None = None) -> None:
        super().__init__(cause)
        self.status = status
        self.retry_after_seconds = retry_after_seconds


def senders_for(name: str, receiver: ReceiverSettings) -> dict[str, Send]:
    """One for each address in its URL, by a name that lasts. A dead one then holds up no other, and repeats nothing."""
    url = receiver.url.get_secret_value().strip()
    if receiver.secret is not None:
        if not url.lower().startswith(("http://", "https://")):
            raise UserError(f"notify.{name}: a receiver with a secret is a webhook, whose url begins with https://")
        key = base64.b64decode(receiver.secret.get_secret_value().removeprefix("whsec_"))
        return {name: partial(_post, url, key)}
    services = apprise.Apprise()
    if not services.add(url):
        raise UserError(f"notify.{name}: Apprise does not know this url; if it is a webhook, give it a secret")
    singles = [single for service in services for single in _by_address(service)]
    if len(singles) == 1:
        return {name: partial(_notify, singles[0])}
    return {f"{name}.{_mark_of(single)}": partial(_notify, single) for single in singles}


def _by_address(service: apprise.NotifyBase) -> list[apprise.NotifyBase]:
    if service.overflow_mode == apprise.OverflowMode.UPSTREAM:  # or PagerDuty and Teams would refuse a long summary
        service.overflow_mode = apprise.OverflowMode.TRUNCATE
    addresses = vars(service).get("targets")
    if not isinstance(addresses, list) or len(addresses) < 2:
        return [service]
    singles = [copy.copy(service) for _ in addresses]
    for single, address in zip(singles, addresses, strict=True):
        vars(single)["targets"] = [address]
    return singles


def _mark_of(service: apprise.NotifyBase) -> str:
    """It shows neither the address nor a secret."""
    return hashlib.blake2b(f"{service.url_id()} {vars(service).get('targets')}".encode(), digest_size=4).hexdigest()


def _post(url: str, key: bytes, notice: Notification) -> None:
    """As the Standard Webhooks specification says."""
    body = msgspec.json.encode({"type": notice.type, "timestamp": notice.at, "data": notice.data})
    seconds = int(time.time())
    signature = hmac.digest(key, f"{notice.id}.{seconds}.".encode() + body, "sha256")
    headers = {
        "content-type": "application/json",
        "webhook-id": notice.id,
        "webhook-timestamp": str(seconds),
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }
    try:
        with requests.post(
            url, body, headers=headers, timeout=TIMEOUT_SECONDS, allow_redirects=False, stream=True
        ) as answer:
            status = answer.status_code
            retry_after = answer.headers.get("retry-after", "")
    except requests.RequestException as error:
        raise NotDelivered(f"the receiver cannot be reached ({type(error).__name__})") from None
    if not 200 <= status < 300:
        raise NotDelivered(f"the receiver answered {status}", status, _seconds_of(retry_after.strip()))


def _seconds_of(retry_after: str) -> float | None:
    """The header has either seconds or a date."""
    with suppress(ValueError, OverflowError):
        is_a_count = retry_after.isdecimal()
        seconds = float(retry_after) if is_a_count else parsedate_to_datetime(retry_after).timestamp() - time.time()
        return min(max(seconds, 0.0), LONGEST_RETRY_AFTER_SECONDS)
    return None


def _notify(service: apprise.NotifyBase, notice: Notification) -> None:
    """The format is declared as text, so that Apprise escapes it for a service that takes markup."""
    text = f"{notice.text}\n({notice.id})"
    sender = apprise.Apprise(service)
    if not sender.notify(text, notice.title, apprise.NotifyType.WARNING, body_format=apprise.NotifyFormat.TEXT):
        raise NotDelivered("Apprise could not deliver it; `apprise -vv -b test URL` says why")
