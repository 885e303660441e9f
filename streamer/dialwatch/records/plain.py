"""Plain records into calls. Everything that is read, a switch's calls too, ends in `pack`."""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime, timedelta
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from phonenumbers import PhoneMetadata

from dialwatch.records import columns as col
from dialwatch.records import scanners
from dialwatch.records.batch import ABSENT, RecordBatch
from dialwatch.records.columns import Column
from dialwatch.records.dialect import SIGNALLING_FIELDS, Dialect
from dialwatch.records.faults import Fault
from dialwatch.records.identity import mark_made_up
from dialwatch.records.times import zone
from dialwatch_core.calls import DAY, END, EVENTS, IN, ODD_PREFIXES, SECOND, UNKNOWN, Calls
from dialwatch_core.numbers.dialling import emergency_numbers, usual_leads
from dialwatch_core.numbers.spelling import normalise_peers, normalise_subscribers

# Gives each row that has no id one of its own, if it needs that. It takes the batch, the ids and the starts.
Namer = Callable[[RecordBatch, Column, np.ndarray], Column]


class Packed(NamedTuple):
    """Calls, and the text of the fields that they may keep only as hashes."""

    calls: Calls
    peers: Column
    ids: Column
    caller_ids: Column
    source_ips: Column

    def take(self, which: np.ndarray) -> Packed:
        return Packed(self.calls[which], *(col.take(column, which) for column in self[1:]))


def read_plain(batch: RecordBatch, received_ms: np.ndarray, namer: Namer | None = None) -> Packed:
    """The calls of the records that are left `usable`."""
    paths = batch.dialect.call_paths
    subscriber, peer, ident = map(batch.field, ("subscriber", "peer", "id"))
    direction: Any = batch.directions(paths["direction"]) if "direction" in paths else UNKNOWN
    if "from" in paths or "to" in paths:
        is_incoming = np.broadcast_to(direction == IN, batch.rows)
        caller, called = batch.field("from"), batch.field("to")
        subscriber = col.first_set(subscriber, col.where(is_incoming, called, caller))
        peer = col.first_set(peer, col.where(is_incoming, caller, called))
    batch.require("subscriber", ~col.is_set(subscriber))
    batch.check_subscribers(subscriber)

    # Records may have a field of this name with another meaning, which is an end.
    events = batch.field("event")
    event = END if col.is_blank(events) else np.maximum(scanners.find_words(events, EVENTS), END)
    start_ms, duration_ms = _times(batch, event, ident)
    batch.check_text("peer", peer)
    batch.check_text("id", ident)
    batch.refuse_the_future(start_ms + duration_ms, received_ms)

    facts = {"start_ms": start_ms, "duration_ms": duration_ms, "direction": direction}
    if np.count_nonzero(event):
        facts["event"] = np.where((duration_ms == 0) & col.is_set(ident), event, END)
    if not col.is_blank(cost := batch.field("cost")):
        facts["cost"] = batch.costs(cost)
    optional = (batch.optional(batch.field(name)) for name in ("account", *SIGNALLING_FIELDS))
    ident = namer(batch, ident, start_ms) if namer else ident
    packed = pack(batch.dialect, subscriber, peer, ident, *optional, **facts)
    return packed if np.count_nonzero(batch.usable) == batch.rows else packed.take(np.flatnonzero(batch.usable))


def _times(batch: RecordBatch, event: np.ndarray | int, ident: Column) -> tuple[np.ndarray, np.ndarray]:
    """The start and the duration. With an `end`, either of them may be missing."""
    paths = batch.dialect.call_paths
    starts = paths.get("start", "")
    start_ms = batch.times("start", starts, batch.usable)
    duration_ms = batch.durations(paths.get("duration", ""), batch.usable)
    if np.count_nonzero(np.minimum(start_ms, duration_ms) == ABSENT):
        is_event = (duration_ms == ABSENT) & (event != END)
        batch.require("id", is_event & ~col.is_set(ident))
        duration_ms[is_event] = 0
        end_ms = batch.times("end", paths.get("end", ""), (start_ms == ABSENT) | (duration_ms == ABSENT))
        # In `start=answered|dialled`, a call with only the second time has no talk.
        answer_ms = batch.times("start", starts.partition("|")[0], batch.usable) if "|" in starts else start_ms
        has_only_an_end = (duration_ms == ABSENT) & (end_ms != ABSENT) & (starts in batch.dialect.fields.values())
        duration_ms[(answer_ms == ABSENT) & (duration_ms == ABSENT) & ((start_ms != ABSENT) | has_only_an_end)] = 0
        lacking = duration_ms == ABSENT
        if "+" in starts and starts.partition("+")[0] == paths.get("end", "").partition("+")[0]:
            _pass_midnight(answer_ms, end_ms, batch.dialect.call_timezone or "UTC")
        duration_ms = np.where(lacking, batch.talk_until(answer_ms, end_ms, lacking), duration_ms)
        start_ms = np.where((start_ms == ABSENT) & (end_ms != ABSENT), end_ms - duration_ms, start_ms)
        placeholder = Fault("missing_field", "start is a placeholder, which stands for no time")
        batch.reject((start_ms < 0) & col.is_set(batch[starts]), placeholder)
        batch.require("start", start_ms < 0)
        batch.require("duration", duration_ms == ABSENT)
    duration_ms[batch.only_rang(paths.get("status", ""), duration_ms)] = 0
    return start_ms, duration_ms


