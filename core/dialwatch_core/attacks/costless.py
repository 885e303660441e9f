"""The calls of a fraud that costs next to nothing. They go to strangers like anybody's, so only time tells them.

Its claims are on all calls of one side, in the stretches in which they come far faster than the owner's. A stretch is
the likeliest one if both callers' calls come at random, each at their own pace. While it goes on, its claim reaches
ahead, and is cut back once it is over. All arrays of calls are rows of PRICED.
"""

from __future__ import annotations

import math

import numpy as np

from dialwatch_core.attacks.attack import Attack, Claim
from dialwatch_core.attacks.register import Register
from dialwatch_core.calls import DAY, HOUR, MINUTE, NEVER_MS, SECOND
from dialwatch_core.intruders.claims import EVERY_CALL_OF
from dialwatch_core.patterns.traits import MOST_CALLS

AHEAD_CALLS = 200  # at the attack's pace
AHEAD_SHARE = 0.02  # of its calls, if that is more, since to take in calls that a claim missed is to read them all
LEAST_AHEAD_MS = 10 * MINUTE
MOST_AHEAD_MS = 12 * HOUR
BUSY_HOURS = 3.0  # an owner's pace at its busiest, against its mean
FAR_FASTER = 6.0  # than that, at which pace alone keeps an attack going
LEAST_RISE = 6  # in calls
FEWEST_CALLS = 8  # that tell a pace
SHORT_MS = 45 * SECOND
MOST_STRETCHES = 400


class Stretches:
    """Of one attack on one line."""

    def __init__(self, register: Register, slot: int, attack: Attack, side: int) -> None:
        self._register = register
        self._slot = slot
        self._attack = attack
        self._scope = EVERY_CALL_OF[side]

    def follow(self, now_ms: int) -> None:
        """From time to time. With its own calls in the line's past, a pattern may fade. Its pace still tells it."""
        attack = self._attack
        if attack.claims[-1].last_ms >= now_ms:
            return
        self.cut_back(now_ms)
        stands_out = attack.verdict != "normal" and attack.owners_pace < attack.pace / FAR_FASTER
        if stands_out and len(ends_ms := self._calls(attack.claims[-1].last_ms + 1, now_ms)["end_ms"]) >= LEAST_RISE:
            gains = _gains(ends_ms, attack.pace, attack.owners_pace)
            rises = gains - np.minimum.accumulate(gains)
            end = int(rises.argmax())
            if rises[end] >= LEAST_RISE and not attack.has_stopped(int(ends_ms[gains[: end + 1].argmin()])):
                self.extend(int(ends_ms[end]), attack.pace)
        if attack.has_stopped(now_ms) or attack.verdict == "normal":
            self.cut_back(now_ms)
            attack.pace = 0.0
            self._register.note_change(attack)

    def extend(self, now_ms: int, known_pace: float = 0.0) -> None:
        """The attack goes on at that moment."""
        attack = self._attack
        last = attack.claims[-1] if attack.claims else None
        if last and last.first_ms <= now_ms <= attack.examine_ms:
            return
        calls = self._calls(min(last.last_ms, now_ms) - DAY if last else 0, now_ms)
        if len(calls) < 2:
            return
        ends_ms = calls["end_ms"]
        pace = known_pace or _pace(ends_ms)
        owners_pace = attack.owners_pace = attack.owners_pace or self._owners_pace(ends_ms)
        free_from = int(ends_ms.searchsorted(last.first_ms if last else 0))
        gains = _gains(ends_ms[free_from:], pace, owners_pace)
        first_ms = int(ends_ms[free_from + gains.argmin()]) if len(gains) else now_ms
        ahead_calls = max(AHEAD_CALLS, AHEAD_SHARE * attack.totals.total.calls)
        ahead_ms = int(np.clip(ahead_calls / pace, LEAST_AHEAD_MS, MOST_AHEAD_MS))
        if last and (first_ms <= last.last_ms or len(attack.claims) >= MOST_STRETCHES):
            attack.claims = [*attack.claims[:-1], last._replace(last_ms=max(last.last_ms, now_ms + ahead_ms))]
        else:
            self.cut_back(first_ms - 1)
            # Where the owner is busy too, a fraud of short calls leaves the owner the longer ones.
            lengths_ms = (ends_ms - calls["start_ms"])[-MOST_CALLS:]
            is_short = owners_pace > 0.03 * pace and np.mean(lengths_ms < SHORT_MS) >= 0.8
            claim = Claim(0, self._scope, first_ms, now_ms + ahead_ms, SHORT_MS if is_short else NEVER_MS)
            attack.claims = [*attack.claims, claim]
        attack.examine_ms = now_ms + ahead_ms // 2
        attack.until_ms = max(attack.until_ms, attack.claims[-1].last_ms)
        attack.pace = pace
        self._register.note_change(attack)
        self._register.apply(self._slot)

    def cut_back(self, now_ms: int) -> None:
        """End the last stretch with its last call, if it reaches ahead of that."""
        attack = self._attack
        if not attack.examine_ms:
            return
        last = attack.claims[-1]
        ends_ms = self._calls(last.first_ms, min(now_ms, last.last_ms))["end_ms"]
        if len(ends_ms):
            gains = _gains(ends_ms, attack.pace, attack.owners_pace)
            attack.claims = [*attack.claims[:-1], last._replace(last_ms=int(ends_ms[gains.argmax()]))]
        attack.examine_ms = 0
        self._register.note_change(attack)
        self._register.apply(self._slot)

    def _calls(self, since_ms: int, until_ms: int) -> np.ndarray:
        """The finished calls of its side, but for those of earlier frauds like it."""
        calls = self._register.pricer.costly_calls(self._slot, since_ms, every=True)
        others = [one.rank for one in self._register.of_line(self._slot) if one.is_costless and one is not self._attack]
        fits = (calls["scopes"] >> self._scope) & 1 > 0
        fits &= (calls["up"] == 0) & (calls["end_ms"] >= since_ms) & (calls["end_ms"] <= until_ms)
        if others:
            fits &= ~np.isin(self._register.ranks_of(calls), others)
        return calls[fits]

    def _owners_pace(self, ends_ms: np.ndarray) -> float:
        """From all the line's calls, by those before the attack's first day."""
        before_ms = self._attack.found_ms - DAY
        known_ms = before_ms - self._register.pricer.began_ms(self._slot)
        return BUSY_HOURS * (int((ends_ms < before_ms).sum()) + 1) / max(known_ms, DAY)


def _pace(ends_ms: np.ndarray) -> float:
    """Of the latest calls, in calls a millisecond. The longer run may reach back into the owner's calls."""
    runs_ms = ends_ms[-MOST_CALLS // 2 :], ends_ms[-FEWEST_CALLS:]
    pace, latest_pace = (len(run_ms) / max(int(run_ms[-1] - run_ms[0]), SECOND) for run_ms in runs_ms)
    return latest_pace if latest_pace > FAR_FASTER * pace else pace


def _gains(ends_ms: np.ndarray, pace: float, owners_pace: float) -> np.ndarray:
    """By how much the calls up to each are likelier at the attack's pace, in calls. A stretch is where this rises."""
    owners_pace = min(owners_pace, pace / 3)
    between = (pace - owners_pace) / math.log(pace / owners_pace)
    return np.arange(len(ends_ms)) - between * (ends_ms - ends_ms[:1])
