import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from markupsafe import escape
from sklearn.metrics import average_precision_score, roc_auc_score

from dialwatch.offline.backtest.trial import Trial
from dialwatch.offline.replay import Replay
from dialwatch.records.times import parse_time
from dialwatch_core.incidents.criteria import Criteria
from dialwatch_core.learning.training import Training
from dialwatch_core.model.model import Model
from dialwatch_core.windows.shape import Shape


def trial_of(calls, labels):
    return Trial(Replay(Model.blank(Shape()), Criteria(budget=6), Training()), [calls], labels, int(calls.ends.max()))


def before(trial, cut):
    scores = {key: moment.score for key, moment in trial.moments.items() if moment.at <= cut}
    return scores, [alert for alert in trial.alerts.values() if alert["at"] <= cut]


@pytest.fixture(scope="module")
def real(little_traffic):
    return trial_of(little_traffic.calls(), little_traffic.labels)


@pytest.mark.parametrize("share", [0.4, 0.7])
def test_no_result_depends_on_a_call_or_label_from_its_future(little_traffic, real, share):
    calls = little_traffic.calls()
    cut = int(np.quantile(calls.ends, share))
    thinned = (np.arange(len(calls)) % 3 == 0) & (calls.ends <= cut + 86_400_000)
    other_calls = calls[(calls.ends <= cut) | thinned]
    other_labels = [replace(label, fraud=label.fraud != (label.known >= cut)) for label in little_traffic.labels]
    other = trial_of(other_calls, other_labels)
    assert all(before(real, cut))
    assert before(real, cut) == before(other, cut)
    assert before(real, cut + 86_400_000)[0] != before(other, cut + 86_400_000)[0]


def test_a_verdict_known_at_once_is_tested_before_it_is_learned(little_traffic):
    labels = [replace(label, known=None) for label in little_traffic.labels]
    moments = trial_of(little_traffic.calls(), labels).moments.values()
    assert all(moment.labels <= earlier for earlier, moment in enumerate(sorted(moments, key=lambda m: m.at)))


def test_the_report_agrees_with_scikit_learn_and_stands_alone(cli, little_files):
    for name in ("calls.csv", "labels.csv"):
        Path(name).write_text((little_files / name).read_text().replace("+444", "<script>"))
    cli("backtest", "calls.csv", "--labels", "labels.csv", "--report", "r.html", "--budget", "5")
    figures = json.loads(Path("r.json").read_text())
    page = Path("r.html").read_text()
    truth, scores = ([moment[name] for moment in figures["moments"]] for name in ("fraud", "score"))
    assert figures["ranking"]["average_precision"] == pytest.approx(average_precision_score(truth, scores))
    assert figures["ranking"]["auc"] == pytest.approx(roc_auc_score(truth, scores))
    assert figures["alerts"]["raised"] > 0
    assert sum(alert["cause"] in ("novelty", "codebook") for alert in figures["raised"]) <= 5 * 5
    assert "&lt;script&gt;" in page
    assert "<script" not in page
    assert page.count("src=") == page.count('src="data:') == 5


def test_one_class_and_a_few_calls_still_give_a_report(cli):
    Path("calls.csv").write_text("subscriber,start,duration\n1,1767571200,5\n")
    Path("labels.csv").write_text("subscriber,label\n1,fraud\n2,normal\n")
    cli("backtest", "calls.csv", "--labels", "labels.csv", "--report", "r.html")
    assert "There are no curves" in Path("r.html").read_text()


def write_a_raid():
    """Thirty lines call home daily. On the ninth day, line 0 makes forty ten-minute calls to Somalia, four at once."""
    monday = 1767571200
    rows = [(line, monday + day * 86400 + 36000 + line, 60, "+442079460123") for day in range(10) for line in range(30)]
    rows += [(0, monday + 8 * 86400 + call // 4 * 610 + call, 600, "+252612345678") for call in range(40)]
    lines = [f"+4420794600{line:02},{start},{duration},{peer},out" for line, start, duration, peer in rows]
    Path("calls.csv").write_text("\n".join(["subscriber,start,duration,peer,direction", *lines]))
    Path("rates.csv").write_text("prefix,rate\n44,0.01\n252,2\n")
    return [(start + duration) * 1000 for _, start, duration, _ in rows[-40:]]


def test_the_money_lost_is_what_the_calls_before_the_first_alert_cost(cli):
    ends = write_a_raid()
    labels = ["+442079460000,fraud,2026-01-13T00:30:00Z,2026-01-14T08:00:00Z, PBX  Raid", "+442079460001,fraud,,,"]
    Path("labels.csv").write_text("\n".join(["subscriber,label,at,known,Kind", *labels]))
    prices = ("--rates", "rates.csv", "--region", "GB")
    cli("backtest", "calls.csv", "--labels", "labels.csv", *prices, "--report", "r.html")
    figures = json.loads(Path("r.json").read_text())
    on_the_raid = [alert for alert in figures["raised"] if alert["subject"].startswith(("+442079460000", "+252"))]
    first_alert = min(at for alert in on_the_raid if (at := parse_time(alert["at"], None)) >= ends[0])
    money = figures["money"]
    assert list(money["kinds"]) == ["pbx raid"]
    assert money["cost"] == 40 * 10 * 2
    assert 0 < money["lost"] == 20 * sum(end <= first_alert for end in ends) < money["cost"]
    assert money["share_lost_by_rule"] == 1 / 40
    assert money["labels_without_toll_calls"] == 1
    assert f"{money['share_lost']:.1%}" in Path("r.html").read_text()


def test_a_second_raid_takes_no_verdict_from_the_first_ones_label(cli):
    write_a_raid()
    earlier = [f"+442079460000,{1767571200 + 4 * 86400 + call},600,+5352000000,out" for call in range(8)]
    Path("calls.csv").write_text("\n".join([Path("calls.csv").read_text(), *earlier]))
    Path("labels.csv").write_text("subscriber,label,at\n+442079460000,fraud,2026-01-09T00:30:00Z")
    cli("backtest", "calls.csv", "--labels", "labels.csv", "--region", "GB", "--report", "r.html")
    figures = json.loads(Path("r.json").read_text())
    days = [alert["at"][:10] for alert in figures["raised"] if alert["about"] == "line"]
    assert figures["alerts"]["fraud"] == days.count("2026-01-09") > 0
    assert figures["alerts"]["unlabelled"] == days.count("2026-01-13") > 0


def test_with_no_labels_the_alerts_are_listed(cli):
    write_a_raid()
    shown = cli("backtest", "calls.csv", "--region", "GB", "--report", "r.html")
    figures = json.loads(Path("r.json").read_text())
    assert "+442079460000" in {alert["subject"] for alert in figures["raised"]}
    assert figures["money"] is None
    assert f"{sum(alert['cause'] == 'intruder' for alert in figures['raised'])} intruder" in Path("r.html").read_text()
    assert figures["raised"][0]["at"] in shown.out
    assert escape(figures["raised"][0]["summary"]) in Path("r.html").read_text()
