"""The parsers, each with sound inputs to start from. What a parser accepts is also put to use."""

import io
import json
import random
import struct
import zipfile
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import openpyxl
import pyarrow.parquet

from dialwatch.records import files
from dialwatch.records.decks import read_deck
from dialwatch.records.dialect import Dialect
from dialwatch.records.formats import FORMATS
from dialwatch.records.messages import CallDecoder, decode_label
from dialwatch.records.stream import CallStream
from dialwatch.storage import envelope
from dialwatch.storage.calls import unpack_calls
from dialwatch.storage.decks import pack_deck, unpack_deck
from dialwatch.storage.schema import SnapshotPiece
from dialwatch_core.calls import LONGEST_CALL_MS, Calls, Texts
from dialwatch_core.model.explanation import explain
from dialwatch_core.numbers.tariff import Tariff
from dialwatch_core.windows.channels import ALL_CELLS
from dialwatch_core.windows.shape import Shape
from dialwatch_core.windows.windows import Windows
from tools.bench import switch_files
from tools.fuzz.mutations import change_bytes, spoil_file, spoil_msgpack, spoil_text
from tools.stored import KINDS, values_by_kind

NOW_MS = 1_800_000_000_000
_OTHER_SWITCHES = {
    "kamailio": "method,callid,sip_code,time,src_user,dst_user\n"
    "INVITE,a,200,2024-01-31 12:00:10,201,800252612345678\nBYE,a,200,2024-01-31 12:01:00,201,\n"
    "INVITE,b,404,2024-01-31 12:02:00,201,600252612345678\n",
    "radius": 'Wed Jan 31 12:01:00 2024\n\tAcct-Status-Type = Stop\n\tCalling-Station-Id = "201"\n'
    '\tCalled-Station-Id = "00252612345678"\n\tAcct-Session-Time = 50\n\tTimestamp = 1706702460\n\n',
    "ribbon": "STOP,SBC,0x01,9,GMT,01/31/2024,12:00:00.0,5,16,1000,01/31/2024,12:01:00.0,6,5000,16,V,IP,D,,201,202\n",
    "asterisk.debezium": '{"payload": {"op": "c", "after": {"calldate": 1706702400000, '
    '"src": "201", "dst": "00252612345678", "billsec": 50, "disposition": "ANSWERED"}}}\n',
}
PLAIN = Dialect(region="GB", timezone="Europe/London")

_CALLS: list[dict] = [
    {"subscriber": "201", "start": "2024-01-31T12:00:00Z", "duration": 63, "peer": "+12025550100", "cost": "$0.25"},
    {"subscriber": "sip:202@pbx", "start": "31/01/2024 12:00", "duration": "0:01:03", "direction": "in", "id": 7},
    {"subscriber": "020 7946 0001", "start": "Wed, 31 Jan 2024 12:00:00 +0000", "duration": "1 234", "account": "A"},
    {"subscriber": 203, "start": 1706702400.25, "event": "answer", "id": "c-1", "peer": "tel:00252612345"},
]
_LABELS: list[dict] = [
    {"subscriber": "201", "label": "fraud", "at": "2024-01-31T12:30:00Z", "known": 1706802400, "kind": "PBX hack"},
    {"subscriber": "+447700900123", "label": 0, "alert": "d9fe96af344a699f46f2", "at": "January 31, 2024 1:00 pm"},
]
_DECKS = [
    "prefix,rate\n44,0.01\n447,0.02\n252,0.6\n1,0.005\n",
    "Prices\nDestination;Country code;Area code;Rate (cents);Connect fee (cents);Increment;Effective date;Status\n"
    "UK mobile;44;71-75, 77;2,5;1;60/1;31/01/2024;new\nCuba;53;;60;0;30/6;2024-02-01 12:00;\n"
    'Dominican Republic;1;"809, 829";9;0;60;1 March 2024;increase\nSomalia;252;61;0;;;;blocked\n',
    "United Kingdom\t+44 20\t$0.01\nJamaica\t1-876\t$0.20\nPremium\t09\t$1.50\n",
]


