"""Calls and labels through one worker."""

import base64
import json
import socket
import time
from dataclasses import replace

import pytest
from confluent_kafka.admin import NewPartitions, NewTopic
from typer.testing import CliRunner

from dialwatch.cli import app
from dialwatch.kafka import intake
from dialwatch.records.times import now_ms, parse_time
from dialwatch.storage.envelope import unpack
from dialwatch_core.calls import HOUR
from dialwatch_core.learning.examples import Example
from dialwatch_core.learning.labels import Label
from dialwatch_core.windows.windows import subscriber_key
from tests.reference import minute_counts
from tools.chaos.processes import until


@pytest.mark.parametrize("keyed", [True, False])
def test_every_label_joins_however_it_is_partitioned(site, small, calls, keyed):
    site.create()
    worker = site.start()
    cluster = site.cluster
    cluster.admin.create_partitions([NewPartitions(site.topic("labels"), 5)])[site.topic("labels")].result()
    site.send_calls(calls)
    site.send_labels(small.labels + small.labels[:5], keyed)
    worker.reach("labels_total", 5, outcome="repeated")
    site.assert_learned_once(len(small.labels))
    site.assert_exact()
    assert site.values("dead_letters") == []


def assert_counts_of_their_moment(site, calls, labels):
    site.assert_learned_once(len(labels))
    kept = [unpack("example", m.value(), Example) for m in site.messages("state") if m.key().startswith(b"example/")]
    counts = {(example.key, example.moment_ms): example.cells[:4].reshape(2, 2).tolist() for example in kept}
    for label in labels:
        spans = [
            (parse_time(c["start"], None), 1000 * c["duration"]) for c in calls if c["subscriber"] == label.subscriber
        ]
        moments = [label.at]
        if label.fraud:  # it may be learned from a later call, with which the fraud shows
            moments += [start + talk for start, talk in spans if 0 < start + talk - label.at <= 12 * HOUR]
        expected = [minute_counts(spans, moment, 1440) for moment in moments]
        assert counts[subscriber_key(label.subscriber), label.at] in expected


@pytest.mark.parametrize("label_partitions", [1, 5])
def test_labels_sent_before_a_backlog_is_read_get_the_counts_of_their_moment(site, small, calls, label_partitions):
    site.settings["label_horizon"] = "12h"  # one batch of these calls spans more than that
    cluster = site.cluster
    cluster.admin.create_topics([NewTopic(site.topic("labels"), label_partitions)])[site.topic("labels")].result()
    site.send_calls(calls)
    site.send_labels(small.labels, keyed=True)
    site.start(commit_interval="1s")
    assert_counts_of_their_moment(site, calls, small.labels)


@pytest.mark.parametrize("rekey", [False, True])
def test_labels_wait_for_calls_that_come_after_later_ones(site, small, calls, rekey):
    """Days filled in afterwards, or re-keyed from partitions that are read at different paces."""
    site.settings["rekey"] = rekey
    late = len(calls) * 3 // 4
    site.send_calls(calls[late:])
    if not rekey:
        worker = site.start()
        site.drain()
        worker.stop()
    site.send_calls(calls[:late])
    site.send_labels(small.labels)
    site.start()
    assert_counts_of_their_moment(site, calls, small.labels)


def test_a_call_ahead_of_the_workers_clock_is_rejected_and_stays_so_in_a_restore(site, monkeypatch):
    """The worker's clock is set back, since this broker refuses a timestamp that is far ahead of its own."""
    site.settings |= {"partitions": 1, "snapshot_interval": "0s"}
    call = {"subscriber": "201", "start": int(time.time()), "duration": 0}
    with monkeypatch.context() as patch:
        patch.setattr(intake, "now_ms", lambda: now_ms() - 2 * HOUR)
        site.send_calls([call | {"start": call["start"] - 7200}, call])
        worker = site.start()
        site.drain()
        worker.stop()
    assert [(letter["reason"], letter["offset"]) for letter in site.values("dead_letters")] == [("in_the_future", 1)]
    site.send_calls([call])
    worker = site.start()
    site.drain()
    assert site.checkpoints()[0].records.fates == {"counted": 2, "rejected": 1}  # and it is no repeat


