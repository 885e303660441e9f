"""Many raids at once, with events: neither leeways, nor batches, nor pauses, nor restarts change a result."""

import random
from dataclasses import replace

import numpy as np
import pytest

from dialwatch_core.calls import DAY, HOUR, MINUTE
from dialwatch_core.incidents import tracker
from dialwatch_core.incidents.criteria import Criteria
from dialwatch_core.model.model import Model
from dialwatch_core.ranges.sightings import Sightings
from tests.core.in_progress.test_follower import NIGHT, SHAPE, life, rows
from tests.driving import Driven

LINES = 15
PEERS = ("+25261234567{}", "+25261234567{}", "+2356312345{}0", "+535123456{}")


def raids(seed):
    """Some have test calls days before, last for over a day, move on to other countries, or come back.

    On every third line there are only ends. Elsewhere, a few events and ends are lost.
    """
    rng = random.Random(seed)
    records = []
    for line in range(LINES):
        times_ms = [NIGHT + rng.randrange(rng.choice([HOUR, 3 * HOUR, 30 * HOUR])) for _ in range(rng.randrange(5, 30))]
        times_ms += [NIGHT + day * DAY + rng.randrange(HOUR) for day in rng.choice([[], [-2], [3, 3, 3]])]
        peers = rng.sample(PEERS, 2)
        whose = {"line": f"2{line:02}", "account": f"firm {line % 5}" * (line % 2)}
        records.append(life(999, NIGHT - 6 * DAY, 1, peer="02079460123", **whose)[2])
        for number, at_ms in enumerate(sorted(times_ms)):
            minutes = rng.choice([0.1, 2, 10, 40]) if at_ms > NIGHT else 0.1
            each = life(number, at_ms, minutes, peer=peers[number > 15], **whose)
            records += [record for record in each if rng.random() < 0.95] if line % 3 else each[2:]
    calls = rows(records)
    return calls[np.argsort(calls.ends, kind="stable")]


def outcome(calls, criteria, cuts=(), restarts=False, pauses=False):
    engine = Driven(Model.blank(SHAPE), criteria)
    sent = []
    scores = []
    for first, stop in zip([0, *cuts], [*cuts, len(calls)], strict=True):
        engine.send_sightings(sent.append)
        while first < stop:
            scores.append(engine.feed(calls[first:stop], must_pause=lambda: pauses))
            first += len(scores[-1])
        alerts = engine.alerts  # it drains
        engine = engine.restarted() if restarts else engine
    state = engine.snapshot()
    return {
        "alerts": alerts,
        "crossings": engine.crossings,
        "followed": engine.followed,
        "scores": np.concatenate(scores)[["at_ms", "score", "outcome", "cost", "is_owned"]].tolist(),
        "sightings": Sightings.joined(sent).rows[["key", "start_ms", "end_ms", "cost", "cost_before"]].tolist(),
        "incidents": sorted((one.id, one.state, one.alarmed_ms, one.assessed_ms) for one in state.incidents),
        "attacks": {one.id: replace(one, totals=rounded(one.totals)) for one in state.attacks},
    }


def rounded(totals):
    sums = {name: getattr(totals, name) for name in ("hours", "destinations", "up")}
    sums = {name: {key: np.round(one, 6).tolist() for key, one in its.items()} for name, its in sums.items()}
    return replace(totals, revision=0, **sums)


@pytest.fixture
def looks(monkeypatch):
    """One entry for each time that Python looks at a line's money."""
    seen = []
    follow = tracker.IncidentTracker.follow_money
    monkeypatch.setattr(tracker.IncidentTracker, "follow_money", lambda *given: seen.append(follow(*given)))
    return seen


@pytest.mark.parametrize(
    ("seed", "criteria"),
    [(0, Criteria()), (1, Criteria(block_over=30, in_progress_minutes=60)), (2, Criteria(budget=8))],
)
def test_nothing_but_the_records_decides(seed, criteria, looks, monkeypatch):
    calls = raids(seed)
    whole = outcome(calls, criteria)
    looks_with_leeways = len(looks)
    assert any(alert.get("follows") for alert in whole["alerts"])
    assert whole["followed"]["dropped"]
    cuts = np.unique(np.random.default_rng(seed).integers(1, len(calls), 60)).tolist()
    assert outcome(calls, criteria, cuts, pauses=True) == whole
    assert outcome(calls, criteria, cuts[::6], restarts=True) == whole

    monkeypatch.setattr(tracker, "leeway_of", lambda *_: (0, 0.0))
    looks.clear()
    assert outcome(calls, criteria) == whole
    assert len(looks) > looks_with_leeways


def test_python_looks_at_a_raid_for_its_alerts_and_not_for_its_calls(looks):
    calls = rows([record for number in range(200) for record in life(number, NIGHT + number * MINUTE, 5)])
    alerts = outcome(calls[np.argsort(calls.ends, kind="stable")], Criteria())["alerts"]
    assert len(looks) <= 3 * len(alerts) < 30
