"""A range of neighbouring numbers, and its two signs.

A ring: several customers begin to call the range within two days. Chance does that too, where many lines call a
country with few numbers, as after a disaster. So the count must also be unlikely beside the destination's other
ranges and beside this range's own past.

Wangiri: the range rings many lines that do not know it, and next to none of those calls is a conversation.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import ClassVar

from dialwatch_core.calls import DAY, MINUTE, SECOND
from dialwatch_core.intruders.dear_calls import CHEAP
from dialwatch_core.ranges.sightings import Sighting
from dialwatch_core.ranges.subjects import (
    PAST_DAYS,
    Daily,
    Finding,
    Subject,
    add_to,
    cost_of,
    drop_before,
    sum_of,
)

RING_MS = 2 * DAY
RING_CUSTOMERS = 3
RING_SPEND = 4.0  # in relative units
RING_CHANCE = 0.01  # of such a crowd in any of the destination's ranges
HOME_RING_CUSTOMERS = 5
HOME_RING_CALL_MS = 4 * MINUTE  # votes, donations and enquiries are shorter

SHORT_CALL_MS = 10 * SECOND
WANGIRI_LINES = 8
CHEAP_WANGIRI_LINES = 40  # where calling back costs little
RINGS_FOR_EACH_TALK = 6
WANGIRI_TIMES_USUAL = 4


@dataclass(slots=True)
class Crowding:
    """How often a destination's newcomers meet in one range."""

    arrivals: Daily = field(default_factory=dict)
    company: Daily = field(default_factory=dict)  # for each arrival, the newcomers that its range already had


