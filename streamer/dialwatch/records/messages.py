"""JSON messages into calls and labels, and back. No bytes make a decoder raise."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, NamedTuple

import msgspec
import numpy as np

from dialwatch.errors import UserError
from dialwatch.records import columns as col
from dialwatch.records.batch import RecordBatch
from dialwatch.records.dialect import LABEL_FIELDS, Dialect
from dialwatch.records.faults import REASONS, Fault, Reject
from dialwatch.records.formats import names_in
from dialwatch.records.objects import Cut, Objects, as_text, look_up, read_object
from dialwatch.records.plain import Packed, read_plain
from dialwatch.records.rules import Message, check_label
from dialwatch.records.switches.legs import read_legs
from dialwatch.records.switches.payers import settle
from dialwatch.records.times import format_time
from dialwatch_core.calls import DIRECTIONS, END, EVENTS, Calls
from dialwatch_core.learning.labels import Label

__all__ = ["REASONS", "CallDecoder", "Decoded", "Reject", "decode_label", "encode_calls", "encode_label"]

WITHDRAWN = "withdrawn"


class Decoded(NamedTuple):
    calls: Calls
    index: np.ndarray  # type: ignore[assignment]  # of each call's record in its batch
    rejects: list[Reject]

    def skipped(self, records: int) -> int:
        """How many of the batch's first records are neither calls nor faults, as Debezium's deletions are."""
        calls = int(np.count_nonzero(self.index < records))
        return max(records - calls - sum(reject.index < records for reject in self.rejects), 0)


def call_objects(dialect: Dialect) -> Objects:
    """The cutter for calls or legs in JSON."""
    paths = dialect.call_paths
    vital = names_in(*(paths.get(field, "") for field in ("subscriber", "start", "peer", "from", "to")))
    return Objects(dialect.switch.columns if dialect.switch else names_in(*paths.values()), vital, dialect)


class CallDecoder:
    """A message's result depends on its bytes and timestamp alone, never on the rest of its batch.

    So legs are not merged here. `stream` does that, before the calls reach a worker.
    """

    def __init__(self, dialect: Dialect) -> None:
        if dialect.switch and not dialect.switch.json:
            usable = ", ".join(sorted(name for name, switch in dialect.known_formats.items() if switch.json))
            raise UserError(f"{dialect.format} is a format of CSV files; the JSON formats are {usable}")
        self.dialect = dialect
        self._objects = call_objects(dialect)
        self._paths_by_key = [(path.partition(".")[0], path) for path in self._objects.paths]
        self._last: tuple[dict[str, str], Calls | None] = {}, None

    def decode(self, values: Sequence[Message], timestamps: np.ndarray) -> Decoded:
        """`timestamps` are epoch milliseconds, 0 or less where absent."""
        batch = RecordBatch(self._objects.cut(values), self.dialect)
        if not self.dialect.switch:
            calls = read_plain(batch, timestamps).calls
            return Decoded(calls, np.flatnonzero(batch.usable), sorted(batch.rejects))
        legs = read_legs(batch, timestamps, Counter())
        settled = settle(legs, self.dialect, Counter(), alone=True)
        positions = legs.facts["position"]
        rejects = [reject._replace(index=int(positions[reject.index])) for reject in settled.rejects]
        return Decoded(settled.packed.calls, positions[settled.legs], sorted(batch.rejects + rejects))

    def one(self, call: Mapping[str, Any]) -> Calls:
        """One plain call from a dict. The caller must not change it."""
        if not isinstance(call, Mapping):
            raise UserError(f"a call is a dict of its fields, not {type(call).__name__}")
        texts = {
            path: _python_text(call[key] if key == path else look_up(call, path))
            for key, path in self._paths_by_key
            if key in call
        }
        last_texts, calls = self._last
        if calls is None or texts != last_texts:  # an estimator is asked about a call, and then learns it
            calls = self._all_or_none({path: col.of_one(text) for path, text in texts.items() if text}, 1)
            self._last = texts, calls
        return calls

    def many(self, values_of: Callable[[str], Sequence[Any]], keys: Collection[Any], rows: int) -> Calls:
        """Plain calls from a table with those keys, whose columns have None for a missing value."""
        columns = {}
        for key, path in self._paths_by_key:
            if key in keys:
                values = values_of(key) if key == path else [look_up({key: one}, path) for one in values_of(key)]
                columns[path] = col.of(list(map(_python_text, values)))
        return self._all_or_none(columns, rows)

    def _all_or_none(self, columns: dict[str, col.Column], rows: int) -> Calls:
        batch = RecordBatch(Cut(columns, range(rows), {}), self.dialect)
        calls = read_plain(batch, np.zeros(rows, np.int64)).calls
        for row, reason, detail in sorted(batch.rejects):
            raise Fault(reason, f"row {row}: {detail}" if rows > 1 else detail)
        return calls


def _python_text(value: Any) -> str:
    """NaN and NaT are how an empty cell of a data frame arrives."""
    if isinstance(value, str):
        return value.strip().encode(errors="replace").decode()
    if value is None or type(value) is int:
        return as_text(value)
    if isinstance(value, bool) or not isinstance(value, Real | Decimal | datetime):
        return as_text(value if isinstance(value, bool) else {})
    if value != value:
        return ""
    if isinstance(value, datetime):
        return value.isoformat()
    return as_text(int(value) if isinstance(value, Integral) else float(value))


def encode_calls(packed: Packed) -> Iterator[tuple[bytes, bytes]]:
    """Each call's key and plain JSON."""
    calls = packed.calls
    rows = calls.rows[["start_ms", "duration_ms", "direction", "cost", "event", "caller", "source", "sip_code"]]
    texts = zip(calls.subscribers(), calls.accounts(), *map(col.strings, packed[1:]), strict=True)
    for row, (subscriber, account, peer, ident, caller_id, source_ip) in zip(rows.tolist(), texts, strict=True):
        start_ms, duration_ms, direction, cost, event, caller, source, sip_code = row
        call: dict[str, Any] = {"subscriber": subscriber, "start": format_time(start_ms)}
        if event == END:
            call["duration"] = duration_ms / 1000 if duration_ms % 1000 else duration_ms // 1000
        else:
            call["event"] = EVENTS[event]
        optional = {"peer": peer, "direction": DIRECTIONS[direction], "id": ident, "account": account}
        optional |= {"caller_id": caller and caller_id, "source_ip": source and source_ip, "sip_code": sip_code}
        call.update((name, value) for name, value in optional.items() if value)
        if cost >= 0:
            call["cost"] = float(str(np.float32(cost)))  # the shortest decimal that reads back the same
        yield subscriber.encode(), msgspec.json.encode(call)


def decode_label(value: Message, dialect: Dialect) -> Label | Reject:
    try:
        record = read_object(value, dialect)
        row = dict.fromkeys(LABEL_FIELDS, "")
        row |= {field: as_text(look_up(record, path)) for field, path in dialect.label_paths.items()}
        if row["label"] == WITHDRAWN:  # only on the topic: from a file, the verdict's row is simply removed
            return replace(check_label(row | {"label": "normal"}, dialect), withdrawn=True)
        return check_label(row, dialect)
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
