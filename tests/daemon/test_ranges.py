"""Ranges and accounts through Kafka, against what replay finds in the same calls."""

import json
from collections import Counter

import pytest

from dialwatch.daemon.partition import ranges
from dialwatch.kafka import topics
from dialwatch.storage.envelope import unpack
from dialwatch_core.attacks.totals import Totals
from dialwatch_core.calls import HOUR, SECOND
from dialwatch_core.learning.labels import Label
from tests.across_lines import ATTACK_MS, BEGAN, DAY, FIRM, LINES, RAIDED, RING, WANGIRI, records
from tests.offline.test_across_lines import Run, raid_among
from tests.offline.test_trunks import FRANCE, ONSET, spread
from tools.chaos.processes import until

SETTINGS = {"partitions": 3, "region": "GB", "window": "14d", "audits": 0}


def ending(first_ms, stop_ms):
    return [call for call in records() if first_ms <= call["start"] + call["duration"] * SECOND < stop_ms]


def stories(alerts):
    return Counter((alert.get("range") or alert["account"], alert["cause"], alert["state"]) for alert in alerts)


def test_two_workers_and_restarts_find_what_replay_finds_once(site, cli, monkeypatch):
    monkeypatch.setattr(ranges, "IDLE_SECONDS", 2)
    site.settings |= SETTINGS

    def found():
        return site.values("alerts.ranges") + [a for a in site.values("alerts") if a.get("cause") == "account"]

    # The first stop comes after two of the ring's lines, which no save holds yet. The second is during the attack.
    cuts = [BEGAN + 4 * DAY + 3 * HOUR, ATTACK_MS + HOUR]
    site.send_calls(ending(0, cuts[0]))
    first = site.start()
    first.reach("sightings_total", 16)
    first.stop()
    second, third = site.start(), site.start()
    site.send_calls(ending(*cuts))
    until(lambda: second.metric("restore_progress_ratio") and third.metric("restore_progress_ratio"), "both to work")
    account_alert = until(lambda: [alert for alert in found() if "account" in alert], "the account's alert")[0]
    shown = cli("alerts", *site.config).out
    assert f"{RING} (Somalia)" in shown and "of account firm" in shown
    assert RING in [
        json.loads(line)["range"] for line in cli("alerts", "--ranges", "--json", *site.config).out.splitlines()
    ]
    second.stop()
    site.send_calls(ending(cuts[1], 2**62))
    replayed = Run().play()
    expected = stories(replayed.range_alerts + replayed.account_alerts)
    until(lambda: stories(found()).total() >= expected.total(), "every alert to close", pause=0.3)
    site.drain()
    assert stories(found()) == expected
    assert set(Counter(alert["id"] for alert in found()).values()) == {2}
    assert third.metric("suspect_ranges") == 2

    # A verdict on the account's alert is learned. One on the raid makes its range suspect on every worker.
    raid = raid_among(site.values("alerts"))
    site.send_labels(
        [Label(account_alert["subscriber"], False, account_alert["id"]), Label(LINES[20], True, raid["id"])]
    )
    third.reach("labels_total", 2, outcome="learned")
    third.reach("suspect_ranges", 3)
    assert [(alert["cause"], alert["lines"]) for alert in found() if alert.get("range") == RAIDED] == [
        ("verdict", [LINES[21]])
    ]
    cli("label", "--range", WANGIRI, "normal", *site.config)
    until(lambda: third.metric("suspect_ranges") == 2, "the range to be cleared")

    def stored():
        latest = {(message.partition(), message.key()): message.value() for message in site.messages("state")}
        return b"".join(value or b"" for value in latest.values())

    assert FIRM[5].encode() in stored()
    cli("forget", FIRM[5], *site.config)
    until(lambda: FIRM[5].encode() not in stored(), "the erasure", pause=0.3)
    assert site.values("dead_letters") == []


def test_a_worker_does_not_start_without_the_topics_for_ranges(site):
    cluster = site.cluster
    needs = topics.needs(cluster, cluster.settings.shape, {})
    topics.create(cluster, {name: need for name, need in needs.items() if name != cluster.sightings})
    until(lambda: needs.keys() - cluster.partition_counts().keys() == {cluster.sightings}, "the other topics")
    assert site.start(create_topics=False).complaint().endswith(f"these topics are missing: {cluster.sightings}")


@pytest.mark.parametrize("layout", ["trunk", "callers"])
def test_a_raid_inside_wholesale_traffic_is_told_once_with_exact_totals_across_a_restart(site, layout, monkeypatch):
    monkeypatch.setattr(ranges, "SAVE_SECONDS", 0.5)
    site.settings |= SETTINGS
    calls = spread(1200, ONSET - 6 * HOUR, 12 * HOUR, 120, FRANCE) + spread(40, ONSET, 2 * HOUR, 1200, (RAIDED, 3))
    sent = [
        {"subscriber": "trunk" if layout == "trunk" else caller, "caller_id": caller, "direction": "out"}
        | {"start": start_ms, "duration": length_ms / SECOND, "peer": number}
        for start_ms, length_ms, number, caller in sorted(calls, key=lambda call: call[0] + call[1])
    ]

    def found():
        return [one for one in site.values("alerts") + site.values("alerts.ranges") if one.get("cause") == "trunk"]

    def told():
        totals = {one.key(): unpack("totals", one.value(), Totals) for one in site.messages("totals")}
        return [one.total.calls for one in totals.values() if found()[0]["id"] in one.incidents]

    site.send_calls(sent[:750])
    first = site.start()
    until(found, "the alert")
    first.stop()
    site.send_calls(sent[750:])
    second = site.start()
    site.drain()
    until(lambda: told() == [40], "the totals", pause=0.3)
    assert [(one["state"], one["trunk"]["destination"]) for one in found()] == [("open", RAIDED)]
    assert second.metric("watched", kind="route") > 0
