"""Settings of the review page and the API: who may sign in or call, and how."""

from __future__ import annotations

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, IPvAnyNetwork, SecretStr

from dialwatch.settings.values import Span

Role = Literal["viewer", "analyst", "admin"]
ROLES: tuple[Role, ...] = ("viewer", "analyst", "admin")  # each may do all that those before it may
MOST_NAME_CHARS = 100
LEAST_SECRET_CHARS = 32


def _password_hash(given: SecretStr) -> SecretStr:
    import argon2

    text = given.get_secret_value().strip()
    try:
        argon2.extract_parameters(text)
    except argon2.exceptions.InvalidHashError:
        raise ValueError("it must be a hash that `dialwatch password` has printed, and not the password") from None
    return SecretStr(text)


def _session_secret(given: SecretStr) -> SecretStr:
    text = given.get_secret_value().strip()
    if len(text) < LEAST_SECRET_CHARS:
        raise ValueError(f"it must have {LEAST_SECRET_CHARS} characters or more, as from `openssl rand -base64 32`")
    return SecretStr(text)


def _token(token: SecretStr) -> SecretStr:
    """A secret that was read from a file often ends in a newline."""
    text = token.get_secret_value().strip()
    if not re.fullmatch(r"[!-~]{1,1000}", text):
        raise ValueError("it must be up to 1,000 ASCII characters, with no spaces, and not empty")
    return SecretStr(text)


def _by_lower_case(users: dict[str, Any]) -> dict[str, Any]:
    if len({name.lower() for name in users}) < len(users):
        raise ValueError("two names differ only in their case")
    return {name.lower(): user for name, user in users.items()}


Name = Annotated[str, Field(min_length=1, max_length=MOST_NAME_CHARS)]
Token = Annotated[SecretStr, AfterValidator(_token)]


class UserSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    role: Role
    password_hash: Annotated[SecretStr, AfterValidator(_password_hash)] | None = None  # absent for a proxy's user


class TokenSettings(BaseModel):
    """A program that calls the API."""

    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True, coerce_numbers_to_str=True)

    role: Role
    token: Token


class ProxySettings(BaseModel):
    """A proxy that has signed people in, and names them in a header."""

    model_config = ConfigDict(extra="forbid")

    addresses: list[IPvAnyNetwork] = Field(min_length=1)  # from any other, the header means nothing
    header: str = Field(default="X-Forwarded-User", pattern=r"^[A-Za-z0-9-]{1,100}$")
    role: Role | None = None  # of a name that is not among the users. With none, such a name is refused


class PageSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    users: Annotated[dict[Name, UserSettings], AfterValidator(_by_lower_case)] = {}
    tokens: Annotated[dict[Name, TokenSettings], AfterValidator(_by_lower_case)] = {}
    proxy: ProxySettings | None = None
    session_secret: Annotated[SecretStr, AfterValidator(_session_secret)] | None = None
    https: bool = False  # the page is reached through TLS, so its cookie is never sent without
    quiet_feed: Span = "15m"

    @property
    def has_page(self) -> bool:
        return bool(self.users or self.proxy)
