"""A backlog waits for the learner."""

import math
import threading
import time
from collections import Counter

import numpy as np
import pytest

from dialwatch.daemon import backlog, gathering, learning
from dialwatch.daemon.backlog import Pacer
from dialwatch.daemon.gathering import Gatherer
from dialwatch.daemon.learning import Learning
from dialwatch.kafka import models, requests
from dialwatch.kafka.models import Published
from dialwatch.offline.replay import Replay
from dialwatch.settings import settings_from
from dialwatch.simulator import simulate
from dialwatch.storage.envelope import unpack
from dialwatch.storage.schema import Report
from dialwatch_core.calls import DAY, HOUR, MINUTE, SECOND
from dialwatch_core.learning.refresh import Sample, refresh
from dialwatch_core.windows.shape import Shape
from tools.chaos.processes import until


def lines_alerted(alerts):
    return Counter(alert["subscriber"] for alert in alerts if alert.get("cause") == "novelty")


class ThreadRefresher:
    """Starts sooner than a child process, but takes long enough for a backlog to outrun it."""

    def __init__(self, job, timeout_seconds):
        self.began = time.monotonic()
        self.outcome = None
        self.timer = threading.Timer(0.2, self.work, [job])
        self.cancel = self.timer.cancel
        self.timer.start()

    def work(self, job):
        self.result = refresh(job)
        self.outcome = "done"


def start_with_a_slow_partition(site, monkeypatch):
    """Partition 1 stands at its first sweep until partition 0 has waited for a model, far beyond GATHER_SECONDS.

    On a busy machine that can outlast the longest hold and the longest wait, which have their own tests below.
    """
    must_stop = Pacer.must_stop
    is_waiting = Pacer.is_waiting
    released = threading.Event()

    def stands(pacer):
        return pacer._partition == 1 and not released.is_set()

    monkeypatch.setattr(gathering, "GATHER_SECONDS", 0.1)
    monkeypatch.setattr(gathering, "MOST_HOLD_SECONDS", math.inf)
    monkeypatch.setattr(backlog, "MOST_WAIT_SECONDS", math.inf)
    monkeypatch.setattr(Pacer, "must_stop", lambda pacer, at_ms: stands(pacer) or must_stop(pacer, at_ms))
    monkeypatch.setattr(Pacer, "is_waiting", lambda pacer: stands(pacer) or is_waiting(pacer))
    site.start()
    until(lambda: any(sample.settled for sample in samples_sent(site)), "the quick partition's first day")
    time.sleep(2)
    released.set()


def make_repeatable(monkeypatch):
    """Three things may fall either way, and move the alerts that lie at the threshold.

    One is whether the first hours get a survey. Another is how long full windows run on an old model. The third is
    how many days go by during a refresh that nothing waits for, which decides the sample for the next. Here none do,
    as with live calls.
    """
    sent = Pacer.sent
    take_round = Gatherer.take_round
    release_backlogs = Learning._release_backlogs

    def once_settled(gatherer, on_command):
        return bool(gatherer._reached) and take_round(gatherer, on_command)

    def as_if_filling(pacer, sample):
        sent(pacer, sample)
        pacer._filling = True

    def between_refreshes(self):
        model = self.learner.model
        roles_will_last = model.roles is not None and model.roles.hold_at(model.shape.window_minutes)
        if not (roles_will_last and self._is_refreshing()):
            release_backlogs(self)

    monkeypatch.setattr(Learning, "_release_backlogs", between_refreshes)
    monkeypatch.setattr(Pacer, "sent", as_if_filling)
    monkeypatch.setattr(Gatherer, "take_round", once_settled)


def samples_sent(site):
    reports = [unpack("report", message.value(), Report) for message in site.messages("learner")]
    return [report.sample for report in reports if report.sample]


