"""Fraud that costs nothing, and the honest callers that resemble it. The numbers are made up."""

import random
from dataclasses import replace

import pytest

from dialwatch_core.calls import DAY, HOUR, IN, MINUTE, OUT, SECOND, Calls, Texts
from dialwatch_core.learning.labels import Label
from dialwatch_core.learning.learner import Learner
from dialwatch_core.learning.patterns import teach_patterns
from dialwatch_core.learning.training import Training
from dialwatch_core.model.model import Model
from dialwatch_core.patterns.prototypes import Run, match, matcher_of, starting_patterns
from dialwatch_core.patterns.traits import OUTGOING
from tests.core.incidents.test_money import LINE, MONDAY, SHAPE, deck, engine_of, opened, quiet

MORNING = MONDAY + 10 * DAY + 10 * HOUR


def batch(*parts):
    """Among quiet lines. A call is its line, start, length, peer, direction and caller id."""
    honest = [(call.subscriber, call.start, call.duration, call.peer, call.direction, "") for call in quiet(18)]
    calls = sorted([*honest, *(call for part in parts for call in part)], key=lambda call: call[1] + call[2])
    line, start, length, peer, direction, shown = zip(*calls, strict=True)
    return Calls.of(Texts.of(line), start, length, Texts.of(peer), direction, caller_id=Texts.of(shown))


def burst(count, span, lengths, at=MORNING, direction=OUT, ids=0, line=LINE, peer="+4474{:08}", numbers=10**7, seed=0):
    rng = random.Random(seed)
    return [
        (
            line,
            at + i * span // count,
            rng.choice(lengths) * SECOND,
            peer.format(rng.randrange(numbers)),
            direction,
            f"+44203{rng.randrange(ids):07}" if ids else "",
        )
        for i in range(count)
    ]


def detect(calls, model=None, every=None):
    engine = engine_of(deck(), model)
    for first in range(0, len(calls), every or len(calls)):
        engine.feed(calls[first : first + (every or len(calls))])
        engine = engine.restarted()
    return engine


FRAUDS = {
    "robocalling": burst(5000, 50 * MINUTE, [0, 4, 8, 12], ids=20_000),
    "SIM box": burst(900, 3 * DAY, [0, 40, 90, 150, 300], line="+447400000001"),
    "toll-free pumping": burst(150, 6 * HOUR, [600, 1500], MORNING + 13 * HOUR, peer="+44800123{:04}", numbers=3),
    "flood of calls": burst(3000, HOUR, [0, 0, 2, 3], direction=IN),
}


@pytest.mark.parametrize("pattern", FRAUDS)
def test_each_kind_is_alerted_early_and_has_exact_totals_through_restarts(pattern):
    made = FRAUDS[pattern]
    engine = detect(batch(made), every=1100)
    first = opened(engine)[0]
    assert (first["cause"], first["summary"].split(":")[0].lower()) == ("codebook", pattern.lower())
    assert sum(start + length <= first["at"] for _, start, length, *_ in made) < 0.15 * len(made)
    assert opened(engine) == opened(detect(batch(made)))
    (totals,) = engine.totals
    assert 0 <= totals.total.calls - len(made) <= 1  # the owner may call amid it
    assert totals.numbers - len({call[3] for call in made}) == totals.total.calls - len(made)
    assert totals.ranges == {}


def test_the_sentence_has_the_true_numbers_and_escalates_as_they_grow():
    made = burst(5000, 50 * MINUTE, [6, 8, 10], ids=20_000)
    calls = batch(made)
    engine = detect(calls[calls.ends < MORNING + 110 * MINUTE])
    numbers, ids = (len({call[column] for call in made}) for column in (3, 5))
    assert engine.explain(LINE)["summary"] == (
        f"Robocalling: 5,000 calls to {numbers:,} different mobiles within 51 minutes from 10:00, "
        f"8 s on average, showing {ids:,} caller ids"
    )
    first, worse = opened(engine)
    assert worse["follows"] == first["id"]
    assert engine.totals[0].harm > 100 > engine.totals[0].at_risk


@pytest.mark.parametrize(
    "made",
    [
        burst(550, 11 * HOUR, [0, 0, 12, 20, 25]),
        burst(500, 6 * DAY, [0, 60, 150, 300]),
        burst(200, 4 * HOUR, [0, 0, 0, 15], direction=IN),
        burst(120, 20 * HOUR, [900, 1500], MORNING + 10 * HOUR, peer="+44800123{:04}", numbers=3),
    ],
    ids=["robocalls", "SIM box", "flood", "pumping"],
)
def test_so_is_each_at_a_gentle_pace_on_a_line_in_use(made):
    first = opened(detect(batch(made)))[0]
    assert sum(start + length <= first["at"] for _, start, length, *_ in made) < 0.15 * len(made)


def test_one_that_keeps_office_hours_is_no_news_each_monday():
    days = [MONDAY + day * DAY + 9 * HOUR for day in (8, 9, 10, 11, 14, 15)]
    made = [call for at in days for call in burst(2500, 8 * HOUR, [0, 4, 8, 12], at, seed=at)]
    assert opened(detect(batch(made)))[-1]["at"] < MONDAY + 10 * DAY


def test_a_second_burst_is_a_second_attack():
    again = burst(800, HOUR, [0, 4, 8, 12], MORNING + 3 * DAY, seed=1)
    engine = detect(batch(FRAUDS["robocalling"], again))
    assert [one.total.calls for one in engine.totals] == [5000, 800]


