"""Several files, workbooks, columns by position, and declared units and codes."""

import csv
import gzip
import json
from datetime import UTC, datetime, time, timedelta

import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest

from dialwatch.errors import UserError
from dialwatch.records import notes
from dialwatch.records.containers import open_parts
from dialwatch.records.dialect import Dialect, parse_map, split_unit
from dialwatch.records.files import file_kind
from dialwatch.records.sources import guess_map
from tests.records.pbx import NOON, row

HEADER = "subscriber,start,duration"


def test_files_directories_and_globs(calls_in, tmp_path):
    (folder := tmp_path / "cdr" / "old").mkdir(parents=True)
    (folder / "a.csv.gz").write_bytes(gzip.compress(f"{HEADER}\na,01/02/2024 12:00,1".encode()))
    (folder.parent / "y.csv").write_text("duration;start;subscriber\n1;31/01/2024 12:00;y\n-1;31/01/2024 12:00;z")
    (folder.parent / "z.csv").write_text("")
    (folder.parent / ".hidden").write_text("no calls")
    for paths in [folder.parent], [tmp_path / "cdr/**/*.csv*"], [folder, folder.parent / "y.csv", folder / "a.csv.gz"]:
        calls = calls_in(paths=paths)
        assert [call[:2] for call in calls] == [("y", 0), ("a", 86400)]
        assert [(reject.file, reject.line) for reject in calls.rejects] == [(str(folder.parent / "y.csv"), 3)]
    with pytest.raises(UserError, match="no file matches"):
        calls_in(paths=tmp_path / "*.json")
    (folder / "notes.txt").write_text("no calls")
    with pytest.raises(UserError, match=r"notes\.txt: no column"):
        calls_in(paths=folder.parent)


