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
from tests.daemon.serve.conftest import TOKEN
from tools.chaos.processes import until

HERE = Path(__file__).parent
CONFIG = HERE.parents[2] / "deploy" / "kamailio" / "kamailio.cfg"
KAMAILIO = shutil.which("kamailio", path=f"{os.environ['PATH']}:/usr/sbin")


def free_port():
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def sipp(scenario, port):
    on_loopback = ["-i", "127.0.0.1", "-bind_local", "-mi", "127.0.0.1", "-ci", "127.0.0.1"]
    return ["sipp", "-sf", scenario, "-p", str(port), *on_loopback, "-nostdin", "-timeout", "120s"]


class Switch:
    def __init__(self, stack, folder, url):
        self.stack = stack
        self.folder = folder
        self.port = free_port()
        carrier_port = free_port()
        self.run(sipp(HERE / "carrier.xml", carrier_port), "carrier")
        environment = {"DIALWATCH_URL": url, "DIALWATCH_TOKEN": TOKEN, "CARRIER": f"sip:127.0.0.1:{carrier_port}"}
        command = [KAMAILIO, "-DD", "-E", "-f", CONFIG, "-l", f"udp:127.0.0.1:{self.port}", "-Y", folder]
        self.run(command, "kamailio", environment)

    def run(self, command, name, environment=None):
        log = self.stack.enter_context((self.folder / f"{name}.out").open("wb"))
        process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log, env=environment)
        self.stack.callback(process.wait, 60)
        self.stack.callback(process.terminate)
        return process

    def call(self, line, number, calls=1, seconds=1):
        """What became of each call. The number may be a URN or a tel URI."""
        name = self.folder / uuid.uuid4().hex
        scenario = (HERE / "caller.xml").read_text().replace("[hold]", str(1000 * seconds))
        if number.startswith(("urn:", "tel:")):
            scenario = scenario.replace("sip:[service]@[remote_ip]:[remote_port]", number)
        name.with_suffix(".xml").write_text(scenario)
        who = ["-key", "line", line, "-s", number.rpartition(":")[2], "-m", str(calls), "-l", str(calls)]
        logging = ["-trace_logs", "-log_file", name.with_suffix(".log")]
        command = [*sipp(name.with_suffix(".xml"), free_port()), *who, *logging, f"127.0.0.1:{self.port}"]
        assert self.run(command, name.name).wait(130) == 0, (self.folder / "kamailio.out").read_text()[-3000:]
        return name.with_suffix(".log").read_text().split()


@pytest.fixture
def switch(tmp_path):
    needs(None if KAMAILIO and shutil.which("sipp") else "Kamailio and SIPp are not installed")
    with ExitStack() as stack:
        yield lambda url: Switch(stack, tmp_path, url)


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
    worker.reach("calls_total", 10, outcome="counted")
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
