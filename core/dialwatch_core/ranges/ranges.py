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

import numpy as np

from dialwatch_core.calls import DAY, HOUR, MINUTE, SECOND
from dialwatch_core.intruders.pricing import CHEAP, HIGH_COST_AT_HOME
from dialwatch_core.jit import inline, no_alloc
from dialwatch_core.numbers.prefixes import range_in
from dialwatch_core.ranges.counters import (
    CALLS,
    COST,
    OF_DESTINATION,
    OF_LINE_IN_RANGE,
    OF_RANGE,
    Book,
    at,
    before,
    cell,
    fill_past,
    find,
    has,
    is_due,
    link,
    subject_of,
    total,
)
from dialwatch_core.ranges.sightings import RANGE, destination_in, lengths_of
from dialwatch_core.ranges.subjects import (
    NOBODY,
    UNMARKED,
    Counted,
    Finding,
    Rules,
    Subject,
    added_cost,
    between,
    cost_of,
    different,
    span_ends,
)
from dialwatch_core.windows.store import NONE

RING_MS = 2 * DAY
RING_CUSTOMERS = 3
RING_SPEND = 4.0  # in relative units
RING_CHANCE = 0.01  # of such a crowd in any of the destination's ranges
HOME_RING_CUSTOMERS = 5
HOME_RING_CALL_MS = 4 * MINUTE  # votes, donations and enquiries are shorter
MOST_COMPANY = 300  # calls of a day, among which a newcomer's company is counted

SHORT_CALL_MS = 10 * SECOND
WANGIRI_LINES = 8
CHEAP_WANGIRI_LINES = 40  # where calling back costs little
RINGS_FOR_EACH_TALK = 6
WANGIRI_TIMES_USUAL = 4

# The places in the sums of a day, a range's or a destination's. A range's CALLS are those that could make a ring.
NEWCOMERS = 3  # lines that began to call a range
COMPANY = 4  # of a destination: for each newcomer, those that its range already had
RUNG = 5  # short calls from there


@dataclass(slots=True)
class Range(Subject):
    KIND: ClassVar[int] = OF_RANGE

    verdicts: dict[str, int] = field(default_factory=dict)  # that make it suspect, and until when
    signs_until_ms: int = 0  # until when its own signs make it suspect

    @property
    def is_marked(self) -> bool:
        return bool(self.spells or self.normal_until_ms or self.verdicts or self.signs_until_ms)

    @property
    def suspect_until_ms(self) -> int:
        return max([self.signs_until_ms, *self.verdicts.values()])

    def trim(self, now_ms: int) -> None:
        Subject.trim(self, now_ms)
        self.verdicts = {name: until_ms for name, until_ms in self.verdicts.items() if until_ms > now_ms}
        if self.signs_until_ms <= now_ms:
            self.signs_until_ms = 0


