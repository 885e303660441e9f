"""What a line's score means: its level, how its day departs from the usual, and whether that is news.

A level is what the thresholds apply to: the score, or the novelty of behaviour that no verdict covers. Audits are here
too, as they are the check on scores: lines that are picked whatever theirs is.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from dialwatch_core.calls import DAY, MINUTE
from dialwatch_core.incidents.alerts import Moment
from dialwatch_core.incidents.incident import Incident, Reason, TrackerState
from dialwatch_core.intruders.pricer import Pricer
from dialwatch_core.model.explanation import in_words
from dialwatch_core.model.model import Model
from dialwatch_core.model.scoring import JUDGEMENT, levels_of
from dialwatch_core.windows.windows import Windows

LEAST_PAST_DAYS = 2  # for a line's day to be held against them, while the network is young
YOUNG_MS = 7 * DAY
AUDIT_AT_MOST_ONE_IN = 200


def levels(model: Model, state: TrackerState, cells: np.ndarray, enough: Sequence[float] = (np.inf,)) -> list[float]:
    """By row of counts. One that has reached its `enough` may be higher still."""
    beyond = model.novel_beyond(state.filled_minutes)
    work = np.zeros(1, JUDGEMENT)
    return levels_of(model.scorer, model.role_scorer, cells, beyond, np.array(enough, float), work).tolist()


def departure(model: Model, state: TrackerState, pricer: Pricer, moment: Moment) -> list[Reason]:
    """How the line's day is far beyond what is expected of it, if it is."""
    window_ms = model.shape.window_minutes * MINUTE
    if model.shape.spans == 1:  # there is no past to hold it against
        return [{"channel": "novelty", "text": "unlike nearly all other lines"}]
    past_days = max(min(moment.as_of_ms - pricer.began_ms(moment.slot), window_ms) / DAY - 1, 0.0)
    if past_days < LEAST_PAST_DAYS and moment.at_ms < state.began_ms + min(YOUNG_MS, window_ms):
        return []
    if not (found := model.departure(moment.cells, past_days)):
        return []
    of_whom = "this line usually has" if past_days >= LEAST_PAST_DAYS else "lines like it have"
    calls = in_words(model, found.calls, found.words)
    usual = f"about {found.expected:,.0f}" if found.expected >= 1 else "under 1"
    return [{"channel": found.channel, "text": f"{calls} in the last 24 hours, where {of_whom} {usual}"}]


def untold_counts(windows: Windows, moment: Moment, calmed: Sequence[Incident]) -> np.ndarray | None:
    """The line's counts without the calls that these earlier incidents have dealt with. None if it has no such call."""
    oldest_ms = moment.as_of_ms - windows.shape.window_minutes * MINUTE
    earlier = [incident for incident in calmed if incident.calmed_ms > oldest_ms]
    if not earlier:
        return None
    calls = windows.calls_of(moment.slot)
    news = np.ones(len(calls), bool)
    for incident in earlier:
        news &= (calls.ends < (incident.late_end_ms or incident.at_ms) - DAY) | (calls.ends > incident.calmed_ms)
    return windows.cells_from(windows.store.name(moment.slot), moment.as_of_ms, [calls[news]])


def lines_to_audit(windows: Windows, share: int, partition: int) -> list[int]:
    """The slots of today's, at most `share` of them."""
    if not share:
        return []
    day = windows.watermark_ms // DAY
    # Under a short window, lines that were active earlier in the day may have been freed.
    since_ms = windows.watermark_ms - min(DAY, windows.shape.window_minutes * MINUTE)
    slots, active = windows.active(since_ms, day, share)
    # The fraction of an audit that a small partition is due comes round on some days and not on others.
    remainder = (77 * day + 123 * partition) % AUDIT_AT_MOST_ONE_IN
    return slots[: (active + remainder) // AUDIT_AT_MOST_ONE_IN].tolist()
