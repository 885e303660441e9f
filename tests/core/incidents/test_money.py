"""Raids on one line, among quiet ones, as an analyst would meet them. The numbers are made up."""

from dataclasses import replace

import numpy as np
import pytest

from dialwatch.storage import envelope
from dialwatch_core.calls import DAY, HOUR, MINUTE, OUT, Calls, Texts
from dialwatch_core.incidents.criteria import Ceilings, Criteria
from dialwatch_core.incidents.incident import Incident
from dialwatch_core.intruders.prototypes import starting_prototypes
from dialwatch_core.intruders.suspects import Suspects
from dialwatch_core.learning.labels import Label
from dialwatch_core.learning.learner import Learner
from dialwatch_core.learning.training import Training
from dialwatch_core.model.model import Model
from dialwatch_core.network import LocalNetwork
from dialwatch_core.numbers.prices import ALWAYS_MS, RATE
from dialwatch_core.numbers.tariff import Tariff
from dialwatch_core.output import Snapshot
from dialwatch_core.windows.shape import Shape
from tests.driving import Driven
from tests.reference import Call, columns

MONDAY = 1_767_571_200_000
NIGHT = MONDAY + 10 * DAY + 2 * HOUR + 10 * MINUTE
LINE = "+442079460001"
SHAPE = Shape(region="GB")
SOMALIA = "+25261500"
CUBA = "+5352000"


def deck(factor=1.0):
    rates = {
        2252: ("Somalia", 1.0),
        253: ("Cuba", 0.6),
        233: ("France", 0.03),
        244: ("UK", 0.01),
        2234: ("Nigeria", 0.15),
    }
    rows = [(prefix, ALWAYS_MS, factor * rate, *[0] * 7, i) for i, (prefix, (_, rate)) in enumerate(rates.items())]
    return Tariff.of("GB", np.array(rows, RATE), [name for name, _ in rates.values()])


def daily(line, peer, minutes=3, hours=(9, 12, 15), days=16):
    starts = [MONDAY + day * DAY + hour * HOUR for day in range(days) for hour in hours]
    return [Call(line, start, minutes * MINUTE, peer, OUT) for start in starts]


def quiet(days=16):
    others = [call for i in range(8) for call in daily(f"b{i}", "+442079460999", hours=range(0, 24, 2), days=days)]
    return others + daily(LINE, "+442079460998", days=days)


def raid(prefix=SOMALIA, calls=14, at=NIGHT, minutes=20, every=10_000, line=LINE):
    return [Call(line, at + i * every, minutes * MINUTE, f"{prefix}{i:04}", OUT) for i in range(calls)]


def in_order(calls):
    return columns(sorted(calls, key=lambda call: call.start + call.duration))


def engine_of(tariff=None, model=None, **criteria):
    criteria = Criteria(**{"audits": 0, "open_threshold": 1.0} | criteria)
    return Driven(model or Model.blank(SHAPE), criteria, lambda sample: None, tariff=tariff)


def run(calls, engine=None, **criteria):
    engine = engine or engine_of(deck(), **criteria)
    engine.feed(in_order(calls))
    return engine


def watched(calls, **criteria):
    """With a watch, which a trunk needs."""
    engine = engine_of(deck(), **criteria)
    network = LocalNetwork(engine, lambda alert: None)
    engine.feed(in_order(calls), network.exchange)
    network.exchange()
    return engine


def opened(engine):
    return [alert for alert in engine.alerts if alert["state"] == "open"]


def test_a_raid_is_alerted_at_its_first_call_escalates_once_and_closes():
    engine = run(quiet() + raid())
    first, worse = opened(engine)
    assert first["at"] == NIGHT + 20 * MINUTE
    assert (
        first["summary"]
        == "1 call to Somalia at 02:10, 20.00 so far; this line has never called there in about 10 days of records"
    )
    assert first["at_risk"] == pytest.approx(20 * first["intruder"]["calls"][0]["probability"], abs=0.01)
    assert worse["summary"].startswith("10 calls to Somalia since 02:10, 10 at once, 200.00 so far")
    assert worse["follows"] == first["id"]
    assert worse["intruder"]["prototype"] == "raid with parallel calls"
    assert [(alert["id"], alert["state"]) for alert in engine.alerts] == [
        (first["id"], "open"),
        (first["id"], "closed"),
        (worse["id"], "open"),
        (worse["id"], "closed"),
    ]
    assert engine.alerts[-1]["at_risk"] == pytest.approx(14 * 20, rel=0.01)


def test_with_no_deck_it_speaks_of_minutes_and_on_the_first_day_of_no_past():
    first, *_ = opened(run(raid(at=MONDAY + 2 * HOUR), engine_of()))
    assert first["at"] <= MONDAY + 2 * HOUR + 21 * MINUTE
    assert "minutes so far; this line has no calls on record" in first["summary"]


