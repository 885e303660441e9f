"""Each sample holds a call answered at 12:00:10 UTC for 50 s, then an attempt at 12:05:00."""

import json
import re
from collections import Counter

import numpy as np
import pytest

from dialwatch.errors import UserError
from dialwatch.records.dialect import Dialect
from dialwatch.records.files import read_calls, read_messages
from dialwatch.records.formats import FORMATS
from dialwatch.records.messages import CallDecoder
from dialwatch_core.calls import IN, OUT, peer_text
from tools.bench import switch_files

LINE = "02079460001"
OTHER = "+12025550100"
NOON = 1706702400
CALLS = [(LINE, NOON + 10, 50, OTHER), (LINE, NOON + 300, 0, OTHER)]

CLID = f'"""Doe, J"" <{LINE}>"'
TALK = '"2024-01-31 13:00:00","2024-01-31 13:00:10","2024-01-31 13:01:00",60,50'
RINGING = '"2024-01-31 13:05:00","","2024-01-31 13:05:20",20,20'
DIAL = '"PJSIP/a-01","PJSIP/b-02","Dial","PJSIP/b,30,tT"'
OUTCOMES = [f'{DIAL},{TALK},"ANSWERED","DOCUMENTATION"', f'{DIAL},{RINGING},"NO ANSWER","DOCUMENTATION"']


def asterisk(tail="", src=LINE):
    return [f'"acme","{src}","{OTHER}","office",{CLID},{outcome}{tail}' for outcome in OUTCOMES]


def leg(start, answer, billsec, listed=True, **variables):
    dialled = {"caller_profile": {"caller_id_number": LINE, "destination_number": OTHER.replace("+", "%2B")}}
    transferred = {"caller_profile": {"caller_id_number": LINE, "destination_number": "voicemail"}}
    times = {"start_epoch": str(start), "answer_epoch": str(answer), "billsec": str(billsec), "uuid": "u"}
    return json.dumps({"variables": times | variables, "callflow": [transferred, dialled] if listed else dialled})


def twilio(caller, called, direction, status, clock, duration):
    call = {"sid": "CA1", "from": caller, "to": called, "direction": direction, "status": status}
    return json.dumps(call | {"start_time": f"Wed, 31 Jan 2024 {clock} +0000", "duration": duration})


def teams(clock, duration, kind, caller, called):
    call = {"startDateTime": f"2024-01-31T{clock}.0000000Z", "duration": duration, "callType": kind}
    return json.dumps(call | {"userPrincipalName": LINE, "callerNumber": caller, "calleeNumber": called})


TABLE_ROWS = [("13:00:00", "60,50,ANSWERED"), ("13:05:00", "20,20,NO ANSWER")]
SAMPLES = {
    "asterisk": asterisk(),
    "asterisk 18": asterisk(',"1706702400.1",""'),
    "asterisk 19": asterisk(',"1706702400.1","",""'),
    "asterisk 21": asterisk(',"1706702400.1","","","1706702400.1",7'),
    "asterisk custom": [f'{CLID},"{LINE}","{OTHER}","office",{o},"acme","1.1","",7' for o in OUTCOMES],
    "asterisk table": ["calldate,src,dst,duration,billsec,disposition"]
    + [f"2024-01-31 {at},{LINE},{OTHER},{rest}" for at, rest in TABLE_ROWS],
    "asterisk table without header": [
        f"2024-01-31 {at},{CLID},{LINE},{OTHER},office,{DIAL},{rest},3,acme,1.{i},"
        for i, (at, rest) in enumerate(TABLE_ROWS)
    ],
    "asterisk table as JSON": [
        json.dumps(
            {"calldate": NOON + at, "src": LINE, "dst": OTHER, "duration": 60, "billsec": 50, "disposition": how}
        )
        for at, how in ((0, "ANSWERED"), (300, "BUSY"))
    ],
    "3cx": [
        f"Call 1,a,00:00:50,2024/01/31 13:00:00,2024/01/31 13:00:10,,TerminatedBySrc,Ext.{LINE},{OTHER},1,10001,",
        f"Call 2,b,,2024/01/31 13:05:00,,2024/01/31 13:05:20,TerminatedBySrc,Ext.{LINE},{OTHER},1,10001,",
    ],
    "teams": [teams("12:00:10", 50, "ByotOut", LINE, "+120255501**"), teams("12:05:00", 0, "user_in", OTHER, LINE)],
    "freeswitch": [
        f'"Doe, J","{LINE}","{OTHER}","default",{times},"NORMAL_CLEARING","u","","","PCMA","PCMA"'
        for times in (TALK, RINGING)
    ],
    "freeswitch-json": [
        leg(NOON, NOON + 10, 50),
        leg(NOON, NOON + 10, 50, direction="outbound", originating_leg_uuid="u"),
        leg(NOON + 300, 0, 0, listed=False),
    ],
    "cucm": [
        '"pkid","dateTimeOrigination","callingPartyNumber","finalCalledPartyNumber","dateTimeConnect","duration"',
        "UNIQUEIDENTIFIER,INTEGER,VARCHAR(50),VARCHAR(50),INTEGER,INTEGER",
        f'"a",{NOON},"{LINE}","{OTHER}",{NOON + 10},50',
        f'"b",{NOON + 300},"{LINE}","{OTHER}",0,0',
    ],
    "twilio": [
        twilio(LINE, OTHER, "outbound-dial", "completed", "12:00:10", "50"),
        twilio(LINE, OTHER, "outbound-api", "in-progress", "12:01:00", None),
        twilio(OTHER, LINE, "inbound", "no-answer", "12:05:00", ""),
    ],
}


