import csv
from pathlib import Path

import numpy as np
import pytest

from dialwatch.errors import UserError
from dialwatch.simulator import simulate_toll_fraud
from dialwatch.simulator.simulation import MONDAY
from dialwatch.simulator.toll import VARIANTS
from dialwatch.simulator.toll.destinations import look_up
from dialwatch.simulator.toll.frauds import FRAUDS
from dialwatch.simulator.toll.scenario import HARD_FRAUDS
from dialwatch_core.calls import DAY, IN, OUT


@pytest.fixture(scope="module")
def month():
    return simulate_toll_fraud(200, 28, seed=100)


def calls_of(traffic, kind):
    return traffic.story == [story.id for story in traffic.stories].index(f"{kind}-1")


def most_at_once(traffic, rows):
    starts = traffic.start[rows]
    ends = starts + traffic.duration[rows]
    return max(((starts <= start) & (start < ends)).sum() for start in starts)


def test_each_kind_of_fraud_has_its_shape(month):
    assert {fraud.kind for fraud in month.frauds} == {fraud.__name__ for fraud in FRAUDS}
    assert most_at_once(month, calls_of(month, "pbx_raid")) >= 3
    assert most_at_once(month, calls_of(month, "serial_raid")) == 1

    extensions = set(month.subscriber[calls_of(month, "account_attack")])
    assert len(extensions) > 1
    assert len({month.accounts[line] for line in extensions}) == 1

    _, calls_a_line = np.unique(month.subscriber[calls_of(month, "ring")], return_counts=True)
    assert len(calls_a_line) >= 8
    assert calls_a_line.max() <= 4

    wangiri = calls_of(month, "wangiri")
    pairs = list(zip(month.subscriber[wangiri], month.peer[wangiri], month.direction[wangiri], strict=True))
    assert all((line, peer, IN) in pairs for line, peer, direction in pairs if direction == OUT)
    assert all(peer.startswith("+44909") for peer in month.peer[calls_of(month, "home_premium")])


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_seed_fixes_the_traffic_and_calls_come_in_order_of_end(variant):
    first, again, other = (
        simulate_toll_fraud(50, 2, variant=variant, seed=seed, hard=True) for seed in (100, 100, 101)
    )
    assert list(first.records()) == list(again.records()) != list(other.records())
    assert (np.diff(first.start + first.duration) >= 0).all()


def test_the_written_deck_prices_the_written_calls(cli):
    size = ("--subscribers", "60", "--days", "5", "--seed", "100")
    cli("simulate", "--scenario", "business", "--calls", "c.csv", "--labels", "l.csv", "--rates", "r.csv", *size)
    calls, labels, deck = (list(csv.DictReader(Path(f"{name}.csv").read_text().splitlines())) for name in "clr")
    rates = {"+" + row["prefix"]: float(row["rate"]) for row in deck}
    spent = 0
    for call in calls:
        if call["direction"] == "out":
            prefix = max((prefix for prefix in rates if call["peer"].startswith(prefix)), key=len)
            spent += rates[prefix] * int(call["duration"]) / 60
    assert spent == pytest.approx(simulate_toll_fraud(60, 5, variant="business", seed=100).cost.sum())

    paid = [call for call in calls if call["fraud"] and call["direction"] == "out" and call["duration"] != "0"]
    labelled = {(label["subscriber"], label["kind"]) for label in labels if label["label"] == "fraud"}
    assert labelled <= {(call["subscriber"], call["fraud_kind"]) for call in paid}
    assert {kind for _, kind in labelled} == {call["fraud_kind"] for call in paid}


@pytest.mark.parametrize("settings", [{"variant": "other"}, {"subscribers": 3}, {"days": float("nan")}, {"seed": -1}])
def test_impossible_settings_are_refused(settings):
    with pytest.raises(UserError):
        simulate_toll_fraud(**settings)


@pytest.fixture(scope="module")
def hard():
    return simulate_toll_fraud(200, 28, seed=100, hard=True)


def test_hard_traffic_adds_to_the_usual_calls(month, hard):
    def calls(traffic, rows):
        return sorted(zip(traffic.subscriber[rows], traffic.start[rows], traffic.peer[rows], strict=True))

    assert calls(hard, hard.story < len(month.stories)) == calls(month, slice(None))
    assert hard.deck == month.deck
    added = {fraud.kind for fraud in hard.frauds} - {fraud.kind for fraud in month.frauds}
    assert added == {"repeat_raid", *(fraud.__name__ for fraud in HARD_FRAUDS)}


def test_a_repeat_raid_comes_to_the_same_line_days_later(hard):
    first, again = calls_of(hard, "first_raid"), calls_of(hard, "repeat_raid")
    assert len(set(hard.subscriber[first | again])) == 1
    assert 3 * DAY <= hard.start[again].min() - (hard.start + hard.duration)[first].max() <= 10 * DAY


def test_raids_on_heavy_callers_go_to_new_and_to_familiar_destinations(hard):
    places = np.array([look_up(hard.deck, peer[1:])[1] for peer in hard.peer])
    habits = np.isin(hard.story, [n for n, story in enumerate(hard.stories) if story.kind in ("trunk", "allowed")])

    def usual(kind):
        raid = calls_of(hard, kind)
        return habits & (hard.subscriber == hard.subscriber[raid][0]) & np.isin(places, places[raid])

    assert hard.cost[calls_of(hard, "trunk") & (hard.start < MONDAY + DAY)].sum() > 500
    assert not usual("trunk_new").any()
    assert usual("trunk_familiar").sum() > 28
    assert not usual("allowed_tested").any()
    test_ms, raid_ms, *_ = np.sort(hard.start[calls_of(hard, "allowed_tested")])
    assert raid_ms - test_ms > DAY
    surge = calls_of(hard, "allowed_surge")
    assert 7 < hard.cost[surge].sum() / (hard.cost[usual("allowed_surge")].sum() / 28) < 13
    assert hard.allowed[hard.names[hard.subscriber[surge][0]]] < hard.start[surge].min()


def test_slow_frauds_last(hard):
    for kind in ("low_and_slow", "call_resale", "home_pumping"):
        assert 5 * DAY < np.ptp(hard.start[calls_of(hard, kind)]) < 22 * DAY
    resale = calls_of(hard, "call_resale")
    assert len(set(hard.peer[resale])) > resale.sum() / 3
    assert hard.rate[resale].max() < hard.rate[calls_of(hard, "home_premium")].min()
    assert all(peer.startswith(("+4470", "+4487")) for peer in hard.peer[calls_of(hard, "home_pumping")])
