"""Picking a line's high-cost calls out of its window: those of the last 24 hours, and a sample of its past.

A call is high-cost if it goes abroad, to a premium-rate number, to a listed prefix, or to a home number at a high
price. It is *costly* if it is high-cost, or goes to a home number at a modest price. Only a costly call can be an
attack's, and those that are stay out of the line's past. Prices are looked up here and never stored, so a new deck
applies at once.

The line's calls in progress follow the finished ones, as if each ended now.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dialwatch_core.calls import DAY, HOUR, IN, MINUTE, NEVER_MS, SECOND
from dialwatch_core.intruders.claims import Claims, find_claim, first_claim, scopes_of
from dialwatch_core.intruders.suspects import Suspects, is_among
from dialwatch_core.intruders.wholesale import Wholesale
from dialwatch_core.jit import by_reference, inline, no_alloc, wide
from dialwatch_core.numbers.kinds import classify
from dialwatch_core.numbers.plan import EMERGENCY, PREMIUM, NumberPlan
from dialwatch_core.numbers.prices import Prices, cost_of, is_rated, rate_of
from dialwatch_core.windows.channels import HOME, NOWHERE, end_of, start_of
from dialwatch_core.windows.peers import first_from
from dialwatch_core.windows.store import KEEP_MINUTES, NONE, Store

HIGH_COST_AT_HOME = 0.3  # a minute, in relative units: see Prices.scale
CHEAP = 0.06  # likewise. Below it there is no revenue to share.
HIGH_RATE = 0.2  # likewise. From it on there is much.
MOST_TODAY = 400  # high-cost calls that are looked at: the latest of the last 24 hours, and the latest before them
MOST_PAST = 200
MOST_PRICED = MOST_TODAY + MOST_PAST
MOST_SCANNED = 5000  # calls of a line's past, high-cost or not

PRICED = np.dtype(
    [
        ("peer", "u8"),
        ("start_ms", "i8"),
        ("end_ms", "i8"),
        ("rate", "f8"),  # the price of a minute
        ("cost", "f8"),
        ("posterior", "f8"),  # that an intruder made it
        ("position", "i8"),  # in the store's arena
        ("caller", "u4"),
        ("claim", "i4"),  # the head of the attack that owns it, or NONE
        ("destination", "i2"),
        ("at_once", "i2"),  # high-cost calls that were up together, this one included
        ("up", "i2"),  # 0 for a finished call, and otherwise 1 more than its place among the rows of UP
        ("hour", "u1"),  # local, of its start
        ("kind", "u1"),
        ("scopes", "u1"),  # see `scopes_of`
        ("rated", "?"),  # by the switch
        ("abroad", "?"),
        ("listed", "?"),
        ("new_number", "?"),  # the first call with this peer in the window
        ("new_destination", "?"),  # not called before the last 24 hours
        ("high_cost", "?"),
        ("is_high", "?"),  # in price
        ("costly", "?"),  # if not, only `kind` is filled, unless every call is asked for
        ("incoming", "?"),
        ("is_habit", "?"),  # these two are its attack's, if it has one
        ("is_excused", "?"),
        ("was_abused", "?"),  # an intruder has had its number
        ("in_surge", "?"),
        ("is_probe", "?"),  # filled only by an assessment
        ("is_blamed", "?"),  # and this by a sign
        ("answered", "?"),  # filled only for a call that is up
    ],
    align=True,
)

# A call in progress. It starts at its answer, or while it rings, at its dialling.
MOST_UP = 200  # of one line
UP = np.dtype(
    [
        ("peer", "u8"),
        ("start_ms", "i8"),
        ("end_ms", "i8"),
        ("hour", "u1"),
        ("answered", "?"),
        ("new_number", "?"),
        ("caller", "u4"),
    ],
    align=True,
)

# What `collect` finds, besides the calls.
FOUND = np.dtype(
    [
        ("first_past", "i8"),  # the past is high_cost[first_past:MOST_PAST], and today is high_cost[MOST_PAST:stop]
        ("stop", "i8"),
        ("oldest", "i8"),  # in the arena: the line's first retained call, and its first of the last 24 hours
        ("today", "i8"),
        ("past_days", "f8"),  # how long a stretch the past's high-cost calls were taken from
        ("known_days", "f8"),  # how far back the line's calls reach, before the last 24 hours
        ("other_cost", "f8"),  # of today's high-cost calls beyond MOST_TODAY, and the part of it in the last hour
        ("other_hour_cost", "f8"),
        ("day_cost", "f8"),  # of all of today's
        ("at_home", "?"),  # whether one of today's is to a home number
        ("up", "i8"),  # given to `collect`: how many rows of UP are the line's
    ],
    align=True,
)


# What a line has spent on one destination. `collect` fills in the last 24 hours, and `habits` the past.
HABIT = np.dtype(
    [
        ("day_cost", "f8"),
        ("hour_cost", "f8"),
        ("costliest", "f8"),  # the cost of one call
        ("excused_cost", "f8"),  # in the 24 hours, on calls that an analyst has called the owner's
        ("other_cost", "f8"),  # and on those beyond MOST_TODAY
        ("known_cost", "f8"),  # and on those to numbers that the line has long called
        ("today_ms", "i8"),  # the end of the first call in them
        ("cost", "f8"),
        ("first_ms", "i8"),  # since when the line knows it
        ("day_calls", "i4"),
        ("hour_calls", "i4"),
        ("days", "i4"),  # with a call there
        ("last_day", "i4"),
        ("is_known", "?"),  # from before the last 24 hours
    ],
    align=True,
)


@by_reference
class Pricing(NamedTuple):
    plan: NumberPlan
    prices: Prices
    listed: Suspects
    suspects: Suspects
    claims: Claims
    wholesale: Wholesale


@no_alloc
def price(
    pricing: Pricing,
    peer: np.uint64,
    country: int,
    start_ms: int,
    duration_ms: int,
    cost: float,
    every: bool,
    out: np.void,
) -> bool:
    """Fill a row of PRICED for one call, and say whether it is high-cost. `cost` is the switch's own, or negative."""
    number = classify(pricing.plan, peer, country)
    rate = rate_of(pricing.prices, number, start_ms)
    cost = cost if is_rated(pricing.prices, number, start_ms, cost) else -1.0
    if cost >= 0 and duration_ms > 0:
        # A short call may have been billed as a whole minute, so its cost only bounds the price of one.
        by_the_second = cost * MINUTE / duration_ms
        rate = by_the_second if duration_ms >= 60 * SECOND else max(cost, min(rate, by_the_second))
    listed = len(pricing.listed.prefixes) > 0 and is_among(pricing.listed, peer, start_ms)
    is_free = number.kind == EMERGENCY or peer == 0
    high_cost = not is_free and (
        number.abroad or listed or number.kind == PREMIUM or rate >= HIGH_COST_AT_HOME * pricing.prices.scale
    )
    out["kind"] = number.kind
    out["costly"] = high_cost or (not is_free and rate >= CHEAP * pricing.prices.scale)
    if not (out["costly"] or every):
        return False
    out["high_cost"] = high_cost
    out["is_high"] = high_cost and rate >= HIGH_RATE * pricing.prices.scale
    out["peer"] = peer
    out["start_ms"] = start_ms
    out["end_ms"] = start_ms + duration_ms
    out["rate"] = rate
    out["cost"] = cost if cost >= 0 else cost_of(pricing.prices, number, start_ms, duration_ms)
    out["destination"] = number.destination
    out["abroad"] = number.abroad
    out["listed"] = listed
    out["rated"] = cost > 0
    return high_cost


