import gzip
import json
import os
import random
import shutil
import time

import pytest

from dialwatch.cli import following
from dialwatch.errors import UserError
from dialwatch.records import stream
from dialwatch.records.dialect import Dialect
from dialwatch.records.files import read_messages
from dialwatch.records.files import tail as tailing
from tests.records.pbx import TRUNKS, Pbx, row

HEADER = "subscriber,start,duration\n"


class Kafka:
    """Keeps what was flushed. The rest is lost in a crash."""

    calls_topic = "calls"

    def __init__(self):
        self.kept = []
        self.unflushed = []

    def call(self, key, value):
        self.unflushed.append((key, value))

    def flush(self):
        self.kept += self.unflushed
        self.unflushed = []

    @property
    def subscribers(self):
        return [key.decode() for key, _ in self.kept]


@pytest.fixture
def kafka():
    return Kafka()


@pytest.fixture
def start(kafka, tmp_path, monkeypatch):
    monkeypatch.setattr(following, "CHECKPOINT_SECONDS", 0)

    def start(path, dialect=None):
        kafka.unflushed = []
        return following.FileFollower(path, dialect or Dialect(), kafka, tmp_path / "checkpoint", None)

    return start


def append(path, text):
    with path.open("a") as file:
        file.write(text)


@pytest.mark.parametrize("header", ["", HEADER])
@pytest.mark.parametrize("seed", range(2))
def test_each_line_is_sent_once_through_rotations_and_restarts(start, kafka, tmp_path, monkeypatch, seed, header):
    monkeypatch.setattr(tailing, "SETTLED_SECONDS", 0)
    monkeypatch.setattr(tailing, "BLOCK_BYTES", 100)
    monkeypatch.setattr(tailing, "_CHECKED_BYTES", 64)
    rng = random.Random(seed)
    live = tmp_path / "Master.csv"
    (tmp_path / "Master.csv.0").write_text(HEADER + "history,1,1\n")
    os.utime(tmp_path / "Master.csv.0", (1, 1))
    live.write_text(header)
    dialect = Dialect() if header else Dialect({"subscriber": "1", "start": "2", "duration": "3"})
    follower = start(live, dialect)
    follower.turn()
    written = []
    for step in range(1, 80):
        written.append(f"line{step}")
        append(live, f"line{step},17000")
        if rng.random() < 0.5:
            follower.turn()  # in the middle of a line
        append(live, f"{step:05},60\n")
        rotated = tmp_path / f"Master.csv.{step}"
        match rng.choice(["rename", "copy", "compress", *[None] * 9]):
            case "rename":
                live.rename(rotated)
                live.write_text(header)
            case "copy":
                shutil.copy(live, rotated)
                live.write_text(header)
            case "compress":
                rotated.with_suffix(f".{step}.gz").write_bytes(gzip.compress(live.read_bytes()))
                live.unlink()
                live.write_text(header)
        if rng.random() < 0.2:
            follower = start(live, dialect)
    follower.turn()
    assert sorted(kafka.subscribers) == sorted(written)


def test_a_crash_loses_neither_held_legs_nor_calls_that_kafka_had_not_taken(start, kafka, tmp_path, monkeypatch):
    dialect = Dialect(format="asterisk", timezone="UTC", trunks=TRUNKS, region="GB")
    pbx = Pbx(1)
    for at in range(0, 100, 20):
        pbx.anything(at)
    live = tmp_path / "Master.csv"
    live.touch()
    monkeypatch.setattr(stream, "QUIET_MS", 10**6)
    for line in pbx.rows():
        append(live, line + "\n")
        start(live, dialect).turn()
    monkeypatch.setattr(stream, "QUIET_MS", 0)
    with monkeypatch.context() as outage, pytest.raises(ZeroDivisionError):
        outage.setattr(kafka, "flush", lambda: 1 / 0)
        start(live, dialect).turn()
    start(live, dialect).turn()
    assert sorted(kafka.kept) == sorted(read_messages(live, dialect, pytest.fail))
    assert len(kafka.kept) == len(pbx.calls)


def test_a_spool_directory(start, kafka, tmp_path, capsys):
    spool = tmp_path / "spool"
    spool.mkdir()
    follower = start(spool)
    (spool / "a.csv").write_text('subscriber,start,duration,note\na,1,1,\nnoted,1,1,"two\nlines"\nbad,soon,1,\n')
    (spool / "b.csv").write_text("duration;start;subscriber\r\n1;1;b\r\n1;1;unended")
    (spool / "c.json").write_text(json.dumps([{"subscriber": "c", "start": 1, "duration": 1}], indent=1))
    (spool / "cut.json").write_text('[{"subscriber": ')
    (spool / "d.csv.tmp").write_text(HEADER + "d,1,1\n")
    follower.turn()
    append(spool / "a.csv", "later,1,1,\n")
    follower.turn()
    assert sorted(kafka.subscribers) == ["a", "b", "later", "noted"]
    assert "a.csv, line 5" in " ".join(capsys.readouterr().err.split())

    (spool / "d.csv.tmp").rename(spool / "d.csv")
    for path in spool.iterdir():
        os.utime(path, (time.time() - 60,) * 2)
    follower.turn()
    start(spool).turn()
    assert sorted(kafka.subscribers) == ["a", "b", "c", "d", "later", "noted", "unended"]
    assert "cut short" in capsys.readouterr().err


