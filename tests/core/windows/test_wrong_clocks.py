"""Lines whose clock is wrong, against the same feed without their wrong calls."""

import random
from itertools import compress, product

import numpy as np
import pytest

from dialwatch.storage.calls import pack_calls, unpack_calls
from dialwatch_core.calls import DAY, HOUR, MINUTE, OUT
from dialwatch_core.incidents.criteria import Criteria
from dialwatch_core.model.model import Model
from dialwatch_core.network import LocalNetwork
from dialwatch_core.windows.counting import COUNTED, TOO_OLD
from dialwatch_core.windows.shape import Shape
from dialwatch_core.windows.watermark import is_clock
from dialwatch_core.windows.windows import Windows, subscriber_key
from tests.driving import Driven
from tests.reference import Call, columns, minute_counts

T0 = 1_767_571_200_000
YEAR = 365 * DAY


def traffic(lines, count, first_ms=T0, every_ms=2 * MINUTE, seed=0):
    rng = random.Random(seed)
    return [Call(f"line {rng.choice(lines)}", first_ms + i * every_ms, 30_000, "0123", OUT) for i in range(count)]


def shifted(calls, by_ms):
    return [call._replace(start=call.start + by_ms) for call in calls]


def fed(calls):
    engine = Driven(Model.blank(Shape(region="GB")), Criteria(audits=0, open_threshold=1.0))
    return engine, engine.feed(columns(calls))


def assert_on_time(calls, scored):
    """Each is counted, and scored at its own end with the counts of these calls alone."""
    assert (scored["outcome"] == COUNTED).all()
    assert scored["at_ms"].tolist() == [call.start + call.duration for call in calls]
    for i in range(len(calls) - 1, 0, -97):
        spans = [call[1:3] for call in calls[: i + 1] if call.subscriber == calls[i].subscriber]
        assert scored["counts"][i].reshape(2, 2).tolist() == minute_counts(spans, scored["at_ms"][i], 14 * 1440)


@pytest.mark.parametrize("place", [0, 1003])
@pytest.mark.parametrize("error_ms", [YEAR, 40 * DAY, -YEAR])
@pytest.mark.parametrize(("lines", "wrong", "count"), [(50, 2, 40), (3, 2, 40), (2, 2, 40), (1, 1, 40), (90, 30, 400)])
def test_a_run_of_wrong_dates_changes_no_window_not_even_its_own_lines(lines, wrong, count, error_ms, place):
    good = traffic(range(lines), 3000)
    bad = shifted(traffic(range(wrong), count, good[place].start, seed=1), error_ms)
    engine, scored = fed([*good[:place], *bad, *good[place:]])
    scored = np.delete(scored, slice(place, place + count))
    if place == 0 and error_ms > 0 and wrong == 30:  # their date is believed until more lines speak against it
        assert 0 < np.count_nonzero(scored["outcome"] == TOO_OLD) < 200
        good, scored = good[-1:], scored[-1:]
    assert_on_time(good, scored)
    assert lines == 1 or 0 <= good[-1].start - engine.windows.watermark_ms < 2 * HOUR


@pytest.mark.parametrize("error_ms", [3 * HOUR, DAY, 10 * DAY])
def test_two_lines_that_are_less_far_ahead_change_nobody_else(error_ms):
    good = traffic(range(2, 50), 2000)
    bad = shifted(traffic(range(2), 40, good[1003].start), error_ms)
    assert_on_time(good, np.delete(fed([*good[:1003], *bad, *good[1003:]])[1], slice(1003, 1043)))


