"""Wholesale traffic through the whole engine: as one line, as a line for each caller, and as those with an account."""

import random
import re
from collections import Counter
from functools import cache

import numpy as np
import pytest

from dialwatch.offline.cases import ReplayedCases
from dialwatch.offline.live import with_answers
from dialwatch.offline.replay import Replay
from dialwatch_core.calls import DAY, HOUR, MINUTE, OUT, SECOND, Calls, Texts
from dialwatch_core.incidents.criteria import Ceilings, Criteria
from dialwatch_core.learning.labels import Label
from dialwatch_core.learning.training import Training
from dialwatch_core.model.model import Model
from dialwatch_core.ranges.messages import Notice
from dialwatch_core.windows.shape import Shape
from dialwatch_core.windows.windows import subscriber_key
from tests.core.incidents.test_money import MONDAY, deck
from tests.core.ranges.test_watch import restored, saved

TRUNK = "trunk-1"
LAYOUTS = ("trunk", "callers", "account")
DAYS = 6
ONSET = MONDAY + 4 * DAY + 10 * HOUR
SPENDER = "+442079460777"
RENTED = "+5352000"
NIGERIA, FRANCE, CUBA = ("+234803", 7), ("+331", 8), ("+535", 7)


def spread(count, first_ms, span_ms, seconds, where, caller=None, seed=0):
    """Calls as (start, length, number, caller id). `where` is a prefix, and how many digits follow it."""
    rng = random.Random(f"{seed} {first_ms} {where}")
    return [
        (
            first_ms + i * span_ms // count,
            seconds * SECOND,
            where[0] + "".join(rng.choices("0123456789", k=where[1])),
            caller or f"+44207{rng.randrange(2 * 10**6, 10**7)}",
        )
        for i in range(count)
    ]


def honest():
    """With an office that always spends much, and a number that is always called much."""
    span = MONDAY, DAYS * DAY
    calls = spread(600 * DAYS, *span, 180, NIGERIA) + spread(300 * DAYS, *span, 120, FRANCE)
    calls += spread(100 * DAYS, *span, 120, CUBA) + spread(40 * DAYS, *span, 600, NIGERIA, "+442079460555", 1)
    return calls + spread(50 * DAYS, *span, 600, ("+2348031234567", 0))


FRAUDS = {
    "spender": spread(60, ONSET, 6 * HOUR, 600, CUBA, SPENDER),
    "raid": spread(150, ONSET, 3 * HOUR, 1200, (RENTED, 3)),
    "surge": spread(3000, ONSET, DAY, 25, FRANCE),
    "flood": [
        (*call[:3], f"000{i}") for i, call in enumerate(spread(1500 * DAYS, MONDAY, DAYS * DAY, 1, NIGERIA, seed=2))
    ],
}


def packed(calls, layout="trunk"):
    starts, lengths, peers, callers = zip(*sorted(calls, key=lambda call: call[0] + call[1]), strict=True)
    lines = [TRUNK] * len(calls) if layout == "trunk" else callers
    accounts = [TRUNK * (layout == "account")] * len(calls)
    idents = Texts.of(list(map(str, range(len(calls)))))
    return Calls.of(
        Texts.of(lines), starts, lengths, Texts.of(peers), OUT, idents, Texts.of(accounts), caller_id=Texts.of(callers)
    )


class Run:
    def __init__(self, **criteria):
        criteria = Criteria(**{"refresh_minutes": 0, "audits": 0} | criteria)
        self.replay = Replay(Model.blank(Shape(region="GB")), criteria, Training(), tariff=deck())
        self.alerts = []
        self.replay.on_alert = self.replay.on_range_alert = self.alerts.append
        self._cases = ReplayedCases(self.replay)

    def play(self, calls, events=(), batch=10**6):
        self.replay.run([calls[i : i + batch] for i in range(0, len(calls), batch)], MONDAY + (DAYS + 2) * DAY, events)
        return self

    @property
    def opened(self):
        """But for the office's, which is a line of its own unless the trunk is."""
        return [one for one in self.alerts if one["state"] == "open" and one.get("subscriber") != "+442079460555"]

    @property
    def cases(self):
        return [case for case in self._cases.table().all() if "+442079460555" not in case.lines]


