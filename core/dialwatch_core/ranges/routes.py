"""Counting a wholesale customer's calls, and the bounds past which `episodes` looks at them.

A customer is a trunk, or the passers-by of one account, or all those that have none. A *route* is its calls to one
destination. What is *usual* is the level that three in four of the earlier days stayed within. The signs are:

| sign    | in 24 hours                                                                                            |
|---------|--------------------------------------------------------------------------------------------------------|
| caller  | a caller id spends real money, many times what its fellows do and what it does itself                  |
| numbers | so does a range, or it gets hundreds of calls                                                          |
| surge   | a route has several times its usual spend, calls or long calls; or it has that within a few hours      |
| flood   | most of a route's answered calls, and hundreds, last a few seconds. This needs no past                 |

A route is tested at the call that could first bring on a sign: each test leaves the headroom in the hour's cell.
"""

from __future__ import annotations

import numpy as np

from dialwatch_core.breakdown import SHORT_MS
from dialwatch_core.calls import DAY, HOUR, MINUTE
from dialwatch_core.intruders.habits import REAL_MONEY, SEVERAL_DAYS, STEEP, SURGE, SURGE_CALLS, TIMES_USUAL
from dialwatch_core.intruders.wholesale import TRUNK
from dialwatch_core.jit import inline, no_alloc, wide
from dialwatch_core.numbers.prefixes import range_in
from dialwatch_core.ranges.counters import (
    CALLS,
    COST,
    OF_CALLER,
    OF_CUSTOMER,
    OF_NUMBERS,
    OF_ROUTE,
    PAST_DAYS,
    SUMS,
    Book,
    at,
    busy_day,
    cell,
    fill_past,
    find,
    is_due,
    link,
    rests,
    subject_of,
    total,
)
from dialwatch_core.ranges.sightings import NEW, ROUTE, destination_in
from dialwatch_core.ranges.subjects import Rules, added_cost
from dialwatch_core.windows.store import NONE

LONG_MS = 10 * MINUTE
USUAL_ONE_IN = 4
TIMES_ITS_CALLS = 4.0
MORE_CALLS = 200  # than usual, in 24 hours
PACE_HOURS = 4  # which are held against the same hours of the earlier days
PACE_DAYS = 7
TIMES_ITS_PACE = 3.0
MORE_PACE = 80
MORE_LONG_CALLS = 30
NEXT_TO_NOTHING = 1.0  # in relative units a day: a test call earns no habit
FLOOD_CALLS = 500
TIMES_ITS_FELLOWS = 10.0
LEAST_FELLOWS = 20  # of a caller id
LEAST_NARROW_CALLS = 4
NOTABLE = 1 / 12  # of the least for a sign, from which a day of a caller id or a range is remembered
WEAK = 1 / 4  # likewise, from which a range may join an incident on its route
FIRST_DAY_SHARE = 0.25  # of its customer's spend, that a caller id or a range needs while there is no past

# Further places in the sums.
ANSWERED, SHORT, LONG, COSTLIEST = range(2, 6)
FELLOWS = 6  # of a day: a customer's caller ids, or a route's ranges
DUE_CALLS = 7  # of an hour: at which it is tested again, as it is at the cost `due`
_TOLD = FELLOWS  # of an hour: the measure at the last look at a surge

# The signs, as rows of `Rules.look`. As bounds, they are the flags from FIRST_FLAG on. The first two name their chains.
CALLER, NUMBERS, SURGE_OF, FLOOD = range(4)
FIRST_FLAG = 32
ROUTE_CHAIN = 2

LOOK = np.dtype(
    [
        ("which", "i8"),  # the place of the sum
        ("hours", "i8"),
        ("observed", "f8"),
        ("usual", "f8"),
        ("least", "f8"),  # for a sign
        ("least_calls", "f8"),
        ("fellows", "f8"),  # what each spends, on average
        ("goes_on", "?"),  # the last two hours are far above the usual too
        ("sums", "f8", SUMS),  # work space
    ],
    align=True,
)