@pytest.mark.parametrize("file_ms", [1, 6 * HOUR])
@pytest.mark.parametrize("error_ms", [YEAR, -YEAR, -30 * HOUR])
def test_one_of_two_switches_stays_wrong_for_days(error_ms, file_ms):
    """Their calls are mixed, or come in a file from each in turn."""
    calls = traffic(range(100), 6000)
    is_wrong = {call: call.start > T0 + 2 * DAY and int(call.subscriber[5:]) < 50 for call in calls}
    calls.sort(key=lambda call: (call.start // file_ms, is_wrong[call]))
    engine, scored = fed([call._replace(start=call.start + error_ms * is_wrong[call]) for call in calls])
    right = np.array([int(call.subscriber[5:]) >= 50 for call in calls])
    assert_on_time([call for call, is_right in zip(calls, right, strict=True) if is_right], scored[right])
    assert 0 <= T0 + 12_000 * MINUTE - engine.windows.watermark_ms < 7 * HOUR


@pytest.mark.parametrize("error_ms", [10 * DAY, YEAR])
def test_nor_do_two_lines_that_go_on_for_weeks_with_no_other_call_between(error_ms):
    good = traffic(range(2, 50), 2000)
    bad = shifted(traffic(range(2), 3000, good[1003].start, every_ms=10 * MINUTE), error_ms)
    assert_on_time(good, np.delete(fed([*good[:1003], *bad, *good[1003:]])[1], slice(1003, 4003)))


def test_two_lines_carry_time_over_a_long_gap_once_every_window_would_have_expired():
    before = traffic(range(50), 2000)
    later = traffic(range(2), 4500, before[-1].start + YEAR, every_ms=10 * MINUTE)
    engine, scored = fed(before + later)
    assert_on_time(before + later, scored)
    assert 0 <= later[-1].start - engine.windows.watermark_ms < DAY


def test_event_time_keeps_up_on_a_partition_whose_few_busy_lines_call_seldom():
    calls = traffic(range(12), 100)
    calls += traffic(range(2), 1000, calls[-1].start + MINUTE, every_ms=20 * MINUTE)
    assert fed(calls)[1]["ahead_ms"].max() < DAY


@pytest.mark.parametrize(
    ("after", "gap_ms"),
    [
        *product([range(50), range(100, 10**6)], [5 * HOUR, 3 * DAY, YEAR]),
        *product([range(5), range(2)], [5 * HOUR, 3 * DAY]),
    ],
    ids=str,
)
def test_a_true_gap_passes(gap_ms, after):
    before = traffic(range(50), 2000)
    later = traffic(after, 400 if len(after) == 50 else 3000, before[-1].start + gap_ms)
    engine, scored = fed(before + later)
    assert_on_time(before + later, scored)
    assert 0 <= later[-1].start - engine.windows.watermark_ms < 2 * HOUR


def test_a_straggler_after_a_true_gap_costs_its_line_no_call():
    before = traffic(range(50), 2000)
    first = Call("line 99", before[-1].start + YEAR, 30_000)
    straggler = Call("line 99", before[-1].start, 30_000)
    engine, _ = fed([*before, first, straggler, *traffic(range(50), 600, first.start)])
    assert engine.explain("line 99")["counts"] == minute_counts([first[1:3]], engine.windows.watermark_ms, 14 * 1440)
    assert engine.explain("line 99")["calls"][0]["start"] == first.start


def test_time_goes_back_when_the_only_switch_is_mended():
    calls = traffic(range(50), 4000)
    engine, scored = fed([*calls[:2000], *shifted(calls[2000:2500], YEAR), *calls[2500:]])
    assert 0 < np.count_nonzero(scored["outcome"] == TOO_OLD) < 100
    assert scored["at_ms"][2600:].tolist() == [call.start + call.duration for call in calls[2600:]]
    assert 0 <= calls[-1].start - engine.windows.watermark_ms < 2 * HOUR
    assert engine.snapshot().alerting.day == calls[-1].start // DAY


@pytest.mark.parametrize(
    ("wrong", "count", "every_ms"),
    [(range(200, 230), 2500, 2 * MINUTE), (range(100), 600, 1000)],
    ids=["others", "own"],
)
def test_a_wrong_date_that_was_believed_for_a_while_costs_no_line_its_window(wrong, count, every_ms):
    good = traffic(range(100), 4000)
    bad = shifted(traffic(wrong, count, good[2000].start, every_ms, seed=1), YEAR)
    engine, scored = fed([*good[:2000], *bad])
    assert engine.windows.watermark_ms > bad[0].start
    scored = np.concatenate([scored[:2000], engine.feed(columns(good[2000:]))])
    counted = scored["outcome"] == COUNTED
    assert 0 < np.count_nonzero(~counted) < 200
    assert_on_time(list(compress(good, counted)), scored[counted])


def test_incidents_close_a_day_after_a_long_gap_though_only_two_lines_call():
    before = traffic(range(50), 3000)
    ring = [Call(f"line {i}", before[-40].start + i, 20 * MINUTE, f"+2526150000{i:02}", OUT) for i in range(10, 16)]
    ring += [ring[0]._replace(start=ring[0].start + i, peer=f"+2526150001{i:02}") for i in range(1, 5)]
    engine = Driven(Model.blank(Shape(region="GB")), Criteria(audits=0, open_threshold=1.0))
    range_alerts = []
    network = LocalNetwork(engine, range_alerts.append)
    engine.feed(columns(sorted(before + ring, key=lambda call: call.start + call.duration)), network.exchange)
    network.exchange()
    assert engine.figures().at_risk["open"]
    assert [alert["state"] for alert in range_alerts] == ["open"]

    engine.feed(columns(traffic(range(2), 400, T0 + 20 * DAY, every_ms=10 * MINUTE)), network.exchange)
    assert engine.windows.watermark_ms < T0 + 5 * DAY
    assert not engine.figures().at_risk["open"]
    assert [alert["state"] for alert in range_alerts] == ["open", "closed"]


def test_a_line_that_has_a_partition_to_itself_moves_time_and_its_incident_closes():
    calls = traffic([0], 1500, every_ms=10 * MINUTE)
    raid = [Call("line 0", calls[700].start + i, 20 * MINUTE, f"+2526150000{i:02}", OUT) for i in range(5)]
    engine, _ = fed(sorted(calls + raid, key=lambda call: call.start + call.duration))
    assert [alert["state"] for alert in engine.alerts] == ["open", "closed"]
    assert 0 <= calls[-1].start - engine.windows.watermark_ms < 3 * HOUR


def test_a_partition_that_began_under_a_wrong_clock_recovers():
    calls = traffic(range(50), 2000)
    engine, scored = fed(shifted(calls[:300], YEAR) + calls[300:])
    assert (scored["outcome"][1400:] == COUNTED).all()
    assert 0 <= calls[-1].start - engine.windows.watermark_ms < 2 * HOUR


def test_an_old_file_of_the_same_lines_takes_time_nowhere():
    calls = traffic(range(50), 500)
    engine, scored = fed(calls + shifted(calls, -YEAR))
    assert (scored["outcome"][500:] == TOO_OLD).all()
    assert engine.windows.watermark_ms > T0


def test_a_raid_under_a_wrong_clock_is_alerted_closes_once_it_is_mended_and_holds_no_range():
    good = traffic(range(50), 3000)
    raid = [Call("line 0", good[1000].start + YEAR + i, 20 * MINUTE, f"+2526150000{i:02}", OUT) for i in range(5)]
    engine, _ = fed(good[:1000])
    network = LocalNetwork(engine, lambda alert: None)
    engine.feed(columns(raid + good[1000:]), network.exchange)
    assert [alert["state"] for alert in engine.alerts] == ["open", "closed"]
    assert network.link.watch.held["range"] == 0


@pytest.mark.parametrize("seed", range(10))
def test_batches_and_snapshots_change_nothing_and_an_erasure_takes_both_timelines(seed):
    rng = random.Random(seed)
    calls = traffic(range(12), 1500, seed=seed)
    for _ in range(6):
        first = rng.randrange(100, 1400)
        calls[first:first] = shifted(traffic(range(3), 30, calls[first].start, seed=first), YEAR)
    whole = Windows(Shape(), 0)
    whole.add(columns(calls))

    # As the daemon does it: the parts are taken while calls keep coming, and the calls since the first are replayed.
    live = Windows(Shape(), 0)
    restored = Windows(Shape(), 0)
    done = begun = rng.randrange(200, 1000)
    live.add(columns(calls[:done]))
    restored.clock = live.clock.copy()
    assert is_clock(restored.clock)
    slot = 0
    while slot is not None:
        part, slot = live.export(slot, 50)
        restored.add(unpack_calls(pack_calls(part)), ticking=False)
        live.add(columns(calls[done : done + 20]))
        done += 20
    restored.add(columns(calls[begun:]))
    assert np.array_equal(restored.clock, whole.clock)
    assert len(restored) == len(whole) == 12
    for line in range(12):
        assert restored.current(f"line {line}")[0].tolist() == whole.current(f"line {line}")[0].tolist()

    whole.forget(subscriber_key("line 0"))
    assert (len(whole), b"line 0" in whole.export(0, 10**6)[0].names.tobytes()) == (11, False)
    assert not whole.store.lines["capacity"][whole.store.lines["key"] == subscriber_key("line 0")].any()