@cache
def run_of(layout, *frauds):
    return Run().play(packed(honest() + [call for name in frauds for call in FRAUDS[name]], layout))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_honest_traffic_far_over_the_default_ceilings_raises_nothing_once_it_is_known(layout):
    assert [one["summary"] for one in run_of(layout).opened if one["at"] > MONDAY + HOUR] == []


def test_callers_who_pass_through_are_not_audited():
    run = Run(audits=5).play(packed(honest(), "callers"))
    assert [one for one in run.opened if one.get("audit")] == []


def test_callers_that_have_all_been_seen_before_are_still_judged_together():
    calls = spread(12_000, MONDAY, DAYS * DAY, 60, CUBA)
    run = Run().play(packed([(*call[:3], f"+442079461{i % 500:03}") for i, call in enumerate(calls)], "callers"))
    assert 0 < run.replay.engine.transit_since_ms < MONDAY + HOUR
    assert later(run) == []


def later(run):
    return [one for one in run.opened if one["at"] > MONDAY + HOUR]


def case_with(run, alert):
    (case,) = [case for case in run.cases if alert["id"] in {one.id for one in case.incidents}]
    return case


def test_a_caller_id_that_spends_far_more_than_its_fellows_is_named_and_summed():
    run = run_of("trunk", "spender")
    (alert,) = later(run)
    assert (alert["cause"], alert["trunk"]) == ("trunk", {"caller_id": SPENDER, "destination": None})
    assert (
        alert["summary"] == f"Caller id {SPENDER} made 11 calls to 11 numbers in Cuba within 71 minutes, 66.00 so far"
    )
    assert case_with(run, alert).total[:3] == (60, 60 * 10 * MINUTE, pytest.approx(360))
    assert run.alerts[-1]["at_risk"] == pytest.approx(360)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_raid_on_a_familiar_destination_is_one_case_with_its_own_calls_beside_a_flood(layout):
    run = run_of(layout, "flood", "raid")
    flood, raid = later(run)
    assert flood["summary"].startswith("A flood of short calls to Nigeria: 500 of ")
    assert (raid["trunk"]["destination"], raid["at"] < ONSET + 30 * MINUTE) == (RENTED, True)
    assert case_with(run, raid).total[:3] == (150, 150 * 20 * MINUTE, pytest.approx(1800))
    assert case_with(run, flood).total.calls == pytest.approx(1500 * DAYS, abs=30 * (layout != "trunk"))
    assert Counter(one["state"] for one in run.alerts if one["id"] in (flood["id"], raid["id"])) == {
        "open": 2,
        "closed": 2,
    }


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_surge_is_said_once_in_figures_that_counting_gives(layout):
    (alert,) = later(run_of(layout, "surge"))
    said = re.fullmatch(
        r"Calls to France: (\d+) in 4 hours, where 50 is usual at that time; (\d+) s on average", alert["summary"]
    )
    first_ms = (alert["at"] // HOUR - 3) * HOUR
    calls = [one for one in honest() + FRAUDS["surge"] if one[2].startswith("+33")]
    lengths = [length for start, length, _, _ in calls if first_ms <= start + length <= alert["at"]]
    assert said.groups() == (str(len(lengths)), f"{np.mean(lengths) / SECOND:.0f}")
    assert alert["reasons"][2]["text"].startswith(f"{len(lengths)} attempts, 100% answered")
    assert alert["trunk"] == {"caller_id": None, "destination": "+33"}


def test_a_passer_bys_own_attack_and_the_watchs_totals_count_each_call_once():
    calls = [(*call[:3], SPENDER if i % 3 else call[3]) for i, call in enumerate(FRAUDS["raid"])]
    run = Run().play(packed(honest() + calls, "callers"))
    (case,) = {case_with(run, alert).id: case_with(run, alert) for alert in later(run)}.values()
    assert sorted((part.line, part.calls) for part in case.parts) == [("", 50), (SPENDER, 100)]


@pytest.mark.parametrize("layout", ["trunk", "callers"])
def test_neither_batches_nor_a_restored_watch_change_what_is_found(layout):
    run, store = Run(), {}

    def restart():
        link = run.replay.network.link
        run.replay.network.exchange()
        run.replay.feed(calls[:0])
        link.watch.episodes.changed |= link.watch.episodes.held  # which a local network does not keep
        link.watch = restored(saved(link.watch, store), link.watch.clock)

    calls = packed(honest() + FRAUDS["flood"] + FRAUDS["raid"], layout)
    run.play(calls, [(ONSET + minutes * MINUTE, restart) for minutes in (22, 90)], batch=777)
    whole = run_of(layout, "flood", "raid")
    assert [one["summary"] for one in run.opened] == [one["summary"] for one in whole.opened]
    assert sorted(case.total[:2] for case in run.cases) == sorted(case.total[:2] for case in whole.cases)


def test_calls_in_progress_show_a_raid_before_its_first_call_ends():
    run = Run()
    run.replay.run(with_answers([packed(honest()[::3] + FRAUDS["raid"])], DAY), ONSET + 5 * HOUR)
    (alert,) = later(run)
    assert alert["at"] < ONSET + 20 * MINUTE
    assert case_with(run, alert).total.calls == 150


def test_a_ceiling_that_the_operator_set_is_reached_by_exactly_the_call_that_reaches_it():
    calls = sorted(honest(), key=lambda call: call[0] + call[1])
    rates = {"+23": 0.15, "+33": 0.03, "+53": 0.6}
    spent = np.cumsum([length / MINUTE * rates[number[:3]] for _, length, number, _ in calls])
    start_ms, length_ms, _, _ = calls[np.argmax(spent >= 400)]
    (alert,) = later(Run(ceilings=Ceilings(line_day=400)).play(packed(calls)))
    assert (alert["cause"], alert["at"]) == ("ceiling", start_ms + length_ms)
    assert alert["trunk"] == {"caller_id": None, "destination": None}


def test_a_ceiling_on_an_account_of_callers_is_a_case_of_its_own_and_gives_no_caller_an_attack():
    calls = [call for call in honest() if call[3] != "+442079460555"] + FRAUDS["raid"]
    run = Run(ceilings=Ceilings(account_hour=400)).play(packed(calls, "account"))
    sign, ceiling = sorted(later(run), key=lambda one: one["at"])
    assert "its ceiling is 400.00" in ceiling["summary"]
    assert case_with(run, sign).total.calls == len(FRAUDS["raid"])
    assert not case_with(run, ceiling).has_totals


def test_a_case_still_names_the_part_to_block_once_its_trunk_has_reached_a_ceiling():
    calls = [call for call in honest() + FRAUDS["raid"] if call[0] < ONSET + 2 * HOUR]
    run = Run(ceilings=Ceilings(line_hour=400))
    run.replay.run([packed(calls)], ONSET + 3 * HOUR, ())
    sign, *_, ceiling = sorted(later(run), key=lambda one: one["at"])
    assert ceiling["cause"] == "ceiling" and ceiling["at_risk"] > sign["at_risk"]
    assert [one.destination for one in case_with(run, ceiling).on_trunks] == [sign["trunk"]["destination"], ""]


@pytest.mark.parametrize("first_ms", [MONDAY, ONSET])
def test_no_automatic_block_takes_a_trunk_even_in_its_first_minutes(first_ms):
    run = Run(block_over=100)
    calls = packed(honest() + spread(150, first_ms, 10 * MINUTE, 1200, ("+25261500", 3)))
    run.replay.engine.feed(calls, run.replay.network.exchange)
    output = run.replay.engine.drain()
    assert output.alerts and output.crossings == []


def test_a_normal_verdict_ends_the_sums_and_an_erasure_leaves_nothing_of_the_trunk():
    run = Run()
    replay = run.replay

    def judge():
        replay.network.exchange()
        replay.feed(packed(honest())[:0])
        assert replay.learn(Label(TRUNK, False, later(run)[0]["id"]), ONSET + HOUR) == "learned"

    run.play(packed(honest() + FRAUDS["raid"]), [(ONSET + HOUR, judge)])
    (alert,) = later(run)
    assert case_with(run, alert).total.calls == sum(
        start + length <= ONSET + HOUR for start, length, *_ in FRAUDS["raid"]
    )
    watch = replay.network.link.watch
    store = saved(watch, {})
    assert TRUNK.encode() in b"".join(filter(None, store.values()))
    replay.engine.forget(subscriber_key(TRUNK))
    replay.network.link.outgoing.to(0).notice = Notice("forget", 0, key=subscriber_key(TRUNK))
    replay.network.exchange()
    assert TRUNK.encode() not in b"".join(filter(None, saved(watch, store).values()))
    assert (watch.wholesale.held.total(), replay.engine.is_a_trunk(TRUNK)) == (0, False)
