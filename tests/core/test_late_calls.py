"""Calls that come late, against the same calls on time."""

import random

import numpy as np
import pytest

from dialwatch_core.calls import DAY, HOUR, MINUTE, OUT, SECOND, Calls, Texts
from dialwatch_core.incidents.criteria import Criteria
from dialwatch_core.learning.labels import Label
from dialwatch_core.model.model import Model
from dialwatch_core.windows.channels import ALL_CELLS
from dialwatch_core.windows.hindsight import read_with_hindsight, scratch_store, window_up_to
from dialwatch_core.windows.shape import Shape
from dialwatch_core.windows.store import WORK
from dialwatch_core.windows.windows import Windows
from tests.core.incidents import test_money as money
from tests.core.test_engine import engine_of, opened
from tests.core.windows.test_windows import T0, random_calls
from tests.driving import Driven
from tests.reference import columns


def arrivals(traffic, how):
    """The order in which the calls come, and which of them are late."""
    ends = traffic.start + traffic.duration
    if how == "a switch 30 hours behind":
        is_late = traffic.subscriber % 3 == 0
        return np.argsort(ends + 30 * HOUR * is_late, kind="stable"), is_late
    is_late = ends < ends.max() - 2 * DAY
    return np.argsort(is_late, kind="stable"), is_late


@pytest.mark.parametrize("how", ["a switch 30 hours behind", "five days backfilled after two live ones"])
def test_late_fraud_is_alerted_and_marked(trained, traffic, how):
    calls = traffic.calls()
    order, is_late = arrivals(traffic, how)
    on_time = engine_of(trained)
    on_time.feed(calls)
    late = engine_of(trained)
    late.feed(calls[order])
    assert not any(alert["late"] for alert in opened(on_time))
    frauds = {alert["subscriber"] for alert in opened(on_time)} & set(traffic.episodes)
    assert len(frauds & {alert["subscriber"] for alert in opened(late)}) >= 0.9 * len(frauds) > 20
    assert len(opened(late)) <= 1.2 * len(opened(on_time))

    marked = [alert for alert in opened(late) if alert["late"]]
    assert len(marked) >= 5
    late_ends = set(calls.ends[is_late].tolist())
    for alert in marked:
        end_ms = alert["at"] - alert["late"] * SECOND
        assert end_ms in late_ends
        assert alert["summary"].endswith(" late)")
        assert alert["calls"][0]["start"] + alert["calls"][0]["duration"] * SECOND == end_ms
        assert late.example(Label(alert["subscriber"], True, alert["id"]), 0).counted_ms == end_ms
    closed = {alert["id"]: alert["at"] for alert in late.alerts if alert["state"] == "closed"}
    assert all(closed[alert["id"]] >= alert["at"] + DAY for alert in marked if alert["id"] in closed)

    split = engine_of(trained)
    for first in range(0, len(order), 333):
        split.feed(calls[order[first : first + 333]])
    assert split.alerts == late.alerts


def test_a_late_raid_that_the_budget_held_opens_with_its_money_and_blocks_by_its_own_date():
    def reported_late(raid, **criteria):
        engine = money.run(money.quiet(13), **criteria)
        return money.run(raid, engine)

    engine = reported_late(money.raid(calls=2, minutes=5), budget=0)
    (held,) = engine.held()
    engine.criteria = Criteria(audits=0, open_threshold=1.0, budget=5)
    engine = engine.restarted()
    engine.move_to(engine.windows.watermark_ms)
    (alert,) = money.opened(engine)
    assert alert["at_risk"] == held.at_risk > 0
    assert alert["at"] - alert["late"] * SECOND == money.NIGHT + 5 * MINUTE + 10 * SECOND

    (totals,) = engine.totals
    assert (totals.total.calls, totals.total.cost) == (2, pytest.approx(10))

    crossing, *_ = reported_late(money.raid(), block_over=50).crossings
    assert crossing.at_ms < money.NIGHT + HOUR


