"""Three brokers with replication, TLS, SCRAM and ACLs. They are slow to start, so all their tests are in this file."""

import json
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

import pytest
from confluent_kafka import KafkaException, TopicPartition
from confluent_kafka.admin import ConfigResource, NewTopic, ResourceType
from structlog.testing import capture_logs

from dialwatch.errors import UserError
from dialwatch.kafka import background, topics
from dialwatch.kafka.cluster import Cluster
from dialwatch.kafka.tail import read
from dialwatch.kafka.writer import Record, Writer
from dialwatch.serve import service
from dialwatch.serve.context import Context
from dialwatch.settings import settings_from
from dialwatch.storage import envelope
from tests.cluster import tokens
from tests.daemon.conftest import PATIENT, Site, Worker
from tools.broker import EVERYTHING, Permission, ThreeBrokers, archive
from tools.broker import java as jvm
from tools.chaos.forked import Forked
from tools.chaos.outside import Receiver
from tools.chaos.processes import until, write_config
from tools.chaos.trial import trial
from tools.permissions import documented

OAUTH = {
    "sasl.enabled.mechanisms": "SCRAM-SHA-512,OAUTHBEARER",
    "listener.name.sasl_ssl.oauthbearer.sasl.jaas.config": (
        "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required"
        ' unsecuredLoginStringClaim_sub="broker";'
    ),
}


@pytest.fixture(scope="module")
def kafka(java, tmp_path_factory):
    folder = tmp_path_factory.mktemp("three")
    archive.make()
    jvm.run(
        "javac",
        "-J-XX:TieredStopAtLevel=1",
        "-proc:none",
        "-cp",
        jvm.kafka_jars(),
        "-d",
        folder / "plugins",
        Path(__file__).with_name("Managed.java"),
    )
    settings = OAUTH | {"create.topic.policy.class.name": "Managed"}
    kafka = ThreeBrokers(folder, settings=settings, plugins=[folder / "plugins"])
    kafka.start()
    yield kafka
    kafka.kill()


def cluster_of(brokers, group, **settings):
    return Cluster(settings_from({"brokers": brokers.bootstrap, "group": group, "partitions": 1, **settings}))


# Topics


def made(cluster):
    """Create the topic of models. Returns its replicas, and the settings that it was given."""
    topics.ensure(cluster, only=cluster.models)
    resource = ConfigResource(ResourceType.TOPIC, cluster.models)

    def described():
        with suppress(KafkaException, KeyError):  # by a broker that has yet to hear of it
            replicas = cluster.admin.list_topics(timeout=30).topics[cluster.models].partitions[0].replicas
            entries = cluster.admin.describe_configs([resource])[resource].result().values()
            return len(replicas), {entry.name: entry.value for entry in entries if entry.source == 1}

    return until(described, "the topic")


TUNING = {"segment.ms", "segment.bytes", "min.cleanable.dirty.ratio", "max.compaction.lag.ms", "delete.retention.ms"}
ALL = TUNING | {"cleanup.policy", "min.insync.replicas"}


@pytest.mark.parametrize(
    ("service", "replicas", "kept"),
    [
        ("plain", 3, ALL),
        ("bounded", 3, ALL - {"segment.ms"}),
        ("serverless", 3, {"cleanup.policy", "max.compaction.lag.ms"}),
        ("terse", 3, ALL - TUNING),
        ("fixed", 1, ALL - {"min.insync.replicas"}),
    ],
)
def test_a_topic_gets_all_that_its_service_allows(kafka, service, replicas, kept, caplog):
    count, settings = made(cluster_of(kafka, service))
    assert (count, settings.keys()) == (replicas, kept)
    assert settings["cleanup.policy"] == "compact"
    assert settings.get("min.insync.replicas", "2") == "2"
    if replicas == 3:
        assert {name for name in ALL if name in caplog.text} == ALL - kept


