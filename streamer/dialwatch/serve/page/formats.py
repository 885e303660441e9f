"""How the page spells times and amounts."""

from __future__ import annotations

from datetime import datetime
from zoneinfo import ZoneInfo

from dialwatch.records.times import now_ms
from dialwatch_core.calls import DAY, SECOND


class Clock:
    """In the operator's zone."""

    def __init__(self, zone: ZoneInfo) -> None:
        self.zone = zone

    def local(self, at_ms: int) -> datetime:
        return datetime.fromtimestamp(at_ms / SECOND, self.zone)

    def day(self, at_ms: int) -> str:
        """With the year, unless it is within half of one from now."""
        local = self.local(at_ms)
        return f"{local.day} {local:%b}" + (f" {local.year}" if abs(at_ms - now_ms()) > 180 * DAY else "")

    def minute(self, at_ms: int) -> str:
        return f"{self.day(at_ms)} {self.local(at_ms):%H:%M}"

    def second(self, at_ms: int) -> str:
        return f"{self.day(at_ms)} {self.local(at_ms):%H:%M:%S}"


def money(amount: float) -> str:
    return f"{amount:,.2f}"


def whole(number: float) -> str:
    return f"{number:,.0f}"


def talk(seconds: float) -> str:
    """Such as 4:07 or 1:02:30."""
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes}:{seconds:02}" if minutes < 60 else f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