class Target(NamedTuple):
    inputs: list[bytes]
    spoil: Callable[[bytes, random.Random], bytes]
    parse: Callable[[bytes], object]


def all_targets(folder: Path) -> dict[str, Target]:
    """The parsers of files write each input to `folder`."""
    path = folder / "input"
    as_workbooks = partial(Target, spoil=_spoil_workbook)
    targets = {
        "calls": Target(_spellings(_CALLS), spoil_file, partial(_read_calls, path, PLAIN)),
        "labels": Target(_spellings(_LABELS), spoil_file, partial(_read_labels, path)),
        "messages": Target([_json_lines(_CALLS + _LABELS)], spoil_text, partial(_decode_messages, CallDecoder(PLAIN))),
        "deck": Target([deck.encode() for deck in _DECKS], spoil_file, partial(_read_deck, path)),
        "workbook": as_workbooks([_workbook(_CALLS)], parse=partial(_read_calls, path, PLAIN)),
    }
    for name in FORMATS.keys() & switch_files.WRITERS.keys():
        switch_files.write(name, switch_files.calls(6), path)
        dialect = Dialect(format=name, region="GB", timezone="UTC", trunks=tuple(switch_files.TRUNKS.split(",")))
        targets[name] = Target([path.read_bytes()], spoil_file, partial(_read_switch, path, dialect))

    for name, text in _OTHER_SWITCHES.items():
        dialect = Dialect(format=name.partition(".")[0], region="GB", timezone="UTC", dial_prefixes=("8",))
        targets[name] = Target([text.encode()], spoil_file, partial(_read_switch, path, dialect))
    pyarrow.parquet.write_table(pyarrow.table({name: [str(value)] for name, value in _CALLS[0].items()}), path)
    targets["parquet"] = Target([path.read_bytes()], spoil_file, partial(_read_calls, path, PLAIN))

    stored = [values_by_kind(version) for version in range(1, envelope.VERSION + 1)]
    records = [values[-1] for by_kind in stored for values in by_kind.values()]
    path.write_text(_DECKS[0])
    parts = [envelope.unpack("snapshot", by_kind["snapshot"][-1], SnapshotPiece).data for by_kind in stored]
    targets["stored"] = Target(records, _spoil_stored, _unpack)
    targets["model"] = Target([by_kind["model"][-1] for by_kind in stored], _spoil_stored, _unpack_model)
    targets["snapshot"] = Target(parts, _spoil_stored, lambda data: _count(unpack_calls(data)))
    targets["stored-deck"] = Target([pack_deck(read_deck(path, "GB"))], _spoil_stored, _unpack_deck)
    return dict(sorted(targets.items()))


def _json_lines(records: list[dict]) -> bytes:
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def _rows(records: list[dict]) -> list[list]:
    names = list({name: None for record in records for name in record})
    return [names, *([record.get(name, "") for name in names] for record in records)]


def _spellings(records: list[dict]) -> list[bytes]:
    commas = "\n".join(",".join(f'"{cell}"' for cell in row) for row in _rows(records))
    semicolons = "\r\n".join(";".join(map(str, row)) for row in _rows(records))
    page = json.dumps({"next": None, "value": records}, indent=1)
    return [_json_lines(records), *(text.encode() for text in (commas, semicolons, page, json.dumps(records)))]


def _workbook(records: list[dict]) -> bytes:
    """With fixed dates inside, so that a case is the same on every run."""
    workbook = openpyxl.Workbook()
    for row in _rows(records):
        workbook.active.append(row)
    workbook.save(saved := io.BytesIO())
    return _zipped({name: data for name, data in _unzipped(saved.getvalue()).items() if "docProps" not in name})


