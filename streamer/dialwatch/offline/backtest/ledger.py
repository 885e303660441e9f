"""Toll calls with their costs: all that the measure of money and the spend rule need to know about the traffic."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dialwatch_core.calls import DAY

ENTRY = np.dtype(
    [
        ("line", "i4"),  # an index into Ledger.lines
        ("account", "i4"),  # an index into Ledger.accounts
        ("start_ms", "i8"),
        ("end_ms", "i8"),
        ("peer", "u8"),  # packed
        ("destination", "i4"),  # equal for calls to the same place
        ("outgoing", "?"),
        ("cost", "f8"),  # 0 for an incoming call
    ]
)


@dataclass(frozen=True)
class Ledger:
    """The calls to and from foreign, premium-rate and other high-cost numbers, in order of end."""

    entries: np.ndarray
    lines: list[str]
    accounts: list[str]  # a line with no account has one of its own, named after it
    began_ms: int
    until_ms: int
    live: bool = False  # whether detectors see calls while they are up
    other_lines: int = 0  # those with calls that are not among `lines`, having none in the ledger

    @property
    def days(self) -> float:
        return max((self.until_ms - self.began_ms) / DAY, 1)
