"""The watch alone, on sightings that are made by hand. With no deck, money is in relative units."""

import random

import pytest
from scipy.stats import poisson

from dialwatch.storage.envelope import pack, unpack
from dialwatch.storage.ranges import pack_without_arrays
from dialwatch_core.calls import DAY, HOUR, MINUTE, SECOND
from dialwatch_core.numbers.prefixes import destination_of, range_of
from dialwatch_core.numbers.tariff import Tariff
from dialwatch_core.ranges import memory
from dialwatch_core.ranges.accounts import AccountCeilings
from dialwatch_core.ranges.messages import IDLE, Message, Notice
from dialwatch_core.ranges.ranges import poisson_tail
from dialwatch_core.ranges.sightings import Sighting
from dialwatch_core.ranges.watch import Watch

BEGAN = 20_000 * DAY
NOW = BEGAN + 10 * DAY
RANGE = "+25261234"


def call(line, number, end_ms, minutes=10.0, rate=0.6, account="", incoming=False, abroad=True, new=True):
    cost = 0.0 if incoming else rate * minutes
    duration_ms = int(minutes * MINUTE)
    return Sighting(
        end_ms,
        end_ms,
        duration_ms,
        f"line {line}",
        line + 1,
        0,
        account,
        number,
        incoming,
        abroad,
        rate,
        cost,
        new,
        new,
    )


def new_watch(partitions=1, hour=150, day=600, parallel=20):
    """Of several partitions, it has all the subjects: only their clocks are apart."""
    watch = Watch(Tariff.built_in("GB"), AccountCeilings(hour, day, parallel, 60, 200, 8), 0, partitions)
    for source in range(partitions):
        watch.take(Message(source, watermark_ms=BEGAN))
    return watch


def watched(calls, watch=None):
    watch = watch or new_watch()
    for one in calls:
        watch.take(Message(0, of_ranges=[one], of_accounts=[one] if one.account else []))
    return watch


def told(watch, kind, **fields):
    watch.range_alerts.clear()
    watch.take(Message(0, notice=Notice(kind, NOW + DAY, **fields)))
    return [(alert["state"], alert["cause"], alert["lines"]) for alert in watch.range_alerts]


def in_order(calls):
    return sorted(calls, key=lambda one: one.end_ms)


def ring(lines=5, at_ms=NOW, **fields):
    return [call(line, f"{RANGE}{line:04}", at_ms + line * HOUR, **fields) for line in range(lines)]


def rings(lines, talk_one_in=10**9):
    lengths = [1.0 if (line + 1) % talk_one_in == 0 else 0.0 for line in range(lines)]
    return [call(i, f"{RANGE}00{i % 7:02}", NOW + i * MINUTE, m, incoming=True) for i, m in enumerate(lengths)]


def attack(account="firm", lines=12, at_ms=NOW):
    rng = random.Random(1)
    return in_order(
        call(line, f"+535{rng.randrange(10**7):07}", at_ms + (7 * line + 5 * i) * MINUTE, 4, account=account)
        for line in range(lines)
        for i in range(4)
    )


def scattered(calls, minutes, rng, lead="+25261", digits=7, at_ms=NOW, first_line=0):
    numbers = [f"{lead}{rng.randrange(10**digits):0{digits}}" for _ in range(calls)]
    return in_order(
        call(first_line + i, number, at_ms + rng.randrange(8 * HOUR), minutes()) for i, number in enumerate(numbers)
    )


def account_alerts(watch):
    return [alert for _, alert in watch.account_alerts]


def test_ranges_and_destinations():
    numbers = ["+252612345678", "+6857212345", "+18763123456", "+77011234567", "+5351234567"]
    assert [range_of(number) for number in numbers] == ["+25261234", "+6857212", "+1876312", "+7701123", "+5351234"]
    assert [destination_of(number) for number in numbers] == ["+252", "+685", "+1876", "+77", "+53"]


@pytest.mark.parametrize(("count", "mean"), [(2, 0.01), (3, 0.4), (12, 5), (150, 100), (3, 7)])
def test_the_poisson_bound_is_close_above_the_tail(count, mean):
    assert poisson.sf(count - 1, mean) <= poisson_tail(count, mean) <= 1.1 * poisson.sf(count - 1, mean)


