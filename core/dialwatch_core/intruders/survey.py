"""Measuring the network's high-cost calls on a sample of lines.

The owner's model backs off to them. How many lines come near an alert tells how many false ones to expect.
"""

from __future__ import annotations

import numpy as np

from dialwatch_core.intruders.claims import has_lingering_attack
from dialwatch_core.intruders.owner import HEAD_START_DAYS, Network
from dialwatch_core.intruders.pricing import MOST_PAST
from dialwatch_core.intruders.risk import Assessor, assess
from dialwatch_core.intruders.traits import CELL_NAMES, N_CELLS, N_TRAITS
from dialwatch_core.jit import inline, no_alloc
from dialwatch_core.windows.store import Store

CALLS_FOR_A_FULL_SAY = 3.0  # so that one busy line does not speak for the network
NEAR_ODDS = -5.0  # the log odds of an intruder from which a line with no attack is a near miss
NEAR_STAKE = 2.0  # in relative units, that would be at stake if it had one


def survey(store: Store, slots: np.ndarray, assessor: Assessor, as_of_ms: int) -> Network:
    """The day's high-cost calls of some lines, leaving out lines that look to have an intruder."""
    counts = np.zeros(N_CELLS)
    sums = map(float, _count(store, slots, assessor, as_of_ms, counts))
    return Network(dict(zip(CELL_NAMES, counts.tolist(), strict=True)), *sums) + Network(lines=float(len(slots)))


@inline
def _is_a_near_miss(risk: np.void, scale: float) -> bool:
    return risk["log_odds"] >= NEAR_ODDS and risk["at_stake"] > risk["probability"] * NEAR_STAKE * scale


@no_alloc
def _count(
    store: Store, slots: np.ndarray, assessor: Assessor, as_of_ms: int, counts: np.ndarray
) -> tuple[int, float, int]:
    found = assessor.work.found[0]
    described = assessor.work.described
    first_calls = near_misses = 0
    chances = 0.0
    for slot in slots:
        assess(store, slot, assessor, as_of_ms, False)
        if assessor.work.risk[0]["probability"] > 0.5:
            continue
        if not has_lingering_attack(assessor.pricing.claims, store.lines[slot]["key"], as_of_ms):
            near_misses += _is_a_near_miss(assessor.work.risk[0], assessor.pricing.prices.scale)
        if found["first_past"] == MOST_PAST:
            first_calls += found["stop"] > MOST_PAST
            chances += 1 / (found["past_days"] + HEAD_START_DAYS)
        for trait in range(N_TRAITS):
            total = 0.0
            for i in range(MOST_PAST, found["stop"]):
                total += described.weights[i, trait]
            for i in range(MOST_PAST, found["stop"]):
                counts[described.cells[i, trait]] += described.weights[i, trait] / max(total / CALLS_FOR_A_FULL_SAY, 1)
    return first_calls, chances, near_misses
