"""Telling wholesale traffic from a customer's own, with no setting. Its calls are judged in `ranges.routes`.

Any day of it looks like an intruder's: the calls go to strangers abroad, in parallel and at all hours. It comes in two
layouts. A *trunk* is one line with a network behind it, and `incidents.trunks` says which lines are. Or each caller is
a line, and most are seen only once: a partition goes *into transit* when lines keep turning up whose first call is a
high-cost one. There, a line that has begun with only such calls is a *passer-by*. Transit lasts while those keep
calling.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dialwatch_core.calls import IN
from dialwatch_core.jit import by_reference, inline, no_alloc
from dialwatch_core.windows.channels import HOME, NOWHERE
from dialwatch_core.windows.gaps import close_gap
from dialwatch_core.windows.store import NONE, Store, row_with_key

# The sorts of line.
RETAIL = 0
TRUNK = 1
PASSER_BY = 2

PASSING_SPEND = 60.0  # in relative units a day, besides the costliest call
FIRST_CALLS = 8  # of a line, by which it is a passer-by
LEAST_NEWCOMERS = 30
KEPT_SHARE = 1 - 1 / 2048  # of the counts of transit, at each call that adds to one

# What a trunk may add before a ceiling that the operator set can be reached: for calls on time, and for late ones.
# It is not stored, since none at all only brings on an assessment.
HEADROOM = np.dtype([("key", "u8"), ("cost", "f8", 2), ("at_once", "f8", 2), ("until_ms", "i8", 2)], align=True)

# The places in `Wholesale.transit`. The first three are leaky counts of calls.
_FIRST, _HIGH_COST_FIRST, _HIGH_COST, SINCE_MS = range(4)


@by_reference
class Wholesale(NamedTuple):
    trunks: np.ndarray  # HEADROOM, in order of key
    transit: np.ndarray

    @classmethod
    def empty(cls) -> Wholesale:
        return cls(np.zeros(0, HEADROOM), np.zeros(SINCE_MS + 1))


@inline
def trunk_of(wholesale: Wholesale, key: np.uint64) -> int:
    """Its row, or NONE."""
    return row_with_key(wholesale.trunks, key)


@no_alloc
def sort_of(store: Store, slot: int, wholesale: Wholesale) -> int:
    line = store.lines[slot]
    if trunk_of(wholesale, line["key"]) != NONE:
        return TRUNK
    if not wholesale.transit[SINCE_MS]:
        return RETAIL
    close_gap(store, slot)
    for i in range(line["base"], line["base"] + min(line["size"], FIRST_CALLS)):
        if store.calls[i]["direction"] == IN or store.calls[i]["destination"] in (HOME, NOWHERE):
            return RETAIL
    return PASSER_BY


@no_alloc
def note_transit(transit: np.ndarray, is_first: bool, is_high_cost: bool, is_passing: bool, end_ms: int) -> None:
    """For a line's first call, and for each outgoing high-cost call that is not a trunk's.

    In time a route's callers have all been seen. So once in transit, their further calls count as first ones do.
    """
    transit[_FIRST] = KEPT_SHARE * transit[_FIRST] + is_first
    transit[_HIGH_COST_FIRST] = KEPT_SHARE * transit[_HIGH_COST_FIRST] + (is_high_cost and (is_first or is_passing))
    transit[_HIGH_COST] = KEPT_SHARE * transit[_HIGH_COST] + is_high_cost
    needed = max(LEAST_NEWCOMERS, transit[_FIRST] / 2, transit[_HIGH_COST] / 10)
    if transit[_HIGH_COST_FIRST] < needed / 3:
        transit[SINCE_MS] = 0
    elif transit[_HIGH_COST_FIRST] >= needed and not transit[SINCE_MS]:
        transit[SINCE_MS] = end_ms
