"""The table of calls in progress as Python sees it, and the records in which it is stored."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from dialwatch_core.calls import Texts
from dialwatch_core.in_progress.table import BUSY_LINE, CALL_UP, CALLS_UP, FATES, CallsUp, calls_so_far, place_of
from dialwatch_core.intruders.assessment import NONE_UP, copied
from dialwatch_core.intruders.pricing import MOST_UP, UP
from dialwatch_core.numbers.prefixes import e164
from dialwatch_core.ranges.sightings import Sighting
from dialwatch_core.windows.store import NONE
from dialwatch_core.windows.windows import Windows, subscriber_key

_NOT_TOLD = Sighting(0, 0, 0, "", 0, 0, "", "", False, False, 0.0, 0.0, False, False)


@dataclass(slots=True)
class CallUp:
    """See CALL_UP."""

    ident: int
    peer: int
    account: str
    dialled_ms: int
    hour: int
    new_number: bool
    answered_ms: int = 0
    sighting: Sighting | None = None  # what the ranges were last told of it
    caller_id: int = 0
    caller: int = 0


@dataclass(slots=True)
class BusyLine:
    """See BUSY_LINE."""

    subscriber: str
    now_ms: int
    lead_ms: int
    due_ms: int = 0
    calls: list[CallUp] = field(default_factory=list)  # in order of start


class Follower:
    def __init__(self, windows: Windows, partition: int) -> None:
        self._windows = windows
        self._partition = partition
        self._up = np.zeros(MOST_UP, UP)
        self._erased: list[int] = []
        self.restore([])

    def __len__(self) -> int:
        """In calls."""
        return int(self.table.totals[CALLS_UP])

    @property
    def next_due_ms(self) -> int:
        return int(self.table.lines["due_ms"][self.table.soonest[1]])

    def line(self, subscriber: str) -> BusyLine | None:
        row = self.table.lines[place_of(self.table, np.uint64(subscriber_key(subscriber)))] if len(self) else None
        return self._stored(*row.item()) if row is not None and row["size"] else None

    def lines(self) -> list[BusyLine]:
        return [self._stored(*row) for row in self.table.lines.compress(self.table.lines["size"]).tolist()]

    def present_of(self, slot: int) -> tuple[int, str]:
        """The time of a line that has calls up, and the account of its youngest."""
        key = self._windows.store.lines["key"][slot]
        line = self._stored(*self.table.lines[place_of(self.table, key)].item())
        return line.now_ms, line.calls[-1].account

    def calls_so_far(self, slot: int, as_of_ms: int) -> np.ndarray:
        """Rows of UP."""
        key = self._windows.store.lines["key"][slot]
        count = calls_so_far(self.table, key, as_of_ms, self._up) if len(self) else 0
        return copied(self._up[:count]) if count else NONE_UP

    def make_room(self) -> None:
        """A line that has no call up stays until its record has been deleted."""
        lines = self.table.lines
        self._keep((lines["size"] > 0) | lines["is_stored"])

    def forget(self, key: int) -> None:
        lines = self.table.lines
        is_held = (lines["size"] > 0) | lines["is_stored"]
        is_its = lines["key"] == np.uint64(key)
        if (is_held & is_its).any():
            self._erased.append(key)
        self._keep(is_held & ~is_its)

    def drain(self) -> tuple[dict[int, BusyLine | None], Counter[str]]:
        """What has changed since the last time, by the line's key; and what has become of calls, by FATES.

        A call that has begun and ended since then is never stored.
        """
        lines, totals = self.table.lines, self.table.totals
        changed: dict[int, BusyLine | None] = dict.fromkeys(self._erased)
        if len(places := lines["is_changed"].nonzero()[0]):
            rows = lines.take(places)
            is_up = rows["size"] > 0
            changed |= dict.fromkeys(rows["key"][rows["is_stored"] & ~is_up].tolist())
            changed |= {row[0]: self._stored(*row) for row in rows.compress(is_up).tolist()}
            lines["is_stored"][places] = is_up
            lines["is_changed"][places] = False
        tally = +Counter(dict(zip(FATES, totals.tolist(), strict=False)))
        totals[: len(FATES)] = 0
        self._erased = []
        return changed, tally

    def restore(self, stored: list[BusyLine]) -> None:
        names = Texts.of([name for line in stored for call in line.calls for name in (line.subscriber, call.account)])
        offsets = names.offsets.tolist()
        lines = []
        calls: list[tuple[object, ...]] = []
        for line in stored:
            times = (line.now_ms, line.lead_ms, line.due_ms)
            first = len(calls) if line.calls else NONE
            lines.append((subscriber_key(line.subscriber), *times, first, len(line.calls), True, False, True))
            for call in line.calls:
                name_at, account_at, stop = offsets[2 * len(calls) : 2 * len(calls) + 3]
                told = call.sighting or _NOT_TOLD
                calls.append(
                    (
                        *(call.ident, call.caller, call.caller_id, call.peer),
                        *(call.dialled_ms, call.answered_ms, call.hour, call.new_number),
                        *(name_at, account_at - name_at, stop - account_at),
                        NONE if call is line.calls[-1] else len(calls) + 1,
                        *(told.end_ms, told.duration_ms, told.cost, told.rate),
                        *(told.abroad, told.new_destination, told.sort),
                    )
                )
        self.table = CallsUp.around(np.array(lines, BUSY_LINE), np.array(calls, CALL_UP), names.data)

    def _keep(self, which: np.ndarray) -> None:
        old = self.table
        self.table = CallsUp.around(old.lines.compress(which), old.calls, old.names)
        self.table.totals[: len(FATES)] = old.totals[: len(FATES)]

    def _stored(self, key: int, now_ms: int, lead_ms: int, due_ms: int, at: int, *_: object) -> BusyLine:
        """From the fields of a line that has a call up."""
        line = BusyLine("", now_ms, lead_ms, due_ms)
        names = self.table.names.data
        while at != NONE:
            row = self.table.calls[at].item()
            ident, caller, caller_id, peer, dialled_ms, answered_ms, hour, is_new, name_at, *rest = row
            name_size, account_size, at, told_ms, duration_ms, cost, rate, abroad, new_destination, sort = rest
            account_at = name_at + name_size
            line.subscriber = str(names[name_at:account_at], "utf-8")
            account = str(names[account_at : account_at + account_size], "utf-8")
            call = CallUp(ident, peer, account, dialled_ms, hour, is_new, answered_ms, None, caller_id, caller)
            if told_ms:
                whose = (line.subscriber, key, self._partition, account, e164(peer), False, abroad)
                told = Sighting(told_ms, told_ms, duration_ms, *whose, rate, cost, is_new, new_destination, ident)
                call.sighting = told._replace(peer=peer, sort=sort, caller_id=caller_id, caller=caller, is_up=True)
            line.calls.append(call)
        return line
