"""Restarts, and state that is damaged, gone or written under other settings."""

import json
import random
import time
from datetime import datetime

import pytest
from confluent_kafka import KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, ResourceType

from dialwatch.daemon import service, takeover
from dialwatch.daemon.state import restore, snapshots
from dialwatch.daemon.transaction import producer as producer_module
from dialwatch.kafka import tail, topics
from dialwatch_core.learning.labels import Label
from tools.chaos.checker import ends_of
from tools.chaos.processes import QUICK_FAILOVER, until


def run_through(site, calls, **settings):
    """Leaves a snapshot of these calls, if asked."""
    site.send_calls(calls)
    running = site.start(**settings)
    site.drain()
    if "snapshot_interval" in settings:
        until(
            lambda: all(g.snapshots and g.snapshots[0].offset == g.offset for g in site.checkpoints().values()),
            "snapshots",
        )
    running.stop()
    return running


def remove_records(site, topic):
    ends = ends_of(site.broker.bootstrap, site.topic(topic))
    cluster = site.cluster
    for done in cluster.admin.delete_records(
        [TopicPartition(site.topic(topic), *end) for end in ends.items()]
    ).values():
        done.result()


def end_of(call):
    return datetime.fromisoformat(call["start"]).timestamp() + call["duration"]


def test_nodobo_through_a_kill(site, cli, data):
    site.settings |= {"window": "14d", "label_horizon": "200d"}
    path = data("nodobo") / "calls.csv"
    names = "subscriber=user,start=timestamp,peer=other"
    head, *rows = path.read_text().splitlines()
    rows.sort(key=lambda row: datetime.strptime(row.split(",")[-1], "%a %b %d %H:%M:%S %z %Y"))
    for name, part in (("first.csv", rows[:6500]), ("second.csv", rows[6500:])):
        (site.folder / name).write_text("\n".join([head, *part]))
    cli("produce", "first.csv", "--map", names, *site.config)
    last = {m.key().decode(): json.loads(m.value()) for m in site.messages("calls") if b"1980-" not in m.value()}
    labels = [{"subscriber": user, "label": i % 3 == 0, "at": end_of(last[user])} for i, user in enumerate(last)]
    (site.folder / "labels.jsonl").write_text("".join(json.dumps(label) + "\n" for label in labels))
    process = site.spawn()
    site.drain()
    cli("produce", "labels.jsonl", *site.config)
    cli("produce", "second.csv", "--map", names, *site.config)
    process.kill()
    site.spawn()
    site.assert_exact(window_minutes=14 * 1440)
    site.assert_learned_once(len(last))
    assert len(site.values("scores")) == len(rows)


def test_a_restart_replays_only_what_follows_the_snapshot(site, calls, monkeypatch):
    monkeypatch.setattr(snapshots, "PART_CALLS", 300)
    monkeypatch.setattr(snapshots, "PIECE_BYTES", 5000)
    run_through(site, calls[:3000], snapshot_interval="100ms")
    run_through(site, calls[3000:3100])
    assert run_through(site, calls[3100:3200]).metric("replayed_calls_total") == 100
    assert site.checkpoints()[0].snapshots[0].pieces > 5


def test_the_same_file_twice_across_a_restart_changes_nothing(site, calls):
    run_through(site, calls[:-100], snapshot_interval="100ms")
    assert run_through(site, calls).metric("calls_total", outcome="repeated") == len(calls) - 100
    site.start()
    site.assert_exact()


@pytest.mark.parametrize("damage", [b"DWCH junk", None])
def test_a_damaged_snapshot_falls_back_to_the_one_before(site, calls, damage):
    run_through(site, calls[:1000], snapshot_interval="100ms")
    run_through(site, calls[1000:2000], snapshot_interval="100ms")
    newest, before = site.checkpoints()[0].snapshots
    cluster = site.cluster
    topic = site.topic("snapshots")
    # Compaction is what would leave only the damaged piece; a checkpoint that begins after the sound one does the same.
    checkpoint = site.checkpoints()[0]
    checkpoint.snapshots[0].begins = cluster.ends([(topic, 0)])[topic, 0]
    site.send("snapshots", [(f"{newest.generation}/0", damage)], partition=0)
    site.send("state", [("ledger/", snapshots.pack("ledger", checkpoint))], partition=0)
    site.send_calls(calls[2000:])
    running = site.start()
    site.assert_exact()
    assert running.metric("snapshots_total", outcome="damaged") == 1
    assert running.metric("replayed_calls_total") == newest.offset - before.offset


