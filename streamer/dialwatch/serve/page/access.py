"""Who is asking, and what they may do. A session is a signed cookie, and only its end is stored.

Wrong passwords are counted by name and by address. A browser that has signed in before carries a second cookie, and is
counted by that alone. So a stranger's guesses never keep it waiting.
"""

from __future__ import annotations

import hashlib
import hmac
import ipaddress
import re
import secrets
import threading
import time
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import argon2
from starlette.requests import Request
from starlette.responses import Response

from dialwatch.cases.health import lasting
from dialwatch.cases.table import CaseTable
from dialwatch.records.times import now_ms
from dialwatch.settings.page import MOST_NAME_CHARS, ROLES, PageSettings, Role
from dialwatch.storage.cases import SignOut
from dialwatch_core.calls import SECOND

SESSION_SECONDS = 12 * 3600
KNOWN_BROWSER_SECONDS = 400 * 86_400
MOST_WAITING = 8  # strangers' passwords, which would otherwise take every thread of the page


class Refused(Exception):
    def __init__(self, status: int, sentence: str) -> None:
        self.status = status
        self.sentence = sentence


class NotSignedIn(Exception):
    pass


class User(NamedTuple):
    name: str
    role: Role
    can_sign_out: bool = True  # a proxy's user does that at the proxy

    def may(self, role: Role) -> bool:
        return ROLES.index(self.role) >= ROLES.index(role)

    def having(self, role: Role) -> User:
        if not self.may(role):
            raise Refused(403, f"That needs the role {role}, and yours is {self.role}.")
        return self


FREE_FOR_A_NAME = 5
FREE_FOR_AN_ADDRESS = 30  # an office may share one
FIRST_WAIT_SECONDS = 30
LONGEST_WAIT_SECONDS = 900
MEMORY_SECONDS = 3600  # after its last failure
MOST_REMEMBERED = 10_000