@inline
def note_claim(claims: Claims, key: np.uint64, incoming: bool, call: np.void) -> None:
    """Complete a costly call's row of PRICED with whose it is. An incoming call costs nothing."""
    head = first_claim(claims, key)
    call["was_abused"] = False
    call["scopes"] = scopes_of(incoming, call["costly"], call["high_cost"], call["is_high"], call["kind"])
    if head != NONE:
        length_ms = call["end_ms"] - call["start_ms"]
        head, call["was_abused"] = find_claim(
            claims, head, call["peer"], call["end_ms"], length_ms, wide(call["scopes"]), wide(call["caller"])
        )
    call["claim"] = head
    call["is_habit"] = head != NONE and claims.rows[head]["is_habit"]
    call["is_excused"] = head != NONE and claims.rows[head]["is_excused"]
    call["incoming"] = incoming
    call["in_surge"] = False
    if incoming:
        call["cost"] = 0.0


@inline
def is_the_owners(call: np.void) -> bool:
    """Whether a call counts as the line's past."""
    return call["claim"] == NONE or call["is_habit"]


@inline
def price_kept(pricing: Pricing, store: Store, slot: int, i: int, at_home_too: bool, out: np.void) -> bool:
    """Whether the arena's call i is outgoing and high-cost. Most calls are to home, so a scan may skip those."""
    call = store.calls[i]
    if call["direction"] == IN or (not at_home_too and call["destination"] in (HOME, NOWHERE)):
        return False
    return _price_either_way(pricing, store, slot, i, False, out)


