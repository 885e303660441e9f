"""True verdicts must bring on no false alerts, and thresholds follow from the rate that the operator sets."""

from dataclasses import replace

import numpy as np
import pytest

from dialwatch.offline.replay import Replay
from dialwatch_core.calls import DAY, HOUR, IN, MINUTE, OUT
from dialwatch_core.incidents.criteria import Criteria
from dialwatch_core.intruders.prototypes import starting_prototypes
from dialwatch_core.learning.labels import Label
from dialwatch_core.learning.learner import Learner
from dialwatch_core.learning.refresh import Sample
from dialwatch_core.learning.thresholds import LOOKS_A_DAY, SHARE_OF_THE_RATE, rare_level
from dialwatch_core.learning.training import Training
from dialwatch_core.model.model import Model
from tests.core.incidents import test_money as money
from tests.core.test_engine import opened
from tests.reference import Call


@pytest.mark.parametrize("rate", [0.6, 6, 60])
def test_the_level_for_a_rate_is_that_of_an_exponential_tail(rate):
    levels = [rare_level(np.random.default_rng(seed).exponential(size=2000), rate) for seed in range(50)]
    assert np.mean(levels) == pytest.approx(-np.log(SHARE_OF_THE_RATE * rate / 10_000 / LOOKS_A_DAY), rel=0.05)


def test_the_learned_codebook_raises_alerts_only_once_a_fraud_was_missed(gathered):
    learner = Learner(gathered.model, Training())
    learner.take_sample(Sample(0, gathered.keys, gathered.sample, True))
    frauds = [example for example in gathered.examples if example.fraud]
    for example in gathered.examples:
        learner.learn(replace(example, alerted_for_money=True))
    assert not any(learner.model.looks_like_fraud(example.cells, 0.5) for example in frauds)
    for example in frauds:
        learner.learn(replace(example, moment_ms=example.moment_ms + 1, alerted_for_money=False))
    assert np.mean([learner.model.looks_like_fraud(example.cells, 0.5) for example in frauds]) > 0.7


def test_an_imported_codebook_keeps_its_threshold_through_a_verdict(gathered, trained):
    learner = Learner(replace(trained, threshold=0.65), Training())
    learner.take_sample(Sample(0, gathered.keys, gathered.sample, True))
    learner.learn(replace(next(example for example in gathered.examples if example.fraud), alerted_for_money=True))
    assert learner.model.threshold == 0.65


@pytest.mark.parametrize(("calls", "has_a_profile"), [(14, True), (2, False)])
def test_a_verdict_on_an_alert_teaches_its_attacks_calls_if_they_make_a_profile(calls, has_a_profile):
    raid = money.raid(calls=calls)
    engine = money.run(money.quiet(11) + raid)
    example = engine.example(Label(money.LINE, True, opened(engine)[0]["id"]), money.NIGHT + DAY)
    assert np.array_equal(example.cells, engine.windows.cells_at(money.LINE, raid[-1].start + raid[-1].duration))
    learner = Learner(engine.model, Training())
    learner.learn(example)
    learner.settle()
    assert (learner.model.codebook is not None) == has_a_profile
    for learned, shipped in zip(learner.model.intruders, starting_prototypes(), strict=True):
        assert not shipped.fraud or learned.odds <= 1.000001 * shipped.odds


def test_novelty_is_a_departure_from_the_lines_own_past_and_not_from_the_average():
    def hotel(day, calls):
        at = money.MONDAY + day * DAY
        starts = range(at, at + DAY, DAY // calls)
        return [Call("hotel", start, 25 * MINUTE, f"+44161{start % 97:07}", OUT) for start in starts]

    homes = [
        Call(f"h{i}", money.MONDAY + day * DAY + hour * HOUR + i * MINUTE, 2 * MINUTE, "+442079460999", direction)
        for i in range(150)
        for day in range(10)
        for hour, direction in ((9 + i % 3, OUT), (15 + i % 5, IN))
    ]

    def alerts(last_day_calls):
        replay = Replay(replace(Model.blank(money.SHAPE), patterns=()), Criteria(audits=0), Training())
        raised = []
        replay.on_alert = raised.append
        calls = money.in_order(homes + [call for day in range(9) for call in hotel(day, 40)] + hotel(9, last_day_calls))
        replay.run([calls], int(calls.ends.max()))
        return [alert["summary"] for alert in raised if alert["state"] == "open"]

    assert alerts(55) == []
    (summary,) = alerts(900)
    assert "in the last 24 hours, where this line usually has" in summary
