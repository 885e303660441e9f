"""Frauds on lines and ranges of their own, whose outcome follows from the manual alone.

Each is spread over some seconds of the run, so faults fall between its records.
"""

import random
from dataclasses import dataclass, field
from typing import Any

HIGH_COST_COUNTRIES = ("+252", "+232", "+224", "+355", "+216", "+53")
WANGIRI_LINES = 8  # the fewest that raise an alert, so one lost sighting loses the alert
RAID_CALLS = 12  # at once, which is over the ceiling
LIVE_CALLS = 14
LIVE_CALLS_THAT_END = 4  # which leaves enough up to reach the ceiling
COST_A_SECOND = 0.01  # stated in each call, so that the checker needs no tariff
SHOP_ACCOUNTS = "planted-shop-"
SHOP_DAY = 2.0  # their ceiling, which their last call reaches

Call = dict[str, Any]


@dataclass
class Planted:
    """Times are in seconds of event time."""

    calls: list[tuple[int, Call]] = field(default_factory=list)  # each with the time at which it is sent
    wangiri: dict[str, list[str]] = field(default_factory=dict)  # the lines that each range rang
    raided: list[str] = field(default_factory=list)  # lines that are owed an alert and a block
    raided_live: list[str] = field(default_factory=list)  # lines that are owed an alert, by calls that never end
    still_up: list[tuple[str, int]] = field(default_factory=list)  # those calls' lines and answer times

    shops: list[str] = field(default_factory=list)  # lines that their profile owes an alert and a block

    @property
    def lines(self) -> set[str]:
        """Those whose calls are all an attack's."""
        return {call["subscriber"] for _, call in self.calls}.difference(self.shops)


def plant(first: int, last: int, count: int, seed: int, with_raids: bool) -> Planted:
    """`count` frauds of each kind between two times."""
    planter = _Planter(random.Random(seed), spread=(last - first) // 25)
    for i in range(count):
        at = first + (last - first - planter.spread) * i // count
        planter.wangiri(at)
        if with_raids:
            planter.raid(at)
            planter.live_raid(at)
            planter.shop(at)
    return planter.planted


def _finished(call: Call, start: int, duration: int) -> Call:
    return call | {"start": start, "duration": duration, "cost": round(duration * COST_A_SECOND, 2)}


class _Planter:
    def __init__(self, rng: random.Random, spread: int) -> None:
        self.planted = Planted()
        self.spread = spread
        self._rng = rng
        self._serial = 0

    def wangiri(self, at: int) -> None:
        numbers = self._new_range()
        lines = [self._new_line() for _ in range(WANGIRI_LINES)]
        for i, (line, start) in enumerate(zip(lines, self._times(at, len(lines)), strict=True)):
            call = {"subscriber": line, "peer": f"{numbers}{i:04}", "direction": "in", "id": f"{line}-{i}"}
            self.planted.calls.append((start, call | {"start": start, "duration": 0}))
        self.planted.wangiri[numbers] = lines

    def raid(self, at: int) -> None:
        line = self._new_line()
        start = at + self._rng.randrange(self.spread)
        for i, call in enumerate(self._high_cost_calls(line, RAID_CALLS)):
            duration = 1200 + 30 * i
            self.planted.calls.append((start + duration, _finished(call, start, duration)))
        self.planted.raided.append(line)

    def live_raid(self, at: int) -> None:
        line = self._new_line()
        calls = self._high_cost_calls(line, LIVE_CALLS)
        ending = self._rng.sample(calls, LIVE_CALLS_THAT_END)
        for call, start in zip(calls, self._times(at, len(calls)), strict=True):
            self.planted.calls.append((start, call | {"start": start, "event": "answer"}))
            if call in ending:
                duration = self._rng.randrange(1, self.spread)
                self.planted.calls.append((start + duration, _finished(call, start, duration)))
            else:
                self.planted.still_up.append((line, start))
        self.planted.raided_live.append(line)

    def shop(self, at: int) -> None:
        """Two attempts at Germany, and calls to France."""
        line = self._new_line()
        for i, start in enumerate(self._times(at, 5)):
            peer, duration = (f"+331{self._serial:08}", 80) if i % 2 == 0 else (f"+4930{self._serial:08}", 0)
            call = {"subscriber": line, "account": f"{SHOP_ACCOUNTS}{line}", "peer": peer, "direction": "out"}
            self.planted.calls.append((start + duration, _finished(call | {"id": f"{line}-{i}"}, start, duration)))
        self.planted.shops.append(line)

    def _high_cost_calls(self, line: str, count: int) -> list[Call]:
        numbers = self._new_range("+252")
        call = {"subscriber": line, "direction": "out"}
        return [call | {"peer": f"{numbers}{i:04}", "id": f"{line}-{i}"} for i in range(count)]

    def _times(self, at: int, count: int) -> list[int]:
        return sorted(self._rng.sample(range(at, at + self.spread), count))

    def _new_line(self) -> str:
        self._serial += 1
        return f"planted-{self._serial}"

    def _new_range(self, country: str | None = None) -> str:
        """A number of twelve digits, less its last four."""
        self._serial += 1
        code = country or self._rng.choice(HIGH_COST_COUNTRIES)
        return f"{code}6{self._serial:0{8 - len(code)}}"
