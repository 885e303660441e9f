"""Lines and accounts under their profiles, through the engine. The numbers are made up."""

import random
from dataclasses import replace

import pytest

from dialwatch.records.dialect import Dialect
from dialwatch.records.policies import policy_from
from dialwatch_core.calls import ANSWER, DAY, HOUR, IN, MINUTE, OUT, SECOND, Calls, Texts
from dialwatch_core.incidents.criteria import Ceilings
from dialwatch_core.model.model import Model
from dialwatch_core.network import LocalNetwork
from dialwatch_core.windows.shape import Shape
from dialwatch_core.windows.windows import subscriber_key
from tests.core.incidents.test_money import LINE, MONDAY, NIGHT, daily, deck, engine_of, opened, quiet, raid
from tests.reference import Call

OTHER = "+442079460002"
FRANCE = "+33123456789"
GERMANY = "+493012345678"
NIGERIA = "+2348031234567"
HOME = "+442079460998"


def policy_of(lines=(LINE,), accounts=(), **profile):
    tables = {"lines": dict.fromkeys(lines, "shop"), "accounts": dict.fromkeys(accounts, "shop")}
    return policy_from({"profiles": {"shop": profile}, **tables}, Dialect(region="GB"))


class Run:
    """An engine with its watch. Every line but the quiet ones is in one account, unless a call's id names another."""

    def __init__(self, policy, **criteria):
        self.engine = engine_of(deck(), **criteria)
        self.engine.policy = policy
        self.network = LocalNetwork(self.engine, lambda alert: None)

    def feed(self, calls, at_once=10**9):
        calls = sorted(calls, key=lambda call: call.start + call.duration)
        for first in range(0, len(calls), at_once):
            line, start, duration, peer, direction, named = zip(*calls[first : first + at_once], strict=True)
            accounts = Texts.of([other or "S1" * (one[0] != "b") for one, other in zip(line, named, strict=True)])
            batch = Calls.of(Texts.of(line), start, duration, Texts.of(peer), direction, account=accounts)
            self.engine.feed(batch, self.network.exchange)
        self.network.exchange()
        return self

    def restarted(self):
        self.engine = self.engine.restarted()
        self.network = LocalNetwork(self.engine, lambda alert: None)
        return self

    def summaries(self, cause="policy"):
        return [alert["summary"] for alert in opened(self.engine) if alert["cause"] == cause]

    @property
    def blocks(self):
        return [(one.account or one.subscriber, one.reason) for one in self.engine.crossings]


def call(peer, at=NIGHT, minutes=2, line=LINE, account=""):
    return Call(line, at, round(minutes * MINUTE), peer, OUT, account)


def regulars(*lines):
    """Each spends 1.35 a day on Nigeria, from its first day on."""
    return quiet(11) + [one for line in lines for one in daily(line, NIGERIA, days=11)]


def before(calls, at=NIGHT):
    return [one for one in calls if one.start + one.duration < at]


def test_a_line_has_its_own_ceiling_and_its_neighbour_the_usual_one():
    calls = before(regulars(LINE, OTHER)) + [call(NIGERIA, minutes=60, line=line) for line in (LINE, OTHER)]
    run = Run(policy_of(line_day=10), risk_threshold=0).feed(calls)
    (alert,) = opened(run.engine)
    assert (alert["subscriber"], alert["cause"]) == (LINE, "ceiling")
    assert alert["reasons"][1]["text"] == "10.35 on high-cost calls in 24 hours; the ceiling of profile shop is 10.00"
    assert not run.blocks

    for own in (0, 100):
        run = Run(policy_of(line_day=own), risk_threshold=0, ceilings=Ceilings(line_day=10)).feed(calls)
        assert [alert["subscriber"] for alert in opened(run.engine)] == [OTHER]


def test_a_profile_can_raise_or_lower_the_risk_threshold():
    calls = before(quiet()) + raid(calls=1)
    assert [len(opened(Run(policy_of(risk_threshold=own)).feed(calls).engine)) for own in (None, 50, 0)] == [1, 0, 0]
    assert Run(policy_of(risk_threshold=1), risk_threshold=50).feed(calls).summaries("intruder")


def test_only_the_limits_that_a_blocking_profile_sets_block():
    calls = before(quiet()) + raid(calls=3)
    run = Run(policy_of(action="block", line_day=100)).feed(calls)
    assert opened(run.engine) and not run.blocks
    for limit, reason in (
        ({"line_hour": 40}, "40.00 on high-cost calls in an hour; the ceiling of profile shop is 40.00"),
        ({"line_parallel": 3}, "3 high-cost calls at once; the ceiling of profile shop is 3"),
        ({"risk_threshold": 1}, "at stake; the threshold of profile shop is 1.00"),
    ):
        ((line, told),) = Run(policy_of(action="block", **limit), budget=0).feed(calls).blocks
        assert line == LINE and told.endswith(reason)