def test_compaction_and_chosen_replicas_are_never_given_up(kafka):
    with pytest.raises(UserError, match=r"create it yourself with 1 partitions, cleanup\.policy=compact"):
        made(cluster_of(kafka, "uncompacted"))
    with pytest.raises(UserError, match=r"cannot create topic many\.models with 5 replicas"):
        made(cluster_of(kafka, "many", replicas=5))
    count, settings = made(cluster_of(kafka, "two", replicas=2))
    assert (count, settings.keys()) == (2, ALL - {"min.insync.replicas"})


def test_check_notes_a_topic_that_one_broker_may_commit_alone(kafka, cli, tmp_path):
    kafka.admin.create_topics([NewTopic("lax.models", 1, 3, config={"cleanup.policy": "compact"})])[
        "lax.models"
    ].result()
    config = write_config(tmp_path, {"brokers": kafka.bootstrap, "group": "lax"})
    until(lambda: "on one broker only: lax.models" in cli("check", "--config", config).out, "the note")


# Signing in


def test_a_token_from_the_operators_function_signs_every_client_in(kafka):
    kafka.add_user("by-token", EVERYTHING)
    cluster = cluster_of(kafka, "token", kafka=kafka.tls_client, oauth_callback="tests.cluster.tokens:good")
    made(cluster)
    Writer(cluster, 60).write([Record(cluster.models, "key", b"signed in")])
    found = until(lambda: [m.value() for batch in read(cluster, (cluster.models, 0)) for m in batch], "the record")
    assert found == [b"signed in"]
    assert len(tokens.given) == 1


@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        ("absent", "cannot import"),
        ("in_milliseconds", "in seconds since 1970$"),
        ("failing", "raised PermissionError$"),
    ],
)
def test_a_function_that_gives_no_token_is_named(kafka, name, complaint):
    with pytest.raises(UserError, match=f"oauth_callback.*{complaint}"):
        cluster_of(kafka, "token", kafka=kafka.tls_client, oauth_callback=f"tests.cluster.tokens:{name}")


# Permissions

LINE = "2001"
DECK = "prefix,rate\n44,0.01\n252,0.60\n"
SWITCH = {"address": "127.0.0.1:0", "switch_token": "token"}

# For each of the manual's rows on a service, the settings that it adds.
WORKERS = {
    "run": {},
    "and with rekey": {"rekey": True},
    "and with policy": {"policy": "policy.toml"},
    "and with topics.scores": {},  # see `Rights.settings`
}
SERVERS = {
    "serve": {"serve": SWITCH},
    "and with notify": {"serve": SWITCH, "notify": {}},
    "and with the review page": {"serve": SWITCH | {"proxy": {"addresses": ["127.0.0.1"], "role": "analyst"}}},
}
# For each other row, its commands. The first needs all of the row.
COMMANDS = {
    "produce, simulate --kafka": ["simulate --kafka --subscribers 30 --days 0.2", "produce calls.csv"],
    "alerts": ["alerts"],
    "label": [f"label {LINE} fraud"],
    "explain, calls, alerts --held": [f"explain {LINE}", f"calls {LINE}", "alerts --held"],
    "allow, label --range, model import, model freeze, model resume, model refresh": [
        f"allow {LINE}",
        "label --range +25261 fraud",
        "model freeze",
        "model resume",
        "model refresh",
        "model import model",
    ],
    "roles, model list, model export": ["model list", "model export exported", "roles"],
    "model rollback": ["model rollback"],
    "cases, report": ["cases", "report"],
    "block": [f"block {LINE}", "block", f"block {LINE} --remove"],
    "and with --account": ["block --account acme"],
    "rates, settings": ["rates", "settings"],
    "and to change them": ["rates deck.csv", "rates --remove"],
    "policy": ["policy", "policy --history"],
    "and to change it": ["policy policy.toml", "policy --undo"],
    "check": ["check"],
    "forget": [f"forget {LINE}"],
}