@no_alloc
def count_for_range(book: Book, rules: Rules, serial: int, mark: int) -> bool:
    """Returns whether Python is to look. A newcomer's later calls count too, for their cost, as does calling back."""
    call = at(book.log, serial)
    end_ms = call["end_ms"]
    day = end_ms // DAY
    length_ms = end_ms - call["start_ms"]
    subject = subject_of(OF_RANGE, NOBODY, range_in(call["number"]))
    member = subject_of(OF_LINE_IN_RANGE, call["key"], range_in(call["number"]))
    found = find(book.narrow, member, 0)
    has_called = found != NONE and abs(at(book.narrow, found)["sums"][0] - end_ms) < RING_MS
    was_rung = found != NONE and abs(at(book.narrow, found)["sums"][1] - end_ms) < RING_MS
    if not (call["incoming"] or call["new_number"] or has_called or was_rung):
        return False
    cell(book.narrow, OF_LINE_IN_RANGE, member, 0, day, call["key"])["sums"][1 if call["incoming"] else 0] = end_ms
    daily = cell(book.narrow, OF_RANGE, subject, day, day, NOBODY)
    if not call["incoming"] and not has_called and call["new_number"]:
        daily["sums"][NEWCOMERS] += 1
        _note_arrival(book, rules, call, subject, mark)
    call["is_arrival"] = not call["incoming"] and not has_called
    link(book, daily, serial, OF_RANGE, RANGE)
    if call["incoming"]:
        if length_ms > SHORT_CALL_MS:
            return False
        daily["sums"][RUNG] += 1
        least = WANGIRI_LINES if call["rate"] >= CHEAP else CHEAP_WANGIRI_LINES
        return total(book.narrow, subject, day - 1, day + 1, RUNG) >= least and is_due(daily, 0, end_ms // HOUR)
    daily["sums"][COST] += added_cost(call)
    daily["sums"][CALLS] += call["new_number"] and (call["abroad"] or length_ms >= HOME_RING_CALL_MS)
    if total(book.narrow, subject, day - 2, day + 2, CALLS) < (
        RING_CUSTOMERS if call["abroad"] else HOME_RING_CUSTOMERS
    ):
        return False
    has_cost = total(book.narrow, subject, day - 2, day + 2, COST) >= 0.999 * RING_SPEND * rules.scale
    return has_cost and is_due(daily, 1, end_ms // HOUR) and _may_have_three_lines(book, subject, day, call["key"])


@inline
def _may_have_three_lines(book: Book, subject: int, day: int, key: np.uint64) -> bool:
    """As a ring must. One line's raid on a range has all else that a ring has."""
    second = key
    for other_day in range(day - 2, day + 3):
        found = find(book.narrow, subject, other_day)
        serial = NONE if found == NONE else at(book.narrow, found)["last"]
        for _ in range(MOST_COMPANY):
            if not has(book.log, serial):
                break
            other = at(book.log, serial)["key"]
            if other != key and second not in (key, other):
                return True
            second = second if other == key else other
            serial = before(book, serial, OF_RANGE)
        if has(book.log, serial):
            return True
    return False


@inline
def _note_arrival(book: Book, rules: Rules, call: np.void, subject: int, mark: int) -> None:
    """A range that is under attack, or always busy, says nothing of how often newcomers meet in the others."""
    day = call["end_ms"] // DAY
    destination = subject_of(OF_DESTINATION, NOBODY, destination_in(call["number"]))
    crowding = cell(book.days, OF_DESTINATION, destination, day, day, NOBODY)
    crowding["sums"][NEWCOMERS] += 1
    if mark != UNMARKED:
        return
    company = 0
    for other_day in range(day - 2, day + 3):
        found = find(book.narrow, subject, other_day)
        serial = NONE if found == NONE else at(book.narrow, found)["last"]
        for _ in range(MOST_COMPANY):
            if not has(book.log, serial):
                break
            company += (
                at(book.log, serial)["is_arrival"] and abs(at(book.log, serial)["end_ms"] - call["end_ms"]) < RING_MS
            )
            serial = before(book, serial, OF_RANGE)
    if company:
        days = fill_past(book.narrow, subject, rules.began_ms // DAY, day, day - 1, book.past)
        crowding["sums"][COMPANY] += company * (daily_mean(book.past, days, NEWCOMERS) * RING_MS / DAY < 1)


@no_alloc
def daily_mean(past: np.ndarray, days: int, which: int) -> float:
    """The first two are forgiven, since they may be the slow start of the same fraud."""
    count = -2.0
    for day in range(days):
        count += past[day, which]
    return max(count, 0.0) / max(days, 1)


def sign_on_range(evidence: Counted, call: np.void, scale: float) -> Finding | None:
    if call["incoming"]:
        return _wangiri(evidence, call)
    end_ms = int(call["end_ms"])
    nearby = evidence.calls_for_a_sign(end_ms, RING_MS)
    for until_ms in span_ends(nearby, end_ms, RING_MS):
        calls = between(nearby, until_ms - RING_MS, until_ms)
        calls = calls.compress(~calls["incoming"])
        if cost_of(calls) >= RING_SPEND * scale and _is_ring(evidence, calls):
            return Finding("ring", until_ms, calls)
    return None


def _wangiri(evidence: Counted, call: np.void) -> Finding | None:
    end_ms = int(call["end_ms"])
    least = WANGIRI_LINES if call["rate"] >= CHEAP else CHEAP_WANGIRI_LINES
    past = evidence.past(end_ms)
    usual = daily_mean(past, len(past), RUNG)
    nearby = evidence.calls_for_a_sign(end_ms, DAY)
    for until_ms in span_ends(nearby, end_ms, DAY):
        calls = between(nearby, until_ms - DAY, until_ms)
        is_talk = calls["incoming"] & (lengths_of(calls) > SHORT_CALL_MS)
        lines = different(calls["key"][calls["incoming"] & ~is_talk])
        if lines >= max(least, RINGS_FOR_EACH_TALK * is_talk.sum(), WANGIRI_TIMES_USUAL * usual):
            return Finding("wangiri", until_ms, calls.compress(~is_talk))
    return None


def _is_ring(evidence: Counted, calls: np.ndarray) -> bool:
    at_ms = int(calls["end_ms"][-1])
    destination = subject_of(OF_DESTINATION, NOBODY, destination_in(int(calls["number"][-1])))
    least = RING_CUSTOMERS
    if not calls["abroad"][-1]:
        calls = calls.compress(lengths_of(calls) >= HOME_RING_CALL_MS)
        least = HOME_RING_CUSTOMERS
    if different(calls["number"]) == 1:
        if not calls["abroad"][-1] and calls["rate"][-1] < HIGH_COST_AT_HOME:  # a help desk, with its queue
            return False
        least += 1  # relatives all ring the one who is away
    lines = different(calls["key"])
    if lines < least:
        return False

    days = (evidence.counters.book.days, destination, (at_ms - RING_MS) // DAY, at_ms // DAY)
    arrivals = max(total(*days, NEWCOMERS), 1)
    company = max(total(*days, COMPANY) - lines * (lines - 1) / 2, 0)
    past = evidence.past(at_ms)
    # A crowd that gathers from nothing has met half its company on arrival. The 100 steadies small counts.
    expected = max(2 * company / (arrivals + 100), daily_mean(past, len(past), NEWCOMERS) * RING_MS / DAY, 0.01)
    return arrivals * poisson_tail(lines - 1, expected) <= RING_CHANCE and _customers(calls) >= least


def _customers(calls: np.ndarray) -> float:
    """How many independent callers there are.

    A line that knows the country counts half. A colleague of an earlier caller counts a third, and nothing if it
    calls the same number, as at a meeting. One that is calling back does not count.
    """
    firsts = calls.take(np.sort(np.unique(calls["key"], return_index=True)[1]))
    firsts = firsts.compress(firsts["new_number"])
    weights = np.where(firsts["new_destination"] | ~firsts["abroad"], 1.0, 0.5)
    accounts = firsts["customer"]
    shares = np.zeros(len(firsts))
    shares[np.unique(accounts ^ firsts["number"].astype(np.uint64), return_index=True)[1]] = 1 / 3
    shares[np.unique(accounts, return_index=True)[1]] = 1
    return round(float(weights @ np.where(accounts, shares, 1)), 6)


def poisson_tail(count: int, mean: float) -> float:
    """An upper bound on the chance of `count` or more: the first term, and a geometric series for the rest."""
    if count <= mean:
        return 1.0
    first = math.exp(count * math.log(mean) - mean - math.lgamma(count + 1))
    return min(first / (1 - mean / (count + 1)), 1.0)
