"""Topics that are deleted or made anew, state that is lost, and brokers that fail: on the simulated Kafka."""

import json
import random
from dataclasses import replace

import pytest

from dialwatch.daemon.partition import inbox, partition
from dialwatch.daemon.transaction import outbox
from dialwatch.kafka import check, models
from dialwatch.kafka.cluster import NO_ID, Cluster
from dialwatch.kafka.requests import topic_for
from dialwatch.kafka.tail import Tail
from dialwatch.storage.envelope import pack
from dialwatch.storage.schema import (
    Answer,
    Command,
    ErasureMark,
    LabelTally,
    LearnerCheckpoint,
    LearnerReport,
    PartitionCheckpoint,
)
from dialwatch_core.windows.windows import subscriber_key
from tests.daemon.simulated import (
    complaint,
    examples,
    findings,
    make_anew,
    metric,
    run_through,
    send_calls,
    send_labels,
    start_of,
    stop,
    stored,
    values,
)
from tests.records.pbx import TRUNKS, Pbx
from tools.schedules.schedule import LINES, call, label, settle

# Topics that are deleted or made anew


@pytest.mark.parametrize("is_running", [False, True])
def test_a_new_call_topic_stops_the_workers_and_is_read_whole_in_a_rebuild(world, is_running):
    worker = run_through(world, range(20))
    if not is_running:
        stop(world, worker)
    make_anew(world, "calls")
    send_calls(world, range(20, 80))
    assert "topic calls was deleted and made anew" in complaint(world, worker if is_running else world.start())
    assert any(line.startswith("change topic calls was deleted and made anew") for line in findings(world))

    make_anew(world, "scores")
    world.workers.clear()
    run_through(world, rebuild=True)
    assert len(values(world, "scores")) == 60
    assert all(line.startswith("ok") for line in findings(world))


def test_a_new_rekeyed_topic_stops_the_workers(make_world):
    world = make_world(rekey=True)
    worker = run_through(world, range(20))
    make_anew(world, "g.rekeyed")
    assert "topic g.rekeyed was deleted and made anew" in complaint(world, worker)


@pytest.mark.parametrize("is_running", [False, True])
@pytest.mark.parametrize("topic", ["calls", "labels", "g.control", "g.queries", "g.learner", "g.sightings"])
def test_a_new_topic_that_no_state_rests_on_is_read_from_its_start(make_world, topic, is_running):
    """Each new topic is soon longer than the old one was, so its offsets do not give it away."""
    world = make_world(rekey=topic == "calls")
    world.broker.append("g.queries", None, pack("command", Command("old", "held")))
    worker = run_through(world, range(20), range(4))
    if not is_running:
        stop(world, worker)
    lengths = [log.end for log in world.broker.topics[topic].logs]
    make_anew(world, topic)
    if topic != "labels":
        for number, length in enumerate(lengths):
            for _ in range(length + 1):
                world.broker.append(topic, None, b"junk", number)
    send_labels(world, range(4, 14))
    if not is_running:
        assert any(line.startswith(f"note topic {topic} was deleted and made anew") for line in findings(world))
        world.start()

    owed = {(topic, m.partition(), m.offset()) for m in world.broker.read(topic) if m.value() == b"junk"}
    world.until(lambda: world.logged("reading a new topic from its start"))
    world.scheduler.sleep(10)
    assert {event.details["topic"] for event in world.logged("reading a new topic from its start")} == {topic}
    assert {(d["topic"], d["partition"], d["offset"]) for d in values(world, "dead-letters")} == owed
    assert examples(world) == 14
    assert all(line.startswith("ok") for line in findings(world))


@pytest.mark.parametrize("topic", ["g.state", "g.models", "g.snapshots", "labels", "calls", "alerts", "g.learner"])
def test_a_topic_that_is_deleted_under_a_worker_stops_it_by_name(world, topic):
    worker = run_through(world, range(20))
    world.broker.delete(topic)
    assert f"topic {topic} was deleted while" in complaint(world, worker)


def test_a_state_topic_that_is_made_anew_under_a_worker_is_not_taken_for_whole(world, monkeypatch):
    monkeypatch.setattr("dialwatch.daemon.service.WATCH_SECONDS", 20)
    worker = run_through(world, range(20), range(4))
    make_anew(world, "g.state")
    send_calls(world, range(20, 40))
    assert "topic g.state was deleted and made anew" in complaint(world, worker)
    assert len(stored(world, "ledger", PartitionCheckpoint)) == 2  # which it wrote before it noticed
    assert "only a part of the state" in complaint(world, world.start())
    assert any(line.startswith("change topic g.state") for line in findings(world))


