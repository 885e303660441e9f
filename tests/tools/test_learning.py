import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from dialwatch_core.calls import HOUR
from tools.compare import learning, months
from tools.compare.attacks import ATTACK


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(months, "CACHE", tmp_path)
    monkeypatch.setattr(learning, "DETAILS", tmp_path)
    return tmp_path


def test_an_alert_on_a_flooded_line_is_true_only_once_the_flood_has_begun(folder):
    traffic = months.month("development", 100, 50, 2, False, True)
    floods = traffic.costless
    first = floods.calls[floods.fraud_of_call == floods.kinds.index("flood_call_centre")][0]
    line = floods.ledger.lines[first["line"]]
    alerts = [{"id": str(ms), "subscriber": line, "at": int(first["end_ms"]) + ms} for ms in (-HOUR, 0)]
    labels = learning.true_verdicts(traffic, [*alerts, {"id": "r", "range": "+252", "at": 0}], 0)
    assert [label.fraud for label in labels] == [False, True]
    assert all(label.known > label.at for label in labels)


def test_false_alerts_are_for_ten_thousand_honest_lines_in_each_period():
    alerts = [{"day": day, "cause": "novelty", "on": "hotel"} for day in (0, 6, 7, 14)]
    rates = learning._false_rates([learning.Run(np.zeros(0, ATTACK), np.zeros(0, ATTACK), alerts, np.full(21, 1000))])
    assert rates["first week"] == rates["first week, by novelty"] == pytest.approx(20 / 7)
    assert rates["from the third week"] == pytest.approx(10 / 7)
    assert rates["all, on hotel"] == pytest.approx(40 / 21)


def test_the_experiment_reports_and_lists_each_run(folder):
    with ThreadPoolExecutor(1) as pool:
        figures = learning.learning(pool, "development", [100], [True], 50, 1, ["codebook", "roles", "verdicts"])
    title = "learning, development, with the deck"
    on, off = (figures[f"{title}, {run}: costless fraud"]["alerted"] for run in ("no labels", "without the codebook"))
    assert on > off
    assert figures[f"{title}, without roles: costless fraud"]["attacks"] == [9]
    assert len(figures[f"{title}, with verdicts: against none"]["more false alerts, by seed"]) == 1
    rows = map(json.loads, (folder / "development-100-no-labels.jsonl").read_text().splitlines())
    assert {"sim_box_new", "pbx_raid"} <= {row.get("kind") for row in rows}
