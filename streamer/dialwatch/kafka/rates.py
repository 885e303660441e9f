"""The rates topic, which carries a rate deck to every worker. It is compacted, and has these keys:

    chunk/ID/N    part N of the compressed deck of one publication
    live          the publication that workers use, written only after Kafka has all its chunks
    configured    the checksum of the deck that a worker last published from its `rates` setting
    settings      the settings of the group: see `agreement`

So a publication that stops half way changes nothing.
"""

from __future__ import annotations

import hashlib
import time
import uuid
import zlib
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
from confluent_kafka import Message

from dialwatch.kafka import permissions, topics
from dialwatch.kafka.cluster import PATIENCE_SECONDS, Cluster
from dialwatch.kafka.table import Table
from dialwatch.kafka.writer import Record, Writer
from dialwatch.settings.shared import Shared
from dialwatch.storage.decks import Publication, pack_deck, unpack_deck
from dialwatch.storage.envelope import Damaged, pack, unpack
from dialwatch_core.numbers.tariff import Tariff

CHUNK_BYTES = 500_000
ABANDONED_AFTER_MS = 3_600_000


def checksum_of(tariff: Tariff) -> str:
    """It does not depend on how a deck is stored, so an upgrade does not make an old file look changed."""
    return hashlib.sha256(tariff.prices.rows.tobytes() + "\n".join(tariff.names).encode()).hexdigest()[:16]


def live_tariff(cluster: Cluster) -> Tariff:
    """The published deck, or else that of the settings."""
    with suppress(permissions.Forbidden, Damaged):
        cluster.require(read=[cluster.rates])
        topic = RatesTopic(cluster)
        if live := topic.live():
            return topic.tariff(live)
    return cluster.settings.tariff()


class RatesTopic:
    """What the topic held when this was made, or last reloaded."""

    def __init__(self, cluster: Cluster, with_deck: bool = True) -> None:
        def decode(key: str, message: Message) -> Message | None:
            return message if with_deck or not key.startswith("chunk/") else None

        self._cluster = cluster
        self._table = Table(cluster, cluster.rates, decode=decode)
        self._exists = False
        self.reload()

    def reload(self) -> bool:
        """Returns whether anything has been written since."""
        self._exists = self._exists or self._cluster.rates in self._cluster.partition_counts()
        return self._exists and self._table.reload()

    def live(self) -> Publication | None:
        message = self._table.rows.get("live")
        return unpack("publication", message.value(), Publication) if message else None

    def settings(self) -> Shared | None:
        message = self._table.rows.get("settings")
        with suppress(Damaged):
            return unpack("settings", message.value(), Shared) if message else None
        return None

    def publish_settings(self, shared: Shared) -> None:
        self._ensure()
        self._write([("settings", pack("settings", shared))])

    def was_configured(self, checksum: str) -> bool:
        message = self._table.rows.get("configured")
        return message is not None and unpack("checksum", message.value(), str) == checksum

    def tariff(self, publication: Publication) -> Tariff:
        try:
            chunks = [self._table.rows[f"chunk/{publication.id}/{n}"].value() or b"" for n in range(publication.chunks)]
            packed = zlib.decompress(b"".join(chunks))
        except (KeyError, zlib.error):
            raise Damaged(f"the rate deck in topic {self._cluster.rates} is not whole: publish it again") from None
        return unpack_deck(packed, self._cluster.settings.region)

    def publish(self, tariff: Tariff, file_name: str, configured: bool = False) -> Publication:
        """`configured` says that the deck is that of a worker's own setting."""
        data = zlib.compress(pack_deck(tariff), 1)
        chunks = [data[at : at + CHUNK_BYTES] for at in range(0, len(data), CHUNK_BYTES)]
        prefixes = len(np.unique(tariff.prices.rows["prefix"]))
        now_ms = int(time.time() * 1000)
        new = Publication(uuid.uuid4().hex, len(chunks), checksum_of(tariff), file_name, prefixes, now_ms)
        self._ensure()
        self._write((f"chunk/{new.id}/{n}", chunk) for n, chunk in enumerate(chunks))
        self._write([("live", pack("publication", new))])
        if configured:
            self._write([("configured", pack("checksum", new.checksum))])
        self._delete_old_chunks()
        return new

    def remove(self) -> None:
        self._write([("live", None)])
        self._delete_old_chunks()

    def _ensure(self) -> None:
        self._cluster.require(write=[self._cluster.rates])
        topics.ensure(self._cluster, only=self._cluster.rates)

    def _delete_old_chunks(self) -> None:
        """Those of the deck that was live. Others may belong to a publication under way, unless they are old."""
        try:
            replaced = self.live()
        except Damaged:
            replaced = None
        abandoned_before_ms = time.time() * 1000 - ABANDONED_AFTER_MS
        self._write(
            (key, None)
            for key, message in self._table.rows.items()
            if key.startswith("chunk/")
            and (message.timestamp()[1] < abandoned_before_ms or (replaced and key.split("/")[1] == replaced.id))
        )

    def _write(self, records: Iterable[tuple[str, bytes | None]]) -> None:
        """Returns once Kafka has them all."""
        cluster = self._cluster
        Writer(cluster, 3 * PATIENCE_SECONDS).write(Record(cluster.rates, key, value, 0) for key, value in records)
