import csv
import gzip
import io
import json
import os
import random
import threading
from datetime import datetime

import numpy as np
import pytest

from dialwatch.errors import UserError
from dialwatch.records import containers, tables
from dialwatch.records.dialect import Dialect, parse_map
from dialwatch.records.files import file_kind, order, read_calls, read_labels, read_messages
from dialwatch.records.messages import CallDecoder
from dialwatch_core.learning.labels import Label
from tools.datasets import data_folder

HEADER = "subscriber,start,duration\n"
CLEAN = HEADER + "07700900001,2024-01-31T12:00:00Z,90.5\n+447700900002,2024-02-01T12:00:00Z,0\n"
CALLS = [("07700900001", 1706702400_000, 90_500), ("+447700900002", 1706788800_000, 0)]
RECORDS = [{"subscriber": name, "start": start, "duration": ms / 1000} for name, start, ms in CALLS]
JSON_LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)


@pytest.fixture
def save(tmp_path):
    def save(content):
        path = tmp_path / "records"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


def listed(calls, columns=("start_ms", "duration_ms")):
    return list(zip(calls.subscribers(), *(calls.rows[name].tolist() for name in columns), strict=True))


def read(path, dialect=None, columns=("start_ms", "duration_ms")):
    rejects = []
    with read_calls(path, dialect or Dialect(), rejects.append) as file:
        return [call for calls in file.batches() for call in listed(calls, columns)], rejects


SAVED = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "title rows": 'sep=,\nCalls, by "subscriber"\n\nsubscriber,all\n' + CLEAN,
    "header case": CLEAN.replace(HEADER, " Subscriber ,START,Duration (s)\n"),
    "blank rows": CLEAN.replace("\n", "\n\n,,\n  \n"),
    "spaces": CLEAN.replace(",", " , "),
    "quotes": '"' + CLEAN.strip().replace(",", '","').replace("\n", '"\n"') + '"',
    "trailing separators": HEADER + CLEAN.removeprefix(HEADER).replace("\n", ",\n"),
    "repeated header": CLEAN + HEADER,
    "a note of two lines": CLEAN.replace("\n", ',"one, ""two""\nthree"\n').replace('"one, ""two""\nthree"', "n", 1),
    "Latin-1 in another column": CLEAN.replace("\n", ",café\n").encode("latin-1"),
    "day first": CLEAN.replace("2024-01-31T", "31/01/2024 ").replace("2024-02-01T", "01/02/2024 "),
    "month first": CLEAN.replace("2024-01-31T", "1/31/2024 ").replace("2024-02-01T", "2/1/2024 "),
    "gzip": gzip.compress(CLEAN.encode()),
    "JSON Lines": "\ufeff\n" + JSON_LINES.replace("\n", "\r\n\r\n"),
    "a JSON array": json.dumps(RECORDS, indent=1),
    "a page": json.dumps({"start": 0, "links": [{"rel": "next"}], "data": {"calls": RECORDS}}),
    "a page on each line": "".join(json.dumps({"value": page}) + "\n" for page in (RECORDS[:1], RECORDS[1:], [])),
    "pages appended": "".join(json.dumps({"calls": [record]}, indent=2) for record in RECORDS),
    "records with lists": JSON_LINES.replace("}", ', "hops": [{"at": 1}]}'),
    "two columns named cost": CLEAN.replace("\n", ",cost,Cost\n"),
    "JSON Lines, gzipped": gzip.compress(JSON_LINES.encode()),
}


@pytest.mark.parametrize("name", SAVED)
def test_files_as_people_save_them(save, name):
    assert read(save(SAVED[name])) == (CALLS, [])
    assert file_kind(save(SAVED[name]), Dialect()) == "calls"


