"""deploy/kamailio in real Kamailio, between SIPp as the callers and SIPp as the carrier, all on loopback."""

import os
import shutil
import socket
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.conftest import needs
from tests.daemon.serve.conftest import SOMALIA, TOKEN, raid
from tests.daemon.serve.test_cases import PAGE
from tests.page.visitor import Visitor, be_patient, path_of
from tools.chaos.processes import until

HERE = Path(__file__).parent
CONFIG = HERE.parents[2] / "deploy" / "kamailio" / "kamailio.cfg"
REDIRECT = CONFIG.with_name("redirect.cfg")
KAMAILIO = shutil.which("kamailio", path=f"{os.environ['PATH']}:/usr/sbin")


def free_port():
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def sipp(scenario, port):
    on_loopback = ["-i", "127.0.0.1", "-bind_local", "-mi", "127.0.0.1", "-ci", "127.0.0.1"]
    return ["sipp", "-sf", scenario, "-p", str(port), *on_loopback, "-nostdin", "-timeout", "120s"]


class Switch:
    def __init__(self, stack, folder, url, config=CONFIG, **variables):
        self.stack = stack
        self.folder = folder
        self.port = free_port()
        self.incoming_port, carrier_port = free_port(), free_port()
        if config == CONFIG:
            self.run(sipp(HERE / "carrier.xml", carrier_port), "carrier")
        environment = {"DIALWATCH_URL": url, "DIALWATCH_TOKEN": TOKEN, "CARRIER": f"sip:127.0.0.1:{carrier_port}"}
        environment |= {"DIALWATCH_INCOMING_PORT": str(self.incoming_port), **variables}
        command = [KAMAILIO, "-DD", "-E", "-f", config, "-n", "2", "-Y", folder]
        command += [word for port in (self.port, self.incoming_port) for word in ("-l", f"udp:127.0.0.1:{port}")]
        self.run(command, "kamailio", environment)

    def run(self, command, name, environment=None):
        log = self.stack.enter_context((self.folder / f"{name}.out").open("wb"))
        process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log, env=environment)
        self.stack.callback(process.wait, 60)
        self.stack.callback(process.terminate)
        return process

    def ask(self, line, number, *headers, incoming=False):
        """A redirect server's answer. With no line, From has no user."""
        port = self.incoming_port if incoming else self.port
        return " ".join(self.call(line, number, headers=headers, scenario="switch.xml", port=port))

    def call(self, line, number, calls=1, seconds=1, headers=(), scenario="caller.xml", port=None):
        """What became of each call. The number may be a URN or a tel URI."""
        name = self.folder / uuid.uuid4().hex
        scenario = (HERE / scenario).read_text().replace("[hold]", str(1000 * seconds))
        scenario = scenario.replace("    Contact:", "".join(f"    {header}\n" for header in headers) + "    Contact:")
        if not line:
            scenario = scenario.replace("[line]@", "")
        if number.startswith(("urn:", "tel:")):
            scenario = scenario.replace("sip:[service]@[remote_ip]:[remote_port]", number)
        name.with_suffix(".xml").write_text(scenario)
        who = ["-key", "line", line, "-s", number.rpartition(":")[2], "-m", str(calls), "-l", str(calls)]
        logging = ["-trace_logs", "-log_file", name.with_suffix(".log")]
        command = [*sipp(name.with_suffix(".xml"), free_port()), *who, *logging, f"127.0.0.1:{port or self.port}"]
        assert self.run(command, name.name).wait(130) == 0, (self.folder / "kamailio.out").read_text()[-3000:]
        return name.with_suffix(".log").read_text().split()


@pytest.fixture
def switch(tmp_path):
    needs(None if KAMAILIO and shutil.which("sipp") else "Kamailio and SIPp are not installed")
    with ExitStack() as stack:
        yield lambda *given, **variables: Switch(stack, tmp_path, *given, **variables)


