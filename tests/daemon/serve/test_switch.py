"""The routes that a switch calls, and blocks that people make."""

import json
import socket
import time
from contextlib import ExitStack

import pytest
import requests

from dialwatch.serve import front, switch
from tests.daemon.serve.conftest import SOMALIA, TOKEN, raid
from tools.chaos.processes import Process, until

LINE = "+442079460123"
HOME = "02079460999"


def test_posted_calls_reach_the_topic_keyed_by_subscriber_or_none_does(site, serve):
    server = serve()
    good = raid("02079460123")
    start = {"subscriber": "201", "start": time.time(), "event": "start", "id": "a", "peer": SOMALIA}
    assert server.post(good).json() == {"accepted": 6}
    assert server.post(start).status_code == 202

    refused = server.post([*good, {"subscriber": "201", "start": time.time(), "event": "answer"}])
    assert refused.status_code == 400
    assert refused.json()["rejects"] == [{"index": 6, "reason": "missing_field", "detail": "id is missing"}]
    assert server.post(data=b"[{").status_code == 400
    assert server.post(good * 200).status_code == 413
    assert server.post(data=b" " * (1 << 20) + b"{}").status_code == 413
    assert sorted(message.key().decode() for message in site.messages("calls")) == [LINE] * 6 + ["201"]


def test_both_routes_need_the_token_and_the_probes_do_not(serve):
    server = serve()
    for token in ("", "Bearer wrong", f"Basic {TOKEN}", "Bearer \xe9"):
        headers = {"Authorization": token}
        assert server.get("/v1/gate?subscriber=1&peer=2", headers=headers).status_code == 401
        assert server.post(raid("201"), headers=headers).status_code == 401
        assert server.get("/healthz", headers=headers).ok
    assert {"/v1/gate", "/v1/calls"} <= server.get("/openapi.json").json()["paths"].keys()
    assert serve(serve={"address": "127.0.0.1:0"}).get("/v1/gate?subscriber=1&peer=2").status_code == 401


def test_a_block_holds_on_every_server_in_any_spelling_until_it_is_removed(site, serve, cli):
    servers = [serve(), serve()]
    cli("block", "020 7946 0123", "--for", "4h", "--reason", "hacked", "--author", "desk", *site.config)
    for server in servers:
        until(lambda server=server: not server.allows(LINE), "the block")
        assert not server.allows("sip:02079460123@pbx", "00252612345678")
        assert server.allows(LINE, HOME)
        assert server.allows("+442079460124")
    unescaped = servers[0].get(f"/v1/gate?subscriber={LINE}&peer={SOMALIA}").json()
    assert unescaped["allow"] is False
    question = f"/v1/gate?subscriber=&subscriber={LINE}&peer={SOMALIA}"
    assert servers[0].get(question, auth=("switch", TOKEN)).json() == unescaped
    assert servers[0].get(question, data="a body, which takes the framework's route").json() == unescaped
    assert not servers[0].allows(LINE, "-" * 5000 + SOMALIA)
    assert servers[0].get(f"/v1/gate?subscriber={LINE}").status_code == 400
    assert unescaped["reason"].startswith("high-cost calls from this line are blocked until")
    assert "7946" not in servers[0].get("/metrics").text

    listed = json.loads(cli("block", "--json", *site.config).out)
    assert (listed["target"], listed["author"], listed["reason"]) == (LINE, "desk", "hacked")
    cli("block", LINE, "--remove", *site.config)
    until(lambda: all(server.allows(LINE) for server in servers), "the lift")


def test_blocks_of_ranges_and_accounts_and_one_that_runs_out(site, serve, cli):
    server = serve()
    server.post([call | {"account": "firm"} for call in raid("201")])
    cli("block", "--range", "+3361", *site.config)
    cli("block", "--account", "firm", *site.config)
    cli("block", "203", "--for", "5s", *site.config)
    until(lambda: not server.allows("203"), "the blocks")
    assert not server.allows("anyone", "0033612345678")
    assert not server.allows("anyone", "0033612345678" + "1" * 20)
    assert not server.allows("201", SOMALIA + "1" * 8)
    assert server.allows("anyone", "0033712345678")
    assert not server.allows("201")
    assert not server.allows("202", account="firm")
    assert server.allows("202")
    until(lambda: server.allows("203"), "the block to run out")


def test_a_trunks_narrow_blocks_are_made_listed_and_lifted_one_by_one(site, serve, cli):
    def block(*words):
        return cli("block", *words, *site.config).out

    server = serve()
    caller, france = "+447700900123", "+33612345678"
    assert f"All calls from line gw with caller id {caller} are blocked" in block("gw", "--caller-id", "07700 900123")
    block("gw", "--destination", "0084")
    block("gw", "--destination", "+84", "--for", "1h")
    block("gw")
    assert "Its other blocks still hold (2)" in block("gw", "--remove")
    listed = [json.loads(line) for line in block("--json").splitlines()]
    assert [(one["caller_id"], one["destination"]) for one in listed] == [(None, "+84"), (caller, None)]
    assert "gw  line  all calls to +84  active" in block()
    until(lambda: not server.allows("gw", "+84912345678") and server.allows("gw"), "the blocks and the lift")
    question = f"/v1/gate?subscriber=gw&peer={france}&caller_id={caller}"
    answer = server.get(question).json()
    assert answer["reason"].startswith("calls from this line with this caller id are blocked until")
    assert server.get(question, data="a body, which takes the framework's route").json() == answer
    assert server.allows("gw", france, caller_id="+447700900124")

    block("gw", "--caller-id", "00447700900123", "--remove")
    until(lambda: server.allows("gw", france, caller_id=caller), "the lift")
    assert not server.allows("gw", "+84912345678")


