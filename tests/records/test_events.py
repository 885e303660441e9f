"""Starts and answers of calls in progress: plain, from Asterisk's CEL and from FreeSWITCH's events."""

import json

import pytest

from dialwatch.records.dialect import Dialect
from dialwatch.records.files import read_messages
from dialwatch.records.stream import CallStream

DIALLED = "2026-01-05T02:00:00Z"
ANSWERED = "2026-01-05T02:00:07Z"
CALL = {"subscriber": "201", "peer": "+252612345678", "direction": "out", "id": "1767578400.1", "account": "firm"}
CALL["caller_id"] = "201"
LIFE = [
    CALL | {"event": "start", "start": DIALLED},
    CALL | {"event": "answer", "start": ANSWERED},
    CALL | {"start": ANSWERED, "duration": 60},
]


@pytest.fixture
def read(tmp_path):
    def read(lines, on_reject=pytest.fail, **settings):
        (tmp_path / "events").write_text("\n".join(lines))
        dialect = Dialect(region="GB", timezone="UTC", **settings)
        return [json.loads(value) for _, value in read_messages(tmp_path / "events", dialect, on_reject)]

    return read


@pytest.mark.parametrize("spell", [str, str.upper, " {} ".format])
def test_plain_events_in_json_and_in_a_table(read, spell):
    spelled = [record | {"event": spell(record.get("event", "end"))} for record in LIFE]
    assert read(map(json.dumps, spelled)) == LIFE
    names = [*LIFE[0], "duration"]
    table = [",".join(str(record.get(name, "")) for name in names) for record in spelled]
    assert read([",".join(names), *table]) == LIFE


@pytest.mark.parametrize("event", ["answer", "call.completed", 7, {"kind": "start"}, None])
def test_a_record_with_talk_is_a_finished_call_whatever_its_event_field_says(read, event):
    assert read([json.dumps(LIFE[2] | {"event": event})]) == LIFE[2:]


def test_an_event_needs_an_id(read):
    rejects = []
    assert read([json.dumps(LIFE[0] | {"id": ""}), json.dumps(LIFE[2])], rejects.append) == LIFE[2:]
    assert [reject.detail for reject in rejects] == ["id is missing"]


def row(kind, seconds, channel, exten="00252612345678", app="", unique="1767578400.1", dnid="", extra=""):
    cells = [kind, f"{1767578400 + seconds}.000000", "Desk", "201", "", "", dnid, exten, "from-internal", channel]
    return ",".join(
        '"{}"'.format(str(cell).replace('"', '""'))
        for cell in [*cells, app, "", 3, "firm", unique, "1767578400.1", "", "", "", extra]
    )


def test_a_feed_of_cel_leaves_out_its_backlog_whose_ends_may_not_have_been_sent():
    feed = CallStream(Dialect(region="GB", timezone="UTC", format="asterisk-cel", trunks=("carrier",)))
    now_ms = (1767578400 + 10) * 1000
    old = row("ANSWER", -3000, "PJSIP/201-00000000", unique="1767575400.0")
    assert feed.add([old], now_ms) == []
    assert feed.add([old, row("ANSWER", 7, "PJSIP/201-00000001")], now_ms) == []
    assert [json.loads(call) for _, call in feed.release(now_ms)] == LIFE[1:2]
    assert feed.counts == {"stale_event": 2}


def test_asterisk_cel(read):
    lines = [
        row("CHAN_START", 0, "PJSIP/201-00000001"),
        row("APP_START", 0, "PJSIP/201-00000001", app="Dial"),
        row("CHAN_START", 0, "PJSIP/carrier-00000002", "s", unique="1767578400.2"),
        row("ANSWER", 7, "PJSIP/carrier-00000002", app="AppDial", unique="1767578400.2"),
        row("ANSWER", 7, "PJSIP/201-00000001", app="Dial"),
        row("HANGUP", 67, "PJSIP/201-00000001", "h"),
    ]
    assert read(lines, format="asterisk-cel", trunks=("carrier",)) == LIFE[:2]


def test_freeswitch_events(read):
    channel = {
        "Unique-ID": "1767578400.1",
        "Call-Direction": "inbound",
        "Channel-Name": "sofia/internal/201@pbx.example.org",
        "Caller-Context": "default",
        "Caller-Caller-ID-Number": "02079460000",
        "Caller-Destination-Number": "00252612345678",
        "Caller-Channel-Created-Time": "1767578400000123",
        "Caller-Channel-Answered-Time": "1767578407000456",
        "variable_accountcode": "firm",
    }
    events = [
        {"Event-Name": "HEARTBEAT"},
        channel | {"Event-Name": "CHANNEL_CREATE", "Caller-Channel-Answered-Time": "0"},
        channel | {"Event-Name": "CHANNEL_ANSWER", "Call-Direction": "outbound", "Unique-ID": "b"},
        channel | {"Event-Name": "CHANNEL_ANSWER"},
        channel | {"Event-Name": "CHANNEL_HANGUP"},
        channel | {"Event-Name": "CHANNEL_HANGUP_COMPLETE", "variable_billsec": "60"},
    ]
    expected = [record | {"caller_id": "+442079460000"} for record in LIFE]
    assert read(map(json.dumps, events), format="freeswitch-events", trunks=("external",)) == expected