def test_a_changed_policy_or_account_holds_from_the_next_call():
    run = Run(policy_of([], ["S1"], destinations=["DE"])).feed([*before(quiet()), call(GERMANY)])
    assert not run.summaries()
    run.engine.policy = policy_of([], ["S2"], destinations=["FR"])
    assert not run.feed([call(GERMANY, NIGHT + HOUR)]).summaries()
    assert len(run.feed([call(GERMANY, NIGHT + 2 * HOUR, account="S2")]).summaries()) == 1


def test_a_ceiling_that_is_lowered_blocks_a_line_whose_incident_is_open():
    run = Run(policy_of(line_day=1000, action="block")).feed(before(quiet()) + raid(calls=2))
    run.engine.policy = policy_of(line_day=50, action="block")
    run.restarted().feed(raid(calls=1, at=NIGHT + HOUR))
    assert run.blocks == [(LINE, "60.00 on high-cost calls in 24 hours; the ceiling of profile shop is 50.00")]


def test_a_call_whose_end_may_be_lost_alerts_but_blocks_nobody():
    run = Run(policy_of([], ["S1"], line_day=5, action="block"), risk_threshold=0).feed(before(quiet()))
    names = [Texts.of([text]) for text in (LINE, "+252615000000", "id", "S1")]
    run.engine.feed(Calls.of(names[0], NIGHT, 0, names[1], OUT, names[2], names[3], event=ANSWER))
    run.engine.move_to(NIGHT + HOUR)
    assert run.summaries("ceiling") and not run.blocks


def test_a_destination_is_told_once_hides_nothing_and_closes():
    calls = [call(FRANCE), call("999"), call(HOME), Call(LINE, NIGHT, MINUTE, GERMANY, IN), call(GERMANY, line=OTHER)]
    calls += [call(NIGERIA, NIGHT + i * HOUR) for i in (1, 2, 3)] + [call("+34912345678", NIGHT + 5 * HOUR, 0)]
    calls += [*raid(calls=2, at=NIGHT + 5 * HOUR + 20 * MINUTE), call(NIGERIA, NIGHT + 4 * DAY)]
    run = Run(policy_of(destinations=["FR", "+3531"], action="block")).feed(quiet() + calls)
    rule = "; profile shop allows calls abroad only to FR, +3531"
    assert run.summaries() == [
        f"1 call to Nigeria ({NIGERIA}) at 03:10, 0.30{rule}",
        f"1 unanswered call to Spain (+34912345678) at 07:10{rule}",
        f"1 call to Nigeria ({NIGERIA}) at 02:10, 0.30{rule}",
    ]
    assert run.summaries("intruder") and not run.blocks
    states = [(one["id"], one["state"]) for one in run.engine.alerts]
    assert sorted(states) == sorted((one["id"], state) for one in opened(run.engine) for state in ("open", "closed"))


def test_barred_destinations_and_hours_are_told_in_words():
    policy = policy_of(barred=["NG"], hours="Mon-Fri 08:00-18:00", timezone="Europe/Paris")
    calls = [call(NIGERIA), call(FRANCE, minutes=10), call(FRANCE, NIGHT + 6 * HOUR)]
    assert Run(policy, risk_threshold=0).feed(before(quiet()) + calls).summaries() == [
        f"1 call to Nigeria ({NIGERIA}) at 02:10, 0.30; profile shop bars NG",
        f"1 call to France ({FRANCE}) at 03:10 on Thursday (Europe/Paris), 0.30; "
        "profile shop allows calls abroad only in Mon-Fri 08:00-18:00",
    ]


def test_the_pace_counts_attempts_at_outside_numbers_and_blocks():
    def burst(count, peer=HOME):
        return [call(peer, NIGHT + i * 5 * SECOND, 0) for i in range(count)]

    policy = policy_of(calls_a_minute=10, action="block")
    assert not opened(Run(policy).feed(burst(10) + burst(12, "999") + burst(12, "2002")).engine)
    run = Run(policy).feed(burst(12))
    assert run.summaries() == ["11 calls began within a minute at 02:10; profile shop allows 10"]
    assert run.blocks == [(LINE, run.summaries()[0])]


@pytest.mark.parametrize("seed", range(8))
def test_the_pace_is_that_of_the_busiest_minute_however_long_the_calls(seed):
    rng = random.Random(seed)
    starts = rng.sample(range(NIGHT, NIGHT + 10 * MINUTE, SECOND), rng.choice([20, 150]))
    calls = [call(HOME, start, rng.choice([0, 0.5, 3, 40])) for start in starts]
    busiest = max(sum(first <= start < first + MINUTE for start in starts) for first in starts)
    assert not Run(policy_of(calls_a_minute=busiest)).feed(calls).summaries()
    assert Run(policy_of(calls_a_minute=busiest - 1)).feed(calls).summaries()[0].startswith(f"{busiest} calls began")