def test_a_workbook(calls_in, tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Exported from the portal"])
    for name, day in ("January", datetime(2024, 1, 31, 12)), ("February", datetime(2024, 2, 1, 1)):
        sheet = workbook.create_sheet(name)
        rows = [[name], [], ["Subscriber", "Start", "Duration", "Note"], [447700900123, day, time(0, 1, 3), 'a\n"b",']]
        for cells in [*rows, ["Total", None, 63]]:
            sheet.append(cells)
    workbook.save(path := tmp_path / "calls.xlsx")
    calls = calls_in(paths=path)
    assert [call[:3] for call in calls] == [("447700900123", 0, 63), ("447700900123", 46800, 63)]
    assert [(reject.file[-7:], reject.line) for reject in calls.rejects] == [("January", 5), ("ebruary", 5)]
    assert len(calls.report.passed_over) == 1


def test_a_switchs_file_saved_as_a_workbook_keeps_its_empty_first_column(calls_in, tmp_path):
    workbook = openpyxl.Workbook()
    [cells] = csv.reader([row("201", "202", "PJSIP/201-01", "PJSIP/202-02", 0, 5, 65)])
    workbook.active.append([cell or None for cell in cells])
    workbook.save(path := tmp_path / "Master.xlsx")
    assert calls_in(paths=path, format="asterisk") == [("201", 5, 60, "202", None, "")]


@pytest.mark.parametrize("top", [[], ["Calls of January", "a;b;c;d;e"]])
def test_columns_by_position(calls_in, top):
    lines = [*top, "1;2024-01-31;12:00:05;007;1,5", "2;2024-01-31;12:00:06;4;5"]
    calls = calls_in(lines, fields=parse_map("subscriber=4,start=2+3,duration=5"))
    assert ([call[:3] for call in calls], calls.rejects) == ([("007", 5, 1.5), ("4", 6, 5)], [])
    with pytest.raises(UserError, match="no column 9"):
        calls_in(lines, fields=parse_map("subscriber=9,start=2,duration=5"))


def test_a_header_of_numbers_is_still_a_header(calls_in):
    calls = calls_in(["0,1,2,3", f"x,a,{NOON},7"], fields=parse_map("subscriber=1,start=2,duration=3"))
    assert [call[:3] for call in calls] == [("a", 0, 7)]


def test_a_date_and_a_time_are_joined(calls_in):
    rows = [("a", "31/01/2024", "12:00:05", 1), ("b", "2024-01-31", "12:00:06", 1), ("c", "2024-01-31", "", 1)]
    names = "subscriber", "Date", "Time", "duration"
    table = [",".join(map(str, cells)) for cells in (names, *rows)]
    for lines in table, [json.dumps(dict(zip(names, cells, strict=True))) for cells in rows]:
        calls = calls_in(lines, fields={"start": "Date+Time"})
        assert [call[:2] for call in calls] == [("a", 5), ("b", 6)]
        assert [reject.reason for reject in calls.rejects] == ["missing_field"]


@pytest.mark.parametrize(
    ("name", "value", "settings"),
    [
        ("duration (ms)", "90000", {}),
        ("Duration [min]", " 1.5", {}),
        ("Duration (mm:ss)", "1:30", {}),
        ("talkMillis", "90000", {"fields": {"duration": "talkMillis"}}),
        ("duration", "90000", {"duration_unit": "ms"}),
        ("duration", "90000 ms", {}),
        ("duration", "90 s", {"duration_unit": "ms"}),
        ("duration", "00:01:30", {"duration_unit": "min"}),
        ("duration_ms", "90", {"duration_unit": "s"}),
        ("duration", "9000", {"duration_unit": "cs"}),
        ("Duration (10ms)", "9000", {}),
        *(
            ("duration", text, {})
            for text in ("90s (1m 30s)", "1m30s", "1 min 30 sec", "0h 1m 30s", "PT1M30S", "1.5 min")
        ),
        *(("duration", text, {"duration_unit": "ms"}) for text in ("0 days 00:01:30", "1 minute and 30 seconds")),
    ],
)
def test_units(calls_in, name, value, settings):
    assert calls_in([f"subscriber,start,{name}", f"a,{NOON},{value}"], **settings)[0].duration == 90


@pytest.mark.parametrize("name", ["items", "admin", "duration (hh:mm:ss)", "billsec", "Duration (s)"])
def test_names_that_declare_no_unit(name):
    assert split_unit(name) == (name, "s")


def test_codes(calls_in):
    rows = [("a", NOON, 9, 2), ("b", NOON + 10, -1, 1), ("c", NOON + 20, "", "ByotIn"), ("d", NOON + 30, -2, 2)]
    names = "subscriber", "start", "duration", "direction"
    codes = ("out", "2"), ("in", "1"), ("in", "byotin"), ("unanswered", "-1"), ("unanswered", "")
    table = [",".join(map(str, cells)) for cells in (names, *rows)]
    for lines in table, [json.dumps(dict(zip(names, cells, strict=True))) for cells in rows]:
        calls = calls_in(lines, codes=codes)
        assert [(call.duration, call.direction) for call in calls] == [(9, "out"), (0, "in"), (0, "in")]
        assert [reject.reason for reject in calls.rejects] == ["negative_duration"]


def test_a_databases_placeholders_are_absent_values(calls_in):
    calls = calls_in([f"{HEADER},peer,direction", "a,1,1,NULL,\\N", "NULL,1,1,,", '"\\N",1,1,,', "b,2,1, NULL ,NULL"])
    assert [(call.subscriber, call.peer, call.direction) for call in calls] == [("a", None, None), ("b", None, None)]
    assert [reject.reason for reject in calls.rejects] == ["missing_field"] * 2


def test_doubts_are_reported(calls_in):
    calls = calls_in([f"{HEADER},Status", "a,2024-10-27 01:30:00,20,No answer"], timezone="Europe/London")
    assert set(calls.report.counts) == {notes.REPEATED_HOUR}
    assert not calls_in([f"{HEADER},Status", "a,2024-10-27 00:30:00Z,0,busy"], timezone="Europe/London").report.counts


@pytest.mark.parametrize("cost", ["1234.5", "1 234,50", "1,234.50", "€1.234,50", "CHF 1'234.50"])
def test_a_cost_with_its_thousands_marked(calls_in, cost):
    assert calls_in([f"{HEADER},cost", f'a,{NOON},60,"{cost}"']).costs == [1234.5]


def test_likely_milliseconds_and_rounded_peers_are_reported(calls_in):
    lines = [f"{HEADER},peer", *(f"a,{NOON},{ms},2.52612E+11" for ms in (45210, 0, 12034, 900))]
    assert set(calls_in(lines).report.counts) == {notes.MILLISECONDS, notes.ROUNDED_PEERS}
    assert set(calls_in(lines, duration_unit="s").report.counts) == {notes.ROUNDED_PEERS}


def test_many_durations_in_a_wrong_unit_refuse_the_file(calls_in):
    lines = [HEADER, *(f"a,{NOON + i},{20_000 + 997 * i}" for i in range(30))]
    with pytest.raises(UserError, match=r"--duration-unit ms.*--duration-unit s"):
        calls_in(lines)
    assert [calls_in(lines, duration_unit=unit)[0].duration for unit in ("ms", "cs", "s")] == [20, 200, 20_000]


def test_every_list_of_records_in_a_page_is_read_and_no_other(calls_in):
    first, second = ({"subscriber": name, "start": NOON, "duration": 1} for name in "ab")
    page = {"links": [{"page": i} for i in range(5)], "inbound": [first, None], "outbound": [second]}
    calls = calls_in([json.dumps(page)])
    assert ([call.subscriber for call in calls], len(calls.rejects)) == (["a", "b"], 1)
    with pytest.raises(UserError, match="damaged or cut short"):
        calls_in([json.dumps(page)[:-9]], format="teams")


@pytest.mark.parametrize(
    ("title", "cells", "settings", "expected"),
    [
        ("duration", ["0.000729", "0.0015", "0,0428"], {}, {notes.DAYS}),
        ("duration", ["0.5", "0.05", "63"], {}, set()),
        ("duration", ["01:03:00", "00:45:00", "00:12:00"], {}, {notes.MINUTES_AS_HOURS}),
        ("duration", ["00:03:00", "00:05:00", "00:12:00"], {"duration_unit": "mm:ss"}, {notes.MINUTES_AS_HOURS}),
        ("duration", ["00:03:00", "00:01:00", "00:12:00"], {}, set()),  # billed by the minute
        ("cost", ["0,25", "1,234"], {}, {notes.ODD_COSTS}),
        ("cost", ["-0.25"], {}, {notes.ODD_COSTS}),
        ("cost", ["0", "", "NULL", "$1"], {}, set()),
        ("account", ["acme", "Caf\ufffd"], {}, {notes.ODD_ACCOUNTS}),
        ("account", ["Café", ""], {}, set()),
    ],
)
def test_values_that_may_not_be_meant_are_reported(calls_in, title, cells, settings, expected):
    rows = [{"subscriber": "a", "start": str(NOON), "duration": "60", title: cell} for cell in cells]
    calls = calls_in(["\t".join(rows[0]), *("\t".join(each.values()) for each in rows)], **settings)
    assert (len(calls), set(calls.report.counts)) == (len(cells), expected)


@pytest.mark.parametrize("fields", [{}, {"start": "Start (UTC)"}, parse_map("subscriber=1,start=2,duration=3")])
def test_a_title_that_says_utc(calls_in, fields):
    lines = ["subscriber,Start (UTC),duration", "a,2024-01-31 12:00:00,60"]
    assert calls_in(lines, fields=fields, timezone="Europe/Paris")[0].start == 0
    assert calls_in(lines, fields=fields, log_timezone="Europe/Paris")[0].start == -3600


def test_a_header_gives_the_unit_of_a_column_mapped_by_position(calls_in):
    lines = ["Ext,When (UTC+1),Talk (ms)", f"201,{NOON},4521"]
    calls = calls_in(lines, fields=parse_map("subscriber=1,start=2,duration=3"))
    assert ([call[:3] for call in calls], calls.rejects) == ([("201", 0, 4.521)], [])


def test_a_date_at_midnight_is_joined_to_its_time(calls_in):
    lines = ["subscriber,Date,Time,duration", "a,2024-01-31 00:00:00,12:00:05,1", "a,1/31/2024 0:00,12:00:06,1"]
    assert [call.start for call in calls_in(lines, fields={"start": "Date+Time"})] == [5, 6]


def test_a_workbook_is_not_judged_by_its_cover(tmp_path):
    workbook = openpyxl.Workbook()
    for line in "Verdicts", "January", "Confidential":
        workbook.active.append([line])
    sheet = workbook.create_sheet("Labels")
    sheet.append(["subscriber", "label"])
    sheet.append([201, "fraud"])
    workbook.save(path := tmp_path / "labels.xlsx")
    assert file_kind(path, Dialect()) == "labels"


def test_a_workbooks_cells_become_text(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append([])
    workbook.active.append([447700900123, 0.00005, datetime(2024, 1, 31, 12), timedelta(seconds=130), " x "])
    workbook.create_sheet("empty")
    workbook.create_sheet("hidden").append([1])
    workbook["hidden"].sheet_state = "hidden"
    workbook.save(path := tmp_path / "book")
    found = {part.sheet: tuple(part.head) for part in open_parts(path, Dialect())}
    assert found == {"Sheet": ([2], ["447700900123,0.00005,2024-01-31 12:00:00,130,x"])}


def test_parquet(calls_in, tmp_path):
    moment = datetime(2024, 1, 31, 12, tzinfo=UTC)
    table = {
        "line": [{"number": 201}, {"number": None}, {"number": 203}],
        "start": pa.array([moment] * 3, pa.timestamp("ns", "Asia/Kolkata")),
        "duration": [timedelta(seconds=1.5), timedelta(), timedelta(minutes=10)],
        "peer": pa.array(["+12025550100", None, "+12025550100"]).dictionary_encode(),
        "note": ['a,"b"\nc', "", None],
        "hops": [[1], [], None],
    }
    pyarrow.parquet.write_table(pa.table(table), path := tmp_path / "calls")
    calls = calls_in(paths=path, fields={"subscriber": "line.number"}, timezone=None)
    assert [call[:4] for call in calls] == [("201", 0, 1.5, "+12025550100"), ("203", 0, 600, "+12025550100")]
    assert [reject[:2] for reject in calls.rejects] == [(2, "missing_field")]
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(UserError, match="Parquet file is damaged"):
        calls_in(paths=path)


@pytest.mark.parametrize("form", ['{{"calls":[\n{},\n{}\n]}}', '{{"total": 2, "calls": [{},\n{}]}}', "[{},\n{}]"])
def test_a_document_with_a_record_on_each_line(calls_in, form):
    records = (json.dumps({"subscriber": name, "start": NOON, "duration": 1}) for name in "ab")
    calls = calls_in([form.format(*records)])
    assert ([call.subscriber for call in calls], calls.rejects) == (["a", "b"], [])


@pytest.mark.parametrize("as_json", [False, True])
def test_an_end_stands_in_for_the_duration_or_the_start(calls_in, as_json):
    names = "subscriber", "start", "duration", "end"
    rows = [
        ("a", NOON, "", NOON + 60),
        ("b", "", 30, NOON + 90),
        ("c", NOON + 100, 5, "junk"),
        ("d", NOON, "", NOON - 1),
    ]
    lines = [",".join(map(str, cells)) for cells in (names, *rows)]
    calls = calls_in([json.dumps(dict(zip(names, cells, strict=True))) for cells in rows] if as_json else lines)
    assert [call[:3] for call in calls] == [("a", 0, 60), ("b", 60, 30), ("c", 100, 5)]
    assert [reject.reason for reject in calls.rejects] == ["negative_duration"]


def test_a_call_whose_end_is_after_the_clocks_went_back(calls_in):
    lines = ["subscriber,start,end", "a,2024-10-27 01:50:00,2024-10-27 01:10:00"]
    assert calls_in(lines, timezone="Europe/London")[0].duration == 1200


@pytest.mark.parametrize(
    "never",
    [
        "",
        "0",
        "0000-00-00 00:00:00",
        "1970-01-01 01:00:00+01",
        "1969-12-31 19:00",
        "0001-01-01T00:00:00Z",
        "1/1/1900 0:00",
    ],
)
def test_a_placeholder_is_no_time(calls_in, never):
    lines = [
        "subscriber,Setup,Connect,Release",
        f"a,{NOON},{NOON + 5},{NOON + 65}",
        f"b,{NOON + 70},{never},{NOON + 90}",
    ]
    calls = calls_in(lines, fields=parse_map("start=Connect|Setup,end=Release"))
    assert [call[:3] for call in calls] == [("a", 5, 60), ("b", 70, 0)]
    assert calls_in(lines, fields=parse_map("start=Connect,end=Release"))[1][:3] == ("b", 90, 0)
    calls = calls_in([HEADER, f"a,{NOON},1", f"b,{never},0"])
    assert (len(calls), [reject.reason for reject in calls.rejects]) == (1, ["missing_field"])


def test_ringing_is_no_talk_but_no_status_hides_a_long_call(calls_in):
    rows = [f"a,{NOON},20,No Answer", f"b,{NOON},30,ANSWERED", f"c,{NOON},3600,failed"]
    assert [call.duration for call in calls_in([f"{HEADER},Result", *rows])] == [0, 30, 3600]


@pytest.mark.parametrize("names", ["from=Caller,to=Callee", "subscriber=Caller,peer=Callee"])
def test_the_line_depends_on_the_direction(calls_in, names):
    rows = [("201", "+12025550100", "Outbound"), ("+13125550177", "201", "Inbound"), ("", "201", "Inbound")]
    lines = [
        "Caller,Callee,direction,start,duration",
        *(",".join([*row, f"{NOON + i},1"]) for i, row in enumerate(rows)),
    ]
    found = [(call.subscriber, call.peer, call.direction) for call in calls_in(lines, fields=parse_map(names))]
    assert found == [("201", "+12025550100", "out"), ("201", "+13125550177", "in"), ("201", None, "in")]


def test_a_line_that_is_its_own_peer_refuses_the_file(calls_in):
    lines = ["Ext,Called,direction,start,duration", f"201,+12025550100,out,{NOON},1", f"201,201,in,{NOON},1"]
    with pytest.raises(UserError, match="line 3: in incoming calls the line is its own peer"):
        calls_in(lines, fields=parse_map("subscriber=Ext,peer=Called"))


def test_a_data_frames_point_zero_makes_no_other_line(calls_in):
    calls = calls_in([f"{HEADER},peer,account", f"201.0,{NOON},1,202.0,7.0", f"v1.0,{NOON},2,,"])
    assert [(call.subscriber, call.peer, call.account) for call in calls] == [("201", "202", "7"), ("v1.0", None, "")]


@pytest.mark.parametrize(
    ("header", "guess"),
    [
        ("CLI,CLD,Connect Time,Duration", "subscriber=CLI,peer=CLD,start=Connect Time"),
        (
            "Trunk,CLI,CLD,Setup Time,Connect Time,End Time",
            "subscriber=Trunk,peer=CLD,caller_id=CLI,start=Connect Time|Setup Time,end=End Time",
        ),
        ("Caller,Callee,Direction,Date,Time,billsec", "from=Caller,to=Callee,start=Date+Time,duration=billsec"),
    ],
)
def test_usual_names_are_guessed(header, guess):
    assert guess_map([header], Dialect()) == parse_map(guess)


def test_parquet_from_a_data_frame_keeps_its_long_numbers(calls_in, tmp_path):
    columns = {"subscriber": [12025550143.0], "start": [NOON * 1000.0], "duration": [1.5], "raw": [b"\xff"]}
    for peer in 252612345678.0, b"252612345678":
        pyarrow.parquet.write_table(pa.table(columns | {"peer": [peer]}), path := tmp_path / "calls.parquet")
        [call] = calls_in(paths=path, bare_numbers="international")
        assert call[:4] == ("+12025550143", 0, 1.5, "+252612345678")


def test_a_call_may_end_on_the_day_after_its_one_date(calls_in):
    rows = ["subscriber,day,on,off", "a,2024-03-30,23:58:00,02:03:00", "b,2024-03-30,10:00:01,10:00:00"]
    calls = calls_in(rows, timezone="Europe/London", fields={"start": "day+on", "end": "day+off"})
    assert [call.duration for call in calls] == [65 * 60]  # the clocks went forward meanwhile
    assert [reject.reason for reject in calls.rejects] == ["negative_duration"]


@pytest.mark.parametrize(("title", "cell"), [("Duration (tenths)", 1500), ("Duration (hours)", 0.0416667)])
def test_tenths_and_hours(calls_in, title, cell):
    assert calls_in([f"subscriber,start,{title}", f"a,{NOON},{cell}"])[0].duration == 150


def test_costs_in_a_spreadsheets_own_encoding(calls_in, tmp_path):
    rows = [f"a;{NOON};{i};{cost}" for i, cost in enumerate(["1,50\xa0€", "£2.50", "3.5¢"])]
    (path := tmp_path / "calls.csv").write_bytes("\n".join(["subscriber;start;duration;cost", *rows]).encode("cp1252"))
    assert calls_in(paths=path).costs == [1.5, 2.5, -1]


def test_debeziums_rows_of_any_table_are_in_local_time(calls_in):
    call = {"subscriber": "a", "start": (NOON + 3600) * 1000, "duration": 1}
    flat = [json.dumps(call | {"subscriber": gone, "__deleted": gone}) for gone in ("false", "true")]
    assert [call[:2] for call in calls_in(flat, timezone="Europe/Paris")] == [("false", 0)]
    fields = {name: f"after.{name}" for name in call}
    assert calls_in([json.dumps({"after": call})], timezone="Europe/Paris", fields=fields)[0].start == 0


def test_a_refusal_names_its_cause(calls_in):
    with pytest.raises(UserError, match="two-digit year"):
        calls_in([HEADER, "a,1/31/24 12:00,1"])
    with pytest.raises(UserError, match="no column dst_user or"):
        calls_in(["method,callid,sip_code,time,src_user", f"INVITE,a,486,{NOON},201"], format="kamailio")