def test_a_ring_opens_at_its_third_line_closes_when_quiet_and_stays_suspect_for_a_week():
    watch = watched(ring())
    (opened,) = watch.range_alerts
    assert (opened["range"], opened["cause"], opened["at"]) == (RANGE, "ring", NOW + 2 * HOUR)
    assert opened["summary"] == "3 lines began to call +25261234 (Somalia) within 3 hours, 30 minutes so far"
    assert (opened["lines"], opened["at_risk"]) == (["line 0", "line 1", "line 2"], 18)
    assert watch.suspects == {RANGE: NOW + 8 * DAY}

    watch.take(Message(0, watermark_ms=NOW + DAY + 4 * HOUR))
    assert len(watch.range_alerts) == 1
    watch.take(Message(0, watermark_ms=NOW + 3 * DAY))
    closed = watch.range_alerts[1]
    assert (closed["id"], closed["state"], closed["at"]) == (opened["id"], "closed", NOW + DAY + 5 * HOUR)
    assert (len(closed["lines"]), closed["at_risk"]) == (5, 30)
    watch.take(Message(0, watermark_ms=NOW + 8 * DAY))
    assert (len(watch.range_alerts), watch.suspects) == (2, {RANGE: 0})


def honest_crowds():
    rng = random.Random(2)
    votes = [call(i, f"+44901234500{i % 8}", NOW + i * 9 * SECOND, 0.4, 1.0, abroad=False) for i in range(400)]
    meeting = [call(i, f"{RANGE}0000", NOW + i * 20 * SECOND, 15, account="firm") for i in range(12)]
    airline = [call(i, f"{RANGE}000{i % 3}", BEGAN + i * 2 * HOUR) for i in range(200)]
    return {
        "a television vote": (votes, 0),
        "a meeting": (meeting, 0),
        "a call centre abroad": (rings(200, talk_one_in=3), 0),
        "a disaster on a small island": (scattered(150, lambda: rng.choice([0, 0, 5]), rng, "+68572", 5), 0),
        "lines that know their numbers": (ring(20, new=False), 0),
        "an airline's desk, which is news on the first day only": (airline, 1),
    }


@pytest.mark.parametrize("name", honest_crowds())
def test_honest_crowds(name):
    calls, alerts = honest_crowds()[name]
    watch = new_watch()
    for one in calls:
        watched([one], watch).take(Message(0, watermark_ms=one.end_ms))
    assert [alert["state"] for alert in watch.range_alerts + account_alerts(watch)] == ["open", "closed"] * alerts


def test_long_calls_to_a_home_premium_range_are_a_ring():
    calls = [call(i, f"+44901234500{i}", NOW + i * HOUR, 12, 1.0, abroad=False) for i in range(6)]
    assert [(alert["range"], len(alert["lines"])) for alert in watched(calls).range_alerts] == [("+44901234", 5)]


def test_wangiri_from_one_range_or_from_all_over_a_country():
    (alert,) = watched(in_order([*rings(60), call(1, f"{RANGE}0001", NOW + 3 * MINUTE, 2, new=False)])).range_alerts
    assert (alert["range"], alert["at"]) == (RANGE, NOW + 7 * MINUTE)
    assert alert["summary"] == (
        "+25261234 (Somalia) rang 8 lines within 8 minutes and hung up; 1 line called back, 2 minutes so far"
    )
    spread = [one._replace(incoming=True) for one in scattered(60, lambda: 0, random.Random(3))]
    watch = watched(spread)
    assert [(alert["range"], alert["cause"]) for alert in watch.range_alerts] == [("+252", "wangiri")]
    assert watch.suspects == {}


def test_a_jump_in_spend_is_judged_against_the_destinations_past():
    rng = random.Random(4)
    jump = scattered(40, lambda: 20, rng)
    (alert,) = watched(jump).range_alerts
    assert (alert["range"], alert["cause"], len(alert["lines"])) == ("+252", "destination", 6)
    assert alert["summary"].endswith(", 120 minutes so far")
    past = [scattered(15, lambda: 20, rng, at_ms=BEGAN + day * DAY, first_line=100 * day + 100) for day in range(10)]
    assert watched([one for day in past for one in day] + jump).range_alerts == []
    assert watched(one._replace(line="one line") for one in jump).range_alerts == []


def test_twelve_extensions_are_one_attack_unless_the_account_always_calls_so():
    (alert,) = account_alerts(watched(attack()))
    assert (alert["cause"], alert["account"], alert["subscriber"]) == ("account", "firm", "line 0")
    assert alert["summary"] == (
        "2 lines of account firm made 5 calls to Cuba within 17 minutes, 20 minutes so far; "
        "this account has no earlier call there on record"
    )
    every_day = [one for day in range(11) for one in attack(at_ms=BEGAN + day * DAY)]
    watch = new_watch()
    for one in every_day:
        watched([one], watch).take(Message(0, watermark_ms=one.end_ms))
    assert [(alert["state"], alert["at"] < BEGAN + 3 * DAY) for alert in account_alerts(watch)] == [
        ("open", True),
        ("closed", True),
    ]


