"""Calls in progress in the engine, against a model that knows each call's true times."""

import json
import random

import numpy as np
import pytest

from dialwatch.offline.live import with_answers
from dialwatch.offline.replay import Replay
from dialwatch.records.dialect import Dialect
from dialwatch.records.messages import CallDecoder
from dialwatch.simulator.toll import simulate_toll_fraud
from dialwatch_core.calls import DAY, END, HOUR, MINUTE, SECOND
from dialwatch_core.incidents.criteria import Ceilings, Criteria
from dialwatch_core.learning.training import Training
from dialwatch_core.model.model import Model
from dialwatch_core.network import LocalNetwork
from dialwatch_core.ranges.accounts import Account
from dialwatch_core.ranges.counters import COST, total
from dialwatch_core.ranges.sightings import Sightings
from dialwatch_core.ranges.subjects import Counted
from dialwatch_core.windows.shape import Shape
from dialwatch_core.windows.windows import subscriber_key
from tests.driving import Driven

NIGHT = 1_767_578_400_000
SHAPE = Shape(region="GB")


def rows(records):
    messages = [json.dumps(record).encode() for record in records]
    decoded = CallDecoder(Dialect(region="GB")).decode(messages, np.zeros(len(messages), np.int64))
    assert decoded.rejects == []
    return decoded.calls


def life(number, answer_ms=NIGHT, minutes=120, line="201", peer="+25261234567{}", **more):
    """A call's start, answer and end."""
    call = {"subscriber": line, "id": f"{line}-{number}", "peer": peer.format(number % 10), "direction": "out", **more}
    return [
        call | {"event": "start", "start": answer_ms - 10 * SECOND},
        call | {"event": "answer", "start": answer_ms},
        call | {"start": answer_ms, "duration": 60 * minutes},
    ]


def engine(**criteria):
    return Driven(Model.blank(SHAPE), Criteria(**criteria))


def minutes_so_far(engine, line="201"):
    return sum(call["duration"] for call in engine.explain(line)["intruder"]["calls"]) / 60


