"""The seeded schedules: the workers pass them, and they catch what is planted."""

import pytest

from tools.schedules import bugs, clients, schedule


def test_no_schedule_loses_or_doubles_a_record():
    outcomes = {seed: schedule.run(seed) for seed in range(150)}
    assert {seed: outcome.problems for seed, outcome in outcomes.items() if outcome.problems} == {}
    assert {fault for outcome in outcomes.values() for fault in outcome.faults} == {*clients.FAULTS, *schedule.BLOWS}


def test_a_seed_replays_event_for_event():
    first = schedule.run(7).events
    assert schedule.run(8).events != first
    assert schedule.run(7).events == first


@pytest.mark.parametrize("bug", bugs.BUGS)
def test_a_planted_bug_is_caught(bug):
    with bugs.planted(bug):
        seed = next(seed for seed in range(500) if schedule.run(seed).problems)
        problem = schedule.run(seed).problems[0]
    assert any(word in problem for word in ("lost", "doubled", "wrong", "counts"))
    assert schedule.run(seed).problems == []
