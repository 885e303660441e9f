"""The kernel that every call passes through: it counts the call, scores its line, and screens it for money.

It takes starts and answers too, and checks the lines that have calls in progress. It hands back to Python only where
there is something to decide, or a sweep is due. What else Python must know, it puts on its `agenda`, and goes on.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dialwatch_core.agenda import (
    BREACHED,
    HIGH_SCORE,
    PATTERN,
    PAUSED,
    STORE_FULL,
    TABLE_FULL,
    Agenda,
    check_due_lines,
    check_line,
    end_call_up,
    follow_money,
    is_full,
    write_down,
)
from dialwatch_core.calls import DAY, END, MINUTE, mix
from dialwatch_core.in_progress.checks import Schedule
from dialwatch_core.in_progress.events import begin, is_followed
from dialwatch_core.in_progress.table import CALLS_UP, CallsUp, has_room, next_due_ms
from dialwatch_core.incidents.limits import (
    Profiles,
    breaches_of,
    limits_under,
    prefetch_profile,
    profile_of_call,
)
from dialwatch_core.intruders.claims import EVERY_CALL_OF, first_claim, has_claim_of, has_lingering_attack
from dialwatch_core.intruders.pricing import MOST_PRICED, Pricing
from dialwatch_core.intruders.risk import Assessor, RiskLimits
from dialwatch_core.intruders.screening import MONEY, note_call
from dialwatch_core.intruders.wholesale import TRUNK
from dialwatch_core.jit import inline, no_alloc, wide
from dialwatch_core.jit.cache import awaits_storing
from dialwatch_core.model.peers import may_depart
from dialwatch_core.model.scoring import (
    RoleScorer,
    Scorer,
    judge,
    level_with_roles,
    may_be_novel,
    plain_level,
    raises_alerts,
)
from dialwatch_core.patterns.prototypes import Matcher, is_worth_a_look, log_odds_of
from dialwatch_core.patterns.traits import FAR_ABOVE_USUAL, PAST, describe_run, side_of
from dialwatch_core.windows.channels import LAST_DAY, MINUTES, calls_in
from dialwatch_core.windows.counting import COUNTED, NO_ROOM, OUTCOMES, read_cells
from dialwatch_core.windows.gaps import close_gap
from dialwatch_core.windows.hindsight import MOST_CALLS, has_its_turn, read_with_hindsight, window_up_to
from dialwatch_core.windows.locality import Locality
from dialwatch_core.windows.prefetching import prefetch_calls, prefetch_counts
from dialwatch_core.windows.store import (
    CALM,
    EVERY_CHANNEL,
    HELD,
    JUST_COUNTED,
    LATE_MS,
    NONE,
    SILENCED,
    WINDOW_MINUTES,
    Store,
)
from dialwatch_core.windows.watermark import WATERMARK, days_on_trial
from dialwatch_core.windows.windows import open_line, record

SCORED = np.dtype(
    [
        ("at_ms", "i8"),
        ("late_ms", "i8"),  # by how much the call ended before `at_ms`
        ("ahead_ms", "i8"),  # and after the watermark, if there is one
        ("score", "f8"),
        ("counts", "i4", 4),
        ("model", "i8"),
        ("outcome", "u1"),
        ("codebook", "?"),
        ("kind", "u1"),  # of the peer's number
        # The rest is filled only for a foreign or high-cost call, incoming or outgoing.
        ("high_cost", "?"),
        ("abroad", "?"),
        ("new_number", "?"),  # the first with this peer in the line's window
        ("new_destination", "?"),  # outgoing, to where the line had not called before the last 24 hours
        ("is_owned", "?"),  # by an attack
        ("sort", "u1"),  # of its line, for an outgoing call: see `intruders.wholesale`
        ("rate", "f4"),
        ("cost", "f4"),  # 0 for an incoming call
    ],
    align=True,
)
EVENT = len(OUTCOMES)  # the outcome of a row that is a start or an answer, and no finished call

GOES_ON_ODDS = -5.0  # below the threshold, at which a run keeps an attack going


class Triggers(NamedTuple):
    """When the kernel must hand back. These change only while Python has control."""

    entry_threshold: float  # for a line with no incident
    release_threshold: float  # for a line whose incident is held
    novel_beyond: float  # the distance from every prototype at which novelty counts
    novelty_times: float  # the expected calls, that a line's day must have too; 0 where a window has no past
    next_sweep_ms: int
    money: RiskLimits
    least_pattern_odds: float
    began_ms: int  # the partition's records


@inline
def _turn_for_roles(key: np.uint64, row: np.void, cells: np.ndarray) -> bool:
    """Whether to score this call with the roles too. That is slow, so a hash picks about six a day for each line."""
    one_in = np.uint64(1 + calls_in(cells, LAST_DAY) // 6)
    return mix(key ^ np.uint64(row["start_ms"])) % one_in == 0


@no_alloc
def _may_depart(store: Store, slot: int, cells: np.ndarray, novelty_times: float) -> bool:
    """A call centre is unlike other lines all day long. That is no reason to hand back."""
    line = store.lines[slot]
    age_minutes = min(line["minute"] - store.calls[line["base"]]["minute"] + 1, store.totals[WINDOW_MINUTES])
    return novelty_times == 0 or may_depart(cells, max(age_minutes * MINUTE / DAY - 1, 0.0), novelty_times)


@no_alloc
def _judge_late_call(
    store: Store, slot: int, scratch: Store, scorer: Scorer, must: bool, cells: np.ndarray, judgement: np.void
) -> bool:
    """Replace the line's counts and judgement by those as of the call just counted. False if it is not its turn.

    A line that is too large for that is judged as it is now.
    """
    last = store.totals[JUST_COUNTED]
    first, calls = window_up_to(store, slot, last)
    if calls > MOST_CALLS:
        return True
    if not must and (store.watch[slot] == SILENCED or not has_its_turn(store.calls[last], calls)):
        return False
    read_with_hindsight(store, first, last, scratch, cells)
    judge(scorer, cells, judgement)
    return True


@no_alloc
def _shows_a_pattern(
    store: Store,
    slot: int,
    pricing: Pricing,
    matcher: Matcher,
    triggers: Triggers,
    side: int,
    cells: np.ndarray,
    as_of_ms: int,
) -> bool:
    close_gap(store, slot)
    if not describe_run(
        store, slot, pricing.plan, side, cells, as_of_ms, triggers.began_ms, matcher.places, matcher.ids, matcher.values
    ):
        return False
    key = store.lines[slot]["key"]
    if matcher.values[PAST] < FAR_ABOVE_USUAL and has_claim_of(pricing.claims, key, EVERY_CALL_OF[side]):
        matcher.values[PAST] = FAR_ABOVE_USUAL  # the counts of its past hold an earlier attack's calls
    is_attacked = has_lingering_attack(pricing.claims, key, as_of_ms)
    return log_odds_of(matcher, side) >= triggers.least_pattern_odds + GOES_ON_ODDS * is_attacked


@no_alloc
def score_calls(
    store: Store,
    scratch: Store,
    locality: Locality,
    clock: np.ndarray,
    scorer: Scorer,
    roles: RoleScorer,
    assessor: Assessor,
    matcher: Matcher,
    triggers: Triggers,
    profiles: Profiles,
    schedule: Schedule,
    agenda: Agenda,
    table: CallsUp,
    rows: np.ndarray,
    keys: np.ndarray,
    names: np.ndarray,
    out: np.ndarray,
    cells: np.ndarray,
    judged: np.ndarray,
) -> tuple[int, int, int]:
    """Take rows until Python is needed. Returns how many it took, why it stopped, and the last slot.

    `cells` and `judged` are work space. They are left with the last call's counts and judgement.
    """
    judgement = judged[0]
    trial_days = days_on_trial(clock)
    is_all_on = store.totals[EVERY_CHANNEL] != 0  # or else only minutes are scored: no money, and no patterns
    if schedule.tick_ms:
        stop, slot = check_due_lines(
            store, clock, assessor, triggers.money, profiles, schedule, agenda, table, schedule.tick_ms, cells
        )
        return 0, stop, slot
    for i in range(len(rows)):
        watermark_ms = clock[WATERMARK]
        end_ms = rows[i]["start_ms"] + rows[i]["duration_ms"]
        if not schedule.heard_ms and next_due_ms(table) < end_ms:
            stop, slot = check_due_lines(
                store, clock, assessor, triggers.money, profiles, schedule, agenda, table, end_ms - 1, cells
            )
            if stop != PAUSED or is_full(agenda, assessor):
                return i, stop, slot
        prefetch_counts(store, keys, i)

        if rows[i]["event"] != END:
            prefetch_calls(store, rows, keys, i)
            out[i]["outcome"] = EVENT
            priced = assessor.work.high_cost[MOST_PRICED]
            if not (is_all_on and is_followed(table, assessor.pricing, rows[i], keys[i], names, priced)):
                continue
            if not has_room(table, wide(rows[i]["name_size"]) + wide(rows[i]["account_size"])):
                return i, TABLE_FULL, NONE
            slot = open_line(store, keys[i], names, rows[i]["name_at"], wide(rows[i]["name_size"]))
            if slot == NONE:
                return i, STORE_FULL, NONE
            close_gap(store, slot)
            if begin(table, store, slot, locality, rows[i], names, schedule.heard_ms or end_ms):
                stop = check_line(
                    store, slot, clock, assessor, triggers.money, profiles, schedule, agenda, table, cells
                )
                if stop != PAUSED or is_full(agenda, assessor):
                    return i + 1, stop, slot
            continue

        slot, outcome = record(store, locality, clock, rows[i], keys[i], names, True)
        if outcome == NO_ROOM:
            return i, STORE_FULL, NONE
        out[i]["outcome"] = outcome
        ended = end_call_up(agenda, table, assessor, keys[i], slot, rows[i]) if table.totals[CALLS_UP] else NONE
        if outcome == COUNTED:
            prefetch_profile(profiles, slot)
            read_cells(store, slot, cells)
            prefetch_calls(store, rows, keys, i)
            judge(scorer, cells, judgement)
            out[i]["at_ms"] = max(store.lines[slot]["latest_ms"], watermark_ms)
            out[i]["late_ms"] = out[i]["at_ms"] - end_ms
            out[i]["ahead_ms"] = max(end_ms - watermark_ms, 0) if watermark_ms else 0
            out[i]["score"] = judgement["score"]
            for j in range(4):
                out[i]["counts"][j] = cells[MINUTES + j]

            stop = PAUSED
            profile = profile_of_call(profiles, slot, keys[i], rows[i], names)
            limits = limits_under(profiles, profile, triggers.money)
            if is_all_on or first_claim(assessor.pricing.claims, keys[i]) != NONE:  # an attack's sums are always kept
                stop = note_call(store, slot, assessor, limits, rows[i], cells, out[i]) * is_all_on
            if profile != NONE:
                plan, is_high_cost = assessor.pricing.plan, out[i]["high_cost"]
                stop |= BREACHED * breaches_of(profiles, profile, plan, store, slot, rows[i], cells, is_high_cost)
            if is_all_on and out[i]["high_cost"]:
                write_down(agenda, table, store, keys[i], rows[i], out[i], ended, assessor.pricing.prices.scale)
            is_judged = True
            if out[i]["late_ms"] > store.totals[LATE_MS]:
                must = stop & MONEY != 0 or stop >= BREACHED
                is_judged = _judge_late_call(store, slot, scratch, scorer, must, cells, judgement)
            side = side_of(rows[i]["direction"], out[i]["kind"])
            is_wholesale = out[i]["high_cost"] and out[i]["sort"] == TRUNK
            if is_all_on and is_judged and not is_wholesale and is_worth_a_look(side, keys[i], rows[i], cells):
                as_of_ms = end_ms if out[i]["late_ms"] > store.totals[LATE_MS] else store.lines[slot]["latest_ms"]
                stop |= PATTERN * _shows_a_pattern(
                    store, slot, assessor.pricing, matcher, triggers, side, cells, as_of_ms
                )
            level = plain_level(scorer, roles, cells, judgement, triggers.novel_beyond)
            if is_judged and store.watch[slot] == CALM:
                is_known = raises_alerts(scorer, cells, judgement)
                needs_roles = may_be_novel(cells, judgement, triggers.novel_beyond)
                needs_roles = needs_roles and _turn_for_roles(keys[i], rows[i], cells)
                is_high = level >= triggers.entry_threshold
                if (is_high or needs_roles) and (is_known or _may_depart(store, slot, cells, triggers.novelty_times)):
                    if needs_roles:
                        level = level_with_roles(scorer, roles, cells, judgement, level)
                    stop |= HIGH_SCORE * (level >= triggers.entry_threshold)
            elif is_judged and store.watch[slot] == HELD and level >= triggers.release_threshold:
                stop |= HIGH_SCORE
            if stop & MONEY:
                stop = follow_money(store, slot, assessor, limits, schedule, agenda, table, stop, out[i]["at_ms"])
            if stop != PAUSED:
                return i + 1, stop, slot
        is_due = not watermark_ms <= clock[WATERMARK] < triggers.next_sweep_ms or days_on_trial(clock) != trial_days
        if is_due or is_full(agenda, assessor):
            return i + 1, PAUSED, NONE
    return len(rows), PAUSED, NONE


def needs_compiling() -> bool:
    """Whether this is a first start, or the first since an upgrade."""
    return awaits_storing(score_calls)