@no_alloc
def count_for_route(book: Book, rules: Rules, serial: int, replaced_ms: int) -> int:
    """Returns the bounds past which Python is to look. `replaced_ms` is as `append` gives it."""
    call = at(book.log, serial)
    if call["sort"] == TRUNK:
        call["customer"] = call["key"]
    customer = call["customer"]
    day = call["end_ms"] // DAY
    hour = call["end_ms"] // HOUR
    whole = cell(book.days, OF_CUSTOMER, subject_of(OF_CUSTOMER, customer, 0), day, day, customer)
    if not whole["first_ms"]:
        whole["first_ms"] = _began_ms(book, customer, call["end_ms"])
    began_ms = whole["first_ms"]
    if call["sort"] != TRUNK and rules.transit_ms:  # earlier calls of theirs were not counted here
        began_ms = max(began_ms, rules.transit_ms) if customer else rules.transit_ms
    route = subject_of(OF_ROUTE, customer, destination_in(call["number"]))
    daily = cell(book.days, OF_ROUTE, route, day, day, customer)
    hourly = cell(book.hours, OF_ROUTE, route, hour, day, customer)
    link(book, hourly, serial, ROUTE_CHAIN, ROUTE)
    _add(whole, call, replaced_ms)
    _add(daily, call, replaced_ms)
    _add(hourly, call, replaced_ms)

    bounds = 0
    if call["sort"] == TRUNK and call["caller"] and call["cost"] > 0:
        bounds |= _count_narrow(book, rules, serial, replaced_ms, CALLER, whole, began_ms)
    bounds |= _count_narrow(book, rules, serial, replaced_ms, NUMBERS, daily, began_ms)
    is_long = call["end_ms"] - call["start_ms"] >= LONG_MS
    has_room = hourly["sums"][COST] < hourly["due"] and hourly["sums"][CALLS] < hourly["sums"][DUE_CALLS]
    if call["told_as"] == NEW and (is_long or not has_room):
        bounds |= _test_route(book, rules, call, route, hourly, began_ms)
    return bounds