UNUSABLE = [
    ("", "empty"),
    (HEADER, "no calls"),
    (CLEAN.replace("subscriber", "user"), "no column 'subscriber'.*'user'.*--map subscriber="),
    (CLEAN.replace("duration", "Duration (us)"), "no column 'duration'"),
    (CLEAN.replace(HEADER, "subscriber,start,duration,start\n"), "2 columns"),
    (JSON_LINES.replace("start", "time"), "line 1: start is missing.*--map"),
    (CLEAN.replace("Z", ""), "line 2.*--timezone"),
    (HEADER + "a,01/02/2024 12:00Z,1\na,02/02/2024 12:00Z,1\n", "line 2.*01/02/2024.*YYYY-MM-DD"),
    (HEADER + "a,13/02/2024 12:00Z,1\na,02/13/2024 12:00Z,1\n", "some the month"),
    (HEADER + "a,45322.520833,1\n", "dates as numbers"),
    ("subscriber;start;duration\na;1;20\na;2;1.234\n", "line 3.*thousands"),
    ("subscriber;start;duration\na;1;3.600\na;2;1.234,5\na;3;1.200\n", "line 2.*thousands"),
    ("subscriber;start;duration (ms)\na;1;145.210\n", "line 2.*145.210 may mark thousands"),
    (HEADER + "a,20240131,1\n", "dates as numbers"),
    (HEADER + "a,2190-01-01T00:00:00Z,1\n", "no row is usable.*2190"),
    (CLEAN.encode("utf-16"), "UTF-8"),
    (b"PK\x03\x04\x14\x00\x00", "save it as CSV"),
    (gzip.compress(CLEAN.encode())[:-9], "cut short"),
    (json.dumps([{"subscriber": "a"}], indent=1)[:-2], "JSON is damaged"),
    ("-- calls\nINSERT INTO cdr (src, billsec) VALUES\n('201', 40);\n", "SQL dump: export the table as CSV"),
    ("subscriber,start,time,duration\na,2024-01-31,12:00,1\n", "dates alone.*start=Date.Time"),
    ("a,2024-01-31T12:00:00Z,1\n", "no header.*--map subscriber=1"),
    ("subscriber,start,duration,direction\na,,,\na,1,1,2\na,2,1,1\n", "line 3: direction '2'.*--codes"),
]


@pytest.mark.parametrize(("content", "cause"), UNUSABLE, ids=[cause for _, cause in UNUSABLE])
def test_an_unusable_file_names_the_cause(save, content, cause):
    with pytest.raises(UserError, match=cause) as error:
        read(save(content))
    assert "\n" not in str(error.value)


def test_a_missing_file_and_a_mistyped_map(save, tmp_path):
    with pytest.raises(UserError, match="No such file"):
        read(tmp_path / "absent")
    for content in CLEAN, JSON_LINES:
        with pytest.raises(UserError, match="'othr'"):
            read(save(content), Dialect({"peer": "othr"}))


@pytest.mark.parametrize("block_chars", [60, 1 << 20])
def test_rejects_carry_their_line(save, monkeypatch, block_chars):
    monkeypatch.setattr(containers, "BLOCK_CHARS", block_chars)
    rows = ['a,1,1,"x\n\ny"', '"b,2,1,', "c,3,-1,", "", "d,4", "e,5,1," + "x" * 200_000, "f,6,1,", "g,7,1,,8"]
    calls, rejects = read(save("subscriber,start,duration,note\n" + "\n".join(rows)))
    assert calls == [("a", 1000, 1000), ("f", 6000, 1000)]
    expected = [(5, "malformed"), (6, "negative_duration"), (8, "malformed"), (9, "too_large"), (11, "malformed")]
    assert [reject[:2] for reject in rejects] == expected
    assert rejects[1].record == "c,3,-1,"


