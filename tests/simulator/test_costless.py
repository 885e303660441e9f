import csv
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from dialwatch.simulator import simulate_toll_fraud
from dialwatch.simulator.toll import VARIANTS, businesses
from dialwatch.simulator.toll.costless import FRAUDS
from dialwatch_core.calls import DAY, IN, OUT

LINES = 200


@pytest.fixture(scope="module")
def traffic():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(businesses, "SHARE_OF_LINES", 0.06)
        return simulate_toll_fraud(LINES, 14, seed=100, costless=True)


def calls_of(traffic, kind):
    return np.isin(traffic.story, [index for index, story in enumerate(traffic.stories) if story.kind == kind])


def has_a_past(traffic, kind):
    rows = calls_of(traffic, kind)
    return bool(np.any(traffic.start[traffic.subscriber == traffic.subscriber[rows][0]] < traffic.start[rows].min()))


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_other_calls_stay_as_they_were(variant):
    def calls(traffic):
        columns = (traffic.subscriber, traffic.start, traffic.duration, traffic.peer, traffic.cost)
        return Counter(zip(*(column.tolist() for column in columns), strict=True))

    plain, more = (simulate_toll_fraud(50, 3, variant=variant, seed=100, costless=on) for on in (False, True))
    assert calls(plain) < calls(more)
    assert "sip_code" not in next(plain.records())


def test_each_costless_fraud_has_its_shape_and_a_label(traffic):
    assert {fraud.kind for fraud in traffic.frauds if fraud.costless} == set(FRAUDS)
    assert set(FRAUDS) <= {label.kind for label in traffic.labels if label.fraud}
    for kind in FRAUDS:
        rows = calls_of(traffic, kind)
        assert set(traffic.direction[rows]) == {IN if kind.startswith("flood") else OUT}
        if kind.startswith(("robocall", "sim_box")):
            assert (len(set(traffic.caller_id[rows])) > 40) == kind.endswith("rotating")
            assert len(set(traffic.peer[rows])) > 0.6 * rows.sum()
            assert has_a_past(traffic, kind) == ("_new" not in kind)
    pumped = calls_of(traffic, "toll_free_pumping")
    assert all(peer.startswith("+44800") for peer in traffic.peer[pumped])
    assert traffic.cost[pumped].sum() == 0


def test_every_business_is_there_and_some_join_late(traffic):
    assert {kind.__name__ for kind in businesses.KINDS} <= set(traffic.kinds.values())
    new = [story.kind for story in traffic.stories if story.kind.removeprefix("new_") in traffic.kinds.values()]
    starts = [traffic.start[calls_of(traffic, kind)].min() for kind in new if kind.startswith("new_")]
    assert starts
    assert min(starts) > traffic.start.min() + DAY / 2


def test_signalling_fits_the_calls_and_varies_honestly(traffic):
    assert np.array_equal(traffic.sip_code == 200, traffic.duration > 0)
    assert np.array_equal(traffic.caller_id != "", traffic.direction == OUT)
    everyday = (traffic.story < 0) & (traffic.direction == OUT)
    pairs = set(zip(traffic.subscriber[everyday], traffic.source_ip[everyday], strict=True))
    addresses = np.bincount([line for line, _ in pairs])
    assert 0.1 < np.mean(addresses > 1) < 0.5
    forward = calls_of(traffic, "hijacked_forward")
    callers = set(traffic.peer[forward & (traffic.direction == IN)])
    assert set(traffic.caller_id[forward & (traffic.direction == OUT)]) == callers


def test_the_file_has_the_three_columns(cli):
    cli("simulate", "--scenario", "development", "--costless", "--subscribers", 50, "--days", 1, "--calls", "calls.csv")
    with Path("calls.csv").open() as file:
        row = next(row for row in csv.DictReader(file) if row["direction"] == "out")
    assert (row["caller_id"][:3], row["source_ip"][:4], len(row["sip_code"])) == ("+44", "100.", 3)
