"""The kernel that reads JSON, against Python's own decoder."""

import itertools
import json
import math
import random

import pytest

from dialwatch.records.bulk.json_columns import JsonColumns
from dialwatch.records.dialect import CALL_FIELDS, SIGNALLING_FIELDS, Dialect

NESTED = Dialect(fields={"subscriber": "from.number", "peer": "to.party.number", "id": "id"})
DECIMALS = {"start": 3, "duration": 3, "cost": 6}
KEYS = ["from", "to", "party", "number", "id", "start", "duration", "cost", "account", "caller_id", "starts", "", "né"]


def cells(messages, dialect=NESTED):
    columns = JsonColumns(dialect)(messages)
    texts = [[data[a:b].tobytes().decode() for a, b in itertools.pairwise(ends)] for data, ends in columns]
    return [dict(zip(CALL_FIELDS, row, strict=True)) for row in zip(*texts, strict=True)]


def expected_cells(message):
    """Raises for a message that is not JSON, or has a value that is no cell."""
    record = json.loads(message.decode(errors="surrogateescape"), parse_constant=int)
    found = {}
    for name in CALL_FIELDS:
        value = record
        for key in NESTED.call_paths[name].split("."):
            value = None if value is None else value.get(key)
        if type(value) is dict and name in SIGNALLING_FIELDS:
            value = None
        if type(value) is float:
            scaled = math.floor(value * 10 ** DECIMALS[name] + 0.5)
            value = f"{scaled // 10 ** DECIMALS[name]}.{scaled % 10 ** DECIMALS[name]:0{DECIMALS[name]}}"
        assert type(value) in (str, int, type(None))
        found[name] = "" if value is None else str(value)
    return found


def random_text(rng):
    return "".join(rng.choices('ab+1 "\\/\n\0{]:,é€', k=rng.randrange(6)))


def random_value(rng, depth):
    kind = rng.randrange(5 if depth else 3)
    if kind == 3:
        return [random_value(rng, depth - 1) for _ in range(rng.randrange(3))]
    if kind == 4:
        return {rng.choice(KEYS): random_value(rng, depth - 1) for _ in range(rng.randrange(3))}
    return rng.choice([random_text(rng), rng.randint(-9, 10**12), rng.random() * 10 ** rng.randint(-9, 20), True, None])


def random_message(rng):
    record = {
        "from": {"number": "1" + random_text(rng), "id": random_value(rng, 2)},
        "to": rng.choice([None, {}, {"party": {"number": rng.randrange(2**64)}, "number": 7}]),
        "start": rng.choice([random_text(rng), rng.randrange(2**31), rng.random() * 2**31]),
        "duration": round(rng.random() * 100, rng.randrange(6)),
        "cost": rng.random() * 10 ** rng.randint(-5, 2),
        "other": random_value(rng, 4),
    }
    record = dict(rng.sample(list(record.items()), len(record)))
    spacing = rng.choice([{"separators": (",", ":")}, {}, {"indent": "\t"}])
    return json.dumps(record, ensure_ascii=rng.random() < 0.5, **spacing).encode()


def test_sound_messages_are_read_as_python_reads_them():
    rng = random.Random(0)
    messages = [random_message(rng) for _ in range(3000)]
    read = [(message, row) for message, row in zip(messages, cells(messages), strict=True) if any(row.values())]
    assert len(read) > 0.9 * len(messages)
    for message, row in read:
        assert row == expected_cells(message), message


def test_a_damaged_message_is_left_empty_unless_python_reads_it_alike():
    rng = random.Random(1)
    messages = []
    for _ in range(12_000):
        message = bytearray(random_message(rng))
        at = rng.randrange(len(message) + 1)
        message[at : at + rng.choice([0, 1, 1, 999])] = rng.choices(b'{}[]",:\\ \0u0.eE-+n\xff', k=rng.randint(0, 2))
        messages.append(bytes(message))
    read = [(message, row) for message, row in zip(messages, cells(messages), strict=True) if any(row.values())]
    assert 1000 < len(read) < 6000
    for message, row in read:
        assert row == expected_cells(message), message


@pytest.mark.parametrize(
    ("text", "name", "cell"),
    [
        (r'{"peer": "\u002B4420"}', "peer", "+4420"),  # as .NET writes a plus
        ('{"start": 1.5782688E9}', "start", "1578268800.000"),  # as Java writes a double
        ('{"cost": 1e-05}', "cost", "0.000010"),
        ('{"id": "a", "id": "b"}', "id", ""),
        ('{"id": "a", "x": ' + "[" * 5000 + "]" * 5000 + "}", "id", ""),
    ],
    ids=["plus", "double", "exponent", "twice", "deep"],
)
def test_spellings(text, name, cell):
    assert cells([None, text, b""], Dialect())[1][name] == cell
