"""Faults of a feed that must leave the counts, the money and the memory as they were."""

import pickle

import numpy as np

from dialwatch.storage.calls import pack_calls, unpack_calls
from dialwatch_core.calls import DAY, HOUR, IN, MINUTE, OUT
from dialwatch_core.incidents.criteria import Criteria
from dialwatch_core.model.model import Model
from dialwatch_core.network import LocalNetwork
from dialwatch_core.ranges import counters
from dialwatch_core.ranges.accounts import Account
from dialwatch_core.ranges.destinations import Destination
from dialwatch_core.windows.shape import Shape
from tests.core.in_progress.test_follower import NIGHT, engine, life, rows, spend_of
from tests.driving import Driven
from tests.reference import Call, columns


def standing(driven, network):
    network.exchange()
    spend = [spend_of(network, Account("firm")), spend_of(network, Destination("+252"))]
    line = driven.explain("201")
    return driven.windows.current("201")[0].tolist(), line["at_risk"], line["in_progress"], np.round(spend, 3).tolist()


def test_an_end_twice_or_with_no_start_is_one_call():
    def after(records):
        driven = engine()
        network = LocalNetwork(driven, lambda alert: None)
        driven.feed(rows(records), heard_ms=NIGHT + 2 * HOUR)
        return standing(driven, network), driven.followed

    start, answer, end = life(0, account="firm")
    once, _ = after([end])
    assert min(once[0]) >= 0 < min(once[3])
    assert after([end, end]) == (once, {})
    assert after([end, start, answer, end]) == (once, {})
    assert after([start, answer, end, end, answer, end]) == (once, {"ended": 1})


def test_the_same_file_again_after_a_restore_changes_no_count_and_no_spend():
    file = rows([event for number in range(6) for event in life(number, NIGHT + number * MINUTE, 20, account="firm")])
    first = engine()
    network = LocalNetwork(first, lambda alert: None)
    first.feed(file, heard_ms=NIGHT + HOUR)
    before = standing(first, network)
    assert before[1] > 0

    second = engine()
    second.windows.add(unpack_calls(pack_calls(first.windows.export(0, 100)[0])), ticking=False)
    restored = LocalNetwork(second, lambda alert: None)
    restored.link.watch = pickle.loads(pickle.dumps(network.link.watch))
    second.feed(file, heard_ms=NIGHT + 2 * HOUR)
    assert standing(second, restored) == before
    assert second.alerts == []


def test_lines_numbers_and_ranges_that_are_seen_once_level_off(monkeypatch):
    monkeypatch.setattr(counters, "MOST_ROWS", dict.fromkeys(counters.MOST_ROWS, 1024) | {"names": 1 << 14})
    driven = Driven(Model.blank(Shape(60, region="GB")), Criteria(audits=0, risk_threshold=0))
    network = LocalNetwork(driven, lambda alert: None)
    sizes = []
    for first in range(0, 6000, 500):
        calls = [
            Call(f"line {i}", NIGHT + i * DAY // 2000, 0, f"+92{3 * 10**9 + i * 10**4}", (OUT, IN)[i % 2])
            for i in range(first, first + 500)
        ]
        driven.feed(columns(calls), network.exchange)
        held = (network.link.watch, driven.snapshot().alerting)
        sizes.append((len(driven.windows), len(pickle.dumps(held)), sum(a.nbytes for a in driven.windows.store)))
    assert network.link.watch.retail.evicted["range"] > 2000
    assert (np.max(sizes[6:], axis=0) <= 1.1 * np.max(sizes[:6], axis=0)).all()
