from collections import Counter
from dataclasses import astuple
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from dialwatch_core.breakdown import ALL, ATTEMPT, breakdown_of, share
from dialwatch_core.calls import DAY, MINUTE, Texts, pack_peers
from dialwatch_core.numbers.prefixes import are_within

NAMES = ["Chad", "Cuba", "Fiji", "Laos", "Mali", "Oman", "Peru"]
MARCH_5 = 1_772_668_800_000  # 2026: Havana's clocks skip midnight on the 8th


def random_attempts(rng, count):
    attempts = np.zeros(count, ATTEMPT)
    attempts["start_ms"] = (
        MARCH_5 + rng.choice([0, 1, 2, 3, 4, 9], count) * DAY + rng.integers(96, size=count) * 15 * MINUTE
    )
    attempts["start_ms"] -= rng.integers(2, size=count)
    attempts["duration_ms"] = rng.choice([0, 0, 1, 6000, 6001, 90_000], count)
    attempts["cost"] = rng.random(count) * (attempts["duration_ms"] > 0)
    attempts["caller"] = rng.integers(count, size=count) * (rng.random(count) < 0.9)
    attempts["destination"] = rng.integers(len(NAMES) - 1, size=count)
    attempts["invalid"] = attempts["caller"] % 3 == 1
    return attempts


@pytest.mark.parametrize("zone", ["UTC", "America/Havana", "Asia/Kathmandu", "Pacific/Kiritimati"])
@pytest.mark.parametrize(("count", "most_days", "most_routes"), [(1, 3, 9), (40, 20, 9), (900, 4, 3)])
def test_every_figure_agrees_with_a_plain_count(zone, count, most_days, most_routes):
    zone = ZoneInfo(zone)
    attempts = random_attempts(np.random.default_rng(count), count)
    until_ms = MARCH_5 + (7 if count > 100 else 20) * DAY
    breakdown = breakdown_of(attempts, NAMES, zone, most_days, most_routes, until_ms, leading=4)

    def day_of(at_ms):
        return datetime.fromtimestamp(at_ms // 1000, zone).date().isoformat()

    calls = [dict(zip(ATTEMPT.names, row, strict=True), day=day_of(row[0])) for row in attempts.tolist()]
    days = sorted({call["day"] for call in calls if call["day"] <= day_of(until_ms)})[-most_days:]
    calls = [call for call in calls if call["day"] in days]
    uses = Counter(call["caller"] for call in calls)

    def measures(chosen):
        return pytest.approx(
            (
                len(chosen),
                sum(call["duration_ms"] > 0 for call in chosen),
                sum(call["duration_ms"] for call in chosen),
                sum(0 < call["duration_ms"] <= 6000 for call in chosen),
                sum(call["caller"] != 0 for call in chosen),
                sum(call["caller"] != 0 and uses[call["caller"]] == 1 for call in chosen),
                sum(call["invalid"] for call in chosen),
                sum(call["cost"] for call in chosen),
            ),
            rel=1e-12,
        )

    called = {NAMES[call["destination"]] for call in calls}
    shown = [route.name for route in breakdown.routes]
    others = called - set(shown)
    assert breakdown.days == days
    assert (shown[0], len(shown)) == (ALL, 1 + min(len(called), most_routes + 1))
    assert (shown[1] == "Mali") == ("Mali" in called)
    assert breakdown.first_ms == min(call["start_ms"] for call in calls)
    for route in breakdown.routes:
        names = {ALL: called, f"{len(others)} others": others}.get(route.name, {route.name})
        own = [call for call in calls if NAMES[call["destination"]] in names]
        assert astuple(route.total) == measures(own)
        assert list(map(astuple, route.days)) == [measures([c for c in own if c["day"] == day]) for day in days]


def test_a_few_costly_calls_rank_beside_a_flood_and_no_calls_are_no_breakdown():
    attempts = np.zeros(100, ATTEMPT)
    attempts["destination"] = [0] * 60 + [1] * 39 + [2]
    attempts["cost"][-1] = 5
    routes = breakdown_of(attempts, NAMES, ZoneInfo("UTC"), 7, 9).routes
    assert [route.name for route in routes] == [ALL, "Fiji", "Chad", "Cuba"]
    assert breakdown_of(attempts[:0], [], ZoneInfo("UTC"), 7, 9) is None


def test_a_share_is_never_rounded_to_none_or_all_nor_a_bound_upwards():
    assert [share(part, 1000) for part in (0, 1, 666, 999, 1000)] == ["0%", "<1%", "67%", ">99%", "100%"]
    assert [share(part, 1000, at_least=True) for part in (1, 666, 999)] == ["0%", "66%", "99%"]
    assert share(0, 0) == ""


def test_the_peers_within_a_prefix():
    peers = ["+84912345678", "+84", "+8", "+849", "+8591234", "84912345678", "", "sip:a@b", "+18491234567"]
    for prefix in ("+84", "+849", "+84912345678"):
        assert are_within(pack_peers(*Texts.of(peers)), prefix).tolist() == [p.startswith(prefix) for p in peers]
