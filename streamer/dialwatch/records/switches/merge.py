"""Which legs are one call.

Legs belong together if they share a key and follow each other closely. Among them:

1. A leg that talked to a phone or a trunk is a call. Two such legs are one call only if they reached the same channel,
   so parallel calls and the two parts of a transfer stay apart.
2. A leg that talked to a relay, or to the switch itself, tells of the same talk again. Any of its talk that no call
   covers widens the call beside it, or else is a call of its own. So no billed second is lost.
3. Legs with no talk are dropped: the phones that did not answer, and the routes that failed. If no leg has talk, they
   make one attempt.
"""

import numpy as np

from dialwatch.records.switches.legs import INSIDE, NOTHING, OUTSIDE, RELAY
from dialwatch_core.calls import ANSWER, END, MINUTE, SECOND, UNRATED
from dialwatch_core.jit import inline, no_alloc

LONGEST_GAP_MS = MINUTE  # between the legs of a call; after a longer one, its id is being used again
TOUCHING_MS = SECOND  # switches round each time to the second
SETTING_UP_MS = 10 * SECOND  # more talk than this beside an outgoing call was not part of it, as in a menu
LONGEST_CHAIN = 4  # relays in a row that are followed
MOST_LEGS = 2000  # of one call, which bounds the work; further legs are merged as another call

# A call, and the legs that tell of it, as indexes.
MERGED = np.dtype(
    [
        ("leg", "<i8"),  # the one that reached the far end
        ("first_leg", "<i8"),  # the one that knows the caller
        ("previous_leg", "<i8"),  # the one that passed the call to `leg`
        ("rung_leg", "<i8"),  # one that rang a line inside
        ("handing_leg", "<i8"),  # the last to end at a line before `leg` began, as before a transfer
        ("start_ms", "<i8"),
        ("end_ms", "<i8"),
        ("cost", "<f4"),
    ],
    align=True,
)
RELATED_LEGS = ("leg", "first_leg", "previous_leg", "rung_leg", "handing_leg")


def unmerged(facts: np.ndarray) -> np.ndarray:
    """Each leg as a call."""
    calls = np.zeros(len(facts), MERGED)
    for name in RELATED_LEGS:
        calls[name] = np.arange(len(facts))
    calls["start_ms"] = facts["start_ms"]
    calls["end_ms"] = facts["start_ms"] + facts["talk_ms"]
    calls["cost"] = facts["cost"]
    return calls


def merged(facts: np.ndarray, keep_every_leg: bool) -> np.ndarray:
    """The calls, in the order of their legs. With `keep_every_leg`, legs only learn who called from each other."""
    order = np.lexsort((facts["dial_ms"], facts["call_key"]))
    order = order[~facts["closes"][order]]
    calls = np.zeros(3 * len(facts), MERGED)  # one for each leg, and the stretches between legs' ends
    calls = calls[: _merge(facts.take(order), keep_every_leg, calls)]
    for name in RELATED_LEGS:
        calls[name] = order[calls[name]]
    return calls.take(np.argsort(calls["leg"], kind="stable"))


def close_dialogs(facts: np.ndarray, longest_ms: int) -> np.ndarray:
    """Give each answered INVITE the talk up to its BYE. Returns which legs are a BYE that has no such INVITE.

    An INVITE with no BYE becomes the answer of a call in progress.
    """
    ends = np.flatnonzero(facts["opens"] | facts["closes"])
    ends = ends[np.lexsort((facts["closes"][ends], facts["dial_ms"][ends], facts["call_key"][ends]))]
    is_stray = np.zeros(len(facts), bool)
    _close(facts, ends, longest_ms, is_stray)
    return is_stray


@no_alloc
def _close(legs: np.ndarray, ends: np.ndarray, longest_ms: int, is_stray: np.ndarray) -> None:
    opened = -1
    for i in ends:
        leg = legs[i]
        is_its_call = opened >= 0 and legs[opened]["call_key"] == leg["call_key"]
        is_its_call = is_its_call and leg["dial_ms"] - legs[opened]["start_ms"] <= longest_ms
        is_up = is_its_call and legs[opened]["event"] == ANSWER
        if leg["opens"] and not is_up:  # any other is a re-INVITE
            opened = i
            leg["event"] = ANSWER
            leg["end_ms"] = leg["start_ms"] + longest_ms
        elif leg["closes"] and is_up:
            legs[opened]["event"] = END
            legs[opened]["end_ms"] = leg["dial_ms"]
            legs[opened]["talk_ms"] = leg["dial_ms"] - legs[opened]["start_ms"]
        elif leg["closes"] and not is_its_call:
            is_stray[i] = True


def link_relays(facts: np.ndarray) -> None:
    """Where a switch logs no id for the whole call, give the legs of a chain of relays one key."""
    into_relays = np.flatnonzero((facts["target"] == RELAY) & ~facts["has_call_id"])
    if len(into_relays):
        _link_by_next_leg(facts, into_relays)
        _link_by_channel(facts, into_relays)


