import numpy as np
import pytest

from dialwatch.offline import training
from dialwatch.offline.replay import Replay
from dialwatch.simulator.simulation import MONDAY
from dialwatch_core.calls import DAY, HOUR, MINUTE, OUT
from dialwatch_core.incidents.criteria import Criteria
from dialwatch_core.learning.labels import Label
from dialwatch_core.learning.training import Training
from dialwatch_core.model.model import Model
from dialwatch_core.windows.channels import FOREIGN, HISTOGRAM_NAMED
from dialwatch_core.windows.shape import Shape
from tests.reference import Call, columns

LINE = "+447700900001"
START = MONDAY + 10 * DAY + 2 * HOUR
UNTIL = START + 4 * DAY
RAID = [Call(LINE, START + 10 * MINUTE * i, 9 * MINUTE, f"+25299000{i:04}", OUT) for i in range(30)]


def calls_of(seed, days_before=10):
    """An honest line of about eight calls a day, with the raid on top."""
    rng = np.random.default_rng(seed)
    starts = rng.integers(START - days_before * DAY, UNTIL, 8 * (days_before + 4)).tolist()
    honest = [
        Call(LINE, start, int(rng.exponential(90_000)), f"+4416329600{rng.geometric(0.2):02}", rng.integers(1, 3))
        for start in starts
    ]
    return columns(sorted([*honest, *RAID], key=lambda call: call.start + call.duration))


def by_replay(calls, *labels):
    replay = Replay(Model.blank(Shape()), Criteria(refresh_minutes=0), Training())
    replay.run([calls], UNTIL, replay.verdicts(labels, UNTIL))
    assert sum(replay.learner.progress.outcomes.values()) == len(labels)
    (example,) = replay.learner.examples.values()
    return example


def by_train(calls, label):
    return training.gather(Shape(), [calls], [label], UNTIL).examples[0]


def raid_calls_in(example):
    return example.cells[HISTOGRAM_NAMED["day.destination"].start + FOREIGN]


@pytest.mark.parametrize("known", [None, START + 3 * DAY])
@pytest.mark.parametrize("days_before", [10, 0])
@pytest.mark.parametrize("seed", range(4))
def test_a_verdict_at_the_start_of_a_fraud_is_learned_from_its_first_calls(seed, days_before, known):
    calls = calls_of(seed, days_before)
    label = Label(LINE, True, at=START - seed % 2 * 2 * HOUR, known=known)  # or the midnight before it
    replayed = by_replay(calls, label)
    assert 3 <= raid_calls_in(replayed) <= 15
    assert replayed.moment_ms == label.at
    assert replayed.history.calls().ends.max() == replayed.counted_ms
    assert np.array_equal(by_train(calls, label).cells, replayed.cells)


@pytest.mark.parametrize("learn", [by_replay, by_train])
@pytest.mark.parametrize(
    ("label", "seen"),
    [
        (Label(LINE, True, at=START, known=START + 20 * MINUTE), 2),  # nothing after it was known
        (Label(LINE, True, at=START + 19 * MINUTE, known=UNTIL), 2),  # the very end of a call
        (Label(LINE, True, at=START + 200 * MINUTE, known=UNTIL), 20),  # the fraud was under way
        (Label(LINE, True, at=START + 6 * HOUR), 30),
        (Label(LINE, False, at=START, known=UNTIL), 0),
    ],
)
def test_other_verdicts_see_no_later_calls(learn, label, seen):
    assert raid_calls_in(learn(calls_of(0), label)) == seen


@pytest.mark.parametrize("known", [None, START + DAY])
def test_a_correction_matches_the_verdict_by_its_at(known):
    corrected = by_replay(
        calls_of(0), Label(LINE, True, at=START, known=known), Label(LINE, False, at=START, known=known)
    )
    assert (corrected.fraud, raid_calls_in(corrected)) == (False, 0)
