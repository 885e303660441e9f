"""Which rows with no id are one call."""

import json
import random

import numpy as np
import pytest

from dialwatch.records import containers
from dialwatch.records.dialect import Dialect
from dialwatch.records.files import read_calls, read_messages
from dialwatch.records.identity import without_repeats
from dialwatch.records.messages import CallDecoder
from dialwatch.records.stream import CallStream
from dialwatch_core.calls import MADE_UP_IDENTS, Calls, Texts

DIALECT = Dialect(timezone="UTC")
HEADER = "subscriber,start,duration,peer"
IDENTITY = ["start_ms", "duration_ms", "peer", "direction", "ident"]


def decoded(messages):
    return CallDecoder(DIALECT).decode([value for _, value in messages], np.zeros(len(messages), int)).calls


@pytest.fixture
def counted(tmp_path):
    """How many calls the engine counts in these files, whether it reads them or they are sent to it."""

    def counted(*files):
        paths = [tmp_path / str(i) for i in range(len(files))]
        for path, lines in zip(paths, files, strict=True):
            path.write_text("\n".join(lines))
        with read_calls(paths, DIALECT, pytest.fail) as file:
            found = {row for calls in file.batches() for row in calls.rows[IDENTITY].tolist()}
        assert set(decoded(list(read_messages(paths, DIALECT, pytest.fail))).rows[IDENTITY].tolist()) == found
        assert all(row[-1] < MADE_UP_IDENTS for row in found)  # so the end of a call in progress is still found
        return len(found)

    return counted


def test_rows_that_differ_in_any_column_are_different_calls(counted):
    rows = [f"a,2024-01-31 12:00:07,1,202,{ends}" for ends in ("x,y", "y,x", "xy,", "x,y", '"x,y",')]
    assert counted([f"{HEADER},in,out", *rows]) == 4
    records = [{"subscriber": "a", "start": 1706702407, "duration": 1, "via": {"trunk": name}} for name in "xyx"]
    assert counted(list(map(json.dumps, records))) == 2


def test_a_file_that_was_saved_again_counts_once(counted):
    first = [f"{HEADER},in,out", "a,2024-01-31 12:00:07,1,202,x,y"]
    assert (
        counted(first, ["Calls", "Out;In;Peer;Duration;Start;Subscriber;", '"y"; x;202;1,0;31.01.2024 12:00:07;a;'])
        == 1
    )


@pytest.mark.parametrize("seconds", ["", ":00"])
def test_identical_rows_are_different_calls_where_times_are_to_the_minute(counted, monkeypatch, seconds):
    monkeypatch.setattr(containers, "BLOCK_CHARS", 900)
    rng = random.Random(0)
    rows = [f"a,2024-01-31 12:{rng.randrange(30):02}{seconds},2,202" for _ in range(400)]
    assert counted([HEADER, *rows]) == 400
    assert counted([HEADER, *rows], [HEADER, *reversed(rows)], [HEADER, *rows[100:300]]) == 400


def test_a_row_that_is_repeated_to_the_second_counts_once(counted):
    assert counted([HEADER, *["a,2024-01-31 12:00:00,2,202", "a,2024-01-31 12:05:00,2,202"] * 2]) == 2


def test_a_followed_file_numbers_its_twins_across_a_restart(tmp_path):
    lines = [HEADER, *["a,2024-01-31 12:00,2,202"] * 5]
    now_ms = 1706709999_000
    feed = CallStream(DIALECT)
    feed.add(lines[:3], now_ms, range(1, 4))
    sent = feed.release(now_ms)
    feed = CallStream(DIALECT, saved=feed.save())
    feed.add(lines[3:], now_ms, range(4, 7))
    sent += feed.release(now_ms)
    (path := tmp_path / "calls").write_text("\n".join(lines))
    assert len(set(sent)) == 5 and sent == list(read_messages(path, DIALECT, pytest.fail))


def test_messages_that_differ_only_in_their_caller_are_different_calls():
    call = {"subscriber": "trunk", "start": 1706702400, "duration": 1}
    messages = [(None, json.dumps(call | {"caller_id": caller})) for caller in ("201", "202", "201")]
    assert len(set(decoded(messages).rows[IDENTITY].tolist())) == 2


def test_calls_with_the_same_other_cells_do_not_share_an_id(tmp_path):
    """A live replay knows a call in progress by it."""
    rows = (f"a,{1706702400 + i % 3},{60 + i // 3 % 3},20{i // 9},firm" for i in range(27))
    (path := tmp_path / "calls").write_text("\n".join([f"{HEADER},account", *rows]))
    assert len(set(decoded(list(read_messages(path, DIALECT, pytest.fail))).rows["ident"])) == 27


@pytest.mark.parametrize("size", [1, 2, 3, 7])
def test_repeats_are_left_out_across_batches(size):
    calls = Calls.of(Texts.of(list("ababcab")), [1, 1, 1, 1, 1, 2, 2], 5)
    kept = without_repeats(calls[first : first + size] for first in range(0, len(calls), size))
    assert [name for batch in kept for name in batch.subscribers()] == list("abcab")