def _matches(keys: np.ndarray, among: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which keys are among the others, and the place of each that is."""
    order = np.argsort(among, kind="stable")
    places = order[np.searchsorted(among[order], keys).clip(max=len(among) - 1)]
    is_found = among[places] == keys
    return is_found, places[is_found]


def _link_by_next_leg(facts: np.ndarray, into_relays: np.ndarray) -> None:
    """A leg's key is the id of the leg that it made. That one may have made a third, or may name the first."""
    keys = facts["call_key"]
    is_found, places = _matches(keys[into_relays], facts["origin_key"][into_relays])
    legs = into_relays[is_found]
    next_legs = into_relays[places]
    name_each_other = keys[next_legs] == facts["origin_key"][legs]
    keys[legs[name_each_other]] = np.minimum(keys[legs], keys[next_legs])[name_each_other]
    _mark_b_legs(facts, legs[name_each_other], next_legs[name_each_other])
    for _ in range(LONGEST_CHAIN):
        keys[legs] = keys[next_legs]


def _mark_b_legs(facts: np.ndarray, legs: np.ndarray, partners: np.ndarray) -> None:
    """Of two legs that name each other, the B leg is the one dialled later, or else the one that was written first."""
    later_ms = facts["dial_ms"][legs] - facts["dial_ms"][partners]
    b_legs = legs[(later_ms > 0) | ((later_ms == 0) & (legs < partners))]
    facts["is_child"][b_legs] = True
    facts["target"][b_legs] = INSIDE


def _link_by_channel(facts: np.ndarray, into_relays: np.ndarray) -> None:
    """A leg out of a relay takes the key of the leg into it."""
    children = np.flatnonzero((facts["origin"] == RELAY) & ~facts["has_call_id"])
    is_found, places = _matches(facts["origin_key"][children], facts["target_key"][into_relays])
    children = children[is_found]
    parents = into_relays[places]
    dial_ms = facts["dial_ms"]
    # A relay's name comes round again after a restart.
    near = dial_ms[children] >= dial_ms[parents] - LONGEST_GAP_MS
    near &= dial_ms[children] <= facts["end_ms"][parents] + LONGEST_GAP_MS
    for _ in range(LONGEST_CHAIN):
        facts["call_key"][children[near]] = facts["call_key"][parents[near]]


@no_alloc
def _merge(legs: np.ndarray, keep_every_leg: bool, calls: np.ndarray) -> int:
    """`legs` are in order of call, then of dialling. Returns the number of calls."""
    count = 0
    first = 0
    while first < len(legs):
        stop = _end_of_call(legs, first)
        first_call = count
        for i in range(first, stop):
            if keep_every_leg:
                count = _add(calls, count, legs, i, legs[i]["start_ms"], legs[i]["start_ms"] + legs[i]["talk_ms"])
            elif legs[i]["talk_ms"] > 0 and legs[i]["target"] >= INSIDE:
                count = _add_far_leg(calls, first_call, count, legs, i)
        for i in range(first, stop):
            if not keep_every_leg and legs[i]["talk_ms"] > 0 and legs[i]["target"] < INSIDE:
                count = _add_near_leg(calls, first_call, count, legs, i)
        if count == first_call:
            farthest = _farthest(legs, first, stop)
            attempt_ms = legs[farthest if legs[farthest]["opens"] else first]["start_ms"]
            count = _add(calls, count, legs, farthest, attempt_ms, attempt_ms)
        for call in range(first_call, count):
            _find_related_legs(calls, call, legs, first, stop)
        first = stop
    return count


@inline
def _end_of_call(legs: np.ndarray, first: int) -> int:
    end_ms = legs[first]["end_ms"]
    for i in range(first + 1, min(len(legs), first + MOST_LEGS)):
        if legs[i]["call_key"] != legs[first]["call_key"] or legs[i]["dial_ms"] > end_ms + LONGEST_GAP_MS:
            return i
        end_ms = max(end_ms, legs[i]["end_ms"])
    return min(len(legs), first + MOST_LEGS)


@no_alloc
def _add(calls: np.ndarray, count: int, legs: np.ndarray, leg: int, start_ms: int, end_ms: int) -> int:
    calls[count]["leg"] = leg
    calls[count]["start_ms"] = start_ms
    calls[count]["end_ms"] = end_ms
    calls[count]["cost"] = legs[leg]["cost"]
    return count + 1


@inline
def _touches(call: np.ndarray, leg: np.ndarray) -> bool:
    return leg["start_ms"] <= call["end_ms"] + TOUCHING_MS and call["start_ms"] <= leg["end_ms"] + TOUCHING_MS


@inline
def _add_far_leg(calls: np.ndarray, first_call: int, count: int, legs: np.ndarray, i: int) -> int:
    """Rule 1."""
    leg = legs[i]
    for c in range(first_call, count):
        call = calls[c]
        if legs[call["leg"]]["target_key"] == leg["target_key"] and _touches(call, leg):
            follows = leg["start_ms"] >= call["end_ms"] and min(call["cost"], leg["cost"]) >= 0
            call["cost"] = call["cost"] + leg["cost"] if follows else max(call["cost"], leg["cost"])
            call["start_ms"] = min(call["start_ms"], leg["start_ms"])
            call["end_ms"] = max(call["end_ms"], leg["end_ms"])
            if leg["is_child"] and not legs[call["leg"]]["is_child"]:
                call["leg"] = i  # it has the number that the relay dialled
            return count
    return _add(calls, count, legs, i, leg["start_ms"], leg["end_ms"])


@inline
def _add_near_leg(calls: np.ndarray, first_call: int, count: int, legs: np.ndarray, i: int) -> int:
    """Rule 2."""
    leg = legs[i]
    is_alone = True
    for c in range(first_call, count):
        if _touches(calls[c], leg) and not _are_parallel(legs[calls[c]["leg"]], leg):
            is_alone = False
    if is_alone:
        return _add(calls, count, legs, i, leg["start_ms"], leg["end_ms"])
    if count == first_call + 1:
        calls[first_call]["cost"] = max(calls[first_call]["cost"], leg["cost"])

    at_ms = leg["start_ms"]
    while at_ms < leg["end_ms"]:
        before, after = _neighbours(calls, first_call, count, at_ms)
        if before >= 0 and calls[before]["end_ms"] > at_ms:
            at_ms = calls[before]["end_ms"]
            continue
        # No call covers the talk from here until the next call, or until the leg's end.
        is_tail = after < 0 or calls[after]["start_ms"] > leg["end_ms"] + TOUCHING_MS
        until_ms = leg["end_ms"] if is_tail else calls[after]["start_ms"]
        # Time in a menu must not be priced as talk with a number that was dialled from it.
        is_brief = until_ms - at_ms <= SETTING_UP_MS
        goes_on = is_tail and leg["target"] == RELAY
        if before >= 0 and (is_brief or goes_on or legs[calls[before]["leg"]]["target"] != OUTSIDE):
            calls[before]["end_ms"] = until_ms
        elif not is_tail and (is_brief or legs[calls[after]["leg"]]["target"] != OUTSIDE):
            calls[after]["start_ms"] = at_ms
        else:
            count = _add(calls, count, legs, i, at_ms, until_ms)
            calls[count - 1]["cost"] = UNRATED
        at_ms = until_ms
    return count


@inline
def _neighbours(calls: np.ndarray, first_call: int, count: int, at_ms: int) -> tuple[int, int]:
    """The call that has begun and lasts longest, if it reaches this moment, and the next to begin. Each may be -1."""
    before = -1
    after = -1
    for c in range(first_call, count):
        call = calls[c]
        if call["start_ms"] > at_ms:
            if after < 0 or call["start_ms"] < calls[after]["start_ms"]:
                after = c
        elif call["end_ms"] + TOUCHING_MS >= at_ms and (before < 0 or call["end_ms"] > calls[before]["end_ms"]):
            before = c
    return before, after


@inline
def _are_parallel(one: np.ndarray, other: np.ndarray) -> bool:
    """Whether two legs went from real channels into different relays, whose other halves were not logged."""
    into_relays = one["target"] == RELAY and other["target"] == RELAY
    return into_relays and not one["is_child"] and not other["is_child"] and one["target_key"] != other["target_key"]


@inline
def _farthest(legs: np.ndarray, first: int, stop: int) -> int:
    """The first leg to a trunk, or else to a phone, or else to a relay. One that was answered comes before all."""
    best = first
    for i in range(first, stop):
        if (legs[i]["opens"], legs[i]["target"]) > (legs[best]["opens"], legs[best]["target"]):
            best = i
    return best


@inline
def _find_related_legs(calls: np.ndarray, c: int, legs: np.ndarray, first: int, stop: int) -> None:
    call = calls[c]
    own = call["leg"]
    call["first_leg"] = own
    call["rung_leg"] = own
    for i in range(stop - 1, first - 1, -1):  # backwards, so that the earliest is what remains
        if legs[own]["is_child"] and not legs[i]["is_child"]:
            call["first_leg"] = i
        if legs[own]["target"] == NOTHING and legs[i]["target"] == INSIDE:
            call["rung_leg"] = i
    call["previous_leg"] = call["first_leg"]
    for i in range(first, stop):
        if legs[own]["origin"] == RELAY and legs[i]["target_key"] == legs[own]["origin_key"]:
            call["previous_leg"] = i
    call["handing_leg"] = _handing_leg(legs, own, first)


@inline
def _handing_leg(legs: np.ndarray, own: int, first: int) -> int:
    """It is `own` if there is none. A line that talked counts before one that only rang."""
    found = own
    for i in range(first, own):
        has_line = legs[i]["origin"] == INSIDE or legs[i]["target"] == INSIDE
        had_ended = legs[i]["end_ms"] <= legs[own]["dial_ms"] + TOUCHING_MS
        if has_line and had_ended and (found == own or legs[i]["talk_ms"] > 0 or legs[found]["talk_ms"] == 0):
            found = i
    return found