def test_nothing_blocks_an_emergency_call(site, serve, cli):
    server = serve(actions={"never_block": ["0800 123 456"]})
    cli("block", LINE, "--all-calls", *site.config)
    cli("block", "--range", "+4411", *site.config)
    until(lambda: not server.allows(LINE, HOME), "the block")
    numbers = [
        "999",
        "112",
        "911",
        "9999",
        "+44112",
        "tel:112",
        "sip:999@pbx",
        "urn:service:sos.fire",
        "141999",
        "18001999",
    ]
    assert [number for number in [*numbers, "+44800123456"] if not server.allows(LINE, number)] == []


def test_calls_pass_and_posts_are_refused_without_kafka(serve, closed_port, monkeypatch):
    monkeypatch.setattr("dialwatch.serve.service.LOADING_SECONDS", 0)
    monkeypatch.setattr("dialwatch.kafka.cluster.PATIENCE_SECONDS", 0)  # so that its jobs end with it
    server = serve(wait=False, brokers=f"127.0.0.1:{closed_port}")
    assert server.allows(LINE)
    assert server.get("/readyz").status_code == 503
    assert server.post(raid(LINE)).status_code == 503


@pytest.mark.parametrize(
    "words",
    [
        ("--remove",),
        ("--caller-id", "07700900123"),
        ("--range", "+84", "--destination", "+849"),
        ("gw", "--caller-id", " "),
        ("gw", "--destination", ""),
        ("1", "--range", "+33"),
        ("1", "--for", "soon"),
        ("1", "--for", "0s"),
        ("1", "--remove", "--for", "1h"),
    ],
)
def test_a_block_that_makes_no_sense_is_refused(site, cli, words):
    assert cli("block", *words, *site.config, status=2).err.count("\n") == 1


def test_silent_connections_and_a_crowd_of_posts_keep_nobody_out(serve, monkeypatch):
    monkeypatch.setattr(front, "MOST_CONNECTIONS", 30)
    monkeypatch.setattr(switch, "MOST_POSTS", 3)
    server = serve()
    address = ("127.0.0.1", int(server.url.rpartition(":")[2]))
    question = f"GET /v1/gate?subscriber=1&peer=2 HTTP/1.1\r\nAuthorization: Bearer {TOKEN}\r\n\r\n".encode()
    post = f"POST /v1/calls HTTP/1.1\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: 2\r\n\r\n".encode()
    with ExitStack() as stack:

        def connect(sent):
            connection = stack.enter_context(socket.create_connection(address, timeout=30))
            connection.sendall(sent)
            return connection

        asking = connect(question)
        assert asking.recv(1000).endswith(b'{"allow":true}')
        unfinished = [connect(post) for _ in range(3)]
        silent = [connect(b"GET /v1/ga" * (i % 2)) for i in range(90)]
        assert silent[0].recv(1) == b""
        asking.sendall(question[:9])
        assert server.get("/healthz").ok
        asking.sendall(question[9:])
        assert asking.recv(1000).endswith(b'{"allow":true}')
        busy = server.post([])
        assert (busy.status_code, busy.headers["Retry-After"]) == (503, "1")
        assert server.allows(LINE)
        for connection in unfinished:
            connection.sendall(b"[]")
            assert connection.recv(1000).startswith(b"HTTP/1.1 202")
        assert server.post([]).status_code == 202
        assert connect(b"GET /" + b"a" * (front.MOST_HEAD_BYTES - 5)).recv(1000).startswith(b"HTTP/1.1 431")


def test_the_gate_answers_while_the_rest_of_serve_is_frozen_and_ends_with_it(site, cli):
    site.settings["serve"] = {"address": "127.0.0.1:0", "switch_token": TOKEN}
    cli("block", "201", *site.config)
    server = Process(site.folder, site.settings, subcommand="serve")
    site.processes.append(server)
    url = f"http://127.0.0.1:{server.port}"
    with requests.Session() as session:
        session.trust_env = False
        session.auth = ("switch", TOKEN)

        def allows():
            return session.get(f"{url}/v1/gate?subscriber=201&peer={SOMALIA}", timeout=30).json()["allow"]

        until(lambda: server.ready, "the gate")
        server.freeze()
        assert not allows()
        server.thaw()
        assert session.post(f"{url}/v1/calls", json=raid("201"), timeout=30).status_code == 202
        assert not allows()
        assert server.metric("dialwatch_gate_answers_total", outcome="refused") == 2
    server.kill()

    def is_free():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", server.port)) != 0

    until(is_free, "the gate's process to end")