@pytest.mark.parametrize("seed", range(20))
def test_hindsight_gives_the_counts_that_the_call_had_on_time(seed):
    rng = random.Random(seed)
    calls = random_calls(rng, rng.choice([5, 60, 400]), 3 * DAY, 1)
    calls = sorted({call.start + call.duration: call for call in calls}.values(), key=lambda call: sum(call[1:3]))
    shape = Shape(rng.choice([60, 1440, 2000]))
    windows = Windows(shape, 10 * 1440)
    windows.add(columns(calls))
    on_time = Windows(shape, 0)
    scratch = scratch_store(shape.window_minutes)
    cells = np.zeros(ALL_CELLS, np.int32)
    for last, call in enumerate(calls, windows.store.lines[0]["base"]):
        on_time.add(columns([call]))
        read_with_hindsight(windows.store, window_up_to(windows.store, 0, last)[0], last, scratch, cells)
        assert cells.tolist() == on_time.cells([0])[0].tolist()


def trunks(count, peers, lines=1, span_ms=DAY, seed=0, prefix="020"):
    rng = np.random.default_rng(seed)
    ends = T0 + np.arange(count) * span_ms // count // SECOND * SECOND
    talk = rng.choice([0, 5, 40, 200, 3000], count) * SECOND
    names = Texts.of([f"trunk {line}" for line in rng.integers(lines, size=count).tolist()])
    numbers = Texts.of([f"{prefix}{number:08}" for number in rng.integers(peers, size=count).tolist()])
    return Calls.of(names, ends - talk, talk, numbers, OUT)


def disorder(name, count):
    rows = np.arange(count)
    early, late = np.split(rows, 2)
    return {
        "halves swapped": np.r_[late, early],
        "newest first": rows[::-1],
        "a second switch's file": np.r_[rows[::2], rows[1::2]],
        "a backfill beside live calls": np.r_[
            late[: count // 4], np.c_[early.reshape(-1, 2), late[count // 4 :]].ravel()
        ],
        "shuffled and repeated": np.random.default_rng(0).permutation(2 * count) % count,
    }[name]


RUNS = ["halves swapped", "newest first", "a second switch's file", "a backfill beside live calls"]


@pytest.mark.parametrize("name", [*RUNS, "shuffled and repeated"])
@pytest.mark.parametrize(("peers", "lines", "window"), [(5, 1, 2880), (2000, 2, 1800), (10**7, 1, 1000)])
def test_a_trunks_counts_are_those_of_its_calls_in_order(name, peers, lines, window):
    calls = trunks(12_000, peers, lines, 2 * DAY)
    late = calls[disorder(name, len(calls))]
    ordered = Windows(Shape(window), 5000)
    ordered.add(calls, ticking=False)
    windows = Windows(Shape(window), 5000)
    for first in range(0, len(late), 5000):
        windows.add(late[first : first + 5000], ticking=False)
    for hours in range(48, 80, 4):  # expiry follows the links between calls with one peer
        for line in range(lines):
            assert windows.current(f"trunk {line}")[0].tolist() == ordered.current(f"trunk {line}")[0].tolist()
        windows.move_clock(T0 + hours * HOUR)
        ordered.move_clock(T0 + hours * HOUR)


@pytest.mark.parametrize("name", ["halves swapped", "a backfill beside live calls"])
def test_a_trunks_late_calls_are_scored_alike_in_any_batches(name):
    calls = trunks(4000, 1000, span_ms=3 * DAY, prefix="+331")[disorder(name, 4000)]
    whole, single = (Driven(Model.blank(Shape()), Criteria()) for _ in range(2))
    parts = [single.feed(calls[first : first + 23]) for first in range(0, len(calls), 23)]
    assert np.array_equal(whole.feed(calls), np.concatenate(parts))
    assert whole.alerts == single.alerts


@pytest.mark.parametrize("name", RUNS)
def test_the_work_for_a_late_call_hardly_grows_with_the_trunk(name):
    def work_a_call(count):
        windows = Windows(Shape(), 0)
        windows.add(trunks(count, count // 5, span_ms=count * 3 * SECOND)[disorder(name, count)])
        return windows.store.totals[WORK] / count

    assert 0 < work_a_call(80_000) < 2 * work_a_call(20_000) < 1000  # to move all later calls would be 20,000
