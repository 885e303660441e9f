"""Reading the topics of alerts and of range alerts.

Each alert names its group in a header, so that two groups on one topic can be told apart.
"""

import logging
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain
from typing import Any, NotRequired, TypedDict

import msgspec
from confluent_kafka import Message

from dialwatch.kafka.cluster import Cluster, PartitionId, offset_of
from dialwatch.kafka.tail import Tail, read
from dialwatch.records.outputs import plain

DEEPEST = 32  # levels of JSON; an alert has 5
_TOO_DEEP = "the JSON is nested too deeply"

log = logging.getLogger("dialwatch.alerts")  # a command shows nothing under dialwatch.kafka, which is librdkafka's

GROUP_HEADER = "dialwatch-group"


class _Reason(TypedDict):
    text: str


class _Essentials(TypedDict):
    id: str
    subscriber: str
    state: str
    at: str
    score: float
    reasons: list[_Reason]
    at_risk: NotRequired[float]


class _RangeEssentials(TypedDict):
    id: str
    range: str
    state: str
    at: str
    at_risk: float
    summary: str
    reasons: list[_Reason]
    lines: list[str]


def alerts_among(cluster: Cluster, messages: Iterable[Message]) -> Iterator[dict[str, Any]]:
    """Anyone who may write to the topics can put anything there. What is no alert is skipped, with a warning."""
    for message in messages:
        essentials = _RangeEssentials if message.topic() == cluster.range_alerts else _Essentials
        try:
            yield _decode(message.value() or b"", essentials)
        except ValueError as error:
            place = f"{message.topic()}, partition {message.partition()}, offset {message.offset()}"
            log.warning("skipped a record that is not an alert, at %s: %s", place, plain(error))


def _decode(value: bytes, essentials: type) -> dict[str, Any]:
    try:
        msgspec.json.decode(value, type=essentials)
        alert = msgspec.json.decode(value)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    except msgspec.DecodeError as error:
        raise ValueError(error) from None

    # What only just decodes would overflow the stack of whoever prints it or sends it on.
    level = [alert]
    for _ in range(DEEPEST):
        inner = (item for outer in level for item in (outer.values() if isinstance(outer, dict) else outer))
        level = [item for item in inner if isinstance(item, dict | list)]
        if not level:
            return alert
    raise ValueError(_TOO_DEEP)


def open_incidents(
    cluster: Cluster, ends: dict[PartitionId, int], own: bool = False, cancel: threading.Event | None = None
) -> list[dict[str, Any]]:
    """As of those offsets. Those about money come first, the most at risk at the top, and then the others by score.

    With `own`, they are only this group's, and none that has been closed since.
    """
    opened: dict[str, dict[str, Any]] = {}
    closed = set()
    for source, end in ends.items():
        for message in chain.from_iterable(read(cluster, source, stop=None if own else end, cancel=cancel)):
            is_wanted = not own or group_of(message) in (None, cluster.settings.group)
            for alert in alerts_among(cluster, [message] if is_wanted else []):
                if alert["state"] != "open":
                    closed.add(alert["id"])
                    opened.pop(alert["id"], None)
                elif offset_of(message) < end:
                    opened[alert["id"]] = alert
    return sorted((alert for alert in opened.values() if alert["id"] not in closed), key=_urgency, reverse=True)


def _urgency(alert: dict[str, Any]) -> tuple[bool, float, float]:
    """An alert on an intruder's test calls has little at risk yet, but comes before any that is only about counts."""
    if "range" in alert and "subscriber" not in alert:
        return True, alert["at_risk"], 0
    about_money = alert.get("cause") in ("intruder", "ceiling", "account")
    return about_money, alert.get("at_risk", 0) if about_money else 0, alert["score"]


def follow(cluster: Cluster, starts: dict[PartitionId, int]) -> Iterator[list[dict[str, Any]]]:
    """The new alerts, or none, several times a second and without end."""
    with closing(Tail(cluster, starts)) as tail:
        while True:
            yield [alert for batch in tail.poll(0.2) for alert in alerts_among(cluster, batch.messages)]


def group_of(message: Message) -> str | None:
    """None for an alert of the first release, which named none."""
    name = dict(message.headers() or []).get(GROUP_HEADER)
    return name.decode(errors="replace") if isinstance(name, bytes) else name
