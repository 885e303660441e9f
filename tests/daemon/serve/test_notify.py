"""Notifications, to receivers on loopback. The signature is checked by the specification's own library."""

import base64
import email
import json
import socket
import threading
import time
from contextlib import contextmanager
from dataclasses import replace
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from aiosmtpd.controller import Controller
from standardwebhooks import Webhook

from dialwatch.cases.topic import read_stored
from dialwatch.errors import UserError
from dialwatch.kafka import topics
from dialwatch.notify import notices, notifier, retries
from dialwatch.notify.receivers import NotDelivered, senders_for
from dialwatch.records.times import now_ms
from dialwatch.settings import load_settings, settings_from
from dialwatch.storage.blocks import Block
from dialwatch.storage.envelope import pack
from tests.cases.records import part
from tests.daemon.serve.conftest import TOKEN
from tests.page import figures
from tests.page.program import TOKENS, Program
from tests.page.visitor import be_patient
from tools.chaos.processes import until

SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()


class Hook(ThreadingHTTPServer):
    status = 204
    retry_after = None

    def status_for(self, payload):
        return self.status

    def __init__(self):
        super().__init__(("127.0.0.1", 0), HookHandler)
        self.attempts = []
        self.settings = {"url": f"http://127.0.0.1:{self.server_port}/private-path", "secret": SECRET}

    def delivered(self):
        return [payload for _, payload, status in self.attempts if status == 204]

    def told(self):
        """The id of each alert, whether it came alone or in a summary."""
        return [name for payload in self.delivered() for name in payload["data"].get("ids") or [payload["data"]["id"]]]


class HookHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        payload = Webhook(SECRET).verify(body, dict(self.headers))
        status = self.server.status_for(payload)
        self.server.attempts.append((self.headers["webhook-id"], payload, status))
        self.send_response(status)
        if self.server.retry_after:
            self.send_header("Retry-After", self.server.retry_after)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def listening_hook():
    with Hook() as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture
def hook():
    with listening_hook() as server:
        yield server


@pytest.fixture
def mailbox():
    class Mailbox(list):
        async def handle_RCPT(self, server, session, envelope, address, options):
            if address.startswith("dead"):
                return "550 No such user"
            envelope.rcpt_tos.append(address)
            return "250 OK"

        async def handle_DATA(self, server, session, envelope):
            self.append(email.message_from_bytes(envelope.content))
            return "250 OK"

    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    box = Mailbox()
    box.url = f"mailto://127.0.0.1:{port}?from=dialwatch@example.org&to=desk@example.org&format=text"
    controller = Controller(box, "127.0.0.1", port, ready_timeout=60)
    controller.start()
    yield box
    controller.stop()


def send(site, numbers, at_risk=100, **more):
    alert = {"state": "open", "at": "2026-01-05T02:10:00Z", "score": 0.5, "reasons": [], "at_risk": at_risk}
    alerts = [
        alert | {"id": f"a{n}", "subscriber": f"20{n}", "summary": f"{n} calls to Somalia", **more} for n in numbers
    ]
    site.send("alerts", [(alert["subscriber"], json.dumps(alert)) for alert in alerts])


def test_a_dead_receiver_delays_no_other_and_gets_its_alerts_later_under_the_same_id(site, serve, hook, mailbox):
    hook.status = 500
    notify = {"hook": hook.settings | {"over": 50}, "mail": {"url": mailbox.url, "over": 50}}
    send(site, [1], at_risk=10)
    send(site, [2], audit=True)
    send(site, [3], state="closed")
    send(site, [4])
    server = serve(notify=notify)
    until(lambda: mailbox and len(hook.attempts) >= 2, "a mail and two attempts")
    server.stop()

    hook.status = 204
    send(site, [5])
    serve(notify=notify)
    until(lambda: len(hook.delivered()) == 2 and len(mailbox) == 2, "both alerts")
    assert {name for name, _, _ in hook.attempts} == {"alert_a4", "alert_a5"}
    assert {payload["data"]["summary"] for payload in hook.delivered()} == {"4 calls to Somalia", "5 calls to Somalia"}
    assert "4 calls to Somalia" in mailbox[0].get_payload(decode=True).decode()


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_of_two_servers_one_tells_a_receiver_and_the_other_takes_over(site, serve, hook, protocol):
    def members():
        group = f"{site.name}.notify.hook"
        return len(admin.describe_consumer_groups([group])[group].result().members)

    admin = site.cluster.admin
    settings = {"notify": {"hook": hook.settings}, "kafka": {"group.protocol": protocol}}
    hook.status = 500
    send(site, range(4))
    first = serve(**settings)
    until(lambda: hook.attempts, "an attempt")
    serve(**settings)
    until(lambda: members() == 2, "the rebalance", pause=0.3)
    hook.status = 204
    until(lambda: sum(len(case.told) for case in read_stored(site.cluster).all()) == 4, "four notices", pause=0.3)
    first.stop()
    send(site, [4])
    until(lambda: "a4" in hook.told(), "the last alert", seconds=40)
    assert sorted(hook.told()) == [f"a{n}" for n in range(5)]


