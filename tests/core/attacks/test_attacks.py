"""What follows a first alert: the next raid, a raid under a lasting state, and slow fraud. The numbers are made up."""

import random

import pytest

from dialwatch_core.calls import DAY, HOUR, MINUTE, OUT, SECOND
from dialwatch_core.incidents.criteria import Ceilings
from dialwatch_core.learning.labels import Label
from dialwatch_core.network import LocalNetwork
from tests.core.in_progress.test_follower import life, rows
from tests.core.incidents.test_money import (
    CUBA,
    LINE,
    MONDAY,
    NIGHT,
    SOMALIA,
    daily,
    deck,
    engine_of,
    in_order,
    opened,
    quiet,
    raid,
    run,
    watched,
)
from tests.reference import Call

NIGERIA = "+234803"
FRANCE = "+33199"
ALWAYS = MONDAY + 100 * DAY


def told(engine):
    return [(one.total.calls, round(one.total.cost, 2)) for one in engine.totals]


def after(engine, at_ms):
    return [alert for alert in opened(engine) if alert["at"] >= at_ms]


def strangers(prefix, a_day, days, minutes=5, first_ms=MONDAY, seed=0):
    rng = random.Random(seed)
    starts = range(first_ms, first_ms + days * DAY, DAY // a_day)
    return [Call(LINE, start, minutes * MINUTE, f"{prefix}{rng.randrange(10**6, 10**7)}", OUT) for start in starts]


@pytest.mark.parametrize("days", [2, 6])
@pytest.mark.parametrize("verdict", [False, True])
@pytest.mark.parametrize("alone", [False, True])
def test_a_second_raid_is_alerted_as_a_first_is_and_has_its_own_totals(days, verdict, alone):
    again = NIGHT + days * DAY
    honest = [call for call in quiet(18) if call.subscriber == LINE or not alone]
    calls = in_order(honest + raid() + raid(calls=20, at=again))
    engine = engine_of(deck())
    engine.feed(calls[calls.ends < NIGHT + DAY])
    first = opened(engine)[0]
    if verdict:
        engine.take_verdict(Label(LINE, True, first["id"]), first["at"])
    engine = engine.restarted()
    engine.feed(calls[calls.ends >= NIGHT + DAY])
    second = after(engine, again)[0]
    assert second["at"] == again + 20 * MINUTE
    assert second["at_risk"] >= 0.9 * first["at_risk"]
    assert second["summary"].startswith("1 call to Somalia at 02:10, 20.00 so far")
    assert told(engine) == [(14, 280), (20, 400)]


def test_the_owners_calls_to_the_raided_country_stay_out_of_both_raids():
    relatives = [
        daily(LINE, f"+25261{number}", 5, (11 + number % 7,), 20)[number % 3 :] for number in (1111111, 2345678)
    ]
    raids = [raid(calls=30, at=NIGHT + days * DAY, minutes=15, every=5 * MINUTE) for days in (0, 3)]
    engine = run([*quiet(20), *relatives[0], *relatives[1], *raids[0], *raids[1]])
    assert told(engine)[-2:] == [(30, 450), (30, 450)]


def test_a_normal_verdict_gives_the_calls_back_and_its_withdrawal_takes_them_again():
    def alerts_after(*verdicts):
        engine = run([call for call in quiet() + raid(calls=4) if call.start < NIGHT + DAY])
        for fraud in verdicts:
            engine.judge([engine.totals[0].id], fraud)
        run([call for call in quiet() if call.start >= NIGHT + DAY] + raid(calls=3, at=NIGHT + 5 * DAY), engine)
        return len(after(engine, NIGHT + DAY))

    assert alerts_after(False) == 0 < alerts_after(False, None) == alerts_after()


@pytest.mark.parametrize("prefix", [SOMALIA, f"{NIGERIA}000"])
def test_a_trunk_over_its_ceiling_is_told_once_and_hides_no_raid(prefix):
    honest = strangers(NIGERIA, 300, 6) + strangers(FRANCE, 200, 6, seed=1)
    at = MONDAY + 4 * DAY + 2 * HOUR
    attack = raid(prefix, 1000, at)
    engine = watched(honest + attack, ceilings=Ceilings(line_day=100))
    assert [alert for alert in after(engine, MONDAY + 2 * DAY) if alert["at"] < at] == []
    assert after(engine, at)[0]["at"] < at + 45 * MINUTE
    *states, raided = engine.totals
    assert raided.total.calls == pytest.approx(1000, rel=0.01)  # a few honest calls go to the same range
    assert sum(state.total.calls for state in states) + raided.total.calls <= len(honest + attack)


def allowed_centre(extra):
    engine = engine_of(deck())
    engine.allow(LINE, ALWAYS)
    return run(quiet(13) + strangers(NIGERIA, 30, 13) + extra, engine)


def test_a_test_call_earns_an_allowed_line_no_habit():
    test_call = Call(LINE, NIGHT - 2 * DAY, 5 * SECOND, f"{SOMALIA}0000", OUT)
    engine = allowed_centre([test_call, *raid(calls=50)])
    assert after(engine, MONDAY + 2 * DAY)[0]["at"] < NIGHT + 21 * MINUTE
    assert told(engine)[-1] == (51, 1000.08)


def test_ten_times_a_habit_is_not_the_habit_but_twice_is():
    assert after(allowed_centre(strangers(NIGERIA, 30, 1, first_ms=NIGHT, seed=1)), MONDAY + 2 * DAY) == []
    engine = allowed_centre(raid(f"{NIGERIA}000", 75, every=2 * MINUTE))
    assert "surge" in [reason["channel"] for reason in after(engine, MONDAY + 2 * DAY)[0]["reasons"]]
    assert told(engine)[-1] == (75, 225)


def test_a_raid_that_the_allow_list_held_opens_when_the_entry_is_removed():
    engine = engine_of(deck())
    engine.allow(LINE, ALWAYS, habits_only=False)
    run([call for call in quiet() + raid() if call.start < NIGHT + HOUR], engine)
    assert (opened(engine), [held.held_by for held in engine.held()]) == ([], ["allow_list"])
    engine.allow(LINE, 0)
    assert [alert["summary"][:19] for alert in opened(engine)] == ["14 calls to Somalia"]


def test_calls_that_only_ring_do_not_escalate():
    engine = engine_of(deck())
    engine.feed(rows([life(number, NIGHT + number * SECOND, line=LINE)[0] for number in range(30)]), heard_ms=NIGHT)
    for now_ms in range(NIGHT, NIGHT + 7 * MINUTE, 5 * SECOND):
        engine.tick(now_ms)
    assert len(opened(engine)) == 1


def test_short_calls_whose_times_are_to_the_minute_are_not_said_to_be_up_at_once():
    calls = [Call(LINE, NIGHT + i // 8 * MINUTE, 5 * SECOND, f"{SOMALIA}{i:04}", OUT) for i in range(80)]
    assert [(one.total.calls, one.at_once) for one in run(quiet() + calls).totals] == [(80, 0)]


def test_no_cap_shows_in_the_totals():
    engine = run(quiet(12) + raid(calls=1544, minutes=2))
    assert told(engine) == [(1544, 3088)]
    assert engine.alerts[-1]["at_risk"] == pytest.approx(3088, rel=0.01)


def test_a_slow_fraud_is_alerted_within_days_and_followed_to_its_end():
    resale = strangers(NIGERIA, 4, 14, minutes=8, first_ms=NIGHT + 9 * HOUR)
    engine = run(quiet(26) + daily(LINE, f"{FRANCE}000000", days=26) + resale)
    assert [alert["at"] < NIGHT + 4 * DAY for alert in opened(engine)] == [True]
    assert told(engine) == [(56, 67.2)]


def test_a_new_friend_abroad_is_no_slow_fraud():
    friend = [call for call in daily(LINE, f"{NIGERIA}1234567", 8, (19,), 26) if call.start > NIGHT]
    assert opened(run(quiet(26) + friend)) == []


def test_a_raid_breaks_out_of_a_slow_fraud():
    resale = strangers(NIGERIA, 4, 14, minutes=8, first_ms=NIGHT + 9 * HOUR)
    engine = run(quiet(26) + resale + raid(CUBA, 30, NIGHT + 9 * DAY))
    assert after(engine, NIGHT + 9 * DAY)[0]["at"] < NIGHT + 9 * DAY + 30 * MINUTE
    assert told(engine) == [(56, 67.2), (30, 360)]


def lines_of_a_ring(calls, at_ms):
    """Those whose totals make one case with a ring of eight other lines on +2348031230."""
    ring = [Call(f"b{i}", at_ms + i * MINUTE, 20 * MINUTE, f"{NIGERIA}123000{i}", OUT) for i in range(8)]
    engine = engine_of(deck())
    network = LocalNetwork(engine, lambda alert: None)
    engine.feed(in_order(quiet(26) + ring + calls), network.exchange)
    return {one.line for one in engine.totals if any(kind == "range" for kind, _ in one.incidents.values())}


@pytest.mark.parametrize("at_ms", [MONDAY + 30 * HOUR, NIGHT])
def test_a_line_that_calls_a_rings_range_every_day_stays_out_of_its_case(at_ms):
    starts = enumerate(range(MONDAY, MONDAY + 12 * DAY, HOUR))
    exporter = [Call(LINE, start, 5 * MINUTE, f"{NIGERIA}12{i % 5}{i:04}", OUT) for i, start in starts]
    assert lines_of_a_ring(exporter, at_ms) == {f"b{i}" for i in range(8)}


def test_so_does_a_slow_fraud_that_brushes_the_range():
    resale = strangers(NIGERIA, 4, 14, minutes=8, first_ms=NIGHT + 9 * HOUR)
    brush = Call(LINE, NIGHT + 4 * DAY + HOUR, 8 * MINUTE, f"{NIGERIA}1230099", OUT)
    assert lines_of_a_ring([*resale, brush], NIGHT + 4 * DAY) == {f"b{i}" for i in range(8)}
