"""The watch alone, on sightings that are made by hand. With no deck, money is in relative units."""

import random

import numpy as np
import pytest
from msgspec import msgpack
from scipy.stats import poisson

from dialwatch.storage.envelope import pack, unpack
from dialwatch.storage.ranges import pack_without_arrays
from dialwatch_core.calls import DAY, HOUR, MINUTE, SECOND
from dialwatch_core.incidents.allow_list import AllowList
from dialwatch_core.numbers.prefixes import destination_of, range_of
from dialwatch_core.numbers.tariff import Tariff
from dialwatch_core.ranges import counters
from dialwatch_core.ranges import watch as watching
from dialwatch_core.ranges.accounts import AccountCeilings
from dialwatch_core.ranges.ceilings import ProfiledCeilings
from dialwatch_core.ranges.messages import IDLE, Message, Notice, Outgoing, partition_of
from dialwatch_core.ranges.ranges import poisson_tail
from dialwatch_core.ranges.sightings import Sighting, Sightings, address
from dialwatch_core.ranges.subjects import Counted
from dialwatch_core.ranges.watch import RECORDS, Clock, Watch
from dialwatch_core.windows.windows import subscriber_key
from tools.stored import HEAD, sample_of

BEGAN = 20_000 * DAY
NOW = BEGAN + 10 * DAY
RANGE = "+25261234"


def key(line):
    return subscriber_key(f"line {line}")


