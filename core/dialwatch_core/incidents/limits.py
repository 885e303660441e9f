"""Each line's own limits, as the scoring kernel reads them.

A line's profile is looked up at its first outgoing call, and again when its account or the policy changes. It is kept
beside the line's slot, and never stored, since the next call tells it anew.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dialwatch_core.calls import HOUR, IN, MINUTE, Texts, hash_bytes, mix
from dialwatch_core.intruders.risk import RiskLimits
from dialwatch_core.jit import by_reference, inline, no_alloc, prefetch, wide
from dialwatch_core.numbers.dialling import LONGEST_EXTENSION
from dialwatch_core.numbers.plan import NumberPlan
from dialwatch_core.policy.policy import UNSET, Entries, Policy, place_of
from dialwatch_core.policy.profile import MOST_CALLS_A_MINUTE, Profile
from dialwatch_core.policy.rules import BREACHES, PERMITTED, Rules, breach_of
from dialwatch_core.windows.channels import LAST_DAY, calls_in, start_of
from dialwatch_core.windows.peers import first_from
from dialwatch_core.windows.store import NONE, Store
from dialwatch_core.windows.windows import Windows

KINDS = (*BREACHES[1:], "pace")  # of breach, each with a bit
TOO_FAST = KINDS.index("pace")
TURN_MS = 5 * MINUTE  # in which Python hears of each kind of breach on a line once
SHORTEST_OUTSIDE_NUMBER = np.uint64(10 ** (LONGEST_EXTENSION + 1))  # packed

ALWAYS_SCANNED = 512  # calls, for a line's pace. Where there are more, it is checked at a share of its calls
LONGEST_SCANNED_MS = 4 * HOUR  # of a call that is counted beside a late one

KNOWN = np.dtype([("key", "u8"), ("account", "u4"), ("profile", "i4"), ("turns", "i4", len(KINDS))], align=True)
_KNOWN_BYTES = KNOWN.itemsize


@by_reference
class Profiles(NamedTuple):
    known: np.ndarray  # KNOWN, by slot. It is empty if nobody has a profile
    limits: np.ndarray  # LIMITS, by profile
    entries: Entries
    rules: Rules
    block_over: float
    work: np.ndarray  # for look-ups, and its first row for the starts of calls


@inline
def prefetch_profile(profiles: Profiles, slot: int) -> None:
    prefetch(profiles.known, slot * _KNOWN_BYTES)


@no_alloc
def note_profile(profiles: Profiles, slot: int, key: np.uint64, line: np.ndarray, account: np.ndarray) -> int:
    """Returns its place, or NONE."""
    if len(profiles.known) == 0:
        return NONE
    known = profiles.known[slot]
    its_account = np.uint32(hash_bytes(account, 0, len(account)) >> np.uint64(32))
    if known["key"] != key or known["account"] != its_account:
        known["key"] = key
        known["account"] = its_account
        entries = profiles.entries
        known["profile"] = place_of(entries.lines, entries.accounts, entries.otherwise, line, account, profiles.work)
        for kind in range(len(known["turns"])):
            known["turns"][kind] = 0
    return wide(known["profile"])


@inline
def profile_of_call(profiles: Profiles, slot: int, key: np.uint64, row: np.void, names: np.ndarray) -> int:
    """An incoming call has none, since its record often lacks the account."""
    if len(profiles.known) == 0 or row["direction"] == IN:
        return NONE
    line = names[row["name_at"] : row["name_at"] + row["name_size"]]
    return note_profile(profiles, slot, key, line, names[row["account_at"] : row["account_at"] + row["account_size"]])


@inline
def own_or(own: float, otherwise: float) -> float:
    """One of a profile's LIMITS, where it is set."""
    return otherwise if own == UNSET else own


@inline
def limits_under(profiles: Profiles, profile: int, usual: RiskLimits) -> RiskLimits:
    if profile == NONE:
        return usual
    own = profiles.limits[profile]
    return RiskLimits(
        min(own_or(own["risk_threshold"], usual.at_stake), profiles.block_over),
        usual.serious,
        own_or(own["line_hour"], usual.hour_cost),
        own_or(own["line_day"], usual.day_cost),
        own_or(own["line_parallel"], usual.at_once),
        own_or(own["line_hour"], usual.set_hour_cost),
        own_or(own["line_day"], usual.set_day_cost),
        own_or(own["line_parallel"], usual.set_at_once),
    )


