"""A trunk's outgoing calls by destination and day, in the measures by which wholesale routes are judged."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import numpy as np

from dialwatch_core.calls import DAY, NEVER_MS, SECOND

SHORT_MS = 6 * SECOND  # the longest short call, as carriers' contracts commonly define it
TRUNK_ATTEMPTS = 1000  # on one day, from which a line is shown as a trunk
ALL = "All destinations"

ATTEMPT = np.dtype(
    [
        ("start_ms", "i8"),
        ("duration_ms", "i8"),
        ("cost", "f8"),
        ("caller", "u8"),  # the caller id or a hash of it; 0 without one
        ("destination", "i4"),  # an index into the names
        ("invalid", "?"),  # whether the caller id is known to be no telephone number
    ],
    align=True,
)


@dataclass
class Measures:
    attempts: int
    answered: int
    talk_ms: int
    short: int  # of the answered
    with_id: int  # this and the next two count attempts, by their caller ids
    single_use: int  # no other attempt in the breakdown has that id. Among hashes it may be too few, never too many
    invalid: int
    cost: float

    @property
    def mean_seconds(self) -> float | None:
        """Of the answered calls."""
        return self.talk_ms / SECOND / self.answered if self.answered else None


@dataclass
class Route:
    name: str
    total: Measures
    days: list[Measures]


@dataclass
class Breakdown:
    days: list[str]  # local dates, oldest first. A call belongs to the day on which it started
    first_ms: int  # the start of the first attempt, and of the last
    last_ms: int
    routes: list[Route]  # ALL, and then each destination, the weightiest first

    @property
    def is_of_a_trunk(self) -> bool:
        return any(day.attempts >= TRUNK_ATTEMPTS for day in self.routes[0].days)


def breakdown_of(
    attempts: np.ndarray,
    names: Sequence[str],
    zone: ZoneInfo,
    most_days: int,
    most_routes: int,
    until_ms: int = NEVER_MS,
    leading: int | None = None,
) -> Breakdown | None:
    """Of rows of ATTEMPT, on the latest days that have any and begin by `until_ms`. None if there is no such day.

    A destination weighs as its share of the attempts or of the cost, whichever is greater, and the `leading` one
    comes first. Those beyond `most_routes` are summed as one.
    """
    dates, midnights_ms = _days_around(attempts["start_ms"], zone)
    day = np.searchsorted(midnights_ms, attempts["start_ms"], "right") - 1
    days = np.flatnonzero((np.bincount(day, minlength=len(dates)) > 0) & (midnights_ms <= until_ms))[-most_days:]
    if not len(days):
        return None
    is_shown = (days[0] <= day) & (day <= days[-1])
    attempts = attempts.compress(is_shown)
    cell = attempts["destination"] * len(days) + np.searchsorted(days, day[is_shown])

    duration_ms, callers = attempts["duration_ms"], attempts["caller"]
    _, which, uses = np.unique(callers, return_inverse=True, return_counts=True)
    answered, with_id = duration_ms > 0, callers != 0
    short, single_use = answered & (duration_ms <= SHORT_MS), with_id & (uses[which] == 1)
    columns = (None, answered, duration_ms, short, with_id, single_use, attempts["invalid"], attempts["cost"])
    sums = np.stack([np.bincount(cell, column, len(names) * len(days)) for column in columns], axis=-1)
    sums = sums.reshape(len(names), len(days), len(columns))

    counts, costs = sums[..., 0].sum(axis=1), sums[..., -1].sum(axis=1)
    weights = np.maximum(counts / counts.sum(), costs / (costs.sum() or 1))
    ranked = sorted(np.flatnonzero(counts).tolist(), key=lambda i: (i != leading, -weights[i], names[i]))
    named = ranked if len(ranked) == most_routes + 1 else ranked[:most_routes]
    routes = [_route(ALL, sums.sum(axis=0)), *(_route(names[i], sums[i]) for i in named)]
    if others := ranked[len(named) :]:
        routes.append(_route(f"{len(others):,} others", sums[others].sum(axis=0)))
    starts_ms = attempts["start_ms"]
    return Breakdown([dates[i].isoformat() for i in days], int(starts_ms.min()), int(starts_ms.max()), routes)


def _days_around(times_ms: np.ndarray, zone: ZoneInfo) -> tuple[list[date], np.ndarray]:
    """Local dates that hold all those times, and when each begins."""
    in_utc = np.unique(times_ms // DAY)
    numbers = np.unique([in_utc - 1, in_utc, in_utc + 1]).tolist()
    dates = [date(1970, 1, 1) + timedelta(number) for number in numbers]
    return dates, np.array([datetime.combine(day, time(), zone).timestamp() * SECOND for day in dates], np.int64)


def _route(name: str, by_day: np.ndarray) -> Route:
    total, *days = (
        Measures(*map(int, counts), cost)  # type: ignore[call-arg]
        for *counts, cost in [by_day.sum(axis=0).tolist(), *by_day.tolist()]
    )
    return Route(name, total, days)


def share(part: int, whole: int, at_least: bool = False) -> str:
    """Only none is 0%, and only all is 100%. A share that may be too low is rounded down."""
    if not whole:
        return ""
    if at_least or part in (0, whole):
        return f"{100 * part // whole}%"
    return "<1%" if 100 * part < whole else ">99%" if 100 * part > 99 * whole else f"{part / whole:.0%}"
