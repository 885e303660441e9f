"""Honest calling that is like a fraud, each beside the fraud that must still be found. The numbers are made up."""

from dataclasses import replace

import pytest

from dialwatch.offline.replay import Replay
from dialwatch_core.calls import DAY, HOUR, MINUTE, OUT
from dialwatch_core.incidents.criteria import Criteria
from dialwatch_core.intruders.owner import Network
from dialwatch_core.intruders.prototypes import starting_prototypes
from dialwatch_core.learning.intruders import JudgedCalls, teach_intruders
from dialwatch_core.learning.labels import Label
from dialwatch_core.learning.thresholds import MOST_CHANCE, least_chance
from dialwatch_core.learning.training import FALSE_ALERTS, Training
from dialwatch_core.model.model import Model
from tests.core.attacks.test_attacks import NIGERIA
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
    in_order,
    opened,
    quiet,
    raid,
    run,
)
from tests.reference import Call

EVENING = NIGHT + 17 * HOUR


def in_turn(minutes, peer=f"{SOMALIA}0001", at=EVENING, line=LINE):
    starts = [at + sum(minutes[:i]) * MINUTE + i * 2 * MINUTE for i in range(len(minutes))]
    return [Call(line, start, length * MINUTE, peer, OUT) for start, length in zip(starts, minutes, strict=True)]


def under(chance):
    return engine_of(deck(), replace(Model.blank(SHAPE), least_chance=chance))


def replayed(calls, days, false_alerts=FALSE_ALERTS):
    criteria = Criteria(audits=0, open_threshold=1.0, refresh_minutes=0)
    replay = Replay(Model.blank(SHAPE), criteria, Training(false_alerts=false_alerts), tariff=deck())
    alerts = []
    replay.on_alert = alerts.append
    replay.run([in_order(calls)], MONDAY + days * DAY)
    return replay.model, [alert for alert in alerts if alert["state"] == "open"]


def test_talks_of_one_length_speak_for_a_machine():
    def first_alerts(minutes):
        return opened(run(quiet(11) + in_turn(minutes), under(0.5)))[:1]

    (alert,) = first_alerts([8, 8, 8, 8])
    assert "likeness" in [reason["channel"] for reason in alert["reasons"]]
    assert first_alerts([6, 19, 5, 2]) == []


def test_an_unlikely_intruder_raises_an_alert_only_with_serious_money():
    talk = quiet(11) + in_turn([40])
    (alert,) = opened(run(talk, under(0)))
    assert alert["intruder"]["probability"] < 0.3
    assert opened(run(talk, under(0.3))) == []
    (alert, *_) = opened(run(quiet(11) + in_turn([110, 50], at=NIGHT), under(1.0)))
    assert (alert["cause"], alert["intruder"]["probability"] < 1) == ("intruder", True)


def test_the_least_chance_follows_the_rate_and_the_networks_near_misses():
    calm, noisy = (Network(near_misses=count, lines=100_000) for count in (20, 400))
    assert least_chance(calm, 1.6) < least_chance(Network(), 1.6) < least_chance(noisy, 1.6) <= MOST_CHANCE
    assert least_chance(noisy, 100) < 0.01
    assert least_chance(calm, 1e-4) == MOST_CHANCE


def test_samples_count_near_misses_and_remember_them():
    lines = [f"+44207946{i:04}" for i in range(100, 105)]
    past = [call for line in lines for call in daily(line, "+442079460998", days=13)]
    talks = [call for line in lines for call in in_turn([14], f"+25261{line[-1]}000000", line=line)]
    calm, _ = replayed(quiet(13) + past, 13)
    noisy, alerts = replayed(quiet(13) + past + talks, 13)
    assert (calm.network.near_misses, alerts) == (0, [])
    assert 0.8 * len(lines) < noisy.network.near_misses < len(lines)
    assert noisy.least_chance > calm.least_chance > 0


@pytest.mark.parametrize("false_alerts", [FALSE_ALERTS, 1e-4])
@pytest.mark.parametrize("at", [MONDAY + 5 * HOUR, NIGHT])
def test_a_raid_is_alerted_as_its_first_calls_end_at_any_rate_and_on_the_first_day(at, false_alerts):
    model, (first, *_) = replayed(quiet(11) + raid(at=at, minutes=6), 11, false_alerts)
    assert model.least_chance > 0.2
    assert first["at"] <= at + 7 * MINUTE


def each_evening(peers, minutes):
    days = range(14)
    return [
        Call(LINE, EVENING + day * DAY, minutes[day % len(minutes)] * MINUTE, peers[day % len(peers)], OUT)
        for day in days
    ]


HUMAN = [25, 70, 16, 45]
BLOCK = [f"{NIGERIA}123456{i}" for i in range(4)]


@pytest.mark.parametrize(
    ("peers", "minutes", "is_slow_fraud"), [(BLOCK[:1], HUMAN, False), (BLOCK, HUMAN, True), (BLOCK[:1], [30], True)]
)
def test_slow_fraud_is_to_a_block_of_numbers_or_by_a_machine(peers, minutes, is_slow_fraud):
    alerts = opened(run(quiet(25) + each_evening(peers, minutes), under(0.9)))
    assert [alert["intruder"]["prototype"] for alert in alerts] == ["slow fraud"] * is_slow_fraud


def test_slow_calling_that_was_judged_normal_does_not_alert_again():
    calls = in_order(quiet(25) + each_evening(BLOCK, HUMAN))
    (alert,) = opened(run(quiet(25) + each_evening(BLOCK, HUMAN), under(0.9)))
    engine = under(0.9)
    engine.feed(calls[calls.ends <= alert["at"]])
    engine.take_verdict(Label(LINE, False, alert["id"]), alert["at"])
    engine.feed(calls[calls.ends > alert["at"]])
    assert len(opened(engine)) == 1


@pytest.mark.parametrize(("peer", "is_a_surge"), [(f"{CUBA}0001", False), ("+5353990001", True)])
def test_a_busy_day_is_less_of_a_surge_if_it_is_to_the_usual_numbers(peer, is_a_surge):
    engine = engine_of(deck())
    engine.allow(LINE, MONDAY + 30 * DAY)
    habit = [call for call in daily(LINE, f"{CUBA}0001", 20, (7,), 10) if call.start > MONDAY]
    run(quiet(11) + habit + in_turn([20] * 9, peer, NIGHT + 8 * HOUR), engine)
    assert any(alert["at"] > NIGHT for alert in opened(engine)) == is_a_surge


def test_one_missed_fraud_among_many_found_makes_no_intruder_likelier():
    def evidence(calls):
        engine = run([call for call in quiet(11) if call.start < calls[-1].start] + calls)
        return engine.example(Label(LINE, True), calls[-1].start + calls[-1].duration).evidence

    found = [JudgedCalls(evidence(raid(calls=1)), True)] * 20
    missed = JudgedCalls(evidence(in_turn([6, 14])), True, was_missed=True)
    start = starting_prototypes()

    def most_rise(judged):
        taught = teach_intruders(None, start, judged, Model.blank(SHAPE).usual.shares)
        return max(now.odds / then.odds for now, then in zip(taught, start, strict=False) if then.fraud)

    assert most_rise([*found, missed]) == pytest.approx(1)
    assert most_rise([*found, *[missed] * 3]) > 1.2
