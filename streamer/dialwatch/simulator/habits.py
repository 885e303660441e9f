"""A way of using a telephone, and the calls that follow from it. Times are epoch seconds, and the clock is UTC.

Honest and fraudulent calls all come from `dial`, so only their parameters tell them apart.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from dialwatch_core.calls import IN, OUT

# The 10th and 90th percentiles of a trait among lines. Amounts are log-normal and shares logit-normal, so
# every habit has tails that reach into the others.
Spread = tuple[float, float]
_Z90 = 1.2816

# A peer is its country code times NUMBERS, plus its number. No foreign code here is assigned to a country.
NUMBERS = 10**9
HOUR_S = 3600
DAY_S = 86_400
WEEK_S = 604_800
FIRST_MONDAY_S = 4 * DAY_S

HOME = 44
ABROAD = np.array([210, 214, 215, 217, 219, 259, *range(280, 290), 422, *range(424, 430)])
LONGEST_TALK_S = 4 * HOUR_S
OPENING_CALLS = 6

DIALLED = np.dtype([("line", "i4"), ("start", "i8"), ("talk", "i4"), ("peer", "i8"), ("direction", "u1")])


_HOUR_EDGES = np.arange(169.0) * HOUR_S


class Rhythm:
    """A clock that runs fast in busy hours and gains one unit in an average day.

    Events spread evenly on this clock follow the rhythm on the real one.
    """

    def __init__(self, levels: Mapping[int, float], weekend: float = 1.0) -> None:
        """`levels` maps some hours of the day to their activity; the hours between are interpolated."""
        day = np.interp(np.arange(24) + 0.5, list(levels), list(levels.values()), period=24)
        week = np.concatenate([day] * 5 + [day * weekend] * 2)
        self._elapsed = np.r_[0, np.cumsum(week)] * 7 / week.sum()

    def clock(self, time: np.ndarray) -> np.ndarray:
        weeks, rest = np.divmod(time - FIRST_MONDAY_S, WEEK_S)
        return 7 * weeks + np.interp(rest, _HOUR_EDGES, self._elapsed)

    def between(self, rng: np.random.Generator, first: np.ndarray, last: np.ndarray) -> np.ndarray:
        """A time in each interval, more often in its busy hours."""
        weeks, rest = np.divmod(rng.uniform(self.clock(first), self.clock(last)), 7)
        return FIRST_MONDAY_S + weeks * WEEK_S + np.interp(rest, self._elapsed, _HOUR_EDGES)


WAKING = Rhythm({1: 0.08, 4: 0.02, 6: 0.06, 9: 0.7, 12: 0.9, 15: 0.85, 18: 1, 21: 0.6, 23: 0.2}, weekend=0.8)
OFFICE = Rhythm({7: 0.005, 9: 0.9, 11: 1, 13: 0.6, 15: 1, 17: 0.6, 19: 0.005}, weekend=0.06)
SHIFT = Rhythm({6: 0.005, 9: 1, 18: 1, 21: 0.005}, weekend=0.6)
EVENING = Rhythm({2: 0.3, 5: 0.05, 12: 0.15, 17: 0.5, 20: 1, 23: 0.8}, weekend=1.4)
AFTER_HOURS = Rhythm({4: 1, 7: 0.1, 18: 0.1, 22: 1}, weekend=2.5)
ALL_HOURS = Rhythm({4: 0.5, 10: 1, 21: 1})


@dataclass(frozen=True)
class Habit:
    """The defaults describe a private person."""

    calls_a_day: Spread = (3, 24)
    burst: Spread = (1.2, 2.2)  # mean calls in a run
    pause_s: Spread = (30, 200)  # median wait before each call of a run
    pause_sigma: Spread = (0.9, 1.5)  # of its logarithm; machines are regular
    trunks: Spread = (1, 1)  # calls at once
    talk_s: Spread = (22, 80)  # median
    talk_sigma: Spread = (1.0, 1.5)
    unanswered: Spread = (0.12, 0.38)
    outgoing: Spread = (0.38, 0.68)
    circle: Spread = (10, 70)  # regular contacts, the first few called most
    strangers: Spread = (0.03, 0.2)
    redials: Spread = (0.2, 0.5)  # share of a run's later calls that repeat the peer
    foreign: Spread = (0.0005, 0.03)
    countries: Spread = (1, 2.5)
    rhythm: Rhythm = WAKING


def dial(
    rng: np.random.Generator,
    habit: Habit,
    lines: np.ndarray,
    begin: np.ndarray,
    end: np.ndarray,
    *,
    intensity: float = 1.0,
    opening: np.ndarray | bool = False,
) -> np.ndarray:
    """The calls (DIALLED) that each line starts from its `begin` to its `end`.

    Where `opening` is set, a run of at least OPENING_CALLS starts at `begin`, so that no spell is empty.
    """
    n = len(lines)
    burst = np.maximum(1, _amount(rng, habit.burst, n) * np.sqrt(intensity))
    runs_a_day = _amount(rng, habit.calls_a_day, n) * intensity / burst
    run_owner, run_start = _runs(rng, habit.rhythm, runs_a_day, begin, end)
    opened = np.flatnonzero(np.broadcast_to(opening, n))
    run_owner = np.r_[opened, run_owner]
    run_start = np.r_[begin[opened], run_start]
    sizes = rng.geometric(1 / burst[run_owner])
    sizes[: len(opened)] = np.maximum(sizes[: len(opened)], OPENING_CALLS)

    # One row for each call: its run, its place in that run, and its line.
    run, place = _expand(sizes)
    owner = run_owner[run]
    talk = _log_normal(rng, habit.talk_s, habit.talk_sigma, owner, n)
    talk = np.minimum(np.ceil(talk), LONGEST_TALK_S) * ~_happens(rng, habit.unanswered, owner, n)
    pause = np.ceil(np.minimum(_log_normal(rng, habit.pause_s, habit.pause_sigma, owner, n), HOUR_S))
    trunks = np.maximum(1, np.rint(_amount(rng, habit.trunks, n))).astype(np.int64)
    first_trunk = np.cumsum(trunks) - trunks
    trunk = first_trunk[owner] + np.arange(len(run)) % trunks[owner]
    waited = np.cumsum(pause)
    first_of_run = np.arange(len(run)) - place
    wanted = np.ceil(run_start[run]) + waited - waited[first_of_run]

    calls = np.empty(len(run), DIALLED)
    calls["line"] = lines[owner]
    calls["talk"] = talk
    calls["start"] = _queue(trunk, wanted, talk + pause)
    calls["direction"] = np.where(_happens(rng, habit.outgoing, owner, n), OUT, IN)
    redial = (place > 0) & _happens(rng, habit.redials, owner, n)
    # A redial takes the peer of the latest call that was not one.
    chosen_at = np.maximum.accumulate(np.where(redial, 0, np.arange(len(run))))
    calls["peer"] = _peers(rng, habit, owner, n)[chosen_at]
    return calls[calls["start"] < end[owner]]


def _runs(
    rng: np.random.Generator, rhythm: Rhythm, runs_a_day: np.ndarray, begin: np.ndarray, end: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Whose each run is and when it starts. Lines keep their own hours, and have busy and quiet days."""
    owner, day = _expand(np.ceil(np.maximum(end - begin, 0) / DAY_S).astype(np.int64))
    lateness = rng.normal(0, HOUR_S, len(begin))[owner]
    first = begin[owner] + day * DAY_S - lateness
    last = np.minimum(first + DAY_S, end[owner] - lateness)
    expected = runs_a_day[owner] * (rhythm.clock(last) - rhythm.clock(first))
    of_day, _ = _expand(rng.poisson(expected * rng.gamma(4, 1 / 4, len(owner))))
    return owner[of_day], rhythm.between(rng, first[of_day], last[of_day]) + lateness[of_day]