def listed(calls):
    return [
        (name, row["start_ms"] / 1000, row["duration_ms"] / 1000, peer_text(int(row["peer"])))
        for name, row in zip(calls.subscribers(), calls.rows, strict=True)
    ]


@pytest.fixture
def read(tmp_path):
    def read(lines, on_reject=pytest.fail, timezone="Europe/Paris", **settings):
        (path := tmp_path / "Master.csv").write_text("\n".join(lines))
        dialect = Dialect(timezone=timezone, **settings)
        with read_calls(path, dialect, on_reject) as file:
            assert len(list(read_messages(path, dialect, lambda _: None))) == len(file)
            return [call for calls in file.batches() for call in listed(calls)]

    return read


@pytest.mark.parametrize("sample", SAMPLES)
def test_talk_starts_at_the_answer_and_attempts_are_kept(read, sample):
    assert read(SAMPLES[sample], format=sample.split()[0]) == CALLS


@pytest.mark.parametrize("sample", SAMPLES)
def test_any_other_format_is_an_error_that_names_the_right_one(read, sample):
    right = sample.split()[0]
    for wrong in {*FORMATS, None} - {right}:
        with pytest.raises(UserError, match=f"try --format {right}$"):
            read(SAMPLES[sample], format=wrong)


def test_a_switch_file_that_a_spreadsheet_saved(read):
    lines = [line.replace(",50,", ",50.0,") + "," for line in SAMPLES["freeswitch"]]
    assert read(["sep=,", "Calls in January,,,", *lines], format="freeswitch") == CALLS


@pytest.mark.parametrize("name", FORMATS)
def test_a_plain_file_is_no_switch_file(read, name):
    with pytest.raises(UserError, match="leave it out"):
        read(["subscriber,start,duration", "a,1,1"], format=name)


def test_local_times_need_a_zone(read):
    with pytest.raises(UserError, match="--timezone"):
        read(asterisk(), format="asterisk", timezone=None)


def test_foreign_and_nameless_rows_are_rejected(read):
    rejects = []
    lines = asterisk() + asterisk(src="")[:1] + SAMPLES["freeswitch"][:1]
    assert read(lines, rejects.append, format="asterisk") == CALLS
    assert sorted(reject[:2] for reject in rejects) == [(3, "missing_field"), (4, "wrong_format")]


def test_a_map_chooses_among_a_formats_columns(read):
    calls = read(asterisk(src=""), format="asterisk", fields={"subscriber": "accountcode"})
    assert [call[0] for call in calls] == ["acme", "acme"]
    with pytest.raises(UserError, match=r"no column 'account'.*accountcode"):
        read(asterisk(), format="asterisk", fields={"subscriber": "account"})


def test_json_formats_on_a_topic():
    values = [line.encode() for line in SAMPLES["twilio"] + SAMPLES["freeswitch-json"][:1]]
    decoded = CallDecoder(Dialect(format="twilio")).decode(values, np.zeros(4, int))
    assert (listed(decoded.calls), decoded.index.tolist()) == (CALLS, [0, 2])
    assert decoded.calls.rows["direction"].tolist() == [OUT, IN]
    assert [reject[:2] for reject in decoded.rejects] == [(3, "wrong_format")]


@pytest.mark.parametrize("name", sorted(FORMATS.keys() & switch_files.WRITERS.keys()))
def test_the_benchmarks_files_hold_the_same_calls_in_every_format(calls_in, tmp_path, name):
    def read(name, **settings):
        switch_files.write(name, switch_files.calls(60), tmp_path / name)
        calls = calls_in(paths=tmp_path / name, region=switch_files.REGION, **settings)
        return Counter(
            (re.search(r"\d+", call.subscriber)[0], call.duration, call.peer, call.direction) for call in calls
        )

    assert read(name, format=name, trunks=tuple(switch_files.TRUNKS.split(","))) == read("plain")
