"""The commands that work on files."""

import csv
import gzip
import json
import os
import subprocess
import sys
from datetime import datetime
from pathlib import Path

import pytest

from dialwatch.storage.envelope import load_model
from tests.reference import minute_counts

CLEAN = (
    "subscriber,start,duration\n007,2026-01-05T10:00:30Z,90\n007,2026-01-05T10:20:00Z,0\n+44,2026-01-05T10:30:00Z,60\n"
)


def lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def scores_of(cli, text, *flags, name="calls.csv"):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    ran = cli("replay", name, "--scores", "scores.jsonl", *flags)
    return {score["subscriber"]: score for score in lines("scores.jsonl")}, ran.err


def test_replay_ranks_nodobo_with_exact_counts(cli, data):
    path = data("nodobo") / "calls.csv"
    cli(
        "replay",
        path,
        "--map",
        "subscriber=user,start=timestamp,peer=other",
        "--scores",
        "s",
        "--until",
        "2010-11-01T00:00Z",
    )
    with path.open() as file:
        rows = list(csv.DictReader(file))
    scores = lines("s")
    assert len(scores) > 20
    assert [score["score"] for score in scores] == sorted((score["score"] for score in scores), reverse=True)
    for score in scores:
        own = [row for row in rows if row["user"] == score["subscriber"]]
        starts = [int(datetime.strptime(row["timestamp"], "%a %b %d %H:%M:%S %z %Y").timestamp()) for row in own]
        spans = [(1000 * start, 1000 * int(row["duration"])) for start, row in zip(starts, own, strict=True)]
        assert score["counts"] == minute_counts(spans, 1_288_569_600_000, 14 * 1440)


def test_a_file_as_a_spreadsheet_saves_it_scores_like_a_clean_one(cli):
    clean, _ = scores_of(cli, CLEAN, "--window", "1h")
    saved = "\ufeffCalls in January;;\r\n;;\r\n" + CLEAN.upper().replace(",", ";").replace("\n", "\r\n\r\n")
    assert scores_of(cli, gzip.compress(saved.encode()), "--window", "1h", name="calls.csv.gz")[0] == clean
    assert (clean["007"]["counts"], clean["007"]["basis"]) == ([[57, 1], [1, 1]], "novelty")


def test_rejects_are_counted_and_a_lone_late_call_does_not_set_the_end(cli):
    text = CLEAN + "9,2026-01-05T10:00:00Z,-1\n9,soon,1\n8,2026-06-01T00:00:00Z,1\n"
    scores, err = scores_of(cli, text, "--dead-letters", "dead")
    assert scores == scores_of(cli, CLEAN)[0]
    assert all(text in err for text in ("1 negative_duration", "1 unreadable_field", "2026-06-01"))
    assert [letter["line"] for letter in lines("dead")] == [5, 6]


def test_users_text_stays_text(cli):
    Path("calls.csv").write_text(CLEAN.replace("007", "[red]x\u202e"))
    assert "[red]x\\u202e" in cli("replay", "calls.csv").out


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("replay absent.csv", "absent.csv"),
        ("replay calls.csv --window 5", "'5'"),
        ("replay calls.csv --until never", "--until"),
        ("replay calls.csv --map subscriber=user", "user"),
        ("replay calls.csv --format asterisk", "asterisk"),
        ("replay calls.csv --model calls.csv", "not a dialwatch model"),
        ("replay calls.csv --scores calls.csv", "overwritten"),
        ("replay calls.csv --scores no/such", "folder"),
        ("train calls.csv --labels labels.csv --save-model m", "both classes"),
        ("simulate", "--calls"),
        ("simulate --calls c.csv --subscribers 99999999", "subscribers"),
    ],
)
def test_an_unusable_file_or_setting_exits_2_with_one_line(cli, words, cause):
    Path("calls.csv").write_text(CLEAN)
    Path("labels.csv").write_text("subscriber,label\n007,fraud\n")
    (line,) = cli(*words.split(), status=2).err.splitlines()
    assert cause in line
    assert Path("calls.csv").read_text() == CLEAN


@pytest.mark.parametrize("flags", [[], ["--channels", "minute", "--rule", "paper", "--prototypes", "4"]])
def test_a_trained_model_carries_its_shape_into_replay(cli, little_files, flags):
    calls = little_files / "calls.csv"
    cli("train", calls, "--labels", little_files / "labels.csv", "--save-model", "m", "--window", "2d", *flags)
    cli("replay", calls, "--model", "m", "--scores", "s", "--alerts", "a")
    assert {(sum(map(sum, score["counts"])), score["basis"]) for score in lines("s")} == {(2880, "codebook")}
    assert all({"id", "subscriber", "state", "at", "score", "model", "reasons"} <= set(alert) for alert in lines("a"))


def test_replay_learns_labels_and_roles_the_same_way_twice(cli, little_files, little_traffic):
    calls = little_files / "calls.csv"
    for name in ("first", "second"):
        cli("replay", calls, "--labels", little_files / "labels.csv", "--save-model", name)
    assert Path("first").read_bytes() == Path("second").read_bytes()
    assert load_model("first").labels > 0.8 * len(little_traffic.labels)
    assert "of calls" in cli("roles", "--model", "first", "--picture", "roles.png").out
    assert Path("roles.png").read_bytes().startswith(b"\x89PNG")


def test_help_loads_no_numba():
    ran = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "dialwatch", "--help"], capture_output=True, text=True
    )
    assert "replay" in ran.stdout
    assert "numba" not in ran.stderr


def test_the_demo_alerts_and_learns():
    """With fewer lines, since the whole demo takes a minute of processor time."""
    smaller = "from dialwatch.cli import demo, main; demo.SUBSCRIBERS = 200; demo.PLAY_SECONDS = 6; main()"
    ran = subprocess.run([sys.executable, "-c", smaller, "demo"], capture_output=True, text=True, timeout=300)
    assert ran.returncode == 0, ran.stderr
    assert "alert  +444" in ran.stdout
    assert "fraud prototypes" in ran.stdout
    assert "the gate refuses the line's high-cost calls" in ran.stdout


@pytest.mark.parametrize("command", ["inspect", "replay"])
def test_a_command_on_a_file_imports_no_slow_library_that_it_has_no_use_for(command, tmp_path):
    (tmp_path / "calls.csv").write_text("subscriber,start,duration\n1,1767571200,30\n")
    words = [sys.executable, "-X", "importtime", "-m", "dialwatch", command, tmp_path / "calls.csv"]
    env = {name: value for name, value in os.environ.items() if not name.startswith("DIALWATCH_")}
    imports = subprocess.run(words, env=env, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition(" ")[2] for line in imports.splitlines()}
    assert "numba" in imported
    assert not imported & {"confluent_kafka", "pydantic_settings", "pandas", "fastapi", "matplotlib", "structlog"}
