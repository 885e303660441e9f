"""The learner works beside the calls, on the simulated Kafka. How long it takes changes nothing that it learns."""

import random

import numpy as np
import pytest

from dialwatch.daemon.metrics import WorkerMetrics
from dialwatch.storage.envelope import unpack_model
from dialwatch_core.learning.learner import Learner
from tools.schedules.schedule import FIRST_CALL_SECONDS, LINES, call, label, settle
from tools.schedules.world import simulated

CALLS = 36


def send_call(world, number):
    line = LINES[number % len(LINES)]
    world.broker.append("calls", line, call(line, FIRST_CALL_SECONDS + 300 * number, 1 + number**2 % 200))


def send_label(world, number):
    at = FIRST_CALL_SECONDS + 300 * number + 250
    world.broker.append("labels", None, label(LINES[number % len(LINES)], at, is_fraud=number % 3 == 0))


def slow_the_learner(world, patch, seconds):
    learn = Learner.learn

    def slowly(self, example):
        world.scheduler.sleep(seconds())
        return learn(self, example)

    patch.setattr(Learner, "learn", slowly)


def live_model(world):
    return unpack_model(world.broker.read("g.models")[-1].value())


def outcome(seed, most_seconds, with_a_kill):
    """The codebook after a dozen verdicts that come at random moments, and the scores of the calls that follow."""
    rng = random.Random(seed)
    with simulated(seed, WorkerMetrics(), partitions=1) as world, pytest.MonkeyPatch.context() as patch:
        slow_the_learner(world, patch, lambda: rng.uniform(0, most_seconds))
        for number in range(CALLS):
            send_call(world, number)
        worker = world.start()
        assert settle(world) == []
        killed_after = rng.randrange(12) if with_a_kill else None
        for number in range(12):
            send_label(world, CALLS - 1 - number)
            world.scheduler.sleep(rng.uniform(0, 0.5))
            if number == killed_after:
                world.kill(worker)
                world.start()
        assert world.until(lambda: live_model(world).labels == 12)
        world.scheduler.sleep(1)
        for number in range(CALLS, CALLS + 6):
            send_call(world, number)
        assert settle(world) == []
        return live_model(world).codebook, [message.value() for message in world.broker.read("scores")]


def test_a_slow_or_killed_learner_gives_the_model_and_the_scores_of_a_prompt_one():
    codebook, scores = outcome(0, 0, with_a_kill=False)
    assert codebook.complete
    for seed in range(1, 7):
        other_codebook, other_scores = outcome(seed, 1.5, with_a_kill=seed % 2)
        np.testing.assert_array_equal(other_codebook.log_theta, codebook.log_theta)
        assert other_scores == scores


def test_calls_are_scored_while_the_learner_works(monkeypatch):
    with simulated(1, WorkerMetrics(), partitions=1) as world:
        slow_the_learner(world, monkeypatch, lambda: 20)
        send_call(world, 0)
        send_label(world, 0)
        world.start()
        world.scheduler.sleep(5)
        send_call(world, 1)
        world.scheduler.sleep(2)
        assert len(world.broker.read("scores")) == 2
        assert live_model(world).labels == 0
        assert world.until(lambda: live_model(world).labels == 1, 30)


def test_a_worker_whose_learner_is_stuck_is_not_alive(monkeypatch):
    monkeypatch.setattr("dialwatch.daemon.probes.STUCK_SECONDS", 10)
    with simulated(1, WorkerMetrics(), partitions=1) as world:
        slow_the_learner(world, monkeypatch, lambda: 20)
        send_call(world, 0)
        send_label(world, 0)
        worker = world.start()
        world.scheduler.sleep(8)
        assert worker.health.alive
        world.scheduler.sleep(8)
        assert not worker.health.alive
        assert world.until(lambda: worker.health.alive, 10)
