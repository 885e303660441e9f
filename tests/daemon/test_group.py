"""Several workers, and refreshes."""

import os
import signal
import time

import numpy as np
import pytest
from structlog.testing import capture_logs

from dialwatch.daemon import takeover
from dialwatch.daemon.learner import refresh, schedule
from dialwatch.daemon.learner.refresh import NICER_BY, Refresher
from dialwatch.storage import envelope
from dialwatch_core.learning.learner import Learner
from dialwatch_core.learning.training import Training
from dialwatch_core.model.model import Model
from dialwatch_core.windows.shape import Shape
from tools.chaos.processes import until


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_workers_that_come_and_go_during_restores_agree(site, small, calls, protocol, monkeypatch):
    restore = takeover.Restore
    monkeypatch.setattr(takeover, "Restore", lambda *args: time.sleep(0.7) or restore(*args))
    site.settings |= {"partitions": 4} | ({"kafka": {"group.protocol": protocol}} if protocol == "consumer" else {})
    for part in np.array_split(np.array(calls), 4):
        site.send_calls(part)
        site.start()
        time.sleep(0.6)
    site.send_labels(small.labels[:15])
    until(lambda: all(w.metric("restore_progress_ratio") == 1 for w in site.workers), "a partition each")
    site.model(15)
    (learner,) = until(lambda: [w for w in site.workers if w.metric("learner_examples") == 15], "the learner's gauge")
    learner.stop()
    site.workers.remove(learner)
    site.send_labels(small.labels[15:])
    site.assert_exact()
    site.assert_learned_once(len(small.labels))
    until(lambda: {w.metric("model_version") for w in site.workers} == {site.model().version}, "one version")
    assert [w.metric("client_faults_total") for w in site.workers] == [0, 0, 0]


def test_a_worker_frozen_past_its_session_commits_nothing_and_then_catches_up(site, small, calls):
    site.send_calls(calls[:1000])
    zombie = site.spawn(commit_interval="3s")
    site.drain()
    site.send_calls(calls[1000:2000])
    until(lambda: zombie.metric("dialwatch_calls_total") >= 2000, "uncommitted output")
    zombie.freeze()
    site.send_calls(calls[2000:])
    site.send_labels(small.labels)
    site.start()
    site.model(len(small.labels))
    zombie.thaw()
    until(lambda: len(zombie.events("partition restored")) >= 3, "it to rejoin")
    until(lambda: zombie.metric("dialwatch_model_version") == site.model().version, "its model to catch up")
    site.assert_exact()
    site.assert_learned_once(len(small.labels))


def test_a_refresh_that_is_killed_or_hangs_is_counted_and_tried_again(site, calls, monkeypatch):
    faults = [signal.SIGKILL, signal.SIGSTOP]
    attempts = []

    def unlucky(job, timeout_seconds):
        """The first child is killed, and the second hangs. The third has all the time that it needs."""
        fault = faults.pop(0) if faults else None
        monkeypatch.setattr(refresh, "NICER_BY", NICER_BY if fault else 0)
        started = Refresher(job, 0.5 if fault == signal.SIGSTOP else timeout_seconds)
        attempts.append((timeout_seconds, job.model.roles, os.getpriority(os.PRIO_PROCESS, started._child.process.pid)))
        if fault:
            started._child.process.send_signal(fault)
        return started

    monkeypatch.setattr(schedule, "Refresher", unlucky)
    monkeypatch.setattr(schedule, "RETRY_SECONDS", 0.2)
    site.send_calls(calls)
    running = site.start(refresh_every="1h", refresh_pause="0s", refresh_timeout="2m")
    running.reach("refreshes_total", 1, outcome="done")
    until(lambda: site.model().roles, "roles")
    assert [running.metric("refreshes_total", outcome=outcome) for outcome in ("crashed", "timed_out")] == [1, 1]
    assert attempts[:2] == 2 * [(120, None, min(os.getpriority(os.PRIO_PROCESS, 0) + 10, 19))]
    assert attempts[2][1] is None
    site.assert_exact()


def test_a_refresh_with_a_bad_result_leaves_the_model_alone(site, calls, monkeypatch):
    def spoiled(kind, data, into):
        result = envelope.unpack(kind, data, into)
        result.roles.theta[1] = np.nan
        return result

    monkeypatch.setattr("dialwatch.daemon.learner.refresh.unpack", spoiled)
    monkeypatch.setattr(schedule, "RETRY_SECONDS", 60)
    site.send_calls(calls)
    site.start(refresh_every="1h").reach("refreshes_total", 1, outcome="invalid")
    assert site.model().roles is None


def test_a_child_does_the_next_refresh_if_that_comes_soon_and_else_ends(monkeypatch):
    monkeypatch.setattr(refresh, "KEPT_SECONDS", 1)
    monkeypatch.setattr(refresh, "NICER_BY", 0)
    learner = Learner(Model.blank(Shape()), Training())
    learner.progress.withdrawn = 1
    first = Refresher(learner.plan_refresh(), 60)
    assert until(lambda: first.outcome, "the first refresh") == "done"
    second = Refresher(learner.plan_refresh(), 60)
    first.cancel()  # too late to matter
    assert until(lambda: second.outcome, "the second refresh") == "done"
    assert second._child is first._child
    until(lambda: first._child.process.returncode is not None, "the child to end")


def test_a_kept_child_that_has_died_is_replaced_and_a_talkative_one_is_not_held_up(monkeypatch):
    monkeypatch.setattr(refresh, "KEPT_SECONDS", 1)
    monkeypatch.setattr(refresh, "NICER_BY", 0)
    monkeypatch.setenv("PYTHONVERBOSE", "1")  # which fills a pipe many times over
    learner = Learner(Model.blank(Shape()), Training())
    learner.progress.withdrawn = 1
    for _ in range(2):
        started = Refresher(learner.plan_refresh(), 60)
        assert until(lambda started=started: started.outcome, "the refresh") == "done"
        started._child.process.kill()
        started._child.process.wait()


def test_a_refresh_that_is_cancelled_is_logged_so():
    learner = Learner(Model.blank(Shape()), Training())
    learner.progress.withdrawn = 1
    with capture_logs() as logged:
        started = Refresher(learner.plan_refresh(), 60)
        started.cancel()
        assert until(lambda: started.outcome, "the child to end") == "cancelled"
    assert [entry["event"] for entry in logged] == ["refresh begun", "refresh cancelled"]
