"""How far an attack may go on before Python must look at it again.

Once a raid has its alert, most of its further calls decide nothing: its claims own them, and it is not yet much worse.
So after each look, the tracker gives the attack a *leeway*, in time and in money. Within that, the kernel only makes a
*note* of each sign, and goes on. The tracker takes up the notes when the kernel next hands back.

A leeway changes no result, so it is not stored, and any doubt ends it: a change to the line's claims, to its incident
or to the prices. It is kept in the attack's head, among the `intruders.claims`.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dialwatch_core.attacks.attack import Attack
from dialwatch_core.calls import DAY, HOUR, NEVER_MS
from dialwatch_core.incidents.lifecycle import TIMES_ITS_PACE, TIMES_THE_ALERT
from dialwatch_core.incidents.signs import mark_blamed
from dialwatch_core.intruders.claims import LINGERS_MS, Claims, first_claim
from dialwatch_core.intruders.habits import REAL_MONEY
from dialwatch_core.intruders.pricing import MOST_PAST
from dialwatch_core.intruders.risk import Assessor, RiskLimits, breaks_a_ceiling, reaches_a_limit
from dialwatch_core.jit import by_reference, inline, no_alloc
from dialwatch_core.windows.store import NONE

LONGEST_MS = 6 * HOUR
MOST_NOTES = 256

# What has happened on a line that has an attack, in one run of the kernel.
NOTE = np.dtype(
    [
        ("slot", "i8"),
        ("up_since_ms", "i8"),  # its calls in progress from then on have changed; or NEVER_MS
        ("alarmed_ms", "i8"),  # this and the next are as in Incident, of its last sign within the leeway; or 0
        ("assessed_ms", "i8"),
        ("chance", "f8"),  # the greatest of those signs'
        ("is_at_a_ceiling", "?"),
    ],
    align=True,
)


@by_reference
class Notes(NamedTuple):
    rows: np.ndarray
    size: np.ndarray

    @classmethod
    def empty(cls) -> Notes:
        return cls(np.zeros(MOST_NOTES, NOTE), np.zeros(1, np.int64))

    def take(self) -> list[tuple[int, int, int, int, float, bool]]:
        size = self.size[0]
        self.size[0] = 0
        return self.rows[:size].tolist() if size else []


def leeway_of(attack: Attack, now_ms: int, serious: float, scale: float) -> tuple[int, float]:
    """Until when, and up to what further cost, more of its own calls are no news. There is none for an unusual attack.

    It must be the only attack that lingers on its line, and the one that the line's open incident is about.
    Until then it can neither turn out to be over, nor have lasted a day, nor become a habit.
    """
    until_ms = min(now_ms + LONGEST_MS, attack.found_ms + DAY, attack.until_ms)
    is_plain = not (attack.is_a_catch_all or attack.is_costless or attack.is_on_a_trunk or attack.is_wangiri)
    is_raid = attack.lingers_at(now_ms) and not attack.is_habit and not attack.should_be_a_habit(now_ms, scale)
    earlier = sum(amount.cost for start_ms, amount in attack.totals.hours.items() if start_ms <= until_ms - DAY)
    if not (is_plain and is_raid) or attack.alerted_cost is None or earlier >= REAL_MONEY * scale:
        return 0, 0.0
    much_worse = max(serious, (TIMES_ITS_PACE if earlier else TIMES_THE_ALERT) * attack.alerted_cost)
    return until_ms, 0.999 * much_worse - attack.totals.total.cost  # the kernel's sum may be rounded otherwise


@no_alloc
def _note_on(notes: Notes, slot: int) -> np.void:
    for i in range(notes.size[0]):
        if notes.rows[i]["slot"] == slot:
            return notes.rows[i]
    note = notes.rows[notes.size[0]]
    notes.size[0] += 1
    note["slot"] = slot
    note["up_since_ms"] = NEVER_MS
    note["alarmed_ms"] = 0
    note["chance"] = 0.0
    note["is_at_a_ceiling"] = False
    return note


@inline
def note_calls_up(notes: Notes, claims: Claims, key: np.uint64, slot: int, since_ms: int) -> None:
    """The line's calls in progress have gone on, or one of them has gone. An attack's totals may have to follow."""
    if first_claim(claims, key) != NONE:
        note = _note_on(notes, slot)
        note["up_since_ms"] = min(note["up_since_ms"], since_ms)


@no_alloc
def is_within_leeway(
    notes: Notes, assessor: Assessor, limits: RiskLimits, block_over: float, key: np.uint64, slot: int, at_ms: int
) -> bool:
    """Of the assessment in the workspace, which has all the line's calls. If it is, it has been noted."""
    row = first_claim(assessor.pricing.claims, key)
    if row == NONE:
        return False
    head = assessor.pricing.claims.rows[row]
    risk = assessor.work.risk[0]
    may_cross = risk["at_risk"] >= block_over and at_ms >= head["crossing_ms"]
    if risk["as_of_ms"] < head["looked_ms"] or at_ms >= head["leeway_ms"] or may_cross:
        return False

    calls = assessor.work.high_cost[MOST_PAST : assessor.work.found[0]["stop"]]
    chance = mark_blamed(calls, risk, limits)
    last_ms = 0
    cost_in_progress = 0.0
    for call in calls:
        if call["is_blamed"] and call["claim"] != row:
            return False
        last_ms = max(last_ms, call["end_ms"] * call["is_blamed"])
        cost_in_progress += call["cost"] * (call["up"] > 0)
    is_active = last_ms > risk["as_of_ms"] - HOUR
    if not (is_active and reaches_a_limit(risk, limits) and cost_in_progress < head["leeway_cost"]):
        return False

    head["until_ms"] = max(head["until_ms"], last_ms + LINGERS_MS)
    note = _note_on(notes, slot)
    note["alarmed_ms"] = at_ms
    note["assessed_ms"] = risk["as_of_ms"]
    note["chance"] = max(note["chance"], chance)
    note["is_at_a_ceiling"] |= breaks_a_ceiling(risk, limits)
    return True
