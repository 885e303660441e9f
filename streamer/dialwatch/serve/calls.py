"""Posted calls: checking them by the rules of the topic, and handing them to Kafka."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Sequence

import msgspec
import numpy as np
from confluent_kafka import KafkaException

from dialwatch.errors import UserError
from dialwatch.kafka import topics
from dialwatch.kafka.cluster import Cluster
from dialwatch.kafka.sender import calls_topic, for_the_topic
from dialwatch.kafka.writer import Record, Writer
from dialwatch.records.faults import Fault, Reject
from dialwatch.records.messages import CallDecoder
from dialwatch.records.rules import UNDECODABLE
from dialwatch.records.times import now_ms

MOST_BODY_BYTES = 1 << 20
MOST_CALLS = 1000
DELIVERY_SECONDS = 5
MOST_QUEUED_KILOBYTES = 64 << 10


class Undelivered(UserError):
    """Kafka has not said that it has every call. It may have some."""


def split(body: bytes) -> list[bytes]:
    """Each record of a JSON object or array, as it was written."""
    body = body.removeprefix(b"\xef\xbb\xbf").strip()
    if not body.startswith(b"["):
        return [body]
    try:
        records = msgspec.json.decode(body, type=list[msgspec.Raw])
    except UNDECODABLE as error:
        raise Fault("malformed", f"the body is not JSON: {error}") from None
    if len(records) > MOST_CALLS:
        raise Fault("too_large", f"a post may hold {MOST_CALLS:,} calls at most, and this has {len(records):,}")
    return [bytes(record) for record in records]


class Checker:
    """A record is read as the topic's records are. If they have names or a format of their own, a plain call is too."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        settings = cluster.settings
        dialect = settings.dialect
        plain = dialect.as_plain()
        topic_is_json = not settings.schema_registry and (not dialect.switch or dialect.switch.json)
        can_take_plain = settings.converts or (settings.map and not settings.format)
        self._own = CallDecoder(dialect) if topic_is_json else None
        self._plain = CallDecoder(plain) if can_take_plain else None

    def check(self, records: list[bytes]) -> tuple[list[Record], list[Reject]]:
        cluster = self._cluster
        outgoing: dict[int, Record] = {}
        rejects: dict[int, Reject] = {}
        left = list(range(len(records)))
        if self._own and left:
            keys, rejects = _decode(self._own, records, left)
            outgoing = {i: Record(cluster.topics.calls, keys.get(i), records[i]) for i in left if i not in rejects}
            left = list(rejects)
        if self._plain and left:
            keys, as_plain = _decode(self._plain, records, left)
            for i, key in keys.items():
                outgoing[i] = Record(calls_topic(cluster), key, for_the_topic(cluster.settings, records[i]))
            # Of a record's two complaints, one that a field is missing suggests the wrong reading.
            rejects = {
                i: rejects[i] if i in rejects and reject.reason == "missing_field" else reject
                for i, reject in as_plain.items()
            }
        return [outgoing[i] for i in sorted(outgoing)], sorted(rejects.values())


def _decode(decoder: CallDecoder, records: list[bytes], chosen: list[int]) -> tuple[dict[int, str], dict[int, Reject]]:
    """The subscribers and the rejects, by each record's place in the post."""
    decoded = decoder.decode([records[i] for i in chosen], np.full(len(chosen), now_ms()))
    places = [chosen[i] for i in decoded.index.tolist()]
    keys = dict(zip(places, decoded.calls.subscribers(), strict=True))
    return keys, {chosen[reject.index]: reject._replace(index=chosen[reject.index]) for reject in decoded.rejects}


class Courier:
    """One writer for all posts. `run` is a background job, which hears Kafka's answers."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.has_topics = threading.Event()
        self._writer = Writer(cluster, DELIVERY_SECONDS, {"queue.buffering.max.kbytes": MOST_QUEUED_KILOBYTES})

    def run(self, stop: threading.Event) -> None:
        cluster = self._cluster
        written = {cluster.topics.calls, calls_topic(cluster)}
        cluster.require(write=written)
        for topic in written:
            topics.ensure(cluster, only=topic)
        self.has_topics.set()
        while not stop.is_set():
            self._writer.poll(0.1)

    async def deliver(self, records: Sequence[Record]) -> None:
        """Returns once Kafka has them all."""
        if not self.has_topics.is_set():
            raise Undelivered("the call topic has not been reached yet: the log says why")
        try:
            await asyncio.wait_for(asyncio.wrap_future(self._writer.send(records)), DELIVERY_SECONDS + 2)
        except BufferError:
            raise Undelivered("too many calls are waiting for Kafka") from None
        except TimeoutError:
            raise Undelivered("Kafka does not answer") from None
        except KafkaException as error:
            raise Undelivered(f"Kafka: {error.args[0].str()}") from None
