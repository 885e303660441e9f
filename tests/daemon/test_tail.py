"""The plumbing on a real broker: a tail that is paused and moved at random, and a table whose topic is made anew."""

import random
import time
from contextlib import closing

import pytest
from confluent_kafka import Producer

from dialwatch.kafka import tail as tail_module
from dialwatch.kafka.table import Table
from dialwatch.kafka.tail import Tail
from dialwatch.kafka.topics import TopicReplaced
from tools.chaos.processes import until


def send_in_transactions(site, rng, transactions):
    """A third are aborted. Returns the offsets of the committed records, by partition, as the broker gave them."""
    site.create()
    producer = Producer(
        {"bootstrap.servers": site.broker.bootstrap, "transactional.id": site.name, "retry.backoff.ms": 5}
    )
    producer.init_transactions()
    committed = {(site.topic("calls"), number): [] for number in range(site.settings["partitions"])}
    for _ in range(transactions):
        sent = []
        producer.begin_transaction()
        for _ in range(rng.randrange(200)):
            topic, number = rng.choice(list(committed))
            producer.produce(topic, rng.randbytes(100), None, number, lambda _, one, sent=sent: sent.append(one))
        producer.flush()
        if rng.random() < 1 / 3:
            producer.abort_transaction()
            continue
        producer.commit_transaction()
        for one in sent:
            committed[one.topic(), one.partition()].append(one.offset())
    return committed


def wander(cluster, committed, rng, batches):
    """Read as a worker does, but with far more pauses, moves and partial batches. Returns how many records came."""
    ends = cluster.ends(committed)
    places = dict.fromkeys(committed, 0)
    tuning = {"max.partition.fetch.bytes": 4000, "queued.min.messages": 200, "fetch.wait.max.ms": 5}
    count = 0
    deadline = time.monotonic() + 60 + batches / 10
    with closing(Tail(cluster, places, 30, tuning, strict=True, on_repeat=pytest.fail)) as tail:
        while batches > 0:
            assert time.monotonic() < deadline
            tail.seek({source: offset for source, offset in places.items() if rng.random() < 0.97})
            for batch in tail.poll(0.002, [source for source in places if rng.random() < 0.2], rng.random() < 0.5):
                source = batch.source
                assert batch.first == places[source]
                assert batch.offsets.tolist() == [at for at in committed[source] if batch.first <= at < batch.stop]
                places[source] = batch.stop if rng.random() < 0.7 else rng.randint(batch.first, batch.stop)
                if rng.random() < 0.05 or places[source] >= ends[source]:
                    places[source] = rng.randrange(ends[source])
                count += len(batch.messages)
                batches -= 1
    return count


def test_the_client_skips_no_record_however_it_is_paused_and_moved(site):
    rng = random.Random(0)
    assert wander(site.cluster, send_in_transactions(site, rng, 12), rng, 300) > 3000


def test_a_table_has_each_keys_latest_and_notices_a_new_topic_that_is_longer(site, monkeypatch):
    monkeypatch.setattr(tail_module, "CHECK_SECONDS", 0.1)
    cluster = site.cluster
    site.send("suspects", [("a", "1"), ("b", "2"), ("c", "3"), ("a", "4"), ("b", None)])
    with closing(Table(cluster, cluster.suspects, decode=lambda key, message: message.value()).follow()) as table:
        table.catch_up()
        assert list(table.rows.items()) == [("c", b"3"), ("a", b"4")]
        cluster.admin.delete_topics([cluster.suspects])[cluster.suspects].result()
        until(lambda: cluster.suspects not in cluster.partition_counts(), "the deletion")
        site.send("suspects", [("d", "5")] * 10)
        with pytest.raises(TopicReplaced):
            until(table.tail.check, "the new topic to be noticed")
    assert Table(cluster, cluster.suspects).load().rows.keys() == {"d"}
