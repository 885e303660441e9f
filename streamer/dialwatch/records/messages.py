"""JSON messages into calls and labels, and back. No bytes make a decoder raise."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np

from dialwatch.errors import UserError
from dialwatch.records.bulk.json_columns import JsonColumns
from dialwatch.records.bulk.plain import Decoded, Unhashed, pack_rows, read_plain
from dialwatch.records.dialect import Dialect
from dialwatch.records.faults import REASONS, Fault, Reject
from dialwatch.records.formats import FORMATS
from dialwatch.records.rules import Message, call_values, check_call, check_label, label_values, read_object
from dialwatch.records.structs import Salvager
from dialwatch.records.times import format_time
from dialwatch_core.calls import DIRECTIONS, END, EVENTS, Calls, Texts
from dialwatch_core.learning.labels import Label
from dialwatch_core.numbers.plan import NumberPlan
from dialwatch_core.numbers.spelling import normalise_peers

__all__ = ["REASONS", "CallDecoder", "Decoded", "Reject", "decode_label", "encode_calls", "encode_label"]

WITHDRAWN = "withdrawn"


class CallDecoder:
    """A message's result depends on its bytes and timestamp alone, never on the rest of its batch.

    So legs are not merged here. `switches.stream` does that, before the calls reach a worker.
    """

    def __init__(self, dialect: Dialect, day_first: bool | None = None) -> None:
        self._dialect = dialect
        self._day_first = day_first
        self.region = dialect.region
        if dialect.switch and not dialect.switch.json:
            usable = ", ".join(name for name, switch in FORMATS.items() if switch.json)
            raise UserError(f"{dialect.format} is a format of CSV files; the JSON formats are {usable}")
        if dialect.switch:
            from dialwatch.records.switches.alone import SingleLegs  # a worker on plain records needs no Arrow

            self._single_legs = SingleLegs(dialect)
        else:
            self._columns = JsonColumns(dialect)
            self._salvage = Salvager(dialect)

    def decode(self, values: Sequence[Message], timestamps: np.ndarray) -> Decoded:
        """`timestamps` are epoch milliseconds, 0 or less where absent."""
        if self._dialect.switch:
            return self._single_legs.decode(values, timestamps)
        columns = self._columns(values)
        return read_plain(columns, lambda i: self.values(values[i]), timestamps, self._dialect, self._day_first)

    def values(self, message: Message) -> Sequence[Any]:
        """Of one plain call, in the order of CALL_FIELDS."""
        try:
            record = read_object(message, self._dialect)
        except Fault as fault:
            salvaged = self._salvage(message) if fault.reason == "malformed" else None
            if salvaged is None:
                raise
            record = salvaged
        return call_values(record, self._dialect)

    def one(self, call: Mapping[str, Any]) -> Calls:
        """One plain call from a dict."""
        if not isinstance(call, Mapping):
            raise UserError(f"a call is a dict of its fields, not {type(call).__name__}")
        return pack_rows([check_call(call_values(call, self._dialect), self._dialect)], self._dialect)


def encode_calls(calls: Calls, texts: Unhashed, dialect: Dialect) -> Iterator[tuple[bytes, bytes]]:
    """Each call's key and plain JSON."""
    peers = _respelled(texts.peers, dialect)
    caller_ids = _respelled(texts.caller_ids, dialect)
    accounts = calls.accounts()
    rows = calls.rows[
        ["start_ms", "duration_ms", "direction", "cost", "event", "caller", "source", "sip_code"]
    ].tolist()
    for i, subscriber in enumerate(calls.subscribers()):
        start_ms, duration_ms, direction, cost, event, caller, source, sip_code = rows[i]
        call = {
            "subscriber": subscriber,
            "start": format_time(start_ms),
            "duration": duration_ms / 1000 if duration_ms % 1000 else duration_ms // 1000,
        }
        if event != END:
            del call["duration"]
            call["event"] = EVENTS[event]
        optional = {
            "peer": peers[i],
            "direction": DIRECTIONS[direction],
            "id": texts.ids[i],
            "account": accounts[i],
            "caller_id": caller and caller_ids[i],
            "source_ip": source and texts.source_ips[i],
            "sip_code": sip_code,
        }
        call.update((name, value) for name, value in optional.items() if value)
        if cost >= 0:
            call["cost"] = float(str(np.float32(cost)))  # the shortest decimal that reads back the same
        yield subscriber.encode(), msgspec.json.encode(call)


def _respelled(numbers: Sequence[str], dialect: Dialect) -> list[str]:
    data, offsets = normalise_peers(NumberPlan.of(dialect.region), Texts.of(numbers))
    joined = data.tobytes()
    return [joined[first:stop].decode() for first, stop in pairwise(offsets.tolist())]


def decode_label(value: Message, dialect: Dialect) -> Label | Reject:
    try:
        subscriber, verdict, *others = label_values(read_object(value, dialect), dialect)
        if verdict == WITHDRAWN:  # only on the topic: from a file, the verdict's row is simply removed
            return replace(check_label([subscriber, "normal", *others], dialect), withdrawn=True)
        return check_label([subscriber, verdict, *others], dialect)
    except Fault as fault:
        return Reject(0, fault.reason, fault.detail)


def encode_label(label: Label) -> bytes:
    record = {
        "subscriber": label.subscriber,
        "label": WITHDRAWN if label.withdrawn else "fraud" if label.fraud else "normal",
        "alert": label.alert,
        "at": None if label.at is None else format_time(label.at),
        "known": None if label.known is None else format_time(label.known),
    }
    return msgspec.json.encode({name: value for name, value in record.items() if value is not None})
