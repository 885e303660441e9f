"""From some calls that are blamed on an intruder, to claims that also take in the earlier and later calls that fit.

Each destination is decided apart, by what the owner does there:

| the owner                  | the claim is on                                                                        |
|----------------------------|----------------------------------------------------------------------------------------|
| calls few numbers, or none | the whole destination, sparing those numbers. At home, it is on the ranges.            |
| calls many numbers         | the ranges that the intruder comes back to                                             |
| calls those ranges too     | the new numbers that the intruder comes back to                                        |
| calls the same numbers     | those numbers, or the destination, but only for the stretch that is far above the usual |

A claim reaches back over the calls to its numbers, as long as no pause is longer than an attack lingers.
All arrays of calls are rows of PRICED.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

import numpy as np

from dialwatch_core.attacks.attack import Claim
from dialwatch_core.calls import DAY, HOUR, MINUTE, NEVER_MS
from dialwatch_core.intruders.claims import HIGH_COST_ONLY, LINGERS_MS, OUTGOING, SPARED
from dialwatch_core.intruders.habits import REAL_MONEY, TALK_MS
from dialwatch_core.intruders.pricing import CHEAP, HIGH_RATE
from dialwatch_core.joins import distinct, is_in
from dialwatch_core.numbers.prefixes import packed_destination, packed_ranges
from dialwatch_core.windows.store import NONE

MOST_CLAIMS = 500  # of one attack, since every costly call of its line is held against each
MOST_SPARED = 30  # in one destination
FEW_NUMBERS = 8
A_CROWD = 40  # of numbers, among which some will share a range by chance
SLIGHT = 0.3  # of the attack's money. With less, a cheap or familiar destination is the owner's.
AT_HOME = 0.6  # likewise for home numbers, since an intruder goes either there or abroad
RENTED_SHARE = 0.2  # of an attack's calls, or so many, that show a range to be rented
RENTED_CALLS = 20
TEST_CALL_MS = MINUTE
NEW_FOR_MS = 16 * DAY  # a number that the line has called for longer is the owner's
SETTLING_MS = 2 * DAY  # and so is one from the line's first days, if it is older than a day
TIMES_USUAL = 3.0  # the owner's mean pace, above which a stretch of calls is the intruder's
OUT_OF_ORDER_MS = HOUR  # that a claim reaches back further, for records that are yet to come
AHEAD_MS = 20 * MINUTE  # that a stretch which is going on reaches on


def owners(calls: np.ndarray) -> np.ndarray:
    """Whether each counts as the line's past."""
    return (calls["claim"] == NONE) | calls["is_habit"]


def claimable(calls: np.ndarray) -> np.ndarray:
    return owners(calls) & ~calls["is_excused"] & ~calls["incoming"]


def money_of(calls: np.ndarray) -> np.ndarray:
    """With a minute more, so that a call that was not answered has some weight."""
    return calls["cost"] + calls["rate"]


def among(calls: np.ndarray, some: np.ndarray) -> np.ndarray:
    """Whether each call is one of `some`, which come from another listing."""
    ours, theirs = (part["peer"] * np.uint64(1_000_003) + part["start_ms"].astype(np.uint64) for part in (calls, some))
    return is_in(ours, theirs) & ~calls["incoming"]


def rented_numbers(calls: np.ndarray, scale: float) -> np.ndarray:
    """The numbers in the high-cost ranges that an attack's calls keep to. Resold calls go to anybody's relatives.

    One call that nobody answered shows nothing, and may be the owner's.
    """
    _, places, counts = np.unique(packed_ranges(calls["peer"]), return_inverse=True, return_counts=True)
    is_kept_to = counts[places] >= min(RENTED_SHARE * len(calls), RENTED_CALLS)
    is_kept_to &= (counts[places] > 1) | (calls["end_ms"] > calls["start_ms"])
    return np.unique(calls["peer"][is_kept_to & (calls["rate"] >= HIGH_RATE * scale)])


def _are_regulars(calls: np.ndarray, blamed: np.ndarray, ranges: np.ndarray) -> np.ndarray:
    """Whether each call's number is one that the owner talked to before, and is blamed only for being amid a raid."""
    is_earlier = owners(calls) & ~blamed & (calls["end_ms"] < calls["end_ms"][blamed].min())
    is_old = is_in(calls["peer"], calls["peer"][is_earlier & (calls["end_ms"] - calls["start_ms"] >= TEST_CALL_MS)])
    is_regular = is_old & ~is_in(ranges, ranges[blamed & ~is_old])
    money = money_of(calls) * blamed
    return is_regular & (money[is_regular].sum() < money.sum() / 3)