@pytest.mark.parametrize("rekey", [False, True])
def test_a_deletion_in_debeziums_topic_is_accounted_for(site, calls, rekey):
    site.settings |= {"partitions": 1, "rekey": rekey}
    events = [{"op": "d", "before": calls[0], "after": None}, {"op": "c", "after": calls[0]}]
    site.send("calls", [(None, json.dumps(event)) for event in events])
    worker = site.start()
    site.drain("rekeyed" if rekey else "calls")
    worker.reach("calls_total", 1, outcome="counted")
    worker.stop()
    assert "2 records read from" in (said := CliRunner().invoke(app, ["check", *map(str, site.config)]).output)
    assert "1 skipped" in said


def test_no_record_stops_it_and_each_bad_one_is_dead_lettered(site, calls):
    good = calls[0]
    bad = {
        b"\xff\xfe": "malformed",
        None: "malformed",
        b"[" * 50_000: "malformed",
        b" " * 70_000: "too_large",
        json.dumps(good | {"duration": -1}): "negative_duration",
        json.dumps(good | {"duration": 86_401}): "duration_too_long",
        json.dumps(good | {"subscriber": "9" * 129}): "subscriber_too_long",
        json.dumps(good | {"start": time.time() + 7200}): "in_the_future",
        json.dumps(good | {"start": "2026-01-05 10:00:00"}): "ambiguous_time",
        json.dumps(good | {"subscriber": "another"}): "miskeyed",
    }
    site.send("calls", [(good["subscriber"], value) for value in [json.dumps(good), *bad, json.dumps(good)]])
    site.send("labels", [(None, b"{"), (None, b'{"subscriber":"nobody","label":"fraud"}')])
    site.send("control", [(None, b"junk")])
    site.send("learner", [(None, b"junk")])
    site.send("models", [(b"junk", b"junk")])
    worker = site.start()
    worker.reach("rejects_total", len(bad) + 4)
    letters = until(lambda: len(found := site.values("dead_letters")) >= len(bad) + 4 and found, "dead letters")
    of_calls = sorted((letter for letter in letters if letter["record"] == "call"), key=lambda d: d["offset"])
    assert [letter["reason"] for letter in of_calls] == list(bad.values())
    assert base64.b64decode(of_calls[0]["value_base64"]) == b"\xff\xfe"
    assert sorted(d["reason"] for d in letters if d["record"] == "label") == ["malformed", "unmatched"]
    assert (worker.metric("calls_total", outcome="counted"), worker.metric("rejects_total")) == (1, len(letters))


def test_one_call_dated_far_ahead_changes_nobody_elses_window(site, calls):
    ahead = {"subscriber": "clock", "start": "2026-09-01T00:00:00Z", "duration": 5}
    site.send_calls([*calls[:500], *({**ahead, "id": str(i)} for i in range(50)), *calls[500:]])
    site.start()
    site.drain()
    assert max(score["at"] for score in site.values("scores") if score["subscriber"] != "clock") < "2026-01-09"


def test_nested_field_names_and_local_times(site):
    nested = {"cdr": {"a": "007", "t": "2026-01-05 10:00:30"}, "secs": 90}
    site.send("calls", [("007", json.dumps(nested))])
    site.start(map={"subscriber": "cdr.a", "start": "cdr.t", "duration": "secs"}, timezone="Europe/Paris")
    site.drain()
    (score,) = site.values("scores")
    assert score["at"] == "2026-01-05T09:02:00Z"
    assert score["counts"] == minute_counts([(1_767_603_630_000, 90_000)], 1_767_603_720_000, 1440)


@pytest.mark.parametrize("key", ["id", "no key"])
def test_calls_with_other_keys_stop_it_until_they_are_rekeyed(site, small, calls, key):
    site.send_calls(calls, key)
    assert "rekey = true" in site.start().complaint()
    assert site.values("scores") == []
    site.new_group(rekey=True)
    site.send_labels(small.labels)
    site.start().reach("calls_total", len(calls))
    site.assert_exact("rekeyed")
    site.assert_learned_once(len(small.labels))


def test_a_burst_of_wrong_keys_is_dead_lettered_if_told(site, calls):
    site.send_calls(calls[:50], "id")
    assert "--rebuild" in site.start().complaint()
    site.send_calls(calls[50:100])
    site.start(rebuild=True)
    site.drain()
    assert (len(site.values("dead_letters")), len(site.values("scores"))) == (50, 50)


