"""Legs become calls, and each call goes to the line that pays."""

import json
import random
from collections import Counter
from functools import partial

import pytest

from dialwatch.errors import UserError
from dialwatch.records import containers, notes
from dialwatch.records.switches import store
from tests.records.pbx import DID, NOON, TRUNKS, Pbx, row

CALLER = "07700900123"
ABROAD = "0012025550100"
E164 = "+12025550100"
IN_TRUNK = "PJSIP/carrierA-01"
OUT_TRUNK = "PJSIP/gw-1-02"


@pytest.fixture
def asterisk(calls_in):
    return partial(calls_in, format="asterisk", trunks=TRUNKS)


def busy_pbx(seed, width=21):
    pbx = Pbx(seed, width=width)
    for at in range(0, 9000, 30):
        pbx.anything(at)
    return pbx


@pytest.mark.parametrize("width", [21, 18])
def test_the_calls_that_a_switch_made_come_back_from_its_rows(asterisk, width):
    pbx = busy_pbx(width, width)
    calls = asterisk(pbx.rows())
    assert (Counter(calls), calls.rejects) == (Counter(pbx.calls), [])
    assert calls.report.counts == {notes.MERGED: len(pbx.log) - len(pbx.calls)}


def test_legs_meet_across_files_and_on_disk_in_any_order(asterisk, tmp_path, monkeypatch):
    monkeypatch.setattr(containers, "BLOCK_CHARS", 8_000)
    monkeypatch.setattr(store, "HELD_BYTES", 60_000)
    pbx = busy_pbx(1)
    rows = pbx.rows()
    random.Random(0).shuffle(rows)
    (tmp_path / "cdr").mkdir()
    for i in range(3):
        (tmp_path / "cdr" / f"Master.csv.{i}").write_text("\n".join(rows[i::3]))
    calls = asterisk(paths=tmp_path / "cdr")
    # Which phone rang first is known only from the order of the rows.
    answered = {call for call in pbx.calls if call[2] or call[4] == "out"}
    assert len(calls) == len(pbx.calls) and answered <= set(calls)


def test_no_billed_second_is_lost_whatever_the_legs(asterisk):
    """Each call's legs are random. Every second that one of them billed must be in a call."""
    rng = random.Random(5)
    rows = []
    billed = set()
    to_trunks = 0
    for call in range(300):
        for leg in range(rng.randint(1, 5)):
            dial = 1000 * call + rng.randrange(60)
            answer = dial + rng.randrange(5)
            end = answer + rng.randrange(1, 80)
            origin = rng.choice(["PJSIP/201-01", IN_TRUNK, "Local/202@x-01;2"])
            target = rng.choice([f"PJSIP/203-0{leg}", f"PJSIP/gw-1-0{leg}", f"Local/202@x-0{leg};1", ""])
            rows.append(row("201", "202", origin, target, dial, answer, end, linkedid=f"1.{call}"))
            billed |= set(range(answer, end))
            to_trunks += (end - answer) * ("gw" in target)
    calls = asterisk(rows)
    covered = {second for call in calls for second in range(int(call.start), int(call.start + call.duration))}
    assert billed <= covered
    assert sum(call.duration for call in calls if call.direction == "out") >= to_trunks


