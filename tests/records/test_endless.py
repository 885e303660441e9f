"""Input that never ends, or that is far larger than its file, is refused after a bounded part of it."""

import gzip
import os
import threading
from contextlib import suppress
from types import SimpleNamespace

import openpyxl
import pytest

from dialwatch.errors import UserError
from dialwatch.records import containers, dialect, tables
from dialwatch.records.decks import deck, read_deck
from dialwatch.records.dialect import Dialect
from dialwatch.records.files import read_calls, read_labels, reader

CALLS = b"subscriber,start,duration\n201,1706702400,60\n"
LABELS = b"subscriber,label\n201,fraud\n"
JSON = b'{"subscriber":"201","start":1706702400,"duration":60}\n'
ENOUGH_BYTES = 3 << 20
READERS = {
    "calls": lambda path: read_calls(path, Dialect(), lambda reject: None),
    "asterisk": lambda path: read_calls(path, Dialect(format="asterisk", timezone="UTC"), lambda reject: None),
    "labels": lambda path: read_labels(path, Dialect(), lambda reject: None),
    "deck": lambda path: read_deck(path, "GB"),
}


@pytest.fixture(autouse=True)
def low_limits(monkeypatch):
    for module, name, value in [
        (containers, "BLOCK_CHARS", 2000),
        (containers, "MOST_IDLE_CHARS", 1 << 20),
        (reader, "MOST_USELESS_ROWS", 2000),
        (reader, "MOST_USELESS_CHARS", 1 << 20),
        (deck, "MOST_PREFIXES", 2000),
        (containers, "FREE_BYTES", 1 << 18),
    ]:
        monkeypatch.setattr(module, name, value)


@pytest.mark.parametrize(
    ("reader", "start", "endless", "message"),
    [
        ("calls", b"", b"\n", "blank lines"),
        ("calls", CALLS, b"\r\n", "blank lines"),
        ("calls", CALLS, b",,\n", "blank lines"),
        ("calls", CALLS, b"y\n", "rows up to line"),
        ("calls", CALLS, CALLS[:26], "rows up to line"),
        ("calls", CALLS, b" " * 5000 + b"\n", "rows up to line"),
        ("calls", JSON, b"{}\n", "rows up to line .* subscriber is missing"),
        ("calls", JSON, b"\0", "a line is over"),
        ("calls", gzip.compress(CALLS, mtime=0), b"\0", "gzip data is damaged"),
        ("asterisk", b"", b"y\n", ""),
        ("labels", LABELS, b"y\n", "rows up to line"),
        ("deck", b"prefix,rate\n44,0.01\n", b"\n", "blank lines"),
        ("deck", b"prefix,rate\n", b"44,0.01\n", "rows and prefixes"),
        ("deck", b"", b"y", "a line is over"),
        ("deck", b"", b"\0", "not UTF-8"),
    ],
    ids=lambda value: repr(value)[:16],
)
def test_an_endless_pipe(tmp_path, reader, start, endless, message):
    os.mkfifo(pipe := tmp_path / "pipe")
    written = []

    def write():
        with suppress(BrokenPipeError), pipe.open("wb", buffering=0) as file:
            file.write(start)
            while sum(written) < ENOUGH_BYTES:
                written.append(file.write(endless * (1 + 10_000 // len(endless))))

    threading.Thread(target=write, daemon=True).start()
    with pytest.raises(UserError, match=message or None):
        READERS[reader](pipe)
    assert sum(written) < ENOUGH_BYTES


def test_the_search_for_a_header_reads_a_bounded_part_of_a_vast_line(monkeypatch):
    folded = []
    monkeypatch.setattr(dialect, "unicodedata", SimpleNamespace(normalize=lambda _, name: folded.append(name) or name))
    header = tables.find_header(["1 " * 50_000, "x," * 50_000, "subscriber,start"], ["start"])
    assert header.row == 2
    assert sum(map(len, folded)) < 2000


def test_blank_rows_within_the_limit_cost_no_call_and_no_line_number(calls_in):
    calls = calls_in([*CALLS.decode().split(), *[",,"] * 50_000, "202,1706702400,60", "203,x,60"])
    assert [call.subscriber for call in calls] == ["201", "202"]
    assert [reject.line for reject in calls.rejects] == [50_004]


@pytest.mark.parametrize(("reader", "start", "repeated"), [("calls", b"[", b"{},"), ("deck", b"", b"4" * 999 + b"\n")])
def test_a_gzip_bomb(tmp_path, reader, start, repeated):
    (path := tmp_path / "bomb").write_bytes(gzip.compress(start + repeated * (ENOUGH_BYTES // len(repeated))))
    with pytest.raises(UserError, match="expands over 200 times"):
        READERS[reader](path)


@pytest.mark.parametrize(("reader", "first"), [("calls", "A1"), ("deck", "AZ1048575")])
def test_a_workbook_with_a_cell_in_its_far_corner(tmp_path, reader, first):
    workbook = openpyxl.Workbook()
    workbook.active[first] = "subscriber"
    workbook.active["AZ1048576"] = 1
    workbook.save(path := tmp_path / "corner.xlsx")
    with pytest.raises(UserError, match="far larger than its file"):
        READERS[reader](path)
