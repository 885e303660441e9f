"""Settings of automatic blocking, of notifications, and of `dialwatch serve`."""

from __future__ import annotations

import re
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, SecretStr, model_validator

from dialwatch.settings import spans
from dialwatch.settings.page import PageSettings, Token
from dialwatch.settings.values import Items, Span

LONGEST_BLOCK_DAYS = 3650


def block_length(text: str) -> str:
    if not 1 <= spans.seconds(text) <= LONGEST_BLOCK_DAYS * 86400:
        raise ValueError(f"it must be from 1s to {LONGEST_BLOCK_DAYS}d")
    return text


def _numbers(numbers: list[str]) -> list[str]:
    for number in numbers:
        if not re.fullmatch(r"\+?[-. ()]*[0-9][-. ()0-9]{0,30}", number):
            raise ValueError(f"{number!r} is not a telephone number")
    return numbers


def _address(text: str) -> str:
    match = re.fullmatch(r"(?:[^\s:\[\]]+|\[[0-9A-Fa-f:.]+\]):(\d{1,5})", text)
    if not match or int(match[1]) > 65535:
        raise ValueError(f"it must be HOST:PORT, as in 127.0.0.1:9465, not {text!r}")
    return text


class ActionSettings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    block_over: float | None = Field(default=None, gt=0, le=1e15)
    block_account_over: float | None = Field(default=None, gt=0, le=1e15)
    report_only: bool = False
    block_for: Annotated[Span, AfterValidator(block_length)] = "24h"
    blocks_an_hour: int = Field(default=20, ge=1, le=10_000)
    never_block: Annotated[Items, AfterValidator(_numbers)] = []


class ServeSettings(PageSettings):
    address: Annotated[str, AfterValidator(_address)] = "127.0.0.1:9465"
    switch_token: Token | None = None

    @model_validator(mode="after")
    def _tokens_differ(self) -> ServeSettings:
        """Or a switch could read cases, and the history could name the wrong program."""
        holders = {self.switch_token: "switch_token"}
        for name, one in self.tokens.items():
            if name in self.users:
                raise ValueError(f"tokens.{name} has a user's name, so the history could not tell them apart")
            if (other := holders.setdefault(one.token, f"tokens.{name}")) != f"tokens.{name}":
                raise ValueError(f"{other} and tokens.{name} have the same token, and each needs its own")
        return self


def _signing_secret(secret: SecretStr) -> SecretStr:
    text = secret.get_secret_value().strip()
    if not re.fullmatch(r"(whsec_)?[A-Za-z0-9+/]{32,200}={0,2}", text) or len(text.removeprefix("whsec_")) % 4:
        raise ValueError("it must be whsec_ and then 24 bytes or more in base64, as from `openssl rand -base64 32`")
    return SecretStr(text)


class ReceiverSettings(BaseModel):
    """Somebody who is told of alerts. A URL often holds a password or a token, so it is a secret too."""

    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    url: SecretStr
    secret: Annotated[SecretStr, AfterValidator(_signing_secret)] | None = None
    over: float = Field(default=0, ge=0, le=1e15)
    decisions: bool | None = None
    customer: bool = False  # it is told only of the lines whose profile names it

    @property
    def hears_decisions(self) -> bool:
        """By default a program does, and people do not."""
        return self.secret is not None and not self.customer if self.decisions is None else self.decisions

    @model_validator(mode="after")
    def _decisions_stay_inside(self) -> ReceiverSettings:
        if self.customer and self.decisions:
            raise ValueError("a customer is never told of analysts' decisions, so leave `decisions` out")
        return self


class ActingSettings(BaseModel):
    actions: ActionSettings = ActionSettings()
    serve: ServeSettings = ServeSettings()
    notify: dict[Annotated[str, Field(pattern=r"^[a-z0-9_-]{1,40}$")], ReceiverSettings] = {}