@dataclass(slots=True)
class Range(Subject):
    KEPT_MS: ClassVar[int] = 14 * DAY  # so that a verdict can name the lines that called it

    newcomers: Daily = field(default_factory=dict)  # lines that began to call it
    rung: Daily = field(default_factory=dict)  # short calls from it
    verdicts: dict[str, int] = field(default_factory=dict)  # that make it suspect, and until when
    signs_until_ms: int = 0  # until when its own signs make it suspect

    @property
    def is_marked(self) -> bool:
        return bool(self.spells or self.normal_until_ms or self.verdicts or self.signs_until_ms)

    @property
    def suspect_until_ms(self) -> int:
        return max([self.signs_until_ms, *self.verdicts.values()])

    def add_call(self, call: Sighting, crowding: Crowding, began_ms: int, scale: float) -> Finding | None:
        """An outgoing call. A newcomer's later calls count too, for their cost, and so does calling back."""
        nearby = self.calls_between(call.end_ms - RING_MS, call.end_ms + RING_MS)
        lines = {other.line for other in nearby if not other.incoming}
        if call.line not in lines and call.new_number:
            self._note_arrival(call, len(lines), crowding, began_ms)
            lines.add(call.line)
        elif call.line not in lines and not any(other.line == call.line for other in nearby):
            return None
        self.keep(call)
        if len(lines) < RING_CUSTOMERS:
            return None
        for end_ms in self.span_ends(call, RING_MS):
            calls = [other for other in self.calls_between(end_ms - RING_MS, end_ms) if not other.incoming]
            if cost_of(calls) >= RING_SPEND * scale and self._is_ring(calls, crowding, began_ms):
                return Finding("ring", end_ms, calls)
        return None

    def add_incoming(self, call: Sighting, began_ms: int) -> Finding | None:
        """The first call that a line has had from its number."""
        self.keep(call)
        if call.duration_ms > SHORT_CALL_MS:
            return None
        add_to(self.rung, call.end_ms // DAY, 1)
        least = WANGIRI_LINES if call.rate >= CHEAP else CHEAP_WANGIRI_LINES
        if len(self.calls) < least:
            return None
        usual = _daily_mean(self.rung, self.past_days(call.end_ms, began_ms))
        for end_ms in self.span_ends(call, DAY):
            calls = self.calls_between(end_ms - DAY, end_ms)
            rings = [other for other in calls if other.incoming and other.duration_ms <= SHORT_CALL_MS]
            talks = sum(other.incoming for other in calls) - len(rings)
            lines = len({ring.line for ring in rings})
            if lines >= max(least, RINGS_FOR_EACH_TALK * talks, WANGIRI_TIMES_USUAL * usual):
                return Finding("wangiri", end_ms, rings + [other for other in calls if not other.incoming])
        return None

    def _note_arrival(self, call: Sighting, company: int, crowding: Crowding, began_ms: int) -> None:
        day = call.end_ms // DAY
        add_to(self.newcomers, day, 1)
        add_to(crowding.arrivals, day, 1)
        # A range that is under attack, or always busy, says nothing of the others.
        if company and not self.spells and self._usual_newcomers(call.end_ms, began_ms) < 1:
            add_to(crowding.company, day, company)

    def _usual_newcomers(self, at_ms: int, began_ms: int) -> float:
        return _daily_mean(self.newcomers, self.past_days(at_ms, began_ms)) * RING_MS / DAY

    def _is_ring(self, calls: list[Sighting], crowding: Crowding, began_ms: int) -> bool:
        at_ms = calls[-1].end_ms
        least = RING_CUSTOMERS
        if not calls[-1].abroad:
            calls = [call for call in calls if call.duration_ms >= HOME_RING_CALL_MS]
            least = HOME_RING_CUSTOMERS
        if len({call.number for call in calls}) == 1:
            least += 1  # relatives all ring the one who is away
        if _customers(calls) < least:
            return False

        lines = len({call.line for call in calls})
        days = RING_MS // DAY + 1
        arrivals = max(sum_of(crowding.arrivals, at_ms // DAY, days), 1)
        company = max(sum_of(crowding.company, at_ms // DAY, days) - lines * (lines - 1) / 2, 0)
        # A crowd that gathers from nothing has met half its company on arrival. The 100 steadies small counts.
        expected = max(2 * company / (arrivals + 100), self._usual_newcomers(at_ms, began_ms), 0.01)
        return arrivals * poisson_tail(lines - 1, expected) <= RING_CHANCE

    def trim(self, now_ms: int) -> None:
        Subject.trim(self, now_ms)
        drop_before(now_ms // DAY - PAST_DAYS, self.newcomers, self.rung)
        self.verdicts = {name: until_ms for name, until_ms in self.verdicts.items() if until_ms > now_ms}
        if self.signs_until_ms <= now_ms:
            self.signs_until_ms = 0


def _customers(calls: list[Sighting]) -> float:
    """How many independent callers there are.

    A line that knows the country counts half. A colleague of an earlier caller counts a third, and nothing if it
    calls the same number, as at a meeting.
    """
    total = 0.0
    lines = set()
    numbers_by_account: dict[str, set[str]] = {}
    for call in calls:
        if call.line in lines:
            continue
        lines.add(call.line)
        if not call.new_number:  # it is calling back
            continue
        weight = 1.0 if call.new_destination or not call.abroad else 0.5
        if call.account:
            numbers = numbers_by_account.setdefault(call.account, set())
            if numbers:
                weight *= 0.0 if call.number in numbers else 1 / 3
            numbers.add(call.number)
        total += weight
    return round(total, 6)


def _daily_mean(daily: Daily, days: list[int]) -> float:
    """The first two are forgiven, since they may be the slow start of the same fraud."""
    total = sum(count for day, count in daily.items() if day in days)
    return max(total - 2, 0) / max(len(days), 1)


def poisson_tail(count: int, mean: float) -> float:
    """An upper bound on the chance of `count` or more: the first term, and a geometric series for the rest."""
    if count <= mean:
        return 1.0
    first = math.exp(count * math.log(mean) - mean - math.lgamma(count + 1))
    return min(first / (1 - mean / (count + 1)), 1.0)
