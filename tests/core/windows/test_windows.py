import copy
import pickle
import random
from collections import Counter

import pytest

from dialwatch_core.calls import DAY, HOUR, MINUTE
from dialwatch_core.windows import packing
from dialwatch_core.windows.channels import CELLS, DESTINATION, HISTOGRAM_NAMED, HISTOGRAMS, LEAST_CHANNELS
from dialwatch_core.windows.preview import Preview
from dialwatch_core.windows.shape import Shape
from dialwatch_core.windows.windows import Windows, subscriber_key
from tests.reference import Call, amounts, columns, latest_counts, minute_counts, named_counts

T0 = 1_774_656_000_000  # a day before Britain's clocks go forward
ZONE = "Europe/London"


def named(cells, span):
    histograms = [h for h in HISTOGRAMS if h.span == ("window", "day")[span]]
    return +Counter({(h.channel, i): n for h in histograms for i, n in enumerate(cells[h.cells].tolist())})


def random_calls(rng, n, stretch, subscribers):
    grain = rng.choice([1, 1000, 30_000, MINUTE])
    peers = ["", *(f"+{rng.choice([44, 99])}{i:09}" for i in range(rng.choice([2, 20, 500])))]
    calls = {}
    for i in range(n):
        duration = rng.choice([0, 1, 5_000, MINUTE, 4 * MINUTE, 50 * MINUTE, rng.choice([HOUR, DAY])])
        start = T0 + rng.randrange(stretch) // grain * grain
        duration = rng.randint(0, duration) // grain * grain
        call = Call(f"+4477009000{rng.randrange(subscribers):02}", start, duration, rng.choice(peers))
        calls[call] = call._replace(direction=rng.randrange(3), id=str(i))
    return list(calls.values())


def check(windows, seen):
    window = windows.shape.window_minutes
    for subscriber in {c.subscriber for c in seen}:
        own = [c for c in seen if c.subscriber == subscriber]
        at = max(windows.watermark_ms, *(c.start + c.duration for c in own))
        slot = windows.slot(subscriber)
        cells = windows.cells_at(subscriber, at) if slot is None else windows.cells([slot])[0]
        for span, minutes in enumerate([window, min(window, 1440)]):
            assert named(cells, span) == named_counts(own, at, window, minutes, ZONE)