def _queue(trunk: np.ndarray, wanted: np.ndarray, busy: np.ndarray) -> np.ndarray:
    """Delay calls until their trunk is free: start[i] = max(wanted[i], start[i-1] + busy[i-1]).

    With `before` the running sum of `busy`, that is before + the running maximum of (wanted - before).
    """
    order = np.lexsort((wanted, trunk))
    before = np.cumsum(busy[order], dtype=np.int64) - busy[order].astype(np.int64)
    slack = wanted[order].astype(np.int64) - before
    # Lifting each trunk above all earlier ones makes the running maximum start afresh with it.
    apart = trunk[order] * (slack.max(initial=0) - slack.min(initial=0) + 1)
    start = np.empty(len(order), np.int64)
    start[order] = np.maximum.accumulate(slack + apart) - apart + before
    return start


def _peers(rng: np.random.Generator, habit: Habit, owner: np.ndarray, n: int) -> np.ndarray:
    """Contacts are called by Zipf's law; a stranger is a random number."""
    rank = ((_amount(rng, habit.circle, n)[owner] + 1) ** rng.random(len(owner))).astype(np.int64)
    # The step shares no factor with NUMBERS, so each rank of contact has a number of its own.
    contact = (rng.integers(NUMBERS, size=n)[owner] + rank * 387_420_489) % NUMBERS
    stranger = _happens(rng, habit.strangers, owner, n)
    number = np.where(stranger, rng.integers(NUMBERS, size=len(owner)), contact)
    countries = np.maximum(1, np.rint(_amount(rng, habit.countries, n))).astype(np.int64)
    abroad = ABROAD[(rng.integers(len(ABROAD), size=n)[owner] + number % countries[owner]) % len(ABROAD)]
    return np.where(_happens(rng, habit.foreign, owner, n), abroad, HOME) * NUMBERS + number


def _expand(sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For groups of these sizes laid end to end, each member's group and its place in it."""
    group = np.repeat(np.arange(len(sizes)), sizes)
    return group, np.arange(len(group)) - (np.cumsum(sizes) - sizes)[group]


def _amount(rng: np.random.Generator, spread: Spread, n: int) -> np.ndarray:
    """A trait for each of n lines."""
    low, high = np.log(spread)
    return np.exp((low + high) / 2 + (high - low) / (2 * _Z90) * rng.standard_normal(n).clip(-3, 3))


def _happens(rng: np.random.Generator, share: Spread, owner: np.ndarray, n: int) -> np.ndarray:
    """For each call, whether something happens that has its own chance on each line."""
    odds = _amount(rng, (share[0] / (1 - share[0]), share[1] / (1 - share[1])), n)
    return rng.random(len(owner)) < (odds / (1 + odds))[owner]


def _log_normal(rng: np.random.Generator, median: Spread, sigma: Spread, owner: np.ndarray, n: int) -> np.ndarray:
    """A value for each call, with its line's median and spread."""
    return _amount(rng, median, n)[owner] * rng.lognormal(0, _amount(rng, sigma, n)[owner])