def hangup(cause, dial_status=""):
    return json.dumps({"hangupcause": cause, "hangupsource": "", "dialstatus": dial_status}, separators=",:")


def test_freepbx_answers_from_extension_s_and_a_refused_call_ends(read):
    channel = "PJSIP/201-00000001"
    number = "00252612345678"
    answered = [
        row("CHAN_START", 0, channel),
        row("ANSWER", 7, channel, "s", "Dial", dnid=number),
        row("HANGUP", 67, channel, "h", dnid=number, extra=hangup(16, "ANSWER")),
        row("HANGUP", 67, channel, "h", dnid="*97", extra=hangup(16)),
    ]
    assert read(answered, format="asterisk-cel", trunks=("carrier",)) == LIFE[:2]
    refused = [answered[0], row("HANGUP", 0, channel, "h", dnid=number, extra=hangup(21))]
    ended = CALL | {"start": DIALLED, "duration": 0}
    assert read(refused, format="asterisk-cel", trunks=("carrier",)) == [LIFE[0], ended]


def leg(channel, dialled, a_leg=None, **more):
    return {
        "Event-Name": "CHANNEL_HANGUP_COMPLETE",
        "Unique-ID": channel,
        "Call-Direction": "outbound" if a_leg else "inbound",
        "Channel-Name": channel,
        "Caller-Caller-ID-Number": "07700900123",
        "Caller-Destination-Number": dialled,
        "Caller-Channel-Created-Time": "1767578400000123",
        "Caller-Channel-Answered-Time": "1767578407000456",
        "variable_billsec": "60",
        "Other-Leg-Channel-Name": a_leg and a_leg["Channel-Name"],
        "Other-Leg-Destination-Number": a_leg and a_leg["Caller-Destination-Number"],
        "Caller-RDNIS": a_leg and (a_leg["Caller-RDNIS"] or a_leg["Caller-Destination-Number"]),
    } | more


ABROAD = "00252612345678"
GATEWAY = f"sofia/external/{ABROAD}"
DIRECT = leg("sofia/internal/201@pbx", f"9{ABROAD}")
INCOMING = leg("sofia/external/07700900123@carrier", "201")
TRANSFERRED = leg("sofia/external/07700900123@carrier", ABROAD, **{"Caller-RDNIS": "201"})
OUT = ("201", "+252612345678", "out")
IN = ("201", "+447700900123", "in")


def through_loopback(a_leg):
    first = leg(f"loopback/{ABROAD}-a", ABROAD, a_leg)
    second = leg(f"loopback/{ABROAD}-b", ABROAD, **{"Caller-RDNIS": first["Caller-RDNIS"]})
    return [a_leg, first, second, leg(GATEWAY, ABROAD, second)]


@pytest.mark.parametrize(
    ("legs", "expected"),
    [
        ([DIRECT, leg(GATEWAY, ABROAD, DIRECT)], [OUT]),
        (through_loopback(DIRECT), [OUT]),
        ([INCOMING, leg("sofia/internal/201@10.0.0.5", "201", INCOMING)], [IN]),
        ([INCOMING, leg(GATEWAY, ABROAD, INCOMING)], [IN, OUT]),
        (through_loopback(INCOMING), [IN, OUT]),
        ([TRANSFERRED, leg(GATEWAY, ABROAD, TRANSFERRED)], [OUT]),
    ],
)
def test_a_freeswitch_call_that_goes_out_counts_once_on_the_line_that_pays(read, legs, expected):
    calls = read(map(json.dumps, legs), format="freeswitch-events", trunks=("external",))
    assert [(call["subscriber"], call["peer"], call["direction"]) for call in calls] == expected


@pytest.mark.parametrize(
    ("channel", "dialled", "line"),
    [
        ("sofia/internal/201@pbx", ABROAD, "201"),
        ("sofia/external/x@y", "201", "201"),
        ("sofia/external/x@y", ABROAD, "external"),
    ],
)
def test_a_loopback_counts_once_in_freeswitchs_call_records(read, channel, dialled, line):
    def record(channel, dialled, bridged):
        times = {"start_epoch": "1767578400", "answer_epoch": "1767578407", "billsec": "60"}
        profile = {"caller_id_number": "07700900123", "destination_number": dialled}
        variables = times | {"uuid": channel, "channel_name": channel, "bridge_channel": bridged}
        return json.dumps({"variables": variables, "callflow": [{"caller_profile": profile}]})

    records = [record(channel, dialled, f"loopback/{ABROAD}-a"), record(f"loopback/{ABROAD}-b", ABROAD, GATEWAY)]
    calls = read(records, format="freeswitch-json", trunks=("external",))
    assert [(call["subscriber"], call["peer"], call["direction"]) for call in calls] == [(line, *OUT[1:])]