@no_alloc
def _price_either_way(pricing: Pricing, store: Store, slot: int, i: int, every: bool, out: np.void) -> bool:
    call = store.calls[i]
    out["caller"] = call["caller"]
    out["position"] = i
    out["up"] = 0
    out["hour"] = call["hour"]
    out["new_number"] = call["new"] != 0
    country = wide(store.lines[slot]["country"])
    own_cost = -1.0 if call["direction"] == IN else np.float64(call["cost"])
    high_cost = price(pricing, call["peer"], country, start_of(call), wide(call["duration_ms"]), own_cost, every, out)
    if out["costly"] or every:
        note_claim(pricing.claims, store.lines[slot]["key"], call["direction"] == IN, out)
    return high_cost


@inline
def oldest_kept(store: Store, slot: int) -> int:
    """In the arena. Earlier calls are too old to count, and a restore would not bring them back."""
    line = store.lines[slot]
    stop = line["base"] + line["size"]
    return first_from(store.calls, line["base"], stop, line["minute"] - store.totals[KEEP_MINUTES])


@no_alloc
def list_calls(store: Store, slot: int, pricing: Pricing, since_ms: int, every: bool, out: np.ndarray) -> int:
    """Fill `out` with the line's costly calls, or all, from about then on, while there is room. Returns how many."""
    stop = store.lines[slot]["base"] + store.lines[slot]["size"]
    count = 0
    for i in range(first_from(store.calls, oldest_kept(store, slot), stop, since_ms // MINUTE - 1), stop):
        if count < len(out):
            _price_either_way(pricing, store, slot, i, every, out[count])
            count += out[count]["costly"] or every
    return count


@no_alloc
def price_up(pricing: Pricing, line: np.void, up: np.void, out: np.void) -> bool:
    """Fill a row of PRICED from one of UP, and say whether it is high-cost."""
    talk_ms = (up["end_ms"] - up["start_ms"]) * up["answered"]
    if not price(pricing, up["peer"], wide(line["country"]), up["start_ms"], talk_ms, -1.0, False, out):
        return False
    out["end_ms"] = up["end_ms"]
    out["answered"] = up["answered"]
    out["hour"] = up["hour"]
    out["caller"] = up["caller"]
    out["new_number"] = up["new_number"]
    note_claim(pricing.claims, line["key"], False, out)
    return True


@no_alloc
def list_up(store: Store, slot: int, pricing: Pricing, up: np.ndarray, out: np.ndarray) -> int:
    """Likewise, with its calls in progress."""
    count = 0
    for k in range(len(up)):
        out[count]["up"] = k + 1
        count += price_up(pricing, store.lines[slot], up[k], out[count])
    return count


@no_alloc
def collect(
    store: Store,
    slot: int,
    pricing: Pricing,
    as_of_ms: int,
    up: np.ndarray,
    high_cost: np.ndarray,
    found: np.void,
    habits: np.ndarray,
) -> None:
    """Fill `high_cost` and `found`, and begin `habits`, from the calls that had ended by then, and those in `up`."""
    line = store.lines[slot]
    calls = store.calls
    stop = line["base"] + line["size"]
    found["oldest"] = oldest_kept(store, slot)
    found["today"] = first_from(calls, found["oldest"], stop, (as_of_ms - DAY) // MINUTE + 1)
    stop = first_from(calls, found["today"], stop, as_of_ms // MINUTE + 1)
    while stop > found["today"] and end_of(calls[stop - 1]) > as_of_ms:
        stop -= 1
    found["at_home"] = False
    for habit in habits:
        habit["day_cost"] = habit["hour_cost"] = habit["excused_cost"] = habit["other_cost"] = habit["cost"] = 0.0
        habit["first_ms"] = habit["today_ms"] = NEVER_MS
        habit["day_calls"] = habit["hour_calls"] = habit["days"] = habit["last_day"] = 0
        habit["costliest"] = habit["known_cost"] = 0.0
        habit["is_known"] = False
    first = _collect_up(pricing, line, stop, up, high_cost, found)
    for i in range(first, MOST_PRICED):
        _add_to_day(habits[high_cost[i]["destination"]], high_cost[i], as_of_ms)
    _collect_today(store, slot, pricing, as_of_ms, stop, first, high_cost, found, habits)
    _collect_past(store, slot, pricing, as_of_ms, high_cost, found)
    found["day_cost"] = 0.0
    for habit in habits:
        found["day_cost"] += habit["day_cost"]


@inline
def _add_to_day(habit: np.void, call: np.void, as_of_ms: int) -> None:
    habit["day_cost"] += call["cost"]
    habit["hour_cost"] += call["cost"] * (call["end_ms"] > as_of_ms - HOUR)
    habit["costliest"] = max(habit["costliest"], call["cost"])
    habit["day_calls"] += 1
    habit["hour_calls"] += call["end_ms"] > as_of_ms - HOUR
    habit["excused_cost"] += call["cost"] * call["is_excused"]
    habit["today_ms"] = min(habit["today_ms"], call["end_ms"])


@inline
def _collect_up(
    pricing: Pricing, line: np.void, stop: int, up: np.ndarray, high_cost: np.ndarray, found: np.void
) -> int:
    """Put the calls in progress at the end of `high_cost`, and return where they begin."""
    first = MOST_PRICED
    for k in range(found["up"] - 1, -1, -1):
        call = high_cost[first - 1]
        if price_up(pricing, line, up[k], call):
            call["position"] = stop
            call["up"] = k + 1
            found["at_home"] |= not call["abroad"]
            first -= 1
    return first


@inline
def _collect_today(
    store: Store,
    slot: int,
    pricing: Pricing,
    as_of_ms: int,
    stop: int,
    first: int,
    high_cost: np.ndarray,
    found: np.void,
    habits: np.ndarray,
) -> None:
    """The latest come first, so they are put at the end of `high_cost`, and then moved down to follow the past."""
    found["other_cost"] = 0.0
    found["other_hour_cost"] = 0.0
    for i in range(stop - 1, found["today"] - 1, -1):
        call = high_cost[first - 1]
        if price_kept(pricing, store, slot, i, True, call):
            found["at_home"] |= store.calls[i]["destination"] in (HOME, NOWHERE)
            _add_to_day(habits[call["destination"]], call, as_of_ms)
            if first > MOST_PAST:
                first -= 1
            else:
                habits[call["destination"]]["other_cost"] += call["cost"]
                found["other_cost"] += call["cost"]
                found["other_hour_cost"] += call["cost"] * (call["end_ms"] > as_of_ms - HOUR)
    for k in range(MOST_PRICED - first):
        high_cost[MOST_PAST + k] = high_cost[first + k]
    found["stop"] = MOST_PAST + MOST_PRICED - first


@inline
def _collect_past(
    store: Store, slot: int, pricing: Pricing, as_of_ms: int, high_cost: np.ndarray, found: np.void
) -> None:
    first = MOST_PAST
    i = found["today"]
    while i > max(found["oldest"], found["today"] - MOST_SCANNED) and first > 0:
        i -= 1
        if price_kept(pricing, store, slot, i, found["at_home"], high_cost[first - 1]) and is_the_owners(
            high_cost[first - 1]
        ):
            first -= 1
    found["first_past"] = first
    found["past_days"] = 0.0
    found["known_days"] = 0.0
    if i < found["today"]:
        found["past_days"] = (as_of_ms - DAY - end_of(store.calls[i])) / DAY
        found["known_days"] = (as_of_ms - DAY - end_of(store.calls[found["oldest"]])) / DAY
