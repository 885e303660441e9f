"""Plain records into calls, from one column of text for each field."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dialwatch.records.bulk import values
from dialwatch.records.bulk.digits import UNREAD
from dialwatch.records.bulk.times import read_times
from dialwatch.records.dialect import SIGNALLING_FIELDS, Dialect
from dialwatch.records.faults import Fault, Reject
from dialwatch.records.rules import Call, check_call
from dialwatch.records.times import format_time
from dialwatch_core.calls import END, EVENTS, IN, SECOND, UNRATED, Calls, Texts
from dialwatch_core.numbers.plan import NumberPlan
from dialwatch_core.numbers.spelling import normalise_peers, normalise_subscribers


class Decoded(NamedTuple):
    calls: Calls
    index: np.ndarray  # type: ignore[assignment]  # of each call's record in its batch
    rejects: list[Reject]


class Unhashed(NamedTuple):
    """For each call, the text of the fields that `Calls` may keep only as hashes."""

    peers: Sequence[str]
    ids: Sequence[str]
    caller_ids: Sequence[str]
    source_ips: Sequence[str]


def read_plain(
    columns: Sequence[Texts],
    values_at: Callable[[int], Sequence[Any] | None],
    received_ms: np.ndarray,
    dialect: Dialect,
    day_first: bool | None = None,
) -> Decoded:
    """`columns` are in the order of CALL_FIELDS.

    `values_at` reads an odd record afresh. It may raise a Fault, or return None for a blank one.
    `received_ms` is when each record was written, or 0 or less if that is unknown.
    """
    calls, usable = _read_in_bulk(columns, dialect)

    rejects = []
    odd_calls = {}
    for i in np.flatnonzero(~usable).tolist():
        try:
            if (record := values_at(i)) is not None:
                odd_calls[i] = check_call(record, dialect, day_first)
        except Fault as fault:
            rejects.append(Reject(i, fault.reason, fault.detail))
    if odd_calls:
        places = list(odd_calls)
        calls = _put(calls, places, pack_rows(list(odd_calls.values()), dialect))
        usable[places] = True

    for reject in ending_in_the_future(calls.ends, np.where(usable, received_ms, 0), dialect):
        rejects.append(reject)
        usable[reject.index] = False
    index = np.flatnonzero(usable)
    if len(index) < len(calls):
        calls = Calls(calls.rows.take(index), calls.names)
    return Decoded(calls, index, sorted(rejects))


def ending_in_the_future(ends_ms: np.ndarray, received_ms: np.ndarray, dialect: Dialect) -> list[Reject]:
    ahead = (received_ms > 0) & (ends_ms - dialect.max_ahead_seconds * SECOND > received_ms)
    rejects = []
    for i in np.flatnonzero(ahead).tolist():
        detail = f"the call ends at {format_time(ends_ms[i])}, after its record of {format_time(received_ms[i])}"
        rejects.append(Reject(i, "in_the_future", detail))
    return rejects


def pack_columns(dialect: Dialect, subscriber: Texts, peer: Texts, **others: Any) -> Calls:
    """`Calls.of`, with the numbers in their one spelling and SIP codes as text. All that is read passes here."""
    plan = NumberPlan.of(dialect.region)
    names = normalise_subscribers(plan, subscriber)
    own_names = Texts(names.data.copy(), names.offsets)  # a view would keep every column of its batch alive
    if "caller_id" in others:
        others["caller_id"] = normalise_peers(plan, others["caller_id"])
    if "sip_code" in others:
        others["sip_code"] = values.read_sip_codes(others["sip_code"])
    calls = Calls.of(own_names, peer=normalise_peers(plan, peer), **others)
    if "caller_id" in others or "source_ip" in others:
        is_own = calls.rows["direction"] != IN  # those of an incoming call say nothing about the line
        calls.rows["caller"] *= is_own
        calls.rows["source"] *= is_own
    if dialect.costs_are_cents:
        calls.rows["cost"][calls.rows["cost"] > 0] /= 100
    return calls


def pack_rows(calls: Sequence[Call], dialect: Dialect) -> Calls:
    subscriber, start_ms, duration_ms, peer, direction, ident, account, cost, event, *others = zip(*calls, strict=True)
    signalling = {name: Texts.of(texts) for name, texts in zip(SIGNALLING_FIELDS, others, strict=True) if any(texts)}
    return pack_columns(
        dialect,
        Texts.of(subscriber),
        Texts.of(peer),
        start_ms=start_ms,
        duration_ms=duration_ms,
        direction=direction,
        ident=Texts.of(ident),
        account=Texts.of(account),
        cost=cost,
        event=event,
        **signalling,
    )


def _read_in_bulk(columns: Sequence[Texts], dialect: Dialect) -> tuple[Calls, np.ndarray]:
    """A call for every record, and whether the kernels could read it. The others hold nonsense."""
    subscriber, start, duration, peer, direction, ident, account, cost, event, *others = columns
    signalling = {name: texts for name, texts in zip(SIGNALLING_FIELDS, others, strict=True) if len(texts.data)}
    start_ms = read_times(start, dialect.call_timezone)
    duration_ms = values.read_durations(duration, dialect)
    events: Any = END
    is_read: Any = True
    if len(event.data):
        is_read = values.are_trimmed(event)
        events = _read_events(event, duration, duration_ms, ident)
        duration_ms[events != END] = 0
    directions = values.read_directions(direction, dialect)
    is_read &= (start_ms != UNREAD) & (duration_ms != UNREAD) & (directions != UNREAD)
    is_read &= values.are_names(subscriber, dialect) & values.are_trimmed(peer) & values.are_trimmed(ident)
    for texts in account, *signalling.values():
        if len(texts.data):
            is_read &= values.are_names(texts, dialect, optional=True)
    costs: Any = UNRATED
    if len(cost.data):
        costs = values.read_costs(cost)
        is_read &= ~np.isnan(costs)
    calls = pack_columns(
        dialect,
        subscriber,
        peer,
        start_ms=start_ms,
        duration_ms=duration_ms,
        direction=directions,
        ident=ident,
        account=account,
        cost=costs,
        event=events,
        **signalling,
    )
    return calls, is_read


def _read_events(event: Texts, duration: Texts, duration_ms: np.ndarray, ident: Texts) -> np.ndarray:
    """A start or an answer has an id, and no talk."""
    named = values.find_words(event, EVENTS)
    has_no_talk = (np.diff(duration.offsets) == 0) | (duration_ms == 0)
    return np.where((named != UNREAD) & has_no_talk & (np.diff(ident.offsets) > 0), named, END)


def _put(calls: Calls, places: list[int], others: Calls) -> Calls:
    others.rows["name_at"] += len(calls.names)
    others.rows["account_at"] += len(calls.names)
    calls.rows[places] = others.rows
    return Calls(calls.rows, np.concatenate([calls.names, others.names]))