def test_a_sim_box_is_counted_to_its_end_though_its_calls_become_the_lines_past():
    days = [MORNING + day * DAY + 4 * HOUR * (not day) for day in range(7)]
    made = [
        call
        for at in days
        for call in burst(
            110, 12 * HOUR, [0, 90, 200], at, line="+447400000001", numbers=300 + 10**6 * (at == days[0]), seed=at
        )
    ]
    assert [one.total.calls for one in detect(batch(made), every=900).totals] == [len(made)]


def test_a_toll_raid_amid_robocalls_is_an_attack_of_its_own():
    raid = burst(30, 20 * MINUTE, [600], MORNING + 20 * MINUTE, peer="+25261500{:04}", numbers=8)
    engine = detect(batch(FRAUDS["robocalling"], raid))
    assert [(one.pattern, one.total.calls) for one in engine.totals] == [("robocalling", 5000), ("", 30)]
    assert any("to Somalia" in alert["summary"] for alert in opened(engine))


def test_redialling_a_busy_toll_free_number_and_a_daily_round_of_reminders_raise_nothing():
    redials = burst(25, 8 * MINUTE, [0], peer="+44800123{:04}", numbers=1)
    days = [MONDAY + day * DAY + 9 * HOUR for day in range(16)]
    reminders = [call for at in days for call in burst(70, HOUR, [0, 18, 20, 24], at, line="surgery", seed=at)]
    assert opened(detect(batch(redials, reminders))) == []


def test_a_normal_verdict_on_a_small_caller_hides_no_large_one():
    engine = detect(batch(burst(100, 40 * MINUTE, [0, 4, 8])))
    learner = Learner(engine.model, Training())
    learner.learn(engine.example(Label(LINE, False, opened(engine)[0]["id"]), MORNING + DAY))
    learner.settle()
    taught = replace(Model.blank(SHAPE), patterns=learner.model.patterns)
    assert opened(detect(batch(burst(1000, 400 * MINUTE, [0, 4, 8])), taught))


def test_an_honest_dialler_and_a_busy_desk_raise_nothing():
    days = [MONDAY + day * DAY + 9 * HOUR for day in range(8, 12)]
    talks = [0, 0, 0, 25, 60, 200]
    dialler = [call for at in days for call in burst(2000, 8 * HOUR, talks, at, ids=12, line="dialler", seed=at)]
    desk = [call for at in days for call in burst(900, 9 * HOUR, [0, 90, 200, 400], at, IN, line="desk", seed=at)]
    assert opened(detect(batch(dialler, desk))) == []


def test_a_model_without_starting_prototypes_finds_none_of_it():
    assert opened(detect(batch(FRAUDS["robocalling"]), replace(Model.blank(SHAPE), patterns=()))) == []


def test_a_normal_verdict_teaches_its_runs_as_honest_and_a_correction_takes_that_back():
    engine = detect(batch(FRAUDS["robocalling"]))
    alert = opened(engine)[0]
    learner = Learner(engine.model, Training())

    def are_frauds_after(fraud, known_ms):
        example = engine.example(Label(LINE, fraud, alert["id"]), known_ms)
        learner.learn(example)
        learner.settle()
        return [match(learner.model.matcher, run).log_odds > 0 for run in example.runs]

    assert are_frauds_after(False, alert["at"] + HOUR) == [False, False]
    taught = replace(Model.blank(SHAPE), patterns=learner.model.patterns)
    assert opened(detect(batch(FRAUDS["SIM box"]), taught))
    assert are_frauds_after(True, alert["at"] + 2 * HOUR) == [True, True]
    assert learner.model.patterns == starting_patterns()


def test_a_fraud_that_was_narrowly_missed_draws_its_prototype_nearer():
    run = Run(OUTGOING, (3, 3, 4, 1, 1, 0, 1, 0, 1, 3, 0, 0, -1))
    before = match(matcher_of(starting_patterns()), run).log_odds
    after = match(matcher_of(teach_patterns(starting_patterns(), [(run, True)])), run).log_odds
    assert before < min(0, after - 0.3)


@pytest.mark.parametrize(("calls", "is_news"), [(600, False), (5000, True)])
def test_a_line_that_was_judged_normal_is_news_again_only_when_it_is_far_busier(calls, is_news):
    both = batch(burst(500, HOUR, [0, 4, 8]), burst(calls, HOUR, [0, 4, 8], MORNING + 3 * DAY, ids=10**6, seed=1))
    engine = detect(both[both.ends < MORNING + DAY])
    engine.take_verdict(Label(LINE, False, opened(engine)[0]["id"]), MORNING)
    engine.feed(both[both.ends >= MORNING + DAY])
    assert (opened(engine)[-1]["at"] > MORNING + DAY) == is_news


@pytest.mark.parametrize(
    ("peer", "numbers", "callers"),
    [
        ("+447700900{:03}", 1, ["+447700900000"]),
        ("+447700900{:03}", 1000, ["+447700900"]),
        ("+25261{:07}", 10**7, ["+25261"]),
        ("+4474{:08}", 10**7, []),
    ],
)
def test_a_flood_is_told_by_the_narrowest_prefixes_of_its_callers(peer, numbers, callers):
    (totals,) = detect(batch(burst(1000, HOUR, [0, 0, 2, 3], direction=IN, peer=peer, numbers=numbers))).totals
    assert totals.callers == dict.fromkeys(callers, 1000)