class Rights:
    """A group with all its topics. Each row of the manual has a user, and one more for each entry, who lacks that."""

    def __init__(self, kafka, folder):
        self.site = Site(kafka, folder)
        self.site.settings |= {"partitions": 1, "window": "14d", "label_horizon": "14d", "kafka": PATIENT}
        cluster = Cluster(settings_from(self.site.settings | {"rekey": True}))
        needs = topics.needs(cluster, cluster.settings.shape, {})
        topics.create(cluster, needs)
        self.rows = documented(cluster)
        self.users = {}
        granted = {}
        for row, own in self.rows.items():
            if not row.startswith("and "):
                base = own
            for lacking in (None, *own):
                name = self.users[row, lacking] = f"user-{len(granted)}"
                granted[name] = {*base, *own} - {lacking}
        self.clients = kafka.add_users(granted)

    def settings(self, row, lacking=None):
        own = self.site.settings
        names = {kind: name for kind, name in own["topics"].items() if kind != "scores" or "scores" in row}
        return own | {"topics": names, "kafka": PATIENT | self.clients[self.users[row, lacking]]}


@pytest.fixture(scope="module")
def rights(kafka, tmp_path_factory):
    return Rights(kafka, tmp_path_factory.mktemp("rights"))


@pytest.fixture
def logs(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(service, "LOADING_SECONDS", 0)
    (tmp_path / "own-deck.csv").write_text(DECK)
    (tmp_path / "policy.toml").write_text("[profiles.shop]")
    with capture_logs() as logs:
        yield logs


def named(permission):
    """As the product says it. Of a receiver's group, it gives the whole name."""
    return f"{permission.operation} on {permission.kind} {permission.name.replace('notify.*', 'notify.desk')}"


def test_every_row_of_the_manual_is_tested(kafka):
    assert documented(cluster_of(kafka, "rows", rekey=True, topics={"scores": "scores"})).keys() == {
        *WORKERS,
        *SERVERS,
        *COMMANDS,
    }


@pytest.mark.long
def test_a_worker_names_any_one_permission_that_it_lacks(rights, logs):
    for row, more in WORKERS.items():
        for lacking in rights.rows[row]:
            logs.clear()
            worker = Worker(rights.settings(row, lacking) | more, rebuild=False)

            def complaint(worker=worker):
                return worker.complaint() if worker.ended.done() else " ".join(e.get("cause", "") for e in logs)

            try:
                until(lambda lacking=lacking: named(lacking) in complaint(), named(lacking), 60)
            finally:
                worker.stopping.set()
                worker.ended.exception(60)
            assert complaint().count(" on topic ") <= 1


@pytest.mark.long
def test_serve_names_any_one_permission_that_it_lacks(rights, logs, request):
    receiver = Receiver(seed=0)
    request.addfinalizer(receiver.close)
    for row, more in SERVERS.items():
        if "notify" in more:
            more = more | {"notify": {"desk": receiver.settings}}
        for lacking in rights.rows[row]:
            logs.clear()
            with service.running(Context.of(settings_from(rights.settings(row, lacking) | more)), threading.Event()):
                until(lambda p=lacking: any(named(p) in e.get("cause", "") for e in logs), named(lacking), 60)


@pytest.mark.long
def test_each_command_works_with_its_row_and_does_nothing_with_less(rights, logs, cli, tmp_path, trained):
    site = rights.site
    (tmp_path / "deck.csv").write_text(DECK.replace("0.60", "0.70"))
    (tmp_path / "calls.csv").write_text(f"subscriber,start,duration,account\n{LINE},{int(time.time()) - 99},60,acme\n")
    envelope.save_model(trained, tmp_path / "model")

    def run(row, command, lacking=None, status=0):
        return cli(*command.split(), "--config", write_config(tmp_path, rights.settings(row, lacking)), status=status)

    def written():
        cluster = site.cluster
        names = (
            cluster.control,
            cluster.erasures,
            cluster.blocks,
            cluster.cases,
            cluster.rates,
            cluster.policy,
            site.topic("calls"),
            site.topic("labels"),
        )
        return cluster.ends((name, 0) for name in names)

    worker = Worker(rights.settings("run") | {"rates": "own-deck.csv"}, rebuild=False)
    try:
        worker.reach("ready", 1)
        for row, commands in COMMANDS.items():
            before = written()
            for lacking in rights.rows[row]:
                if row == "check":
                    ran = run(row, commands[0], lacking)
                    assert lacking.name in ran.out.partition("for lack of permission to describe them")[2]
                else:
                    assert named(lacking) in run(row, commands[0], lacking, 2).err
            assert written() == before
            for command in commands:
                assert "permission" not in run(row, command).err
    finally:
        worker.stop()
    assert [event for event in logs if "permission" in event.get("cause", "")] == []


def test_creating_a_topic_takes_create_and_no_more(kafka):
    seeing = [Permission("describe", "topic", "new.*")]
    clients = kafka.add_users({"seer": seeing, "maker": [*seeing, Permission("create", "topic", "new.*")]})
    seer, maker = (cluster_of(kafka, "new", kafka=client) for client in clients.values())
    with pytest.raises(UserError, match=r"permission: create on topic new\.models$"):
        topics.ensure(seer, only="new.models")
    assert topics.ensure(maker, only="new.models") == {"new.models": 1}


# Faults


def test_a_reader_leaves_a_leader_that_hangs_for_its_successor(kafka):
    cluster = cluster_of(kafka, "hanging")
    made(cluster)
    source = (cluster.models, 0)

    def send(value):
        producer = cluster.producer()
        producer.produce(cluster.models, value, b"key", 0)
        return producer.flush(3) == 0

    def receives(consumer, value):
        return any(not message.error() and message.value() == value for message in consumer.consume(10, 0.1))

    with closing(cluster.consumer()) as consumer:
        consumer.assign([TopicPartition(*source, 0)])
        until(lambda: send(b"before"), "a record to be written")
        until(lambda: receives(consumer, b"before"), "the first record")
        leader = kafka.brokers[kafka.partitions()[source].leader]
        leader.freeze()
        try:
            until(lambda: send(b"after"), "a new leader")
            until(lambda: receives(consumer, b"after"), "the second record", seconds=35)  # librdkafka alone takes 60
        finally:
            leader.thaw()
    kafka.await_in_sync()


@pytest.mark.long
def test_a_leader_that_does_not_answer_is_not_taken_for_an_empty_partition(kafka):
    cluster = cluster_of(kafka, "unanswered")
    made(cluster)
    source = (cluster.models, 0)
    assert cluster.ends([source]) == {source: 0}
    leader = kafka.brokers[cluster.admin.list_topics(timeout=30).topics[cluster.models].partitions[0].leader]
    leader.freeze()
    asked = background.start("ends", lambda: cluster.ends([source]))
    time.sleep(0.5)  # for the question to be sent; one that is not fails in another way, which passes too
    leader.kill()
    try:
        with suppress(KafkaException):
            assert asked.result() == {source: 0}
    finally:
        leader.start()
        kafka.await_in_sync()


@pytest.mark.long
def test_a_short_fault_run(kafka, tmp_path):
    plan = [
        ("learning", "kill"),
        ("learning", "kill_in_restore"),
        ("frozen", "kill_in_snapshot"),
        ("frozen", "freeze"),
        ("serve", "kill"),
        ("brokers", "kill_leader"),
    ]
    result = trial(kafka, tmp_path, plan, seed=2)
    assert sum(kinds.total() for kinds in result.dealt.values()) == len(plan)
    assert result.found.clean, json.dumps(result.found.instances, indent=1)
    assert result.exits == []
    assert min(result.found.checked.values()) > 0
    assert result.found.checked["alerts"] > 20
    assert result.found.checked["steps"] > 20


@pytest.mark.long
def test_the_checker_catches_output_outside_transactions(kafka, tmp_path):
    site = Site(kafka, tmp_path)
    site.settings["partitions"] = 1
    site.send_calls([{"subscriber": str(i % 20), "start": 10**9 + 60 * i, "duration": 30} for i in range(500)])
    unsafe = Forked(tmp_path, site.settings | {"commit_interval": "3s"}, "tools.chaos.unsafe")
    try:
        until(lambda: site.messages("scores"), "output")
    finally:
        unsafe.kill()
    worker = site.start()
    try:
        assert site.findings().duplicated["scores"] > 0
    finally:
        worker.stop()
