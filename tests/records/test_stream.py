import json
from collections import Counter
from itertools import groupby

import msgspec
import pytest

from dialwatch.errors import UserError
from dialwatch.records import stream
from dialwatch.records.dialect import Dialect
from dialwatch.records.files import read_messages
from dialwatch.records.stream import CallStream
from tests.records.pbx import NOON, TRUNKS, Pbx, row

ASTERISK = Dialect(format="asterisk", timezone="UTC", trunks=TRUNKS, region="GB")
NOW = (NOON + 3600) * 1000


def test_a_feed_with_restarts_gives_the_calls_of_its_file(tmp_path):
    pbx = Pbx(4)
    for at in range(0, 600, 20):
        pbx.anything(at)
    feed = CallStream(ASTERISK)
    calls = []
    for i, (second, entries) in enumerate(groupby(sorted(pbx.log, key=lambda e: e[0]), key=lambda e: e[0])):
        now_ms = (NOON + second) * 1000
        assert feed.add([text.encode() for _, text in entries], now_ms) == []
        calls += feed.release(now_ms)
        if i % 5 == 0:
            feed = CallStream(ASTERISK, saved=feed.save())
    calls += feed.release(now_ms + stream.QUIET_MS)
    (path := tmp_path / "Master.csv").write_text("\n".join(pbx.rows()))
    assert (Counter(calls), len(feed)) == (Counter(read_messages(path, ASTERISK, pytest.fail)), 0)
    assert len(calls) == len(pbx.calls)


def test_legs_that_wait_are_bounded_in_number_and_time(monkeypatch):
    monkeypatch.setattr(stream, "MOST_LEGS", 10)
    feed = CallStream(ASTERISK)
    feed.add(
        [row("201", "202", "Local/202@x-01;2", "SIP/202-02", i, None, 40, linkedid=f"1.{i}") for i in range(30)], NOW
    )
    oldest = [json.loads(call)["start"][-3:] for _, call in feed.release(NOW + stream.QUIET_MS)]
    assert (oldest, len(feed)) == ([f"{i:02}Z" for i in range(20)], 10)
    assert len(feed.release(NOW + stream.LONGEST_WAIT_MS)) == 10


def test_a_header_survives_a_restart_and_may_change_with_the_file():
    feed = CallStream(Dialect())
    rejects = feed.add(["Calls", "subscriber,start,duration,peer", "a,1,2,202", "b,soon,2,"], NOW)
    assert [reject[:2] for reject in rejects] == [(3, "unreadable_field")]
    assert feed.release(NOW) == [(b"a", b'{"subscriber":"a","start":"1970-01-01T00:00:01Z","duration":2,"peer":"202"}')]
    feed = CallStream(Dialect(), saved=feed.save())
    feed.add(["c,1,2,"], NOW)
    feed.start_file()
    feed.add(["duration,start,subscriber", "2,1,d"], NOW)
    assert [key for key, _ in feed.release(NOW)] == [b"c", b"d"]


def test_what_is_no_call_is_rejected_and_the_feed_goes_on():
    feed = CallStream(ASTERISK)
    assert [reject.reason for reject in feed.add([b"\xff\x00", None, b"hello"], NOW)] == ["wrong_format"] * 2
    feed.add([row("201", "202", f"PJSIP/{name}-01", "", 0, 1, 9, linkedid=name) for name in ("a", "b" * 200)], NOW)
    assert [key for key, _ in feed.release(NOW, everything=True)] == [b"a"]
    assert [reject.reason for _, reject in feed.unplaced] == ["subscriber_too_long"]


def test_state_from_a_newer_release_is_not_called_damaged():
    with pytest.raises(UserError, match="newer release"):
        CallStream(ASTERISK, saved=msgspec.msgpack.encode({"version": 2, "held": "otherwise"}))
    with pytest.raises(UserError, match="damaged"):
        CallStream(ASTERISK, saved=b"\xc1")