@inline
def _began_ms(book: Book, customer: np.uint64, at_ms: int) -> int:
    for day in range(at_ms // DAY - 1, at_ms // DAY - PAST_DAYS, -1):
        found = find(book.days, subject_of(OF_CUSTOMER, customer, 0), day)
        if found != NONE:
            return at(book.days, found)["first_ms"]
    return at_ms


@inline
def _add(counts: np.void, call: np.void, replaced_ms: int) -> None:
    sums = counts["sums"]
    length_ms = call["end_ms"] - call["start_ms"]
    sums[COST] += added_cost(call)
    sums[CALLS] += replaced_ms == NONE
    sums[ANSWERED] += length_ms > 0 and replaced_ms <= 0
    sums[SHORT] += 0 < length_ms <= SHORT_MS and not call["is_up"]
    sums[LONG] += replaced_ms < LONG_MS <= length_ms
    sums[COSTLIEST] = max(sums[COSTLIEST], call["cost"])


@inline
def _first_day(began_ms: int) -> int:
    """That was watched all but whole."""
    return (began_ms + 21 * HOUR) // DAY


@no_alloc
def _fill_past(book: Book, subject: int, began_ms: int, day: int) -> int:
    """A surge may have begun yesterday, so that day counts only for want of two others."""
    first = _first_day(began_ms)
    return fill_past(book.days, subject, first, day, day - 1 if day - first > 2 else day, book.past)


@inline
def _usual(book: Book, days: int, which: int) -> float:
    return busy_day(book.past, days, which, USUAL_ONE_IN)


@inline
def _doubt(days: int) -> float:
    """The first days may be a weekend."""
    return 2.0 if days < SEVERAL_DAYS else 1.0


@no_alloc
def _count_narrow(
    book: Book, rules: Rules, serial: int, replaced_ms: int, sign: int, wider: np.void, began_ms: int
) -> int:
    """For a caller id, or a range. `wider` is today's cell of its customer, or of its route."""
    call = at(book.log, serial)
    customer = call["customer"]
    day = call["end_ms"] // DAY
    kind = OF_CALLER if sign == CALLER else OF_NUMBERS
    subject = subject_of(kind, customer, wide(call["caller"]) if sign == CALLER else range_in(call["number"]))
    daily = cell(book.narrow, kind, subject, day, day, customer)
    wider["sums"][FELLOWS] += not daily["last"]
    link(book, daily, serial, sign, ROUTE)
    _add(daily, call, replaced_ms)
    floor = max(SURGE * rules.scale, rules.least_at_stake)
    is_slight = daily["sums"][COST] < NOTABLE * floor and daily["sums"][CALLS] < NOTABLE * MORE_CALLS
    if is_slight and (daily["sums"][CALLS] < 2 or find(book.days, subject, day - 1) == NONE):
        return 0
    remembered = cell(book.days, kind, subject, day, day, customer)
    remembered["sums"][COST] = max(remembered["sums"][COST], daily["sums"][COST])
    remembered["sums"][CALLS] = max(remembered["sums"][CALLS], daily["sums"][CALLS])
    if call["told_as"] != NEW or rests(daily, call["end_ms"] // HOUR):
        return 0

    cost = daily["sums"][COST] + total(book.narrow, subject, day - 1, day - 1, COST)
    calls = daily["sums"][CALLS] + total(book.narrow, subject, day - 1, day - 1, CALLS)
    share = WEAK if sign == NUMBERS and wider["is_attacked"] else 1.0
    if calls < LEAST_NARROW_CALLS * share or (cost < share * floor and (sign == CALLER or calls < MORE_CALLS)):
        return 0
    whole = subject_of(OF_CUSTOMER, customer, 0)
    crowd = whole if sign == CALLER else subject_of(OF_ROUTE, customer, destination_in(call["number"]))
    fellows = total(book.days, crowd, day - 1, day, FELLOWS) - 1 - (calls > daily["sums"][CALLS])
    if sign == CALLER and fellows < LEAST_FELLOWS:
        return 0
    each = max(total(book.days, crowd, day - 1, day, COST) - cost, 0.0) / max(fellows, LEAST_FELLOWS)
    calls_each = max(total(book.days, crowd, day - 1, day, CALLS) - calls, 0.0) / max(fellows, LEAST_FELLOWS)
    days = _fill_past(book, subject, began_ms, day)
    look = rules.look[sign]
    look["usual"] = _usual(book, days, COST)
    look["fellows"] = each
    look["least"] = max(floor, TIMES_ITS_FELLOWS * each, TIMES_USUAL * _doubt(days) * look["usual"])
    look["least_calls"] = max(
        MORE_CALLS, TIMES_ITS_FELLOWS * calls_each, TIMES_USUAL * _doubt(days) * _usual(book, days, CALLS)
    )
    if sign == CALLER or not days:
        look["least_calls"] = np.inf
    if not days:
        look["least"] = max(look["least"], FIRST_DAY_SHARE * total(book.days, whole, day - 1, day, COST))
    if look["usual"] > NEXT_TO_NOTHING * rules.scale:
        share = 1.0
    passes = cost >= share * look["least"] or calls >= look["least_calls"]
    return (FIRST_FLAG << sign) * (passes and is_due(daily, 0, call["end_ms"] // HOUR))


@inline
def _sum_hours(book: Book, route: int, first: int, last: int, sums: np.ndarray) -> None:
    """Add them to `sums`."""
    for hour in range(first, last + 1):
        found = find(book.hours, route, hour)
        if found != NONE:
            hourly = at(book.hours, found)["sums"]
            for k in range(COSTLIEST):
                sums[k] += hourly[k]
            sums[COSTLIEST] = max(sums[COSTLIEST], hourly[COSTLIEST])


@no_alloc
def _test_route(book: Book, rules: Rules, call: np.void, route: int, hourly: np.void, began_ms: int) -> int:
    hour = call["end_ms"] // HOUR
    hours = min(hour - began_ms // HOUR, 24)  # the first was not watched whole
    recent = rules.look[SURGE_OF]["sums"]
    sums = rules.look[FLOOD]["sums"]
    for k in range(SUMS):
        recent[k] = 0.0
    _sum_hours(book, route, hour - min(hours, 2) + 1, hour, recent)
    for k in range(SUMS):
        sums[k] = recent[k]
    _sum_hours(book, route, hour - hours + 1, hour - 2, sums)

    bounds = 0
    if sums[SHORT] >= max(FLOOD_CALLS, sums[ANSWERED] / 2) and not hourly["passes"][0]:
        hourly["passes"][0] = 1
        _note(rules.look[FLOOD], SHORT, hours, sums[SHORT], sums[ANSWERED], FLOOD_CALLS)
        bounds = FIRST_FLAG << FLOOD
    look = rules.look[SURGE_OF]
    look["hours"] = 0
    more_cost, more_calls = _test_surge(book, rules, call, route, began_ms)
    if sums[SHORT] < FLOOD_CALLS:
        more_calls = min(more_calls, FLOOD_CALLS - sums[SHORT])
    # Other partitions may yet add to the earlier hours, so the headroom is bounded.
    hourly["due"] = hourly["sums"][COST] + min(more_cost, REAL_MONEY * rules.scale + hourly["sums"][COST] / 2)
    hourly["sums"][DUE_CALLS] = hourly["sums"][CALLS] + min(more_calls, 8 + hourly["sums"][CALLS] / 2)
    if look["hours"] and look["observed"] / look["least"] >= 2 * hourly["sums"][_TOLD]:
        hourly["sums"][_TOLD] = look["observed"] / look["least"]
        bounds |= FIRST_FLAG << SURGE_OF
    return bounds


@inline
def _note(look: np.void, which: int, hours: int, observed: float, usual: float, least: float) -> None:
    look["which"] = which
    look["hours"] = hours
    look["observed"] = observed
    look["usual"] = usual
    look["least"] = least


@no_alloc
def _test_surge(book: Book, rules: Rules, call: np.void, route: int, began_ms: int) -> tuple[float, float]:
    """Note any sign in its row of `look`. Returns how much more cost, and how many more calls, it takes to matter."""
    look = rules.look[SURGE_OF]
    recent = look["sums"]
    sums = rules.look[FLOOD]["sums"]
    day = call["end_ms"] // DAY
    hour = call["end_ms"] // HOUR
    real = max(REAL_MONEY * rules.scale, rules.least_at_stake)
    large = max(SURGE * rules.scale, rules.least_at_stake)
    if sums[COST] < real and sums[CALLS] < MORE_PACE:
        return real - sums[COST], MORE_PACE - sums[CALLS]
    days = _fill_past(book, route, began_ms, day)
    if not days:
        return np.inf, np.inf

    # One long call makes no surge, and a small customer's needs less if it is most of its day.
    usual = _usual(book, days, COST)
    doubted = usual * _doubt(days)
    least = max(TIMES_USUAL * doubted, doubted + large)
    if 2 * sums[COST] >= total(book.days, subject_of(OF_CUSTOMER, call["customer"], 0), day - 1, day, COST):
        least = min(least, max(STEEP * doubted, doubted + real))
    least += sums[COSTLIEST]
    is_new = busy_day(book.past, days, COST, PAST_DAYS + 1) < NEXT_TO_NOTHING * rules.scale
    if is_new:
        least = real
    sudden = doubted + large + recent[COSTLIEST]
    usual_calls = _usual(book, days, CALLS)
    least_calls = max(TIMES_ITS_CALLS * _doubt(days) * usual_calls, usual_calls + MORE_CALLS)
    usual_long = _usual(book, days, LONG)
    least_long = max(TIMES_ITS_CALLS * _doubt(days) * usual_long, usual_long + MORE_LONG_CALLS)
    pace = total(book.hours, route, hour - PACE_HOURS + 1, hour, CALLS) if sums[CALLS] >= MORE_PACE else sums[CALLS]
    usual_pace = 0.0
    if pace >= MORE_PACE:
        for back in range(1, min(day - _first_day(began_ms), PACE_DAYS) + 1):
            then = hour - 24 * back
            usual_pace = max(usual_pace, total(book.hours, route, then - PACE_HOURS + 1, then, CALLS))
    least_pace = max(TIMES_ITS_PACE * _doubt(days) * usual_pace, usual_pace + MORE_PACE, usual_calls / 4 * _doubt(days))

    if sums[COST] >= least and sums[CALLS] >= (2 if is_new else SURGE_CALLS):
        _note(look, COST, 24, sums[COST], usual, least)
    elif recent[COST] >= sudden and recent[CALLS] >= SURGE_CALLS and recent[COST] >= sums[COST] / 2:
        _note(look, COST, 2, recent[COST], usual, sudden)
    elif sums[CALLS] >= least_calls:
        _note(look, CALLS, 24, sums[CALLS], usual_calls, least_calls)
    elif sums[LONG] >= least_long and sums[COST] >= large:
        _note(look, LONG, 24, sums[LONG], usual_long, least_long)
    elif pace >= least_pace:
        _note(look, CALLS, PACE_HOURS, pace, usual_pace, least_pace)
    else:
        return min(least - sums[COST], sudden - recent[COST]), min(least_calls - sums[CALLS], least_pace - pace)
    look["goes_on"] = look["hours"] < 24 or recent[look["which"]] >= look["usual"] / 4
    return np.inf, np.inf
