"""`caller_id`, `source_ip` and `sip_code`, by every way in."""

import json

import numpy as np
import pytest

from dialwatch.records import notes
from dialwatch.records.dialect import Dialect
from dialwatch.records.files import Report, read_calls, read_messages
from dialwatch.records.messages import CallDecoder
from dialwatch.records.stream import CallStream
from dialwatch_core.calls import Calls, Texts

NOON = 1706702400
CALL = {"subscriber": "201", "start": NOON, "duration": 0, "account": "firm"}
SHOWN = "+442079460001"
HOST = "192.0.2.1"
PLAIN = Dialect(region="GB")


def signalling(calls):
    return calls.rows[["caller", "source", "sip_code"]].tolist()


def hashed(caller_id="", source_ip="", sip_code=0):
    texts = {"caller_id": Texts.of([caller_id]), "source_ip": Texts.of([source_ip])}
    return signalling(Calls.of(Texts.of(["201"]), 0, 0, sip_code=sip_code, **texts))[0]


def decoded(messages):
    calls, _, rejects = CallDecoder(PLAIN).decode(messages, np.zeros(len(messages), np.int64))
    assert not rejects
    return calls


@pytest.fixture
def read(tmp_path):
    """The signalling of a file's calls, which must be the same once `produce` or a live feed has sent them on."""

    def read(lines, report=None, **settings):
        (path := tmp_path / "calls").write_text("\n".join(lines))
        dialect = Dialect(region="GB", timezone="UTC", **settings)
        with read_calls(path, dialect, pytest.fail, report=report) as file:
            found = [row for calls in file.batches() for row in signalling(calls)]
        assert signalling(decoded([value for _, value in read_messages(path, dialect, pytest.fail)])) == found
        stream = CallStream(dialect)
        assert not stream.add(lines, NOON * 1000)
        assert signalling(decoded([value for _, value in stream.release(NOON * 1000, everything=True)])) == found
        return found

    return read


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, {}),
        ({"caller_id": "020 7946 0001"}, {"caller_id": SHOWN}),
        ({"caller_id": " sip:+442079460001@pbx.example "}, {"caller_id": SHOWN}),
        ({"caller_id": 442079460001}, {"caller_id": SHOWN}),
        ({"source_ip": f"{HOST}:5060"}, {"source_ip": HOST}),
        *(({"sip_code": code}, {"sip_code": 486}) for code in (486, 486.0, "486.0", "sip:486", "SIP/2.0 486 Busy")),
        *(({"sip_code": code}, {}) for code in (17, 4860, 999, -486, 0.486, "busy")),
        ({"direction": "in", "caller_id": SHOWN, "source_ip": HOST, "sip_code": 486}, {"sip_code": 486}),
        *(
            (dict.fromkeys(["caller_id", "source_ip", "sip_code"], odd), {})
            for odd in (None, "", True, [SHOWN], {"number": SHOWN}, "404 " * 50, "404\0", "4.42E+11")
        ),
    ],
)
def test_plain_records(read, fields, expected):
    message = json.dumps(CALL | fields)
    in_bulk = decoded([message])
    assert in_bulk.accounts() == ["firm"]
    alone = CallDecoder(PLAIN).one(CALL | fields)
    assert signalling(in_bulk) == signalling(alone) == read([json.dumps(CALL), message])[1:] == [hashed(**expected)]


def test_a_caller_id_that_is_not_utf_8_loses_nothing_else():
    calls = decoded([json.dumps(CALL | {"caller_id": "?"}).encode().replace(b"?", b"\xe9")])
    assert (calls.accounts(), signalling(calls)) == (["firm"], [hashed()])


def test_a_table_by_our_names_and_by_a_map(read):
    rows = [f"201,{NOON},0,02079460001,{HOST},404", f"201,{NOON + 1},0,4.42E+11,,NULL"]
    expected = [hashed(SHOWN, HOST, 404), hashed()]
    report = Report()
    assert read(["subscriber,start,duration,Caller ID,Source IP,SIP code", *rows], report) == expected
    assert report.counts[notes.ODD_CALLER_IDS]
    fields = {"caller_id": "cli", "source_ip": "ip", "sip_code": "reply"}
    assert read(["subscriber,start,duration,cli,ip,reply", *rows], fields=fields) == expected


def table(*rows):
    return [",".join(rows[0]), *(",".join(map(str, row.values())) for row in rows)]


