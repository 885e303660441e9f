"""Blocks that the workers make, and calls in progress on a real broker."""

import json
import time

from tests.daemon.serve.conftest import SOMALIA, raid
from tests.daemon.serve.test_cases import PAGE
from tests.page.visitor import Visitor, be_patient, path_of
from tools.chaos.processes import until


def blocks(cli, site, *flags):
    return {
        block["target"]: block
        for block in map(json.loads, cli("block", "--json", *flags, *site.config).out.splitlines())
    }


def answers(line, start):
    event = {"subscriber": line, "start": start, "event": "answer", "direction": "out"}
    return [event | {"peer": f"{SOMALIA[:-1]}{i}", "id": f"{line}-{i}"} for i in range(6)]


def test_nothing_is_blocked_unless_asked_and_a_report_refuses_nothing(site, serve, cli):
    server = serve()
    worker = site.start()
    server.post(raid("201"))
    worker.reach("opened_total", 1)
    site.drain()
    worker.stop()
    assert blocks(cli, site) == {}

    worker = site.start(actions={"block_over": 20, "report_only": True})
    server.post(raid("202"))
    until(lambda: server.allows("202") and server.metric("gate_answers_total", outcome="reported"), "the report")
    assert {line: block["state"] for line, block in blocks(cli, site).items()} == {"202": "report_only"}


def test_the_cap_outlives_a_restart_and_a_normal_verdict_lifts_a_block_for_good(site, serve, cli):
    site.settings["actions"] = {"block_over": 20, "blocks_an_hour": 2}
    server = serve()
    worker = site.start()
    server.post(raid("200", hours_ago=30))
    worker.reach("automatic_blocks_total", 1, outcome="too_old")
    server.post(raid("201") + raid("202"))
    until(lambda: not server.allows("201") and not server.allows("202"), "two blocks")
    assert server.allows("201", "02079460123")
    worker.stop()

    worker = site.start()
    server.post(raid("203"))
    worker.reach("automatic_blocks_total", 1, outcome="capped")
    cli("label", "201", "normal", *site.config)
    until(lambda: server.allows("201"), "the lift")
    server.post([call | {"start": call["start"] + 600} for call in raid("201")])
    cli("allow", "202", "--for", "1d", *site.config)
    until(lambda: server.allows("202"), "the second lift")
    site.drain()
    assert {line: block["state"] for line, block in blocks(cli, site, "--ended").items()} == {
        "201": "lifted",
        "202": "lifted",
    }
    cli("forget", "201", *site.config)
    assert blocks(cli, site, "--ended").keys() == {"202"}


def test_a_block_holds_again_when_what_lifted_it_is_taken_back_unless_a_person_lifted_it(site, serve, cli, monkeypatch):
    def decide(verb, allows):
        assert ana.open(path_of("201")).decide(verb).status == 200
        until(lambda: server.allows("201") == allows, f"the gate, after {verb}")

    be_patient(monkeypatch)
    site.settings["actions"] = {"block_over": 20}
    server = serve(serve=PAGE)
    site.start()
    server.post(raid("201"))
    site.drain()
    ana = Visitor(server.url, "ana")
    until(lambda: not server.allows("201") and "status good" in ana.open(path_of("201")).html, "the block")
    until(lambda: "dialwatch blocked" in ana.open(path_of("201")).text, "the case")
    for count, (lifting, reversing) in enumerate((("normal", "undo"), ("allow", "undo"), ("normal", "fraud")), 1):
        decide(lifting, True)
        decide(reversing, False)
        until(lambda n=count: ana.open(path_of("201")).text.count("dialwatch undid this") == n, "the history")
    decide("unblock", True)
    decide("normal", True)
    decide("undo", True)
    assert blocks(cli, site) == {}


def test_spend_accrues_in_silence_and_across_a_restart_but_not_for_history(site, serve, cli, tmp_path):
    (tmp_path / "deck.csv").write_text("prefix,rate,increment\n44,0.01,1/1\n252,60,1/1\n")
    site.settings |= {"actions": {"block_over": 50}, "price_scale": 100}
    server = serve()
    worker = site.start()
    worker.reach("ready", 1)
    began = time.time()
    ended = [event | {"event": "end", "duration": 1} for event in answers("203", began - 1)]
    server.post(answers("201", began) + answers("202", began - 86400) + ended + answers("203", began - 1))
    worker.reach("call_events_total", 18)
    site.drain()
    worker.stop()

    worker = site.start()
    until(lambda: not server.allows("201"), "the block")
    assert time.time() - began > 50 / 6  # six calls cost 6 a second
    assert blocks(cli, site).keys() == {"201"}
    server.post([event | {"event": "end", "duration": 9} for event in answers("201", began)])
    worker.reach("followed_calls_total", 6, fate="ended")
    site.drain()
    assert len(site.values("scores")) == 12


def test_an_attack_on_an_account_blocks_all_its_lines_until_it_is_allowed(site, serve, cli):
    site.settings["actions"] = {"block_account_over": 20}
    server = serve()
    site.start()
    start = int(time.time()) - 4000
    call = {"account": "firm", "direction": "out", "duration": 600}
    server.post(call | {"subscriber": "299", "start": start, "peer": "02079460123"})
    for line in range(8):
        server.post(call | {"subscriber": f"20{line}", "start": start + 400 * line, "peer": f"+2526{line}2345678"})
    until(lambda: not server.allows("299"), "the block of a line that the attack has not used")
    assert not server.allows("new", account="firm") and server.allows("299", "02079460123") and server.allows("300")
    assert [(block["kind"], block["automatic"]) for block in blocks(cli, site).values()] == [("account", True)]
    cli("allow", "firm", "--everything", *site.config)
    until(lambda: server.allows("299"), "the lift")


def test_a_callers_block_gives_way_on_every_server_to_the_call_back_after_a_call_for_help(site, serve, cli):
    first, second = serve(), serve()
    assert "from +25261 to any line" in cli("block", "--from", "0025261", *site.config).out
    until(lambda: not second.allows("201", direction="in"), "the block")
    assert second.allows("201") and second.allows("201", direction="out")
    assert second.get("/v1/gate?subscriber=201&peer=1&direction=up").status_code == 400
    assert first.allows("201", "112")
    until(lambda: second.allows("201", direction="in"), "word of the call for help")
    assert not second.allows("202", direction="in")
    cli("block", "--from", "+25261", "--remove", *site.config)
    until(lambda: second.allows("202", direction="in"), "the lift")