SCENES = {
    "a transfer is talk on both lines": (
        [
            row(CALLER, "201", IN_TRUNK, "PJSIP/201-02", 0, 5, 65),
            row(CALLER, "202", IN_TRUNK, "PJSIP/202-03", 65, 70, 170),
        ],
        [("201", 5, 60, CALLER, "in"), ("202", 70, 100, CALLER, "in")],
    ),
    "parallel calls from one channel are all billed": (
        [row("201", ABROAD, "PJSIP/201-01", f"PJSIP/gw-1-0{i}", 0, 5, 65, uniqueid=f"1.{i}") for i in range(3)],
        [("201", 5, 60, E164, "out")] * 3,
    ),
    "a relay that was removed after the answer": (
        [
            row(CALLER, "600", IN_TRUNK, "Local/201@x-02;1", 0, 5, 6),
            row(CALLER, "201", "Local/201@x-02;2", "PJSIP/201-03", 0, 5, 6),
            row(CALLER, "600", IN_TRUNK, "PJSIP/201-03", 6, 6, 105),
        ],
        [("201", 5, 100, CALLER, "in")],
    ),
    "voicemail belongs to the line that rang": (
        [row(CALLER, DID, IN_TRUNK, "PJSIP/201-02", 0, None, 20), row(CALLER, "vm", IN_TRUNK, "", 20, 20, 50)],
        [("201", 20, 30, CALLER, "in")],
    ),
    "time in a menu is not priced as the call abroad": (
        [
            row(CALLER, "201", IN_TRUNK, "", 0, 0, 60),
            row(CALLER, ABROAD, IN_TRUNK, OUT_TRUNK, 60, 61, 100, account="a"),
        ],
        [("201", 0, 61, CALLER, "in"), ("a", 61, 39, E164, "out")],
    ),
    "a forward in one row": (
        [row(CALLER, "201", IN_TRUNK, OUT_TRUNK, 0, 5, 65, lastdata=f"PJSIP/{ABROAD}@gw-1,30", account="a")],
        [("201", 5, 60, E164, "out")],
    ),
    "a forward behind a ring group": (
        [
            row(CALLER, "600", IN_TRUNK, "Local/201@x-02;1", 0, 5, 65),
            row(CALLER, "201", "Local/201@x-02;2", f"Local/{ABROAD}@x-03;1", 0, 5, 65),
            row(CALLER, ABROAD, f"Local/{ABROAD}@x-03;2", OUT_TRUNK, 0, 5, 65),
        ],
        [("201", 5, 60, E164, "out")],
    ),
    "an inside caller does not pay for a colleague's forward": (
        [
            row("202", "201", "PJSIP/202-01", f"Local/{ABROAD}@x-03;1", 0, 5, 65),
            row("202", ABROAD, f"Local/{ABROAD}@x-03;2", OUT_TRUNK, 0, 5, 65),
        ],
        [("201", 5, 60, E164, "out")],
    ),
    "a prefix that a relay adds is no forward": (
        [
            row("", "9" + CALLER, "PJSIP/202-01", "Local/+447700900123@x-03;1", 0, 5, 65),
            row("", "+447700900123", "Local/+447700900123@x-03;2", OUT_TRUNK, 0, 5, 65),
        ],
        [("202", 5, 60, "+447700900123", "out")],
    ),
    "transit is the account's": (
        [row(CALLER, ABROAD, IN_TRUNK, OUT_TRUNK, 0, 5, 65, lastdata=f"SIP/gw-1/{E164}", account="acme")],
        [("acme", 5, 60, E164, "out")],
    ),
    "or else the trunk's": ([row(CALLER, ABROAD, IN_TRUNK, OUT_TRUNK, 0, 5, 65)], [("carrierA", 5, 60, E164, "out")]),
    "an internal call is the caller's": (
        [row(DID, "202", "SIP/desk-7-0000000a", "PJSIP/202-02", 0, 5, 65)],
        [("desk-7", 5, 60, "202", "out")],
    ),
    "ids that a spreadsheet rounded join nothing": (
        [row("201", ABROAD, f"PJSIP/201-0{i}", OUT_TRUNK, i, None, 9, "1.71E+09", "1.71E+09") for i in range(2)],
        [("201", i, 0, E164, "out") for i in range(2)],
    ),
    "ids that it rounded to the second join nothing either": (
        [row("201", ABROAD, f"PJSIP/201-0{i}", OUT_TRUNK, 0, None, 9, NOON, NOON) for i in range(2)],
        [("201", 0, 0, E164, "out")] * 2,
    ),
    "nor does a userfield in the place of the id": (
        [row("201", ABROAD, f"PJSIP/20{i}-01", OUT_TRUNK, i, None, 9, "sales", width=17) for i in range(2)],
        [(f"20{i}", i, 0, E164, "out") for i in range(2)],
    ),
    "a transfer abroad is paid by the line that had the call": (
        [row(CALLER, DID, IN_TRUNK, "PJSIP/201-03", 0, 5, 15), row(CALLER, ABROAD, IN_TRUNK, OUT_TRUNK, 15, 20, 80)],
        [("201", 5, 10, CALLER, "in"), ("201", 20, 60, E164, "out")],
    ),
    "also if that line had dialled it": (
        [row("201", CALLER, "PJSIP/201-03", IN_TRUNK, 0, 5, 15), row(CALLER, ABROAD, IN_TRUNK, OUT_TRUNK, 15, 20, 80)],
        [("201", 5, 10, CALLER, "out"), ("201", 20, 60, E164, "out")],
    ),
    "a phone's own forward is the phone's, and not the public number's": (
        [
            row(CALLER, DID, IN_TRUNK, "PJSIP/201-03", 0, None, 0),
            row(CALLER, DID, IN_TRUNK, f"Local/{ABROAD}@x-04;1", 0, 5, 65),
            row(CALLER, ABROAD, f"Local/{ABROAD}@x-04;2", OUT_TRUNK, 0, 5, 65),
        ],
        [("201", 5, 60, E164, "out")],
    ),
    "a phone that rang beside an outside member of its group did not forward": (
        [
            row(CALLER, DID, IN_TRUNK, "PJSIP/201-03", 0, None, 5),
            row(CALLER, DID, IN_TRUNK, f"Local/{ABROAD}@x-04;1", 0, 5, 65),
            row(CALLER, ABROAD, f"Local/{ABROAD}@x-04;2", OUT_TRUNK, 0, 5, 65),
        ],
        [(DID, 5, 60, E164, "out")],
    ),
    "a forward whose second half was not logged": (
        [row(CALLER, "201", IN_TRUNK, f"Local/{ABROAD}@x-03;1", 0, 5, 65)],
        [("201", 5, 60, E164, "out")],
    ),
    "a forward to a SIP address": (
        [row(CALLER, "201", IN_TRUNK, OUT_TRUNK, 0, 5, 65, lastdata=f"PJSIP/gw-1/sip:{ABROAD}@example.com,30")],
        [("201", 5, 60, E164, "out")],
    ),
    "a call that the switch placed by itself is its trunk's": (
        [row("", ABROAD, f"Local/{ABROAD}@x-03;2", OUT_TRUNK, 0, 5, 65)],
        [("gw-1", 5, 60, E164, "out")],
    ),
    "channels that a transfer renamed": (
        [row(CALLER, "201", f"AsyncGoto/{IN_TRUNK}<ZOMBIE>", "SIP/201-02<MASQ>", 0, 5, 65)],
        [("201", 5, 60, CALLER, "in")],
    ),
    "a ring group without ids": (
        [row(CALLER, "600", IN_TRUNK, f"SIP/20{i}-0{i}", 0, at, 65, width=16) for i, at in enumerate([None, 5, None])],
        [("201", 5, 60, CALLER, "in")],
    ),
}


