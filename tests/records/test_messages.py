import json
import random
from datetime import UTC, datetime, timedelta, timezone
from email.utils import format_datetime

import numpy as np
import pytest

from dialwatch.errors import UserError
from dialwatch.records import rules, scanners
from dialwatch.records.dialect import Dialect
from dialwatch.records.messages import REASONS, CallDecoder, Reject, decode_label, encode_label
from dialwatch_core.calls import IN, OUT, UNRATED, peer_text
from dialwatch_core.learning.labels import Label

CALL = {"subscriber": "07700900001", "start": 1706702400, "duration": 60}
NESTED = Dialect({"subscriber": "a.line.number", "start": "a.when", "peer": "b.number"})
ODD = [None, True, -1, 0, 1.5, 2**63, 10**30, 1e300, "", " ", " x ", "é", "\0", "x" * 300, [], {}, [1], "1e3"]


def message(**changes):
    return json.dumps(CALL | changes).encode()


def decode(values, dialect=None, timestamp=0):
    return CallDecoder(dialect or Dialect()).decode(values, np.full(len(values), timestamp))


def rows(calls):
    columns = (calls.rows[name].tolist() for name in ("start_ms", "duration_ms", "peer", "direction", "ident"))
    return list(zip(calls.subscribers(), *columns, strict=True))


def rows_with_money(calls):
    return [(*row, *money) for row, *money in zip(rows(calls), calls.accounts(), calls.rows["cost"], strict=True)]


def outcomes(decoded):
    found = dict(zip(decoded.index.tolist(), rows_with_money(decoded.calls), strict=True))
    assert not found.keys() & {reject.index for reject in decoded.rejects}
    return found | {reject.index: reject[1:] for reject in decoded.rejects}


def mutate(rng, text, alphabet):
    text = list(text)
    for _ in range(rng.randint(1, 2)):
        at = rng.randrange(len(text) + 1)
        text[at : at + rng.randint(0, 1)] = rng.choices(alphabet, k=rng.randint(0, 1))
    return text


def random_call(rng):
    seconds = rng.choice([rng.randrange(7 * 10**9), 1729990800 + rng.randint(-7200, 7200)])
    moment = datetime.fromtimestamp(seconds, timezone(timedelta(minutes=30 * rng.randint(-20, 20))))
    moment += timedelta(microseconds=rng.choice([0, rng.randrange(10**6)]))
    starts = [seconds, seconds * 1000, moment.timestamp(), str(moment.timestamp()), moment.isoformat()]
    starts += [f"{moment:%Y/%m/%d %H:%M:%S}", format_datetime(moment)]
    return {
        "subscriber": rng.choice([f"+4477009{rng.randrange(1000):05}", rng.randrange(2**63), "x" * 40]),
        "start": rng.choice([*starts, str(moment.replace(tzinfo=None)), f"{moment:%Y-%m-%dT%H:%M:%S}Z"]),
        "duration": rng.choice([0, 200, 86400, rng.random() * 1000, str(rng.random() * 100), "01:02:03"]),
        "peer": rng.choice([None, "", "+12025550100", "sip:a@example.com", 2025550100]),
        "direction": rng.choice([None, "out", "IN", "Missed", "outgoing"]),
        "id": rng.choice([None, "a" * rng.randrange(300), rng.randrange(70000)]),
        "account": rng.choice([None, "acme", "Müller", 42]),
        "cost": rng.choice([None, 0, rng.random(), f"{rng.random() * 9:.4f}", f"{rng.random() * 2:.3f}", "0,125"]),
    }


def test_fields():
    calls = decode([message(subscriber="+07", duration=1.25, peer="0012025550100", direction="Missed")]).calls
    [(subscriber, start, duration, peer, direction, _)] = rows(calls)
    assert (subscriber, start, duration, direction) == ("+07", 1706702400000, 1250, IN)
    assert peer_text(peer) == "+12025550100"


