"""A live feed of records into plain JSON calls, with their legs merged, in bounded memory.

A switch writes the legs of a call when it ends, within a moment of each other. So a call is released once none of its
legs has arrived for QUIET_MS. The exception is a phone in a ring group that did not answer: its leg is written when the
ringing stops, long before the call ends, and waits for the rest. So does an answered INVITE, for its BYE.
"""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby

import msgspec
import numpy as np

from dialwatch.errors import UserError
from dialwatch.records import notes
from dialwatch.records.containers import LineBatch
from dialwatch.records.dialect import Dialect
from dialwatch.records.faults import Reject
from dialwatch.records.identity import RowIds
from dialwatch.records.messages import call_objects, encode_calls
from dialwatch.records.plain import read_plain
from dialwatch.records.rules import Message
from dialwatch.records.sources import Source, choose_source, is_json
from dialwatch.records.survey import Misread, Survey
from dialwatch.records.switches.advice import TrunkAdvice
from dialwatch.records.switches.legs import RELAY, Legs, read_legs
from dialwatch.records.switches.merge import link_relays
from dialwatch.records.switches.payers import settle
from dialwatch.records.tables import Headerless
from dialwatch_core.calls import HOUR, MINUTE, SECOND

QUIET_MS = 5 * SECOND
LONGEST_WAIT_MS = 2 * HOUR  # for the rest of a call; after a longer call, its unanswered legs make one attempt
STALE_EVENT_MS = MINUTE
MOST_LEGS = 50_000  # past either limit, the calls that have waited longest are released early
MOST_BYTES = 32 << 20
SAVED_TWINS = 10_000  # see RowIds
_MOMENT_MS = 2 * SECOND  # a relay that Asterisk removes once the call is answered logs about this much talk
_VERSION = 1

Call = tuple[bytes, bytes]  # the key, and the JSON


class _Held(msgspec.Struct, array_like=True):
    record: str
    header: str | None
    arrived_ms: int


class _Saved(msgspec.Struct, omit_defaults=True):
    """Records are saved as they came, so a later release can read them in its own way."""

    version: int
    header: str | None = None
    held: list[_Held] = []
    twins: dict[int, int] = {}