def test_state_that_ends_in_aborted_records_or_an_open_transaction(site, calls):
    run_through(site, calls[:2000])
    for name, ending in (("a", Producer.abort_transaction), ("b", Producer.flush)):
        config = {"bootstrap.servers": site.broker.bootstrap, "transaction.timeout.ms": 3000}
        producer = Producer(config | {"transactional.id": site.topic(name)})
        producer.init_transactions()
        producer.begin_transaction()
        producer.produce(site.topic("state"), b"junk", "ledger/", partition=0)
        producer.flush()
        ending(producer)
    site.send_calls(calls[2000:])
    site.start()
    site.assert_exact()


def test_a_state_topic_that_is_empty_at_a_later_offset(site, calls):
    site.send("state", [("old", b"x")] * 10, partition=0)
    cluster = site.cluster
    policy = ConfigEntry("cleanup.policy", "delete", incremental_operation=AlterConfigOpType.SET)
    resource = ConfigResource("topic", site.topic("state"), incremental_configs=[policy])
    cluster.admin.incremental_alter_configs([resource])[resource].result()
    until(
        lambda: cluster.admin.describe_configs([resource])[resource].result()["cleanup.policy"].value == "delete", "it"
    )
    remove_records(site, "state")
    run_through(site, calls[:1000])
    remove_records(site, "state")
    assert "has no state" in site.start().complaint()
    site.send_calls(calls[1000:])
    site.start(rebuild=True)
    site.assert_exact()


def test_calls_lost_to_retention_are_named_and_passed_only_if_told(site, small, calls, cli):
    run_through(site, calls[:1000])
    site.send_labels(small.labels[:3])
    remove_records(site, "calls")
    remove_records(site, "labels")
    found = " ".join(cli("check", "--stopped", *site.config, status=1).out.split())
    assert "retention has removed up to 1,000 calls" in found
    assert "retention has removed up to 3 unread verdicts" in found
    complaint = site.start().complaint()
    assert "retention has removed the calls at offsets 0 to" in complaint
    assert "--rebuild" in complaint
    run_through(site, calls[1000:2000], rebuild=True, snapshot_interval="100ms")
    run_through(site, calls[2000:2100])
    assert len(site.values("scores")) == 2100


def test_a_topic_that_refuses_a_large_record_is_named_and_nothing_is_lost(site, calls, cli):
    def limit(largest):
        entry = ConfigEntry("max.message.bytes", str(largest), incremental_operation=AlterConfigOpType.SET)
        topic = ConfigResource(ResourceType.TOPIC, site.topic("dead_letters"), incremental_configs=[entry])
        admin = site.cluster.admin
        admin.incremental_alter_configs([topic])[topic].result()
        until(lambda: admin.describe_configs([topic])[topic].result()[entry.name].value == entry.value, "the limit")

    run_through(site, calls[:50])
    limit(100_000)
    site.send("calls", [("junk", random.Random(0).randbytes(200_000))])
    site.send_calls(calls[50:100])
    assert "set max.message.bytes=1000000 or more" in site.start().complaint()
    assert "takes records of only 100,000 bytes" in " ".join(
        cli("check", "--stopped", *site.config, status=1).out.split()
    )
    limit(1_000_000)
    site.start()
    site.drain()
    assert len(site.values("scores")) == 100
    assert len(site.values("dead_letters")) == 1


def test_state_under_another_window_is_refused_then_rebuilt(site, calls):
    run_through(site, calls[:2000], snapshot_interval="100ms")
    site.settings |= {"window": "2d", "channels": ["minute"]}
    assert "window was '1d' and is now '2d'; channels was" in site.start().complaint()
    site.send_calls(calls[2000:])
    site.start(rebuild=True)
    site.drain()
    found = site.findings(window_minutes=2880)
    assert (found.windows_wrong, found.lost.total(), found.duplicated.total()) == (2000, 0, 0)
    site.send_labels([Label(calls[-1]["subscriber"], True)])
    assert site.model(1).shape.window_minutes == 2880


