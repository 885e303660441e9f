"""Ordinary mistakes in running a group, which must not go unnoticed."""

import json
import time

import pytest

from dialwatch.kafka import agreement, sender
from dialwatch.kafka.rates import RatesTopic
from dialwatch.serve import service
from dialwatch.serve.context import Context
from dialwatch.settings import settings_from
from dialwatch.settings.shared import Shared
from tests.records.pbx import Pbx
from tools.chaos.processes import until


def test_settings_that_mean_the_same_agree():
    one = {"max_in_progress": "240m", "ceilings": {"prefixes": "+881,+882"}, "http": "127.0.0.1:1", "region": "uk"}
    other = {"ceilings": {"prefixes": ["+882", "+881"]}, "actions": {"never_block": ["123"]}, "region": "GB"}
    assert Shared.of(settings_from(one)).texts == Shared.of(settings_from(other)).texts
    assert Shared.of(settings_from({})).texts == {}


def test_no_process_works_with_other_settings_than_its_groups(site, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(agreement, "SESSION_MS", -2000)
    for name, price in ("a", 0.5), ("b", 0.6):
        (tmp_path / name).write_text(f"prefix,rate\n252,{price}\n")
    site.settings |= {"region": "GB", "kafka": {"fetch.wait.max.ms": 100}}
    first = site.start(rates=str(tmp_path / "a"))
    first.reach("ready", 1)
    assert "risk_threshold is 50 here, and not set in the group" in site.start(risk_threshold=50).complaint()
    second = site.start(rates=str(tmp_path / "b"))
    second.reach("rate_decks_total", 1, outcome="refused")
    assert RatesTopic(site.cluster).live().file_name == "a"

    elsewhere = Context.of(settings_from(site.settings | {"region": "US", "serve": {"address": "127.0.0.1:0"}}))
    with pytest.raises(agreement.Disagreement, match="region is US here"), service.running(elsewhere, elsewhere.stop):
        pass
    site.settings["region"] = "US"
    assert "region is US here, and GB in the group" in cli("block", "2025550123", *site.config, status=2).err
    assert "--rebuild" in cli("settings", "--apply", *site.config, status=2).err
    del site.settings["region"]
    assert "line +442079460123" in cli("block", "02079460123", *site.config).out

    site.settings |= {"region": "GB", "risk_threshold": 50}
    assert "change  risk_threshold is 50 here" in cli("check", "--stopped", *site.config, status=1).out
    assert "risk_threshold = 50" in cli("settings", "--apply", *site.config).out
    assert "settings have changed" in first.complaint()
    assert "settings have changed" in second.complaint()
    site.start(risk_threshold=60)  # alone, it needs no command
    until(lambda: RatesTopic(site.cluster).settings().judging.get("risk_threshold") == "60", "the new settings")


def calls_of(lines):
    return [{"subscriber": line, "start": int(time.time()) - 60, "duration": 10} for line in lines]


def test_workers_notice_two_partitioners_and_go_on_once_there_is_one(site, cli):
    records = [(call["subscriber"], json.dumps(call)) for call in calls_of(map(str, range(1000, 1040)))]
    worker = site.start()
    worker.reach("ready", 1)
    site.send("calls", records)
    site.send("calls", records, "consistent_random")
    assert "one partitioner" in worker.complaint()
    worker = site.start()
    worker.reach("ready", 1)
    site.send("calls", records)
    site.drain()
    assert worker.metric("ready")


def test_check_tells_two_spellings_from_two_partitioners(site, cli):
    site.settings["region"] = "GB"
    site.send_calls(calls_of(f"{lead}20794601{i:02}" for i in range(20) for lead in ("0", "+44")))
    said = " ".join(cli("check", "--stopped", *site.config, status=1).out.split())
    assert "different spellings" in said
    assert "partitioner" not in said


def test_produce_stops_before_it_sends_what_it_would_have_sent_again(site, cli, tmp_path, monkeypatch):
    pbx = Pbx(1)
    for i in range(300):
        pbx.anything(100 * i)
    (tmp_path / "Master.csv").write_text("\n".join(pbx.rows()) + "\n")
    command = ["produce", "Master.csv", "--format", "asterisk", "--timezone", "UTC", *site.config]
    site.create()
    for flags in [], ["--follow", "--checkpoint", "place"]:
        said = cli(*command, *flags, status=2).err
        assert "nothing was sent" in said
        assert "try --trunks" in said
    assert site.messages("calls") == []

    def interrupted(sender):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(sender.Sender, "flush", interrupted)
        said = cli(*command, "--trunks", "carrierA,gw-*", status=130).err
    assert f"Stopped after sending up to {len(pbx.calls)} records" in said
    assert "Sent" in cli(*command, "--force").out
