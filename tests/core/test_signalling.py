"""A call's caller id, source address and SIP code, from a batch to a snapshot."""

import numpy as np
import pytest

from dialwatch.storage.calls import pack_calls, unpack_calls
from dialwatch.storage.envelope import pack, unpack
from dialwatch_core.calls import CALL, MINUTE, Calls, Texts, rows_from, stored_columns
from dialwatch_core.learning.examples import History
from dialwatch_core.windows import packing
from dialwatch_core.windows.shape import Shape
from dialwatch_core.windows.windows import Windows

T0 = 1_767_571_200_000
FIELDS = ["caller", "source", "sip_code"]


def calls_with(count, **columns):
    return Calls.of(Texts.of(["201"] * count), T0 + MINUTE * np.arange(count), 1000, **columns)


def test_a_caller_id_is_the_same_however_it_is_punctuated():
    ids = ["+442079460123", "0044 20 7946-0123", "+442079460124", "anonymous", ""]
    first, again, other, withheld, absent = calls_with(5, caller_id=Texts.of(ids)).rows["caller"]
    assert first == again
    assert len({first, other, withheld, absent}) == 4
    assert absent == 0


def test_a_source_is_its_host():
    hosts = [
        ["192.0.2.1", " 192.0.2.1:5060 ", "udp:192.0.2.1:5061", "<sip:a.b@192.0.2.1;lr>", "IPV4/UDP/192.0.2.1/5060"],
        ["192.0.2.2", "::ffff:192.0.2.2", "[::ffff:192.0.2.2]:5060"],
        ["2001:db8::1", "[2001:DB8::1]:5060", "sip:201@[2001:db8::1]"],
        ["2001:db8::2"],
        ["pbx", "pbx:5060"],
        ["", " "],
    ]
    sources = [set(calls_with(len(texts), source_ip=Texts.of(texts)).rows["source"].tolist()) for texts in hosts]
    assert [len(one) for one in sources] == [1] * len(hosts)
    assert len(set.union(*sources)) == len(hosts)
    assert sources[-1] == {0}


def test_a_number_that_is_no_sip_code_is_absent():
    codes = calls_with(6, sip_code=[100, 699, 16, 700, -1, 65536 + 404]).rows["sip_code"]
    assert codes.tolist() == [100, 699, 0, 0, 0, 0]


@pytest.mark.parametrize("most_open", [0, 10])
def test_they_are_kept_and_tell_no_calls_apart(monkeypatch, most_open):
    monkeypatch.setattr(packing, "MOST_OPEN", most_open)
    calls = calls_with(
        4,
        caller_id=Texts.of(["", "+15550100", "+15550100", "+15550101"]),
        source_ip=Texts.of(["192.0.2.1", "192.0.2.1", "192.0.2.1", ""]),
        sip_code=[0, 486, 486, 200],
    )
    windows = Windows(Shape(), 0)
    windows.add(calls)
    windows.add(calls_with(4))
    for _ in range(2):
        windows.pack_idle()
    exported = unpack_calls(pack_calls(windows.export(0, 100)[0])).rows
    history = History.of(windows, 0, T0 + 10 * MINUTE)
    in_example = unpack("example", pack("example", history), History).calls().rows
    assert exported[FIELDS].tolist() == in_example[FIELDS].tolist() == calls.rows[FIELDS].tolist()


def test_columns_without_values_are_not_stored():
    rows = np.zeros(3, CALL)
    columns = stored_columns(rows)
    assert not columns.keys() & set(FIELDS)
    assert rows_from(columns).tolist() == rows.tolist()
