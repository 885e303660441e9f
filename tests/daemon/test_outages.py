"""A broker that stops answering for a while. These tests have one of their own."""

import time

import pytest

from dialwatch.daemon.state import restore
from tools.chaos.processes import QUICK_FAILOVER


@pytest.fixture
def broker(own_broker):
    return own_broker


def test_a_stalled_broker_with_a_full_queue_loses_nothing(site, calls):
    site.send_calls(calls)
    worker = site.start(kafka=QUICK_FAILOVER | {"queue.buffering.max.messages": 20, "linger.ms": 0})
    worker.reach("calls_total", 1)
    site.broker.freeze()
    try:
        time.sleep(5)
    finally:
        site.broker.thaw()
    site.assert_exact()


def test_a_broker_that_goes_away_during_a_restore_is_waited_for(site, small, calls, monkeypatch):
    site.send_calls(calls)
    site.send_labels(small.labels[:3])
    first = site.start()
    site.model(3)
    site.drain()
    first.stop()
    check = restore.Restore._check_inbox
    outages = [0]
    failures = []

    def in_an_outage(*args):
        if not outages:
            return check(*args)
        outages.clear()
        site.broker.freeze()
        time.sleep(0.3)  # some of its threads may answer before the signal reaches them
        try:
            with monkeypatch.context() as briefly:
                briefly.setattr("dialwatch.kafka.cluster.PATIENCE_SECONDS", 1)
                return check(*args)
        except Exception as error:
            failures.append(error)
            raise
        finally:
            site.broker.thaw()

    monkeypatch.setattr(restore.Restore, "_check_inbox", in_an_outage)
    site.send_labels(small.labels[3:6])
    second = site.start()
    second.reach("ready", 1)  # or this test's own questions could fall into the outage
    site.assert_exact()
    site.assert_learned_once(6)
    assert len(failures) == 1
    assert second.metric("transactions_total", outcome="unknown") == 0  # the worker did not start over
