"""A line's habits, destination by destination, and the surges that go far beyond them.

A habit is earned by talk, or by calls on several days: a test call earns none. It is also a habit only of so much.

On a trunk or in a call shop, any day's calls look like an intruder's by kind: they go to strangers, in parallel and at
all hours. So a trunk, and a line whose habits are allowed, *goes by its habits*: only a surge counts there, or a new
destination. On any other line, only an extreme surge adds to what the prototypes say.
"""

from __future__ import annotations

import numpy as np

from dialwatch_core.calls import DAY, NEVER_MS, SECOND
from dialwatch_core.intruders.pricing import MOST_PAST, Pricing, is_the_owners, price_kept
from dialwatch_core.jit import inline, no_alloc
from dialwatch_core.windows.store import Store

TALK_MS = 20 * SECOND
SEVERAL_DAYS = 3
OVERVIEW_CALLS = 2000  # of a long past, taken at even steps
TRUNK_CALLS = 100  # high-cost ones a day
SURGE = 60.0  # in relative units, beyond the usual
REAL_MONEY = 20.0  # likewise
SURGE_CALLS = 6
TIMES_USUAL = 5.0
STEEP = 8.0  # times the usual, at which real money is enough if it is most of the line's day
EXTREME = 12.0
KNOWN_PART = 0.5  # that counts towards a surge, of the spend on numbers that the line has long called
SHARE_OF_THE_DAY = 0.2  # a line with many destinations has many chances of a big day in one


@inline
def acquaints(call: np.void) -> bool:
    """Whether a high-cost call shows that the line knows its number. At home, a vote is over in seconds."""
    return call["end_ms"] - call["start_ms"] >= TALK_MS or not call["abroad"]


@inline
def _add_to_past(habit: np.void, call: np.void, weight: float) -> None:
    """Calls come in order of end."""
    habit["cost"] += weight * call["cost"]
    habit["days"] += call["end_ms"] // DAY != habit["last_day"]
    habit["last_day"] = call["end_ms"] // DAY
    if acquaints(call) or habit["days"] >= SEVERAL_DAYS:
        habit["first_ms"] = min(habit["first_ms"], call["end_ms"])
        habit["is_known"] = True


@no_alloc
def find_habits(
    store: Store, slot: int, pricing: Pricing, high_cost: np.ndarray, found: np.void, habits: np.ndarray
) -> None:
    """Complete the rows of HABIT that `collect` began. The last row of `high_cost` is work space."""
    is_sampled = found["first_past"] == 0 or found["past_days"] < found["known_days"]
    if is_sampled:
        call = high_cost[len(high_cost) - 1]
        step = 1 + (found["today"] - found["oldest"]) // OVERVIEW_CALLS
        for i in range(found["oldest"], found["today"], step):
            if price_kept(pricing, store, slot, i, found["at_home"], call) and is_the_owners(call):
                _add_to_past(habits[call["destination"]], call, step)
    for i in range(found["first_past"], found["stop"]):
        habit = habits[high_cost[i]["destination"]]
        if i < MOST_PAST and (not is_sampled or habit["first_ms"] == NEVER_MS):
            _add_to_past(habit, high_cost[i], 1.0)
        elif acquaints(high_cost[i]):
            habit["first_ms"] = min(habit["first_ms"], high_cost[i]["end_ms"])


@inline
def usual_cost(habit: np.void) -> float:
    """Of a day on which the line calls there."""
    return max(habit["cost"] / max(habit["days"], 1), habit["excused_cost"])


@inline
def is_a_trunk(found: np.void) -> bool:
    past_calls = MOST_PAST - found["first_past"]
    is_busy = found["stop"] - MOST_PAST >= TRUNK_CALLS or found["first_past"] == 0
    return is_busy and past_calls > TRUNK_CALLS * found["past_days"]


@inline
def is_new(habit: np.void, found: np.void, as_of_ms: int, scale: float) -> bool:
    """With under a day of past, a destination that has been called for half a day may have been there all along."""
    if habit["is_known"] or habit["day_cost"] <= TIMES_USUAL * habit["excused_cost"] > 0:
        return False
    has_just_begun = found["known_days"] >= 1 or habit["today_ms"] > as_of_ms - DAY // 2
    return not is_a_trunk(found) or (has_just_begun and habit["day_cost"] >= REAL_MONEY * scale)


@inline
def surge_share(habit: np.void, found: np.void, goes_by_habits: bool, is_in_last_hour: bool, scale: float) -> float:
    """In a surge, the share of the spend there that is beyond the usual. Otherwise 0. One long call makes none."""
    usual = usual_cost(habit) * (2 if found["known_days"] < SEVERAL_DAYS else 1)
    counted = 1 - (1 - KNOWN_PART) * habit["known_cost"] / max(habit["day_cost"], 1e-9)
    spent = counted * (habit["day_cost"] - habit["costliest"])
    if found["known_days"] < 1 or habit["day_calls"] < SURGE_CALLS or not (habit["is_known"] or habit["excused_cost"]):
        return 0.0
    share = spent / counted / found["day_cost"] if spent > 0 else 0.0
    is_large = spent >= usual + SURGE * scale
    if not goes_by_habits:
        is_a_surge = is_large and spent >= EXTREME * usual and habit["days"] >= SEVERAL_DAYS
    else:
        is_steep = spent >= max(STEEP * usual, usual + REAL_MONEY * scale) and share >= 0.5
        is_a_surge = is_steep or (is_large and spent >= TIMES_USUAL * usual and share >= SHARE_OF_THE_DAY)
        beyond = SURGE * scale if is_a_trunk(found) else min(max(usual, REAL_MONEY / 2 * scale), SURGE * scale)
        is_sudden = counted * (habit["hour_cost"] - habit["costliest"]) >= usual + beyond  # a day's money in an hour
        if is_sudden and is_in_last_hour and habit["hour_calls"] >= SURGE_CALLS:
            return 1 - usual / habit["hour_cost"] / TIMES_USUAL
    return 1 - usual / habit["day_cost"] if is_a_surge else 0.0
