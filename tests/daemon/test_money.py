"""Money at risk in the daemon: what the budget and the allow-list hold back, and what Prometheus sees."""

import json
from types import SimpleNamespace

import pytest

from dialwatch.daemon import worker as worker_module
from dialwatch_core.calls import DAY, HOUR, MINUTE
from tests.across_lines import BEGAN, LINES, records
from tools.chaos.processes import until


def raid(line, number, calls, seconds):
    night_ms = BEGAN + 2 * DAY + 2 * HOUR
    return [
        {"subscriber": line, "start": night_ms + i * MINUTE, "duration": seconds, "peer": f"{number}{i:02}"}
        for i in range(calls)
    ]


def test_serious_money_passes_a_spent_budget_and_an_entry_for_habits(site, cli):
    site.settings |= {"region": "GB", "window": "14d", "audits": 0, "budget": 0}
    small, serious, habitual, allowed = LINES[:4]
    site.send_calls([call for call in records() if call["start"] < BEGAN + 2 * DAY])
    worker = site.start()
    site.drain()
    cli("allow", habitual, "--habits", *site.config)
    cli("allow", allowed, "--everything", *site.config)
    assert "its habits" in cli("allow", *site.config).out

    site.send_calls(raid(small, "+2327612340", 3, 150))
    site.send_calls(raid(serious, "+2526123450", 9, 1800))
    site.send_calls(raid(habitual, "+53512345", 9, 1800))
    site.send_calls(raid(allowed, "+2246212340", 9, 1800))
    site.drain()
    opened = [alert for alert in site.values("alerts") if alert["state"] == "open"]
    assert {alert["subscriber"] for alert in opened} == {serious, habitual}
    held = [json.loads(line) for line in cli("alerts", "--held", "--json", *site.config).out.splitlines()]
    assert [(one["subscriber"], one["held_by"]) for one in held] == [(allowed, "allow_list"), (small, "budget")]
    assert small in cli("alerts", "--held", *site.config).out

    assert worker.metric("opened_total", cause="intruder") == len(opened)
    assert worker.metric("escalations_total") == sum(alert["follows"] is not None for alert in opened)
    assert worker.metric("alerted_money_total") == pytest.approx(sum(alert["at_risk"] for alert in opened))
    held_money = pytest.approx(sum(one["at_risk"] for one in held), abs=0.01)
    until(lambda: worker.metric("money_at_risk", state="held") == held_money, "the gauge")


def test_an_alert_does_not_wait_for_the_commit_interval(site, monkeypatch):
    an_hour = SimpleNamespace(seconds=lambda span: 3600)
    monkeypatch.setattr(worker_module, "spans", an_hour)
    site.settings |= {"region": "GB", "audits": 0}
    site.send_calls(raid(LINES[0], "+2526123450", 9, 1800))
    site.start()
    assert until(lambda: site.values("alerts"), "the alert", pause=0.2)[0]["subscriber"] == LINES[0]
