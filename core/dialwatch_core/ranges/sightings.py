"""A sighting: the little that is needed of one call to compare it with other lines' calls."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dialwatch_core.calls import IN, Calls
from dialwatch_core.intruders.dear_calls import CHEAP
from dialwatch_core.numbers.prefixes import e164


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
    peer: int = 0  # the number as the line's window has it
    rated: bool = False  # by the switch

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
    wanted = np.where(incoming, scored["new_number"], (rates >= CHEAP) | (rows["account_size"] > 0))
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
        calls.rows["peer"].tolist(),
        (calls.rows["cost"] > 0).tolist(),
    )
    return list(map(Sighting._make, zip(*columns, strict=True)))
