"""Several files, workbooks, columns by position, and declared units and codes."""

import csv
import gzip
import json
from datetime import datetime, time

import openpyxl
import pytest

from dialwatch.errors import UserError
from dialwatch.records import notes
from dialwatch.records.dialect import Dialect, parse_map, split_unit
from dialwatch.records.files import file_kind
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
    assert set(calls.report.counts) == {notes.REPEATED_HOUR, notes.UNANSWERED_TALK}
    assert not calls_in([f"{HEADER},Status", "a,2024-10-27 00:30:00Z,0,busy"], timezone="Europe/London").report.counts


@pytest.mark.parametrize("cost", ["1234.5", "1 234,50", "1,234.50", "€1.234,50", "CHF 1'234.50"])
def test_a_cost_with_its_thousands_marked(calls_in, cost):
    assert calls_in([f"{HEADER},cost", f'a,{NOON},60,"{cost}"']).costs == [1234.5]


def test_likely_milliseconds_and_rounded_peers_are_reported(calls_in):
    lines = [f"{HEADER},peer", *(f"a,{NOON},{ms},2.52612E+11" for ms in (45210, 0, 12034, 900))]
    assert set(calls_in(lines).report.counts) == {notes.MILLISECONDS, notes.ROUNDED_PEERS}
    assert set(calls_in(lines, duration_unit="s").report.counts) == {notes.ROUNDED_PEERS}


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


def test_a_title_that_says_utc(calls_in):
    lines = ["subscriber,Start (UTC),duration", "a,2024-01-31 12:00:00,60"]
    settings = {"fields": {"start": "Start (UTC)"}, "timezone": "Europe/Paris"}
    assert set(calls_in(lines, **settings).report.counts) == {notes.UTC_TITLE}
    calls = calls_in(lines, log_timezone="UTC", **settings)
    assert (calls[0].start, calls.report.counts) == (0, {})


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
