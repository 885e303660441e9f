"""A backlog waits for the learner, and the learner for the group's watermark: on the simulated Kafka."""

import json
import math
import time
import zlib
from collections import Counter
from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import pytest

from dialwatch.daemon import watermark
from dialwatch.daemon.learner import schedule
from dialwatch.daemon.watermark import Look, Pacer
from dialwatch.kafka.cluster import Commit
from dialwatch.kafka.models import Published
from dialwatch.offline.replay import Replay
from dialwatch.simulator import simulate
from dialwatch.storage.envelope import pack, unpack
from dialwatch.storage.schema import Command, LearnerReport
from dialwatch_core.calls import DAY, HOUR, SECOND
from dialwatch_core.learning.refresh import Sample
from dialwatch_core.windows.shape import Shape
from tools.schedules.world import simulated

FULL_MINUTES = 4 * 1440
SETTLED = SimpleNamespace(population=SimpleNamespace(settled=True))
SETTINGS = {"window": "4d", "label_horizon": "4d", "refresh_every": "1d", "refresh_pause": "1h", "false_alerts": 100}


@pytest.fixture(scope="module")
def week():
    return simulate(120, 7, seed=3, fraud_share=0.2)


@pytest.fixture
def make_world():
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(simulated(1, snapshot_interval="10m", **SETTINGS | settings))


def send(world, calls):
    for call in calls:
        world.broker.append("calls", call["subscriber"], json.dumps(call).encode())


def drain(world):
    broker = world.broker
    logs = broker.topics["calls"].logs
    assert world.until(lambda: sum(at for at, _ in broker.offsets.values()) == sum(log.end for log in logs), 200)
    world.scheduler.sleep(1)


def published(world):
    return [Published.of(message) for message in world.broker.read("g.models")]


def samples_sent(world):
    reports = [unpack("report", message.value(), LearnerReport) for message in world.broker.read("g.learner")]
    return [report.sample for report in reports if report.sample]


def keep_one_partition_back(world, traffic):
    """The first call of partition 1 is in a transaction that stays open, so that none of its calls can be read."""
    world.start()
    transaction = world.broker.begin("switch", 600)
    world.broker.append("calls", None, b"junk", 1, transaction=transaction)
    send(world, traffic.records())
    assert world.until(lambda: any(sample.settled for sample in samples_sent(world)))
    return lambda: world.broker.decide(transaction, False)


def test_a_backlog_with_a_slow_partition_is_judged_about_as_in_a_replay(make_world, week):
    world = make_world()
    world.refresh_seconds = lambda job: 1
    replay = Replay(world.settings.first_model(), world.settings.criteria, world.settings.training)
    replayed = []
    replay.on_alert = replayed.append
    replay.run([week.calls()], int(week.calls().ends.max()))

    release = keep_one_partition_back(world, week)
    world.scheduler.sleep(10)
    assert published(world)[-1].answered_ms == 0
    assert max(sample.filled_minutes for sample in samples_sent(world)) < 2 * 1440  # its first day, and a sweep
    release()
    drain(world)
    assert [event for event in world.events if "backlog goes on" in event.text] == []

    # While the windows fill, no call is scored by a model that was measured over a sample and a few sweeps before.
    filled_ms = {one.model.version: 60_000 * one.model.population.filled_minutes for one in published(world)}
    scores = [json.loads(message.value()) for message in world.broker.read("scores")]
    ages_ms = np.array([score["at"].removesuffix("Z") for score in scores], "datetime64[ms]").astype(int)
    ages_ms -= ages_ms.min()
    stale_ms = ages_ms - [filled_ms.get(score["model"], 0) for score in scores]
    assert stale_ms[(ages_ms > 2.5 * DAY) & (ages_ms < 4 * DAY)].max() < DAY + 12 * HOUR
    assert len({(score["partition"], score["offset"]) for score in scores}) == len(scores) == replay.calls["counted"]

    alerts = [json.loads(message.value()) for message in world.broker.read("alerts")]
    expected, found = ({one["subscriber"] for one in some if not one["audit"]} for some in (replayed, alerts))
    assert len(expected) >= 5
    assert len(expected & found) >= 0.7 * len(expected | found)


def test_a_partition_that_stands_still_costs_one_hold(make_world, week):
    world = make_world(refresh_every="0m")
    keep_one_partition_back(world, week)
    end = world.broker.log(("calls", 0)).end
    assert world.until(lambda: world.broker.offsets["calls", 0][0] == end, 20 + 6 * 5)
    assert not world.logged("no model answered a sample in time, so the backlog goes on")
    assert len({one.answered_ms for one in published(world)}) >= 4


