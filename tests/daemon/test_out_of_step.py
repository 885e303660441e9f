"""A feed with wrong clocks, late calls and repeats, in the daemon."""

from dialwatch.kafka.requests import ask
from dialwatch_core.calls import DAY, MINUTE
from tests.core.in_progress.test_follower import life
from tests.core.windows.test_wrong_clocks import YEAR, shifted, traffic
from tests.reference import minute_counts

BEGAN = 1_600_000_000_000  # so that a year later is before Kafka's timestamps, which would reject it


def as_records(calls):
    return [{"subscriber": call.subscriber, "start": call.start, "duration": 30} for call in calls]


def explained(site, subscriber):
    return next(filter(None, ask(site.cluster, "explain", subscriber=subscriber).values()))


def test_wrong_clocks_late_calls_and_a_file_sent_again_after_a_restart(site):
    site.settings |= {"partitions": 1, "window": "14d", "region": "GB", "snapshot_interval": "0s", "audits": 0}
    good = traffic(range(50), 1500, BEGAN)
    ahead = shifted(traffic(range(2), 40, good[700].start), YEAR)
    behind = shifted(good[:3], -YEAR)
    raid = [life(number, BEGAN + number * MINUTE, 20, account="firm")[2] for number in range(4)]
    file = as_records([*good[:700], *ahead, *good[700:], *behind]) + raid
    site.send_calls(file)
    worker = site.start()
    site.drain()
    assert [(letter["reason"], letter["offset"]) for letter in site.values("dead_letters")] == [
        ("too_old", offset) for offset in (1540, 1541, 1542)
    ]
    assert worker.metric("calls_total", outcome="too_old") == 3
    assert worker.metric("calls_ahead_total") == 40
    assert (
        worker.metric("call_lateness_seconds_count") - worker.metric("call_lateness_seconds_bucket", le="86400.0") == 4
    )
    assert next(alert for alert in site.values("alerts") if alert["subscriber"] == "201")["late"] > DAY / 1000
    before = {line: explained(site, line) for line in ("line 0", "line 7")}
    now_ms = round(1000 * worker.metric("watermark_timestamp_seconds"))
    for line, found in before.items():
        spans = [call[1:3] for call in good if call.subscriber == line]
        assert found["counts"] == minute_counts(spans, max(now_ms, sum(spans[-1])), 14 * 1440)
    worker.stop()

    # With no snapshot, the restore counts the whole topic again.
    alerts = site.values("alerts")
    site.send_calls(raid)
    worker = site.start()
    site.drain()
    assert {line: explained(site, line)["counts"] for line in before} == {k: v["counts"] for k, v in before.items()}
    assert worker.metric("calls_total", outcome="repeated") == len(raid)
    assert sum(b"firm" in (message.value() or b"") for message in site.messages("sightings")) == 1
    assert site.values("alerts") == alerts


def test_events_that_are_keyed_by_call_id_name_the_setting_and_are_followed_with_it(site):
    site.send_calls([event for number in range(12) for event in life(number)[:2]], key="id")
    assert "rekey = true" in site.start().complaint()
    site.new_group(rekey=True)
    site.start().reach("call_events_total", 24)
    assert explained(site, "201")["in_progress"] == 12