@pytest.mark.parametrize("seed", range(60))
def test_counts_equal_brute_force_in_any_order_and_batching(seed):
    rng = random.Random(seed)
    window = rng.choice([60, 200, 1440, 1441, 4000])
    stretch = window * MINUTE * rng.choice([1, 2, 6]) // rng.choice([1, 1, 20])
    calls = random_calls(rng, rng.choice([10, 100, 700]), stretch, rng.choice([1, 2, 7]))
    calls += rng.choices(calls, k=len(calls) // 4)
    lateness = rng.choice([0, stretch // 30, 10 * stretch])
    calls.sort(key=lambda c: c.start + c.duration + rng.randint(0, lateness))
    shape = Shape(window, timezone=ZONE)
    horizon = rng.choice([0, window])
    windows = Windows(shape, horizon)
    whole = Windows(shape, horizon)
    done = 0
    while done < len(calls):
        step = rng.randint(1, len(calls) // 4)
        windows.add(columns(calls[done : done + step]))
        done += step
        check(windows, calls[:done])
    whole.add(columns(calls))
    assert whole.watermark_ms == windows.watermark_ms
    for _ in range(3):
        whole.move_clock(whole.watermark_ms + rng.randrange(window * MINUTE))
        check(whole, calls)


@pytest.mark.parametrize("seed", range(8))
def test_counts_as_of_a_past_moment(seed):
    rng = random.Random(seed)
    calls = sorted(random_calls(rng, 300, 6 * DAY, 1), key=lambda c: c.start + c.duration)
    windows = Windows(Shape(2000, timezone=ZONE), 3000)
    windows.add(columns(calls))
    for _ in range(5):
        at = windows.now_ms(0) - rng.randrange(3000 * MINUTE)
        assert named(windows.cells_at(calls[0].subscriber, at), 0) == named_counts(calls, at, 2000, 2000, ZONE)
        cells = windows.cells_at(calls[0].subscriber, at)
        assert [cells[h.start] for h in HISTOGRAMS if h.channel == "amounts"] == amounts(calls, at, 2000)


@pytest.mark.parametrize("seed", range(12))
def test_a_preview_has_the_counts_as_of_its_call_and_changes_nothing(seed, monkeypatch):
    monkeypatch.setattr(packing, "MOST_OPEN", [2, 100][seed % 2])
    rng = random.Random(seed)
    calls = random_calls(rng, 400, rng.choice([HOUR, 6 * DAY]), [1, 7, 7][seed % 3])
    lateness = rng.choice([0, HOUR])
    calls.sort(key=lambda c: c.start + c.duration + rng.randint(0, lateness))
    windows, untouched = (Windows(Shape(2000, timezone=ZONE), 2000) for _ in range(2))
    preview = Preview(windows)
    for i, call in enumerate(calls):
        one, at = columns([call]), call.start + call.duration
        expected = untouched.cells_at(call.subscriber, at, one).tolist()
        assert preview.count(one).tolist() == expected
        windows.add(one)
        untouched.add(one)
        assert preview.count(one).tolist() == expected
        if i % 100 == 99:
            own = [c for c in calls[: i + 1] if c.subscriber == call.subscriber]
            assert named(preview.count(one), 0) == named_counts(own, at, 2000, 2000, ZONE)
    assert pickle.dumps(windows.store) == pickle.dumps(untouched.store)


def test_a_preview_follows_a_trunk_as_it_outgrows_extent_after_extent():
    """From about 2,700 calls an extent is too large to be used again, and making room for its copy never ended."""
    calls = columns([Call("trunk", T0 + 20_000 * i, 15_000, f"+99{i:09}") for i in range(6000)])
    windows = Windows(Shape(), 0)
    preview = Preview(windows)
    for i in range(len(calls)):
        counts = preview.count(calls[i : i + 1])
        windows.add(calls[i : i + 1])
        assert counts.tolist() == windows.cells([0])[0].tolist()
    assert len(preview.copy.store.calls) < 20 * len(calls)


@pytest.mark.parametrize("seed", range(20))
def test_the_latest_channel_equals_brute_force(seed):
    rng = random.Random(seed)
    calls = [c._replace(duration=c.duration % HOUR) for c in random_calls(rng, rng.choice([5, 60, 400]), 2 * DAY, 1)]
    calls = list({c.start + c.duration: c for c in calls}.values())
    windows = Windows(Shape(), 0)
    windows.add(columns(calls))
    assert windows.cells([0])[0, HISTOGRAM_NAMED["latest.lengths"].start :].tolist() == latest_counts(
        calls, windows.now_ms(0)
    )


@pytest.mark.parametrize("seed", range(12))
def test_channels_that_were_off_are_counted_from_the_retained_calls(seed, monkeypatch):
    monkeypatch.setattr(packing, "MOST_OPEN", 2)
    rng = random.Random(seed)
    calls = random_calls(rng, 400, 6 * DAY, 5)
    calls.sort(key=lambda c: c.start + c.duration + rng.randint(0, seed * HOUR))
    windows = Windows(Shape(3000, timezone=ZONE), 3000)
    for done in range(50, 401, 50):
        windows.add(columns(calls[done - 50 : done]))
        is_on = done % 150 == 0
        if windows.channels == LEAST_CHANNELS or not is_on:
            windows.count_every_channel(False)
            cells, at = windows.current(calls[done - 1].subscriber)
            own = [c for c in calls[:done] if c.subscriber == calls[done - 1].subscriber]
            expected = named_counts(own, at, 3000, 3000, ZONE)
            assert named(cells, 0) == {cell: n for cell, n in expected.items() if cell[0] in LEAST_CHANNELS}
        if is_on:
            windows.count_every_channel(True)
            check(windows, calls[:done])


def test_the_reference_agrees_with_a_series_written_out():
    spans = [(30_000, 30_000), (120_000, 60_001), (300_000, 0)]  # minutes 0, 2 and 3
    assert minute_counts(spans, 5 * MINUTE, 5) == [[1, 1], [2, 1]]


def test_calls_that_differ_in_any_field_count_apart():
    call = Call("a", T0, 5000, "1", 1, "x")
    others = [call._replace(**change) for change in ({"peer": "2"}, {"direction": 2}, {"id": "y"}, {"id": ""})]
    windows = Windows(Shape(), 0)
    windows.add(columns([call, *others, call, *others]))
    assert named(windows.cells([0])[0], 0)["duration", 1] == 5


def test_one_subscriber_far_ahead_changes_nobody_else():
    calls = [Call(str(i % 9), T0 + i * MINUTE, 30_000) for i in range(200)]
    windows = Windows(Shape(600), 0)
    windows.add(columns([*calls[:100], *[Call("ahead", T0 + 900 * DAY + i, 1) for i in range(100)], *calls[100:]]))
    assert T0 < windows.watermark_ms < T0 + 200 * MINUTE
    assert windows.cells([windows.slot("0")])[0, 1] == 23


def test_memory_levels_off_when_numbers_are_seen_once():
    windows = Windows(Shape(60), 60)
    sizes = []
    for hour in range(50):
        windows.add(columns([Call(f"{hour}-{i}", T0 + hour * HOUR + i * 180, 1000) for i in range(20_000)]))
        sizes.append(sum(array.nbytes for array in windows.store[:6]))
    assert len(windows) <= 61_000
    assert max(sizes[25:]) <= 1.05 * max(sizes[:10])


@pytest.mark.parametrize(
    ("subscriber", "home", "peer", "expected"),
    [
        ("07700900001", (), "01632960001", 0),
        ("07700900001", (), "+441632960001", 1),
        ("07700900001", ("0044",), "+44 1632 960001", 0),
        ("+447700900001", (), "00441632960001", 0),
        ("+12025550100", (), "+13035550100", 0),
        ("+353200000000", (), "+358200000000", 1),
        ("+447700900001", (), "008821000", 2),
        ("+447700900001", (), "+8821600", 3),
        ("+447700900001", (), "09098790000", 2),
        ("+447700900001", (), "sip:a@example.org", None),
    ],
)
def test_destination_classes(subscriber, home, peer, expected):
    lists = {"premium": ("+882", "0909"), "satellite": ("0088216",)}
    windows = Windows(Shape(home_prefixes=home, prefix_lists=lists), 0)
    windows.add(columns([Call(subscriber, T0, 1000, peer)]))
    assert windows.cells([0])[0, DESTINATION : DESTINATION + 5].tolist() == [i == expected for i in range(5)]


def test_change_compares_the_day_with_the_own_past():
    past = [Call("a", T0 + i * HOUR, 20_000) for i in range(48)]
    day = [Call("a", T0 + 5 * DAY + i * HOUR, 20_000 if i < 3 else 0) for i in range(10)]
    windows = Windows(Shape(), 0)
    windows.add(columns(past + day))
    assert windows.cells([0])[0, CELLS : CELLS + 4].tolist() == [48, 10, 3, 7]


def test_a_copy_is_independent_and_forgetting_is_complete():
    calls = random_calls(random.Random(0), 400, DAY, 5)
    windows = Windows(Shape(timezone=ZONE), 0)
    windows.add(columns(calls[:200]))
    twin = copy.deepcopy(windows)
    twin.add(columns(calls[200:]))
    check(twin, calls)
    check(windows, calls[:200])
    twin.forget(subscriber_key(calls[0].subscriber))
    assert twin.slot(calls[0].subscriber) is None
    assert calls[0].subscriber not in twin.export(0, 10_000)[0].subscribers()
    check(twin, [c for c in calls if c.subscriber != calls[0].subscriber])