def spend_of(network, subject):
    return total(network.link.watch.retail.book.days, subject.id, NIGHT // DAY - 1, NIGHT // DAY + 1, COST)


def test_a_raid_alerts_and_crosses_the_limit_while_its_calls_are_up():
    live = engine(block_over=20)
    live.feed(rows([event for number in range(5) for event in life(number)[:2]]), heard_ms=NIGHT)
    (alert,) = live.alerts
    assert alert["at"] <= NIGHT
    assert "still in progress" in alert["summary"]
    for now_ms in range(NIGHT, NIGHT + 20 * MINUTE, SECOND):
        live.tick(now_ms)
    first = live.crossings[0]
    a_second = first.at_risk * SECOND / (first.at_ms - NIGHT)
    assert 20 <= first.at_risk <= 20 + 2 * a_second
    assert minutes_so_far(live) == pytest.approx(5 * 20, rel=0.25)


def test_a_line_has_no_past_when_a_partitions_first_records_are_answers():
    live = engine()
    live.feed(rows([life(number)[1] for number in range(5)]), heard_ms=NIGHT)
    live.tick(NIGHT + 10 * MINUTE)
    assert live.explain("201")["summary"].endswith("this line has no calls on record from over a day before")


def test_ringing_costs_nothing_and_home_calls_are_not_followed():
    live = engine()
    live.feed(rows([life(0)[0], *life(1, peer="02079460123")[:2], *life(2, direction="in")[:2]]), heard_ms=NIGHT)
    live.tick(NIGHT + 4 * MINUTE)
    assert live.figures().calls_in_progress == 1
    assert live.explain("201")["at_risk"] == 0


def test_an_attempt_with_no_end_is_dropped_once_it_cannot_be_ringing():
    live = engine()
    live.feed(rows(life(0)[:1]), heard_ms=NIGHT)
    live.tick(NIGHT + 7 * MINUTE)
    assert live.figures().calls_in_progress == 0


@pytest.mark.parametrize("answers_at", [[0], [0, 0], [0, 0, 0], [0, 4, 8], [0, 20, 40, 60, 80]])
def test_lost_ends_alone_block_nothing_but_a_known_end_does(answers_at):
    live = engine(block_over=20)
    for minute in range(230):
        lives = [life(number, NIGHT + at * MINUTE) for number, at in enumerate(answers_at) if at == minute]
        if minute == 200:
            lives.append(life(9, NIGHT + minute * MINUTE, minutes=0.2)[1:])
        if lives:
            live.feed(rows([event for one in lives for event in one[:2]]), heard_ms=NIGHT + minute * MINUTE)
        live.tick(NIGHT + minute * MINUTE)
    assert live.explain("201")["at_risk"] > 20
    assert live.alerts
    assert live.crossings == []
    live.feed(rows(life(0, minutes=230)[2:]), heard_ms=NIGHT + 230 * MINUTE)
    assert len(live.crossings) == 1


@pytest.mark.parametrize(("calls", "blocks"), [(4, False), (8, True)])
def test_a_few_ends_that_are_lost_together_do_not_run_up_a_block_for_hours(calls, blocks):
    live = engine(block_over=100)  # a quarter of an hour of four calls costs 36
    live.feed(rows([event for number in range(calls) for event in life(number)[:2]]), heard_ms=NIGHT)
    for minute in range(230):
        live.tick(NIGHT + minute * MINUTE)
    assert live.explain("201")["at_risk"] > 100
    assert bool(live.crossings) == blocks


def test_an_attempt_that_is_tried_again_under_its_id_is_followed():
    live = engine()
    start, answer, _ = life(0)
    live.feed(rows([start, start | {"event": "end", "duration": 0}, start, answer]), heard_ms=NIGHT)
    live.tick(NIGHT + MINUTE)
    assert minutes_so_far(live) == pytest.approx(1, abs=0.01)


def test_a_call_with_no_end_is_dropped_and_leaves_no_money_anywhere():
    live = engine(in_progress_minutes=60)
    network = LocalNetwork(live, lambda alert: None)
    live.feed(rows(life(0, account="firm")[:2]))
    live.move_to(NIGHT + 30 * MINUTE)
    network.exchange()
    assert spend_of(network, Account("firm")) > 0
    live.move_to(NIGHT + 2 * HOUR)
    network.exchange()
    assert live.followed == {"dropped": 1}
    assert spend_of(network, Account("firm")) == pytest.approx(0)


def test_another_lines_clock_lengthens_no_call_of_a_live_driver():
    live = engine()
    later = [life(0, NIGHT + 3 * HOUR, 1, f"3{line:02}", "02079460123")[2] for line in range(40)]
    live.feed(rows(life(0)[:2] + later), heard_ms=NIGHT)
    live.tick(NIGHT + MINUTE)
    assert minutes_so_far(live) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("has_id", [True, False])
def test_an_answer_that_later_records_overtook_counts_from_them(has_id):
    live = engine(block_over=3)
    later = [life(number, NIGHT + (30 + number) * MINUTE, minutes=0.1)[2] for number in range(3)]
    _, answer, end = life(3, minutes=0.1)
    live.feed(rows([*later, answer]), heard_ms=NIGHT + HOUR)
    assert live.crossings == []
    live.tick(NIGHT + HOUR + MINUTE)
    assert minutes_so_far(live) == pytest.approx(1.3, abs=0.01)
    live.feed(rows([end | {"id": end["id"] * has_id}]), heard_ms=NIGHT + HOUR + MINUTE)
    assert live.followed == {"ended": 1}


@pytest.mark.parametrize("seed", range(20))
def test_lost_repeated_and_shuffled_events_leave_the_counts_and_the_money_of_the_ends_alone(seed):
    rng = random.Random(seed)
    lives = [life(n, NIGHT + rng.randrange(HOUR), rng.randrange(1, 60), account="firm") for n in range(12)]
    ends = [end for _, _, end in lives]
    if seed % 2:
        ends = [{name: value for name, value in end.items() if name != "id"} for end in ends]
    events = [event for each in lives for event in each[:2] for _ in range(rng.choice([0, 1, 1, 2]))]
    records = rng.sample(events + ends, len(events + ends))

    def after(records):
        driven = engine()
        network = LocalNetwork(driven, lambda alert: None)
        for record in records:
            driven.feed(rows([record]), heard_ms=NIGHT + 2 * HOUR)
        network.exchange()
        calls = Counted(network.link.watch.retail, Account("firm"), 0).calls(NIGHT - DAY, NIGHT + DAY)
        cells = driven.windows.current("201")[0].tolist()
        return driven.figures().calls_in_progress, cells, len(calls), round(spend_of(network, Account("firm")), 2)

    assert after(records) == after(ends)


def test_an_erasure_takes_the_calls_in_progress():
    live = engine()
    live.feed(rows(life(0)[:2]), heard_ms=NIGHT)
    live.forget(subscriber_key("201"))
    live.tick(NIGHT + HOUR)
    assert live.explain("201") is None
    assert live.drain().busy_lines == {subscriber_key("201"): None}


@pytest.fixture(scope="module")
def week():
    return simulate_toll_fraud(80, 7, seed=100).calls()


def replayed(batches, until):
    replay = Replay(Model.blank(SHAPE), Criteria(refresh_minutes=0), Training())
    alerts = []
    replay.on_alert = alerts.append
    replay.run(with_answers(batches, DAY), until)
    return replay, alerts


@pytest.fixture(scope="module")
def whole_week(week):
    return replayed([week], int(week.ends.max()))


def test_a_live_replay_is_the_same_in_any_batches_and_counts_what_a_plain_one_does(week, whole_week):
    until = int(week.ends.max())
    whole, alerts = whole_week
    assert any(alert.get("in_progress") for alert in alerts)
    assert replayed([week[first : first + 777] for first in range(0, len(week), 777)], until)[1] == alerts
    plain = Replay(Model.blank(SHAPE), Criteria(refresh_minutes=0), Training())
    plain.run([week], until)
    assert list(whole.scores(whole.ranking())) == list(plain.scores(plain.ranking()))
    assert not whole.engine.snapshot().busy_lines


def test_a_live_replay_sees_no_duration_before_the_end(week, whole_week):
    cut = next(alert["at"] for alert in whole_week[1] if alert.get("in_progress"))
    longer = week[np.arange(len(week))]
    longer.rows["duration_ms"][(longer.ends > cut) & (longer.rows["duration_ms"] > 0)] += 17 * MINUTE
    longer = longer[np.argsort(longer.ends, kind="stable")]
    assert replayed([longer], cut)[1] == replayed([week], cut)[1]
    told = np.concatenate([calls.rows for calls in with_answers([week], DAY)])
    assert not told["duration_ms"][told["event"] != END].any()


def test_calls_outlast_the_growth_of_the_table_and_only_those_that_were_stored_are_deleted():
    lives = [life(number, line=f"line {number // 2}", peer="+3361234567{}", account="é" * 50) for number in range(1500)]
    live = engine()
    live.feed(rows([one[1] for one in lives[:600]]), heard_ms=NIGHT)
    stored = live.drain().busy_lines
    live.feed(rows([one[2] for one in lives[:400]]), heard_ms=NIGHT)
    live.feed(rows([one[1] for one in lives[600:]] + [one[2] for one in lives[600:1400]]), heard_ms=NIGHT)
    output = live.drain()
    assert output.followed == {"ended": 1200}
    assert {key for key, line in output.busy_lines.items() if not line} == {
        subscriber_key(f"line {line}") for line in range(200)
    }
    left = {line.subscriber: line for line in (stored | output.busy_lines).values() if line}
    assert left == {line.subscriber: line for line in live.snapshot().busy_lines}
    assert left.keys() == {f"line {line}" for line in (*range(200, 300), *range(700, 750))}
    assert {tuple(call.account for call in line.calls) for line in left.values()} == {("é" * 50,) * 2}


def test_a_tick_that_pauses_leaves_the_other_lines_to_the_next():
    events = rows([life(0, line=f"2{line:02}")[1] for line in range(10)])
    steady, pausing = (engine(block_over=5) for _ in range(2))
    for live in (steady, pausing):
        live.feed(events, heard_ms=NIGHT)
    steady.tick(NIGHT + HOUR)
    before = len(pausing.alerts)
    pausing.tick(NIGHT + HOUR, must_pause=lambda: True)
    assert before <= len(pausing.alerts) < len(steady.alerts)
    for _ in range(9):
        pausing.tick(NIGHT + HOUR, must_pause=lambda: True)
    assert pausing.alerts == steady.alerts


def test_a_call_whose_end_was_lost_is_not_counted_among_those_at_once():
    live = engine(in_progress_minutes=60)
    live.feed(rows([life(number)[1] for number in range(3)] + [life(number, minutes=10)[2] for number in range(2)]))
    assert [one.at_once for one in live.totals] == [3]
    live.move_to(NIGHT + 2 * HOUR)
    assert [one.at_once for one in live.totals] == [2]


@pytest.mark.parametrize("others", [0, 200])  # with many calls, a line has an index of its numbers
@pytest.mark.parametrize(("days_before", "is_new"), [(13, False), (15, True)])
def test_a_number_is_new_in_progress_if_it_is_new_at_the_end(others, days_before, is_new):
    past = [life(1, NIGHT - days_before * DAY, 1)[2]]
    past += [life(10 * n, NIGHT - DAY + n * MINUTE, 0.5, peer="0207946012{}")[2] for n in range(others)]
    live = engine()
    live.feed(rows(past))
    sent = []
    live.send_sightings(sent.append)
    live.feed(rows(life(11, minutes=0.5)))
    assert [row for one in sent for row in one.rows[["is_up", "new_number"]].tolist()] == [
        (True, is_new),
        (False, is_new),
    ]


def test_the_watch_hears_of_a_trunks_calls_as_they_go_on_and_a_listed_one_alerts_at_once():
    def crowd(numbers, minutes):
        more = [{"peer": f"+88017{n * 7919 % 10**4:04}123{{}}", "caller_id": f"+44740000{n:04}"} for n in numbers]
        return [life(n, NIGHT + n * SECOND, minutes, **its) for n, its in zip(numbers, more, strict=True)]

    live = engine(ceilings=Ceilings(prefixes=("+882",)))
    live.feed(rows([one[2] for one in crowd(range(40), 0.1)]))
    assert live.is_a_trunk("201")
    sent = []
    live.send_sightings(sent.append)
    lives = crowd(range(100, 130), 20)
    live.feed(rows([one[which] for which in (1, 2) for one in lives]))
    told = Sightings.joined(sent).rows
    for ident in set(told["ident"].tolist()):
        its = told[told["ident"] == ident]
        lengths_ms = its["end_ms"] - its["start_ms"]
        assert its["is_up"].tolist() == [True] * (len(its) - 1) + [False]
        assert (np.diff(lengths_ms) <= np.maximum(lengths_ms[:-1], 4 * MINUTE)).all()
        assert its["cost_before"].tolist() == [0, *its["cost"][:-1]]
    assert np.count_nonzero(~told["is_up"]) == len(lives)

    before = len(live.alerts)
    live.feed(rows(life(200, NIGHT + HOUR, peer="+8821300000{}")[:1]))
    assert "listed prefix" in str(live.alerts[before:])
