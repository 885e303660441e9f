import random
import subprocess
import sys
from datetime import UTC, datetime, timedelta, timezone
from email.utils import format_datetime

import pytest

from dialwatch.errors import UserError
from dialwatch.records.dialect import Dialect, parse_map
from dialwatch.records.times import format_time, parse_time

NOON = 1706702400_000  # 2024-01-31T12:00:00Z


@pytest.mark.parametrize(
    "value",
    [
        *(1706702400, 1706702400.0, NOON, "1706702400", "1706702400000", " 1706702400.000 "),
        *("2024-01-31T12:00:00Z", "2024-01-31t12:00z", "2024-01-31 17:30:00+05:30", "20240131T120000Z"),
        *("2024-01-31 07:00:00 -0500", "2024-01-31 13:00:00+01", "2024-01-31 12:00:00 +0000 UTC"),
        *("Wed, 31 Jan 2024 12:00:00 GMT", "Wed Jan 31 13:00:00 +0100 2024", "2024/01/31 13:00 GMT+1"),
        *("31.01.2024 12:00 UTC", "1/31/2024 12:00:00 PM UTC", "January 31, 2024 1:00 pm +01:00"),
        datetime(2024, 1, 31, 12, tzinfo=UTC),
    ],
)
def test_spellings_of_one_moment(value):
    assert parse_time(str(value), None) == parse_time(str(value), "Asia/Tokyo") == NOON


def test_agrees_with_the_standard_library():
    rng = random.Random(0)
    for _ in range(2000):
        seconds = rng.randrange(7_000_000_000)
        moment = datetime.fromtimestamp(seconds, timezone(timedelta(minutes=15 * rng.randint(-48, 56))))
        for text in moment.isoformat(), format_datetime(moment), moment.strftime("%a %b %d %H:%M:%S %z %Y"):
            assert parse_time(text, None) == seconds * 1000
        ms = seconds * 1000 + rng.randrange(1000)
        assert parse_time(format_time(ms), None) == ms


def test_milliseconds_are_written_only_when_there_are_some():
    assert [format_time(NOON), format_time(NOON + 50)] == ["2024-01-31T12:00:00Z", "2024-01-31T12:00:00.050Z"]


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("2024-01-31 12:00:00", "--timezone"),
        ("01/02/2024 12:00Z", "day or month first"),
        ("2024-01-31 12:00 CST", "is in CST"),
        ("31/01/24 12:00Z", "two-digit year"),
        ("2024-02-30T12:00:00Z", "not a time"),
        ("12:00:00Z", "not a time"),
        (True, "not a time"),
        (float("inf"), "not a time"),
        ("1969-12-31T23:59:59Z", "1970"),
        (NOON // 100, "2200"),
    ],
)
def test_nothing_is_guessed(value, cause):
    with pytest.raises(UserError, match=cause):
        parse_time(str(value), None)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"fields": {"user": "subscriber"}}, "no field 'user'"),
        ({"label_fields": {"start": "x"}}, "no field 'start'"),
        ({"fields": {"peer": "a", "id": "a.b"}}, "both mapped"),
        ({"timezone": "Europe"}, "time zone"),
        ({"format": "strowger"}, "asterisk"),
        ({"duration_unit": "weeks"}, "ms, cs, ds, min, h"),
        ({"codes": (("2", "out"),)}, "MEANING=CODE"),
        ({"codes": (("in", "a"), ("out", "A"))}, "both out and in"),
        ({"trunks": ("*",)}, "no line inside"),
        ({"max_duration_seconds": 21 * 86400}, "max_duration_seconds"),
    ],
)
def test_a_bad_setting_is_named(settings, cause):
    with pytest.raises(UserError, match=cause):
        Dialect(**settings)


def test_maps():
    assert parse_map("subscriber=user, start = a.b,") == {"subscriber": "user", "start": "a.b"}
    for text in "subscriber", "start=a,start=b":
        with pytest.raises(UserError):
            parse_map(text)


@pytest.mark.parametrize(("module", "heavy"), [("dialect", "numpy"), ("messages", "pyarrow")])
def test_imports_stay_light(module, heavy):
    code = f"import sys, dialwatch.records.{module}; sys.exit({heavy!r} in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