def test_checkpoints_without_ids_or_counts_open_and_gain_them(world):
    stop(world, run_through(world, range(20)))
    for number, checkpoint in enumerate(stored(world, "ledger", PartitionCheckpoint)):
        old = {name: value for name, value in vars(checkpoint).items() if name not in ("topic_ids", "records")}
        world.broker.append("g.state", "ledger/", pack("ledger", old), number)
    send_calls(world, range(20, 30))
    world.start()
    assert world.until(lambda: len(values(world, "scores")) == 30)
    assert all(checkpoint.topic_ids["calls"] != NO_ID for checkpoint in stored(world, "ledger", PartitionCheckpoint))
    assert "ok all 10 records read from calls are accounted for: 10 counted" in findings(world)


# State that is lost


def send_a_raid(world, first):
    """Lines of one account call one range, which alerts on the lines, the account and the range."""
    for i in range(first, first + 32):
        line = f"+44207946090{i % 8}"
        record = call(line, start_of(i), 900, peer=f"+252612345{i:03}", account="firm", cost=500)
        world.broker.append("calls", line, record)


def listed_as_open(world):
    alerts = values(world, "alerts") + values(world, "alerts.ranges")
    return {a["id"]: a for a in alerts if not any(b["id"] == a["id"] and b["state"] == "closed" for b in alerts)}


def lose_state_after_a_raid(world):
    send_a_raid(world, 0)
    worker = run_through(world)
    world.scheduler.sleep(5)
    stop(world, worker)
    make_anew(world, "g.state")
    return listed_as_open(world)


def test_a_rebuild_closes_the_incidents_whose_state_was_lost_and_no_others(world):
    old = lose_state_after_a_raid(world)
    assert {"intruder", "account", "ring"} <= {alert["cause"] for alert in old.values()}
    theirs = json.dumps(next(iter(old.values())) | {"id": "theirs"}).encode()
    world.broker.append("alerts", None, theirs, headers={"dialwatch-group": "another"})
    assert "change g.state has lost the state of 2 partitions: start the workers with --rebuild" in findings(world)

    worker = world.start(rebuild=True)
    world.scheduler.sleep(10)
    assert listed_as_open(world).keys() == {"theirs"}
    send_a_raid(world, 32)
    world.scheduler.sleep(10)
    new = listed_as_open(world)
    assert len(new) > 8
    stop(world, worker)
    world.start(rebuild=True)
    world.scheduler.sleep(10)
    assert listed_as_open(world) == new
    written = [(alert["id"], alert["state"]) for alert in values(world, "alerts") + values(world, "alerts.ranges")]
    assert len(set(written)) == len(written)


def test_a_rebuild_after_lost_state_keeps_the_model_and_repeats_only_the_commands_that_last(world):
    def obey(action, **fields):
        topic = topic_for(Cluster(world.settings), action)
        world.broker.append(topic, action, pack("command", Command(action, action, **fields)))
        world.scheduler.sleep(5)

    def published():
        return [models.Published.of(message) for message in world.broker.read("g.models")]

    worker = run_through(world, range(60), range(4))
    obey("import", model=pack("model", published()[0].model))
    send_labels(world, range(4, 8))
    world.broker.append("labels", None, json.dumps({"subscriber": LINES[0], "label": "fraud"}).encode())
    world.scheduler.sleep(5)
    obey("allow", subscriber=LINES[1], until_ms=2**50)
    obey("forget", key=subscriber_key(LINES[2]))
    obey("freeze")
    stop(world, worker)
    before = published()
    assert before[-1].model.codebook is not None
    make_anew(world, "g.state")

    world.start(rebuild=True)
    world.scheduler.sleep(15)
    after = published()[len(before) :]
    assert after
    for one in after:
        assert one.frozen
        assert pack("model", replace(one.model, version=0)) == pack("model", replace(before[-1].model, version=0))
    assert any(LINES[1] in entries for entries in stored(world, "allowed", dict[str, int]))
    assert {erasure.key for erasure in stored(world, "erasure", ErasureMark)} == {subscriber_key(LINES[2])}
    obey("resume")
    assert not published()[-1].frozen


def test_a_rebuild_that_may_not_read_the_alerts_says_so_and_goes_on(world):
    lose_state_after_a_raid(world)
    world.kafka.unreadable.add("alerts")
    send_calls(world, range(40, 50))
    world.start(rebuild=True)
    assert world.until(lambda: len(values(world, "scores")) == 42)
    assert [event.details["topic"] for event in world.events if "stay open" in event.text] == ["alerts"]