def _unzipped(data: bytes) -> dict[str, bytes]:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def _zipped(members: dict[str, bytes]) -> bytes:
    with zipfile.ZipFile(saved := io.BytesIO(), "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return saved.getvalue()


def _spoil_workbook(data: bytes, rng: random.Random) -> bytes:
    if rng.random() < 0.1:
        return change_bytes(data, rng)
    members = _unzipped(data)
    name = rng.choice([*members, *["xl/worksheets/sheet1.xml"] * 20])
    if rng.random() < 0.2:
        members[name] = members[name].replace(b'r="B3"', rng.choice([b'r="XFD1048576"', b'r="B4000000000"', b'r="A0"']))
    else:
        members[name] = spoil_text(members[name], rng)
    return _zipped(members)


def _spoil_stored(data: bytes, rng: random.Random) -> bytes:
    """With a right checksum, as a faulty writer would leave it."""
    content_at = data.index(b"\0", 10) + (1 if envelope.version_of(data) == 1 else 3)
    body = data[10:content_at] + spoil_msgpack(data[content_at:], rng)
    return data[:6] + struct.pack("<I", zlib.crc32(body)) + body


def _count(calls: Calls) -> None:
    """Kernels trust their input."""
    assert np.all((calls.rows["duration_ms"] >= 0) & (calls.rows["duration_ms"] <= LONGEST_CALL_MS))
    assert np.all(calls.rows["start_ms"] >= 0)
    assert all(calls.subscribers())
    windows = Windows(Shape(), 0)
    windows.add(calls)
    assert windows.cells(windows.active(0)[0]).min(initial=0) >= 0


def _read_calls(path: Path, dialect: Dialect, data: bytes) -> None:
    path.write_bytes(data)
    with files.read_calls(path, dialect, lambda reject: None) as file:
        for calls in file.batches():
            _count(calls)


def _read_switch(path: Path, dialect: Dialect, data: bytes) -> None:
    """As a live feed, which must never raise, and as a file."""
    stream = CallStream(dialect)
    try:
        stream.add(data.split(b"\n"), NOW_MS)
        CallStream(dialect, saved=stream.save()).release(NOW_MS, everything=True)
    except Exception as error:
        raise AssertionError("a feed raised") from error
    _read_calls(path, dialect, data)


def _read_labels(path: Path, data: bytes) -> None:
    path.write_bytes(data)
    assert all(label.subscriber for label in files.read_labels(path, PLAIN, lambda reject: None))


def _decode_messages(decoder: CallDecoder, data: bytes) -> None:
    messages = data.split(b"\n")
    try:
        decoded = decoder.decode(messages, np.full(len(messages), NOW_MS))
        for message in messages:
            decode_label(message, PLAIN)
    except Exception as error:
        raise AssertionError("a decoder raised") from error
    assert len(decoded.calls) + len(decoded.rejects) == len(messages)
    _count(decoded.calls)


def _price(tariff: Tariff) -> None:
    peers = ["+442079460000", "+447700900000", "+252612345678", "+12025550100", "+5352000000"]
    calls = Calls.of(Texts.of(["201"] * len(peers)), NOW_MS, 61_000, Texts.of(peers))
    costs = tariff.costs(calls)
    assert np.all(np.isfinite(costs) & (costs >= 0))
    for peer in calls.rows["peer"].tolist():
        tariff.name_of(peer)


def _read_deck(path: Path, data: bytes) -> None:
    path.write_bytes(data)
    tariff = read_deck(path, "GB")
    try:
        _price(unpack_deck(pack_deck(tariff), "GB"))
    except envelope.Damaged as error:
        raise AssertionError("a deck was read that cannot be stored") from error


def _unpack_deck(data: bytes) -> None:
    _price(unpack_deck(data, "GB"))


def _unpack(data: bytes) -> None:
    kind = data[10:].partition(b"\0")[0].decode()
    envelope.unpack(kind, data, KINDS[kind])


def _unpack_model(data: bytes) -> None:
    no_calls = Windows(Shape(), 0).store.calls[:0]
    assert 0 <= explain(envelope.unpack_model(data), np.arange(ALL_CELLS, dtype=np.int32), no_calls)["score"] <= 1