def answers_to_a_backlog(make_world, lines_by_day):
    """When the learner answered each round, on the simulated clock. All the calls are in one partition of two."""
    world = make_world(refresh_every="0m", window="14d", label_horizon="14d")
    names = [name for name in map(str, range(100)) if zlib.crc32(name.encode()) % 2 == 0]
    for i in range(200 * len(lines_by_day)):
        name = names[i % lines_by_day[i // 200]]
        send(world, [{"subscriber": name, "start": 1_600_000_000 + 432 * i, "duration": 30}])
    world.start()
    drain(world)
    return sorted({one.answered_ms: one.at_ms for one in published(world)[::-1] if one.answered_ms}.values())


def test_a_backlog_does_not_wait_for_samples_from_a_partition_with_no_calls(make_world, monkeypatch):
    monkeypatch.setattr(schedule, "GATHER_SECONDS", 15)
    answered_at_ms = answers_to_a_backlog(make_world, [12] * 14)
    assert len(answered_at_ms) >= 8
    assert np.diff(answered_at_ms).max() < 15 * SECOND


def test_a_backlog_of_too_few_lines_for_novelty_stops_waiting(make_world):
    assert len(answers_to_a_backlog(make_world, [3] * 14)) <= 3


def test_a_backlog_that_outgrows_a_handful_of_lines_waits_again(make_world):
    assert len(answers_to_a_backlog(make_world, [3] * 6 + [12] * 8)) >= 6


def test_a_backlog_is_not_answered_until_there_are_roles(make_world, week):
    world = make_world()
    world.refresh_seconds = lambda job: 10 if job.model.population.settled and not job.model.roles else 0.5
    send(world, week.records())
    world.start()
    drain(world)
    assert any(one.model.population.settled and not one.answered_ms for one in published(world))
    assert Counter(one.model.roles is not None for one in published(world) if one.answered_ms).keys() == {True}


def test_windows_that_fill_during_a_refresh_get_another_without_a_pause(make_world, week):
    world = make_world()
    slow = []

    def refresh_seconds(job):
        if slow or not (job.model.roles and job.model.roles.hold_at(FULL_MINUTES)):
            return 0.5
        slow.append(job.model.population.filled_minutes)
        return 60

    world.refresh_seconds = refresh_seconds
    send(world, week.records())
    world.start()
    drain(world)
    assert slow[0] < FULL_MINUTES
    world.scheduler.sleep(70)
    assert published(world)[-1].model.roles.filled_minutes == FULL_MINUTES


def test_a_refresh_that_is_asked_for_during_another_follows_without_a_pause(make_world, calls):
    world = make_world(partitions=1, refresh_every="0m")
    world.refresh_seconds = lambda job: 10
    send(world, calls[:1500])
    world.start()
    drain(world)
    for name in "first", "second":
        world.broker.append("g.control", None, pack("command", Command(name, "refresh")))
        world.scheduler.sleep(5)
    assert world.until(lambda: len(world.logged("refreshed")) == 2, 25)


def test_the_watermark_is_that_of_the_earliest_partition_that_has_records_and_moves():
    commits = {("calls", number): Commit(5, frontier_ms) for number, frontier_ms in enumerate([10, 20, 30])}

    def watermark_ms(still_since):
        lagging = {("calls", number): since for number, since in still_since.items()}
        return Look(100, commits | {("other", 0): Commit(0)}, {}, lagging | {("other", 0): 100}).watermark_ms(
            "calls", 20
        )

    assert watermark_ms({0: 99, 1: 99, 2: 99}) == 10
    assert watermark_ms({1: 99, 2: 99}) == watermark_ms({0: 50, 1: 99}) == 20
    assert watermark_ms({}) == 30
    assert watermark_ms({0: 50}) == math.inf


def asking(at_ms, filled_minutes=2000):
    pacer = Pacer(Shape(), 0)
    pacer.sent(sample_at(at_ms, filled_minutes))
    return pacer


def sample_at(at_ms, filled_minutes=2000):
    return Sample(0, np.zeros(0), np.zeros(0), True, filled_minutes, at_ms=at_ms)


def answer(at_ms, frozen=False):
    return Published(SETTLED, "sample", frozen, 0, at_ms)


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
    monkeypatch.setattr(watermark, "MOST_WAIT_SECONDS", -1)
    pacer = asking(DAY)
    assert pacer.must_stop(2 * DAY)
    assert not pacer.is_waiting()
    pacer.sent(sample_at(2 * DAY))
    assert not pacer.must_stop(3 * DAY)
    pacer.saw(answer(DAY))
    assert pacer.must_stop(3 * DAY)
