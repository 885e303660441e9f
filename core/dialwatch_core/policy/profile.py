"""What one kind of customer may do, and what happens when it does more."""

from __future__ import annotations

import re
from dataclasses import dataclass, fields
from functools import lru_cache
from typing import Any, Literal

import numpy as np

WEEK_MINUTES = 7 * 1440
ANY_PREMIUM = "premium"  # among the barred destinations: every premium-rate number, at home too
MOST_CALLS_A_MINUTE = 10_000

AMOUNTS = ("line_hour", "line_day", "account_hour", "account_day", "risk_threshold")
COUNTS = ("line_parallel", "account_parallel", "calls_a_minute")

_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_TIME = r"(\d{1,2})(?:[:.h](\d\d))?"
_HOURS = re.compile(rf"([a-z][a-z, -]*?)?\s*(?:{_TIME}\s*-\s*{_TIME})?")


@dataclass(frozen=True, slots=True)
class Profile:
    """A limit that is None is the settings' own, and one of 0 is off. `records.policies` checks and spells the rest."""

    destinations: tuple[str, ...] | None = None  # ISO 3166 codes and E.164 prefixes; None allows all
    barred: tuple[str, ...] = ()  # likewise, or ANY_PREMIUM
    hours: tuple[str, ...] | None = None  # in which it may call abroad, such as "Mon-Fri 08:00-18:00"
    timezone: str | None = None  # of the hours, if not the operator's
    calls_a_minute: int | None = None
    line_hour: float | None = None
    line_day: float | None = None
    line_parallel: int | None = None
    account_hour: float | None = None
    account_day: float | None = None
    account_parallel: int | None = None
    risk_threshold: float | None = None
    action: Literal["alert", "block"] = "alert"
    receiver: str | None = None  # the name of one of the `notify` setting's

    @property
    def blocks(self) -> bool:
        return self.action == "block"

    @property
    def restricts_calls(self) -> bool:
        """Whether any single call can be outside it."""
        return self.destinations is not None or bool(self.barred) or self.hours is not None

    def as_table(self) -> dict[str, Any]:
        """What it sets, as a policy file has it."""
        given = {name: value for name, default in DEFAULTS.items() if (value := getattr(self, name)) != default}
        return {name: list(value) if isinstance(value, tuple) else value for name, value in given.items()}


DEFAULTS = {field.name: field.default for field in fields(Profile)}


@lru_cache(4096)
def week_edges(hours: tuple[str, ...]) -> tuple[int, ...]:
    """The minutes since Monday began at which the hours begin and end, in turn."""
    is_open = np.zeros(WEEK_MINUTES, bool)
    with_no_days = [text for text in hours if text.lstrip()[:1].isdigit()]
    with_no_times = [text for text in hours if not re.search(r"\d", text)]
    for text in hours:
        days, first, stop = _read_hours(text)
        for day in days:
            is_open[np.arange(day * 1440 + first, day * 1440 + stop) % WEEK_MINUTES] = True
    if with_no_days and with_no_times:
        days_text, times_text = with_no_times[0], with_no_days[0]
        raise ValueError(
            f'each of these adds to the others, so "{days_text}" is whole days. '
            f'Write "{days_text} {times_text}", or "Mon-Sun {times_text}" if that is meant'
        )
    return tuple(np.flatnonzero(np.diff(is_open, prepend=False, append=False)).tolist())


def _read_hours(text: str) -> tuple[list[int], int, int]:
    """The days, and the minutes of each. Hours that pass midnight belong to the day on which they begin."""
    wrong = ValueError(f'cannot read {text[:60]!r} as hours: write them as "Mon-Fri 08:00-18:00" or "22:00-06:00"')
    match = _HOURS.fullmatch(text.strip().lower().replace("\N{EN DASH}", "-")) if len(text) <= 100 else None
    if not match or not match[0]:
        raise wrong
    days: list[int] = []
    for part in (match[1] or "mon-sun").split(","):
        names = [name.strip() for name in part.split("-")]
        ends = [day for name in names for day in range(7) if len(name) >= 2 and _DAYS[day].startswith(name)]
        if len(ends) != len(names) or len(ends) > 2:
            raise wrong
        days += [(ends[0] + step) % 7 for step in range((ends[-1] - ends[0]) % 7 + 1)]
    if match[2] is None:
        return days, 0, 1440
    first_hour, first_minute, last_hour, last_minute = (int(part or 0) for part in match.groups()[1:])
    first, stop = first_hour * 60 + first_minute, last_hour * 60 + last_minute
    if max(first_minute, last_minute) > 59 or first >= 1440 or stop > 1440:
        raise wrong
    if first == stop:
        raise ValueError(f"the hours {text!r} end when they begin: a whole day is 00:00-24:00")
    if stop < first < 13 * 60 and len(match[4]) == 1 and last_hour:
        raise ValueError(f"the hours {text!r} would run through the night: use the 24-hour clock, as in 09:00-17:00")
    return days, first, stop if stop > first else stop + 1440
