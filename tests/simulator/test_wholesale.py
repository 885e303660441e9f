import csv

import numpy as np
import pytest

from dialwatch.errors import UserError
from dialwatch.records.decks import read_deck
from dialwatch.simulator import simulate_wholesale, write_calls, write_rates
from dialwatch.simulator.simulation import MONDAY
from dialwatch.simulator.wholesale import LAYOUTS, TRUNKS
from dialwatch_core.calls import DAY, MINUTE, SECOND


@pytest.fixture(scope="module", params=TRUNKS)
def variant(request):
    return request.param


@pytest.fixture(scope="module")
def traffic(variant):
    return simulate_wholesale(4000, 21, variant=variant, seed=100)


def calls_of(traffic, kind):
    return np.isin(traffic.story, [index for index, story in enumerate(traffic.stories) if story.kind == kind])


def test_the_frauds_are_as_told(traffic, variant):
    surges = {surge.kind: surge for surge in traffic.surges}
    assert surges.keys() == {"spender", "pumping", "rise", "raid"} | ({"flood"} if TRUNKS[variant].flood else set())
    for kind, surge in surges.items():
        rows = calls_of(traffic, kind)
        assert surge.began == traffic.start[rows].min()
        assert (surge.began < MONDAY + DAY) == (kind == "flood")
        assert all(peer.startswith(surge.destination) for peer in traffic.peer[rows])
    spender, pumping, raid = (calls_of(traffic, kind) for kind in ("spender", "pumping", "raid"))
    assert surges["spender"].caller_id
    assert traffic.cost[spender].sum() >= 300
    assert len(set(traffic.peer[spender])) <= 48
    assert surges["pumping"].number
    assert set(traffic.duration[pumping]) == {2 * SECOND}
    assert traffic.cost[pumping] == pytest.approx(traffic.rate[pumping])
    assert raid.sum() == 150
    assert traffic.duration[raid].mean() == pytest.approx(20 * MINUTE, rel=0.03)
    last_days = calls_of(traffic, "rise") & (traffic.start >= MONDAY + 19 * DAY)
    assert 12 < (last_days.sum() / 2) / (calls_of(traffic, "short_route").sum() / 21) < 30


def test_the_trunk_is_of_its_size_and_its_routes_move(traffic, variant):
    assert np.count_nonzero(traffic.start < MONDAY + 7 * DAY) / 7 == pytest.approx(4000, rel=0.2)
    assert np.all(np.diff(traffic.start + traffic.duration) >= 0)
    assert np.all(traffic.start % MINUTE == 0) == TRUNKS[variant].to_the_minute
    day = (traffic.start - MONDAY) // DAY
    coming, going = (np.bincount(day[calls_of(traffic, kind)], minlength=21) for kind in ("route_in", "route_out"))
    assert coming[:6].sum() == 0 < coming[20]
    assert going[20] < going[6] / 2


def test_the_written_deck_gives_each_call_its_true_cost(traffic, tmp_path):
    write_rates(traffic, tmp_path / "rates.csv")
    tariff = read_deck(tmp_path / "rates.csv", traffic.region)
    assert np.allclose(tariff.costs(traffic.calls()), traffic.cost)


def test_the_layouts_hold_the_same_calls(tmp_path):
    rows = {}
    for layout in LAYOUTS:
        write_calls(simulate_wholesale(100, 2, layout=layout), tmp_path / "calls.csv")
        with (tmp_path / "calls.csv").open() as file:
            rows[layout] = list(csv.DictReader(file))
    assert {(row["subscriber"], row["account"]) for row in rows["trunk"]} == {("trunk-1", "")}
    assert rows["callers"] == [row | {"subscriber": row["caller_id"] or "anonymous"} for row in rows["trunk"]]
    assert rows["account"] == [row | {"account": "trunk-1"} for row in rows["callers"]]
    with pytest.raises(UserError, match="choose from trunk, callers, account"):
        simulate_wholesale(layout="lines")