class Blame:
    """`spent` is on the claims that are `held`. `calls` are all that the line retains, since `began_ms`."""

    def __init__(self, held: Iterable[Claim], spent: float, calls: np.ndarray, began_ms: int, scale: float) -> None:
        self._claims = {(claim.prefix, claim.scope): claim for claim in held if claim.prefix}
        self._spent = spent
        self._calls = calls
        self._began_ms = began_ms
        self._scale = scale

    @property
    def claims(self) -> list[Claim]:
        """Those that spare a number come first."""
        return sorted(self._claims.values(), key=lambda claim: (claim.scope != SPARED, claim))

    @property
    def _has_a_claim(self) -> bool:
        return any(scope != SPARED for _, scope in self._claims)

    @property
    def _is_at_home(self) -> bool:
        calls = self._calls
        return not calls["abroad"][~owners(calls)].any()

    def add(self, blamed: np.ndarray) -> None:
        """`blamed` marks the attack's calls of late, whether or not it owns them yet."""
        calls = self._calls
        money = (money_of(calls) + 1e-9) * blamed
        for destination in distinct(calls["destination"][blamed & claimable(calls)]):
            there = calls["destination"] == destination
            self._add_destination(
                calls[there], blamed[there], money[there].sum() / max(money.sum(), self._spent), money.sum()
            )
        if blamed.any() and not self._has_a_claim:
            there = calls["destination"] == calls["destination"][money.argmax()]
            prefix = packed_destination(int(calls["peer"][money.argmax()])) if calls["abroad"][there].all() else 0
            self._add_stretch(calls[there], blamed[there], prefix)
        if blamed.any():
            self._add_strays(int(calls["end_ms"][blamed].min()), int(calls["end_ms"][blamed].max()))

    def claim(self, prefix: int, scope: int, first_ms: int, last_ms: int = NEVER_MS) -> None:
        if held := self._claims.get((prefix, scope)):
            first_ms = min(first_ms, held.first_ms)
            last_ms = max(last_ms, held.last_ms)
        if held or len(self._claims) < MOST_CLAIMS:
            self._claims[prefix, scope] = Claim(prefix, scope, first_ms, last_ms)

    def _add_destination(self, calls: np.ndarray, blamed: np.ndarray, share: float, all_money: float) -> None:
        has_talked = calls["peer"][calls["incoming"] & (calls["end_ms"] - calls["start_ms"] >= TALK_MS)]
        blamed = blamed[~calls["incoming"]]
        calls = calls[~calls["incoming"]]
        ranges = packed_ranges(calls["peer"])
        is_regular = _are_regulars(calls, blamed, ranges)
        blamed = blamed & ~is_regular
        onset_ms = int(calls["end_ms"][blamed].min())

        # The intruder's numbers are new ones: those that are blamed, their neighbours, and those that were only tested.
        is_new = self._are_new(calls, onset_ms) & ~is_in(calls["peer"], has_talked) & ~is_regular
        talked_to = calls["peer"][calls["end_ms"] - calls["start_ms"] >= TEST_CALL_MS]
        was_tested = ~is_in(calls["peer"], talked_to) & (calls["end_ms"] >= onset_ms - LINGERS_MS)
        in_blamed_range = is_new & is_in(ranges, ranges[blamed & is_new])
        theirs = in_blamed_range | (is_new & was_tested)
        known = Counter(calls["peer"][owners(calls) & ~theirs & (~is_new | (calls["end_ms"] < onset_ms))].tolist())
        is_cheap = calls["rate"].max() < CHEAP * self._scale
        is_held = any(packed_destination(held) == packed_destination(int(calls["peer"][0])) for held, _ in self._claims)
        is_usual = bool(known and not is_held) or is_cheap
        least = SLIGHT * is_usual if calls["abroad"].any() else AT_HOME * (not (is_held and self._is_at_home))
        if share < least and not calls["listed"].any():
            return

        prefix = packed_destination(int(calls["peer"][blamed][0])) if calls["abroad"].all() else 0
        if prefix and len(known) <= FEW_NUMBERS and in_blamed_range.any():
            self.claim(prefix, HIGH_COST_ONLY, int(calls["end_ms"][theirs].min()) - OUT_OF_ORDER_MS)
            taken = theirs
        elif len(known) > A_CROWD:
            taken = self._add_from_a_crowd(calls, blamed, is_new)
            known.clear()
        else:
            prefixes, counts = np.unique(ranges[in_blamed_range], return_counts=True)
            taken = in_blamed_range & is_in(ranges, prefixes[counts > bool(prefix)])
            for one in distinct(ranges[taken]):
                self.claim(one, OUTGOING, int(calls["end_ms"][taken & (ranges == one)].min()) - OUT_OF_ORDER_MS)
            known = Counter({peer: known[peer] for peer in calls["peer"][is_in(ranges, ranges[taken])].tolist()})
        for peer, _ in (+known).most_common(MOST_SPARED):
            if (peer, OUTGOING) not in self._claims:
                self.claim(peer, SPARED, 0)
        for peer in distinct(calls["peer"][taken & in_blamed_range]):
            self._claims.pop((peer, SPARED), None)

        rest = blamed & ~taken & ~calls["is_excused"]
        is_most_there = money_of(calls)[rest].sum() > money_of(calls)[blamed].sum() / 2
        if is_most_there and (
            calls["in_surge"].any() or calls["listed"].any() or money_of(calls)[rest].sum() > all_money / 2
        ):
            self._add_stretch(calls, rest, prefix)

    def _add_from_a_crowd(self, calls: np.ndarray, blamed: np.ndarray, is_new: np.ndarray) -> np.ndarray:
        """Claim the ranges that only the intruder calls, or else its numbers. Returns which calls that takes."""
        ranges = packed_ranges(calls["peer"])
        is_early = calls["end_ms"] < calls["end_ms"][blamed].min()
        is_shared = is_in(ranges, ranges[owners(calls) & is_early & ~is_in(calls["peer"], calls["peer"][blamed])])
        prefixes = np.where(is_shared, calls["peer"], ranges)
        found, counts = np.unique(prefixes[blamed & is_new], return_counts=True)
        is_whole_range = ~is_in(found, calls["peer"])
        held = [prefix for prefix, scope in self._claims if scope == OUTGOING]
        taken = is_new & is_in(prefixes, np.append(found[counts >= 2 + is_whole_range], np.array(held, np.uint64)))
        if money_of(calls)[taken & blamed].sum() < money_of(calls)[blamed].sum() / 2:
            return np.zeros(len(calls), bool)
        for prefix in distinct(prefixes[taken]):
            self.claim(prefix, OUTGOING, int(calls["end_ms"][taken & (prefixes == prefix)].min()) - OUT_OF_ORDER_MS)
        return taken

    def _are_new(self, calls: np.ndarray, onset_ms: int) -> np.ndarray:
        """Whether each call's number was first called by the owner lately, and has had no long pause since."""
        past = calls[owners(calls) & (calls["end_ms"] < onset_ms)]
        past = past[np.lexsort((past["end_ms"], past["peer"]))]
        ends_ms = past["end_ms"]
        is_last = np.append(past["peer"][1:] != past["peer"][:-1], True)[: len(past)]
        pauses_ms = np.where(is_last, onset_ms, np.roll(ends_ms, -1)) - ends_ms
        old_until_ms = max(onset_ms - NEW_FOR_MS, min(self._began_ms + SETTLING_MS, onset_ms - DAY))
        is_old = (ends_ms <= old_until_ms) | (pauses_ms > LINGERS_MS) | past["is_excused"]
        return ~is_in(calls["peer"], past["peer"][is_old])

    def _add_stretch(self, calls: np.ndarray, blamed: np.ndarray, prefix: int) -> None:
        """The owner calls these numbers too. The stretch is the one with most money above a multiple of their pace."""
        some = calls[blamed]
        onset_ms = int(some["end_ms"].min())
        before = calls["cost"][owners(calls) & (calls["end_ms"] < onset_ms)].sum()
        pace = TIMES_USUAL * before / max(onset_ms - self._began_ms, DAY)
        money = money_of(some)
        above = np.cumsum(money) - pace * (some["end_ms"] - onset_ms)
        last = int(np.argmax(above - np.minimum.accumulate(above - money)))
        first = int(np.argmin((above - money)[: last + 1]))
        is_slight = above[last] - above[first] + money[first] < REAL_MONEY * self._scale / 2
        if is_slight and self._has_a_claim and not some["listed"].any():
            return
        goes_on = last == len(some) - 1 and last > first
        span = int(some["end_ms"][first]), int(some["end_ms"][last]) + AHEAD_MS * goes_on
        peers = distinct(some["peer"][first : last + 1])
        if prefix and len(peers) > FEW_NUMBERS:
            self.claim(prefix, HIGH_COST_ONLY, *span)
        for peer in peers:
            self._claims.pop((peer, SPARED), None)
            if not prefix or len(peers) <= FEW_NUMBERS:
                self.claim(peer, OUTGOING, *span)

    def _add_strays(self, onset_ms: int, last_ms: int) -> None:
        """Test calls, and calls close to the blamed ones, to high-cost places where the owner has never talked."""
        calls = self._calls
        ends_ms = calls["end_ms"]
        is_short = ends_ms - calls["start_ms"] < TEST_CALL_MS
        is_near = (ends_ms >= onset_ms - np.where(is_short, LINGERS_MS, DAY / 2)) & (ends_ms <= last_ms + DAY)
        familiar = calls["destination"][owners(calls) & ~is_near & ~(is_short & calls["incoming"])]
        is_high_cost = calls["rate"] >= np.where(is_short, CHEAP, HIGH_RATE) * self._scale
        is_free = (calls["claim"] == NONE) & ~calls["incoming"] & calls["abroad"]
        strays = calls[is_free & is_near & is_high_cost & ~is_in(calls["destination"], familiar)]
        for call, prefix in zip(strays, packed_ranges(strays["peer"]).tolist(), strict=True):
            if (packed_destination(int(call["peer"])), HIGH_COST_ONLY) not in self._claims:
                self.claim(prefix, OUTGOING, int(call["end_ms"]))
