"""Verdicts on what was alerted make nothing else alarming, and a `normal` one hides no raid. Numbers are made up."""

from dataclasses import replace

import numpy as np
import pytest

from dialwatch_core.attacks.attack import Involvement
from dialwatch_core.calls import DAY, HOUR, IN, MINUTE, OUT
from dialwatch_core.intruders.claims import BOTH_WAYS
from dialwatch_core.intruders.prototypes import chains_of, starting_prototypes
from dialwatch_core.learning.intruders import EvidenceSet, JudgedCalls, log_odds_and_gradients, teach_intruders
from dialwatch_core.learning.labels import Label
from dialwatch_core.model.model import Model
from tests.core.incidents.test_false_alerts import in_turn
from tests.core.incidents.test_money import (
    CUBA,
    LINE,
    MONDAY,
    NIGHT,
    SHAPE,
    SOMALIA,
    daily,
    deck,
    engine_of,
    opened,
    quiet,
    raid,
    run,
)
from tests.reference import Call, columns


@pytest.fixture(scope="module")
def evidence():
    """Of sixty lines, each with a few calls abroad at some hour, pace and length."""
    rng = np.random.default_rng(0)
    lines = [f"+44207946{i:04}" for i in range(100, 160)]
    calls = [call for line in lines for call in daily(line, "+442079460998", days=10)]
    for line in lines:
        shape = (rng.integers(1, 5), NIGHT + rng.integers(18) * HOUR, rng.integers(1, 40), rng.choice([1, 50]) * MINUTE)
        calls += raid(str(rng.choice([CUBA, SOMALIA])), *map(int, shape), line)
    engine = run(quiet(10) + calls)
    found = [engine.example(Label(line, True), engine.windows.watermark_ms).evidence for line in lines]
    assert sum(map(bool, found)) > 50
    return list(filter(None, found))


def log_odds(prototypes, evidence):
    calls = EvidenceSet.of([JudgedCalls(one, False) for one in evidence])
    return log_odds_and_gradients(chains_of(prototypes), calls.calls, calls.bounds)[0]


@pytest.mark.parametrize("seed", range(5))
def test_no_calls_look_more_like_a_fraud_after_verdicts_on_what_was_found(evidence, seed):
    rng = np.random.default_rng(seed)
    judged = [JudgedCalls(evidence[i], bool(rng.random() < 0.6)) for i in rng.permutation(len(evidence))[:24]]
    start, taught = starting_prototypes(), None
    for count in range(4, len(judged) + 1, 4):
        taught = teach_intruders(taught, start, judged[:count], Model.blank(SHAPE).usual.shares)
        rise = log_odds(taught, evidence) - log_odds(start, evidence)
        assert rise.max() < 1e-6
    assert rise.min() < -0.1


def test_the_near_misses_that_verdicts_remove_do_not_lower_the_threshold():
    def near_misses(intruders):
        engine = engine_of(deck(), replace(Model.blank(SHAPE), intruders=intruders, least_chance=0.9))
        return run(quiet(11) + in_turn([14], at=NIGHT + 12 * HOUR), engine).sample().network.near_misses

    duller = tuple(replace(one, odds=one.odds / 1000) if one.fraud else one for one in starting_prototypes())
    assert near_misses(duller) == near_misses(starting_prototypes()) == 1


def after_a_normal_meeting():
    """No intruder is ever in sight, so only the ceilings alert."""
    blind = tuple(replace(one, odds=1e-25) if one.fraud else one for one in starting_prototypes())
    engine = engine_of(deck(), replace(Model.blank(SHAPE), intruders=blind, least_chance=0.9))
    run(quiet(11) + meeting(0), engine)
    (alert, *_) = before = opened(engine)
    assert alert["cause"] == "ceiling"
    for alert in before:
        engine.take_verdict(Label(LINE, False, alert["id"]), alert["at"])
    return engine, len(before)


def quiet_between(first_ms, stop_ms):
    return [call for call in quiet(50) if max(first_ms, MONDAY + 11 * DAY) <= call.start < stop_ms]


def meeting(day, calls=12, prefix=CUBA):
    starts = [NIGHT + day * DAY + 8 * HOUR + i * MINUTE for i in range(calls)]
    return [Call(LINE, start, 30 * MINUTE, f"{prefix}0001", OUT) for start in starts]


@pytest.mark.parametrize(
    ("later", "is_news"),
    [
        (meeting(2), False),
        (meeting(7), False),
        (meeting(7, calls=26), True),
        (meeting(7, prefix=SOMALIA), True),
        (meeting(35), True),
    ],
    ids=["soon", "next week", "twice as much", "elsewhere", "long after"],
)
def test_a_ceiling_that_was_judged_normal_spares_only_like_days(later, is_news):
    engine, before = after_a_normal_meeting()
    run(quiet_between(0, NIGHT + 40 * DAY) + later, engine)
    assert (len(opened(engine)) > before) == is_news


def test_a_ceiling_is_not_laid_on_an_attack_that_has_spent_nothing():
    engine, before = after_a_normal_meeting()
    later = meeting(7, calls=26)
    ring = Call(LINE, later[0].start - HOUR, 0, f"{SOMALIA}0009", IN)
    run([*quiet_between(0, ring.start), ring], engine)
    peer = int(columns([ring]).rows["peer"][0])
    about = ("wangiri", "range", SOMALIA, ring.start, LINE, "")
    engine.involve(Involvement(*about, BOTH_WAYS, peer, ring.start - DAY, ring.start))
    run(later, engine)
    assert [alert["summary"].count("Cuba") for alert in opened(engine)[before : before + 1]] == [1]
    assert [one.total.calls for one in engine.totals[-2:]] == [1, 26]


def test_a_spared_day_does_not_release_an_incident_that_is_held_for_its_score():
    engine, before = after_a_normal_meeting()
    first, *rest = meeting(7)
    run([*quiet_between(0, first.start), first], engine)
    tracker = engine._incidents
    tracker._hold(tracker._now(engine.windows.slot(LINE)))
    run(rest + quiet_between(first.start + HOUR, first.start + DAY), engine)
    assert len(opened(engine)) == before


@pytest.mark.parametrize(("minutes", "is_rented"), [(0, False), (1, True)])
def test_a_lone_unanswered_call_makes_no_range_suspect(minutes, is_rented):
    lone = raid(CUBA, 1, NIGHT + 5 * MINUTE, minutes)
    engine = run([call for call in quiet(11) if call.start < NIGHT] + raid(calls=3) + lone)
    alert = opened(engine)[0]
    numbers = engine.take_verdict(Label(LINE, True, alert["id"]), alert["at"])
    assert f"{SOMALIA}0000" in numbers
    assert (f"{CUBA}0000" in numbers) == is_rented