def test_a_month_sent_at_once_raises_about_the_alerts_of_a_replay(site, monkeypatch):
    monkeypatch.setattr(learning, "Refresher", ThreadRefresher)
    month = simulate(120, 28, seed=3, fraud_share=0.2)
    site.settings |= {"window": "4d", "refresh_every": "1d", "refresh_pause": "1h", "open_threshold": 0.55}
    settings = settings_from(site.settings)
    replay = Replay(settings.first_model(), settings.policy, settings.training)
    replayed = []
    replay.on_alert = replayed.append
    replay.run([month.calls()], int(month.calls().ends.max()))

    site.send_calls(month.records())
    make_repeatable(monkeypatch)
    start_with_a_slow_partition(site, monkeypatch)
    site.drain()
    expected = lines_alerted(replayed)
    found = lines_alerted(site.values("alerts"))
    assert expected.total() >= 8
    assert 0.6 * expected.total() <= found.total() <= 1.6 * expected.total()
    assert len(found.keys() & expected.keys()) >= 0.6 * len(expected)
    scored = [(score["partition"], score["offset"]) for score in site.values("scores")]
    assert len(set(scored)) == len(scored) == replay.calls["counted"]  # no wait skips or repeats a call


def hold_refreshes(monkeypatch, is_held):
    """Returns the jobs that have been held so far, and the event that lets them end."""
    held = []
    released = threading.Event()

    class HeldRefresher(ThreadRefresher):
        def work(self, job):
            if is_held(job):
                held.append(job)
                released.wait(60)
            super().work(job)

    monkeypatch.setattr(learning, "Refresher", HeldRefresher)
    return held, released


def test_a_backlog_is_not_answered_until_there_are_roles(site, monkeypatch):
    held, released = hold_refreshes(monkeypatch, lambda job: job.model.population.settled and not job.model.roles)
    site.settings |= {"window": "4d", "refresh_every": "1d", "refresh_pause": "1h"}
    site.send_calls(simulate(120, 7, seed=3, fraud_share=0.2).records())
    make_repeatable(monkeypatch)
    site.start()
    until(lambda: held, "the first refresh")
    until(lambda: site.model().population.settled, "the survey that brought it on")
    assert models.find(site.cluster).answered_ms == 0
    released.set()
    site.drain()
    answers = [published for published in models.history(site.cluster) if published.answered_ms]
    assert answers
    assert all(published.model.roles for published in answers)


def test_windows_that_fill_during_a_refresh_get_another_without_a_pause(site, monkeypatch):
    full_minutes = 4 * 1440
    held, released = hold_refreshes(monkeypatch, lambda job: job.model.roles and job.model.roles.hold_at(full_minutes))
    site.settings |= {"window": "4d", "refresh_every": "1d", "refresh_pause": "1h"}
    site.send_calls(simulate(120, 7, seed=3, fraud_share=0.2).records())
    site.start()
    site.drain()
    until(lambda: site.model().population.filled_minutes == full_minutes, "a survey of full windows")
    assert held[0].model.population.filled_minutes < full_minutes
    released.set()
    until(lambda: site.model().roles.filled_minutes == full_minutes, "roles of full windows", 30)


def test_a_refresh_that_is_asked_for_during_another_follows_without_a_pause(site, calls, monkeypatch):
    held, released = hold_refreshes(monkeypatch, lambda job: True)
    site.settings |= {"partitions": 1, "refresh_pause": "1h"}
    site.send_calls(calls)
    running = site.start()
    site.drain()
    requests.ask(site.cluster, "refresh")
    until(lambda: held, "the first refresh")
    version = site.model().version
    requests.ask(site.cluster, "refresh")
    until(lambda: site.model().version > version, "the second command's survey")
    released.set()
    running.reach("refreshes_total", 2, outcome="done")


def asking(at_ms, filled_minutes=2000):
    pacer = Pacer(Shape(), 0)
    pacer.sent(sample_at(at_ms, filled_minutes))
    return pacer