class Guesses:
    """A try counts as a failure until it has succeeded, so that many at once gain nothing."""

    def __init__(self, free: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._free = free
        self._clock = clock
        self._lock = threading.Lock()
        self._failures: dict[str, tuple[int, float]] = {}  # how many, and when the last was

    def try_once(self, who: str) -> float:
        """0 if the try may go ahead. Otherwise the seconds to wait, which double with each failure."""
        now = self._clock()
        with self._lock:
            count, last = self._failures.get(who, (0, now))
            count *= now - last < MEMORY_SECONDS
            if count >= self._free:
                wait = min(FIRST_WAIT_SECONDS * 2 ** min(count - self._free, 10), LONGEST_WAIT_SECONDS)
                if now < last + wait:
                    return last + wait - now
            if who not in self._failures and len(self._failures) >= MOST_REMEMBERED:
                # The least guilty goes, so that a flood of new names cannot clear the one that is under attack.
                del self._failures[min(self._failures, key=self._failures.__getitem__)]
            self._failures[who] = (count + 1, now)
            return 0

    def take_back(self, who: str) -> None:
        """That one try was no failure."""
        with self._lock:
            if who in self._failures:
                count, last = self._failures[who]
                self._failures[who] = (max(count - 1, 0), last)

    def clear(self, who: str) -> None:
        with self._lock:
            self._failures.pop(who, None)


class Access:
    def __init__(self, settings: PageSettings, link_user: str | None = None) -> None:
        """With `link_user`, whoever has `link_token` is that admin."""
        self.settings = settings
        self.secret = settings.session_secret.get_secret_value() if settings.session_secret else secrets.token_urlsafe()
        self.link_token = secrets.token_urlsafe(24) if link_user else None
        self._link_user = link_user or ""
        self._hasher = argon2.PasswordHasher()
        self._hashing = threading.Lock()  # one at a time, since each takes 64 MB
        self._waiting = threading.Semaphore(MOST_WAITING)
        self._by_browser = Guesses(FREE_FOR_A_NAME)
        self._by_name = Guesses(FREE_FOR_A_NAME)
        self._by_address = Guesses(FREE_FOR_AN_ADDRESS)

    @property
    def cookie_name(self) -> str:
        """Cookies know no ports, so two servers on one machine need different names."""
        return f"dialwatch-{self._digest('cookie')[:8]}"

    @property
    def has_passwords(self) -> bool:
        return any(user.password_hash for user in self.settings.users.values())

    def user_of(self, request: Request, table: CaseTable) -> User:
        if name := self._named_by_the_proxy(request):
            known = self.settings.users.get(name)
            role = known.role if known else self.settings.proxy and self.settings.proxy.role
            if not role:
                raise Refused(403, f"{name} has no role here. An admin can add one under [serve.users].")
            return User(name, role, can_sign_out=False)
        session = request.session
        name = session.get("user", "")
        proof = self._proof_of(name)
        if proof is None or session.get("proof") != proof or time.time() - session.get("since", 0) > SESSION_SECONDS:
            raise NotSignedIn
        if "id" not in session or session["id"] in table.signed_out:
            raise NotSignedIn
        return User(name, "admin" if name == self._link_user else self.settings.users[name].role)

    def sign_in(self, request: Request, response: Response, typed_name: str, password: str) -> None:
        """A name that is unknown is treated just like a wrong password, and takes as long."""
        name = typed_name.strip().lower()[:MOST_NAME_CHARS]
        cookie = f"{self.cookie_name}-{self._digest(f'browser of {name}')[:8]}"
        browser, _, signature = request.cookies.get(cookie, "").partition(".")
        if secrets.compare_digest(signature.encode(), self._signature(browser, name).encode()):
            _count(self._by_browser, browser, "in this browser")
            self._verify(name, password)
            self._by_browser.clear(browser)
        else:
            self._verify_a_stranger(name, password, self._address_of(request))
            browser = secrets.token_urlsafe(16)
        self._begin_session(request, name)
        value = f"{browser}.{self._signature(browser, name)}"
        response.set_cookie(
            cookie, value, KNOWN_BROWSER_SECONDS, path="/sign-in", httponly=True, secure=self.settings.https
        )

    def sign_out(self, request: Request, table: CaseTable) -> None:
        """Every server learns of it, so that a copy of the cookie opens nothing."""
        if session := request.session.get("id"):
            table.owe([(f"signout//{session}", SignOut(now_ms() + SESSION_SECONDS * SECOND))])
        request.session.clear()

    def sign_in_by_link(self, request: Request, token: str) -> None:
        if not self.link_token or not secrets.compare_digest(token.encode(), self.link_token.encode()):
            raise Refused(401, "This link is not valid. Use the one that the command printed when it last started.")
        self._begin_session(request, self._link_user)

    def _verify_a_stranger(self, name: str, password: str, address: str) -> None:
        if not self._waiting.acquire(blocking=False):
            raise Refused(429, "Too many people are signing in at once. Try again in a moment.")
        try:
            _count(self._by_address, address, "from this address")
            try:
                _count(self._by_name, name, "for this name")
            except Refused:
                self._by_address.take_back(address)
                raise
            self._verify(name, password)
        finally:
            self._waiting.release()
        self._by_name.clear(name)
        self._by_address.take_back(address)

    def _verify(self, name: str, password: str) -> None:
        user = self.settings.users.get(name)
        try:
            with self._hashing:
                stored = user.password_hash.get_secret_value() if user and user.password_hash else self._nobodys_hash
                self._hasher.verify(stored, password)
        except argon2.exceptions.VerificationError:
            raise Refused(401, "The name or the password is wrong.") from None

    def _address_of(self, request: Request) -> str:
        """Behind a proxy, it is the last in X-Forwarded-For, since the visitor may have written the others.

        The page speaks no TLS, so with `https` every request has come through a proxy.
        """
        peer = _peer_of(request)
        networks = self.settings.proxy.addresses if self.settings.proxy else []
        is_proxy = peer.is_loopback or any(peer in network for network in networks)
        forwarded = ",".join(request.headers.getlist("x-forwarded-for")).rpartition(",")[2].strip()[:MOST_NAME_CHARS]
        if forwarded and (is_proxy or self.settings.https):
            return re.sub(r"^([\d.]+|\[.*\]):\d+$", r"\1", forwarded)  # some proxies add the port
        return str(peer)

    def _signature(self, browser: str, name: str) -> str:
        """A new password makes every browser a stranger again."""
        return self._digest(repr((browser, name, self._proof_of(name))))

    def _begin_session(self, request: Request, name: str) -> None:
        request.session.clear()
        request.session.update(user=name, proof=self._proof_of(name), since=int(time.time()), id=secrets.token_hex(16))

    def _proof_of(self, name: str) -> str | None:
        """It changes with the password, so that a new one ends the user's sessions."""
        if self.link_token and name == self._link_user:
            return self._digest(self.link_token)
        user = self.settings.users.get(name)
        return self._digest(user.password_hash.get_secret_value()) if user and user.password_hash else None

    def _digest(self, text: str) -> str:
        return hmac.new(self.secret.encode(), text.encode(), hashlib.sha256).hexdigest()[:32]

    @cached_property
    def _nobodys_hash(self) -> str:
        return self._hasher.hash(secrets.token_urlsafe())

    def _named_by_the_proxy(self, request: Request) -> str | None:
        """A proxy that adds its header beside one that the visitor sent would let the visitor choose a name."""
        proxy = self.settings.proxy
        if proxy is None or not any(_peer_of(request) in network for network in proxy.addresses):
            return None
        names = request.headers.getlist(proxy.header)
        if len(names) != 1:
            return None
        return names[0].encode("latin-1").decode(errors="replace").strip().lower()[:MOST_NAME_CHARS]


def _peer_of(request: Request) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    address = ipaddress.ip_address(request.client.host.partition("%")[0] if request.client else "::")
    return getattr(address, "ipv4_mapped", None) or address


def _count(guesses: Guesses, who: str, where: str) -> None:
    if wait := guesses.try_once(who):
        raise Refused(429, f"Too many wrong passwords {where}. Try again in {lasting(SECOND * wait)}.")


def form_token(request: Request) -> str:
    """Every form carries it. Another site cannot read it, and so cannot have a browser post one."""
    if "token" not in request.session:
        request.session["token"] = secrets.token_urlsafe(24)
    return request.session["token"]


def check_form_token(request: Request, given: str) -> None:
    is_from_elsewhere = request.headers.get("sec-fetch-site") in ("cross-site", "same-site")
    expected = request.session.get("token", "")
    if is_from_elsewhere or not expected or not secrets.compare_digest(given.encode(), expected.encode()):
        raise Refused(403, "Nothing was changed, since this form is out of date. Go back, reload it, and try again.")