def test_what_the_csv_module_writes_is_read_back(save, monkeypatch):
    monkeypatch.setattr(containers, "BLOCK_CHARS", 700)
    rng = random.Random(2)
    text = io.StringIO()
    calls = [("a" + "".join(rng.choices('a,;"é ', k=4)) + "z", i * 1000, 0) for i in range(1, 1000)]
    notes = ("".join(rng.choices('ab,"\n', k=rng.randrange(6))) for _ in calls)
    rows = [(note, name, start // 1000, 0) for note, (name, start, _) in zip(notes, calls, strict=True)]
    csv.writer(text).writerows([("note", "subscriber", "start", "duration"), *rows])
    assert read(save(text.getvalue())) == (calls, [])


def test_damaged_rows_read_the_same_with_and_without_arrow(save, monkeypatch):
    monkeypatch.setattr(containers, "BLOCK_CHARS", 300)
    rng = random.Random(3)
    rows = []
    for i in range(2000):
        row = list(rng.choice(["s{0},{0},7,55", '"s{0}","{0}",7,"5,5"']).format(i))
        for _ in range(rng.choice([0, 0, 1, 2])):
            row.insert(rng.randrange(len(row) + 1), rng.choice('"",, \n\r\0é\ufeff'))
        rows.append("".join(row))
    path = save("subscriber,start,duration,peer\n" + "\n".join(rows))
    calls, rejects = read(path, columns=("start_ms", "duration_ms", "peer"))
    assert len(calls) > 1000 and len(rejects) > 250
    assert len(list(read_messages(path, Dialect(), lambda _: None))) == len(calls)
    monkeypatch.setattr(tables, "_only_plain_rows", lambda records, _: [""] * len(records))
    assert read(path, columns=("start_ms", "duration_ms", "peer")) == (calls, rejects)


@pytest.mark.parametrize("spread", [1, 30, 10**6])
def test_the_sort_is_stable_across_runs_on_disk(save, monkeypatch, spread):
    monkeypatch.setattr(containers, "BLOCK_CHARS", 1000)
    for name, value in ("RUN_BYTES", 10_000), ("PAGE_CALLS", 16), ("BATCH_CALLS", 100):
        monkeypatch.setattr(order, name, value)
    rng = random.Random(spread)
    calls = [(f"s{i}", rng.randint(1, spread) * 1000, rng.randrange(min(spread, 9)) * 1000) for i in range(3000)]
    path = save(HEADER + "".join(f"{name},{start // 1000},{ms // 1000}\n" for name, start, ms in calls))
    calls.sort(key=lambda call: call[1] + call[2])
    progress = []
    with read_calls(path, Dialect(), pytest.fail, progress.append) as file:
        assert len(file) == progress[-1] == 3000
        for _ in range(2):
            assert [call for batch in file.batches() for call in listed(batch)] == calls
        assert max(map(len, file.batches())) <= 116
        for n in 1, 40, 5000:
            assert file.last_ends(n) == [start + ms for _, start, ms in calls[-n:]]


def test_a_pipe_survives_being_asked_its_kind(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    writer = threading.Thread(target=path.write_bytes, args=[SAVED["gzip"]])
    writer.start()
    assert file_kind(path, Dialect()) == "calls"
    assert read(path) == (CALLS, [])
    writer.join()


def test_messages_keep_the_text_of_peer_and_id(save):
    path = save("user,start,duration,peer,direction,id\né,90,1.5,(202) 555-0100,Missed,007\nb,5,0,,,\n")
    dialect = Dialect({"subscriber": "user"})
    keys, values = zip(*read_messages(path, dialect, pytest.fail), strict=True)
    assert keys == (b"b", "é".encode())
    assert json.loads(values[1]) == {
        "subscriber": "é",
        "start": "1970-01-01T00:01:30Z",
        "duration": 1.5,
        "peer": "(202) 555-0100",
        "direction": "in",
        "id": "007",
    }
    columns = "start_ms", "duration_ms", "peer", "direction", "ident"
    sent = CallDecoder(Dialect()).decode(values, np.zeros(2, int)).calls
    assert listed(sent, columns) == read(path, dialect, columns)[0]


def test_labels(save):
    path = save("Verdicts\nSubscriber;Label;At;Known\n007;FRAUD;60;120\n008;normal\n009;unsure;;\n")
    rejects = []
    assert file_kind(path, Dialect()) == "labels"
    labels = read_labels(path, Dialect(), rejects.append)
    assert labels == [Label("007", True, None, 60_000, 120_000), Label("008", False)]
    assert [reject[:2] for reject in rejects] == [(5, "unreadable_field")]
    path = save('{"subscriber": "007", "label": false}')
    assert file_kind(path, Dialect()) == "labels"
    assert read_labels(path, Dialect(format="asterisk"), pytest.fail) == [Label("007", False)]


def test_each_time_column_of_labels_is_judged_apart(save):
    text = "subscriber,label,at,known\na,fraud,60,{}\nb,fraud,60,{}\n"
    labels = read_labels(save(text.format("02/01/1970", "13/01/1970")), Dialect(timezone="UTC"), pytest.fail)
    assert labels[0].known == 86_400_000
    with pytest.raises(UserError, match="dates as numbers"):
        read_labels(save(text.format(45324, 45342)), Dialect(), pytest.fail)


def test_nodobo_reads_as_with_strptime():
    folder = data_folder("nodobo") or pytest.skip("the Nodobo calls are not under DIALWATCH_DATA")
    expected = []
    for row in csv.DictReader((folder / "calls.csv").read_text().splitlines()):
        start = int(datetime.strptime(row["timestamp"], "%a %b %d %H:%M:%S %z %Y").timestamp())
        expected.append((row["user"], start * 1000, int(row["duration"]) * 1000))
    dialect = Dialect(parse_map("subscriber=user,start=timestamp,peer=other"))
    assert read(folder / "calls.csv", dialect) == (sorted(expected, key=lambda call: call[1] + call[2]), [])


def test_reddit():
    folder = data_folder("reddit") or pytest.skip("the Reddit comments are not under DIALWATCH_DATA")
    with read_calls(folder / "calls.csv.gz", Dialect(), pytest.fail) as file:
        ends = np.concatenate([calls.ends for calls in file.batches()])
    assert len(ends) == 511_658 and (np.diff(ends) >= 0).all()
    labels = read_labels(folder / "labels.csv", Dialect(), pytest.fail)
    assert (len(labels), sum(label.fraud for label in labels)) == (518, 19)
