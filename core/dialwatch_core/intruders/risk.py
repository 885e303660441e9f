"""Money at risk: the cost of each high-cost call of the last 24 hours, times the chance that an intruder made it."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from dialwatch_core.calls import HOUR
from dialwatch_core.intruders.chain import Chains, compete, forward_backward
from dialwatch_core.intruders.describing import describe
from dialwatch_core.intruders.habits import find_habits, is_a_trunk, is_new, surge_share
from dialwatch_core.intruders.owner import Usual, expect_owner
from dialwatch_core.intruders.pricing import (
    CHEAP,
    FOUND,
    HABIT,
    HIGH_RATE,
    MOST_PAST,
    MOST_PRICED,
    MOST_UP,
    PRICED,
    UP,
    Pricing,
    collect,
)
from dialwatch_core.intruders.probes import PROBE_CHANCE, mark_probes
from dialwatch_core.intruders.prototypes import MOST_PROTOTYPES
from dialwatch_core.intruders.slow import MOST_COSTLY, NUMBER, NUMBER_ROOM, SPEND, SPEND_ROOM
from dialwatch_core.intruders.traits import N_CELLS, Described
from dialwatch_core.intruders.wholesale import PASSER_BY, PASSING_SPEND, TRUNK, sort_of
from dialwatch_core.jit import by_reference, inline, no_alloc
from dialwatch_core.numbers.destinations import DESTINATIONS
from dialwatch_core.windows.store import Store

# An intruder's first calls are short tests, which cost little but show what is to come. So for the purpose of raising
# an alert, every foreign call counts as at least this long. A short call to a high-cost number at home is usually a
# vote.
LEAST_MINUTES_AT_STAKE = 10.0
MOST_OWNED = 256  # calls that wait for Python to add them to their attacks

RISK = np.dtype(
    [
        ("slot", "i8"),  # of the line
        ("as_of_ms", "i8"),
        ("log_odds", "f8"),  # that an intruder is on the line
        ("probability", "f8"),
        ("least_chance", "f8"),  # the probability that an alert needs, unless serious money is at risk
        ("at_risk", "f8"),  # the sum of posterior times cost
        ("at_stake", "f8"),  # the same, with short foreign calls made up to LEAST_MINUTES_AT_STAKE
        ("hour_cost", "f8"),  # of all high-cost calls that ended in the last hour, and in the last 24
        ("day_cost", "f8"),
        ("at_once", "i8"),  # the most high-cost calls that were up together, in the last hour
        ("listed", "i8"),  # calls to listed prefixes
        ("surges", "i8"),  # calls that would be in one, if the line went by its habits
        ("prototype", "i8"),  # the likeliest kind of intruder
        ("is_wholesale", "?"),  # then only the ceilings that the operator set apply
    ]
)


class RiskLimits(NamedTuple):
    """What a line's risk must reach to raise an alert. One that is turned off is infinite."""

    at_stake: float
    serious: float  # at risk, at which any chance of an intruder is enough
    hour_cost: float
    day_cost: float
    at_once: float
    set_hour_cost: float  # these three are infinite unless the operator set them
    set_day_cost: float
    set_at_once: float


@inline
def ceilings_of(limits: RiskLimits, is_wholesale: bool) -> tuple[float, float, float]:
    """On an hour's cost, a day's, and the calls at once."""
    if is_wholesale:
        return limits.set_hour_cost, limits.set_day_cost, limits.set_at_once
    return limits.hour_cost, limits.day_cost, limits.at_once


@inline
def breaks_a_ceiling(risk: np.void, limits: RiskLimits) -> bool:
    hour_cost, day_cost, at_once = ceilings_of(limits, risk["is_wholesale"])
    too_much = risk["hour_cost"] >= hour_cost or risk["day_cost"] >= day_cost
    return too_much or risk["at_once"] >= at_once or risk["listed"] > 0


