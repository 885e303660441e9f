"""Record all that a small group stores in Kafka, as the tests' sample of this release's format version."""

import lzma
import sys
import tempfile
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import msgspec

from dialwatch.blocks import manual
from dialwatch.blocks.table import read_table
from dialwatch.cases import topic as cases
from dialwatch.cases.erasure import erasure_of
from dialwatch.cases.links import case_id
from dialwatch.cases.table import CaseTable, key_of
from dialwatch.cli.following import FileFollower
from dialwatch.kafka import models, topics
from dialwatch.kafka.cluster import Cluster
from dialwatch.kafka.requests import ask
from dialwatch.kafka.sender import Sender
from dialwatch.records.dialect import Dialect
from dialwatch.records.times import now_ms
from dialwatch.settings import settings_from
from dialwatch.simulator import simulate
from dialwatch.storage import envelope
from dialwatch.storage.blocks import Target
from dialwatch.storage.cases import Action, Judged, Receiver, SignOut, Told
from dialwatch.storage.schema import Answer, LearnerReport
from dialwatch_core.calls import HOUR, MINUTE
from dialwatch_core.windows.windows import subscriber_key
from tools.broker import Broker
from tools.chaos import checker
from tools.chaos.processes import Process, until
from tools.stored import sample_path

GROUP = f"format-{envelope.VERSION}"
PATH = sample_path(envelope.VERSION)

RAIDED = "+442079460999"
VERDICT = Action("1", "line", RAIDED, "fraud", "sample", 1, step=0, covers={"a": 1.0}, judged=(Judged(RAIDED, "a", 1),))
POLICY = """
profiles.shop = {destinations = ["FR"], hours = "Sat", line_day = 20, action = "block"}
accounts."shop-*" = "shop"
"""
DECK = "prefix,name,rate\n44,United Kingdom,0.01\n33,France,0.02\n252,Somalia,0.60\n"
# A phone of a ring group that did not answer. Its leg waits for the rest of the call.
WAITING_LEG = (
    '"","201","202","office","201","Local/202@office-01;2","SIP/202-02","Dial","",'
    '"2024-01-31 12:00:00","","2024-01-31 12:00:40",40,0,"NO ANSWER","DOCUMENTATION","1.1","","","1.1",1\n'
)


def _send_an_attack(cluster: Cluster, until_ms: int) -> None:
    """Eight lines of one account call one range, which alerts on them all, and a trunk calls one number."""
    sender = Sender(cluster)
    for i in range(32):
        line = f"+44207946090{i % 8}"
        start_ms = until_ms - 2 * HOUR + 3 * i * MINUTE
        call = {"subscriber": line, "account": "firm", "start": start_ms, "duration": 900, "peer": f"+252612345{i:03}"}
        sender.call(line, msgspec.json.encode(call))
    for i in range(60):
        peer = f"+331{i * 1_000_003:08}" if i < 40 else "+252617777777"
        call = {"subscriber": "trunk", "start": until_ms - HOUR + i * 1000, "duration": 900, "peer": peer}
        sender.call("trunk", msgspec.json.encode(call | {"caller_id": f"+442079461{i:03}"}))
    sender.flush()


def _send_a_live_raid(cluster: Cluster) -> None:
    """Enough has been spent for a block, and one call is still up."""
    sender = Sender(cluster)
    call = {"subscriber": RAIDED, "peer": "+252619999999", "start": now_ms() - HOUR}
    for i in range(6):
        sender.call(RAIDED, msgspec.json.encode(call | {"id": i, "duration": 3000}))
    sender.call(RAIDED, msgspec.json.encode(call | {"id": "up", "event": "answer", "start": now_ms()}))
    sender.flush()


def _checkpoint(cluster: Cluster, folder: Path) -> bytes:
    """What `produce --follow` keeps."""
    log = folder / "Master.csv"
    log.write_text(WAITING_LEG)
    checkpoint = folder / "checkpoint"
    FileFollower(log, Dialect(format="asterisk", timezone="UTC"), Sender(cluster), checkpoint, None).turn()
    return checkpoint.read_bytes()


def _send_half_an_answer(cluster: Cluster) -> None:
    """The learner tallies a label that only one of the two partitions has answered."""
    producer = cluster.producer()
    producer.produce(
        cluster.learner, envelope.pack("report", LearnerReport([Answer((0, 5000), None, b"")])), partition=0
    )
    producer.flush()


