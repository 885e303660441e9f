"""An engine that starts again from what was stored raises the alerts of one that ran on."""

from dataclasses import replace

import numpy as np
import pytest

from dialwatch.simulator.toll import simulate_toll_fraud
from dialwatch.storage.envelope import pack
from dialwatch_core.calls import DAY, HOUR, MINUTE
from dialwatch_core.incidents.criteria import Ceilings, Criteria
from dialwatch_core.incidents.incident import SLOW_FRAUD
from dialwatch_core.learning.labels import Label
from dialwatch_core.model.model import Model
from dialwatch_core.windows.shape import Shape
from tests.core.incidents.test_money import LINE, NIGHT, in_order, quiet, raid
from tests.driving import Driven


def alerts_of(model, criteria, calls, cuts=()):
    engine = Driven(model, criteria)
    for first, stop in zip([0, *cuts], [*cuts, len(calls)], strict=True):
        engine.feed(calls[first:stop])
        engine = engine.restarted()
    return engine.alerts


@pytest.mark.parametrize("budget", [None, 5])
def test_on_simulated_traffic(trained, traffic, budget):
    calls = traffic.calls()
    cuts = np.sort(np.random.default_rng(0).integers(0, len(calls), 25)).tolist()
    criteria = Criteria(budget=budget)
    assert alerts_of(trained, criteria, calls, cuts) == alerts_of(trained, criteria, calls) != []


def stored_attacks(engine):
    return {attack.id: pack("attack", attack) for attack in engine.snapshot().attacks}


def judge_some(engine, rng):
    """One open incident in ten gets a verdict, of either kind."""
    incidents = sorted(engine.snapshot().incidents, key=lambda one: one.id)
    for one in incidents:
        if one.is_open and one.attack and rng.random() < 0.1:
            engine.take_verdict(Label(one.subscriber, bool(rng.random() < 0.5), one.id), one.at_ms)


@pytest.mark.parametrize(("seed", "budget"), [(100, None), (101, 4)])
def test_restarts_anywhere_change_no_alert_and_no_total_of_any_kind_of_attack(seed, budget):
    traffic = simulate_toll_fraud(60, 14, variant="cautious", seed=seed, hard=True, costless=True)
    rng = np.random.default_rng(seed)
    calls = traffic.calls()
    delays_ms = rng.exponential(6 * HOUR, len(calls)) * (rng.random(len(calls)) < 0.05)
    calls = calls[np.argsort(calls.ends + delays_ms, kind="stable")]
    model = Model.blank(Shape(timezone=traffic.timezone, region=traffic.region))
    steady, restarting = (Driven(model, Criteria(budget=budget)) for _ in range(2))
    saved_at, saved = 0, restarting.saved_windows()
    cuts = np.unique(rng.integers(1, len(calls), 20)).tolist()
    for first, stop in zip([0, *cuts], [*cuts, len(calls)], strict=True):
        for engine in (steady, restarting):
            engine.feed(calls[first:stop])
            judge_some(engine, np.random.default_rng(stop))
        if rng.random() < 0.3:
            saved_at, saved = stop, restarting.saved_windows()
        stopped, restarting = restarting, restarting.restarted(saved, calls[saved_at:stop])
        assert stored_attacks(restarting) == stored_attacks(stopped)

    assert restarting.alerts == steady.alerts
    told = [
        [(one.id, one.total.calls, one.total.ms, one.numbers, one.at_once, one.probability) for one in engine.totals]
        for engine in (steady, restarting)
    ]
    assert told[0] == told[1]
    assert [one.total.cost for one in restarting.totals] == pytest.approx([one.total.cost for one in steady.totals])
    state = steady.snapshot()
    assert {"", SLOW_FRAUD} < {one.pattern for one in state.incidents if one.attack}
    assert {one.verdict for one in state.attacks} == {"", "fraud", "normal"}


def test_while_a_line_rests_after_old_news(trained):
    """The first raid's calls still lift the score when the second begins, so the line rests until the next sweep."""
    model = replace(trained, shape=replace(trained.shape, region="GB"))
    again = NIGHT + 4 * DAY
    first = raid(calls=200, minutes=10, every=MINUTE)
    second = raid(calls=80, at=again, minutes=10, every=MINUTE)
    calls = in_order(quiet() + first + second)
    cuts = np.flatnonzero(calls.ends > again)[:60:3].tolist()
    no_ceilings = Ceilings(line_hour=0, line_day=0, line_parallel=0)
    criteria = Criteria(open_threshold=0.51, close_threshold=0.505, risk_threshold=20, ceilings=no_ceilings)
    whole = alerts_of(model, criteria, calls)
    assert any(alert["subscriber"] == LINE and alert["at"] > again for alert in whole)
    assert alerts_of(model, criteria, calls, cuts) == whole
