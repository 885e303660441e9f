"""The measure of money, the spend rule beside it, and finding a fraud's calls from labels."""

from dataclasses import replace

import numpy as np
import pytest

from dialwatch.offline.backtest.attribution import attribute
from dialwatch.offline.backtest.bookkeeping import Bookkeeper
from dialwatch.offline.backtest.ledger import ENTRY, Ledger
from dialwatch.offline.backtest.money import NO_FRAUD, Frauds
from dialwatch.offline.backtest.spend_rule import SpendLimits, SpendRule, SpendWatch, looks_at
from dialwatch.offline.backtest.tuning import Curve, outcomes_of, tune
from dialwatch.records.decks import read_deck
from dialwatch.simulator import simulate_toll_fraud, write_rates
from dialwatch_core.calls import DAY, HOUR, MINUTE
from dialwatch_core.learning.labels import Label
from tools.compare.months import ledger_of, marked

SOMALIA = 2_252_612_345_678
CUBA = 2_53_51234567
LINES = ["a", "b", "c"]
ACCOUNTS = ["firm", "firm", "c"]


def ledger_with(calls):
    """From (line, start in minutes, minutes, peer, cost). A cost of None makes an incoming call."""
    entries = [
        (line, line // 2, start * MINUTE, (start + length) * MINUTE, peer, peer % 7, cost is not None, cost or 0)
        for line, start, length, peer, cost in calls
    ]
    return Ledger(np.array(entries, ENTRY), LINES, ["firm", "c"], 0, 10 * DAY)


@pytest.fixture
def raid():
    """Line c is rung once. Then line a makes three calls, of which the last two overlap. Line b is honest."""
    calls = [
        (2, 90, 0, SOMALIA, None),
        (0, 100, 10, SOMALIA, 10),
        (1, 100, 15, CUBA, 500),
        (0, 120, 20, SOMALIA, 20),
        (0, 125, 60, SOMALIA, 60),
    ]
    return Frauds(ledger_with(calls), np.array([0, 0, NO_FRAUD, 0, 0]), ["raid"])


@pytest.mark.parametrize(
    ("alert", "minute", "lost", "with_calls_in_progress", "false"),
    [
        ({"subscriber": "a"}, 99, 90, 90, 1),
        ({"subscriber": "a"}, 105, 0, 5, 0),
        ({"subscriber": "a"}, 110, 10, 10, 0),
        ({"subscriber": "a"}, 140, 30, 45, 0),
        ({"subscriber": "a"}, 185 + 1440, 90, 90, 0),
        ({"subscriber": "a"}, 186 + 1440, 90, 90, 1),
        ({"subscriber": "b"}, 115, 90, 90, 1),
        ({"subscriber": "c"}, 95, 90, 90, 1),
        ({"subscriber": "b", "cause": "account", "account": "firm"}, 115, 10, 10, 0),
        ({"range": "+25261234"}, 90, 0, 0, 0),
        ({"range": "+25262"}, 140, 90, 90, 1),
        ({"range": "+53"}, 140, 90, 90, 1),
    ],
)
def test_an_alert_saves_only_what_it_names_in_time(raid, alert, minute, lost, with_calls_in_progress, false):
    outcome = raid.judge([{**alert, "at": minute * MINUTE}])
    assert outcome.share_lost() == pytest.approx(lost / 90)
    assert outcome.share_lost("raid", "lost_with_calls_in_progress") == pytest.approx(with_calls_in_progress / 90)
    assert outcome.false_a_day == false / 10
    assert outcome.false_rate == pytest.approx(false / 10 * 10_000 / len(LINES))


def test_the_curve_is_read_between_the_rules_that_none_beats(raid):
    def outcome(minute, false_alerts):
        return raid.judge([{"subscriber": "a", "at": minute * MINUTE}] + false_alerts * [{"subscriber": "c", "at": 0}])

    curve = Curve([outcome(110, 20), outcome(140, 15), outcome(140, 10), raid.judge([])])
    assert [90 * curve.share_lost(rate) for rate in (0, 0.5, 1, 1.5, 9)] == pytest.approx([90, 60, 30, 20, 10])


def plainly_over(own, limits, rule):
    """Whether the last of one payer's calls so far passes a limit."""
    now = own[-1]["end_ms"]

    def spent(span, calls=own):
        return sum(call["cost"] for call in calls if call["end_ms"] > now - span)

    def is_high_cost(call):
        return call["cost"] / ((call["end_ms"] - call["start_ms"]) / MINUTE) >= rule.high_cost_rate

    first_call = {call["destination"]: call["end_ms"] for call in reversed(own)}
    new = [call for call in own if call["end_ms"] - first_call[call["destination"]] < rule.new_days * DAY]
    usual = (spent(15 * DAY) - spent(DAY)) / min(max(now / DAY - 1, 1), 14)
    moments = (own[-1]["start_ms"], (own[-1]["start_ms"] + now) // 2)
    at_once = max(sum(is_high_cost(call) and call["start_ms"] <= at < call["end_ms"] for call in own) for at in moments)
    unusual = (
        spent(DAY) > max(limits.day_floor, limits.day_multiple * usual)
        or spent(HOUR) > max(limits.hour_floor, limits.hour_multiple * usual)
        or spent(rule.new_days * DAY, new) > limits.new_floor
        or (is_high_cost(own[-1]) and at_once >= limits.parallel and spent(DAY) > limits.parallel_multiple * usual)
    )
    return spent(DAY) > limits.ceiling or (unusual and now >= rule.settling_days * DAY)


NO_LIMITS = SpendLimits(1e9, 1e9, 1, 1e9, 1, 1e9, 99, 1)


@pytest.mark.parametrize("payer", ["line", "account"])
@pytest.mark.parametrize(
    "limit",
    [
        {"ceiling": 70},
        {"day_floor": 30, "day_multiple": 2},
        {"hour_floor": 15, "hour_multiple": 0.7},
        {"new_floor": 12},
        {"parallel": 2, "parallel_multiple": 0.8},
    ],
)
def test_the_spend_rule_agrees_with_a_plain_one_that_sees_only_the_past(payer, limit):
    rng = np.random.default_rng(5)
    starts = rng.integers(25, size=90) * 1440 + rng.integers(200, size=90)
    calls = [(rng.integers(3), start, rng.integers(1, 90), rng.integers(99), rng.uniform(1, 40)) for start in starts]
    ledger = ledger_with(sorted(calls, key=lambda call: call[1] + call[2]))
    rule = SpendRule(NO_LIMITS, NO_LIMITS, high_cost_rate=0.2, new_days=2, settling_days=1.5, quiet_days=1.2)
    rule = replace(rule, **{payer: replace(NO_LIMITS, **limit)})

    expected = []
    last_passed = {}
    for count, call in enumerate(ledger.entries, 1):
        own = [earlier for earlier in ledger.entries[:count] if earlier[payer] == call[payer]]
        if plainly_over(own, getattr(rule, payer), rule):
            account = ACCOUNTS[call["line"]]
            if call["end_ms"] - last_passed.get(account, -np.inf) > rule.quiet_days * DAY:
                expected.append((account, call["end_ms"]))
            last_passed[account] = call["end_ms"]
    assert len(expected) > 1
    assert sorted((alert["account"], alert["at"]) for alert in SpendWatch(ledger).alerts(rule)) == sorted(expected)


@pytest.mark.parametrize(("live", "looks"), [(False, 4), (True, 2 + 2 + 3 + 4)])
def test_the_cost_of_a_trial_is_the_number_of_looks_at_paid_calls(live, looks):
    """Live, a call is looked at when it is answered, every 30 seconds at first, and at its end."""
    calls = [
        (0, 0, 0.25, CUBA, 1),
        (1, 1, 0.5, CUBA, 1),
        (2, 2, 1, CUBA, 1),
        (0, 3, 1.25, CUBA, 1),
        (0, 9, 5, CUBA, None),
    ]
    ledger = replace(ledger_with(calls), live=live)
    assert looks_at(ledger) == len(SpendWatch(ledger).calls) == looks


@pytest.fixture(scope="module")
def month():
    return simulate_toll_fraud(200, 28, seed=100)


@pytest.fixture(scope="module")
def truth(month):
    return marked(*ledger_of(month, "development", 28), month.stories, fraud=True)


def test_tuning_trades_false_alerts_for_money_in_any_currency(truth):
    def curve_of(frauds):
        return [
            (outcome.false_alerts, outcome.share_lost()) for outcome in outcomes_of(tune([frauds], 200), frauds)[1:]
        ]

    curve = curve_of(truth)
    false_alerts, losses = zip(*curve, strict=True)
    assert (np.diff(false_alerts) > 0).all()
    assert (np.diff(losses) < 0).all()
    assert np.interp(10, false_alerts, losses) < 0.25

    in_cents = truth.ledger.entries.copy()
    in_cents["cost"] *= 128
    marks = np.full(len(in_cents), NO_FRAUD)
    marks[np.isin(truth.ledger.entries, truth.calls)] = truth.fraud_of_call
    assert curve_of(Frauds(replace(truth.ledger, entries=in_cents), marks, truth.kinds)) == curve


def test_the_books_match_the_simulators_bill_and_count_a_repeated_record_once(month, truth, tmp_path):
    write_rates(month, tmp_path / "rates.csv")
    books = Bookkeeper(read_deck(tmp_path / "rates.csv", "GB"), truth.ledger.until_ms)
    calls = month.calls()
    list(books.watching([calls[:30_000], calls[29_000:]]))

    def bills(ledger):
        totals = np.bincount(ledger.entries["account"], ledger.entries["cost"])
        return {account: total for account, total in zip(ledger.accounts, totals, strict=False) if total}

    assert bills(books.ledger()) == pytest.approx(bills(truth.ledger))


@pytest.mark.parametrize("timed", [True, False])
def test_labels_lead_to_the_calls_that_were_truly_fraud(month, truth, timed):
    labels = [label if timed else replace(label, at=None) for label in month.labels if label.fraud]
    found, unmatched = attribute(truth.ledger, [*labels, Label("unknown", True)], 14 * DAY)
    in_both = found.calls["cost"][np.isin(found.calls, truth.calls)].sum()
    assert in_both > 0.95 * truth.costs.sum()
    assert in_both > 0.95 * found.costs.sum()
    assert found.kinds.count("ring") == found.kinds.count("account_attack") == 1
    assert unmatched == [Label("unknown", True)]


@pytest.mark.parametrize(("peer", "cost"), [(SOMALIA, 70), (0, 30)])
def test_another_lines_calls_join_a_fraud_only_through_a_shared_number(peer, cost):
    ledger = ledger_with([(0, 10, 5, peer, 30), (2, 20, 5, peer, 40), (2, 9000, 5, peer, 50)])
    found, _ = attribute(ledger, [Label("a", True, at=15 * MINUTE)], DAY)
    assert found.costs.tolist() == [cost]


def test_an_accounts_other_lines_join_a_fraud_if_its_destination_is_new_to_them():
    other_block = SOMALIA + 7 * 10_000
    attack = [(0, 5000, 5, SOMALIA, 30), (1, 5010, 5, other_block, 40), (2, 5020, 5, other_block, 50)]
    label = Label("a", True, at=5000 * MINUTE)
    assert attribute(ledger_with(attack), [label], DAY)[0].costs.tolist() == [70]
    habit = (1, 10, 5, other_block, 1)
    assert attribute(ledger_with([habit, *attack]), [label], DAY)[0].costs.tolist() == [30]


@pytest.mark.parametrize(("minute", "cost"), [(5, 61), (4000, 60), (4340, 61)])
def test_a_cheap_call_joins_a_fraud_only_at_its_start_or_amid_it_and_brings_no_other_line(minute, cost):
    trickle = [(0, 10 + day * 1440, 5, SOMALIA, 10) for day in range(6)]
    vote = [(0, minute, 1, CUBA, 1), (2, minute, 1, CUBA, 2)]
    ledger = ledger_with(sorted(trickle + vote, key=lambda call: call[1]))
    found, _ = attribute(ledger, [Label("a", True, at=10 * MINUTE)], DAY)
    assert found.costs.tolist() == [cost]
