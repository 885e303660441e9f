"""Assessing lines while their high-cost calls are up: at each event, and again as the calls go on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

import numpy as np

from dialwatch_core.attacks.register import Register
from dialwatch_core.calls import ANSWER, END, IN, MADE_UP_IDENTS, MINUTE, NEVER_MS, SECOND, Calls
from dialwatch_core.in_progress.table import LONGEST_RINGING_MS, BusyLine, BusyLines, CallUp
from dialwatch_core.incidents.alerts import Moment
from dialwatch_core.incidents.tracker import IncidentTracker
from dialwatch_core.intruders.assessment import Assessment
from dialwatch_core.intruders.pricing import CHEAP, MOST_PRICED, Pricing, price
from dialwatch_core.intruders.wholesale import RETAIL, TRUNK
from dialwatch_core.jit import no_alloc, wide
from dialwatch_core.numbers.kinds import own_country
from dialwatch_core.numbers.prefixes import e164
from dialwatch_core.ranges.sightings import Sighting
from dialwatch_core.windows.windows import subscriber_key

SHORTEST_PAUSE_MS = 30 * SECOND
LONGEST_PAUSE_MS = 5 * MINUTE
CLOSE_WATCH_MS = SECOND  # between checks of a line that is about to be blocked


def pause_ms(age_ms: int) -> int:
    """Until the next check, by the age of the line's youngest call. So its cost grows by a quarter in between."""
    return min(max(age_ms // 4, SHORTEST_PAUSE_MS), LONGEST_PAUSE_MS)


@no_alloc
def _mark_high_cost_events(
    pricing: Pricing, rows: np.ndarray, names: np.ndarray, work: np.ndarray, out: np.ndarray
) -> None:
    for i in range(len(rows)):
        row = rows[i]
        if row["event"] != END and row["direction"] != IN:
            country = wide(own_country(names, row["name_at"], row["name_size"]))
            out[i] = price(pricing, row["peer"], country, row["start_ms"], 0, -1.0, False, work[MOST_PRICED])


def _are_followed(values: np.ndarray, is_high_cost: np.ndarray, up: Counter[int]) -> np.ndarray:
    """Whether each id or peer is that of a call that is up, or of a high-cost event here.

    `up` is only looked into, so the time does not grow with the number of calls that are up.
    """
    listed = values.tolist()
    followed = {*values[is_high_cost].tolist(), *filter(up.__contains__, listed)}
    return np.fromiter(map(followed.__contains__, listed), bool, len(listed))


class Follower:
    def __init__(self, incidents: IncidentTracker, attacks: Register) -> None:
        self._attacks = attacks
        self.incidents = incidents
        self.meter = incidents.meter
        self.windows = incidents.windows
        self.table = BusyLines(self.windows)
        self.on_sightings: Callable[[list[Sighting]], object] = lambda sightings: None
        self._longest_ms = incidents.criteria.in_progress_minutes * MINUTE
        self.meter.pricer.calls_so_far = self.table.calls_so_far

    def rows_that_matter(self, calls: Calls) -> np.ndarray:
        """The indexes of the events of high-cost calls, and of the records that may answer or end such a call."""
        rows = calls.rows
        is_high_cost = np.zeros(len(rows), bool)
        _mark_high_cost_events(self.meter.pricer.pricing, rows, calls.names, self.meter.work.high_cost, is_high_cost)
        is_bare_answer = (rows["event"] == ANSWER) & (rows["peer"] == 0)
        by_id = _are_followed(rows["ident"], is_high_cost, self.table.idents) & (
            (rows["event"] == END) | is_bare_answer
        )
        by_number = (rows["ident"] < MADE_UP_IDENTS) & _are_followed(rows["peer"], is_high_cost, self.table.peers)
        return np.flatnonzero(is_high_cost | by_id | by_number)

    def begin(self, event: Calls, heard_ms: int) -> None:
        """Take one START or ANSWER, which was heard at that time on the driver's clock."""
        if line := self.table.begin(event.subscribers()[0], event.accounts()[0], event.rows[0], heard_ms):
            self._check(line)

    def end(self, finished: Calls) -> CallUp | None:
        """Take out the call in progress, if any, that one finished call is."""
        subscriber = finished.subscribers()[0]
        if call := self.table.end(subscriber, finished.rows[0]):
            self._attacks.note_calls_up(self.windows.admit(subscriber), call.start_ms)
        return call

    def tick(self, clock_ms: int) -> None:
        """Check the lines that are due. The driver vouches that it has handed over every record up to then."""
        while line := self.table.take_due(clock_ms):
            is_history = -line.lead_ms > self._longest_ms  # its calls ended long before they were heard of
            line.now_ms = max(line.now_ms, clock_ms + line.lead_ms + is_history * self._longest_ms)
            self._check(line)

    def _check(self, line: BusyLine) -> None:
        slot = self.windows.admit(line.subscriber)
        line.now_ms = max(line.now_ms, int(self.windows.store.lines[slot]["latest_ms"]))
        self._attacks.note_calls_up(slot, line.calls[0].start_ms)
        self._drop_overdue(line)
        if not line.calls:
            return
        pricer = self.meter.pricer
        sort = pricer.sort_of(slot)
        if sort == TRUNK and not self.meter.has_set_ceilings:
            up = pricer.costly_calls(slot, NEVER_MS - 1)
            if not up["listed"].any():
                self._report(line, up, sort)
                self.table.check_at(line, line.now_ms - line.lead_ms + pause_ms(line.now_ms - line.calls[-1].start_ms))
                return
        assessment = self.meter.assess(self.incidents.model, slot, line.now_ms)
        up = assessment.calls[assessment.calls["up"] > 0]
        if self.meter.cause_of(assessment):
            moment = Moment(slot, self.windows.cells([slot])[0], line.now_ms, line.calls[-1].account or None)
            self.incidents.follow_money(moment, assessment)
        self._report(line, up, sort)
        self.table.check_at(line, line.now_ms - line.lead_ms + self._until_next_check_ms(line, assessment, up))

    def _until_next_check_ms(self, line: BusyLine, assessment: Assessment, up: np.ndarray) -> int:
        pause = pause_ms(line.now_ms - line.calls[-1].start_ms)
        limit = self.incidents.criteria.block_over
        a_minute = float(up["posterior"] @ up["rate"])
        if limit is None or assessment.at_risk >= limit or not a_minute:
            return pause
        minutes_left = (limit - assessment.at_risk) / a_minute - 1  # a deck may bill the whole minute at its start
        return int(min(max(minutes_left * MINUTE, CLOSE_WATCH_MS), pause))

    def _drop_overdue(self, line: BusyLine) -> None:
        """The end of such a call was lost, so nobody knows what it cost. The ranges take back what they were told."""
        for call in list(line.calls):
            if line.now_ms - call.start_ms < (self._longest_ms if call.answered_ms else LONGEST_RINGING_MS):
                continue
            self.table.remove(line, call, "dropped")
            if last := call.sighting:
                self.on_sightings([last._replace(known_ms=line.now_ms, duration_ms=0, cost=0.0, cost_before=last.cost)])

    def _report(self, line: BusyLine, up: np.ndarray, sort: int) -> None:
        """Tell the watch of a call when it is answered, after a minute, and whenever its length has doubled.

        Only the watch judges a wholesale call, so it hears of one whenever it has grown by a quarter.
        """
        sightings = []
        for place, row in zip(up["up"].tolist(), up, strict=True):
            call = line.calls[place - 1]
            last = call.sighting
            pause = max(last.duration_ms // (1 if sort == RETAIL else 4), MINUTE) if last else 0
            if not call.answered_ms or (last and line.now_ms - last.end_ms < pause):
                continue
            rate = float(row["rate"]) / self.meter.pricer.scale
            if sort == RETAIL and rate < CHEAP and not call.account:
                continue
            call.sighting = Sighting(
                end_ms=line.now_ms,
                known_ms=line.now_ms,
                duration_ms=line.now_ms - call.start_ms,
                line=line.subscriber,
                key=subscriber_key(line.subscriber),
                partition=self.incidents.partition,
                account=call.account,
                number=e164(call.peer),
                incoming=False,
                abroad=bool(row["abroad"]),
                rate=rate,
                cost=float(row["cost"]),
                new_number=call.new_number,
                new_destination=bool(row["new_destination"]),
                ident=call.ident,
                cost_before=last.cost if last else 0.0,
                peer=call.peer,
                sort=sort,
                caller_id=call.caller_id,
                caller=call.caller,
                is_up=True,
            )
            sightings.append(call.sighting)
        if sightings:
            self.table.note_change(line)
            self.on_sightings(sightings)
