"""Each sample holds a call out that was answered at 12:00:10 UTC for 50 s, and mostly a missed call at 12:05:00."""

import json
import tomllib

import numpy as np
import pytest

from dialwatch.errors import UserError
from dialwatch.records import stream
from dialwatch.records.dialect import Dialect
from dialwatch.records.files import tail
from dialwatch.records.messages import CallDecoder
from dialwatch.records.sources import fitting_format
from dialwatch.records.stream import CallStream
from dialwatch.settings import settings_from
from dialwatch.settings.shared import Shared
from tests.records.conftest import NOON

FAR = "+442079460123"
CALLER = "+13125550177"
OUT = ("201", 10, 50, FAR, "out")
MISSED = ("201", 300, 0, CALLER, "in")
TALK = (*OUT[:4], None)
ATTEMPT = ("201", 300, 0, FAR, None)
DAY = "2024-01-31"


def objects(names, *rows):
    return [json.dumps(dict(zip(names.split(), row, strict=True))) for row in rows]


def acc(*rows, more=""):
    lines = [f"{method},{call},{code},{DAY} 12:{at},201,{FAR}{rest}" for method, call, code, at, rest in rows]
    return [f"method,callid,sip_code,time,src_user,dst_user{more}", *lines]


DIALOGS = acc(
    ("INVITE", "a", 407, "00:01", ""),
    ("INVITE", "a", 503, "00:03", ""),
    ("INVITE", "a", 200, "00:10", ""),
    ("ACK", "a", 200, "00:10", ""),
    ("INVITE", "a", 200, "00:40", ""),
    ("BYE", "a", 200, "01:00", ""),
    ("BYE", "a", 481, "01:01", ""),
    ("INVITE", "b", 486, "05:00", ""),
)
RADIUS = f"""Wed Jan 31 12:00:10 2024
\tAcct-Status-Type = Start
\tCalling-Station-Id = "201"

Wed Jan 31 12:01:00 2024
\tAcct-Status-Type = Stop
\tCalling-Station-Id = "201"
\tCalled-Station-Id = "{FAR}"
\tAcct-Session-Time = 50
\tTimestamp = {NOON + 60}

Wed Jan 31 12:05:09 2024
\tAcct-Status-Type = Stop
\tCalling-Station-Id = "201"
\tCalled-Station-Id = "{FAR}"
\tAcct-Session-Time = 0
\th323-setup-time = "h323-setup-time=*13:05:00.000 CET Wed Jan 31 2024"

"""
LEG = {"src": "201", "dst": FAR, "start": f"{DAY} 13:00:00", "duration": 60, "billsec": 50, "disposition": "ANSWERED"}
SAMPLES = {
    "kamailio": (DIALOGS, [TALK, ATTEMPT]),
    "opensips": (
        acc(
            ("INVITE", "a", 200, "00:10", ",50,4,x"),
            ("INVITE", "b", 200, "05:00", ",0,4,x"),
            more=",duration,setuptime,created",
        ),
        [TALK, ATTEMPT],
    ),
    "radius": (RADIUS.split("\n"), [TALK, ATTEMPT]),
    "issabel": (
        [
            "Date,Source,Ring Group,Destination,Src. Channel,Account Code,Dst. Channel,Status,Duration",
            f"{DAY} 13:00:10,201,,{FAR},SIP/201-01,,SIP/gw-02,ANSWERED,50s",
            f"{DAY} 13:05:00,201,,{FAR},SIP/201-03,,SIP/gw-04,NO ANSWER,65s (1m 5s)",
        ],
        [TALK, ATTEMPT],
    ),
    "asterisk from Grandstream": (
        [json.dumps({"cdr_root": [{"main_cdr": {"src": "1"}, "sub_cdr_1": LEG}]}, indent=1)],
        [TALK],
    ),
    "fusionpbx": (
        [
            "xml_cdr_uuid,extension,direction,caller_id_number,destination_number,start_stamp,answer_stamp,billsec,leg",
            f"a,201,outbound,2025550100,{FAR},{DAY} 12:00:00+00,{DAY} 12:00:10+00,50,a",
            f"b,,outbound,2025550100,{FAR},{DAY} 12:00:00+00,{DAY} 12:00:10+00,50,b",
            f"c,201,inbound,{CALLER},2025550100,{DAY} 12:05:00+00,1970-01-01 00:00:00+00,0,a",
        ],
        [OUT, MISSED],
    ),
    "freeswitch-events in plain text": (
        [
            *("Content-Length: 200", "Content-Type: text/event-plain", "", "Event-Name: CHANNEL_HANGUP_COMPLETE"),
            *("Caller-Caller-ID-Number: 201", f"Caller-Destination-Number: %2B{FAR[1:]}", "variable_billsec: 50"),
            *(f"Caller-Channel-Created-Time: {NOON}000000", f"Caller-Channel-Answered-Time: {NOON + 10}000000"),
        ],
        [TALK],
    ),
    "avaya": (
        [
            "2024/01/31 13:00:04,00:00:50,6,201,O,+442079460123,9+442079460123,,0,1,0,E201,Desk,T9001,Line 1",
            f"2024/01/31 13:05:00,00:00:00,9,{CALLER},I,500,500,,0,2,0,E201,Desk,T9001,Line 1",
        ],
        [OUT, MISSED],
    ),
    "broadworks": (
        [
            "version=22.0 encoding=US-ASCII",
            f"02,SP,Normal,201,,Originating,201,Public,{FAR},20240131120000.000,1+010000,Yes,20240131120010.000,20240131120100.000,016",
            f"03,SP,Normal,201,,Terminating,{CALLER},Public,201,20240131120500.000,1+010000,No,,20240131120520.000",
            "04,,End",
        ],
        [OUT, MISSED],
    ),
    "ribbon": (
        [
            "START,SBC,0x01,9,GMT,01/31/2024,12:00:00.0,5,16,1000",
            f"STOP,SBC,0x01,9,GMT,01/31/2024,12:00:00.0,5,16,1000,01/31/2024,12:01:00.0,6,5000,16,VoIP,IP,D,,201,{FAR},x",
            f"ATTEMPT,SBC,0x02,9,GMT,01/31/2024,12:05:00.0,5,16,12:05:09.0,6,17,VoIP,IP,D,,201,{FAR}",
        ],
        [TALK, ATTEMPT],
    ),
    "ringcentral": (
        objects(
            "startTime duration direction result from to",
            (f"{DAY}T12:00:10Z", 50, "Outbound", "Call connected", {"extensionNumber": "201"}, {"phoneNumber": FAR}),
            (f"{DAY}T12:05:00Z", 20, "Inbound", "Missed", {"phoneNumber": CALLER}, {"extensionNumber": "201"}),
        ),
        [OUT, MISSED],
    ),
    "zoom": (
        objects(
            "date_time duration direction result caller_number callee_number owner",
            (f"{DAY}T12:00:10Z", 50, "outbound", "Call connected", "2025550100", FAR, {"extension_number": 201}),
            (f"{DAY}T12:05:00Z", 20, "inbound", "No Answer", CALLER, "201", None),
        ),
        [OUT, MISSED],
    ),
    "amazon-connect": (
        objects(
            "ContactId InitiationMethod Agent SystemEndpoint CustomerEndpoint InitiationTimestamp "
            "ConnectedToSystemTimestamp DisconnectTimestamp",
            ("a", "OUTBOUND", {"Username": "201"}, None, {"Address": FAR}, NOON, NOON + 10, NOON + 60),
            ("b", "INBOUND", None, {"Address": "201"}, {"Address": CALLER}, NOON + 300, None, NOON + 320),
        ),
        [OUT, MISSED],
    ),
}