@pytest.mark.parametrize("scene", SCENES)
def test_asterisk(asterisk, scene):
    rows, expected = SCENES[scene]
    assert [call[:5] for call in asterisk(rows)] == expected


def test_what_reached_no_line_is_counted(asterisk):
    probe = row("1000", ABROAD, IN_TRUNK, "", 0, None, 1, linkedid="1.2")
    calls = asterisk([probe, *SCENES["transit is the account's"][0]])
    assert (len(calls), calls.report.counts) == (1, {notes.NO_LINE: 1})


def test_a_probe_that_the_switch_answered_is_no_line(asterisk):
    rows = [row("100", number, IN_TRUNK, "", 0, 0, 9, linkedid=f"1.{number}") for number in (DID, ABROAD, "9" + ABROAD)]
    calls = asterisk(rows, region="GB")
    assert ([call.subscriber for call in calls], calls.report.counts) == (["+442079460000"], {notes.NO_LINE: 2})
    with pytest.raises(UserError, match="no calls; skipped 2 incoming calls that reached no line"):
        asterisk(rows[1:], region="GB")


def test_a_trunk_named_with_its_serial_number(asterisk):
    [call] = asterisk([row(CALLER, "201", IN_TRUNK, "PJSIP/201-02", 0, 5, 65)], trunks=("PJSIP/carrierA-*",))
    assert (call.subscriber, call.direction) == ("201", "in")