@inline
def shows_an_intruder(risk: np.void, limits: RiskLimits) -> bool:
    is_likely = risk["probability"] >= risk["least_chance"] or risk["at_risk"] >= limits.serious
    return is_likely and risk["at_stake"] >= limits.at_stake


@inline
def reaches_a_limit(risk: np.void, limits: RiskLimits) -> bool:
    return shows_an_intruder(risk, limits) or breaks_a_ceiling(risk, limits)


@inline
def is_alarming(risk: np.void, limits: RiskLimits) -> bool:
    return risk["at_stake"] >= limits.at_stake or breaks_a_ceiling(risk, limits) or risk["surges"] > 0


@by_reference
class Workspace(NamedTuple):
    """Arrays that `assess` fills, since kernels allocate nothing. They are left with its last line."""

    up: np.ndarray  # the caller fills this one, and found["up"], if the line has calls in progress
    high_cost: np.ndarray
    found: np.ndarray
    described: Described
    risk: np.ndarray
    habits: np.ndarray
    counts: np.ndarray
    posteriors: np.ndarray  # (prototype, call)
    expected_moves: np.ndarray
    log_z: np.ndarray
    shares: np.ndarray
    costly: np.ndarray  # these three are for `slow_sum`
    numbers: np.ndarray
    spend: np.ndarray
    owned: np.ndarray  # PRICED: calls that have just been counted, and are an attack's
    owned_count: np.ndarray

    @classmethod
    def empty(cls) -> Workspace:
        return cls(
            up=np.zeros(MOST_UP, UP),
            high_cost=np.zeros(MOST_PRICED + 1, PRICED),
            found=np.zeros(1, FOUND),
            described=Described.room_for(MOST_PRICED),
            risk=np.zeros(1, RISK),
            habits=np.zeros(len(DESTINATIONS), HABIT),
            counts=np.zeros(N_CELLS),
            posteriors=np.zeros((MOST_PROTOTYPES, MOST_PRICED)),
            expected_moves=np.zeros((3, 2)),
            log_z=np.zeros(MOST_PROTOTYPES),
            shares=np.zeros(MOST_PROTOTYPES),
            costly=np.zeros(MOST_COSTLY, PRICED),
            numbers=np.zeros(NUMBER_ROOM, NUMBER),
            spend=np.zeros(SPEND_ROOM, SPEND),
            owned=np.zeros(MOST_OWNED, PRICED),
            owned_count=np.zeros(1, np.int64),
        )


@by_reference
class Assessor(NamedTuple):
    pricing: Pricing
    usual: Usual
    chains: Chains
    work: Workspace


@no_alloc
def assess(store: Store, slot: int, assessor: Assessor, as_of_ms: int, allows_habits: bool) -> None:
    """Fill the workspace from the line's calls that had ended by a moment, and any in `work.up`.

    With `allows_habits`, calls that keep to the line's habits are no risk and count towards no ceiling.
    """
    work = assessor.work
    found = work.found[0]
    work.risk[0]["slot"] = slot
    collect(store, slot, assessor.pricing, as_of_ms, work.up, work.high_cost, found, work.habits)
    find_habits(store, slot, assessor.pricing, work.high_cost, found, work.habits)
    describe(store, assessor.pricing, work.high_cost, found, work.habits, work.described)
    expect_owner(
        store, slot, assessor.pricing.claims, assessor.usual, work.high_cost, found, work.counts, work.described
    )
    _find_intruder(assessor.chains, work)
    work.risk[0]["least_chance"] = assessor.usual.least_chance
    if mark_probes(store, work.high_cost, found["stop"]) and work.risk[0]["probability"] < PROBE_CHANCE:
        work.risk[0]["probability"] = PROBE_CHANCE
        work.risk[0]["log_odds"] = math.log(PROBE_CHANCE / (1 - PROBE_CHANCE))
    _add_up(work, assessor.pricing.prices.scale, as_of_ms, allows_habits)
    _spare_wholesale(work, sort_of(store, slot, assessor.pricing.wholesale), assessor.pricing.prices.scale)


