"""What ranges, destinations and accounts have in common: incidents, and a past that is counted by the day."""

from __future__ import annotations

import zlib
from bisect import bisect_right, insort
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import ClassVar, NamedTuple

from dialwatch_core.attacks.attack import Hours
from dialwatch_core.calls import DAY
from dialwatch_core.incidents.incident import QUIET_MS, Incident
from dialwatch_core.ranges.sightings import Sighting

PAST_DAYS = 28
MOST_CALLS = 300  # that one subject keeps
MOST_INCIDENTS = 20  # likewise
MOST_PERIODS = 10_000  # in one of its counts, even if no clock moves to trim them
BUSY_ONE_IN = 16  # a subject with that many calls in a day is tested on only some of them
MOST_SPANS = 6  # that are tested for a sighting that comes late

Daily = dict[int, float]  # by the day since the epoch

_end_of = attrgetter("end_ms")


class Finding(NamedTuple):
    """A sign of fraud, and the calls that show it."""

    cause: str
    at_ms: int  # the end of the last of them
    calls: list[Sighting]
    usual: float = 0.0  # what the sign was measured against: the subject's past, or a ceiling
    observed: float = 0.0

    @property
    def at_risk(self) -> float:
        """A busy subject does not keep every call, but it has their total."""
        return cost_of(self.calls) if self.cause == "parallel" else max(cost_of(self.calls), self.observed)


@dataclass(slots=True)
class Spell:
    """An incident, with what the watch notes of it. It is kept once closed, or a late sighting would open it again."""

    incident: Incident
    since_ms: int  # the end of the first call behind it
    first_ms: int  # its first sign
    hours: Hours = field(default_factory=dict)  # what it has cost
    key: int = 0  # of an account's worst line, as is the partition
    partition: int = 0
    # These are dropped when it closes.
    destinations: list[str] = field(default_factory=list)  # of an attack on an account
    lines: dict[int, list[int]] = field(default_factory=dict)  # by key: the ranges that each has been told of

    @property
    def spent(self) -> float:
        return sum(self.hours.values())


@dataclass(slots=True)
class Subject:
    KEPT_MS: ClassVar[int] = 3 * DAY  # how long its calls are kept: a span of a day, and room for late calls

    name: str
    last_ms: int = 0  # of the latest sighting or verdict
    calls: list[Sighting] = field(default_factory=list)  # the latest that could be evidence, by their ends
    spells: list[Spell] = field(default_factory=list)
    normal_until_ms: int = 0  # an analyst has called it honest
    opened: int = 0  # incidents so far
    attacked_days: list[int] = field(default_factory=list)  # which are no part of what is usual

    @property
    def is_marked(self) -> bool:
        """Whether it holds something that must outlast a flood of other subjects."""
        return bool(self.spells or self.normal_until_ms)

    def keep(self, call: Sighting) -> None:
        if call.ident:
            self.calls = [other for other in self.calls if other.ident != call.ident or other.key != call.key]
        insort(self.calls, call, key=_end_of)
        if len(self.calls) > MOST_CALLS:
            # Drop from the far end, or a partition that is behind the others could never add up to a sign.
            is_behind = call.end_ms - self.calls[0].end_ms < self.calls[-1].end_ms - call.end_ms - DAY
            del self.calls[-1 if is_behind else 0]

    def calls_between(self, after_ms: int, until_ms: int) -> list[Sighting]:
        first = bisect_right(self.calls, after_ms, key=_end_of)
        return self.calls[first : bisect_right(self.calls, until_ms, key=_end_of)]

    def span_ends(self, call: Sighting, span_ms: int) -> list[int]:
        """The ends of the spans to test for a new call: its own, and those of later calls that came before it."""
        is_busy = len(self.calls) >= MOST_CALLS and self.calls[0].end_ms > self.calls[-1].end_ms - DAY
        if is_busy and zlib.crc32(b"%d" % (call.key ^ call.end_ms)) % BUSY_ONE_IN:
            return []
        if not self.calls or self.calls[-1].end_ms <= call.end_ms:
            return [call.end_ms]
        later = self.calls_between(call.end_ms, call.end_ms + span_ms - 1)
        if len(later) >= MOST_SPANS:
            later = [*later[: MOST_SPANS - 2], later[-1]]
        return [call.end_ms, *map(_end_of, later)]

    def may_lack_calls(self, finding: Finding) -> bool:
        """Whether there may have been more behind a sign than it has kept."""
        return len(self.calls) >= MOST_CALLS and self.calls[0].end_ms > finding.at_ms - self.KEPT_MS

    def past_days(self, at_ms: int, began_ms: int) -> list[int]:
        """The days that were watched, up to the day before yesterday, since an attack may have begun yesterday."""
        today = at_ms // DAY
        days = range(max(began_ms // DAY, today - PAST_DAYS), today - 1)
        return [day for day in days if day not in self.attacked_days] or list(days)

    def spell_at(self, at_ms: int) -> Spell | None:
        for spell in reversed(self.spells):
            if spell.first_ms - QUIET_MS <= at_ms <= spell.incident.alarmed_ms + QUIET_MS:
                return spell
        return None

    def remember(self, spell: Spell) -> None:
        self.opened += 1
        self.spells.append(spell)
        if len(self.spells) > MOST_INCIDENTS and (closed := [one for one in self.spells if not one.incident.is_open]):
            self.spells.remove(closed[0])

    def trim(self, now_ms: int) -> None:
        """Drop what no sign can need, once every partition has come to `now_ms`."""
        needed_ms = min([now_ms - self.KEPT_MS, *(one.since_ms - 1 for one in self.spells if one.incident.is_open)])
        del self.calls[: bisect_right(self.calls, needed_ms, key=_end_of)]
        self.spells = [one for one in self.spells if one.incident.is_open or one.incident.alarmed_ms > now_ms - 7 * DAY]
        self.attacked_days = [day for day in self.attacked_days if day >= now_ms // DAY - PAST_DAYS]
        if self.normal_until_ms <= now_ms:
            self.normal_until_ms = 0


def add_to(counts: dict[int, float], period: int, amount: float) -> None:
    counts[period] = counts.get(period, 0.0) + amount
    if len(counts) > MOST_PERIODS:
        del counts[min(counts)]


def sum_of(counts: dict[int, float], last: int, periods: int) -> float:
    """Over that many periods, up to the last."""
    if len(counts) < periods:
        return sum(amount for period, amount in counts.items() if last - periods < period <= last)
    return sum(counts.get(period, 0.0) for period in range(last - periods + 1, last + 1))


def drop_before(first: int, *all_counts: dict[int, float]) -> None:
    for counts in all_counts:
        for period in [period for period in counts if period < first]:
            del counts[period]


def busy_day(daily: Daily, days: list[int]) -> float:
    """What nine in ten of the days stayed within, so that one earlier attack does not raise it."""
    amounts = sorted((amount for day, amount in daily.items() if day in days), reverse=True)
    skipped = len(days) // 10
    return amounts[skipped] if skipped < len(amounts) else 0.0


def cost_of(calls: Iterable[Sighting]) -> float:
    return sum(call.cost for call in calls)


def spend_by_line(calls: Sequence[Sighting]) -> dict[str, float]:
    """The highest first, and then by name."""
    spend: dict[str, float] = {}
    for call in calls:
        spend[call.line] = spend.get(call.line, 0.0) + call.cost
    return dict(sorted(spend.items(), key=lambda item: (-item[1], item[0])))