def test_a_ring_is_told_once_and_again_when_it_is_much_worse_and_when_it_is_blocked(site, serve, hook):
    def spend(costs):
        parts = [part(f"20{n}", f"a{n} r", costs, now_ms()).totals for n in range(5)]
        site.send("totals", [(one.id, pack("totals", one)) for one in parts])

    def told(count):
        return until(lambda: hook.delivered()[count - 1 :], f"{count} notices")[0]

    for name in (site.cluster.totals, site.cluster.blocks):
        topics.ensure(site.cluster, site.cluster.settings.shape, only=name)
    spend([4])
    send(site, range(5), kept="whole")
    notify = {"hook": hook.settings | {"decisions": False}}
    server = serve(notify=notify)
    opened = told(1)["data"]
    assert (opened["kept"], opened["case"]["cost"], len(opened["case"]["lines"])) == ("whole", 20, 5)
    server.stop()
    spend([4, 4])
    serve(notify=notify)
    spend([4, 4, 40])
    assert (told(2)["data"]["id"], told(2)["data"]["cost"]) == (opened["case"]["id"], 240)
    blocks = [Block(f"b{n}", "line", f"20{n}", now_ms(), 2 * now_ms(), "dialwatch", automatic=True) for n in range(2)]
    site.send("blocks", [(f"block/{block.id}", pack("block", block)) for block in blocks])
    told(3)
    send(site, [9])
    told(4)
    assert [one["type"] for one in hook.delivered()] == [
        "alert.opened",
        "case.worsened",
        "case.blocked",
        "alert.opened",
    ]


def test_two_servers_share_the_api_and_a_webhook_hears_of_each_decision_once(site, serve, hook, mailbox, monkeypatch):
    def start():
        notify = {"hook": hook.settings, "mail": {"url": mailbox.url}}
        server = serve(notify=notify, serve=site.settings["serve"] | {"tokens": TOKENS})
        program = Program(server.url)
        until(lambda: program.get("/cases", None).get("total"), "the cases")
        return server, program

    def told():
        return sum(len(case.told) for case in read_stored(site.cluster).all())

    be_patient(monkeypatch)
    send(site, [1, 2])
    (first, one), (second, other) = start(), start()
    Program(first.url, token=TOKEN).get("/cases", 401)
    assert one.session.get(f"{first.url}/v1/gate?subscriber=1&peer=2").status_code == 401
    until(lambda: told() == 4, "the openings", pause=0.3)

    as_of = one.get("/cases")["as_of"]
    done = one.act("/cases/a1", "close")
    assert done["case"] in other.get("/cases", changed_since=as_of)["cases"]
    assert other.act("/cases/a1", "close")["action"] == done["action"]
    block = one.send("POST", "/blocks", 201, json={"target": "2077"})
    until(lambda: not second.allows("2077"), "the block")
    other.send("DELETE", f"/blocks/{block['id']}", None)
    site.send("labels", [("202", json.dumps({"subscriber": "202", "label": "fraud", "alert": "a2"}))])
    until(lambda: told() == 8, "the decisions", pause=0.3)
    first.stop()
    second.stop()
    attempts = len(hook.attempts)
    start()[1].act("/cases/a1", "undo")
    until(lambda: hook.delivered()[-1]["type"] == "case.undone", "the undo")
    assert len(hook.attempts) == attempts + 1

    # While a receiver passes from one server to the other, a notice may be repeated under its id.
    decisions = list({name: one for name, one, _ in hook.attempts if one["type"] != "alert.opened"}.values())
    assert sorted((one["type"], one["data"]["name"], one["data"]["action"]["author"]) for one in decisions) == [
        ("case.blocked", "2077", "crm"),
        ("case.closed", "201", "crm"),
        ("case.unblocked", "2077", "crm"),
        ("case.undone", "201", "crm"),
        ("case.verdict", "202", "another system"),
    ]
    assert all("(alert_a" in mail.get_payload(decode=True).decode() for mail in mailbox)