@pytest.mark.parametrize(
    ("group", "hours_ago", "advice"),
    [("another", 1, "group another has"), (None, 1, None), ("another", 25, None)],
)
def test_check_notices_a_second_group_on_the_alert_topic(world, group, hours_ago, advice):
    send_a_raid(world, 0)
    run_through(world)
    cluster = Cluster(world.settings)
    ours = world.broker.read("alerts")
    assert list(check.alert_findings(cluster, ours)) == []
    written_ms = int(1000 * (world.scheduler.time() - 3600 * hours_ago))
    world.broker.append("alerts", None, ours[0].value(), 0, written_ms, group and {"dialwatch-group": group})
    found = list(check.alert_findings(cluster, world.broker.read("alerts")))
    assert [(level, advice in text) for level, text in found] == ([("change", True)] if advice else [])


# Accounting for every record


def test_a_record_that_meets_no_outcome_shows_until_a_rebuild(world, monkeypatch):
    take = partition.Partition.take

    def take_only_the_last(self, batch):
        take(self, batch._replace(messages=batch.messages[-1:], offsets=batch.offsets[-1:]))

    stop(world, run_through(world, range(10)))
    send_calls(world, range(10, 30))
    with monkeypatch.context() as briefly:
        briefly.setattr(partition.Partition, "take", take_only_the_last)
        worker = world.start()
        world.scheduler.sleep(5)
        stop(world, worker)
    lost = 30 - len(values(world, "scores"))
    assert lost > 0

    worker = world.start()
    world.scheduler.sleep(5)
    assert sum(metric(world, "unaccounted_records", partition=str(number)) for number in (0, 1)) == lost
    gaps = [int(line.split()[1]) for line in findings(world) if line.startswith("change") and "not accounted" in line]
    assert sum(gaps) == lost
    stop(world, worker)
    world.start(rebuild=True)
    world.scheduler.sleep(5)
    (note,) = [line for line in findings(world) if not line.startswith("ok")]
    assert note.startswith("note the counts of calls leave out its first")


def test_an_offset_that_is_jumped_shows_too(world):
    stop(world, run_through(world, range(10)))
    checkpoint = stored(world, "ledger", PartitionCheckpoint)[0]
    checkpoint.offset += 2
    world.broker.append("g.state", "ledger/", pack("ledger", checkpoint), 0)
    assert any(line.startswith("change 2 records of partition 0 of calls") for line in findings(world))


def test_check_tells_of_many_calls_that_were_too_old(world):
    send_calls(world, [*range(600, 700), *range(20)])
    world.start()
    world.scheduler.sleep(5)
    assert any(line.startswith("note 20 calls were too old to count") for line in findings(world))


def test_every_outcome_is_counted(world):
    send_calls(world, [*range(600, 700), 699, 699, 0])
    world.broker.append("calls", "200", b"junk")
    event = {"subscriber": "200", "event": "start", "id": "1", "start": start_of(700)}
    world.broker.append("calls", "200", json.dumps(event).encode())
    world.start()
    world.scheduler.sleep(5)
    outcomes = "100 counted, 2 repeated"
    (line,) = [
        line for line in findings(world) if f"all 105 records read from calls are accounted for: {outcomes}" in line
    ]
    assert all(f"1 {outcome}" in line for outcome in ("too old", "rejected", "event"))


# Limits


def send_answers(world, offsets):
    for first in range(offsets.start, offsets.stop, 5000):
        answers = [Answer((0, offset), None, b"?") for offset in range(first, min(first + 5000, offsets.stop))]
        world.broker.append("g.learner", None, pack("report", LearnerReport(answers)), 0)


def has_read_the_reports(world):
    reports = world.broker.read("g.learner")
    has_read = any(
        checkpoint.offset > reports[-1].offset() for checkpoint in stored(world, "learner", LearnerCheckpoint)
    )
    world.scheduler.sleep(1)  # for the transaction's other markers
    return has_read


def test_the_learner_outlives_a_partition_that_is_90_000_verdicts_behind(world):
    send_answers(world, range(90_000))
    worker = world.start()
    assert world.until(lambda: has_read_the_reports(world), 30)
    stop(world, worker)
    assert max(map(len, world.broker.read("g.state"))) < 100_000

    send_answers(world, range(LabelTally.LABELS + 5))
    world.start()
    assert world.until(lambda: has_read_the_reports(world), 30)
    assert [letter["offset"] for letter in values(world, "dead-letters")] == list(range(LabelTally.LABELS + 5))
    assert min(tally.first for tally in stored(world, "tally", LabelTally)) == LabelTally.LABELS


