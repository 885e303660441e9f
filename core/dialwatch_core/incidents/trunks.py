"""Which of a partition's lines are trunks. See `intruders.wholesale`.

A line is one if it has made 100 high-cost calls a day of its own, or makes 400 in a day that no attack owns. A line
with no past is one sooner, if its calls are those of a crowd: to ever other ranges, under ever other caller ids. It
stays one until its foreign calls have all but ceased for a whole window.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from dialwatch_core.attacks.attribution import Attribution
from dialwatch_core.attacks.blame import owners
from dialwatch_core.calls import DAY
from dialwatch_core.intruders.habits import TRUNK_CALLS
from dialwatch_core.intruders.wholesale import HEADROOM
from dialwatch_core.numbers.prefixes import packed_ranges
from dialwatch_core.windows.windows import subscriber_key

PAST_MS = 8 * DAY  # of a line's calls that are looked at, and that the watch gets of a new trunk
SUDDEN_CALLS = 400
LEAST_CROWD = 10  # calls
CROWD_SHARE = 0.7  # of the calls, that must differ
FEW_CALLERS = 3


def _different(values: np.ndarray) -> int:
    return int(np.count_nonzero(np.unique(values)))


class Trunks:
    def __init__(self, attribution: Attribution) -> None:
        self._attribution = attribution
        self._pricer = attribution.pricer
        self._windows = attribution.pricer.windows
        self.lines: list[str] = []  # stored with the tracker's state
        self.on_found: Callable[[int, np.ndarray], object] = lambda slot, calls: None

    def __contains__(self, line: str) -> bool:
        return line in self.lines

    def restore(self, lines: list[str]) -> None:
        self.lines = lines
        self._install()

    def consider(self, slot: int, as_of_ms: int) -> None:
        """Make the line a trunk if it is one. What it was alerted on for being one then takes in no more calls."""
        line = self._windows.store.name(slot)
        attacks = self._attribution.register.of_line(slot)
        if line in self or not self._is_a_trunk(slot, as_of_ms, any(one.verdict == "fraud" for one in attacks)):
            return
        self.lines.append(line)
        self._install()
        for attack in attacks:
            if (attack.had_no_past or attack.is_a_catch_all) and attack.verdict != "fraud":
                attack.pace = 0.0
                self._attribution.end(slot, attack, as_of_ms)
        self.on_found(slot, self._high_cost_calls(slot, as_of_ms))

    def may_be_one(self, slot: int, as_of_ms: int) -> bool:
        """Also of a line that is too new to tell, but shows several caller ids or calls all over the world."""
        self.consider(slot, as_of_ms)
        if self._windows.store.name(slot) in self:
            return True
        if self._pricer.began_ms(slot) <= as_of_ms - DAY:
            return False
        calls = self._pricer.costly_calls(slot)
        calls = calls[~calls["incoming"]]
        is_spread = _different(calls["destination"]) > FEW_CALLERS and self._go_anywhere(calls)
        return _different(calls["caller"]) > FEW_CALLERS or is_spread

    def expire(self) -> None:
        def has_ceased(line: str) -> bool:
            slot = self._windows.slot(line)
            if slot is None:
                return True
            now_ms = self._windows.now_ms(slot)
            if np.count_nonzero(self._pricer.costly_calls(slot, now_ms - DAY // 4)["high_cost"]) >= TRUNK_CALLS:
                return False
            return (
                self._pricer.began_ms(slot) < now_ms - PAST_MS
                and len(self._high_cost_calls(slot, now_ms)) < TRUNK_CALLS
            )

        for line in list(filter(has_ceased, self.lines)):
            self.forget(subscriber_key(line))

    def forget(self, key: int) -> None:
        self.lines[:] = [line for line in self.lines if subscriber_key(line) != key]
        self._install()

    def _high_cost_calls(self, slot: int, as_of_ms: int) -> np.ndarray:
        calls = self._pricer.costly_calls(slot, as_of_ms - PAST_MS)
        return calls.compress(calls["high_cost"] & ~calls["incoming"] & (calls["up"] == 0))

    def _is_a_trunk(self, slot: int, as_of_ms: int, was_defrauded: bool) -> bool:
        calls = self._high_cost_calls(slot, as_of_ms)
        is_today = calls["end_ms"] > as_of_ms - DAY
        today = int(is_today.sum())
        past_days = min(as_of_ms - self._pricer.began_ms(slot), PAST_MS) / DAY - 1
        if (owners(calls) & is_today).sum() >= SUDDEN_CALLS:
            return True
        is_a_crowd = not was_defrauded and today >= LEAST_CROWD and self._go_anywhere(calls)
        if past_days <= 0:
            return is_a_crowd and (today >= SUDDEN_CALLS or _different(calls["caller"]) >= CROWD_SHARE * today)
        earlier = ~is_today & (owners(calls) | (is_a_crowd and past_days < 1))
        return today >= TRUNK_CALLS and earlier.sum() > TRUNK_CALLS * max(past_days, 0.25)

    @staticmethod
    def _go_anywhere(calls: np.ndarray) -> bool:
        return _different(packed_ranges(calls["peer"])) >= CROWD_SHARE * len(calls)

    def _install(self) -> None:
        rows = np.zeros(len(self.lines), HEADROOM)
        rows["key"] = sorted(map(subscriber_key, self.lines))
        self._pricer.wholesale = self._pricer.wholesale._replace(trunks=rows)