def test_a_restore_longer_than_the_poll_interval_is_not_evicted(site, calls, monkeypatch):
    run_through(site, calls[:1000])
    begun = []

    def slow(context, number, cancel):
        begun.append(number)
        time.sleep(5)
        return restore.Restore(context, number, cancel)

    monkeypatch.setattr(takeover, "Restore", slow)
    site.send_calls(calls[1000:])
    running = site.start(kafka=QUICK_FAILOVER | {"max.poll.interval.ms": 3000})
    until(lambda: len(begun) == 2, "the restores")
    assert running.metric("ready") == 0
    site.assert_exact()
    assert sorted(begun) == [0, 1]


def test_internal_topics_hold_a_bounded_number_of_keys(site, small, calls):
    running = site.start(snapshot_interval="1ms", commit_interval="10ms")
    site.send_calls(calls[:-10])
    for label, call in zip(small.labels, calls[-10:] * 3, strict=False):
        site.send_calls([call])
        site.send_labels([label])
        running.reach("labels_total", small.labels.index(label) + 1)
    assert len({message.key() for message in site.messages("snapshots")}) == snapshots.GENERATIONS
    assert len({message.key() for message in site.messages("models")}) == 20 < len(site.messages("models"))


def test_a_client_that_falls_back_loses_and_doubles_nothing(site, calls, monkeypatch):
    """On the call topic, which has no gaps of its own, and on the re-keyed one, which has markers."""
    sift = tail.sift
    unharmed = {site.topic("calls"), site.topic("rekeyed")}

    def straying(consumed):
        messages, reached = sift(consumed)
        for topic in list(unharmed):  # one batch may hold both
            own = [message for message in messages if message.topic() == topic]
            if len(own) > 20:
                unharmed.remove(topic)
                messages = [message for message in messages if message.topic() != topic] + own[:20] + own
        return messages, reached

    monkeypatch.setattr(tail, "sift", straying)
    site.settings |= {"rekey": True, "partitions": 1}
    site.send("calls", [(None, "{" if i % 10 == 0 else json.dumps(call)) for i, call in enumerate(calls[:1000])])
    running = site.start()
    running.reach("calls_total", 900)
    site.assert_exact("rekeyed")
    assert len(site.messages("rekeyed")) == 900
    assert [letter["offset"] for letter in site.values("dead_letters")] == list(range(0, 1000, 10))
    assert running.metric("client_faults_total", fault="repeated") == 2


def delete(site, topic):
    cluster = site.cluster
    cluster.admin.delete_topics([site.topic(topic)])[site.topic(topic)].result()
    until(lambda: site.topic(topic) not in cluster.partition_counts(), "the deletion")


def test_topics_are_known_by_their_ids(site, calls, monkeypatch):
    """tests/daemon/test_losses.py has the other topics and orders, on the simulated Kafka."""
    monkeypatch.setattr(service, "WATCH_SECONDS", 0.2)
    run_through(site, calls[:200])
    delete(site, "calls")
    site.send_calls(calls[200:800])
    assert f"topic {site.topic('calls')} was deleted and made anew" in site.start().complaint()

    running = site.start(rebuild=True)
    running.reach("calls_total", 600, outcome="counted")
    labels = [Label(call["subscriber"], False, at=1000 * int(end_of(call))) for call in calls[790:800]]
    site.send_labels(labels[:3])
    site.model(3)
    monkeypatch.setattr(topics, "GONE_SECONDS", 60)
    delete(site, "labels")
    site.send_labels(labels[3:])
    assert site.model(10).labels == 10

    monkeypatch.setattr(topics, "GONE_SECONDS", 0)
    delete(site, "state")
    assert f"topic {site.topic('state')} was deleted" in running.complaint()


def test_a_producer_that_fails_is_replaced_and_finds_out_whether_it_committed(site, calls, monkeypatch):
    commit = producer_module._Producer.commit
    failures = ["after the commit", "before it"]

    def failing(writer, records, commits, membership):
        if not failures or not any(record.topic == site.topic("scores") for record in records):
            return commit(writer, records, commits, membership)
        if failures.pop() == "before it":
            writer._client.begin_transaction()
            writer._send(records)
            writer._client.flush()
        elif not commit(writer, records, commits, membership):
            failures.append("after the commit")
        raise KafkaException(KafkaError(KafkaError._FATAL, fatal=True))

    monkeypatch.setattr(producer_module._Producer, "commit", failing)
    site.send_calls(calls[:1000])
    running = site.start()
    site.drain()
    site.send_calls(calls[1000:2000])
    site.assert_exact()
    assert (failures, running.metric("calls_total"), running.metric("replayed_calls_total")) == ([], 2000, 0)