def test_wrong_flags_stop_it_before_the_file_counts_as_read(start, kafka, tmp_path):
    live = tmp_path / "calls.csv"
    with pytest.raises(UserError, match="no such file"):
        start(live)
    live.write_text(HEADER + "a,2024-01-31 12:00:00,1\n")
    with pytest.raises(UserError, match=r"line 2.*--timezone"):
        start(live).turn()
    start(live, Dialect(timezone="UTC")).turn()
    assert kafka.subscribers == ["a"]
    (tmp_path / "checkpoint").write_text("cut")
    with pytest.raises(UserError, match="Delete it"):
        start(live)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (HEADER + "a,2024-01-31,1\n", "dates alone"),
        (HEADER + "a,45322.5,1\n", "dates as numbers"),
        ("subscriber;start;duration\na;1;1.234\na;1;5\n", "may mark thousands"),
    ],
)
def test_a_file_that_would_be_misread_is_not_sent(start, kafka, tmp_path, capsys, text, cause):
    spool = tmp_path / "spool"
    spool.mkdir()
    (bad := spool / "bad.csv").write_text(text)
    with pytest.raises(UserError, match=f"line 2: .*{cause}"):
        start(spool, Dialect(timezone="UTC")).turn()

    bad.unlink()
    (spool / "good.csv").write_text(HEADER + "good,1,1\n")
    follower = start(spool, Dialect(timezone="UTC"))
    follower.turn()
    bad.write_text(text)
    follower.turn()
    assert kafka.subscribers == ["good"]
    assert cause in " ".join(capsys.readouterr().err.split())


def test_a_followed_file_that_seems_misread_is_not_sent(start, kafka, tmp_path, monkeypatch):
    monkeypatch.setattr(stream, "QUIET_MS", 0)
    (live := tmp_path / "calls.csv").write_text(HEADER + "a,1,45210\nb,1,12034\nc,1,80450\n")
    with pytest.raises(UserError, match="--duration-unit ms"):
        start(live).turn()

    (tmp_path / "checkpoint").unlink(missing_ok=True)
    live.write_text(row("07700900123", "201", "PJSIP/trunk-01", "PJSIP/201-02", 0, 5, 65) + "\n")
    for _ in range(2):
        with pytest.raises(UserError, match="try --trunks trunk"):
            start(live, Dialect(format="asterisk", timezone="UTC")).turn()
    assert kafka.kept + kafka.unflushed == []


def test_a_rotation_between_listing_and_opening_loses_no_file(tmp_path):
    (live := tmp_path / "calls.csv").touch()
    tail = tailing.FileTail(live, Dialect(), tailing.TailProgress(0), pytest.fail)
    for age, name in (90, "calls.csv.2"), (60, "calls.csv.1"), (30, "calls.csv"):
        (tmp_path / name).write_text(f"{age}\n")
        os.utime(tmp_path / name, (time.time() - age,) * 2)
    blocks = tail.new_blocks()
    first = next(blocks)
    for old, new in ("calls.csv.2", "calls.csv.3"), ("calls.csv.1", "calls.csv.2"), ("calls.csv", "calls.csv.1"):
        (tmp_path / old).rename(tmp_path / new)
    live.write_text("0\n")
    read = [first, *blocks, *tail.new_blocks()]
    assert [record for block in read for record in block.lines.records] == ["90", "60", "30", "0"]


def test_a_long_stop_does_not_part_the_legs_of_a_call(start, kafka, tmp_path, monkeypatch):
    dialect = Dialect(format="asterisk", timezone="UTC", trunks=("trunk",))
    rang, answered, other = (
        f",07700900123,600,in,,PJSIP/trunk-0{call},PJSIP/{line}-01,Dial,,2024-01-31 12:00:00,{rest},BILLING,{call}.1\n"
        for call, line, rest in (
            (1, 201, ",2024-01-31 12:00:05,5,0,NO ANSWER"),
            (1, 202, "2024-01-31 12:00:05,2024-01-31 12:00:25,25,20,ANSWERED"),
            (2, 203, ",2024-01-31 12:00:05,5,0,NO ANSWER"),
        )
    )
    (live := tmp_path / "Master.csv").write_text(rang)
    start(live, dialect).turn()
    append(live, other)
    live.rename(tmp_path / "Master.csv.1")
    live.write_text(answered)
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now + 60)
    follower = start(live, dialect)
    follower.turn()
    monkeypatch.setattr(time, "time", lambda: now + 120)
    follower.turn()
    assert sorted(kafka.subscribers) == ["202", "203"]