@pytest.mark.parametrize(
    ("ceilings", "pause_ms", "calls", "reason"),
    [
        ({"hour": 30}, 11 * MINUTE, 5, "it spent 30.00 relative units in an hour, and its ceiling is 30.00"),
        ({"hour": 30, "day": 60}, 2 * HOUR, 10, "it spent 60.00 relative units in 24 hours, and its ceiling is 60.00"),
        ({"parallel": 4}, 3 * MINUTE, 4, "4 dear calls were up at once, and its ceiling is 4"),
    ],
)
def test_a_ceiling_is_reached_by_exactly_the_call_that_reaches_it(ceilings, pause_ms, calls, reason):
    made = [call(i, "+5351234567", NOW + i * pause_ms, account="firm", new=False) for i in range(calls)]
    assert account_alerts(watched(made[:-1], new_watch(**ceilings))) == []
    (alert,) = account_alerts(watched(made, new_watch(**ceilings)))
    assert (alert["reasons"][1]["text"], alert["at"]) == (reason, made[-1].end_ms)


def test_one_line_is_left_to_its_own_ceiling_unless_that_is_higher():
    raid = [call(0, "+5351234567", NOW + i * MINUTE, account="firm", new=False) for i in range(40)]
    assert account_alerts(watched(raid)) == []
    assert len(account_alerts(watched(raid, new_watch(hour=50)))) == 1


def test_an_account_that_is_always_over_its_ceiling_still_shows_a_raid():
    steady = [call(i % 4, "+5351234567", NOW + i * HOUR, account="firm", new=False) for i in range(72)]
    raid = [call(i % 4, "+5351234567", NOW + 3 * DAY + i * HOUR, 90, account="firm", new=False) for i in range(12)]
    first, closed, second = account_alerts(watched(steady + raid, new_watch(day=100)))
    assert (closed["id"], second["follows"], second["at"] > NOW + 3 * DAY) == (first["id"], first["id"], True)


def test_a_verdict_names_the_other_lines_and_a_correction_takes_it_back():
    watch = watched(ring(2))
    verdict = {"key": 1, "at_ms": NOW}
    assert told(watch, "fraud", numbers=[f"{RANGE}0000"], **verdict) == [("open", "verdict", ["line 1"])]
    assert told(watch, "fraud", numbers=[f"{RANGE}0000"], **verdict) == []
    assert told(watch, "normal", key=1, at_ms=NOW + 1) == []
    assert watch.suspects == {RANGE: NOW + 31 * DAY}
    assert [state for state, _, _ in told(watch, "normal", **verdict)] == ["closed"]
    assert watch.suspects == {RANGE: 0}


@pytest.mark.parametrize("prefix", [RANGE, "+25261", f"{RANGE}0001"])
def test_a_normal_verdict_on_a_range_closes_it_and_keeps_it_quiet(prefix):
    watch = watched(ring())
    assert told(watch, "range_normal", name="+252") == []  # which is about the destination alone
    assert [state for state, _, _ in told(watch, "range_normal", name=prefix)] == ["closed"]
    assert told(watch, "fraud", key=1, at_ms=NOW, numbers=[f"{RANGE}0000"]) == []
    watched([one._replace(line=f"new {one.line}") for one in ring(9, NOW + 5 * DAY)], watch)
    assert (watch.range_alerts, watch.suspects) == ([], {RANGE: 0})


def test_an_erased_line_is_nowhere_in_what_is_stored():
    watch = watched(attack() + ring(account="firm"))
    told(watch, "fraud", key=1, at_ms=NOW, numbers=["+5351234567"])
    told(watch, "forget", key=1)
    stored = b"".join(pack("subject", subject) for held in watch.memories.values() for subject in held)
    assert (b"line 0" in stored, b"line 1" in stored) == (False, True)
    assert account_alerts(watch)[-1]["summary"] == "Closed, because the subscriber was erased"
    assert watch.suspects["+5351234"] == 0