@pytest.mark.parametrize(
    "duration", [1200, 1200.0, "1200,0", "0:20:00", "1200 s", "1.2e3", "1,200.0", "1.200,0", "1\xa0200"]
)
def test_spellings_of_a_duration(duration):
    assert decode([message(duration=duration)]).calls.rows["duration_ms"].tolist() == [1_200_000]


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        *((value, "malformed") for value in (None, b"", b"[1]", b"{", message() * 2, b"[" * 60000)),
        (b'{"subscriber":"\xff","start":1,"duration":1}', "malformed"),
        (message(note="x" * 65536), "too_large"),
        (message(subscriber=" "), "missing_field"),
        (message(start=None), "missing_field"),
        (message(subscriber="4.477E+11"), "unreadable_field"),
        (message(direction="sideways"), "unreadable_field"),
        (message(duration="1,234"), "unreadable_field"),
        (message(duration="1:30"), "unreadable_field"),
        (message(duration=True), "unreadable_field"),
        (message(start="2024-01-31 12:00:00"), "ambiguous_time"),
        (message(duration=-0.0001), "negative_duration"),
        (message(duration=86400.001), "duration_too_long"),
        (message(subscriber="é" * 129), "subscriber_too_long"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_reject_leaves_its_neighbours_alone(value, reason):
    decoded = decode([message(subscriber="a"), value, message(subscriber="é" * 128)])
    assert [reject[:2] for reject in decoded.rejects] == [(1, reason)]
    assert (decoded.calls.subscribers(), decoded.index.tolist()) == (["a", "é" * 128], [0, 2])


@pytest.mark.parametrize("odd", [b"true", b"[1]", b'{"a":1}', b"-1", b"1e999", b'"\xff"', b'"a\\u0000"', b'"4.4E+11"'])
def test_an_odd_account_or_cost_is_absent_and_rejects_nothing(odd):
    value = message()[:-1] + b', "account": %b, "cost": %b}' % (odd, odd)
    calls = decode([value, message(account=" acme ", cost="$0.0085")]).calls
    assert calls.accounts() == ["-1" if odd == b"-1" else "", "acme"]
    assert calls.rows["cost"].tolist() == pytest.approx([UNRATED, 0.0085])


def test_a_region_gives_calls_and_labels_one_spelling():
    dialect = Dialect(region="GB")
    values = [message(subscriber=name, peer="0012025550100") for name in ("02079460001", " +44 20 7946 0001")]
    label = decode_label(b'{"subscriber": "020 7946 0001", "label": "fraud"}', dialect)
    assert {*decode(values, dialect).calls.subscribers(), label.subscriber} == {"+442079460001"}


def test_halves_of_a_message_do_not_join():
    assert len(decode([message()[:-1], b"}"]).rejects) == 2


@pytest.mark.parametrize(("timestamp", "kept"), [(1706698860_000, 1), (1706698859_999, 0), (0, 1), (-1, 1)])
def test_a_call_may_end_an_hour_after_its_timestamp(timestamp, kept):
    decoded = decode([message()], timestamp=timestamp)
    assert (len(decoded.calls), [r.reason for r in decoded.rejects]) == (kept, ["in_the_future"] * (1 - kept))


@pytest.mark.parametrize("b", [{}, {"b": None}, {"b": {"number": None}}])
def test_nested_names(b):
    record = {"duration": 5, "a": {"when": 60, "line": {"number": "007"}}, "direction": "out", "start": 1}
    calls = decode([json.dumps(record | b).encode()], NESTED).calls
    assert rows(calls) == [("007", 60_000, 5000, 0, OUT, 0)]


def test_a_mapped_name_loses_its_usual_meaning():
    calls = decode([message(peer="2025550100")], Dialect({"subscriber": "peer"})).calls
    assert rows(calls) == [("2025550100", 1706702400000, 60_000, 0, 0, 0)]


@pytest.mark.parametrize(
    ("zone", "local", "utc"),
    [
        ("Europe/London", "2024-10-27 01:30:00", "2024-10-27 00:30:00Z"),  # happens twice: the first
        ("Europe/London", "2024-10-27 02:00:00", "2024-10-27 02:00:00Z"),
        ("Europe/London", "2024-03-31 01:30:00", "2024-03-31 01:30:00Z"),  # skipped: the offset before
        ("Europe/London", "2024-03-31 02:00:00", "2024-03-31 01:00:00Z"),
        ("Australia/Lord_Howe", "2024-10-06 02:45:00", "2024-10-05 15:45:00Z"),  # changes within the hour
    ],
)
def test_daylight_saving(zone, local, utc):
    starts = decode([message(start=local), message(start=utc)], Dialect(timezone=zone)).calls.rows["start_ms"]
    assert starts[0] == starts[1]


def test_the_kernel_agrees_with_the_rules(monkeypatch):
    rng = random.Random(1)
    records = [random_call(rng) for _ in range(8000)]
    decoder = CallDecoder(Dialect(timezone="Europe/London"))
    for record in records[::2]:
        name = rng.choice([*record, "start", "start"])
        changed = "".join(mutate(rng, str(record[name]), "0123456789 .,:+-/TZE\xa0"))
        record[name] = rng.choice([changed, changed, rng.choice(ODD)])
    values = [json.dumps(record).encode() for record in records]
    parsed = []
    check_time = rules.check_time
    monkeypatch.setattr(rules, "check_time", lambda *args, **more: parsed.append(1) or check_time(*args, **more))
    found = outcomes(decoder.decode(values, np.zeros(len(records), int)))
    assert len(parsed) < len(records) / 2
    for name in "read_times", "read_decimals", "read_clocks":
        monkeypatch.setattr(scanners, name, lambda column, *_: np.full(len(column.offsets) - 1, scanners.UNREAD))
    monkeypatch.setattr(scanners, "are_names", lambda column, _: np.zeros(len(column.offsets) - 1, bool))
    assert outcomes(decoder.decode(values, np.zeros(len(records), int))) == found
    for i, record in enumerate(records[:600]):
        try:
            [expected] = rows_with_money(decoder.one(record))
        except UserError as fault:
            expected = fault.reason, fault.detail
        assert found[i] == expected, record


@pytest.mark.parametrize("name", ["plain", "nested", "twilio", "freeswitch-json"])
def test_fuzzed_messages_never_raise_nor_depend_on_their_batch(name):
    rng = random.Random(name)
    dialect = {"plain": Dialect(), "nested": NESTED}.get(name) or Dialect(format=name)
    values = []
    for _ in range(1800):
        call = random_call(rng) | {"label": "fraud", "sid": "CA1", "status": "completed"}
        call[rng.choice([*call, "at", "alert"])] = rng.choice(ODD)
        number = call["subscriber"]
        when = call["start"]
        call |= {"a": {"when": when, "line": {"number": number}}, "b": rng.choice(ODD), "from": number}
        call["variables"] = {"start_epoch": when, "answer_epoch": "0", "billsec": call["duration"]}
        call["callflow"] = rng.choice([[{"caller_profile": {"caller_id_number": number}}], rng.choice(ODD)])
        call |= {"start_time": when, "direction": "outbound"}
        data = json.dumps(call).encode()
        values.append(rng.choice([data, bytes(mutate(rng, data, range(256))), rng.randbytes(20)]))
    whole = outcomes(decode(values, dialect))
    assert sorted(whole) == list(range(len(values)))
    assert 60 < sum(len(found) > 2 for found in whole.values()) < 1200
    assert all(found[0] in REASONS and found[1].encode() for found in whole.values() if len(found) == 2)
    for first in range(0, len(values), 90):
        part = outcomes(decode(values[first : first + 15], dialect))
        assert part == {i: whole[first + i] for i in range(15)}
    for value in values:
        label = decode_label(value, dialect)
        assert isinstance(label, Reject) or decode_label(encode_label(label), dialect) == label


def test_one_takes_python_values():
    decoder = CallDecoder(Dialect())
    call = CALL | {"start": datetime(2024, 1, 31, 12, tzinfo=UTC), "duration": np.int32(60), "peer": np.nan}
    assert rows(decoder.one(call)) == rows(decode([message()]).calls)
    with pytest.raises(UserError, match="duration is missing"):
        decoder.one(CALL | {"duration": np.nan})


def test_a_csv_format_is_refused_for_a_topic():
    with pytest.raises(UserError, match="twilio"):
        CallDecoder(Dialect(format="asterisk"))


@pytest.mark.parametrize(("verdict", "fraud"), [("Fraud", True), (True, True), (1, True), ("0", False)])
def test_labels(verdict, fraud):
    value = json.dumps({"subscriber": "007", "v": {"is": verdict}, "at": 60, "alert": "a1"}).encode()
    assert decode_label(value, Dialect(label_fields={"label": "v.is"})) == Label("007", fraud, "a1", 60_000)


def test_an_unclear_verdict_is_rejected():
    assert decode_label(b'{"subscriber":"a","label":"maybe"}', Dialect()).reason == "unreadable_field"