def test_a_raid_is_alerted_cut_and_refused_and_other_calls_pass(site, serve, switch):
    site.settings["actions"] = {"block_over": 0.5}
    server = serve()
    worker = site.start()
    worker.reach("ready", 1)
    kamailio = switch(server.url)
    assert kamailio.call("201", "02079460123", calls=2) == ["finished"] * 2
    assert kamailio.call("202", "0033612345678") == ["finished"]

    assert kamailio.call("203", "00252612345678", calls=6, seconds=100) == ["cut"] * 6
    assert kamailio.call("203", "00252612345679") == ["refused"]
    assert kamailio.call("203", "999") == ["finished"]
    assert kamailio.call("203", "02079460123") == ["finished"]
    worker.reach("calls_total", 11, outcome="counted")
    until(lambda: not worker.metric("calls_in_progress"), "every end")
    assert {alert["subscriber"] for alert in site.values("alerts")} == {"203"}
    assert "to Somalia" in site.values("alerts")[0]["summary"]

    server.stop()
    assert kamailio.call("203", "00252612345678") == ["finished"]


def test_help_passes_a_block_of_all_calls_and_a_caller_id_is_cut_and_refused(site, serve, switch, cli):
    server = serve()
    cli("block", "203", "--all-calls", *site.config)
    until(lambda: not server.allows("203"), "the block")
    kamailio = switch(server.url)
    assert kamailio.call("203", "02079460123") == ["refused"]
    assert kamailio.call("203", "tel:12345;phone-context=+2526123") == ["refused"]
    assert kamailio.call("203", "-" * 300 + "00252612345678") == ["refused"]
    assert kamailio.call("203", "111") == ["finished"]
    assert kamailio.call("203", "urn:service:sos.fire") == ["finished"]

    # In this configuration, a line shows its own name as its caller id.
    cli("block", "205", "--caller-id", "204", *site.config)
    with ThreadPoolExecutor() as threads:
        long_call = threads.submit(kamailio.call, "204", "0033612345678", seconds=100)
        assert kamailio.call("205", "0033612345678") == ["finished"]
        until(lambda: ("204", "answer") in [(c["subscriber"], c["event"]) for c in site.values("calls")], "its answer")
        cli("block", "204", "--caller-id", "204", *site.config)
        assert long_call.result() == ["cut"]
    assert kamailio.call("204", "02079460123") == ["refused"]


def test_events_keep_their_order_through_an_outage(site, serve, switch):
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{bound.getsockname()[1]}"
        kamailio = switch(f"http://{address}")
        for _ in range(3):
            assert kamailio.call("203", "%2B252612345678") == ["finished"]
    serve(serve={"address": address, "switch_token": TOKEN})
    until(lambda: len(site.values("calls")) == 9, "every event")
    events = site.values("calls")
    assert [event["event"] for event in events] == ["start", "answer", "end"] * 3
    assert [event["start"] for event in events] == sorted(event["start"] for event in events)
    assert {event["peer"] for event in events} == {"+252612345678"}
    assert {(event["caller_id"], event["source_ip"]) for event in events} == {("203", "127.0.0.1")}
    assert [event.get("sip_code") for event in events] == [None, None, 200] * 3


POLICY = """
[profiles.shop]
destinations = ["FR"]
action = "block"

[profiles.kiosk]
calls_a_minute = 2
action = "block"

[accounts]
"S*" = "shop"

[lines]
"207" = "kiosk"
"209" = "shop"
"""