def test_one_partition_with_a_full_sample(site):
    site.settings["partitions"] = 1
    site.send_calls({"subscriber": str(i % 2500), "start": 1_767_571_200 + 10 * i, "duration": 5} for i in range(9000))
    site.start()
    site.drain()
    assert max(len(message.value()) for message in site.messages("learner")) > 800_000


@pytest.mark.parametrize("change", ["renamed", "made anew"])
def test_a_new_label_topic_is_read_from_its_start(site, small, calls, change):
    site.send_calls(calls)
    site.send_labels(small.labels[:5])
    site.start()
    site.model(5)
    site.workers[0].stop()
    if change == "renamed":
        site.settings["topics"]["labels"] += "2"
    else:
        cluster = site.cluster
        cluster.admin.delete_topics([site.topic("labels")])[site.topic("labels")].result()
        until(lambda: site.topic("labels") not in cluster.partition_counts(), "the deletion")
    later = small.labels[5 : 12 if change == "renamed" else 8]
    site.send_labels(later)
    site.start()
    assert site.model(5 + len(later)).labels == 5 + len(later)


def test_produce_dates_a_verdict_by_when_it_was_known(site, cli):
    (site.folder / "old.csv").write_text("subscriber,label,known\n1,fraud,2026-01-05T10:00Z\n")
    cli("produce", "old.csv", *site.config)
    assert [label["at"] for label in site.values("labels")] == ["2026-01-05T10:00:00Z"]


def test_added_partitions_are_reported_and_a_new_group_gives_right_windows(site, calls):
    site.send_calls(calls[:2000])
    worker = site.start()
    cluster = site.cluster
    site.drain()
    cluster.admin.create_partitions([NewPartitions(site.topic("calls"), 3)])[site.topic("calls")].result()
    assert "has 3 partitions and this group's state has 2" in worker.complaint()
    site.new_group(rekey=True)
    site.send_calls(calls[2000:])
    site.start().reach("calls_total", len(calls))
    site.assert_exact("rekeyed")
    assert len(site.values("scores")) == len(calls)


def test_tls_with_sasl_and_no_secret_in_the_log(site, calls):
    secure = site.broker.secure_client
    site.send_calls(calls[:200])
    process = site.spawn(kafka=secure)
    site.assert_exact()
    assert process.get("/healthz") == (200, "alive\n")
    assert calls[0]["subscriber"][1:] not in process.get("/metrics")[1] + process.log.read_text()
    assert process.stop() == 0
    assert all(json.loads(line)["event"] for line in process.log.read_text().splitlines())
    assert secure["sasl.password"] not in process.log.read_text()


@pytest.mark.parametrize("fault", ["password", "missing topic", "unreachable", "mistyped", "reserved"])
def test_what_stops_a_start_is_named_in_one_line(site, fault, request):
    (deaf := socket.socket()).bind(("127.0.0.1", 0))  # ours, and not listening
    request.addfinalizer(deaf.close)
    settings, cause = {
        "password": ({"kafka": site.broker.secure_client | {"sasl.password": "hunter2"}}, "uthentication"),
        "missing topic": ({"create_topics": False}, site.topic("calls")),
        "unreachable": ({"brokers": f"127.0.0.1:{deaf.getsockname()[1]}"}, "refused"),
        "mistyped": ({"kafka": {"sasl.pasword": "hunter2"}}, "sasl.pasword"),
        "reserved": ({"kafka": {"isolation.level": "read_uncommitted"}}, "isolation.level"),
    }[fault]
    process = site.spawn(**settings)
    assert process.popen.wait(60) == 2
    (line,) = process.log.read_text().splitlines()
    assert cause in line
    assert "hunter2" not in line


def test_a_correction_rebuilds_the_codebook(site, small, calls):
    site.send_calls(calls)
    site.send_labels(small.labels)
    worker = site.start()
    site.model(len(small.labels))
    site.send_labels([replace(small.labels[0], fraud=not small.labels[0].fraud), Label(calls[-1]["subscriber"], False)])
    worker.reach("candidates_total", 1, gate="rebuilt")
    assert [worker.metric("labels_total", outcome=o) for o in ("corrected", "learned")] == [1, len(small.labels) + 1]