@pytest.mark.parametrize("seed", range(10))
def test_partitions_at_any_paces_find_each_fraud_once(seed):
    """Partition 0 is read to its end, three weeks on, before the others begin."""
    rng = random.Random(seed)
    calls = in_order([*ring(4), *ring(4, NOW + 20 * DAY), *attack(at_ms=NOW + 5 * DAY)])
    partition_of = {line: rng.randrange(3) for line in sorted({one.line for one in calls})}
    queues = [[one for one in calls if partition_of[one.line] == source] for source in range(3)]
    watch = new_watch(partitions=3)
    while any(queues):
        source = 0 if queues[0] else rng.choice([source for source in (1, 2) if queues[source]])
        one = queues[source].pop(0)
        watched([one], watch).take(Message(source, watermark_ms=one.end_ms))
    for source, watermark_ms in enumerate([NOW + 23 * DAY, IDLE, IDLE]):
        watch.take(Message(source, watermark_ms=watermark_ms))
    found = [
        (alert["state"], alert["at"] // DAY - NOW // DAY) for alert in watch.range_alerts if alert["range"] == RANGE
    ]
    assert sorted(found) == [("closed", 1), ("closed", 21), ("open", 0), ("open", 20)]
    assert [alert["state"] for alert in account_alerts(watch)] == ["open", "closed"]


@pytest.mark.parametrize("others_wait", [False, True])
def test_one_partition_that_leaps_a_year_expires_nothing_until_the_others_follow(others_wait):
    watch = watched(ring(), new_watch(partitions=3))
    for source in (1, 2) * others_wait:
        watch.take(Message(source, watermark_ms=IDLE))
    watch.take(Message(0, watermark_ms=NOW + 365 * DAY))
    assert [alert["state"] for alert in watch.range_alerts] == ["open"]
    assert watch.suspects[RANGE] > NOW
    for source in (1, 2, 0):
        watch.take(Message(source, watermark_ms=NOW + 365 * DAY))
    assert [alert["state"] for alert in watch.range_alerts] == ["open", "closed"]


def test_incidents_close_again_after_the_only_partition_has_gone_back():
    watch = new_watch()
    for watermark_ms in (NOW + 365 * DAY, NOW):
        watch.take(Message(0, watermark_ms=watermark_ms))
    watched(ring(), watch).take(Message(0, watermark_ms=NOW + 3 * DAY))
    assert [alert["state"] for alert in watch.range_alerts] == ["open", "closed"]


def test_a_ring_that_is_reported_late_says_so():
    (on_time,) = watched(ring()).range_alerts
    (late,) = watched(one._replace(known_ms=one.end_ms + 30 * HOUR) for one in ring()).range_alerts
    assert (on_time["late"], late["late"]) == (0, 30 * 3600)
    assert late["summary"] == f"{on_time['summary']} (reported 30 hours late)"


def test_memory_levels_off_under_a_flood_and_keeps_what_is_open(monkeypatch):
    monkeypatch.setattr(memory, "MOST_SUBJECTS", 500)
    monkeypatch.setattr(memory, "MOST_MARKED", 3)
    watch = watched(ring())
    watched((call(i, f"+92{3 * 10**9 + i * 10**4}", NOW + i, 0, account=f"{i}") for i in range(3000)), watch)
    assert (len(watch.ranges), len(watch.accounts), watch.ranges.evicted) == (501, 500, 2500)
    assert [alert["state"] for alert in watch.range_alerts] == ["open"]
    for i in range(3):
        closed = told(watch, "range_fraud", name=f"+535123{i}")
    assert ([state for state, _, _ in closed], watch.suspects[RANGE]) == (["closed"], 0)
    watch.take(Message(0, watermark_ms=NOW + 40 * DAY))
    assert [len(held) for held in watch.memories.values()] == [0, 0, 0]


def test_a_watch_goes_on_alike_from_what_it_stored():
    calls = in_order(attack() + ring(9) + rings(20))
    whole = watched(calls)
    before = watched(calls[:3])
    after = new_watch()
    for kind, held in before.memories.items():
        stored = [pack_without_arrays(kind, subject) for subject in held]
        assert stored == [pack(kind, subject) for subject in held]
        after.memories[kind].restore(unpack(kind, value, held.kind) for value in stored)
    watched(calls[3:], after)
    assert (after.range_alerts, after.account_alerts) == (whole.range_alerts, whole.account_alerts)
    assert after.range_alerts and after.account_alerts


def test_a_range_goes_after_its_28_days_though_a_newer_one_was_used_before_it():
    watch = watched([call(1, "+252612345678", NOW + 20 * DAY), call(2, "+252712345678", NOW)])
    watch.take(Message(0, watermark_ms=NOW + 27 * DAY))
    assert len(watch.ranges) == 2
    watch.take(Message(0, watermark_ms=NOW + 28 * DAY))
    assert [one.name for one in watch.ranges] == [RANGE]