def test_the_currency_of_the_deck_changes_nothing():
    pounds, yen = (opened(run(quiet() + raid(), engine_of(deck(factor)))) for factor in (1, 200))
    assert [alert["at"] for alert in yen] == [alert["at"] for alert in pounds]
    assert yen[0]["at_risk"] == pytest.approx(200 * pounds[0]["at_risk"], rel=1e-3)


def test_a_calls_own_cost_wins():
    calls = Calls.of(
        Texts.of([LINE] * 2), [NIGHT, NIGHT + MINUTE], 20 * MINUTE, Texts.of(["+33199000000"] * 2), OUT, cost=300
    )
    engine = engine_of(deck())
    engine.feed(calls)
    assert "France at 02:10, 300.00 so far" in opened(engine)[0]["summary"]


def test_the_owners_high_cost_calls_raise_nothing_and_are_not_blamed_in_a_raid():
    family = daily(LINE, f"{CUBA}999", minutes=25, hours=(1, 19))
    assert [alert for alert in opened(run(quiet() + family)) if alert["at"] > MONDAY + 2 * DAY] == []
    engine = run([call for call in quiet() + family + raid() if call.start < NIGHT + HOUR])
    assert engine.take_verdict(Label(LINE, True), NIGHT + HOUR) == [call.peer for call in raid()]
    assert engine.explain(LINE)["at_risk"] == pytest.approx(14 * 20, rel=0.05)


def test_a_call_to_a_suspect_range_is_evidence_until_it_expires():
    calls = quiet(11) + raid(calls=1, at=NIGHT + 10 * HOUR, minutes=4)

    def alerts(until_ms):
        engine = engine_of(deck())
        engine.suspects = Suspects.of({SOMALIA: until_ms})
        return opened(run(calls, engine))

    assert alerts(NIGHT) == []
    assert any("suspect" in reason["text"] for reason in alerts(NIGHT + DAY)[0]["reasons"])


@pytest.mark.parametrize(
    ("ceilings", "calls", "text"),
    [
        (Ceilings(line_hour=50), 3, "60.00 on high-cost calls in an hour; the ceiling is 50.00"),
        (Ceilings(line_day=100), 5, "100.00 on high-cost calls in 24 hours; the ceiling is 100.00"),
        (Ceilings(line_parallel=4), 4, "4 high-cost calls at once; the ceiling is 4"),
        (Ceilings(prefixes=("00252",)), 1, f"1 call to a listed prefix, the latest to {SOMALIA}0000"),
    ],
)
def test_a_ceiling_alerts_on_the_call_that_reaches_it_whatever_the_model_and_the_budget(ceilings, calls, text):
    first, *_ = opened(run(quiet() + raid(), ceilings=ceilings, risk_threshold=0, budget=0))
    assert first["at"] == NIGHT + 20 * MINUTE + (calls - 1) * 10_000
    assert first["cause"] == "ceiling"
    assert text in [reason["text"] for reason in first["reasons"]]


def test_a_spent_budget_holds_small_money_in_plain_sight_and_passes_serious_money():
    calls = in_order(quiet(11) + raid(calls=100, minutes=5, every=5 * MINUTE + 5000))
    engine = engine_of(deck(), budget=0)
    engine.feed(calls[calls.ends < NIGHT + 16 * MINUTE])
    assert [(held.name, held.held_by) for held in engine.held()] == [(LINE, "budget")]
    assert opened(engine) == []
    engine.feed(calls[calls.ends >= NIGHT + 16 * MINUTE])
    assert 20 <= opened(engine)[0]["at_risk"] < 30
    assert engine.held() == []


def test_an_old_open_incident_does_not_swallow_a_raid():
    engine = engine_of(deck(), close_threshold=0.0)  # so that it stays open
    engine.restore(Snapshot(incidents=[Incident("old", LINE, "open", MONDAY)]))
    run(quiet(11) + raid(calls=2), engine)
    closed, new = engine.alerts
    assert (closed["id"], closed["state"], new["follows"], new["cause"]) == ("old", "closed", "old", "intruder")


