"""The high-cost calls that are up, by line.

Each line has its own time, so that no other line's records can lengthen its calls. That time is the line's latest
event, plus what has passed on the driver's clock since the event was heard.
"""

from __future__ import annotations

import heapq
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from dialwatch_core.calls import ANSWER, IN, MADE_UP_IDENTS, MINUTE, NEVER_MS, SECOND
from dialwatch_core.intruders.assessment import CallSoFar
from dialwatch_core.intruders.pricing import MOST_UP
from dialwatch_core.ranges.sightings import Sighting
from dialwatch_core.windows.channels import ends_of
from dialwatch_core.windows.locality import local_hour
from dialwatch_core.windows.windows import Windows, subscriber_key

MOST_LINES = 20_000
LOOK_BACK_CALLS = 5000  # of a line's finished calls, for one that an event belongs to
LONGEST_RINGING_MS = 5 * MINUTE
SAME_MOMENT_MS = 2 * SECOND
OUT_OF_ORDER_MS = MINUTE  # by which an answer may be older than its line's time

FATES = ("ended", "dropped", "over_limit")


@dataclass(slots=True)
class CallUp:
    ident: int  # the hash of its id
    peer: int
    account: str
    dialled_ms: int
    hour: int  # local
    new_number: bool
    answered_ms: int = 0  # 0 while it rings; later than the answer, if that came out of order
    sighting: Sighting | None = None  # what the ranges were last told of it
    caller_id: int = 0  # this and the next are as in CALL
    caller: int = 0

    @property
    def start_ms(self) -> int:
        return self.answered_ms or self.dialled_ms


@dataclass(slots=True)
class BusyLine:
    subscriber: str
    now_ms: int  # the event time up to which its calls are taken to have lasted
    lead_ms: int  # its event time, less the driver's clock
    due_ms: int = 0  # of its next check, on the driver's clock
    calls: list[CallUp] = field(default_factory=list)  # in order of start


