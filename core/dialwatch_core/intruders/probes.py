"""One foreign number, tried behind prefix after prefix, to find one that the switch lets out.

To the prototypes these are redials, which owners make too. But owners do not vary what they dial before the number.
"""

from __future__ import annotations

import numpy as np

from dialwatch_core.calls import HOUR, ODD_PREFIXES
from dialwatch_core.intruders.pricing import MOST_PAST
from dialwatch_core.jit import inline, no_alloc, wide
from dialwatch_core.windows.store import Store

FEWEST_PREFIXES = 4  # within an hour, beside the usual exit codes
PROBE_CHANCE = 0.95


@inline
def odd_prefix(store: Store, position: int) -> int:
    """A hash of the prefix that a kept call was dialled behind, or 0 if that was a usual one."""
    call = store.calls[position]
    return wide(call["source"]) if call["duration_ms"] == 0 and call["source"] < ODD_PREFIXES else 0


@inline
def _is_the_same_try(call: np.void, other: np.void) -> bool:
    is_attempt = not other["up"] and other["end_ms"] == other["start_ms"]
    return is_attempt and other["peer"] == call["peer"] and abs(other["end_ms"] - call["end_ms"]) < HOUR


@no_alloc
def mark_probes(store: Store, calls: np.ndarray, stop: int) -> bool:
    """Blame the attempts among the day's rows of PRICED that are a probe's. Returns whether there are any."""
    for i in range(MOST_PAST, stop):
        calls[i]["is_probe"] = False
    found = False
    for i in range(MOST_PAST, stop):
        call = calls[i]
        if call["up"] or call["is_probe"] or not call["abroad"] or not odd_prefix(store, call["position"]):
            continue
        seen = 1  # a bit for each prefix. The first stands for the usual ones
        prefixes = 0
        for j in range(i, stop):
            if _is_the_same_try(call, calls[j]):
                bit = 1 << odd_prefix(store, calls[j]["position"])
                prefixes += seen & bit == 0
                seen |= bit
        if prefixes < FEWEST_PREFIXES:
            continue
        found = True
        for j in range(MOST_PAST, stop):
            if _is_the_same_try(call, calls[j]):
                calls[j]["is_probe"] = True
                calls[j]["posterior"] = max(calls[j]["posterior"], PROBE_CHANCE)
    return found
