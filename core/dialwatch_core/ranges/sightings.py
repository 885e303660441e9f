"""A sighting: the little that is needed of one call to compare it with other lines' calls."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np

from dialwatch_core.calls import IN, OPAQUE, Calls
from dialwatch_core.numbers.destinations import DESTINATIONS, FIRST_REAL

CHEAP_RATE = 0.06  # in relative units a minute. Below it there is no revenue to share.
SHORTEST_NUMBER = 7  # digits of E.164
SHORTEST_BARE_NUMBER = 11

_CALLING_CODES = {f"+{destination.calling_code}" for destination in DESTINATIONS[FIRST_REAL:]}
_SHARED_CODES = {"+1": 3, "+7": 1}  # and how many more digits tell their countries apart


class Sighting(NamedTuple):
    """It is stored by position, so a new field goes last and has a default."""

    end_ms: int
    known_ms: int  # the event time of its partition when the call was counted
    duration_ms: int
    line: str
    key: int  # the line's, by which it is erased
    partition: int  # the line's
    account: str  # or empty
    number: str  # in E.164; empty if it has no such form
    incoming: bool
    abroad: bool
    rate: float  # of a minute to the number, in relative units
    cost: float  # in money
    new_number: bool  # to this line
    new_destination: bool
    # A call in progress is sighted several times. Each sighting replaces the last that has its line and its ident.
    ident: int = 0
    cost_before: float = 0.0  # in that last one

    @property
    def added_cost(self) -> float:
        return self.cost - self.cost_before

    @property
    def start_ms(self) -> int:
        return self.end_ms - self.duration_ms


def sightings_of(calls: Calls, scored: np.ndarray, partition: int, scale: float) -> list[Sighting]:
    """From the calls that the engine finds foreign or dear, with their rows of SCORED.

    Most of those are of no use here: calls from a number that the line knows, and cheap calls with no account.
    """
    rows = calls.rows
    incoming = rows["direction"] == IN
    rates = scored["rate"] / scale
    wanted = np.where(incoming, scored["new_number"], (rates >= CHEAP_RATE) | (rows["account_size"] > 0))
    if not wanted.any():
        return []
    calls = calls[wanted]
    scored = scored.compress(wanted)
    columns = (
        calls.ends.tolist(),
        scored["at_ms"].tolist(),
        calls.rows["duration_ms"].tolist(),
        calls.subscribers(),
        calls.keys().tolist(),
        [partition] * len(calls),
        calls.accounts(),
        map(e164, calls.rows["peer"].tolist()),
        incoming[wanted].tolist(),
        scored["abroad"].tolist(),
        rates[wanted].tolist(),
        scored["cost"].tolist(),
        scored["new_number"].tolist(),
        scored["new_destination"].tolist(),
        scored["sighted_as"].tolist(),
        scored["cost_before"].tolist(),
    )
    return list(map(Sighting._make, zip(*columns, strict=True)))


def e164(peer: int, opaque: int = int(OPAQUE)) -> str:
    """Long digits with no `+` count too, since wholesale switches write numbers so."""
    packed = str(peer)
    digits = packed[1:]
    shortest = SHORTEST_NUMBER if packed[0] == "2" else SHORTEST_BARE_NUMBER
    if peer >= opaque or len(digits) < shortest or digits[0] == "0":
        return ""
    return "+" + digits


def range_of(number: str) -> str:
    """The number less its last four digits, or three where a small country's numbers have ten or fewer."""
    return number[:-4] if len(number) > 11 else number[:-3]


def destination_of(number: str) -> str:
    """The calling code, as a prefix. Under +1 it includes the area code, so Jamaica is +1876."""
    return _destination_of(number[:5])


def is_destination_or_within(prefix: str) -> bool:
    """Whether a prefix begins with a real calling code, and so tells one destination from the others."""
    code = next((prefix[:size] for size in (2, 3, 4) if prefix[:size] in _CALLING_CODES), None)
    return code is not None and len(prefix) >= len(code) + _SHARED_CODES.get(code, 0)


@cache
def _destination_of(start: str) -> str:
    code = next((start[:size] for size in (2, 3) if start[:size] in _CALLING_CODES), start[:4])
    return start[: len(code) + _SHARED_CODES.get(code, 0)]
