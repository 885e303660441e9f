"""Looking at the calls behind a bound that `routes` has found passed, and claiming them as narrowly as may be."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from dialwatch_core.attacks.attack import Claim
from dialwatch_core.calls import DAY, HOUR
from dialwatch_core.intruders.claims import HIGH_COST_ONLY, OUTGOING, bounds_of
from dialwatch_core.intruders.wholesale import TRUNK
from dialwatch_core.numbers.kinds import POWERS
from dialwatch_core.numbers.prefixes import range_in
from dialwatch_core.ranges.counters import CALLS, COST, OF_CALLER, OF_NUMBERS, OF_ROUTE, Counters, subject_of
from dialwatch_core.ranges.routes import (
    CALLER,
    FLOOD,
    LEAST_NARROW_CALLS,
    LONG,
    LONG_MS,
    NUMBERS,
    ROUTE_CHAIN,
    SHORT,
    SHORT_MS,
    SURGE_OF,
    WEAK,
)
from dialwatch_core.ranges.sightings import A_LINES, ROUTE, destination_in, lengths_of, ranges_of
from dialwatch_core.ranges.subjects import between

AHEAD_MS = 2 * HOUR  # that a claim on a caller id or a destination reaches on. One on numbers reaches on for a day.
BEHIND_MS = 3 * HOUR  # that it reaches back, for the first calls of passers-by in partitions that are behind
NEARLY_ALL = 0.9
TIMES_USUAL = 2.5  # the pace above which calls are a surge's
MOST_OF_A_SURGE = 0.6  # that a few ranges must have, for the claims to be on them
MOST_RANGES = 20
MAIN_SHARE = 0.2  # of a sign, that makes a caller id one of its own


class RouteSign(NamedTuple):
    which: int
    at_ms: int
    calls: np.ndarray
    measure: int  # the place of the sum that shows it
    claims: list[Claim]
    look: np.void
    is_weak: bool = False  # it may join an episode, but is no news

    @property
    def weights(self) -> np.ndarray:
        return _weights(self.calls, self.measure)

    @property
    def is_of_money(self) -> bool:
        return self.measure in (COST, LONG)

    def main_callers(self, share: float = MAIN_SHARE) -> list[int]:
        return [one for one in _main(self.calls["caller"], self.weights, share) if one]


def _weights(calls: np.ndarray, measure: int) -> np.ndarray:
    if measure == COST:
        return calls["cost"]
    lengths_ms = lengths_of(calls)
    return (
        1.0
        * {CALLS: lengths_ms >= 0, LONG: lengths_ms >= LONG_MS, SHORT: (lengths_ms > 0) & (lengths_ms <= SHORT_MS)}[
            measure
        ]
    )


def _main(values: np.ndarray, weights: np.ndarray, share: float) -> list[int]:
    different, places = np.unique(values, return_inverse=True)
    return different[np.bincount(places, weights) >= share * weights.sum()].tolist()


def is_narrow(claim: Claim) -> bool:
    return claim.scope == OUTGOING


def claimed(calls: np.ndarray, claims: Iterable[Claim]) -> np.ndarray:
    """Whether each sighting fits one of the claims, as `find_claim` would have it."""
    numbers = calls["number"]
    widened = numbers * POWERS[18 - POWERS.searchsorted(numbers, "right").clip(1, 18)]
    ends_ms, lengths_ms = calls["end_ms"], lengths_of(calls)
    fits = np.zeros(len(calls), bool)
    for claim in claims:
        low, high = bounds_of(claim.prefix)
        its = (widened >= low) & (widened <= high) if claim.prefix else calls["caller"] == claim.caller
        if its.any():
            its &= (ends_ms >= claim.first_ms) & (ends_ms <= claim.last_ms)
            fits |= its & (lengths_ms >= claim.shortest_ms) & (lengths_ms <= claim.longest_ms)
    return fits


def serials_of_route(counters: Counters, customer: int, number: int, first_ms: int, last_ms: int) -> np.ndarray:
    """Of the whole hours that hold that span."""
    route = subject_of(OF_ROUTE, np.uint64(customer), destination_in(number))
    return counters.serials(counters.book.hours, route, first_ms // HOUR, last_ms // HOUR, ROUTE_CHAIN, ROUTE)


def _onset_ms(calls: np.ndarray, weights: np.ndarray, usual: float, span_ms: int) -> int:
    """The end of the call from which there has been most beyond a multiple of the usual pace."""
    left = weights[::-1].cumsum()[::-1] - TIMES_USUAL * usual * (calls["end_ms"][-1] - calls["end_ms"]) / span_ms
    return int(calls["end_ms"][left.argmax()])


class RouteSigns:
    """Those of the call that has just been logged."""

    def __init__(self, counters: Counters, call: np.void, looks: np.ndarray) -> None:
        self._counters = counters
        self._looks = looks
        self.call = call
        self.customer = int(call["customer"])
        self.number = int(call["number"])
        self.at_ms = int(call["end_ms"])
        self.route = subject_of(OF_ROUTE, call["customer"], destination_in(self.number))

    @property
    def goes_on(self) -> bool:
        """Of a surge, as is the next."""
        return bool(self._looks["goes_on"][SURGE_OF])

    @property
    def is_of_money(self) -> bool:
        return self._looks["which"][SURGE_OF] in (COST, LONG)

    def wide_claim(self, which: int, first_ms: int) -> Claim:
        claim = Claim(destination_in(self.number), HIGH_COST_ONLY, first_ms, self._until_ms(AHEAD_MS))
        return claim._replace(shortest_ms=1, longest_ms=SHORT_MS) if which == FLOOD else claim

    def _until_ms(self, ahead_ms: int) -> int:
        """A full hour, so that claims change no oftener."""
        return (self.at_ms + ahead_ms) // HOUR * HOUR

    def _subject(self, which: int) -> int:
        if which == CALLER:
            return subject_of(OF_CALLER, self.call["customer"], int(self.call["caller"]))
        return subject_of(OF_NUMBERS, self.call["customer"], range_in(self.number))

    def find(self, which: int, explaining: list[Claim]) -> RouteSign | None:
        look = self._looks[which]
        if which in (CALLER, NUMBERS):
            return self._narrow(which, look)
        first_ms = self.at_ms - (DAY if which == FLOOD else (int(look["hours"]) - 1) * HOUR)
        calls = self._counters.sightings(
            serials_of_route(self._counters, self.customer, self.number, first_ms, self.at_ms)
        )
        if which == SURGE_OF:
            return self._surge(calls, look, explaining)
        claim = self.wide_claim(FLOOD, _onset_ms(calls, _weights(calls, SHORT), look["observed"] / 100, DAY))
        calls = between(calls, (self.at_ms // HOUR - int(look["hours"]) + 1) * HOUR - 1, claim.last_ms)
        return RouteSign(FLOOD, self.at_ms, calls, SHORT, [claim], look)

    def _narrow(self, which: int, look: np.void) -> RouteSign | None:
        counters, subject, day = self._counters, self._subject(which), self.at_ms // DAY
        known = counters.sightings(counters.serials(counters.book.narrow, subject, day - 3, day, which, ROUTE))
        at_ms = int(known["end_ms"][-1])
        calls = between(known, at_ms - DAY, at_ms)
        spent = float(calls["cost"].sum() - calls["cost"].max())
        is_of_money = spent >= look["least"] and len(calls) >= LEAST_NARROW_CALLS
        is_weak = not is_of_money and len(calls) < look["least_calls"]
        if is_weak:
            is_worth_joining = which == NUMBERS and spent >= WEAK * look["least"] > 5 * look["usual"]
            if look["least_calls"] > 2 * len(calls):
                more = (look["least"] - calls["cost"].sum()) / (1 if which == CALLER else 2)
                counters.rest(counters.book.narrow, subject, day, min(more, WEAK * look["least"]), self.at_ms // HOUR)
            if not is_worth_joining:
                return None
        measure = COST if is_of_money or is_weak else CALLS
        weights = _weights(calls, measure)
        if which == CALLER:
            first_ms = _onset_ms(calls, weights, max(look["usual"], look["least"] / 20), DAY)
            claim = Claim(0, OUTGOING, first_ms, self._until_ms(2 * AHEAD_MS), caller=int(self.call["caller"]))
            return RouteSign(which, at_ms, calls, measure, [claim], look)
        prefix = range_in(self.number)
        if numbers := _main(calls["number"], weights, NEARLY_ALL):
            prefix = numbers[0]
            calls = calls.compress(calls["number"] == prefix)
        first_ms = _onset_ms(calls, _weights(calls, measure), look["usual"] * (measure == COST), DAY)
        if not look["usual"]:
            first_ms = int(known["end_ms"][np.isin(known["number"], calls["number"]).argmax()])
            first_ms -= BEHIND_MS * bool(self.call["sort"] != TRUNK)
        return RouteSign(
            which, at_ms, calls, measure, [Claim(prefix, OUTGOING, first_ms, self._until_ms(DAY))], look, is_weak
        )

    def _surge(self, calls: np.ndarray, look: np.void, explaining: list[Claim]) -> RouteSign | None:
        measure, usual = int(look["which"]), float(look["usual"])
        weights = _weights(calls, measure)
        is_explained = claimed(calls, explaining) | (calls["owner"] == A_LINES)
        left = look["observed"] - weights[is_explained].sum()
        if left < look["least"] and is_explained.any():
            return None
        at_ms = int(calls["end_ms"][-1])
        weights = weights * ~is_explained
        ranges = ranges_of(calls)
        different, firsts, places, counts = np.unique(
            ranges, return_index=True, return_inverse=True, return_counts=True
        )
        sums = np.bincount(places, weights)
        stands_out = (counts >= 3) & (sums >= (left - usual) / MOST_RANGES)
        if sums[stands_out].sum() >= MOST_OF_A_SURGE * (left - usual):
            starts = zip(different[stands_out].tolist(), calls["end_ms"][firsts[stands_out]].tolist(), strict=True)
            claims = [Claim(prefix, OUTGOING, first_ms, self._until_ms(DAY)) for prefix, first_ms in starts]
        else:
            span_ms = DAY if measure == COST else int(look["hours"]) * HOUR
            claims = [self.wide_claim(SURGE_OF, _onset_ms(calls, weights, usual, span_ms))]
        return RouteSign(SURGE_OF, at_ms, calls, measure, claims, look)

    def settle(self, sign: RouteSign, is_young: bool) -> None:
        """After a sign that has its episode. What is narrow never becomes usual; a surge does, after its first days."""
        counters = self._counters
        days = range(
            max(min(claim.first_ms for claim in sign.claims) // DAY, self.at_ms // DAY - 1), self.at_ms // DAY + 1
        )
        if sign.which in (CALLER, NUMBERS):
            subject = self._subject(sign.which)
            counters.mark_attacked(counters.book.days, subject, days)
            counters.rest(
                counters.book.narrow,
                subject,
                days[-1],
                2 * float(sign.calls["cost"].sum()) or np.inf,
                self.at_ms // HOUR,
            )
        if is_young and sign.which != FLOOD:
            counters.mark_attacked(counters.book.days, self.route, days)