class CallStream:
    """Give it records with `add`, and take calls from `release`. All times are the caller's clock.

    `saved` is what `save` returned.
    `counts` holds the notes, such as the number of merged rows. `unplaced` holds each call that was rejected only
    when its legs were merged, as its record and its Reject; the caller empties it. `advice` is for files of a switch.
    `second_calls` counts the calls that came from a leg which had already given one.
    """

    def __init__(self, dialect: Dialect, saved: bytes | None = None) -> None:
        self.counts: Counter[str] = Counter()
        self.unplaced: list[tuple[str, Reject]] = []
        self.second_calls = 0
        self.advice: TrunkAdvice | None = None
        self._dialect = dialect
        self._dialect_of_legs = dialect
        self._legs: list[Legs] = []
        self._held: dict[int, _Held] = {}  # by the position of the record's leg
        self._next_position = 0
        self._ready: list[Call] = []
        self._ids = RowIds()
        self.start_file(self._restore(saved) if saved else None)

    def __len__(self) -> int:
        return len(self._held)

    def start_file(self, header: str | None = None) -> None:
        """The records that follow may have another header or layout. Legs that are held stay."""
        self.header = header  # of the CSV file that is being read, once it has been seen
        self._source: Source | None = None
        self._is_surveyed = False

    def add(self, messages: Sequence[Message], now_ms: int, lines: Sequence[int] | None = None) -> list[Reject]:
        """JSON messages, or rows of CSV. The first rows may be a title and a header.

        Rows of a file come with their `lines`. They share one way of writing, which is checked as in any file.
        """
        records = [text.decode(errors="replace") if isinstance(text, bytes) else text or "" for text in messages]
        if not any(map(str.strip, records)):
            return []
        try:
            skipped = self._choose_source(records)
        except UserError as error:
            return [Reject(i, "wrong_format", str(error)) for i, record in enumerate(records) if record.strip()]
        if skipped >= len(records):
            return []
        assert self._source
        if lines is not None and lines[0] <= 1:  # the start of a file
            self._ids = RowIds()
        if lines is not None and not self._is_surveyed:
            try:
                self.counts.update(Survey(LineBatch(lines, records).after(skipped), self._source).doubts())
            except Misread as error:
                if not error.note:
                    filled = [i for i in range(skipped, len(records)) if records[i].strip()]
                    return [Reject(i, "unreadable_field", error.cause) for i in filled]
                self.counts[error.note] += 1  # the first few lines after a restart may be a raid's, and must be sent
            self._is_surveyed = any(map(str.strip, records[skipped:]))
        rejects = self._read(self._source, records[skipped:], now_ms, is_file=lines is not None)
        return [reject._replace(index=reject.index + skipped) for reject in rejects]

    def release(self, now_ms: int, everything: bool = False) -> list[Call]:
        """Call this after each `add`, and now and then while nothing arrives."""
        if self._held:
            legs = Legs.joined(self._legs)
            link_relays(legs.facts)
            due = np.ones(len(legs), bool) if everything else self._due(legs, now_ms)
            self._legs = [legs.take(np.flatnonzero(~due)) if due.any() else legs]
            if due.any():
                self._settle(legs.take(np.flatnonzero(due)))
        calls, self._ready = self._ready, []
        return calls

    def save(self) -> bytes:
        """What is still held after `release`."""
        twins = dict(self._ids.latest(SAVED_TWINS))
        return msgspec.msgpack.encode(_Saved(_VERSION, self.header, list(self._held.values()), twins))

    def _restore(self, saved: bytes) -> str | None:
        try:
            if msgspec.msgpack.decode(saved)["version"] > _VERSION:
                raise UserError("the legs that were held were saved by a newer release of dialwatch")
            state = msgspec.msgpack.decode(saved, type=_Saved)
        except (msgspec.DecodeError, KeyError, TypeError):
            raise UserError("the legs that were held are damaged") from None
        for header, group in groupby(state.held, key=lambda held: held.header):
            held = list(group)
            first_position = self._next_position
            self.start_file(header)
            self.add([each.record for each in held], max(each.arrived_ms for each in held))
            for position, each in enumerate(held, first_position):
                if position in self._held:
                    self._held[position] = each  # with its own time of arrival
        self.counts.clear()
        self._ids = RowIds(Counter(state.twins))
        return state.header

    def _choose_source(self, records: list[str]) -> int:
        """Returns how many of the records are titles and a header."""
        dialect = self._dialect
        if self._source is not None:
            return 0
        if is_json(records) or (dialect.switch and dialect.switch.json and not self.header):
            # A file is refused if its first records do not fit. On a feed, each such record is a reject of its own.
            self._source = Source(call_objects(dialect), dialect)
            if is_json(records):
                with suppress(UserError):
                    self._source = choose_source(records, "calls", dialect)
            return 0
        known = [self.header] if self.header else []
        self._source = choose_source([*known, *records], "calls", dialect)
        if isinstance(self._source.cutter, Headerless):
            return 0  # on a feed, what stands before the first row is no title but a reject
        if self._source.skipped_lines > len(known):
            self.header = records[self._source.skipped_lines - len(known) - 1]
        return max(0, self._source.skipped_lines - len(known))

    def _read(self, source: Source, records: list[str], now_ms: int, is_file: bool) -> list[Reject]:
        batch = source.batch(records)
        received_ms = np.full(len(records), now_ms)
        namer = source.namer(self._ids if is_file else RowIds(counts_twins=False))
        if not (switch := source.dialect.switch):
            self._ready += encode_calls(read_plain(batch, received_ms, namer))
            return sorted(batch.rejects)
        legs = read_legs(batch, received_ms, self.counts, namer)
        if is_file:
            self.advice = self.advice or TrunkAdvice(switch, source.dialect)
            self.advice.see(batch)
        if switch.has_no_ends:
            legs = self._without_stale(legs, now_ms)
        for i in legs.facts["position"].tolist():
            self._held[self._next_position + i] = _Held(records[i], self.header, now_ms)
        legs.facts["position"] += self._next_position
        self._next_position += len(records)
        self._dialect_of_legs = source.dialect
        if len(legs):
            self._legs.append(legs)
        return sorted(batch.rejects)

    def _without_stale(self, events: Legs, now_ms: int) -> Legs:
        """Of a feed whose ends come by another. Its backlog may overtake them, and make short calls look long."""
        is_stale = events.facts["start_ms"] < now_ms - STALE_EVENT_MS
        if is_stale.any():
            self.counts[notes.STALE_EVENT] += int(is_stale.sum())
        return events.take(np.flatnonzero(~is_stale))

    def _due(self, legs: Legs, now_ms: int) -> np.ndarray:
        """Which legs to release now."""
        switch = self._dialect_of_legs.switch
        if not (switch and switch.joins_legs):
            return np.ones(len(legs), bool)
        facts = legs.facts
        held = list(self._held.values())  # in the order of the legs
        _, call_of_leg = np.unique(facts["call_key"], return_inverse=True)
        last_arrival_ms = np.zeros(call_of_leg.max() + 1, np.int64)
        np.maximum.at(last_arrival_ms, call_of_leg, [each.arrived_ms for each in held])
        shows_the_end = (facts["origin"] != RELAY) | (facts["talk_ms"] > _MOMENT_MS)
        has_ended = np.bincount(call_of_leg, shows_the_end) > 0
        wait_ms = np.where(has_ended, QUIET_MS, LONGEST_WAIT_MS)
        is_up = (np.bincount(call_of_leg, facts["opens"]) > 0) & (np.bincount(call_of_leg, facts["closes"]) == 0)
        wait_ms[is_up] = self._dialect.max_duration_seconds * SECOND
        due = now_ms - last_arrival_ms >= wait_ms

        # Keep the calls with the latest news, as far as the limits allow.
        latest_position = np.zeros(len(due), np.int64)
        np.maximum.at(latest_position, call_of_leg, facts["position"])
        newest_first = np.argsort(-latest_position)
        for sizes, limit in (None, MOST_LEGS), ([len(each.record) for each in held], MOST_BYTES):
            kept = np.bincount(call_of_leg, sizes) * ~due
            due[newest_first[kept[newest_first].cumsum() > limit]] = True
        return due[call_of_leg]

    def _settle(self, legs: Legs) -> None:
        dialect = self._dialect_of_legs
        records = [self._held.pop(position).record for position in legs.facts["position"].tolist()]
        settled = settle(legs, dialect, self.counts)
        self.second_calls += settled.second_calls
        self.unplaced += [(records[reject.index], reject) for reject in settled.rejects]
        calls = list(encode_calls(settled.packed))
        self._ready += [calls[i] for i in np.argsort(settled.packed.calls.ends, kind="stable")]