def test_each_customer_hears_of_its_own_lines_and_a_line_that_moves_takes_no_case_along(site, serve, hook, monkeypatch):
    def attack(line, account, incidents, cost):
        totals = part(line, incidents, [cost], began_ms).totals
        totals.account, totals.revision = account, cost
        site.send("totals", [(totals.id, pack("totals", totals))])

    def heard(receiver, count):
        until(lambda: len({name for name, _, _ in receiver.attempts}) >= count, f"{count} notices")
        notices = {name: one for name, one, _ in receiver.attempts}.values()  # a restart may repeat one
        return [(one["type"], one["data"]["lines"], one["data"]["accounts"], one["data"]["cost"]) for one in notices]

    be_patient(monkeypatch)
    monkeypatch.setattr(notifier, "JOINING_SECONDS", 0)
    topics.ensure(site.cluster, site.cluster.settings.shape, only=site.cluster.totals)
    began_ms = now_ms()
    with listening_hook() as other:
        notify = {"acme": hook.settings | {"customer": True}, "zen": other.settings | {"customer": True}}
        settings = {"notify": notify, "serve": site.settings["serve"] | {"tokens": TOKENS}}
        for n, account in enumerate(["ACME", "ACME", "ZEN", "NOBODY"]):
            attack(f"20{n}", account, f"a{n} r", 10 + n)
        send(site, range(4))
        server = serve(**settings)
        ops = Program(server.url, "ops")
        until(lambda: ops.get("/cases/a0", None).get("cost") == 46, "the ring")
        profiles = {name: {"receiver": name} for name in notify}
        ops.send("PUT", "/policy", json={"profiles": profiles, "accounts": {"AC*": "acme", "ZEN": "zen"}})
        ops.act("/cases/a0", "note", text="between us")
        assert heard(hook, 1) == [("lines.alerted", ["201", "200"], ["ACME"], 21)]
        heard(other, 1)
        ops.act("/cases/a0", "block", line="202")
        assert heard(other, 2) == [(kind, ["202"], ["ZEN"], 12) for kind in ("lines.alerted", "lines.blocked")]

        until(lambda: len(read_stored(site.cluster).get("a0").told) == 2, "the notices to be stored", pause=0.3)
        ops.send("PATCH", "/policy", json={"lines": {"200": "zen", "203": "zen"}})
        attack("200", "ACME", "a0 r", 10_000)
        server.stop()
        attack("209", "ZEN", "a9", 7)
        send(site, [9])
        serve(**settings)
        assert heard(other, 3)[2:] == [("lines.alerted", ["209"], ["ZEN"], 7)]
        assert heard(hook, 2)[1:] == [("lines.alerted", ["201"], ["ACME"], 11)]


