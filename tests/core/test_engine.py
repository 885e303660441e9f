from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from dialwatch.offline import training
from dialwatch_core.calls import DAY, HOUR, MINUTE, Calls, Texts
from dialwatch_core.incidents import tracker as incidents
from dialwatch_core.incidents.criteria import Ceilings, Criteria
from dialwatch_core.incidents.incident import Budget
from dialwatch_core.learning.labels import Label
from dialwatch_core.learning.training import Training
from dialwatch_core.model.model import Model
from dialwatch_core.windows.channels import HISTOGRAM_NAMED
from dialwatch_core.windows.shape import Shape
from tests.driving import Driven
from tests.reference import Call, columns, minute_counts

T0 = 1_767_571_200_000


def engine_of(model, partition=0, partitions=1, **criteria):
    """Only scores open incidents here. Money has tests of its own."""
    no_money = {"risk_threshold": 0, "ceilings": Ceilings(line_hour=0, line_day=0, line_parallel=0)}
    return Driven(model, Criteria.of(**no_money, **criteria), lambda sample: None, None, partition, partitions)


def opened(engine, audit=False):
    return [alert for alert in engine.alerts if alert["state"] == "open" and alert["audit"] == audit]


def background(first, stop, step=HOUR):
    return columns([Call(f"b{i}", at, 30_000) for at in range(first, stop, step) for i in range(20)])


@pytest.fixture(scope="module")
def run(trained, traffic):
    engine = engine_of(trained)
    engine.feed(traffic.calls())
    return engine


@pytest.mark.parametrize("budget", [None, 3, 10, 20])
def test_a_frozen_models_output_does_not_depend_on_batches(trained, traffic, budget):
    calls = traffic.calls()
    whole = engine_of(trained, budget=budget)
    split = engine_of(trained, budget=budget)
    cuts = [0, *np.sort(np.random.default_rng(0).integers(0, len(calls), 500)), len(calls)]
    parts = [split.feed(calls[cuts[i] : cuts[i + 1]]) for i in range(len(cuts) - 1)]
    assert np.array_equal(whole.feed(calls), np.concatenate(parts))
    assert whole.alerts == split.alerts != []


def test_an_incident_opens_once_and_explains_itself(run, traffic):
    assert max(Counter((alert["id"], alert["state"]) for alert in run.alerts).values()) == 1
    alerts = opened(run)
    assert len({alert["subscriber"] for alert in alerts} & set(traffic.episodes)) > 0.7 * len(traffic.episodes)
    for alert in alerts:
        assert max(alert["score"], alert.get("novelty", 0)) >= run.criteria.open_threshold
        assert 0 < alert["probability"] < 1
        if alert["cause"] == "codebook":
            assert alert["summary"] == f"Calling like earlier fraud: {alert['reasons'][0]['text']}"
        assert all(call["start"] + 1000 * call["duration"] <= alert["at"] for call in alert["calls"])
        assert any(reason.get("observed", 0) > reason.get("normal", 1) for reason in alert["reasons"])
        assert [role["kl"] for role in alert["roles"]] == sorted((role["kl"] for role in alert["roles"]), reverse=True)
    assert sum(bool(alert["roles"]) for alert in alerts) > len(alerts) / 2


def test_a_trained_model_finds_nobody_novel_in_emptier_windows_than_it_knows(trained, traffic):
    def novel(filled_minutes):
        population = replace(trained.population, rare_distance=0.1, filled_minutes=filled_minutes)
        engine = engine_of(replace(trained, population=population, novelty_times=0), opening=0.5)
        engine.feed(traffic.calls()[traffic.start < T0 + 4 * DAY])
        return sum(alert["cause"] == "novelty" for alert in opened(engine))

    assert novel(trained.population.filled_minutes) == 0 < novel(2 * 1440)


