"""An account, and its signs.

A ceiling: its lines together spend more than the operator allows, or have too many high-cost calls up at once.

An attack: several of its lines call high-cost destinations that are new to them, for far more than such calls cost the
account on a busy day. Colleagues who join one conference count as one line.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from dialwatch_core.calls import DAY, HOUR, MINUTE
from dialwatch_core.intruders.pricing import CHEAP
from dialwatch_core.intruders.wholesale import RETAIL
from dialwatch_core.jit import inline, no_alloc
from dialwatch_core.ranges.counters import (
    CALLS,
    COST,
    OF_ACCOUNT,
    OF_ACCOUNT_THERE,
    Book,
    at,
    before,
    busy_day,
    cell,
    fill_past,
    find,
    has,
    is_due,
    link,
    rests,
    subject_of,
    total,
)
from dialwatch_core.ranges.destinations import BUSY_ONE_IN
from dialwatch_core.ranges.sightings import ACCOUNT, destination_in, destinations_of, ranges_of
from dialwatch_core.ranges.subjects import (
    KEPT_MS,
    Counted,
    Finding,
    Rules,
    Subject,
    added_cost,
    between,
    cost_of,
    span_ends,
    spend_by_line,
)
from dialwatch_core.windows.store import NONE
from dialwatch_core.windows.windows import subscriber_key

ONE_LINES_SHARE = 0.9  # of the spend, above which it is the line's doing and not the account's
HIGH_COST_RATE = 0.25  # in relative units a minute, for calls in parallel

ATTACK_MS = 12 * HOUR
ATTACK_LINES = 3
ATTACK_SPEND = 10.0  # in relative units
UNTRIED_ATTACK_LINES = 2  # where no line of the account has called the destination before
TIMES_USUAL = 3
FIRST_DAYS = 3  # in which every destination looks new
FIRST_DAYS_FACTOR = 2  # on the lines and the spend that are needed then
MEETING_MS = 15 * MINUTE  # within which its callers join
MOST_PASSED = 512  # calls of a day that had ended, past which a search for calls in parallel goes

# Further places in the sums of a day. Its CALLS are those from HIGH_COST_RATE on.
NEW_COST = 2  # on high-cost destinations that were new to the calling line
WHOLESALE = 3  # calls

# Its bounds, as flags.
ATTACKED = 4
OVERSPENT = 8
PARALLEL = 16
_ANY_HOUR = 2**31 - 1


class AccountCeilings(NamedTuple):
    """Spend is in money. One that is turned off is infinite. What one line does alone is left to a line's ceiling."""

    hour: float = math.inf
    day: float = math.inf
    parallel: float = math.inf
    line_hour: float = math.inf
    line_day: float = math.inf
    line_parallel: float = math.inf


@dataclass(slots=True)
class Account(Subject):
    KIND: ClassVar[int] = OF_ACCOUNT


@no_alloc
def count_for_account(book: Book, rules: Rules, serial: int, ceilings: np.ndarray) -> int:
    """Returns the bounds past which Python is to look. `ceilings` is the sighting's row of those in the rules."""
    call = at(book.log, serial)
    day = call["end_ms"] // DAY
    hour = call["end_ms"] // HOUR
    subject = subject_of(OF_ACCOUNT, call["customer"], 0)
    daily = cell(book.days, OF_ACCOUNT, subject, day, day, call["customer"])
    link(book, daily, serial, OF_ACCOUNT, ACCOUNT)
    daily["sums"][COST] += added_cost(call)
    daily["sums"][CALLS] += call["rate"] >= HIGH_COST_RATE
    daily["sums"][WHOLESALE] += call["sort"] != RETAIL
    cell(book.hours, OF_ACCOUNT, subject, hour, day, call["customer"])["sums"][COST] += added_cost(call)
    bounds = 0
    if call["rate"] >= CHEAP and call["sort"] == RETAIL:
        there = subject_of(OF_ACCOUNT_THERE, call["customer"], destination_in(call["number"]) if call["number"] else 0)
        known = cell(book.days, OF_ACCOUNT_THERE, there, 0, day, call["customer"])
        known["first_ms"] = min(known["first_ms"], call["end_ms"]) if known["first_ms"] else call["end_ms"]
        if call["new_destination"]:
            daily["sums"][NEW_COST] += added_cost(call)
            bounds |= ATTACKED * (_may_be_attacked(book, rules, subject, day) and is_due(daily, 0, hour))
    limits = ceilings[1 if has_wholesale(book, subject, day) else 0]
    if not rests(daily, hour) and total(book.days, subject, day - 1, day + 1, COST) >= 0.999 * min(
        limits[0], limits[1]
    ):
        bounds |= OVERSPENT
    if call["rate"] >= HIGH_COST_RATE and total(book.days, subject, day - 1, day + 1, CALLS) >= limits[2]:
        bounds |= PARALLEL * (_has_overlapping(book, subject, call, limits[2]) and is_due(daily, 1, hour))
    return bounds