class BusyLines:
    def __init__(self, windows: Windows) -> None:
        self.windows = windows
        self.lines: dict[str, BusyLine] = {}
        self.idents: Counter[int] = Counter()  # of the calls that are up, as is the next
        self.peers: Counter[int] = Counter()
        self._due: list[tuple[int, str]] = []  # a heap, in which entries that were put off are left behind

        # The driver takes these two, and clears them.
        self.changed: dict[int, BusyLine | None] = {}  # by the subscriber's key; None for a line with no call up
        self.tally: Counter[str] = Counter()  # of FATES

    def __len__(self) -> int:
        return sum(len(line.calls) for line in self.lines.values())

    def restore(self, lines: list[BusyLine]) -> None:
        for line in lines:
            self.lines[line.subscriber] = line
            self.check_at(line, line.due_ms)
            for call in line.calls:
                self._index(call, 1)

    # Events

    def begin(self, subscriber: str, account: str, row: np.void, heard_ms: int) -> BusyLine | None:
        """Take a START or an ANSWER. Returns its line, unless the event changed nothing."""
        at_ms = int(row["start_ms"])
        line = self.lines.get(subscriber) or BusyLine(subscriber, at_ms, at_ms - heard_ms)
        call = next((call for call in line.calls if call.ident == row["ident"]), None)
        if call is None:
            call = self._new_call(line, account, row) if row["peer"] else None
            if call is None:
                return None
            line.calls.append(call)
            self._index(call, 1)
        elif row["event"] != ANSWER or call.answered_ms:
            return None
        if row["event"] == ANSWER:
            at_ms = self._counted_from_ms(line, at_ms)
            call.answered_ms = at_ms
        line.calls.sort(key=lambda call: call.start_ms)
        line.now_ms = max(line.now_ms, at_ms)
        line.lead_ms = max(line.lead_ms, at_ms - heard_ms)
        self.lines[subscriber] = line
        self.note_change(line)
        return line

    def end(self, subscriber: str, row: np.void) -> CallUp | None:
        """Take out the call that a finished one is. A record with no id is known by its number and its start."""
        if (line := self.lines.get(subscriber)) is None:
            return None
        call = next((call for call in line.calls if call.ident == row["ident"] != 0), None)
        if call is None and row["ident"] < MADE_UP_IDENTS:
            likely = [call for call in line.calls if _may_be(call, row)]
            call = min(likely, key=lambda call: _distance_ms(call, int(row["start_ms"])), default=None)
        if call:
            self.remove(line, call, "ended")
        return call

    def remove(self, line: BusyLine, call: CallUp, fate: str) -> None:
        line.calls.remove(call)
        self._index(call, -1)
        self.tally[fate] += 1
        if not line.calls:
            del self.lines[line.subscriber]
        self.note_change(line)

    def forget(self, key: int) -> None:
        for subscriber in [name for name in self.lines if subscriber_key(name) == key]:
            for call in self.lines.pop(subscriber).calls:
                self._index(call, -1)
            self.changed[key] = None

    def note_change(self, line: BusyLine) -> None:
        self.changed[subscriber_key(line.subscriber)] = line if line.calls else None

    def _index(self, call: CallUp, change: int) -> None:
        for counts, value in ((self.idents, call.ident), (self.peers, call.peer)):
            counts[value] += change
            if not counts[value]:
                del counts[value]

    def _counted_from_ms(self, line: BusyLine, answered_ms: int) -> int:
        """Records that overtook an answer may have overtaken its end too, so they show nothing of its length."""
        slot = self.windows.slot(line.subscriber)
        latest_ms = 0 if slot is None else int(self.windows.store.lines[slot]["latest_ms"])
        now_ms = max(line.now_ms, latest_ms)
        return now_ms if now_ms - answered_ms > OUT_OF_ORDER_MS else answered_ms

    def _new_call(self, line: BusyLine, account: str, row: np.void) -> CallUp | None:
        peer = int(row["peer"])
        at_ms = int(row["start_ms"])
        slot = self.windows.slot(line.subscriber)
        finished = self.windows.store.calls[:0] if slot is None else self.windows.latest_calls(slot, LOOK_BACK_CALLS)
        if _has_ended(row, finished):
            return None
        if len(line.calls) >= MOST_UP or (not line.calls and len(self.lines) >= MOST_LINES):
            self.tally["over_limit"] += 1
            return None
        is_known = np.any(finished["peer"] == row["peer"]) or any(call.peer == peer for call in line.calls)
        hour = int(local_hour(self.windows.locality, at_ms))
        shown = {"caller_id": int(row["caller_id"]), "caller": int(row["caller"])}
        return CallUp(int(row["ident"]), peer, account, at_ms, hour, not is_known, sighting=None, **shown)

    # Checks

    def check_at(self, line: BusyLine, clock_ms: int) -> None:
        line.due_ms = clock_ms
        heapq.heappush(self._due, (clock_ms, line.subscriber))

    def next_due_ms(self) -> int:
        """When the first line is due for a check, on the driver's clock."""
        while self._due:
            due_ms, subscriber = self._due[0]
            if (line := self.lines.get(subscriber)) and line.due_ms == due_ms:
                return due_ms
            heapq.heappop(self._due)
        return NEVER_MS

    def take_due(self, clock_ms: int) -> BusyLine | None:
        return self.lines[heapq.heappop(self._due)[1]] if self.next_due_ms() <= clock_ms else None

    def calls_so_far(self, slot: int, as_of_ms: int) -> list[CallSoFar]:
        """Each lasts at least a millisecond, so that calls which begin together count as parallel."""
        line = self.lines.get(self.windows.store.name(slot)) if self.lines else None
        if line is None:
            return []
        end_ms = min(as_of_ms, line.now_ms)
        return [
            CallSoFar(
                call.peer, call.start_ms, end_ms + 1, call.hour, call.answered_ms > 0, call.new_number, call.caller
            )
            for call in line.calls
            if call.start_ms <= end_ms
        ]


def _may_be(call: CallUp, finished: np.void) -> bool:
    """A finished call's start may be when it was dialled, or when it was answered. That answer may have been lost."""
    if call.peer != finished["peer"] or (call.answered_ms and not finished["duration_ms"]):
        return False
    start_ms = int(finished["start_ms"])
    latest_ms = min(call.answered_ms or NEVER_MS, call.dialled_ms + LONGEST_RINGING_MS)
    return call.dialled_ms <= start_ms <= latest_ms or _distance_ms(call, start_ms) <= SAME_MOMENT_MS


def _distance_ms(call: CallUp, start_ms: int) -> int:
    return min(abs(call.dialled_ms - start_ms), abs(call.start_ms - start_ms))


def _has_ended(event: np.void, finished: np.ndarray) -> bool:
    """Whether the end of an event's call came before the event. A failed attempt may be tried again under its id."""
    at_ms = int(event["start_ms"])
    ends_ms = ends_of(finished)
    was_talk = (finished["duration_ms"] > 0) | (event["event"] != ANSWER)
    by_id = finished["ident"] == event["ident"]
    by_id &= ends_ms >= at_ms - np.where(was_talk, LONGEST_RINGING_MS, SAME_MOMENT_MS)
    by_number = (finished["ident"] < MADE_UP_IDENTS) & (finished["peer"] == event["peer"])
    by_number &= finished["direction"] != IN
    return bool(np.any(by_id | (by_number & (ends_ms > at_ms))))
