"""A worker that breaks off its work again and again, as it does under thousands of raids."""

from dialwatch.daemon.partition import partition, ranges
from dialwatch.storage.envelope import unpack
from dialwatch_core.attacks.totals import Totals
from dialwatch_core.calls import MINUTE
from tests.core.in_progress.test_follower import life
from tools.chaos.processes import until

BEGAN = 1_600_000_000_000
LINES = [f"2{line:02}" for line in range(30)]
CALLS_EACH = 3


def test_raids_that_are_taken_in_slices_lose_no_call_no_alert_and_no_word_of_their_ring(site, monkeypatch):
    monkeypatch.setattr(partition, "SLICE_SECONDS", 0)
    monkeypatch.setattr(partition, "FEWEST_LOOKS", 1)
    monkeypatch.setattr(ranges, "SLICE_SECONDS", 0.005)
    site.settings |= {"region": "GB", "audits": 0}
    site.settings["topics"]["range_alerts"] = f"{site.name}.range_alerts"
    lives = [life(number, BEGAN + number * MINUTE, 20, line) for number in range(CALLS_EACH) for line in LINES]
    site.send_calls([one[which] for which in range(3) for one in lives])
    worker = site.start()
    site.drain()
    assert worker.metric("batch_seconds_count") >= len(LINES)
    assert worker.metric("calls_total", outcome="counted") == len(lives)
    assert worker.metric("call_events_total") == 2 * len(lives)
    assert {alert["subscriber"] for alert in site.values("alerts")} == set(LINES)

    def calls_in_a_ring():
        latest = {message.key(): unpack("totals", message.value(), Totals) for message in site.messages("totals")}
        in_a_ring = [one for one in latest.values() if any(kind == "range" for kind, _ in one.incidents.values())]
        return sorted((one.line, one.total.calls, one.in_progress.calls) for one in in_a_ring)

    until(lambda: calls_in_a_ring() == [(line, CALLS_EACH, 0) for line in LINES], "each line's calls in the ring")