def test_trunks_need_both_channels(asterisk):
    with pytest.raises(UserError, match="trunks need the column 'dstchannel'"):
        asterisk(["calldate,src,dst,channel,billsec,disposition", f"{NOON},{CALLER},{ABROAD},{IN_TRUNK},60,ANSWERED"])


def test_quotes_as_mysql_escapes_them(asterisk):
    text = row("201", ABROAD, "PJSIP/201-01", OUT_TRUNK, 0, 5, 65).replace('""A, B""', r"\"A, B\"")
    assert [call[:3] for call in asterisk([text])] == [("201", 5, 60)]


def test_without_trunks_legs_merge_and_a_withheld_id_falls_back_on_the_extension(asterisk):
    pbx = Pbx(0)
    pbx.ring(0, ["2001", "2002"], CALLER, 30)
    pbx.dial(100, "2001", ABROAD, 20, "anonymous", failed_routes=2)
    pbx.dial(200, "2002", ABROAD, 20, "")
    expected = [(CALLER, 8, 30, "600", None), ("2001", 109, 20, E164, None), ("2002", 205, 20, E164, None)]
    assert [call[:5] for call in asterisk(pbx.rows(), trunks=())] == expected


def test_trunks_are_suggested(asterisk):
    rows = [text.replace("carrierA", "voipco") for text in busy_pbx(2).rows()]
    advice = asterisk(rows, trunks=()).report.advice
    assert advice.likely_trunks() == ["gw-0", "gw-1", "voipco"]
    assert advice.share_of_outside_callers() > 0.5
    assert asterisk(rows).report.advice.likely_trunks() == ["voipco"]


def test_fields_that_disagree(asterisk):
    answered = row("201", ABROAD, "PJSIP/201-01", OUT_TRUNK, 0, 5, 65)
    no_answer_time = answered.replace('"2024-01-31 12:00:05"', '""')
    not_answered = answered.replace("ANSWERED", "BUSY").replace("1.1", "1.2")
    calls = asterisk([no_answer_time, not_answered])
    assert [call[1:3] for call in calls] == [(0, 0), (5, 60)]
    assert calls.report.counts == {notes.BILLED_ATTEMPT: 1}


def test_a_table_mapped_by_hand_still_has_attempts(calls_in):
    lines = ["calldate,src,dst,billsec,disposition", "2024-01-31 12:00:00,201,202,70,NO ANSWER"]
    calls = calls_in(lines, fields={"subscriber": "src", "start": "calldate", "duration": "billsec"})
    assert calls == [("201", 0, 0, "202", None, "")]


def test_the_epoch_in_an_id_settles_the_repeated_hour(asterisk):
    local = 1729991400 - NOON  # 01:10 on the night that London's clocks went back
    passes = [local - 3600, local]
    rows = [row("201", "202", "PJSIP/201-01", "", local, local, local + 60, *[f"{NOON + at}.1"] * 2) for at in passes]
    calls = asterisk(rows, timezone="Asia/Tokyo", log_timezone="Europe/London")
    assert ([call.start for call in calls], calls.report.counts) == (passes, {})
    without_id = [row("201", "202", "PJSIP/201-01", "", local, local, local + 60, width=16)]
    assert asterisk(without_id, timezone="Europe/London").report.counts == {notes.REPEATED_HOUR: 1}


def test_the_epoch_in_an_id_shows_a_wrong_zone(asterisk):
    assert notes.OTHER_ZONE in asterisk(busy_pbx(3).rows(), timezone="Europe/Paris").report.counts