@inline
def _spare_wholesale(work: Workspace, sort: int, scale: float) -> None:
    costliest = 0.0
    for i in range(MOST_PAST, work.found[0]["stop"]):
        costliest = max(costliest, work.high_cost[i]["cost"])
    is_passing = sort == PASSER_BY and work.found[0]["day_cost"] - costliest < PASSING_SPEND * scale
    risk = work.risk[0]
    risk["is_wholesale"] = sort == TRUNK or is_passing
    if risk["is_wholesale"]:
        risk["at_stake"] = 0.0
        risk["surges"] = 0


@inline
def _find_intruder(chains: Chains, work: Workspace) -> None:
    """A call's posterior is the chance of fraud, times the chance that the call is the intruder's if so."""
    risk = work.risk[0]
    stop = work.found[0]["stop"]
    for k in range(len(chains.fraud)):
        work.log_z[k] = forward_backward(
            chains, k, work.described, MOST_PAST, stop, work.posteriors[k], work.expected_moves
        )
    risk["log_odds"] = compete(chains, work.log_z, work.shares)
    risk["probability"] = 1 / (1 + math.exp(-max(risk["log_odds"], -700.0)))
    for i in range(MOST_PAST, stop):
        work.high_cost[i]["posterior"] = 0.0
    largest_share = -1.0
    for k in range(len(chains.fraud)):
        if chains.fraud[k]:
            if work.shares[k] > largest_share:
                largest_share = work.shares[k]
                risk["prototype"] = k
            for i in range(MOST_PAST, stop):
                work.high_cost[i]["posterior"] += risk["probability"] * work.shares[k] * work.posteriors[k, i]


@inline
def _add_up(work: Workspace, scale: float, as_of_ms: int, allows_habits: bool) -> None:
    risk = work.risk[0]
    found = work.found[0]
    risk["as_of_ms"] = as_of_ms
    risk["at_risk"] = 0.0
    risk["at_stake"] = 0.0
    risk["day_cost"] = 0.0 if allows_habits else found["other_cost"]
    risk["hour_cost"] = 0.0 if allows_habits else found["other_hour_cost"]
    risk["at_once"] = 0
    risk["listed"] = 0
    risk["surges"] = 0
    goes_by_habits = allows_habits or is_a_trunk(found)
    if goes_by_habits:
        risk["probability"] = 0.0
    for i in range(MOST_PAST, found["stop"]):
        call = work.high_cost[i]
        risk["listed"] += call["listed"]
        habit = work.habits[call["destination"]]
        is_in_last_hour = call["end_ms"] > as_of_ms - HOUR
        risk["surges"] += surge_share(habit, found, True, is_in_last_hour, scale) > 0
        surge = surge_share(habit, found, goes_by_habits, is_in_last_hour, scale)
        call["in_surge"] = surge > 0
        is_a_habit = goes_by_habits and not is_new(habit, found, as_of_ms, scale)
        call["posterior"] = 0.0 if call["is_excused"] else max(0.0 if is_a_habit else call["posterior"], surge)
        if allows_habits and (call["is_excused"] or (is_a_habit and not surge)):
            continue
        risk["probability"] = max(risk["probability"], call["posterior"])
        stands_for = 1 + habit["other_cost"] / max(habit["day_cost"] - habit["other_cost"], 1e-9)  # calls not looked at
        risk["at_risk"] += call["posterior"] * call["cost"] * stands_for
        rate = max(call["rate"], HIGH_RATE * scale * call["is_probe"])  # a probe's own number may well be cheap
        least_cost = LEAST_MINUTES_AT_STAKE * rate if call["abroad"] else 0.0
        risk["at_stake"] += call["posterior"] * max(call["cost"], least_cost)
        risk["day_cost"] += call["cost"]
        if is_in_last_hour:
            risk["hour_cost"] += call["cost"]
            if call["rate"] >= CHEAP * scale:
                risk["at_once"] = max(risk["at_once"], call["at_once"])