@no_alloc
def breaches_of(
    profiles: Profiles,
    profile: int,
    plan: NumberPlan,
    store: Store,
    slot: int,
    row: np.void,
    cells: np.ndarray,
    is_high_cost: bool,
) -> int:
    """Of the outgoing call just counted: a bit for each of KINDS that Python has yet to hear of in this turn."""
    line = store.lines[slot]
    turns = profiles.known[slot]["turns"]
    turn = (row["start_ms"] + row["duration_ms"]) // TURN_MS
    breach = PERMITTED
    if is_high_cost:  # as every call abroad or at a premium rate is
        breach = breach_of(profiles.rules, profile, plan, row["peer"], wide(line["country"]), row["start_ms"])
    bits = 1 << (breach - 1) if breach and turns[breach - 1] != turn else 0
    most = own_or(profiles.limits[profile]["calls_a_minute"], np.inf)
    is_recent = row["start_ms"] > wide(line["minute"]) * MINUTE - HOUR // 2  # so within even the shortest window
    calls = min(calls_in(cells, LAST_DAY), line["size"]) if is_recent else wide(line["size"])
    if most < calls and turns[TOO_FAST] != turn and counts_for_pace(row["peer"]):
        bits |= _is_too_fast(store, slot, row, wide(most), profiles.work[0]) << TOO_FAST
    return bits


@inline
def counts_for_pace(peer: np.uint64) -> bool:
    """Extensions and short codes do not, and so calls for help do not."""
    return not np.uint64(0) < peer < SHORTEST_OUTSIDE_NUMBER


@inline
def _is_too_fast(store: Store, slot: int, row: np.void, most: int, starts: np.ndarray) -> int:
    """1 if more than so many calls, this one among them, began within a minute. They come in order of end."""
    line = store.lines[slot]
    at_ms = row["start_ms"]
    stop = line["base"] + line["size"]
    earliest = at_ms // MINUTE - 2
    if store.calls[stop - most - 1]["minute"] < earliest:  # as for nearly every call
        return 0
    first = first_from(store.calls, line["base"], stop, earliest)
    stop = first_from(store.calls, first, stop, (at_ms + row["duration_ms"] + LONGEST_SCANNED_MS) // MINUTE)
    if mix(row["peer"] ^ np.uint64(at_ms)) % np.uint64(1 + (stop - first) // ALWAYS_SCANNED):
        return 0
    count = 0
    for i in range(first, stop):
        call = store.calls[i]
        is_near = call["duration_ms"] >= 0 and abs(start_of(call) - at_ms) < MINUTE  # a blank's duration is less
        if is_near and call["direction"] != IN and counts_for_pace(call["peer"]):
            if count == 2 * most:
                return 1
            starts[count] = start_of(call) - at_ms
            count += 1
    _sort(starts, count * (count > most))
    for i in range(count - most):
        if starts[i + most] - starts[i] < MINUTE:
            return 1
    return 0


@inline
def _sort(values: np.ndarray, count: int) -> None:
    """Shell's, since numba's own sort allocates."""
    step = count
    while step > 1:
        step = step // 3 + 1 if step > 2 else 1
        for i in range(step, count):
            while i >= step and values[i - step] > values[i]:
                values[i - step], values[i] = values[i], values[i - step]
                i -= step


class LineProfiles:
    """Of one partition's lines."""

    def __init__(self, windows: Windows, block_over: float) -> None:
        self._windows = windows
        self._block_over = float(block_over)
        self.account_of: Callable[[int], str] | None = None  # for a line with no call under this policy yet
        self.use(Policy())

    def use(self, policy: Policy) -> None:
        self.policy = policy
        self._limits: dict[tuple[int, RiskLimits], RiskLimits] = {}
        work = np.empty((2, max(policy.entries.room, 2 * MOST_CALLS_A_MINUTE)), np.int32)
        self._table = Profiles(np.zeros(0, KNOWN), policy.limits, policy.entries, policy.rules, self._block_over, work)

    @property
    def table(self) -> Profiles:
        """With a row for every slot that the store has now."""
        known = self._table.known
        if len(known) < len(self._windows.store.lines) and self.policy:
            self._table = self._table._replace(known=np.zeros(len(self._windows.store.lines), KNOWN))
            self._table.known[: len(known)] = known
        return self._table

    def place(self, slot: int) -> int:
        if not self.policy:
            return NONE
        store, known = self._windows.store, self.table.known[slot]
        if known["key"] != store.lines[slot]["key"]:
            names = store.name(slot), self.account_of(slot) if self.account_of else ""
            line, account = (Texts.of([name]).data for name in names)
            note_profile(self.table, slot, store.lines[slot]["key"], line, account)
        return int(known["profile"])

    def named(self, slot: int) -> tuple[str, Profile]:
        """A line with none has one that sets nothing."""
        place = self.place(slot)
        return ("", Profile()) if place == NONE else (name := self.policy.names[place], self.policy.profiles[name])

    def limits(self, slot: int, usual: RiskLimits) -> RiskLimits:
        place = self.place(slot)
        if place == NONE:
            return usual
        if (place, usual) not in self._limits:
            self._limits[place, usual] = limits_under(self.table, place, usual)
        return self._limits[place, usual]

    def rest(self, slot: int, kind: int, turn: int) -> None:
        self.table.known[slot]["turns"][kind] = turn