@pytest.mark.parametrize("sample", SAMPLES)
def test_a_sample_is_recognised_and_read(calls_in, tmp_path, sample):
    lines, expected = SAMPLES[sample]
    name = sample.split()[0]
    zone = "UTC" if name in ("kamailio", "opensips") else "Europe/Paris"
    with pytest.raises(UserError, match=f"try --format {name}$"):
        calls_in(lines, timezone=zone)
    for asked in {name, Dialect(format=name).switch.like or name}:
        calls = calls_in(lines, format=asked, timezone=zone)
        assert ([call[:5] for call in calls], calls.rejects) == (expected, [])


def test_a_map_by_position_keeps_the_switchs_unit_and_zone(calls_in):
    fields = {"subscriber": "20", "end": "11+12", "duration": "14"}
    assert calls_in(SAMPLES["ribbon"][0][1:2], fields=fields, timezone="Asia/Tokyo")[0][:3] == TALK[:3]


def test_an_invite_waits_for_its_bye_across_restarts():
    dialect = Dialect(format="kamailio", timezone="UTC")
    now_ms = (NOON + 100) * 1000
    feed = CallStream(dialect)
    assert feed.add(DIALOGS[:5], now_ms) == []
    now_ms += 2 * stream.LONGEST_WAIT_MS
    assert feed.release(now_ms) == []
    feed = CallStream(dialect, saved=feed.save())
    feed.add([DIALOGS[6].replace("12:01", "16:01"), DIALOGS[6].replace(",a,", ",stray,")], now_ms)
    assert [json.loads(call)["duration"] for _, call in feed.release(now_ms + stream.QUIET_MS)] == [4 * 3600 + 50]
    assert [(",stray," in record, reject.reason) for record, reject in feed.unplaced] == [(True, "missing_field")]


def test_an_invite_with_no_bye_is_a_call_in_progress():
    feed = CallStream(Dialect(format="kamailio", timezone="UTC"))
    feed.add(DIALOGS[:6], now_ms := (NOON + 100) * 1000)
    [(_, call)] = feed.release(now_ms, everything=True)
    assert (json.loads(call)["event"], json.loads(call)["start"]) == ("answer", f"{DAY}T12:00:10Z")


