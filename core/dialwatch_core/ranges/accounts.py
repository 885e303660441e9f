"""An account, and its signs.

A ceiling: its lines together spend more than the operator allows, or have too many dear calls up at once.

An attack: several of its lines call dear destinations that are new to them, for far more than such calls cost the
account on a busy day. Colleagues who join one conference count as one line.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from dialwatch_core.calls import DAY, HOUR, MINUTE
from dialwatch_core.intruders.dear_calls import CHEAP
from dialwatch_core.numbers.prefixes import destination_of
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

SLOT_MS = 5 * MINUTE  # the step of the spans that ceilings apply to
ONE_LINES_SHARE = 0.9  # of the spend, above which it is the line's doing and not the account's
DEAR_RATE = 0.25  # in relative units a minute, for calls in parallel

ATTACK_MS = 12 * HOUR
ATTACK_LINES = 3
ATTACK_SPEND = 10.0  # in relative units
UNTRIED_ATTACK_LINES = 2  # where no line of the account has called the destination before
TIMES_USUAL = 3
FIRST_DAYS = 3  # in which every destination looks new
FIRST_DAYS_FACTOR = 2  # on the lines and the spend that are needed then
MEETING_MS = 15 * MINUTE  # within which its callers join


class AccountCeilings(NamedTuple):
    """Spend is in money. One that is turned off is infinite. What one line does alone is left to a line's ceiling."""

    hour: float
    day: float
    parallel: float
    line_hour: float = math.inf
    line_day: float = math.inf
    line_parallel: float = math.inf


@dataclass(slots=True)
class Account(Subject):
    spend_by_slot: dict[int, float] = field(default_factory=dict)
    spend: Daily = field(default_factory=dict)
    new_spend: Daily = field(default_factory=dict)  # on dear destinations that were new to the calling line
    first_calls: dict[str, int] = field(default_factory=dict)  # when it first called each dear destination

    def add_call(self, call: Sighting, ceilings: AccountCeilings, began_ms: int, scale: float) -> Finding | None:
        self.keep(call)
        add_to(self.spend_by_slot, call.end_ms // SLOT_MS, call.added_cost)
        add_to(self.spend, call.end_ms // DAY, call.added_cost)
        finding = None
        if call.rate >= CHEAP:
            destination = destination_of(call.number)
            self.first_calls[destination] = min(self.first_calls.get(destination, call.end_ms), call.end_ms)
            if call.new_destination:
                add_to(self.new_spend, call.end_ms // DAY, call.added_cost)
                finding = self._attack(call, began_ms, scale)
        return finding or self._overspend(call, ceilings) or self._parallel(call, ceilings)

    def _attack(self, call: Sighting, began_ms: int, scale: float) -> Finding | None:
        if sum_of(self.new_spend, call.end_ms // DAY + 1, 3) < ATTACK_SPEND * scale:
            return None
        usual = busy_day(self.new_spend, self.past_days(call.end_ms, began_ms))
        factor = FIRST_DAYS_FACTOR if call.end_ms < began_ms + FIRST_DAYS * DAY else 1
        least_spend = max(factor * ATTACK_SPEND * scale, TIMES_USUAL * usual)
        for end_ms in self.span_ends(call, ATTACK_MS):
            recent = self.calls_between(end_ms - ATTACK_MS, end_ms)
            calls = [other for other in recent if other.new_destination and other.rate >= CHEAP]
            if cost_of(calls) < least_spend:
                continue
            by_destination: dict[str, list[Sighting]] = {}
            for other in calls:
                by_destination.setdefault(destination_of(other.number), []).append(other)
            # Each of a large firm's lines may have a new country of its own. An attacker's lines share theirs.
            shared = [other for group in by_destination.values() if _callers(group) > 1 for other in group]
            untried = [other for other in shared if self.is_untried(other.number, end_ms)]
            for some, least_lines in ((shared, ATTACK_LINES), (untried, UNTRIED_ATTACK_LINES)):
                if cost_of(some) >= least_spend and _callers(some) >= factor * least_lines:
                    return Finding("attack", end_ms, some, usual)
        return None

    def is_untried(self, number: str, at_ms: int) -> bool:
        """Whether the account had not called the number's destination until the day before."""
        return self.first_calls.get(destination_of(number), at_ms) > at_ms - DAY

    def _overspend(self, call: Sighting, ceilings: AccountCeilings) -> Finding | None:
        nearby = sum_of(self.spend, call.end_ms // DAY + 1, 3)
        for cause, ceiling, line_ceiling, span_ms in (
            ("hour", ceilings.hour, ceilings.line_hour, HOUR),
            ("day", ceilings.day, ceilings.line_day, DAY),
        ):
            if nearby < ceiling:
                continue
            for end_ms in self.span_ends(call, span_ms):
                last = end_ms // SLOT_MS
                slots = span_ms // SLOT_MS
                spent = sum_of(self.spend_by_slot, last, slots)
                if spent < ceiling:
                    continue
                calls = self.calls_between((last - slots + 1) * SLOT_MS - 1, end_ms) or [call]
                worst = max(spend_by_line(calls).values())
                if line_ceiling > ceiling or worst < ONE_LINES_SHARE * cost_of(calls):
                    return Finding(cause, end_ms, calls, ceiling, spent)
        return None

    def _parallel(self, call: Sighting, ceilings: AccountCeilings) -> Finding | None:
        if call.rate < DEAR_RATE or len(self.calls) < ceilings.parallel or not self.span_ends(call, HOUR):
            return None
        overlapping = [
            other
            for other in self.calls_between(call.start_ms, call.end_ms + DAY)
            if other.rate >= DEAR_RATE and other.start_ms < min(call.end_ms, other.end_ms)
        ]
        if len(overlapping) < ceilings.parallel:
            return None
        calls = _most_at_once(overlapping)
        is_one_line = ceilings.line_parallel <= ceilings.parallel and len({other.line for other in calls}) == 1
        if len(calls) < ceilings.parallel or is_one_line:
            return None
        return Finding("parallel", max(call.end_ms, calls[-1].end_ms), calls, ceilings.parallel, len(calls))

    def discount(self, name: str) -> None:
        """Take back the recent calls of one of its lines, or of all if the name is the account's own."""
        kept = []
        for call in self.calls:
            if name in (call.line, self.name):
                add_to(self.spend_by_slot, call.end_ms // SLOT_MS, -call.cost)
            else:
                kept.append(call)
        self.calls = kept

    def trim(self, now_ms: int) -> None:
        Subject.trim(self, now_ms)
        drop_before((now_ms - self.KEPT_MS) // SLOT_MS, self.spend_by_slot)
        drop_before(now_ms // DAY - PAST_DAYS, self.spend, self.new_spend)


def _callers(calls: list[Sighting]) -> int:
    """The number of lines, where those that join one meeting count as one."""
    lines = set()
    meetings: dict[str, int] = {}  # when each number's last meeting began
    for call in sorted(calls, key=lambda call: call.start_ms):
        if call.start_ms > meetings.get(call.number, -MEETING_MS) + MEETING_MS:
            meetings[call.number] = call.start_ms
            lines.add(call.line)
    return len(lines)


def _most_at_once(calls: list[Sighting]) -> list[Sighting]:
    changes = sorted([(call.start_ms, 1) for call in calls] + [(call.end_ms, -1) for call in calls])
    up = 0
    most = 0
    busiest_ms = 0
    for at_ms, change in changes:
        up += change
        if up > most:
            most = up
            busiest_ms = at_ms
    return [call for call in calls if call.start_ms <= busiest_ms < call.end_ms]