def test_nobody_is_novel_under_roles_from_far_emptier_windows(trained, traffic):
    """As in a backlog, where days of calls pass during one refresh."""

    def novel_days(filled_minutes):
        population = replace(trained.population, rare_distance=0.1, filled_minutes=2 * 1440)
        roles = replace(trained.roles, filled_minutes=filled_minutes)
        engine = engine_of(replace(trained, population=population, roles=roles, novelty_times=0), opening=0.5)
        engine.feed(traffic.calls())
        return {(alert["at"] - T0) // DAY for alert in opened(engine) if alert["cause"] == "novelty"}

    assert novel_days(600) == set() < novel_days(2 * 1440) <= {2, 3, 4}


def test_the_budget_holds_over_partitions_and_counts_what_it_holds_back(trained, traffic):
    engines = [engine_of(trained, partition, 3, budget=4) for partition in range(3)]
    for partition, engine in enumerate(engines):
        engine.feed(traffic.calls()[traffic.subscriber % 3 == partition])
    by_day = Counter(alert["at"] // DAY for engine in engines for alert in opened(engine))
    assert max(by_day.values()) == 4
    assert sum(engine.transitions["held"] for engine in engines) > 10


def test_a_raised_threshold_does_not_outlast_its_burst_or_its_budget(trained):
    for budget, days, expected in ((20, 0.5, 0.93), (20, 2.2, 0.5), (None, 0, 0.6)):
        engine = engine_of(trained, budget=budget)
        engine.snapshot().alerting.budget = Budget(threshold=0.95, sunk_ms=T0, risen_ms=T0)
        engine.feed(background(T0, T0 + int(days * DAY) + 1))
        assert engine.figures().threshold == pytest.approx(expected, abs=0.01)


def test_held_incidents_stay_few_and_the_best_still_open(trained, traffic, monkeypatch):
    def run():
        engine = engine_of(trained, budget=4, opening=0.2)
        engine.feed(traffic.calls())
        engine.move_to(engine.windows.watermark_ms)
        late = [alert["score"] for alert in opened(engine)][-8:]
        return len(engine.held()), np.mean(late)

    held, score = run()
    monkeypatch.setattr(incidents, "MOST_HELD", 10)
    few, their_score = run()
    assert few <= 10 < held / 5
    assert their_score > score - 0.05


def test_audits_are_marked_and_can_be_judged(trained):
    engine = engine_of(replace(trained, codebook=None, roles=None), audits=2, opening=1)
    engine.feed(columns([Call(str(i % 1000), T0 + i * 30_000, 20_000) for i in range(8000)]))
    audits = opened(engine, audit=True)
    assert [alert["reasons"][0]["channel"] for alert in audits] == 4 * ["audit"]
    assert engine.example(Label(audits[0]["subscriber"], False, audits[0]["id"]), 0).moment_ms == audits[0]["at"]


def test_audits_under_a_short_window_pick_lines_with_calls_in_it():
    engine = engine_of(Model.blank(Shape(window_minutes=60)), audits=50, horizon_minutes=2000)
    engine.feed(columns([Call(f"s{i}", T0 + i * 5000, 1000) for i in range(18_000)]))
    assert len(audits := opened(engine, audit=True)) in (3, 4)  # one in 200 of the last hour's 720 lines
    assert all(alert["counts"][0][1] for alert in audits)


def test_a_partition_of_fifty_lines_gets_an_audit_about_every_fourth_day():
    engine = engine_of(Model.blank(Shape(window_minutes=1440)), opening=1)
    engine.feed(columns([Call(str(i % 50), T0 + i * 10 * MINUTE, 20_000) for i in range(40 * 144)]))
    assert 8 <= len(opened(engine, audit=True)) <= 12


def test_silence_closes_the_incident_and_frees_the_subscriber_but_keeps_the_alerts_counts(trained, traffic):
    engine = engine_of(trained)
    engine.feed(traffic.calls())
    alert = opened(engine)[0]
    now = engine.windows.watermark_ms
    engine.feed(background(now, now + 31 * DAY, 6 * HOUR))
    states = Counter(a["state"] for a in engine.alerts if not a["subscriber"].startswith("b"))
    assert states["open"] == states["closed"]
    assert len(engine.windows) == 20
    late = engine.example(Label(alert["subscriber"], True, alert["id"]), now + 31 * DAY)
    assert late.cells[:4].reshape(2, 2).tolist() == alert["counts"]
    assert engine.example(Label(alert["subscriber"], True, at=alert["at"] + 1), now + 31 * DAY) is None


def test_a_late_label_gets_the_counts_of_its_moment(run, traffic):
    for label in traffic.labels[::7]:
        own = traffic.subscriber == traffic.names.index(label.subscriber)
        spans = zip(traffic.start[own].tolist(), traffic.duration[own].tolist(), strict=True)
        assert run.example(label, 0).cells[:4].reshape(2, 2).tolist() == minute_counts(spans, label.at, 14 * 1440)


def test_a_million_numbers_seen_once_level_off():
    engine = engine_of(Model.blank(Shape(60)))
    sizes = []
    for first in range(0, 1_000_000, 50_000):
        lines = np.arange(first, first + 50_000)
        engine.feed(Calls.of(Texts.of(list(map(str, lines.tolist()))), T0 + lines * MINUTE // 200, 1000))
        sizes.append(sum(array.nbytes for array in engine.windows.store))
    assert len(engine.windows) < 40_000
    assert max(sizes) <= 1.05 * max(sizes[:5])


def test_an_allowed_subscriber_is_silent_until_the_entry_expires(run, trained, traffic):
    first = max(opened(run), key=lambda a: traffic.episodes.get(a["subscriber"], (0, 0))[1] - a["at"])
    engine = engine_of(trained)
    engine.allow(first["subscriber"], first["at"] + 2 * HOUR)
    engine.feed(traffic.calls())
    times = [alert["at"] for alert in opened(engine) if alert["subscriber"] == first["subscriber"]]
    assert min(times) >= first["at"] + 2 * HOUR


def test_with_minutes_alone_and_money_off_less_is_counted_and_no_score_changes(traffic):
    shape = Shape(channels=("minute",))
    gathered = training.gather(shape, [traffic.calls()], traffic.labels, int(traffic.calls().ends.max()))
    model = replace(training.fit(gathered, Training())[0], threshold=0.0)
    off = dict.fromkeys(
        ("line_hour", "line_day", "line_parallel", "account_hour", "account_day", "account_parallel"), 0
    )
    samples = []
    bare = Driven(model, Criteria(risk_threshold=0, ceilings=Ceilings(**off)), samples.append)
    full = Driven(
        replace(model, patterns=()), Criteria(risk_threshold=0, ceilings=Ceilings(**off | {"line_day": 1e15}))
    )
    bare_rows, full_rows = bare.feed(traffic.calls()), full.feed(traffic.calls())
    assert np.array_equal(bare_rows[["score", "counts", "at_ms"]], full_rows[["score", "counts", "at_ms"]])
    assert bare.alerts == full.alerts
    assert opened(bare)
    assert full_rows["high_cost"].any()
    assert not bare_rows["high_cost"].any()

    alert = opened(bare)[-1]
    label = Label(alert["subscriber"], False, alert=alert["id"])
    example, whole = (engine.example(label, alert["at"]) for engine in (bare, full))
    assert example.channels == samples[-1].channels == ("minute", "duration")
    day = HISTOGRAM_NAMED["day.direction"].cells
    assert not example.cells[day].any()
    assert example.recounted(Shape()).cells[day].tolist() == whole.cells[day].tolist() != example.cells[day].tolist()
    assert not example.runs


@pytest.mark.parametrize("limit", ["block_over", "block_account_over"])
def test_a_limit_for_blocking_keeps_money_on(limit):
    off = Criteria(risk_threshold=0, ceilings=Ceilings(0, 0, 0, 0, 0, 0))
    model = Model.blank(Shape(channels=("minute",)))
    assert Driven(model, off).windows.channels == ("minute", "duration")
    assert Driven(model, replace(off, **{limit: 50.0})).windows.channels == Shape().channels