@no_alloc
def has_wholesale(book: Book, subject: int, day: int) -> bool:
    """Its wholesale calls are counted only for ceilings that the operator has set, so then only those apply."""
    return total(book.days, subject, day - 1, day, WHOLESALE) > 0


@inline
def _may_be_attacked(book: Book, rules: Rules, subject: int, day: int) -> bool:
    spent = 1.001 * total(book.days, subject, day - 1, day + 1, NEW_COST)
    if spent < ATTACK_SPEND * rules.scale:
        return False
    days = fill_past(book.days, subject, rules.began_ms // DAY, day, day - 1, book.past)
    return spent >= TIMES_USUAL * busy_day(book.past, days, NEW_COST, BUSY_ONE_IN)


@inline
def _has_overlapping(book: Book, subject: int, call: np.void, least: float) -> bool:
    overlapping = 0
    for day in range(call["start_ms"] // DAY, call["end_ms"] // DAY + 2):
        found = find(book.days, subject, day)
        serial = NONE if found == NONE else at(book.days, found)["last"]
        passed = 0
        while has(book.log, serial) and passed < MOST_PASSED and overlapping < least:
            other = at(book.log, serial)
            is_up = other["end_ms"] > call["start_ms"] and other["start_ms"] < min(call["end_ms"], other["end_ms"])
            overlapping += is_up and other["rate"] >= HIGH_COST_RATE and other["to"] & ACCOUNT != 0
            passed += not is_up
            serial = before(book, serial, OF_ACCOUNT)
    return overlapping >= least


def sign_on_account(
    evidence: Counted, call: np.void, bounds: int, ceilings: AccountCeilings, scale: float
) -> Finding | None:
    end_ms = int(call["end_ms"])
    nearby = evidence.calls(min(end_ms - DAY, int(call["start_ms"])), end_ms + DAY)
    finding = _attack(evidence, nearby, end_ms, scale) if bounds & ATTACKED else None
    if not finding and bounds & OVERSPENT:
        finding = _overspend(evidence, nearby, end_ms, ceilings)
    if not finding and bounds & PARALLEL:
        finding = _parallel(nearby, call, ceilings)
    return finding


def _attack(evidence: Counted, nearby: np.ndarray, end_ms: int, scale: float) -> Finding | None:
    past = evidence.past(end_ms)
    usual = busy_day(past, len(past), NEW_COST, BUSY_ONE_IN)
    factor = FIRST_DAYS_FACTOR if end_ms < evidence.began_ms + FIRST_DAYS * DAY else 1
    least_spend = max(factor * ATTACK_SPEND * scale, TIMES_USUAL * usual)
    for until_ms in span_ends(nearby, end_ms, ATTACK_MS):
        calls = between(nearby, until_ms - ATTACK_MS, until_ms)
        calls = calls.compress(calls["new_destination"] & (calls["rate"] >= CHEAP) & (calls["sort"] == RETAIL))
        if cost_of(calls) < least_spend or (calls["key"] == calls["key"][0]).all():
            continue
        # Each of a large firm's lines may have a new country of its own. An attacker's lines share theirs.
        # At home, where all do, they share a range.
        where = np.where(calls["abroad"], destinations_of(calls), ranges_of(calls))
        shared = [one for one in set(where.tolist()) if _callers(calls.compress(where == one), 2) > 1]
        untried = [one for one in shared if is_untried(evidence, calls[0], destination_in(one), until_ms)]
        for places, least_lines in ((shared, factor * ATTACK_LINES), (untried, factor * UNTRIED_ATTACK_LINES)):
            some = calls.compress(np.isin(where, places))
            if cost_of(some) >= least_spend and _callers(some, least_lines) >= least_lines:
                return Finding("attack", until_ms, some, usual)
    return None


def is_untried(evidence: Counted, call: np.void, destination: int, at_ms: int) -> bool:
    """Whether the call's account had not called a destination until the day before."""
    known = evidence.counters.cell(evidence.days, subject_of(OF_ACCOUNT_THERE, call["customer"], destination), 0)
    return known is None or bool(known["first_ms"] > at_ms - DAY)


def _overspend(evidence: Counted, nearby: np.ndarray, end_ms: int, ceilings: AccountCeilings) -> Finding | None:
    """The account then rests until it may have reached a ceiling. Over one, that is for an hour or a quarter more."""
    hours = evidence.counters.book.hours
    finding = None
    headroom = math.inf
    until_hour = _ANY_HOUR
    for cause, ceiling, line_ceiling, span_ms in (
        ("hour", ceilings.hour, ceilings.line_hour, HOUR),
        ("day", ceilings.day, ceilings.line_day, DAY),
    ):
        for until_ms in span_ends(nearby, end_ms, span_ms):
            calls = between(nearby, until_ms - span_ms, until_ms)
            whole_hours = total(hours, evidence.id, (until_ms - span_ms) // HOUR + 1, until_ms // HOUR - 1, COST)
            is_cut = evidence.counters.has_dropped(until_ms - span_ms)
            spent = round(max(cost_of(calls), whole_hours * is_cut), 6)
            if spent < ceiling or not len(calls):
                headroom = min(headroom, ceiling - spent - 1e-5)
                continue
            until_hour = end_ms // HOUR
            others_spend = spent - spend_by_line(calls)[1][0] / ONE_LINES_SHARE
            if line_ceiling > ceiling or others_spend > 0:
                headroom = min(headroom, spent / 4)
                finding = finding or Finding(cause, until_ms, calls, ceiling, spent)
            else:
                headroom = min(headroom, max(-others_spend, spent / 50))
    evidence.counters.rest(evidence.days, evidence.id, end_ms // DAY, headroom, until_hour)
    return finding


def _parallel(nearby: np.ndarray, call: np.void, ceilings: AccountCeilings) -> Finding | None:
    overlaps = (nearby["end_ms"] > call["start_ms"]) & (
        nearby["start_ms"] < np.minimum(call["end_ms"], nearby["end_ms"])
    )
    calls = nearby.compress(overlaps & (nearby["rate"] >= HIGH_COST_RATE))
    if len(calls) < ceilings.parallel:
        return None
    starts_ms = np.sort(calls["start_ms"])
    busiest_ms = starts_ms[np.argmax(np.arange(len(calls)) - calls["end_ms"].searchsorted(starts_ms, "right"))]
    calls = calls.compress((calls["start_ms"] <= busiest_ms) & (busiest_ms < calls["end_ms"]))
    is_one_line = ceilings.line_parallel <= ceilings.parallel and (calls["key"] == calls["key"][0]).all()
    if len(calls) < ceilings.parallel or is_one_line:
        return None
    return Finding("parallel", int(max(call["end_ms"], calls["end_ms"][-1])), calls, ceilings.parallel, len(calls))


def discount(evidence: Counted, account: str, name: str, now_ms: int) -> None:
    """Take back the recent calls of one of an account's lines, or of all if the name is the account's own."""
    counters = evidence.counters
    serials = evidence.serials(now_ms - KEPT_MS, now_ms + KEPT_MS)
    if name != account:
        serials = serials[counters.sightings(serials)["key"] == np.uint64(subscriber_key(name))]
    calls = counters.sightings(serials)
    counters.change(serials, "to", calls["to"] & ~np.uint8(ACCOUNT))
    hours, places = np.unique(calls["end_ms"] // HOUR, return_inverse=True)
    for hour, cost in zip(hours.tolist(), np.bincount(places, calls["cost"]).tolist(), strict=True):
        if (hourly := counters.cell(counters.book.hours, evidence.id, hour)) is not None:
            hourly["sums"][COST] -= cost


def _callers(calls: np.ndarray, enough: int) -> int:
    """The number of lines, up to enough, where those that join one meeting count as one."""
    lines = set()
    meetings: dict[int, int] = {}  # when each number's last meeting began
    for start_ms, number, key in sorted(calls[["start_ms", "number", "key"]].tolist(), key=lambda call: call[0]):
        if start_ms > meetings.get(number, -MEETING_MS) + MEETING_MS:
            meetings[number] = start_ms
            lines.add(key)
            if len(lines) == enough:
                break
    return len(lines)