def _work_the_cases(cluster: Cluster, erased: str) -> None:
    """Store what a review page would: copies of alerts and totals, a notice, a verdict and an erasure."""
    topics.ensure(cluster, only=cluster.cases)
    table = CaseTable()
    with closing(cases.Copier(cluster, table)) as copier:
        while not copier.is_caught_up:
            cases.write(cluster, copier.poll(0.1))
        cases.write(cluster, [copier.position()])
    raid = table.find("line", RAIDED).incidents[-1]
    told = f"told/{case_id('line', RAIDED)}/desk-{raid.id}"
    cases.write(cluster, [("receiver//desk", Receiver(1)), (told, Told("desk", raid.id, 1, raid.at_risk))])
    cases.write(cluster, [("signout//0", SignOut(1))])
    cases.write(cluster, [*erasure_of(table, erased, [erased]).changes, (key_of(VERDICT), VERDICT)])


def _forwarder_checkpoint(bootstrap: str, folder: Path, calls_topic: str) -> bytes | None:
    """What a group with `rekey` keeps besides."""
    topics = {"calls": calls_topic} | {name: f"rekeying.{name}" for name in ("labels", "alerts", "dead_letters")}
    worker = Process(folder, {"brokers": bootstrap, "group": "rekeying", "topics": topics, "rekey": True})
    try:
        until(lambda: worker.metric("dialwatch_calls_total"), "calls to be forwarded")
    finally:
        worker.stop()
    return [m.value() for m in checker.read(bootstrap, "rekeying.state") if m.key() == b"forwarder/0"][-1]


def record(bootstrap: str, folder: Path) -> dict[str, object]:
    topics = {name: f"{GROUP}.{name}" for name in ("calls", "labels", "alerts", "dead_letters")}
    settings = {"group": GROUP, "topics": topics, "partitions": 2, "window": "2d", "open_threshold": 0.5}
    settings["region"] = "GB"
    deck = folder / "rates.csv"
    deck.write_text(DECK)
    cluster = Cluster(settings_from(settings | {"brokers": bootstrap}))
    traffic = simulate(60, 3, seed=3, fraud_share=0.1, intensity=0.5, label_delay_days=0.1, normal_labels=6)
    own = {"brokers": bootstrap, "snapshot_interval": "1s", "rates": str(deck), "actions": {"block_over": 2}}
    policy = folder / "policy.toml"
    policy.write_text(POLICY)
    worker = Process(folder, settings | own | {"policy": str(policy)})

    def wait(condition: Callable[[], object]) -> None:
        until(lambda: worker.running and condition(), "the worker")

    try:
        wait(lambda: worker.ready)
        list(Sender(cluster).play(traffic, 86_400 / 3))
        wait(
            lambda: worker.metric("dialwatch_labels_total") == len(traffic.labels) and models.find(cluster).model.roles
        )
        _send_an_attack(cluster, int((traffic.start + traffic.duration).max()))
        wait(lambda: worker.metric("dialwatch_suspect_ranges"))
        _send_a_live_raid(cluster)
        wait(lambda: read_table(cluster).blocks)
        manual.lift(cluster, read_table(cluster), Target("line", RAIDED), "sample")
        erased, allowed, habitual, *others = [name for name in traffic.names if name not in traffic.episodes]
        ask(cluster, "allow", subscriber=allowed, until_ms=2**43)
        ask(cluster, "allow", subscriber=habitual, until_ms=2**43, habits_only=True)
        _send_half_an_answer(cluster)
        ask(cluster, "freeze")
        written = worker.metric("dialwatch_snapshots_total")
        ask(cluster, "forget", key=subscriber_key(erased))
        _work_the_cases(cluster, erased)
        wait(lambda: worker.metric("dialwatch_snapshots_total") >= written + 6)
        answers = [ask(cluster, "explain", subscriber=name).values() for name in (*traffic.episodes, *others[:10])]
    finally:
        worker.stop()
    records = [
        (m.topic(), m.partition(), m.offset(), m.key(), m.value(), m.headers(), m.timestamp()[1])
        for topic in cluster.partition_counts()
        if topic.startswith(GROUP)
        for m in checker.read(bootstrap, topic)
    ]
    explained = [found for answer in answers for found in answer if found]
    return {
        "settings": settings,
        "records": records,
        "explained": explained,
        "erased": erased,
        "allowed": allowed,
        "checkpoint": _checkpoint(cluster, folder),
        "actions": envelope.pack("actions", [VERDICT]),  # as the review page keeps them beside a labels file
        "forwarder": _forwarder_checkpoint(bootstrap, folder, topics["calls"]),
        "topic_ids": cluster.topic_ids([topic or "" for topic, *_ in records]),
    }


if __name__ == "__main__":
    if PATH.exists():
        sys.exit(f"{PATH} exists. A released sample never changes: raise envelope.VERSION first")
    with tempfile.TemporaryDirectory() as name, Broker(Path(name)) as broker:
        PATH.write_bytes(lzma.compress(msgspec.msgpack.encode(record(broker.bootstrap, Path(name)))))
