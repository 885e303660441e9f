"""A group resumes from what each released format version stored. tools/sample.py records the samples."""

import json
import lzma
import struct
import zlib
from collections import Counter
from pathlib import Path

import msgspec
import pytest
from confluent_kafka import Producer, TopicPartition

from dialwatch.kafka import topics
from dialwatch.kafka.requests import ask
from dialwatch.storage import envelope
from dialwatch.storage.schema import Command, LearnerReport
from tools.chaos import checker


def with_ids(value, new_by_old):
    """A stored record as it would be, had the topics been the ones that were made for it here."""
    if not envelope.version_of(value):
        return value
    body = value[10:]
    for old, new in new_by_old.items():
        body = body.replace(old.encode(), new.encode())
    return value[:6] + struct.pack("<I", zlib.crc32(body)) + body


def put_back(site, records, old_ids):
    """At their old offsets: tombstones stand in for the markers of transactions."""
    site.create()
    cluster = site.cluster
    for topic in {cluster.blocks, cluster.cases} & {record[0] for record in records}:
        topics.ensure(cluster, only=topic)
    new_ids = cluster.topic_ids(old_ids) if old_ids else {}
    new_by_old = {old_ids[topic]: new for topic, new in new_ids.items()}
    producer = Producer({"bootstrap.servers": site.broker.bootstrap, "enable.idempotence": True})
    offsets = Counter()
    for topic, partition, offset, key, value, headers, _ in records:
        if not topic.endswith(("alerts", "replies")):
            for _ in range(offset - offsets[topic, partition]):
                producer.produce(topic, None, b"marker/", partition)
            producer.produce(topic, with_ids(value, new_by_old), key, partition, headers=headers and dict(headers))
            offsets[topic, partition] = offset + 1
    assert producer.flush(30) == 0


@pytest.mark.parametrize("version", range(1, envelope.VERSION + 1))
def test_a_group_resumes_from_a_released_format(site, version):
    path = Path(__file__).parents[1] / "storage" / f"format-{version}.msgpack.xz"
    sample = msgspec.msgpack.decode(lzma.decompress(path.read_bytes()))
    site.name = sample["settings"]["group"]
    site.settings = {name: site.settings[name] for name in ("brokers", "http")} | sample["settings"]
    put_back(site, sample["records"], sample.get("topic_ids", {}))
    ends = checker.ends_of(site.broker.bootstrap, site.topic("calls"))
    everything = [TopicPartition(site.topic("calls"), *end) for end in ends.items()]
    cluster = site.cluster
    for deleted in cluster.admin.delete_records(everything).values():  # so that only the snapshots have the calls
        deleted.result()

    worker = site.start()
    worker.reach("ready", 1)
    worker.reach("learner_examples", 6)
    for before in sample["explained"]:
        now = next(filter(None, ask(cluster, "explain", subscriber=before["subscriber"]).values()))
        assert now["score"] == pytest.approx(before["score"], abs=1e-4)
        for field in ("at", "counts", "calls", "incident", "model", "basis"):
            assert now[field] == before[field]
    assert any(before["incident"] for before in sample["explained"])
    assert not any(ask(cluster, "explain", subscriber=sample["erased"]).values())
    assert sample["allowed"] in json.dumps(ask(cluster, "allowed"))
    assert worker.metric("learner_frozen") == 1
    assert worker.metric("labels_total") == 0


@pytest.mark.parametrize(
    ("topic", "kind", "value"), [("control", "command", Command("1", "freeze")), ("learner", "report", LearnerReport())]
)
def test_a_record_from_a_newer_release_stops_the_worker_and_is_not_skipped(site, topic, kind, value):
    packed = envelope.pack(kind, value)
    newer = packed[:4] + struct.pack("<H", envelope.VERSION + 1) + packed[6:]
    site.send(topic, [(None, newer)])
    assert f"the {kind} is from a newer release" in site.start().complaint()
    assert site.values("dead_letters") == []
    assert not any(offset for checkpoint in site.checkpoints().values() for offset in checkpoint.commands.values())