def freeswitch(caller, dialled, context, uuid, b_leg=""):
    times = "2024-01-31 12:00:00,2024-01-31 12:00:05,2024-01-31 12:01:05"
    return f"x,{caller},{dialled},{context},{times},65,60,NORMAL_CLEARING,{uuid},{b_leg},acme,PCMA,PCMA"


@pytest.mark.parametrize(
    ("caller", "dialled", "context", "sent", "expected"),
    [
        ("1001", "9" + CALLER, "default", "447700900123", ("1001", "9" + CALLER, "out")),
        (CALLER, DID, "public", "1001", ("1001", CALLER, "in")),
        (CALLER, DID, "public", ABROAD, (DID, E164, "out")),
    ],
)
def test_freeswitch(calls_in, caller, dialled, context, sent, expected):
    rows = [freeswitch(caller, sent, context, "b"), freeswitch(caller, dialled, context, "a", "b")]
    subscriber, peer, direction = expected
    assert calls_in(rows, format="freeswitch", trunks=("public",)) == [(subscriber, 5, 60, peer, direction, "acme")]
    assert [call[:3] for call in calls_in(rows, format="freeswitch")] == [(caller, 5, 60)]


@pytest.mark.parametrize("dialled", [ABROAD, "9" + ABROAD, "12025550100"])
def test_a_freeswitch_call_from_outside_to_a_number_abroad_went_out(calls_in, dialled):
    answered = freeswitch(CALLER, dialled, "public", "a")
    probe = freeswitch(CALLER, dialled, "public", "b").replace("2024-01-31 12:00:05", "").replace("acme", "")
    calls = calls_in([answered, probe], format="freeswitch", trunks=("public",), region="GB")
    assert calls == [("acme", 5, 60, E164, "out", "acme")]
    assert calls.report.counts[notes.NO_LINE] == 1


def test_a_freeswitch_forward_whose_legs_name_each_other(calls_in):
    rows = [freeswitch(CALLER, ABROAD, "public", "b", "a"), freeswitch(CALLER, DID, "public", "a", "b")]
    assert calls_in(rows, format="freeswitch", trunks=("public",)) == [(DID, 5, 60, E164, "out", "acme")]


def test_a_freeswitch_phone_that_lost_the_race_adds_no_attempt(calls_in):
    lost = freeswitch(CALLER, "1002", "default", "c").replace("NORMAL_CLEARING", "LOSE_RACE")
    calls = calls_in([lost, freeswitch(CALLER, "1001", "public", "a", "b")], format="freeswitch", trunks=("public",))
    assert ([call.subscriber for call in calls], calls.report.counts) == (["1001"], {notes.B_LEG: 1})


@pytest.mark.parametrize("links", [["ab", "bc", "cd", "d"], ["ab", "ba"]])
def test_freeswitch_legs_in_a_chain_or_naming_each_other(calls_in, links):
    rows = [freeswitch("1001", CALLER, "default", *ids) for ids in links]
    assert [call[:3] for call in calls_in(rows, format="freeswitch")] == [("1001", 5, 60)]


@pytest.mark.parametrize(
    ("dialled", "variables", "expected"),
    [
        (ABROAD, {"channel_name": "sofia/internal/x@pbx", "sip_auth_username": "1001"}, ("1001", E164, "out")),
        (DID, {"sip_gateway": "carrierA", "bridge_channel": "sofia/internal/sip:1002@pbx"}, ("1002", CALLER, "in")),
        ("1002", {"sip_gateway": "carrierA", "last_arg": f"sofia/gateway/gw-2/{ABROAD}"}, ("1002", E164, "out")),
        (ABROAD, {"sip_gateway_name": "gw-2", "direction": "outbound"}, (CALLER, E164, "out")),
    ],
)
def test_freeswitch_json(calls_in, dialled, variables, expected):
    times = {"start_epoch": str(NOON), "answer_epoch": str(NOON + 5), "billsec": "60"}
    profile = {"caller_id_number": CALLER, "destination_number": dialled}
    record = json.dumps({"variables": times | variables, "callflow": [{"caller_profile": profile}]})
    [call] = calls_in([record], format="freeswitch-json", trunks=TRUNKS)
    assert (call.subscriber, call.peer, call.direction) == expected