def test_attacks_of_dozens_of_alerts_are_each_told_once(site, serve, hook, tmp_path, monkeypatch):
    monkeypatch.setattr(notifier, "JOINING_SECONDS", 60)  # however busy the machine is
    (tmp_path / "deck.csv").write_text(figures.DECK)
    site.settings |= {"window": "14d", "label_horizon": "1d", "audits": 0, "open_threshold": 1.0}
    calls, attacks = figures.traffic(5, now_ms() // 1000)
    site.start().reach("ready", 1)
    serve(notify={"hook": hook.settings})
    until(lambda: read_stored(site.cluster).receivers, "the receiver's turn", pause=0.3)
    site.send_calls(calls)
    site.drain()

    def is_all_told():
        cases = read_stored(site.cluster).all()
        return sum(case.total.calls for case in cases) == sum(map(len, attacks)) and all(case.told for case in cases)

    until(is_all_told, "every case", pause=0.5)
    assert len(site.values("alerts")) > 20
    assert sum(one["type"].endswith(".opened") for one in hook.delivered()) == len(attacks)


def test_a_storm_is_summed_up_and_leaves_out_no_alert(site, serve, hook, monkeypatch):
    monkeypatch.setattr(notifier, "SPAN_SECONDS", 3)
    serve(notify={"hook": hook.settings})
    for first in range(0, 300, 50):
        send(site, range(first, first + 50))
    until(lambda: len(hook.told()) >= 300, "every alert")
    assert sorted(hook.told()) == sorted(f"a{n}" for n in range(300))
    assert len(hook.attempts) <= 30


def test_a_refused_notice_or_a_dead_address_holds_up_no_other(site, serve, hook, mailbox, monkeypatch):
    monkeypatch.setattr(retries, "FIRST_RETRY_SECONDS", 0.1)
    hook.status_for = lambda payload: 400 if payload["data"]["id"] == "a0" else 204
    notify = {"hook": hook.settings, "mail": {"url": mailbox.url.replace("to=", "to=dead@example.org,")}}
    send(site, [0])
    server = serve(notify=notify)
    until(lambda: hook.attempts, "the refusal")
    for number in (1, 2, 3):
        send(site, [number])
        until(lambda number=number: f"a{number}" in hook.told(), "a later notice")
    until(lambda: server.metric("notifications_total", receiver="hook", outcome="dropped"), "it to be given up")
    until(lambda: server.metric("notifications_total", receiver="mail", outcome="failed") >= 6, "retries")
    until(lambda: sum(len(case.told) for case in read_stored(site.cluster).all()) == 8, "the records", pause=0.3)
    server.stop()
    attempts = len(hook.attempts)
    send(site, [4])
    serve(notify=notify)
    until(lambda: "a4" in hook.told() and len(mailbox) >= 5, "the next notice")
    assert (len(hook.attempts), len(mailbox)) == (attempts + 1, 5)


def test_the_worst_is_told_first_and_at_once_and_a_summary_that_is_too_large_is_halved(site, serve, hook, monkeypatch):
    monkeypatch.setattr(notifier, "MOST_SUMMED", 20)
    hook.status_for = lambda payload: 413 if payload["data"].get("count", 1) > 10 else 204
    send(site, range(100))
    send(site, [100], at_risk=500)
    serve(notify={"hook": hook.settings})
    until(lambda: len(hook.told()) == 20, "the first summary")
    assert "a100" in hook.told()
    send(site, [101], at_risk=99_999)
    until(lambda: "a101" in hook.told(), "the new alert", seconds=30)
    assert len(hook.told()) == 21


@pytest.mark.parametrize(
    ("status", "retry_after", "quiet_seconds"),
    [(503, "120", 120), (429, "date", 120), (429, None, 1), (410, None, None), (500, "soon", 0), (400, None, 0)],
)
def test_a_receiver_is_left_alone_for_as_long_as_it_asks(hook, status, retry_after, quiet_seconds):
    hook.status = status
    hook.retry_after = formatdate(time.time() + 120, usegmt=True) if retry_after == "date" else retry_after
    [post] = senders_for("hook", settings_from({"notify": {"hook": hook.settings}}).notify["hook"]).values()
    queue = retries.Retries()
    failed, later = (retries.Unsent(notices.of_test(), [SimpleNamespace(weight=(False, 1))], 0) for _ in range(2))
    queue.unsent = [failed, later]
    with pytest.raises(NotDelivered) as error:
        post(failed.notice)
    assert not queue.failed(failed, error.value, 0)
    first = next((now for now in range(1000) if queue.next_due(now)), None)
    assert first == (quiet_seconds and pytest.approx(quiet_seconds, rel=0.1))
    assert first is None or queue.next_due(first) is later


@pytest.mark.parametrize("url", ["pagerduty://key@token", "workflows://example.org/workflow/signature"])
def test_a_long_summary_is_cut_to_what_pagerduty_and_teams_take(url, monkeypatch):
    posted = []

    def post(url, data, **options):
        posted.append(data)
        return SimpleNamespace(status_code=202, content=b"", headers={})

    monkeypatch.setattr("requests.post", post)
    [notify] = senders_for("pager", settings_from({"notify": {"pager": {"url": url}}}).notify["pager"]).values()
    notify(replace(notices.of_test(), text="Z" * 5000))
    assert 900 < posted[0].count("Z") <= 1000 + 24 - len("dialwatch: a test")


def test_the_test_command_names_each_outcome_and_no_secret(cli, hook, closed_port, tmp_path, monkeypatch):
    (tmp_path / "d.toml").write_text(
        f'[notify.up]\nurl = "{hook.settings["url"]}"\n[notify.down]\nurl = "json://127.0.0.1:{closed_port}/private"\n'
    )
    monkeypatch.setenv("DIALWATCH_NOTIFY__UP__SECRET", SECRET)
    ran = cli("notify", "--config", "d.toml", status=1)
    assert ran.out.startswith("up: sent\ndown: not sent")
    assert "private" not in ran.out + ran.err + repr(load_settings(tmp_path / "d.toml"))
    assert [payload["type"] for payload in hook.delivered()] == ["test"]


def test_a_bad_secret_is_refused_without_being_shown():
    with pytest.raises(UserError, match="base64") as error:
        settings_from({"notify": {"hook": {"url": "https://example.org", "secret": "hunter2"}}})
    assert "hunter2" not in str(error.value)