def test_from_a_policy_change_and_from_a_block_on_the_page_to_a_refused_call(site, serve, switch, cli, monkeypatch):
    def call(number, line="206", **more):
        return proxy.call(line, number, headers=["X-Account: S1"], **more)

    be_patient(monkeypatch)
    server = serve(serve=PAGE)
    site.start().reach("ready", 1)
    proxy = switch(server.url)
    redirect = switch(server.url, REDIRECT, DIALWATCH_SWITCHES="127.0.0.1/32")
    with ThreadPoolExecutor() as threads:
        long_call = threads.submit(call, "005351234567", seconds=60)
        until(lambda: "answer" in [event["event"] for event in site.values("calls")], "its answer")
        (proxy.folder / "policy.toml").write_text(POLICY)
        cli("policy", proxy.folder / "policy.toml", *site.config)
        assert long_call.result() == ["cut"]
    assert call("005351234567", "208") == ["refused"]
    assert call("0033612345678") + call("112") == ["finished"] * 2
    assert redirect.ask("208", "005351234567", "X-Account: S1") == "603"
    assert redirect.ask("208", "005351234567", "X-Account: T1") == "404"
    forwarded = "Diversion: <sip:209@pbx>"
    assert [redirect.ask(caller, "005351234567", forwarded) for caller in ("207", "210")] == ["603"] * 2
    # Neither the carrier's challenge nor the questions about calls that are up count as further calls.
    assert sorted(call("02079460123", "207", calls=3, seconds=3)) == ["finished", "finished", "refused"]
    refusal = {"subscriber": "208", "account": "S1", "duration": 0, "sip_code": 603}
    until(lambda: any(refusal.items() <= event.items() for event in site.values("calls")), "word of the refusal")

    server.post(raid("201"))
    ana = Visitor(server.url, "ana")
    until(lambda: "Somalia" in ana.open(path_of("201")).text, "the case")
    assert redirect.ask("201", SOMALIA) == "404"
    assert ana.open(path_of("201")).decide("block").status == 200
    until(lambda: not server.allows("201"), "the block")
    assert (proxy.call("201", SOMALIA), redirect.ask("201", SOMALIA)) == (["refused"], "603")

    cli("block", "--from", "+25261", *site.config)
    until(lambda: not server.allows("201", direction="in"), "the block of its rings")
    assert proxy.call(SOMALIA, "201", headers=["X-Direction: in"]) == ["refused"]
    assert proxy.call(SOMALIA, "206", headers=["X-Direction: in"]) == ["finished"]  # which has called 112


def test_a_redirect_server_refuses_or_sends_on_and_goes_on_when_the_gate_is_down(site, serve, switch, cli):
    server = serve()
    cli("block", "203", "--all-calls", *site.config)
    cli("block", "--from", "+25261", *site.config)
    until(lambda: not server.allows("204", direction="in"), "the blocks")
    networks = "192.0.2.0/24,127.0.0.1/32"
    redirect = switch(server.url, REDIRECT, DIALWATCH_SWITCHES=networks, DIALWATCH_NEXT_HOP="127.0.0.1:5070")

    def onward(user):
        return f"302 Contact: <sip:{user}@127.0.0.1:5070>"

    assert redirect.ask("203", SOMALIA) == redirect.ask("203", f"tel:{SOMALIA}") == "603"
    assert redirect.ask("204", f"{SOMALIA};npdi") == onward(f"{SOMALIA};npdi")
    assert redirect.ask("anonymous", SOMALIA, "P-Asserted-Identity: <sip:203@pbx>") == "603"
    assert redirect.ask("+33612345678", SOMALIA, "Diversion: <sip:203@pbx>;reason=unconditional") == "603"
    assert redirect.ask("204", SOMALIA, "P-Asserted-Identity: <sip:pbx>", "Diversion: <sip:pbx>") == onward(SOMALIA)
    assert redirect.ask("203", SOMALIA, "P-Asserted-Identity: <sip:pbx>", "Diversion: <sip:pbx>") == "603"
    for _ in range(3):  # a call that names no line is not taken for the one before it
        assert [redirect.ask(line, SOMALIA) for line in ("203", "203", "")] == ["603", "603", onward(SOMALIA)]
    assert "ERROR" not in (redirect.folder / "kamailio.out").read_text()
    assert redirect.ask("203", "urn:service:sos") == "302 Contact: <urn:service:sos>"

    assert redirect.ask(SOMALIA, "204", incoming=True) == "603"
    assert redirect.ask("anonymous", "204", f"P-Asserted-Identity: <tel:{SOMALIA}>", incoming=True) == "603"
    assert redirect.ask("+33612345678", "204", incoming=True) == onward("204")
    assert redirect.ask(SOMALIA, "204", "Priority: psap-callback", incoming=True) == onward("204")
    assert redirect.ask("204", "999") == onward("999")
    until(lambda: server.allows("204", direction="in"), "word of the call for help")
    assert redirect.ask(SOMALIA, "204", incoming=True) == onward("204")

    assert switch(server.url, REDIRECT, DIALWATCH_SWITCHES="192.0.2.0/24").ask("203", SOMALIA) == "404"
    server.stop()
    assert redirect.ask("203", SOMALIA) == onward(SOMALIA)