def test_cucm(calls_in):
    header = "dateTimeOrigination,dateTimeConnect,duration,callingPartyNumber,finalCalledPartyNumber,"
    header += "origDeviceName,destDeviceName,lastRedirectDn,lastRedirectRedirectReason"
    ends = [f"201,{E164},SEP01,GW-1,{E164},0", f"{CALLER},202,GW-1,SEP02,201,2", f"{CALLER},{E164},GW-1,GW-1,203,15"]
    lines = [header, *(f"{NOON},{NOON},9,{end}" for end in ends)]
    expected = [("201", E164, "out"), ("202", CALLER, "in"), ("203", E164, "out")]
    assert [(c.subscriber, c.peer, c.direction) for c in calls_in(lines, format="cucm", trunks=TRUNKS)] == expected
    assert [call.subscriber for call in calls_in(lines, format="cucm")] == ["201", CALLER, "203"]

    no_caller_id = f",{E164},SEP04,GW-1,,0"
    failed_forward = f"{CALLER},{E164},GW-1,,205.0,15.0"
    lines = [header, *(f"{NOON},0,0,{end}" for end in (no_caller_id, failed_forward))]
    calls = calls_in(lines, format="cucm", trunks=TRUNKS)
    assert [(c.subscriber, c.peer, c.direction) for c in calls] == [("SEP04", E164, "out"), ("205", E164, "out")]


@pytest.mark.parametrize(
    "link",
    [{"forwarded_from": DID}, {"parent_call_sid": "CA1"}, {"parent_call_sid": "CA1", "forwarded_from": "+12025550199"}],
)
def test_twilio(calls_in, link):
    shared = {"from": CALLER, "status": "completed", "duration": "60", "account_sid": "AC1"}
    parent = {"sid": "CA1", "to": DID, "direction": "inbound", "start_time": "Wed, 31 Jan 2024 12:00:00 +0000"}
    child = {"sid": "CA2", "to": E164, "direction": "outbound-dial", "start_time": None, "date_created": NOON + 1}
    page = {"calls": [shared | child | link | {"price": "-0.25000"}, shared | parent], "page": 0}
    calls = calls_in([json.dumps(page)], format="twilio")
    assert calls == [(DID, 0, 60, CALLER, "in", "AC1"), (DID, 1, 60, E164, "out", "AC1")]
    assert calls.costs == [-1, 0.25]


@pytest.mark.parametrize(
    ("caller", "called", "sent_to", "line"),
    [
        (CALLER, DID, "client:ann", DID),
        ("client:ann", "", E164, "client:ann"),
        ("sip:ann@example.com", f"sip:{E164}@example.com", E164, "sip:ann@example.com"),
    ],
)
def test_twilios_own_phones(calls_in, caller, called, sent_to, line):
    lines = ["Sid,ParentCallSid,From,To,Direction,Status,StartTime,Duration"]
    lines.append(f"CA1,,{caller},{called},Incoming,Completed,{NOON},60")
    lines.append(f"CA2,CA1,{CALLER},{sent_to},Outgoing Dial,Completed,{NOON + 1},60")
    assert [(c.subscriber, c.direction) for c in calls_in(lines, format="twilio")] == [(line, "in"), (line, "out")]


def test_3cx(calls_in):
    ends = [f"Ext.201,{ABROAD},201,10001,,,,", f"{CALLER},Ext.800,10001,800,,Fwd,Ext.202,202"]
    ends.append(f"{CALLER},Ext.203,10001,203,,Fwd,{ABROAD},10002")
    lines = [f"Call 1,a,00:01:00,2024/01/31 12:00:00,2024/01/31 12:00:05,,TerminatedBySrc,{end}" for end in ends]
    calls = calls_in(lines, format="3cx", trunks=("1000?",))
    expected = [("201", E164, "out"), ("202", CALLER, "in"), ("203", E164, "out")]
    assert [(call.subscriber, call.peer, call.direction) for call in calls] == expected