def call(line, number, end_ms, minutes=10.0, rate=0.6, account="", incoming=False, abroad=True, new=True):
    cost = 0.0 if incoming else rate * minutes
    duration_ms = int(minutes * MINUTE)
    return Sighting(
        end_ms,
        end_ms,
        duration_ms,
        f"line {line}",
        key(line),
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
    watch = Watch(Tariff.built_in("GB"), 0, partitions)
    watch.use(watch.tariff, ProfiledCeilings(AccountCeilings(hour, day, parallel, 60, 200, 8)))
    for source in range(partitions):
        watch.take(Message(source, watermark_ms=BEGAN))
    return watch


def messages(calls, partitions=1):
    sightings = Sightings.of(list(calls))
    address(*sightings, AllowList().entries, False)
    outgoing = Outgoing(0, partitions)
    outgoing.add(sightings)
    return outgoing.take()


def watched(calls, watch=None):
    watch = watch or new_watch()
    for _, message in messages(calls):
        watch.take(message)
    return watch


def saved(watch, store):
    """As a compacted topic would have it."""
    for kind, name, record in watch.changes():
        store[kind, name] = record and pack_without_arrays(kind, record)
        assert not record or unpack(kind, pack(kind, record), RECORDS[kind]) == record
    return store


def restored(store, clock):
    watch = new_watch()
    records = {kind: [] for kind in RECORDS}
    for (kind, _), value in store.items():
        records[kind] += [unpack(kind, value, RECORDS[kind])] if value else []
    watch.restore(clock, records)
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
    assert watched(one._replace(line="line 0", key=key(0)) for one in jump).range_alerts == []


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
        ({"parallel": 4}, 3 * MINUTE, 4, "4 high-cost calls were up at once, and its ceiling is 4"),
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
    verdict = {"key": key(0), "at_ms": NOW}
    assert told(watch, "fraud", numbers=[f"{RANGE}0000"], **verdict) == [("open", "verdict", ["line 1"])]
    assert told(watch, "fraud", numbers=[f"{RANGE}0000"], **verdict) == []
    assert told(watch, "normal", key=key(0), at_ms=NOW + 1) == []
    assert watch.suspects == {RANGE: NOW + 31 * DAY}
    assert [state for state, _, _ in told(watch, "normal", **verdict)] == ["closed"]
    assert watch.suspects == {RANGE: 0}


@pytest.mark.parametrize("prefix", [RANGE, "+25261", f"{RANGE}0001"])
def test_a_normal_verdict_on_a_range_closes_it_and_keeps_it_quiet(prefix):
    watch = watched(ring())
    assert told(watch, "range_normal", name="+252") == []  # which is about the destination alone
    assert [state for state, _, _ in told(watch, "range_normal", name=prefix)] == ["closed"]
    assert told(watch, "fraud", key=key(0), at_ms=NOW, numbers=[f"{RANGE}0000"]) == []
    watched([one._replace(line=f"new {one.line}", key=one.key ^ 1) for one in ring(9, NOW + 5 * DAY)], watch)
    assert (watch.range_alerts, watch.suspects) == ([], {RANGE: 0})


def test_an_erased_line_is_nowhere_in_what_is_stored():
    watch = watched(attack() + ring(account="firm"))
    told(watch, "fraud", key=key(0), at_ms=NOW, numbers=["+5351234567"])
    store = saved(watch, {})
    told(watch, "forget", key=key(0))
    stored = b"".join(filter(None, saved(watch, store).values()))
    assert key(0).to_bytes(8, "little") not in stored and key(0).to_bytes(8, "big") not in stored
    assert (b"line 0" in stored, b"line 1" in stored) == (False, True)
    assert account_alerts(watch)[-1]["summary"] == "Closed, because the subscriber was erased"
    assert watch.suspects["+5351234"] == 0


@pytest.mark.parametrize("seed", range(10))
def test_partitions_at_any_paces_find_each_fraud_once(seed):
    """Partition 0 is read to its end, three weeks on, before the others begin."""
    rng = random.Random(seed)
    calls = in_order([*ring(4), *ring(4, NOW + 20 * DAY), *attack(at_ms=NOW + 5 * DAY)])
    source_of = {line: rng.randrange(3) for line in sorted({one.line for one in calls})}
    queues = [[one for one in calls if source_of[one.line] == source] for source in range(3)]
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
    monkeypatch.setattr(counters, "MOST_ROWS", dict.fromkeys(counters.MOST_ROWS, 1024) | {"names": 1 << 15})
    monkeypatch.setattr(watching, "MOST_MARKED", 3)
    watch = watched(ring())
    store, sizes = {}, []
    for first in range(0, 9000, 100):
        flood = range(first, first + 100)
        watched((call(i, f"+92{3 * 10**9 + i * 10**4}", NOW + i, 0, account=f"{i}") for i in flood), watch)
        sizes.append(sum(map(len, filter(None, saved(watch, store).values()))))
    assert max(sizes[45:]) <= 1.05 * max(sizes[:45]) < 700_000
    assert watch.held["range"] + watch.retail.evicted["range"] == 9001
    assert [alert["state"] for alert in watch.range_alerts] == ["open"]
    again = restored(store, watch.clock)
    assert [one["lines"] for one in watched(ring(at_ms=NOW + 9 * DAY), again).range_alerts] == [
        ["line 0", "line 1", "line 2"]
    ]
    for i in range(3):
        closed = told(watch, "range_fraud", name=f"+535123{i}")
    assert ([state for state, _, _ in closed], watch.suspects[RANGE]) == (["closed"], 0)
    watch.take(Message(0, watermark_ms=NOW + 40 * DAY))
    assert watch.held.total() == 0
    assert b"line" not in b"".join(filter(None, saved(watch, store).values()))


@pytest.mark.parametrize("every", [1, 7])
def test_a_watch_goes_on_alike_from_what_it_stored_however_the_calls_are_batched(every):
    calls = in_order(attack() + ring(9) + rings(20))
    end = Message(0, watermark_ms=NOW + 3 * DAY)
    whole = watched(calls)
    whole.take(end)
    watch, store, alerts = new_watch(), {}, []
    for first in range(0, len(calls), every):
        watched(calls[first : first + every], watch)
        alerts += watch.range_alerts + account_alerts(watch)
        watch = restored(saved(watch, store), watch.clock)
    watch.take(end)
    alerts += watch.range_alerts + account_alerts(watch)
    expected = whole.range_alerts + account_alerts(whole)
    assert sorted(alerts, key=repr) == sorted(expected, key=repr)
    assert whole.range_alerts and whole.account_alerts


def test_what_format_2_stored_is_counted_and_its_incidents_go_on():
    store = {}
    for _, partition, _, name, value, *_ in (one for one in sample_of(2)["records"] if one[0].endswith(".state")):
        kind, _, subject = name.decode().partition("/")
        if kind in RECORDS:
            store[kind, subject, partition] = value
    old = {
        (kind, name): msgpack.decode(value[HEAD + len(kind) + 3 :]) for (kind, name, _), value in store.items() if value
    }
    store = {(kind, name): value for (kind, name, _), value in store.items() if value}
    watch = restored(store, Clock())
    watch = restored(saved(watch, store), Clock())
    assert {kind for kind, _ in old} == {"range", "destination", "account"}
    for (kind, name), content in old.items():
        evidence = Counted(watch.retail, RECORDS[kind](name), 0)
        ends_ms = [call[0] for call in content["calls"]]
        calls = evidence.calls(min(ends_ms, default=1) - 1, max(ends_ms, default=1))
        assert sorted(map(watch.retail.line_of, calls)) == sorted(call[3] for call in content["calls"])
        for day, spend in content.get("spend", {}).items():
            assert counters.total(evidence.days, evidence.id, day, day, counters.COST) == spend
    still_open = {one["id"] for content in old.values() for one in content["incidents"] if one["is_open"]}
    watch.take(Message(0, watermark_ms=40_000 * DAY))
    assert {alert["id"] for alert in watch.range_alerts + account_alerts(watch)} == still_open != set()


def test_a_range_goes_after_its_28_days_though_a_newer_one_was_used_before_it():
    watch = watched([call(1, "+252612345678", NOW + 20 * DAY), call(2, "+252712345678", NOW)])
    watch.take(Message(0, watermark_ms=NOW + 27 * DAY))
    assert watch.held["range"] == 2
    watch.take(Message(0, watermark_ms=NOW + 28 * DAY))
    assert watch.held["range"] == 1


def test_a_crowd_is_counted_exactly_and_looked_at_seldom(monkeypatch):
    looks = []
    sign = watching.sign_on_range
    monkeypatch.setattr(watching, "sign_on_range", lambda *given: looks.append(1) or sign(*given))
    watch = watched(call(i, f"{RANGE}{i:04}", NOW + i * SECOND) for i in range(3000))
    watch.take(Message(0, watermark_ms=NOW + 3 * DAY))
    assert (watch.range_alerts[1]["line_count"], watch.range_alerts[1]["at_risk"]) == (3000, 18_000)
    assert len(looks) < 100


def test_each_sighting_goes_to_the_partitions_that_hold_its_destination_and_its_account():
    numbers = ["+252612345678", "+6857212345", "+18763123456", "+77011234567", "+5351234567"]
    for i, number in enumerate(numbers):
        account = f"firm é{i}"
        targets = {target for target, _ in messages([call(i, number, NOW, account=account)], 97)}
        assert targets == {partition_of(destination_of(number), 97), partition_of(account, 97)}


def test_a_message_whose_names_are_cut_is_refused():
    ((_, message),) = messages(ring())
    with pytest.raises(ValueError, match="out of range"):
        Message(0, message.sightings, message.names[:-1])


@pytest.mark.parametrize("seed", range(5))
def test_a_busy_day_is_the_quantile_that_sorting_gives(seed):
    past = np.random.default_rng(seed).integers(0, 6, (28, 8)).astype(float)
    for days in range(1, 29):
        assert counters.busy_day(past, days, 1, 4) == sorted(past[:days, 1], reverse=True)[days // 4]


@pytest.mark.parametrize(("rate", "numbers", "is_a_ring"), [(0.1, 1, False), (0.1, 4, True), (0.6, 1, True)])
def test_a_crowd_on_one_modestly_priced_home_number_is_no_ring(rate, numbers, is_a_ring):
    calls = [call(i, f"+44871234000{i % numbers}", NOW + i * HOUR, rate=rate, abroad=False) for i in range(10)]
    assert bool(watched(calls).range_alerts) == is_a_ring


@pytest.mark.parametrize(("step", "is_an_attack"), [(1, True), (100_000, False)])
def test_colleagues_who_call_costly_home_numbers_must_share_a_range(step, is_an_attack):
    calls = [call(i, f"+44{9_098_000_000 + i * step}", NOW + i * HOUR, account="firm", abroad=False) for i in range(4)]
    assert bool(account_alerts(watched(calls))) == is_an_attack


@pytest.mark.parametrize("name", ["+252", RANGE])
def test_a_vast_attack_is_not_gone_through_again_at_each_hours_first_calls(name, monkeypatch):
    """Fifty signs, each over the whole day's calls, fell in one message, and held a worker up for a second."""
    numbers = (f"{RANGE}{i % 999:04}" if name == RANGE else f"+2526{i:04}0000" for i in range(4000))
    calls = [call(i, number, NOW + i * SECOND) for i, number in enumerate(numbers)]
    watch = watched(calls[:3600])
    signs = []
    note_sign = watch._note_sign
    monkeypatch.setattr(watch, "_note_sign", lambda *args: (signs.append(args[-1].at_ms), note_sign(*args)))
    watched(calls[3600:], watch)
    assert 1 <= len(signs) <= 2
    assert [(alert["range"], alert["state"]) for alert in watch.range_alerts] == [(name, "open")]
    assert {word.line for _, word in watch.involvements} == {one.line for one in calls}