def test_tallies_have_a_limit(world, monkeypatch):
    monkeypatch.setattr("dialwatch.daemon.learner.state.MOST_TALLIES", 2)
    send_answers(world, range(3 * LabelTally.LABELS))
    world.start()
    assert world.until(lambda: has_read_the_reports(world), 30)
    assert [tally.first for tally in stored(world, "tally", LabelTally)] == [LabelTally.LABELS, 2 * LabelTally.LABELS]


def test_the_first_releases_tallies_are_carried_over(world):
    stop(world, run_through(world, range(5)))
    (checkpoint,) = stored(world, "learner", LearnerCheckpoint)
    checkpoint.tallies = {"0/0": (1, False), "0/1": (1, True)}
    world.broker.append("g.state", "learner/", pack("learner", checkpoint), 0)
    send_answers(world, range(2))
    world.start()
    assert world.until(lambda: has_read_the_reports(world), 30)
    assert [letter["offset"] for letter in values(world, "dead-letters")] == [0]


@pytest.mark.parametrize(
    ("topic", "rekey"), [("calls", False), ("calls", True), ("labels", False), ("g.learner", False)]
)
def test_large_junk_is_taken_a_few_megabytes_at_a_time(make_world, monkeypatch, topic, rekey):
    """With every limit made 20 times smaller."""
    monkeypatch.setattr(outbox, "MOST_BYTES", outbox.MOST_BYTES // 20)
    monkeypatch.setattr("dialwatch.kafka.tail.MOST_BYTES", 100_000)
    monkeypatch.setattr(inbox, "MOST_WAITING_BYTES", 200_000)
    world = make_world(rekey=rekey)
    world.kafka.chances["abort"] = 0.3
    junk = random.Random(0).randbytes(3000)
    for number in range(600):
        world.broker.append(topic, str(number), junk)
    world.start()
    assert world.until(lambda: len(world.broker.read("dead-letters")) == 600, 300)
    (log,) = world.broker.topics["dead-letters"].logs
    sizes = {}
    for entry in log.entries:
        sizes[entry.transaction] = sizes.get(entry.transaction, 0) + len(entry.message)
    assert sum(map(len, world.broker.read("dead-letters"))) > 7 * outbox.MOST_BYTES
    assert max(sizes.values()) < 2 * outbox.MOST_BYTES


def test_an_inbox_of_large_verdicts_that_wait_is_bounded_in_bytes(world, monkeypatch):
    monkeypatch.setattr(inbox.Item, "is_due", lambda *_: False)
    monkeypatch.setattr(inbox, "MOST_WAITING_BYTES", 4 << 20)
    padded = json.dumps({"subscriber": "200", "label": "fraud", "note": 60_000 * "x"}).encode()
    for _ in range(300):
        world.broker.append("labels", None, padded)
    world.start()
    world.scheduler.sleep(10)
    assert inbox.MOST_WAITING_BYTES <= len(padded) * metric(world, "labels_waiting", partition="0") < 7 << 20


def test_a_paused_partition_is_fetched_no_further_than_one_batch(world):
    send_calls(world, range(600))
    source = ("calls", 0)
    tail = Tail(Cluster(world.settings), {source: 0}, 10, on_repeat=pytest.fail)
    for _ in range(20):
        assert tail.poll(paused=[source]) == []
    assert not tail.holds_more(source, 20)
    taken = []
    for _ in range(200):
        tail.seek({source: len(taken)})
        taken += [offset for batch in tail.poll() for offset in batch.offsets[:7].tolist()]
    assert taken == list(range(world.broker.log(source).end))


# Verdicts in a backlog


@pytest.mark.parametrize("seed", range(4))
def test_verdicts_in_any_order_are_each_learned_once_through_kills(make_world, seed):
    """The calls span three times the horizon. The first verdict is on the last of them."""
    world = make_world(window="2h", label_horizon="16h")
    rng = random.Random(seed)
    send_calls(world, range(600))
    send_labels(world, [599, *rng.sample(range(10, 590), 20)])
    world.kafka.chances["abort"] = 0.1
    worker = world.start()
    for least in sorted(rng.sample(range(1, 18), 2)):
        assert world.until(lambda least=least: examples(world) >= least)
        world.kill(worker)
        worker = world.start()
    assert settle(world, 200) == []
    assert examples(world) == 21


def test_verdicts_from_before_a_gap_in_the_backlog_are_matched(world):
    send_calls(world, [*range(100), *range(1000, 1200)])
    send_labels(world, [1100, 50, 95])
    world.start()
    assert settle(world, 100) == []
    assert examples(world) == 3


def test_a_verdict_waits_for_calls_that_come_far_out_of_order(world):
    """One switch's file follows another's. Time is half a horizon past the verdict before its line is first seen."""
    send_calls(world, range(300))
    for number in range(100, 110):
        world.broker.append("calls", "300", call("300", start_of(number)))
    world.broker.append("labels", None, label("300", start_of(109) + 100))
    world.start()
    assert world.until(lambda: len(values(world, "scores")) == 310)
    world.scheduler.sleep(5)
    assert (examples(world), values(world, "dead-letters")) == (1, [])


@pytest.mark.parametrize("with_a_kill", [False, True])
def test_a_switchs_partitions_are_forwarded_in_step(make_world, with_a_kill):
    """Each has the rows of three horizons, and the second partition's come to be read later."""
    world = make_world(
        format="asterisk", timezone="UTC", trunks=list(TRUNKS), region="GB", window="2h", label_horizon="16h"
    )
    world.broker.create("calls", 2)
    switches = [Pbx(1), Pbx(2)]
    transaction = world.broker.begin("switch", 600)
    for number, pbx in enumerate(switches):
        for at in range(number, 48 * 3600, 900):
            pbx.anything(at)
        for row in pbx.rows():
            world.broker.append("calls", None, row.encode(), number, transaction=transaction if number else None)
    world.scheduler.later(8, lambda: world.broker.decide(transaction, True))
    worker = world.start()
    if with_a_kill:
        assert world.until(lambda: len(world.broker.read("g.rekeyed")) > 100)
        world.kill(worker)
        world.start()
    total = sum(len(pbx.calls) for pbx in switches)
    assert world.until(lambda: len(world.broker.read("g.rekeyed")) >= total, 200)
    world.scheduler.sleep(10)
    assert len(values(world, "scores")) == len(world.broker.read("g.rekeyed")) == total
    assert values(world, "dead-letters") == []
    assert all(line.startswith("ok") for line in findings(world))
    assert stored(world, "merged", bytes) == []


@pytest.mark.parametrize("workers", [1, 2])
def test_verdicts_in_a_rekeyed_backlog_are_matched_and_no_call_is_too_old(make_world, workers):
    """The calls span twice the horizon, and each line's are spread over both partitions of the call topic."""
    world = make_world(rekey=True, window="2h")
    rng = random.Random(0)
    for number in range(600):
        line = LINES[number % len(LINES)]
        world.broker.append("calls", None, call(line, start_of(number)), rng.randrange(2))
    send_labels(world, range(30, 600, 50))
    for _ in range(workers):
        world.start()
    assert world.until(lambda: len(world.broker.read("scores")) == 600, 200)
    assert settle(world, 5) == []
    assert examples(world) == 12


def test_live_calls_do_not_wait_for_another_partitions_backlog(make_world):
    world = make_world(rekey=True, label_horizon="12h", window="2h")
    for number in range(1200):
        world.broker.append("calls", None, call("200", start_of(number)), 0)
    world.broker.append("calls", None, call("201", int(world.scheduler.time()) - 100), 1)
    world.start()
    assert world.until(lambda: any(message.key() == b"201" for message in world.broker.read("g.rekeyed")), 8)
    assert len(world.broker.read("g.rekeyed")) < 600


# Failures that need no restore


@pytest.mark.parametrize("fault", ["hang", "fatal", "time_out", "abort", "no_leader"])
def test_a_brokers_trouble_costs_no_restore(world, fault):
    run_through(world, range(10))
    world.kafka.chances[fault] = 0.5 if fault == "no_leader" else 0.15
    for number in range(10, 40):
        send_calls(world, [number])
        send_labels(world, [number] if number % 10 == 0 else [])
        world.scheduler.sleep(1)
    world.kafka.chances.clear()
    assert settle(world) == []
    assert world.kafka.dealt[fault] > 1
    assert len(world.logged("restore begun")) == 2


def test_partitions_that_are_lost_and_come_back_untouched_go_on_from_memory(world):
    worker = run_through(world, range(10), range(2))
    send_calls(world, range(10, 20))
    world.freeze(worker, 5)
    send_labels(world, range(12, 14))
    assert settle(world) == []
    assert (len(world.logged("restore begun")), len(world.logged("partition resumed from memory"))) == (2, 2)


def test_so_do_partitions_that_had_yet_to_be_committed(world):
    send_calls(world, range(10))
    world.kafka.chances["abort"] = 1
    worker = world.start()
    world.scheduler.sleep(4)
    world.freeze(worker, 5)
    world.kafka.chances.clear()
    assert settle(world) == []
    assert (len(world.logged("restore begun")), len(world.logged("partition resumed from memory"))) == (2, 2)