def test_a_followed_detail_file_is_read_by_whole_paragraphs(tmp_path):
    (path := tmp_path / "detail").write_text(RADIUS[:-30])
    follower = tail.FileTail(path, Dialect(), None, pytest.fail)
    assert [line for block in follower.new_blocks() for line in block.lines.numbers] == [1, 5]
    path.write_text(RADIUS)
    [block] = follower.new_blocks()
    assert json.loads(*block.lines.records)["h323-setup-time"].endswith("2024")


def test_cel_from_ami_with_the_number_only_in_the_dial_string(calls_in):
    names = "Event EventName EventTime CallerIDnum Exten Channel Application AppData UniqueID"
    answer = ("CEL", "ANSWER", f"{DAY} 12:00:10", "201", "s", "PJSIP/201-01", "Dial", f"PJSIP/{FAR}@gw,300", "1.1")
    lines = [*objects(names, answer), '{"Event": "Newchannel"}']
    calls = calls_in(lines, format="asterisk-cel", trunks=("gw",))
    assert ([call[:5] for call in calls], calls.rejects) == ([("201", 10, 0, FAR, "out")], [])


ROW = {"calldate": (NOON + 3600) * 1000, "uniqueid": f"{NOON}.1"} | {k: v for k, v in LEG.items() if k != "start"}
EVENTS = {
    "flat": ROW,
    "microseconds": ROW | {"calldate": ROW["calldate"] * 1000},
    "another name": {"start": ROW["calldate"]} | ROW,
    "envelope": {"before": None, "after": ROW, "op": "c", "ts_ms": 1},
    "with its schema": {"schema": {"fields": [{"field": "after"}]}, "payload": {"after": ROW, "op": "r"}},
    "flat with its schema": {"schema": {"fields": [{"field": "src"}]}, "payload": ROW},
}
BY_HAND = {"subscriber": "src", "start": "calldate", "duration": "billsec", "peer": "dst"}


@pytest.mark.parametrize("form", EVENTS)
def test_debeziums_events_of_a_cdr_table(calls_in, form):
    lines = [json.dumps(EVENTS[form]), json.dumps({"before": ROW, "after": None, "op": "d"})]
    assert fitting_format(lines, Dialect()) == "asterisk"
    for settings in {"format": "asterisk"}, {"fields": BY_HAND}:
        calls = calls_in(lines, timezone="Europe/Paris", **settings)
        assert ([call[:5] for call in calls], calls.rejects) == ([TALK], [])
    messages = [line.encode() for line in lines]
    feed = CallStream(Dialect(format="asterisk", timezone="Europe/Paris"))
    assert feed.add([*messages, None], (NOON + 100) * 1000) == []
    assert [json.loads(call)["start"] for _, call in feed.release(0, everything=True)] == [f"{DAY}T12:00:10Z"]
    decoded = CallDecoder(Dialect(BY_HAND, timezone="Europe/Paris")).decode(messages, np.zeros(2, int))
    assert (decoded.calls.rows["start_ms"].tolist(), decoded.rejects) == ([NOON * 1000], [])


def test_a_calls_own_payload_is_no_envelope_and_its_microseconds_are_utc(calls_in):
    call = {"subscriber": "a", "start": NOON * 10**6, "duration": 1, "payload": {"subscriber": "b"}}
    assert calls_in([json.dumps(call)], timezone="Europe/Paris")[0][:2] == ("a", 0)


OWN = """
format = "ours"
timezone = "UTC"

[formats.ours]
layouts = ["kind=CALL _ when secs a b way", "kind=PING ..."]
skip.other_event = [{ kind = "PING" }]
dial_time = "when"
talk_seconds = "secs"
caller = "a"
dialled = "b"
direction = "way"
"""


def test_a_format_in_the_settings(calls_in):
    settings = settings_from(tomllib.loads(OWN))
    lines = [f"CALL;x;{NOON + 10};50;201;{FAR};out", "PING;1", f"CALL;x;{NOON + 300};0;{CALLER};201;in"]
    calls = calls_in(lines, format="ours", formats=settings.formats)
    assert ([call[:5] for call in calls], calls.rejects, settings.rekey) == ([OUT, MISSED], [], True)
    changed = settings_from(tomllib.loads(OWN.replace('caller = "a"', 'caller = "b"')))
    assert Shared.of(changed).reading != Shared.of(settings).reading


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (("dialled", "dialed"), "unknown field `dialed`"),
        (('talk_seconds = "secs"', ""), "needs talk_seconds or end_time"),
        (('"PING" }', '"(" }'), "unterminated"),
        (("formats.ours", "formats.asterisk"), "taken"),
        (('caller = "a"', 'like = "nothing"'), "like must be"),
    ],
)
def test_a_mistake_in_a_format_is_named(change, cause):
    with pytest.raises(UserError, match=f"formats.*{cause}"):
        settings_from(tomllib.loads(OWN.replace(*change)))


def test_legs_on_a_topic_are_merged_unless_the_settings_say_otherwise():
    settings = ({"format": "twilio"}, {"format": "twilio", "rekey": False}, {"format": "zoom"})
    assert [settings_from(values).rekey for values in settings] == [True, False, False]