def sample_at(at_ms, filled_minutes=2000, partition=0, settled=True):
    return Sample(partition, np.zeros(0), np.zeros(0), settled, filled_minutes, at_ms=at_ms)


def answer(at_ms, frozen=False):
    return Published(None, "sample", frozen, 0, at_ms)


@pytest.mark.parametrize("published", [answer(DAY), answer(0, frozen=True)])
def test_a_wait_ends_with_the_answer_or_a_freeze(published):
    pacer = asking(DAY)
    assert pacer.must_stop(DAY + HOUR)
    pacer.saw(answer(DAY - 1))
    assert pacer.is_waiting()
    pacer.saw(published)
    assert not pacer.is_waiting()


def test_live_calls_never_wait_and_full_windows_seldom():
    now_ms = int(time.time() * SECOND)
    assert not asking(now_ms - HOUR).must_stop(now_ms)
    full = asking(DAY, Shape().window_minutes)
    full.saw(answer(DAY))
    full.sent(sample_at(2 * DAY, Shape().window_minutes))
    assert not full.must_stop(8 * DAY)
    assert full.must_stop(9 * DAY)


def test_a_silent_learner_costs_one_wait(monkeypatch):
    monkeypatch.setattr(backlog, "MOST_WAIT_SECONDS", -1)
    pacer = asking(DAY)
    assert pacer.must_stop(2 * DAY)
    assert not pacer.is_waiting()
    pacer.sent(sample_at(2 * DAY))
    assert not pacer.must_stop(3 * DAY)
    pacer.saw(answer(DAY))
    assert pacer.must_stop(3 * DAY)


@pytest.fixture
def gatherer(monkeypatch):
    """For two partitions and daily samples. The usual short wait for the other partition is always over."""
    monkeypatch.setattr(gathering, "GATHER_SECONDS", -1)
    return Gatherer(2, 1440, [])


def test_a_backlogs_sample_is_held_until_the_other_partition_has_come_as_far(gatherer):
    gatherer.took(sample_at(DAY + HOUR))
    gatherer.took(sample_at(DAY, partition=1, settled=False))
    assert not gatherer.take_round()
    gatherer.took(sample_at(DAY + 3 * HOUR, partition=1))
    assert gatherer.take_round()
    assert gatherer.surveyed_ms == DAY + 3 * HOUR
    assert not gatherer.take_round()


def test_a_partition_that_is_ahead_is_answered_when_the_other_catches_up(gatherer):
    gatherer.took(sample_at(3 * DAY + MINUTE))
    for day, answered_ms in (1, DAY), (2, 2 * DAY), (3, 3 * DAY + MINUTE):
        assert not gatherer.take_round()
        gatherer.took(sample_at(day * DAY, partition=1))
        assert gatherer.take_round()
        assert gatherer.surveyed_ms == answered_ms


def test_a_partition_with_no_more_calls_is_not_waited_for_until_its_next_sample(gatherer):
    gatherer.ran_out(1)
    gatherer.took(sample_at(DAY))
    assert gatherer.take_round()
    gatherer.took(sample_at(DAY, partition=1))
    gatherer.took(sample_at(2 * DAY))
    assert not gatherer.take_round()


def test_live_samples_and_those_sent_on_command_are_not_held(gatherer):
    gatherer.took(sample_at(DAY), on_command=True)
    assert gatherer.take_round(on_command=True)
    gatherer.took(sample_at(int(time.time() * SECOND)))
    assert gatherer.take_round()


def test_a_silent_partition_costs_one_hold(gatherer, monkeypatch):
    gatherer.took(sample_at(DAY))
    with monkeypatch.context() as briefly:
        briefly.setattr(gathering, "MOST_HOLD_SECONDS", -1)
        assert gatherer.take_round()
    gatherer.took(sample_at(2 * DAY))
    assert gatherer.take_round()
    assert gatherer.surveyed_ms == 2 * DAY
