"""Ranges and accounts through the whole engine."""

import json

import pytest

from dialwatch.blocks.terms import prefix_of
from dialwatch.errors import UserError
from dialwatch.offline.replay import Replay
from dialwatch_core.calls import DAY, HOUR, IN, OUT, SECOND, Calls, Texts
from dialwatch_core.incidents.criteria import Criteria
from dialwatch_core.learning.labels import Label
from dialwatch_core.learning.training import Training
from dialwatch_core.model.model import Model
from dialwatch_core.windows.shape import Shape
from tests.across_lines import ATTACK_MS, BEGAN, FIRM, LINES, RAID_MS, RAIDED, RING, WANGIRI, records

END = BEGAN + 9 * DAY


def packed(calls):
    def column(name):
        return [call.get(name, "") for call in calls]

    return Calls.of(
        Texts.of(column("subscriber")),
        column("start"),
        [seconds * SECOND for seconds in column("duration")],
        Texts.of(column("peer")),
        [IN if direction == "in" else OUT for direction in column("direction")],
        account=Texts.of(column("account")),
    )


def raid_among(alerts):
    return next(alert for alert in alerts if (alert["subscriber"], alert.get("cause")) == (LINES[20], "intruder"))


class Run:
    def __init__(self):
        self.replay = Replay(Model.blank(Shape(region="GB")), Criteria(refresh_minutes=0, audits=0), Training())
        self.alerts = []
        self.range_alerts = []
        self.replay.on_alert = self.alerts.append
        self.replay.on_range_alert = self.range_alerts.append

    def play(self, events=(), batch=10**6):
        calls = packed(records())
        self.replay.run([calls[i : i + batch] for i in range(0, len(calls), batch)], END, events)
        return self

    @property
    def account_alerts(self):
        return [alert for alert in self.alerts if alert.get("cause") == "account"]


@pytest.fixture(scope="module")
def plain():
    return Run().play()


def test_each_fraud_opens_and_closes_once_however_the_calls_are_batched(plain):
    found = [(alert["range"], alert["cause"], alert["state"]) for alert in plain.range_alerts]
    for fraud in ((WANGIRI, "wangiri"), (RING, "ring")):
        assert [state for *which, state in found if tuple(which) == fraud] == ["open", "closed"]
    assert plain.replay.network.suspects.keys() == {WANGIRI, RING}
    batched = Run().play(batch=7)
    assert (batched.alerts, batched.range_alerts) == (plain.alerts, plain.range_alerts)


def test_an_accounts_alert_has_every_field_of_a_lines(plain):
    assert [alert["state"] for alert in plain.account_alerts] == ["open", "closed"]
    for alert in plain.account_alerts:
        ordinary = next(a for a in plain.alerts if a["subscriber"] == LINES[20] and a["state"] == alert["state"])
        assert ordinary.keys() - {"novelty"} <= alert.keys()
        assert alert["subscriber"] == FIRM[0] and alert["subscriber"] in alert["lines"]
    assert sorted(plain.account_alerts[1]["lines"]) == FIRM
    assert plain.account_alerts[1]["at_risk"] == pytest.approx(48 * 200 / 60 * 0.6)


def test_verdicts_match_an_accounts_alert_and_make_ranges_suspect_until_corrected(plain):
    run = Run()
    replay = run.replay
    account_alert = plain.account_alerts[0]
    raid = raid_among(plain.alerts)
    outcomes = []

    def judge(alert, fraud):
        outcome = replay.learn(Label(alert["subscriber"], fraud, alert["id"]), RAID_MS + 9 * HOUR)
        outcomes.append((outcome, RAIDED in replay.network.suspects))

    verdicts = [(account_alert, False), (raid, True), (raid, False)]
    run.play([(RAID_MS + (9 + i) * HOUR, lambda v=verdict: judge(*v)) for i, verdict in enumerate(verdicts)])
    assert outcomes == [("learned", False), ("learned", True), ("corrected", False)]
    named = [(alert["state"], alert["lines"]) for alert in run.range_alerts if alert["range"] == RAIDED]
    assert (named[0], len(named)) == (("open", [LINES[21]]), 2)


@pytest.mark.parametrize(
    ("names", "habits_only", "alerts"),
    [(FIRM, False, 0), (["firm"], False, 0), (["firm"], True, 2), (FIRM[:3], False, 2)],
)
def test_the_allow_list_holds_for_an_account(names, habits_only, alerts):
    run = Run()
    for name in names:
        run.replay.engine.allow(name, ATTACK_MS + DAY, habits_only)
    assert len(run.play().account_alerts) == alerts
    assert not any(set(names) & set(alert["lines"]) for alert in run.account_alerts)


def test_replay_writes_range_alerts(cli, tmp_path, plain):
    (tmp_path / "calls.jsonl").write_text("".join(json.dumps(call) + "\n" for call in records()))
    ran = cli("replay", "calls.jsonl", "--region", "GB", "--range-alerts", "ranges.jsonl")
    written = [json.loads(line) for line in (tmp_path / "ranges.jsonl").read_text().splitlines()]
    assert [alert["id"] for alert in written] == [alert["id"] for alert in plain.range_alerts]
    assert written[0]["at"].startswith("2024-10-07T00:07:00")
    assert "Range alerts:" in ran.out
    assert "calls.jsonl" in cli("replay", "calls.jsonl", "--range-alerts", "calls.jsonl", status=2).err


def test_a_range_as_an_analyst_types_it():
    for typed, region in (("+252 61-234", None), ("0025261234", None), ("25261234", None), ("0025261234", "GB")):
        assert prefix_of(typed, region) == "+25261234"
    assert prefix_of("0909 879", "GB") == "+44909879"
    for typed in ("", "+", "Somalia", "+1", "+999123", "+25", "+" + "2" * 16, "٢٥٢"):
        with pytest.raises(UserError, match="is not a range"):
            prefix_of(typed, None)