AT = "2024-01-31 12:00:00"
OTHER = "+12025550100"
ASTERISK = {"calldate": AT, "src": "201", "dst": OTHER, "billsec": 0, "disposition": "BUSY", "userfield": HOST}
CEL = {"eventtype": "CHAN_START", "eventtime": AT, "cid_num": SHOWN, "exten": OTHER, "uniqueid": "1.1"}
CUCM = {"dateTimeOrigination": NOON, "dateTimeConnect": 0, "duration": 0, "callingPartyNumber": "201"}
CUCM |= {"finalCalledPartyNumber": OTHER, "outpulsedCallingPartyNumber": "02079460001", "origIpv4v6Addr": HOST}
VARIABLES = {"effective_caller_id_number": SHOWN, "sip_network_ip": HOST, "sip_invite_failure_status": "404"}
FREESWITCH = {"start_stamp": AT, "billsec": 0, "hangup_cause": "UNALLOCATED_NUMBER"}
PROFILE = {"caller_id_number": "201", "destination_number": OTHER}
EVENT = {"Event-Name": "CHANNEL_HANGUP_COMPLETE", "Caller-Channel-Created-Time": f"{NOON}000000"}
EVENT |= {"Caller-Caller-ID-Number": "201", "Caller-Destination-Number": OTHER}
TWILIO = {"sid": "CA1", "status": "busy", "direction": "outbound-api", "start_time": AT, "from": SHOWN, "to": OTHER}
TEAMS = {"startDateTime": AT, "callType": "ByotOut", "duration": 0, "userPrincipalName": "a@example.com"}
TEAMS |= {"callerNumber": SHOWN, "calleeNumber": OTHER, "finalSipCode": 404}


def json_cdr(**variables):
    times = {"start_epoch": NOON, "answer_epoch": 0, "billsec": 0}
    return [json.dumps({"variables": times | VARIABLES | variables, "callflow": [{"caller_profile": PROFILE}]})]


@pytest.mark.parametrize(
    ("name", "lines", "expected"),
    [
        ("asterisk", table(ASTERISK), ["201"]),
        ("asterisk", table(ASTERISK | {"outbound_cnum": "02079460001"}), [SHOWN]),
        ("asterisk-cel", table(CEL), [SHOWN]),
        ("cucm", table(CUCM), [SHOWN, HOST]),
        ("cucm", table(CUCM | {"lastRedirectDn": "202", "lastRedirectRedirectReason": 15}), [SHOWN]),
        ("freeswitch", table(FREESWITCH | PROFILE | VARIABLES), [SHOWN, HOST, 404]),
        ("freeswitch-json", json_cdr(), [SHOWN, HOST, 404]),
        ("freeswitch-json", json_cdr(answer_epoch=NOON, billsec=9), [SHOWN, HOST, 200]),
        ("freeswitch-json", json_cdr(direction="outbound"), [SHOWN, "", 404]),
        ("freeswitch-json", json_cdr(sip_network_ip=[1], sip_invite_failure_status="none"), [SHOWN]),
        (
            "freeswitch-events",
            [json.dumps(EVENT | {f"variable_{name}": value for name, value in VARIABLES.items()})],
            [SHOWN, HOST, 404],
        ),
        ("teams", [json.dumps(TEAMS)], [SHOWN, "", 404]),
        ("teams", [json.dumps(TEAMS | {"callType": "ByotIn"})], ["", "", 404]),
        ("twilio", [json.dumps(TWILIO)], [SHOWN]),
    ],
)
def test_switches(read, name, lines, expected):
    assert read(lines, format=name) == [hashed(*expected)]


def test_of_merged_legs_the_last_shows_the_caller_id_and_the_first_has_the_address(read):
    leg = ASTERISK | {"billsec": 30, "disposition": "ANSWERED", "uniqueid": "1.1", "linkedid": "1.1"}
    first = leg | {"channel": "PJSIP/201-01", "dstchannel": f"Local/{OTHER}@out-01;1"}
    last = leg | {"src": SHOWN, "userfield": "", "channel": f"Local/{OTHER}@out-01;2", "dstchannel": "PJSIP/carrier-02"}
    found = read(table(first, last), format="asterisk", trunks=("carrier",), fields={"source_ip": "userfield"})
    assert found == [hashed(SHOWN, HOST)]
