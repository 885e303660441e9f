"""A destination, as the whole network calls it. Its signs are for fraud that changes numbers too fast for a range.

A jump: many lines spend far more on numbers that are new to them than the network does on a busy day. That is how
fraud looks on a wholesale trunk with random callers. After a disaster the calls are short or do not get through,
whereas a fraud keeps them up, so short calls need a much larger jump.

Wangiri: far more lines than usual get a short call from there.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from dialwatch_core.calls import DAY, HOUR, MINUTE
from dialwatch_core.ranges.ranges import RINGS_FOR_EACH_TALK, SHORT_CALL_MS, Crowding
from dialwatch_core.ranges.sightings import Sighting
from dialwatch_core.ranges.subjects import (
    PAST_DAYS,
    Daily,
    Finding,
    Subject,
    add_to,
    busy_day,
    cost_of,
    drop_before,
    spend_by_line,
    sum_of,
)

TIMES_USUAL = 4
JUMP_SPEND = 60.0  # in relative units
JUMP_SPEND_ON_SHORT_CALLS = 600.0
LONG_CALL_MS = 7 * MINUTE  # on average, over attempts
JUMP_LINES = 6
WANGIRI_LINES = 30


@dataclass(slots=True)
class Destination(Subject):
    spend_by_hour: dict[int, float] = field(default_factory=dict)
    spend: Daily = field(default_factory=dict)
    rung: Daily = field(default_factory=dict)
    talks: Daily = field(default_factory=dict)
    usual_spend: Daily = field(default_factory=dict)
    usual_rung: Daily = field(default_factory=dict)
    crowding: Crowding = field(default_factory=Crowding)

    def add_to_past(self, call: Sighting) -> None:
        """Of every call, even one that is no evidence because its range has been dealt with."""
        day = call.end_ms // DAY
        if call.incoming:
            add_to(self.usual_rung, day, call.duration_ms <= SHORT_CALL_MS)
        else:
            add_to(self.usual_spend, day, call.added_cost)

    def add_call(self, call: Sighting, began_ms: int, scale: float) -> Finding | None:
        """An outgoing call to a number or a destination that is new to its line."""
        self.keep(call)
        if not call.added_cost:
            return None
        day = call.end_ms // DAY
        add_to(self.spend_by_hour, call.end_ms // HOUR, call.added_cost)
        add_to(self.spend, day, call.added_cost)
        nearby = sum_of(self.spend, day + 1, 3)
        if nearby < JUMP_SPEND * scale or not (days := self.past_days(call.end_ms, began_ms)):
            return None
        usual = busy_day(self.usual_spend, days)
        if nearby < TIMES_USUAL * usual:
            return None
        for end_ms in self.span_ends(call, DAY):
            spent = sum_of(self.spend_by_hour, end_ms // HOUR, 24)
            if spent < max(JUMP_SPEND * scale, TIMES_USUAL * usual):
                continue
            calls = [other for other in self.calls_between(end_ms - DAY, end_ms) if not other.incoming]
            if not calls:  # a busy destination has dropped them
                continue
            are_long = sum(other.duration_ms for other in calls) >= LONG_CALL_MS * len(calls)
            if (are_long or spent >= JUMP_SPEND_ON_SHORT_CALLS * scale) and _is_spread(calls):
                return Finding("destination", end_ms, calls, usual, spent)
        return None

    def add_incoming(self, call: Sighting, began_ms: int) -> Finding | None:
        day = call.end_ms // DAY
        if call.duration_ms > SHORT_CALL_MS:
            add_to(self.talks, day, 1)
            return None
        self.keep(call)
        add_to(self.rung, day, 1)
        rings = sum_of(self.rung, day, 2)
        if rings < WANGIRI_LINES or not (days := self.past_days(call.end_ms, began_ms)):
            return None
        if rings < max(
            2 * TIMES_USUAL * busy_day(self.usual_rung, days), RINGS_FOR_EACH_TALK * sum_of(self.talks, day, 2)
        ):
            return None
        for end_ms in self.span_ends(call, DAY):
            calls = [other for other in self.calls_between(end_ms - DAY, end_ms) if other.incoming]
            if len({other.line for other in calls}) >= WANGIRI_LINES:
                return Finding("wangiri", end_ms, calls)
        return None

    def trim(self, now_ms: int) -> None:
        Subject.trim(self, now_ms)
        drop_before((now_ms - self.KEPT_MS) // HOUR, self.spend_by_hour)
        drop_before(now_ms // DAY - PAST_DAYS, self.usual_spend, self.usual_rung)
        drop_before(now_ms // DAY - 3, self.spend, self.rung, self.talks)
        drop_before(now_ms // DAY - 3, self.crowding.arrivals, self.crowding.company)


def _is_spread(calls: list[Sighting]) -> bool:
    """What two lines do by themselves is left to their own alerts, and a meeting to its account's."""
    spend = list(spend_by_line(calls).values())
    is_meeting = len({(call.account or call.line, call.number) for call in calls if call.cost}) < JUMP_LINES
    return len(spend) >= JUMP_LINES and not is_meeting and sum(spend[:2]) <= cost_of(calls) / 2
