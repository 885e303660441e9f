"""The attacks' totals against brute force over the input, for the fault run and the simulated schedules.

Of dialwatch it borrows only the decoding of stored records. Both run in UTC.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from typing import Any, NamedTuple

from confluent_kafka import Message

from dialwatch.storage.envelope import unpack
from dialwatch_core.attacks.totals import Totals

HOUR_SECONDS = 3600

Call = dict[str, Any]


class Comparison(NamedTuple):
    what: str
    owed: list[Any]
    found: list[Any]


def comparisons(calls: list[Call], is_planted: Callable[[Call], bool], written: list[Message]) -> Iterator[Comparison]:
    """`calls` are the distinct finished ones. A planted one states its cost, and its line has no other attack."""
    revisions = [(part.id, part.revision) for part in (_totals(one.value()) for one in written if one.value())]
    yield Comparison("totals_revisions", sorted(set(revisions)), revisions)

    attacks = last_totals(written)
    planted = list(filter(is_planted, calls))
    lines = {call["subscriber"] for call in planted}
    ours = [part for part in attacks if part.line in lines]
    owed = [(*_line_and_hour(call), 1, 1000 * call["duration"], call.get("cost", 0)) for call in planted]
    by_hour = [(part.line, at_ms // 1000, *amount[:3]) for part in ours for at_ms, amount in part.hours.items()]
    yield Comparison("totals_by_hour", _summed(owed), _summed(by_hour))
    whole = [(part.line, *amount[:3]) for part in ours for amount in part.destinations.values()]
    yield Comparison("totals", _summed((line, *amount) for line, _, *amount in owed), _summed(whole))

    # Which calls belong to the other attacks is not known, but they cannot have more than their lines made.
    owned: Counter[tuple[str, int]] = Counter()
    for part in attacks:
        owned.update({(part.line, at_ms // 1000): amount.calls for at_ms, amount in part.hours.items()})
    made = Counter(map(_line_and_hour, calls))
    yield Comparison("owned_calls", list((owned & made).elements()), list(owned.elements()))


def last_totals(written: list[Message]) -> list[Totals]:
    held = {message.key(): message.value() for message in written}
    return [_totals(value) for value in held.values() if value]


def _totals(value: bytes | None) -> Totals:
    return unpack("totals", value, Totals)


def _line_and_hour(call: Call) -> tuple[str, int]:
    start = call["start"]
    seconds = int(datetime.fromisoformat(start).timestamp()) if isinstance(start, str) else start
    return call["subscriber"], seconds // HOUR_SECONDS * HOUR_SECONDS


def _summed(rows: Iterable[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
    """Each row ends with calls, milliseconds and cost. Those are added up over the rows that begin alike."""
    groups = defaultdict(list)
    for row in rows:
        groups[row[:-3]].append(row[-3:])
    return [(*key, *(round(sum(column), 2) for column in zip(*group, strict=True))) for key, group in groups.items()]
