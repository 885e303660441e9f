"""What is counted. Each channel is a small histogram or Markov chain of a subscriber's calls.

A subscriber's counts are one row of cells: the channels over the whole window, the same channels over the last
24 hours, and then the channels that are derived afresh whenever the row is read. HISTOGRAMS lists them all.

A call's cells depend on that call and on *later* ones only (in order of end). Later calls are always in the
span too, so a span's counts are a plain sum over its calls, and expiry subtracts one call.

To add a channel, change this file alone:

1. Describe it at the end of CHANNELS.
2. Name its first cell, as in `HOURS = _first_cell("hours")`.
3. Count it in `count_call` if it reads one call, or in `_count_pair` if it reads a call and the next. One that reads
   further goes in both `count_sequence` and `count_follower`, which must agree.

Stored cells go by name, so earlier models, examples and snapshots stay good. For that reason a released channel
keeps its cells and its place in the order. To count something more finely, add another channel.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dialwatch_core.calls import DAY, HOUR, IN, MINUTE, OUT, SECOND, UNKNOWN
from dialwatch_core.jit import inline, wide

# A call's cell in the destination channel. A call with no number has none.
HOME = 0
FOREIGN = 1
FIRST_LIST = 2
NOWHERE = 255

ENDS_A_RUN = -2  # a call's cover when no later call overlaps or adjoins its last minute

# A call as a window keeps it. The store moves calls as whole 64-bit words.
KEPT = np.dtype(
    [
        ("peer", "u8"),
        ("minute", "i4"),  # the last minute that it touches, in UTC since 1970
        ("duration_ms", "i4"),
        ("ident", "u4"),
        ("again", "i4"),  # the minute of the next call with this peer, or -1
        ("tick_ms", "u2"),  # it ends at minute * MINUTE + tick_ms
        ("cover", "i2"),  # later calls occupy every minute from minute - cover to minute
        ("direction", "u1"),
        ("new", "u1"),  # the first call with this peer in the window
        ("hour", "u1"),
        ("destination", "u1"),
        ("cost", "f4"),  # as the switch rated it, or UNRATED
        ("before", "i4"),  # the minute of the previous call with this peer, unless this one is new
        ("caller", "u4"),  # these three are as in CALL
        ("source", "u2"),
        ("sip_code", "u2"),
    ]
)


@dataclass(frozen=True)
class Channel:
    name: str
    cells: tuple[str, ...]  # short names, row by row
    words: tuple[str, ...]  # the same, as an analyst reads them
    rows: int = 1


def _histogram(name: str, **cells: str) -> Channel:
    return Channel(name, tuple(cells), tuple(cells.values()))


_GAPS = {"15s": "under 15 s", "1m": "15 s to 1 min", "5m": "1 to 5 min", "1h": "5 min to 1 h", "long": "over 1 h"}
_LENGTHS = {
    "unanswered": "attempts with no answer",
    "under_10s": "calls under 10 s",
    "under_30s": "calls of 10 to 30 s",
    "under_90s": "calls of 30 to 90 s",
    "under_5m": "calls of 90 s to 5 min",
    "under_20m": "calls of 5 to 20 min",
    "longer": "calls over 20 min",
}
_INTERVALS = {
    "5s": "under 5 s",
    "30s": "5 to 30 s",
    "3m": "30 s to 3 min",
    "20m": "3 to 20 min",
    "4h": "20 min to 4 h",
    "2d": "4 h to 2 days",
    "long": "over 2 days",
}
_N_GAPS = len(_GAPS)
_N_LENGTHS = len(_LENGTHS)
_OUTGOING = {cell: f"outgoing {words}" for cell, words in _LENGTHS.items()}
CHANNELS = (
    Channel(
        "minute",
        ("00", "01", "10", "11"),
        ("idle minutes", "minutes in which talk begins", "minutes after talk ends", "minutes of unbroken talk"),
        rows=2,
    ),
    Channel(
        "gaps",
        tuple(f"{a}_{b}" for a in _GAPS for b in _GAPS),
        tuple(f"pauses of {a}, then {b}" for a in _GAPS.values() for b in _GAPS.values()),
        rows=len(_GAPS),
    ),
    _histogram("duration", **_LENGTHS),
    _histogram(
        "direction",
        out="answered outgoing calls",
        out_unanswered="unanswered outgoing calls",
        into="answered incoming calls",
        into_unanswered="missed incoming calls",
    ),
    _histogram(
        "peers",
        out_known="calls to known numbers",
        out_new="calls to new numbers",
        in_known="calls from known numbers",
        in_new="calls from new numbers",
    ),
    _histogram("hours", **{f"from_{h:02}": f"calls from {h:02}:00 to {h + 4:02}:00" for h in range(0, 24, 4)}),
    _histogram(
        "destination",
        home="calls with home numbers",
        foreign="calls with foreign numbers",
        list_1="calls with numbers on list {0}",
        list_2="calls with numbers on list {1}",
        list_3="calls with numbers on list {2}",
    ),
    _histogram(
        "concurrency",
        alone="calls alone on the line",
        one="calls beside one other",
        two="calls beside two others",
        more="calls beside three or more",
    ),
    _histogram("outgoing", **_OUTGOING),
    _histogram("intervals", **{cell: f"pauses of {words}" for cell, words in _INTERVALS.items()}),
    _histogram("repeats", other="calls to another number than the last", same="calls to the same number again"),
)
SPAN_CELLS = sum(len(channel.cells) for channel in CHANNELS)


def _first_cell(name: str, among: tuple[Channel, ...] = CHANNELS) -> int:
    place = [channel.name for channel in among].index(name)
    return sum(len(channel.cells) for channel in among[:place])


MINUTES = _first_cell("minute")
GAPS = _first_cell("gaps")
DURATION = _first_cell("duration")
DIRECTION = _first_cell("direction")
PEERS = _first_cell("peers")
HOURS = _first_cell("hours")
DESTINATION = _first_cell("destination")
CONCURRENCY = _first_cell("concurrency")
OUTGOING = _first_cell("outgoing")
INTERVALS = _first_cell("intervals")
REPEATS = _first_cell("repeats")

# The two spans.
WINDOW = 0
LAST_DAY = 1
CELLS = 2 * SPAN_CELLS  # the counts that are kept up to date: the window's, then the last 24 hours'
LOOKAHEAD = 3  # the later calls that count_sequence reads

# Until they are read, two of the minute chain's cells hold running sums.
RUNS = MINUTES + 1
BUSY = MINUTES + 3

# The change channel is derived from the two spans, and follows them in a row of cells.
_HABITS = {"duration": "length", "peers": "party", "hours": "time of day", "destination": "destination"}
CHANGES = (
    _histogram("pace", past="calls made before the last 24 h", day="calls made in the last 24 h"),
    *(
        _histogram(name, usual=f"calls of the line's usual {what}", unusual=f"calls of an unusual {what}")
        for name, what in _HABITS.items()
    ),
)

# The amounts channel comes next. The others see shares, which are the same for ten calls as for a thousand. Here a
# count stands beside a fixed yardstick, so that its share, count / (count + yardstick), says how large it is.
_AMOUNTS = {
    "calls": ("calls in the last 24 h", 30),
    "new_numbers": ("calls to new numbers in the last 24 h", 15),
    "away": ("calls with foreign or listed numbers in the last 24 h", 10),
    "earlier": ("calls in the window before the last 24 h", 40),
}
AMOUNTS = tuple(_histogram(name, count=words, yardstick="yardstick") for name, (words, _) in _AMOUNTS.items())
_YARDSTICKS = tuple(yardstick for _, yardstick in _AMOUNTS.values())

# The latest channel comes last, and is counted afresh from the last few calls. It sees a fraud's first minutes.
LATEST_CALLS = 12
LATEST_MINUTES = 180
LATEST = (
    _histogram("lengths", **_OUTGOING, missed="missed incoming calls", taken="answered incoming calls"),
    _histogram("pauses", overlap="calls that overlap", **{k: f"pauses of {v}" for k, v in _GAPS.items()}),
    _histogram(
        "parties",
        home_known="calls to known home numbers",
        home_new="calls to new home numbers",
        away_known="calls to known foreign or listed numbers",
        away_new="calls to new foreign or listed numbers",
        in_known="calls from known numbers",
        in_new="calls from new numbers",
    ),
)


class Histogram(NamedTuple):
    """One channel's counts over one span, and where they stand in a subscriber's row."""

    channel: str
    span: str  # window, day, change, amounts or latest
    kind: Channel
    start: int

    @property
    def cells(self) -> slice:
        return slice(self.start, self.start + len(self.kind.cells))

    @property
    def name(self) -> str:
        return f"{self.span}.{self.kind.name}"


def _lay_out() -> tuple[Histogram, ...]:
    parts = [(kind.name, span, kind) for span in ("window", "day") for kind in CHANNELS]
    parts += [("change", "change", kind) for kind in CHANGES]
    parts += [("amounts", "amounts", kind) for kind in AMOUNTS]
    parts += [("latest", "latest", kind) for kind in LATEST]
    histograms = []
    start = 0
    for channel, span, kind in parts:
        histograms.append(Histogram(channel, span, kind, start))
        start += len(kind.cells)
    return tuple(histograms)


HISTOGRAMS = _lay_out()
HISTOGRAM_NAMED = {histogram.name: histogram for histogram in HISTOGRAMS}
CHANNEL_NAMES = tuple(dict.fromkeys(histogram.channel for histogram in HISTOGRAMS))
LEAST_CHANNELS = ("minute", "duration")  # that are always counted. The second says how many calls a score rests on
ALL_CELLS = HISTOGRAMS[-1].cells.stop

_AMOUNTS_AT = HISTOGRAM_NAMED["amounts.calls"].start
_DAY_DESTINATIONS_STOP = HISTOGRAM_NAMED["day.destination"].cells.stop
_LENGTHS_AT = HISTOGRAM_NAMED["latest.lengths"].start
_PAUSES_AT = HISTOGRAM_NAMED["latest.pauses"].start
_PARTIES_AT = HISTOGRAM_NAMED["latest.parties"].start
_HABIT_CELLS = tuple((h.start, h.cells.stop) for h in HISTOGRAMS if h.span == "window" and h.channel in _HABITS)


@inline
def end_of(call: np.void) -> int:
    return wide(call["minute"]) * MINUTE + call["tick_ms"]


def ends_of(calls: np.ndarray) -> np.ndarray:
    """`end_of` for an array, outside kernels."""
    return calls["minute"].astype(np.int64) * MINUTE + calls["tick_ms"]


@inline
def start_of(call: np.void) -> int:
    return end_of(call) - call["duration_ms"]


@inline
def _length_class(duration_ms: int) -> int:
    """The place of a duration in _LENGTHS. Adding comparisons avoids branches that the processor would mispredict."""
    short = (duration_ms > 0) + (duration_ms >= 10 * SECOND) + (duration_ms >= 30 * SECOND)
    long = (duration_ms >= 90 * SECOND) + (duration_ms >= 5 * MINUTE) + (duration_ms >= 20 * MINUTE)
    return short + long


@inline
def count_length(counts: np.ndarray, call: np.void, sign: int) -> None:
    """In place of `count_call`, where only LEAST_CHANNELS are counted."""
    counts[DURATION + _length_class(call["duration_ms"])] += sign


@inline
def count_call(counts: np.ndarray, call: np.void, sign: int) -> None:
    """The channels that read one call alone. `sign` is 1 as the call enters a span, and -1 as it leaves."""
    length = _length_class(call["duration_ms"])
    counts[DURATION + length] += sign
    counts[OUTGOING + length] += sign * (call["direction"] == OUT)
    counts[HOURS + call["hour"] // 4] += sign
    if call["direction"] != UNKNOWN:
        counts[DIRECTION + 2 * (call["direction"] == IN) + (call["duration_ms"] == 0)] += sign
    if call["destination"] != NOWHERE:
        counts[DESTINATION + call["destination"]] += sign


@inline
def count_peer(counts: np.ndarray, call: np.void, sign: int) -> None:
    """A call with a peer and no direction counts as outgoing."""
    if call["peer"] != 0:
        counts[PEERS + 2 * (call["direction"] == IN) + call["new"]] += sign


@inline
def count_minutes(counts: np.ndarray, call: np.void, sign: int) -> None:
    """A busy minute belongs to the last call that touches it, and so does a run of busy minutes."""
    if call["duration_ms"] > 0:
        touched = call["minute"] - start_of(call) // MINUTE + 1
        left_to_later_calls = max(0, call["cover"] + 1)
        counts[BUSY] += sign * max(0, touched - left_to_later_calls)
        counts[RUNS] += sign * (call["cover"] == ENDS_A_RUN)


@inline
def _gap(earlier: np.void, later: np.void) -> int:
    """The place in _GAPS of the pause between two calls."""
    pause_ms = start_of(later) - end_of(earlier)
    return (pause_ms >= 15 * SECOND) + (pause_ms >= MINUTE) + (pause_ms >= 5 * MINUTE) + (pause_ms >= HOUR)


@inline
def _count_gaps(counts: np.ndarray, calls: np.ndarray, i: int, sign: int) -> None:
    counts[GAPS + _N_GAPS * _gap(calls[i], calls[i + 1]) + _gap(calls[i + 1], calls[i + 2])] += sign


@inline
def _count_pair(counts: np.ndarray, call: np.void, following: np.void, sign: int) -> None:
    """The pause between two successive calls and, unless either came in, whether they went to one number."""
    pause_ms = start_of(following) - end_of(call)
    short = (pause_ms >= 5 * SECOND) + (pause_ms >= 30 * SECOND) + (pause_ms >= 3 * MINUTE)
    long = (pause_ms >= 20 * MINUTE) + (pause_ms >= 4 * HOUR) + (pause_ms >= 2 * DAY)
    counts[INTERVALS + short + long] += sign
    neither_came_in = (call["direction"] != IN) & (following["direction"] != IN)
    both_have_numbers = (call["peer"] != 0) & (following["peer"] != 0)
    counts[REPEATS + (call["peer"] == following["peer"])] += sign * (neither_came_in & both_have_numbers)


@inline
def count_follower(counts: np.ndarray, calls: np.ndarray, first: int, i: int) -> None:
    """The short cut for a call i that begins after all of calls[first:i] have ended, as most calls do.

    It adds what count_sequence would gain if it were run again on those earlier calls. So a channel that is counted
    there must be counted here too.
    """
    if i - 1 >= first:
        _count_pair(counts, calls[i - 1], calls[i], 1)
    if i - 2 >= first:
        _count_gaps(counts, calls, i - 2, 1)


@inline
def count_sequence(counts: np.ndarray, calls: np.ndarray, i: int, stop: int, sign: int) -> None:
    """The channels that read call i and up to LOOKAHEAD later calls. Keep count_follower in step with this."""
    if i + 1 < stop:
        _count_pair(counts, calls[i], calls[i + 1], sign)
    if i + 2 < stop:
        _count_gaps(counts, calls, i, sign)
    end = end_of(calls[i])
    others = 0  # later calls that had begun when this one ended
    for j in range(i + 1, min(i + 1 + LOOKAHEAD, stop)):
        others += start_of(calls[j]) < end
    counts[CONCURRENCY + others] += sign


@inline
def calls_in(cells: np.ndarray, span: int) -> int:
    """Every call is in exactly one cell of the duration channel."""
    total = 0
    for i in range(span * SPAN_CELLS + DURATION, span * SPAN_CELLS + DURATION + _N_LENGTHS):
        total += cells[i]
    return total


@inline
def derive_change(cells: np.ndarray) -> None:
    """Fill the change channel. A day's call is unusual if its cell holds more than its own past's share."""
    cells[CELLS + 1] = calls_in(cells, LAST_DAY)
    cells[CELLS] = calls_in(cells, WINDOW) - cells[CELLS + 1]
    at = CELLS + 2
    for first, stop in _HABIT_CELLS:
        day = 0
        past = 0
        excess = 0
        for i in range(first, stop):
            day += cells[SPAN_CELLS + i]
            past += cells[i] - cells[SPAN_CELLS + i]
        for i in range(first, stop):
            excess += max(0, cells[SPAN_CELLS + i] * past - (cells[i] - cells[SPAN_CELLS + i]) * day)
        unusual = wide(excess / max(past, 1))
        cells[at] = (day - unusual) * (past > 0)
        cells[at + 1] = unusual
        at += 2


@inline
def derive_amounts(cells: np.ndarray) -> None:
    """Fill the amounts channel, in the order of _AMOUNTS."""
    day_calls = calls_in(cells, LAST_DAY)
    away = 0
    for cell in range(SPAN_CELLS + DESTINATION + FOREIGN, _DAY_DESTINATIONS_STOP):
        away += cells[cell]
    cells[_AMOUNTS_AT] = day_calls
    cells[_AMOUNTS_AT + 2] = cells[SPAN_CELLS + PEERS + 1]
    cells[_AMOUNTS_AT + 4] = away
    cells[_AMOUNTS_AT + 6] = calls_in(cells, WINDOW) - day_calls
    for i, yardstick in enumerate(_YARDSTICKS):
        cells[_AMOUNTS_AT + 2 * i + 1] = yardstick


@inline
def count_latest(cells: np.ndarray, calls: np.ndarray, first: int, stop: int) -> None:
    """The last LATEST_CALLS of calls[first:stop] that lie within LATEST_MINUTES of the very last."""
    for cell in range(_LENGTHS_AT, ALL_CELLS):
        cells[cell] = 0
    for i in range(stop - 1, max(first, stop - LATEST_CALLS) - 1, -1):
        call = calls[i]
        if call["minute"] <= calls[stop - 1]["minute"] - LATEST_MINUTES:
            break
        incoming = call["direction"] == IN
        if incoming:
            cells[_LENGTHS_AT + _N_LENGTHS + (call["duration_ms"] > 0)] += 1
        else:
            cells[_LENGTHS_AT + _length_class(call["duration_ms"])] += 1

        if i == first:
            pause = _N_GAPS  # the day's first call follows the longest kind of pause
        else:
            apart = start_of(call) >= end_of(calls[i - 1])  # or else it counts in the first cell, as an overlap
            pause = apart + _gap(calls[i - 1], call)
        cells[_PAUSES_AT + pause] += 1

        if call["peer"] != 0:
            away = call["destination"] != HOME and call["destination"] != NOWHERE
            pair = 2 if incoming else wide(away)  # the cells come in pairs: known, then new
            cells[_PARTIES_AT + 2 * pair + call["new"]] += 1
