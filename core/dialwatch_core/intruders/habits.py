"""A line's habits, destination by destination, and the surges that go far beyond them.

A habit is earned by talk, or by calls on several days: a test call earns none. It is also a habit only of so much.
What the owner's model cannot tell by kind, such as a raid on the very numbers that the line knows, shows as a surge.
On a trunk, any day's calls look like an intruder's by kind: they go to strangers, in parallel and at all hours. So
there only a surge counts, or real money on a new destination.
"""

from __future__ import annotations

import numpy as np

from dialwatch_core.calls import DAY, NEVER_MS, SECOND
from dialwatch_core.intruders.dear_calls import MOST_PAST, Pricing, is_the_owners, price_kept
from dialwatch_core.jit import inline, no_alloc
from dialwatch_core.windows.store import Store

TALK_MS = 20 * SECOND
SEVERAL_DAYS = 3
OVERVIEW_CALLS = 2000  # of a long past, taken at even steps
TIMES_USUAL = 4.0  # beyond which a day's spend is no longer the habit
# A surge is that, for this much more than usual, in relative units. Or it is twice that, for less.
SURGE = 60.0
STEEP_SURGE = 20.0
TRUNK_CALLS = 100  # dear ones a day
# A trunk has many destinations, and so many chances of a big day in one. So a surge there needs more.
TRUNK_TIMES_USUAL = 6.0
TRUNK_SHARE = 0.15  # of its whole day's spend
TRUNK_HOUR_CALLS = 8


@inline
def acquaints(call: np.void) -> bool:
    """Whether a dear call shows that the line knows its number. At home, a vote is over in seconds."""
    return call["end_ms"] - call["start_ms"] >= TALK_MS or not call["abroad"]


@inline
def _add_to_past(habit: np.void, call: np.void, weight: float) -> None:
    """Calls come in order of end."""
    habit["cost"] += weight * call["cost"]
    habit["days"] += call["end_ms"] // DAY != habit["last_day"]
    habit["last_day"] = call["end_ms"] // DAY
    if acquaints(call) or habit["days"] >= SEVERAL_DAYS:
        habit["first_ms"] = min(habit["first_ms"], call["end_ms"])


@no_alloc
def find_habits(
    store: Store, slot: int, pricing: Pricing, dear: np.ndarray, found: np.void, habits: np.ndarray
) -> None:
    """Complete the rows of HABIT that `collect` began. The last row of `dear` is work space."""
    is_sampled = found["first_past"] == 0 or found["past_days"] < found["known_days"]
    if is_sampled:
        call = dear[len(dear) - 1]
        step = 1 + (found["today"] - found["oldest"]) // OVERVIEW_CALLS
        for i in range(found["oldest"], found["today"], step):
            if price_kept(pricing, store, slot, i, found["at_home"], call) and is_the_owners(call):
                _add_to_past(habits[call["destination"]], call, step)
    for i in range(found["first_past"], found["stop"]):
        habit = habits[dear[i]["destination"]]
        if i < MOST_PAST and (not is_sampled or habit["first_ms"] == NEVER_MS):
            _add_to_past(habit, dear[i], 1.0)
        elif acquaints(dear[i]):
            habit["first_ms"] = min(habit["first_ms"], dear[i]["end_ms"])


@inline
def usual_cost(habit: np.void) -> float:
    """Of a day on which the line calls there."""
    return max(habit["cost"] / max(habit["days"], 1), habit["excused_cost"])


@inline
def is_within(habit: np.void) -> bool:
    """Whether the last 24 hours keep to the habit."""
    usual = usual_cost(habit)
    return habit["day_cost"] <= TIMES_USUAL * usual and (usual > 0 or habit["days"] >= SEVERAL_DAYS)


@inline
def is_a_trunk(found: np.void) -> bool:
    past_calls = MOST_PAST - found["first_past"]
    is_busy = found["stop"] - MOST_PAST >= TRUNK_CALLS or found["first_past"] == 0
    return is_busy and past_calls > TRUNK_CALLS * found["past_days"]


@inline
def is_new_on_a_trunk(habit: np.void, found: np.void, as_of_ms: int, scale: float) -> bool:
    """With under a day of past, a destination that has been called for half a day may have been there all along."""
    has_just_begun = found["known_days"] >= 1 or habit["today_ms"] > as_of_ms - DAY // 2
    return has_just_begun and habit["day_cost"] >= STEEP_SURGE * scale and usual_cost(habit) == 0


@inline
def surge_share(habit: np.void, found: np.void, is_in_last_hour: bool, scale: float) -> float:
    """In a surge, the share of the spend there that is beyond the usual. Otherwise 0.

    On a trunk, it is also one to spend far more than a usual day's money within an hour.
    """
    usual = usual_cost(habit)
    is_young = found["known_days"] < SEVERAL_DAYS
    if usual == 0 or found["known_days"] < 1 or (is_young and not is_a_trunk(found)):
        return 0.0
    usual *= 1 + is_young
    least = STEEP_SURGE if habit["day_cost"] >= 2 * TIMES_USUAL * usual else SURGE
    needed = max(TIMES_USUAL * usual, usual + least * scale)
    if is_a_trunk(found):
        needed = max(TRUNK_TIMES_USUAL * usual, usual + SURGE * scale, TRUNK_SHARE * found["day_cost"])
        is_sudden = habit["hour_calls"] >= TRUNK_HOUR_CALLS and habit["hour_cost"] >= usual + SURGE * scale
        if is_sudden and is_in_last_hour:
            return 1 - usual / habit["hour_cost"] / TIMES_USUAL
    return 1 - usual / habit["day_cost"] if habit["day_cost"] >= needed else 0.0