def test_a_finished_fraud_raises_no_alert_on_later_days(trained):
    def alert_days(forgetful):
        engine = engine_of(deck(), replace(trained, shape=replace(trained.shape, region="GB")), open_threshold=0.51)
        if forgetful:
            engine._incidents._is_old_news = lambda *_: False
        owner = daily(LINE, "+442079460998", hours=(8, 10, 11, 14))
        run(quiet() + owner + raid(calls=200, minutes=10, every=MINUTE), engine)
        days = {(alert["at"] - NIGHT) // DAY for alert in opened(engine) if alert["subscriber"] == LINE}
        return {day for day in days if day >= 0}

    assert alert_days(forgetful=False) == {0} < alert_days(forgetful=True)


@pytest.mark.parametrize(("habits_only", "summaries"), [(False, 0), (True, 1)])
def test_an_entry_for_habits_allows_those_and_not_a_new_destination(habits_only, summaries):
    centre = [call for day in range(12) for call in raid("+234803000", 30, MONDAY + day * DAY + 9 * HOUR)]
    engine = engine_of(deck())
    engine.allow(LINE, MONDAY + 30 * DAY, habits_only)
    run(quiet(12) + centre + raid(CUBA, 8), engine)
    later = [alert["summary"] for alert in opened(engine) if alert["at"] > MONDAY + 2 * DAY]
    assert len(later) == summaries
    assert all("Cuba" in summary and "Nigeria" not in summary for summary in later)


def test_a_raid_that_is_reported_days_late_still_raises_one_incident_at_a_time():
    engine = run(quiet())
    now = engine.windows.watermark_ms
    run(raid(calls=5), engine)
    (alert,) = opened(engine)
    assert alert["at"] >= now
    assert "Somalia at 02:10" in alert["summary"]


def test_alerts_do_not_depend_on_batches():
    calls = in_order(quiet() + raid() + raid(CUBA, 30, NIGHT + 2 * DAY, 7, 8 * MINUTE))
    whole, split = engine_of(deck(), budget=1), engine_of(deck(), budget=1)
    whole.feed(calls)
    for first in range(0, len(calls), 7):
        split.feed(calls[first : first + 7])
    assert whole.alerts == split.alerts != []


def test_a_trunk_with_more_high_cost_calls_than_are_looked_at_still_meets_its_ceiling():
    calls = raid("+3319900", 3000, minutes=10, every=20_000)  # at 0.30 each
    (alert,) = opened(run(calls, risk_threshold=0, ceilings=Ceilings(line_day=600)))
    assert (alert["at"] - NIGHT - 10 * MINUTE) // 20_000 + 1 in (2000, 2001)  # as the sum is rounded


def test_verdicts_silence_an_honest_habit_and_a_correction_takes_it_back():
    lines = [f"+44207946{i:04}" for i in range(100, 107)]
    bridges = [call for line in lines for call in raid(CUBA, 2, NIGHT + 9 * HOUR, 30, line=line)]
    past = [call for line in lines for call in daily(line, "+442079460998", days=11)]
    engine = run(quiet(11) + past + bridges)
    learner = Learner(engine.model, Training())

    def judge(fraud, known_ms):
        for alert in opened(engine)[:-1]:
            learner.learn(engine.example(Label(alert["subscriber"], fraud, alert["id"]), known_ms))
            learner.settle()
        model = envelope.unpack_model(envelope.pack("model", replace(learner.model, codebook=None)))
        later = run(quiet(11) + past + bridges + raid(), engine_of(deck(), model))
        return {alert["subscriber"] for alert in opened(later)}

    assert len(opened(engine)) == len(lines)
    assert judge(False, 1) == {LINE}
    assert judge(True, 2) == {LINE, *lines}
    for alert in opened(engine):
        learner.forget(engine.example(Label(alert["subscriber"], True, alert["id"]), 0).key)
    learner.settle()
    assert learner.model.intruders == starting_prototypes()


def summary_after(calls):
    """Of LINE, when its last call that began within three hours of the night's raid has ended."""
    return run([call for call in quiet() + calls if call.start < NIGHT + 3 * HOUR]).explain(LINE)["summary"]


def test_the_owners_cheap_calls_amid_a_raid_are_not_in_its_sentence():
    habit = daily(LINE, "+33199000000", hours=(10, 14))
    amid = raid("+3319900", calls=2, at=NIGHT + 5 * MINUTE, minutes=15, every=MINUTE)
    assert summary_after(habit + raid() + amid).startswith("14 calls to Somalia since 02:10, ")


def test_never_called_there_counts_from_the_first_call_and_names_an_earlier_day():
    first = raid("+25290700", calls=1, at=NIGHT - 15 * HOUR, minutes=2)
    assert summary_after(first + raid()) == (
        "15 calls to Somalia since 11:10 on 14 January, 14 at once, 282.00 so far; "
        "this line has never called there in about 9 days of records"
    )


def test_it_says_never_only_of_a_long_past_with_no_call_there():
    centre = [call for day in range(10) for call in raid("+3319900", 90, MONDAY + day * DAY + 9 * HOUR, 1, 2 * MINUTE)]
    assert summary_after(centre + raid()).endswith("this line has never called there in about 10 days of records")
