"""How far a line's day departs from its own past, backed off to its peer group's.

A line's peers are the sampled lines that have its roles. A hotel or a call centre is unlike the average line every day,
and that is no news. So novelty raises an alert only where some kind of call is far more common today than is expected
of that line.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dialwatch_core.jit import inline
from dialwatch_core.windows.channels import HISTOGRAMS, SPAN_CELLS

LEAST_CALLS = 20  # of one kind, in the day
SPARE_CALLS = 3.0  # that any line may be expected to make
PEER_DAYS = 0.5  # the weight of the peers' habits, against the line's own days
LEAST_TIMES = 6.0
_CHANNELS = ("duration", "direction", "peers", "hours", "destination", "concurrency")
_KINDS = [
    (histogram, histogram.start + i, words)
    for histogram in HISTOGRAMS
    if histogram.span == "window" and histogram.channel in _CHANNELS
    for i, words in enumerate(histogram.kind.words)
    if "known" not in histogram.kind.cells[i]  # those grow as a window fills
]
_CELLS = np.array([cell for _, cell, _ in _KINDS])
N_KINDS = len(_KINDS)


class Departure(NamedTuple):
    times: float  # the expected number; 1 if no kind of call is common enough to tell
    channel: str
    words: str
    calls: int
    expected: float


def habits_of(cells: np.ndarray, members: np.ndarray) -> np.ndarray:
    """By role: the calls of each kind that a busy member makes in a day. `members` is by line and role."""
    day = cells[:, SPAN_CELLS + _CELLS]
    return np.array([np.quantile(day[own], 0.9, axis=0) if own.any() else np.zeros(N_KINDS) for own in members.T])


def with_a_past(cells: np.ndarray) -> np.ndarray:
    """The lines that had calls before the last 24 hours too."""
    return cells[(cells[:, _CELLS] > cells[:, SPAN_CELLS + _CELLS]).any(1)]


def _expected(cells: np.ndarray, past_days: float, peers: np.ndarray) -> np.ndarray:
    earlier = cells[..., _CELLS] - cells[..., SPAN_CELLS + _CELLS]
    return (earlier + PEER_DAYS * peers) / (past_days + PEER_DAYS)


def times_expected(cells: np.ndarray, past_days: float, peers: np.ndarray) -> np.ndarray:
    """By kind of call, for one line or many."""
    day = cells[..., SPAN_CELLS + _CELLS]
    return np.where(day >= LEAST_CALLS, np.maximum(day / (_expected(cells, past_days, peers) + SPARE_CALLS), 1.0), 1.0)


@inline
def may_depart(cells: np.ndarray, past_days: float, least_times: float) -> bool:
    """A quick bound for the kernel. Peers, or a shorter past, only raise what is expected."""
    for cell in _CELLS:
        day = cells[SPAN_CELLS + cell]
        if day >= LEAST_CALLS and day >= least_times * ((cells[cell] - day) / (past_days + PEER_DAYS) + SPARE_CALLS):
            return True
    return False


def departure_of(cells: np.ndarray, past_days: float, peers: np.ndarray) -> Departure:
    """`past_days` is how many the line's window covers, before the last 24 hours."""
    times = times_expected(cells, past_days, peers)
    kind = int(times.argmax())
    histogram, cell, words = _KINDS[kind]
    expected = float(_expected(cells, past_days, peers)[kind])
    return Departure(float(times[kind]), histogram.channel, words, int(cells[SPAN_CELLS + cell]), expected)