def test_batches_and_restarts_change_nothing():
    rng = random.Random(1)
    peers = [FRANCE, GERMANY, NIGERIA, HOME, "+34912345678"]
    calls = quiet(4) + [
        call(rng.choice(peers), MONDAY + day * DAY + rng.randrange(3 * HOUR), rng.random(), rng.choice([LINE, OTHER]))
        for day in (0, 1, 3)
        for _ in range(100)
    ]
    calls.sort(key=lambda one: one.start + one.duration)
    policy = policy_of([], ["S1"], destinations=["FR", "NG"], hours="00:00-02:00", calls_a_minute=1, action="block")
    whole, broken = Run(policy).feed(calls), Run(policy)
    for first in range(0, len(calls), 45):
        broken.feed(calls[first : first + 45], 7).restarted()
    assert len(whole.summaries()) > 10
    assert broken.engine.alerts == whole.engine.alerts and broken.engine.crossings == whole.engine.crossings


def test_the_allow_list_and_an_erasure_end_a_breach():
    run = Run(policy_of([], ["S1"], destinations=[])).feed([call(FRANCE), call(FRANCE, line=OTHER)])
    run.engine.allow(LINE, NIGHT + DAY, habits_only=False)
    run.engine.forget(subscriber_key(OTHER))
    run.feed([call(GERMANY, NIGHT + 2 * HOUR, line=line) for line in (LINE, OTHER)])
    states = [(alert["subscriber"], alert["state"]) for alert in run.engine.alerts]
    assert states == [(LINE, "open"), (OTHER, "open"), (LINE, "closed"), (OTHER, "closed"), (OTHER, "open")]


def test_an_account_has_its_own_ceiling_even_if_it_is_lowered_while_the_account_rests():
    run = Run(policy_of([], ["S*"], account_day=40, account_hour=2, action="alert"), risk_threshold=0)
    run.feed([*before(regulars(LINE, OTHER)), call(NIGERIA, minutes=1)])
    run.engine.policy = policy_of([], ["S*"], account_day=1000, account_hour=2)
    run.feed([call(NIGERIA, NIGHT + 10 * MINUTE, 1)])
    assert not opened(run.engine)
    run.engine.policy = policy_of([], ["S*"], account_day=3, action="block")
    run.feed([call(NIGERIA, NIGHT + 20 * MINUTE, 1, OTHER)])
    assert run.summaries("account")[0].endswith("it spent 3.15 in 24 hours, and its ceiling is 3.00")
    assert run.blocks == [("S1", "3.15 on high-cost calls in 24 hours; the ceiling of profile shop is 3.00")]
    assert sorted(run.engine.crossings[0].lines) == [LINE, OTHER]


def test_an_attack_on_an_account_blocks_it_only_if_its_profile_says_so():
    lines = [f"+44207946001{i}" for i in range(4)]
    calls = before(quiet() + [one for line in lines for one in daily(line, HOME)])
    calls += [one for i, line in enumerate(lines) for one in raid(f"+2526{i}500", 1, NIGHT + i * MINUTE, line=line)]
    alerted, blocked = (Run(policy_of([], ["S1"], action=action)).feed(calls) for action in ("alert", "block"))
    assert alerted.summaries("account") and not alerted.blocks
    assert blocked.blocks == [("S1", "an attack on the account has cost 40.00, and profile shop blocks")]


def test_a_trunk_is_held_to_its_own_ceiling_and_passers_by_share_an_incident():
    crowd = [call(f"+234803{i * 7919:07}", MONDAY + i * MINUTE, 1) for i in range(900)]
    run = Run(policy_of(line_day=120, action="block"), risk_threshold=0).feed(crowd)
    assert run.engine.is_a_trunk(LINE)
    assert run.blocks[0][0] == LINE and run.blocks[0][1].startswith(("120.00 on", "120.15 on"))

    callers = [one._replace(subscriber=f"+4915{i:08}") for i, one in enumerate(crowd[:300])]
    run = Run(policy_of([], ["S1"], barred=["FR"])).feed(callers[:200])
    assert len(run.feed([one._replace(peer=FRANCE) for one in callers[200:240]]).summaries()) == 1


def test_a_policy_switches_money_on_where_only_minutes_were_counted():
    off = Ceilings(*[0] * 6)
    model = Model.blank(replace(Shape(region="GB"), channels=("minute",)))
    assert Run(policy_of(line_day=5), model=model, risk_threshold=0, ceilings=off).feed(raid()).summaries("ceiling")
