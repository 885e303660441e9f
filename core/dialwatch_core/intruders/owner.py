"""How likely a line's owner was to make each of today's high-cost calls: by its past, backed off to the network's.

With n the weighted count of a value among the line's past high-cost calls, N that of all the trait's values, and p the
network's share, the owner's probability is (n + 3p) / (N + 3).
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dialwatch_core.calls import DAY, IN
from dialwatch_core.intruders.claims import Claims, find_claim, first_claim, scopes_of
from dialwatch_core.intruders.describing import day_cell, hour_cell
from dialwatch_core.intruders.pricing import MOST_PAST
from dialwatch_core.intruders.traits import (
    CELL_NAMES,
    DAY_OF_WEEK,
    FIRST_CELL,
    HOUR_OF_DAY,
    N_CELLS,
    N_TRAITS,
    SUSPECT,
    Described,
    normalised,
)
from dialwatch_core.jit import by_reference, inline, no_alloc, wide
from dialwatch_core.windows.channels import HOME, end_of, start_of
from dialwatch_core.windows.store import NONE, Store

BACK_OFF_CALLS = 3.0  # the weight of the network's shares, against the line's own calls
MOST_WEIGHT = 60.0  # of the line's own, so that no habit is ever taken for certain
OTHER_CALLS_WEIGHT = 15.0  # at most: the line's other outgoing calls also tell when its owner is awake
OTHER_CALLS = 200  # of those are looked at, at even steps
HEAD_START_DAYS = 1.0  # a line with no past is taken to have had this long without a high-cost call
SHIPPED_LINES = 30.0  # the weight of the shipped shares, against the lines of a sample
REMEMBERED = 0.92  # of the near misses, from one sample to the next


@by_reference
class Usual(NamedTuple):
    """The network's honest high-cost calls, in the form that the kernel reads."""

    shares: np.ndarray  # by cell
    first_calls: float  # over the days that a line has gone without a high-cost call, the chance of one today
    least_chance: float = 0.0  # of an intruder, that they reach no more often than the rate of false alerts allows


@dataclass
class Network:
    """What a sample of lines showed of their high-cost calls. Those of several partitions add up."""

    counts: dict[str, float] = field(default_factory=dict)  # by cell name; a busy line counts as a few calls
    first_calls: float = 0.0  # lines that made their first high-cost call that day
    chances: float = 0.0  # how many would have, if Usual.first_calls were 1
    near_misses: float = 0.0  # lines that came near an alert, in this sample and fading from earlier ones
    lines: float = 0.0  # among how many

    def __post_init__(self) -> None:
        amounts = (self.first_calls, self.chances, self.near_misses, self.lines, *self.counts.values())
        if not all(0 <= amount < 1e12 for amount in amounts):
            raise ValueError("the network's high-cost calls are not valid")

    def __add__(self, other: Network) -> Network:
        names = self.counts.keys() | other.counts.keys()
        counts = {name: self.counts.get(name, 0.0) + other.counts.get(name, 0.0) for name in sorted(names)}
        return Network(
            counts,
            self.first_calls + other.first_calls,
            self.chances + other.chances,
            self.near_misses + other.near_misses,
            self.lines + other.lines,
        )

    def after(self, earlier: Network) -> Network:
        """Near misses are too few to count in one sample."""
        return self + Network(near_misses=REMEMBERED * earlier.near_misses, lines=REMEMBERED * earlier.lines)

    def usual(self, shipped: Usual) -> Usual:
        counts = np.array([self.counts.get(name, 0.0) for name in CELL_NAMES])
        counts[FIRST_CELL[SUSPECT] : FIRST_CELL[SUSPECT + 1]] = 0  # a wave of fraud must not make suspects usual
        counts[FIRST_CELL[DAY_OF_WEEK] : FIRST_CELL[DAY_OF_WEEK + 1]] = 0  # a sample is of one day
        first_calls = (self.first_calls + SHIPPED_LINES) / (self.chances + SHIPPED_LINES / shipped.first_calls)
        return Usual(normalised(counts + SHIPPED_LINES * shipped.shares), first_calls)


@inline
def _is_the_intruders(claims: Claims, first: int, call: np.void) -> bool:
    if first == NONE:
        return False
    scopes = scopes_of(False, True, call["destination"] != HOME, False, NONE)
    head = find_claim(
        claims, first, call["peer"], end_of(call), wide(call["duration_ms"]), scopes, wide(call["caller"])
    )[0]
    return head != NONE and not claims.rows[head]["is_habit"]


@inline
def _count_other_calls(store: Store, slot: int, claims: Claims, found: np.void, counts: np.ndarray) -> None:
    """Begin the counts with the hours and days of all the owner's past outgoing calls."""
    for cell in range(N_CELLS):
        counts[cell] = 0.0
    seen = 0
    first = first_claim(claims, store.lines[slot]["key"])
    for i in range(found["oldest"], found["today"], 1 + (found["today"] - found["oldest"]) // OTHER_CALLS):
        if store.calls[i]["direction"] != IN and not _is_the_intruders(claims, first, store.calls[i]):
            counts[hour_cell(store.calls[i]["hour"])] += 1
            counts[day_cell(start_of(store.calls[i]), store.calls[i]["hour"])] += 1
            seen += 1
    for cell in range(FIRST_CELL[HOUR_OF_DAY], FIRST_CELL[DAY_OF_WEEK + 1]):
        counts[cell] *= OTHER_CALLS_WEIGHT / (seen + 3 * OTHER_CALLS_WEIGHT)


@no_alloc
def expect_owner(
    store: Store,
    slot: int,
    claims: Claims,
    usual: Usual,
    high_cost: np.ndarray,
    found: np.void,
    counts: np.ndarray,
    out: Described,
) -> None:
    """Fill `out.owner` and `out.volume` for today's calls. `counts` is work space."""
    _count_other_calls(store, slot, claims, found, counts)
    days_with_calls = 0
    for i in range(found["first_past"], MOST_PAST):
        days_with_calls += (
            i == found["first_past"] or high_cost[i]["end_ms"] // DAY != high_cost[i - 1]["end_ms"] // DAY
        )
        for trait in range(N_TRAITS):
            counts[out.cells[i, trait]] += out.weights[i, trait] * (trait != SUSPECT)

    for trait in range(N_TRAITS):
        total = 0.0
        for cell in range(FIRST_CELL[trait], FIRST_CELL[trait + 1]):
            total += counts[cell]
        shrink = MOST_WEIGHT / max(total, MOST_WEIGHT)
        for cell in range(FIRST_CELL[trait], FIRST_CELL[trait + 1]):
            own = shrink * counts[cell] + BACK_OFF_CALLS * usual.shares[cell]
            counts[cell] = math.log(own / (shrink * total + BACK_OFF_CALLS))

    # The day's first high-cost call is as likely as the share of days that had one. A further call is as likely as the
    # share of past calls that were not their day's last, counting today's too.
    past_calls = MOST_PAST - found["first_past"]
    further_calls = past_calls - days_with_calls
    for i in range(MOST_PAST, found["stop"]):
        for trait in range(N_TRAITS):
            out.owner[i, trait] = counts[out.cells[i, trait]]
        earlier_today = i - MOST_PAST
        if earlier_today == 0:
            chance = (days_with_calls + usual.first_calls) / (found["past_days"] + HEAD_START_DAYS)
        else:
            chance = (further_calls + earlier_today) / (past_calls + earlier_today + 1)
        out.volume[i] = math.log(min(chance, 1.0))