def _pass_midnight(starts_ms: np.ndarray, ends_ms: np.ndarray, timezone: str) -> None:
    """Where both times share one date, as in `start=Date+From,end=Date+To`, a late call ends on the next."""
    for i in np.flatnonzero((ends_ms != ABSENT) & (starts_ms - ends_ms > DAY // 2)).tolist():
        end = datetime.fromtimestamp(ends_ms[i] / SECOND, zone(timezone)) + timedelta(days=1)
        ends_ms[i] = round(end.timestamp() * SECOND)


def pack(dialect: Dialect, subscriber: Column, peer: Column, ident: Column, *optional: Column, **facts: Any) -> Packed:
    """`Calls.of`, with each number in its one spelling."""
    account, caller_id, source_ip, sip_code = optional
    names = normalise_subscribers(dialect.plan, subscriber)
    peers = normalise_peers(dialect.plan, peer)
    if dialect.dial_prefixes:
        dialled, numbers = _calls_for_help(dialect.region, dialect.dial_prefixes)
        found = scanners.find_words(peer, dialled)
        for_help = np.flatnonzero(found != scanners.UNREAD)
        peers = col.put(peers, for_help, col.take(numbers, found[for_help]))
        if (is_incoming := np.asarray(facts["direction"] == IN)).any():
            peers = col.where(is_incoming, normalise_peers(dialect.plan_of_callers, peer), peers)
    if not col.is_blank(caller_id):
        caller_id = normalise_peers(dialect.plan_of_callers, caller_id)
    if not col.is_blank(sip_code):
        facts["sip_code"] = scanners.read_sip_codes(sip_code)
    names = Column(names.data.copy(), names.offsets)  # a view would keep a larger array alive
    calls = Calls.of(names, peer=peers, ident=ident, account=account, caller_id=caller_id, source_ip=source_ip, **facts)
    rows = calls.rows
    if not (col.is_blank(caller_id) and col.is_blank(source_ip)):
        is_own = rows["direction"] != IN  # those of an incoming call say nothing about the line
        rows["caller"] *= is_own
        rows["caller_id"] *= is_own
        rows["source"] *= is_own
    mark_made_up(rows, ident)
    peers = _mark_odd_prefixes(rows, peer, peers, dialect)
    if dialect.costs_are_cents:
        rows["cost"][rows["cost"] > 0] /= 100
    return Packed(calls, peers, ident, caller_id, source_ip)


@cache
def _calls_for_help(region: str | None, prefixes: tuple[str, ...]) -> tuple[tuple[str, ...], Column]:
    """Each emergency number behind each prefix, and alone. No reading takes a prefix off so short a number."""
    own = emergency_numbers(PhoneMetadata.metadata_for_region(region or ""))
    pairs = {prefix + mark + number: number for prefix in prefixes for mark in ("", "#", "*") for number in own}
    pairs = {dialled: number for dialled, number in pairs.items() if dialled not in own}
    return tuple(pairs), col.of(list(pairs.values()))


def _mark_odd_prefixes(rows: np.ndarray, dialled: Column, peers: Column, dialect: Dialect) -> Column:
    """An intruder tries a number behind prefix after prefix. Such attempts are passed on as they were dialled."""
    if np.count_nonzero(rows["duration_ms"]) == len(rows):
        return peers
    sizes = peers.offsets[1:] - peers.offsets[:-1]
    longer = dialled.offsets[1:] - dialled.offsets[:-1] - sizes
    if not len(tried := ((longer > 0) & (rows["duration_ms"] == 0)).nonzero()[0]):
        return peers
    tried = tried[(rows["direction"][tried] != IN) & (rows["event"][tried] == END) & (sizes[tried] > 7)]
    tried = tried[dialled.data[dialled.offsets[tried]] <= ord("9")]  # and not behind sip: or a name
    cuts = dialled.offsets[tried] + longer[tried] + 1
    leads = col.between(dialled, dialled.offsets[tried], cuts)
    numbers = col.between(peers, peers.offsets[tried] + 1, peers.offsets[tried + 1])
    is_odd = scanners.hashes(col.between(dialled, cuts, dialled.offsets[tried + 1])) == scanners.hashes(numbers)
    usual = [own + lead for own in ("", *dialect.dial_prefixes) for lead in usual_leads(dialect.region)]
    is_odd &= scanners.find_words(leads, usual) == scanners.UNREAD
    rows["source"][tried[is_odd]] = 1 + scanners.hashes(leads)[is_odd] % (ODD_PREFIXES - 1)
    return col.put(peers, tried[is_odd], col.take(dialled, tried[is_odd]))
