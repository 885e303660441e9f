"""Cases in a running group: through two servers, the command line and Chromium."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from dialwatch.cases import casework, group, topic
from dialwatch.cases.table import key_of
from dialwatch.records.times import now_ms
from dialwatch.storage.cases import Action
from tests.daemon.serve.conftest import TOKEN
from tests.page import visitor as people
from tests.page.visitor import HOSTILE, PASSWORD, RAIDED, RAIDED_EARLIER, RING, RING_RANGE, Visitor, path_of
from tools.chaos.processes import until

PAGE = {"address": "127.0.0.1:0", "switch_token": TOKEN, "users": people.users(ana="admin", ben="analyst")}


@pytest.fixture
def worker(site, serve, tmp_path, monkeypatch):
    people.be_patient(monkeypatch)
    (tmp_path / "deck.csv").write_text(people.DECK)
    site.settings |= {"window": "14d", "label_horizon": "1d", "audits": 0, "open_threshold": 1.0}
    site.send_calls(people.operators_calls(int(time.time())))
    worker = site.start()
    site.drain()
    return worker


def when_ready(visitor):
    def is_ready():
        page = visitor.open("/")
        return f"range {RING_RANGE}" in page.rows and page.rows[0] == RAIDED and "status good" in page.html

    until(is_ready, "the queue")
    return visitor


def records(ran):
    return [json.loads(line) for line in ran.out.splitlines()]


def test_two_servers_and_the_commands_share_the_cases(site, worker, serve, cli, monkeypatch):
    def run(*words, **expected):
        return cli(*words, *site.config, **expected)

    # The commands need no server, and report a typo.
    (earlier,) = records(run("cases", "--json", "--search", RAIDED_EARLIER, "--state", "open"))[:1]
    assert "no calls of 20002 are held" in run("label", "20002", "fraud", status=2).err
    assert "has no alert abc" in run("label", RAIDED_EARLIER, "fraud", "--alert", "abc", status=2).err
    assert "The model learned it" in run("label", RAIDED_EARLIER, "fraud", "--alert", earlier["alerts"][0]).out
    assert "check the spelling" in run("allow", "20002").out
    assert "check the spelling" not in run("allow", "2019").out
    assert "Even a raid" in run("allow", "2018", "--everything").out
    assert re.search(r"2018 .* everything.*2019 .* its habits", run("allow").out, re.S)
    assert "choose" in run("allow", "2018", "--everything", "--habits", status=2).err
    calls = records(run("calls", RAIDED, "--json"))
    assert (len(calls), sum(call["cost"] for call in calls if call["caller"] == "intruder")) == (42, 144)

    first = serve(serve=PAGE | {"session_secret": "s" * 32})
    second = serve(serve=PAGE | {"session_secret": "s" * 32})
    ana = when_ready(Visitor(first.url, "ana"))
    ben = when_ready(Visitor(second.url, "ben"))
    assert ana.open("/?view=closed&decision=fraud").rows == [RAIDED_EARLIER]
    assert first.get("/", allow_redirects=False).status_code == 303  # the switch's token opens no case

    # To sign out on one server ends the session on the other.
    leaving, copy = Visitor(first.url, "ben"), Visitor(second.url)
    copy.session.cookies.update(leaving.session.cookies)
    assert copy.open("/").rows
    leaving.open("/").submit("/sign-out")
    until(lambda: not copy.open("/").rows, "the sign-out")

    # Two verdicts at one moment, through different servers: one counts, and only it is learned.
    pages = [(ana.open(path_of(HOSTILE)), "fraud"), (ben.open(path_of(HOSTILE)), "normal")]
    with ThreadPoolExecutor(2) as pool:
        answers = list(pool.map(lambda given: given[0].decide(given[1]), pages))
    assert sorted(answer.status for answer in answers) == [200, 409]
    winner = "fraud" if answers[0].status == 200 else "normal"
    assert {label["label"] for label in site.values("labels") if label["subscriber"] == HOSTILE} == {winner}
    assert "withdrawn" in (ana if winner == "fraud" else ben).open(path_of(HOSTILE)).decide("undo").text
    assert worker.metric("labels_total", outcome="withdrawn") == 1

    # A range's verdict and its undoing reach the workers.
    page = ben.open(path_of(RING_RANGE, "range")).decide("normal")
    until(lambda: "was judged normal" in str(site.values("alerts.ranges")), "the range to be cleared")
    assert "judged by its calls again" in page.decide("undo").text

    # What a server recorded just before it died is carried out by another.
    incident = topic.read_cases(site.cluster).find("line", HOSTILE).incidents[0]
    judged = (incident.judged,)
    left = Action("x", "line", HOSTILE, "fraud", "cy", now_ms() - casework.ABANDONED_MS, "pending", judged=judged)
    topic.write(site.cluster, [(key_of(left), left)])
    until(lambda: re.search("cy marked it as fraud .* The model", ana.open(path_of(HOSTILE)).text), "the action")

    version = site.model().version
    assert (
        "It went live as version"
        in ana.open(f"/model?version={version - 1}").submit("/model", version=version - 1).text
    )
    (report,) = records(run("report", "--json"))
    alert = next(alert for alert in site.values("alerts") if alert["subscriber"] == RAIDED_EARLIER)
    lost = sum(call["duration"] / 60 * 0.6 for call in alert["intruder"]["calls"])
    assert (report["precision"], report["lost"], report["lost_before_alerts"]) == pytest.approx((1, 72, lost))

    # An erasure reaches the case, its notes, and the cases that name the line.
    ana.note(path_of(RAIDED_EARLIER), "Spoke to the owner")
    ana.note(path_of(RING_RANGE, "range"), f"Like {RING[2]}")
    for line in (RAIDED_EARLIER, RING[2]):
        run("forget", line)
        until(lambda line=line: ben.open(path_of(line)).status == 404, "the erasure")
    stored = {message.key(): message.value() or b"" for message in site.messages("cases")}
    assert not [value for value in stored.values() if b"Spoke" in value or b"\xa4" + RING[2].encode() in value]
    assert RING[2] not in [line for case in records(run("cases", "--json")) for line in case["lines"]]
    assert "Like [erased]" in run("cases").out

    # A server makes a lost topic again.
    old_id = site.cluster.topic_ids([site.topic("cases")])
    kept = topic.read_stored(site.cluster).find("range", RING_RANGE).actions
    site.cluster.admin.delete_topics([site.topic("cases")])[site.topic("cases")].result()
    until(lambda: site.cluster.topic_ids(old_id) not in (old_id, dict.fromkeys(old_id)), "a new topic", pause=0.3)
    until(lambda: topic.read_stored(site.cluster).find("range", RING_RANGE).actions == kept, "the notes")
    when_ready(ana)

    # With no worker, every page says so, `check` fails, and a verdict waits.
    assert "workers are scoring all 2" in run("check").out
    worker.stop()
    monkeypatch.setattr("dialwatch.kafka.requests.SILENT_MS", 1000)
    until(lambda: "No worker" in ana.open("/overview").text, "the warning")
    assert "do not take that for a quiet night" in ana.open("/?view=snoozed").text
    assert "no worker is running" in run("check", status=1).out
    run("check", "--stopped")
    page = ana.open(path_of(RAIDED))
    assert "Its calls cannot be shown" in page.text
    assert "It is recorded, but the workers have not answered" in page.decide("fraud").text
    monkeypatch.setattr("dialwatch.kafka.requests.SILENT_MS", 60_000)
    site.start()
    until(lambda: site.workers[-1].metric("labels_total", outcome="learned"), "the verdict")
    monkeypatch.setattr(casework, "ABANDONED_MS", 0)
    until(lambda: re.search("The model (has )?learned it", ben.open(path_of(RAIDED)).text), "the confirmation")

    monkeypatch.setattr(group, "OUT_OF_TOUCH_SECONDS", -1)
    assert "Kafka does not answer" in ana.open("/lists").text


def test_plain_allow_lets_no_raid_through_and_a_held_raid_opens_when_its_entry_is_removed(site, worker, cli):
    def state_of(line):
        found = records(cli("cases", "--json", "--search", line, *site.config))
        return [(case["state"], case["cost"]) for case in found if case["name"] == line]

    cli("allow", "2018", *site.config)
    cli("allow", "2019", "--everything", *site.config)
    began_s = int(time.time()) - 2400
    site.send_calls(
        people.raid("2018", 5, began_s, "+2526199990{:02}") + people.raid("2019", 5, began_s, "+2246200{:05}")
    )
    until(lambda: state_of("2018") + state_of("2019") == [("open", 60), ("held", 50)], "both raids", pause=0.5)
    cli("allow", "2019", "--remove", *site.config)
    until(lambda: state_of("2019") == [("open", 50)], "the held raid to open", pause=0.5)


def test_an_analyst_works_the_queue_by_keyboard_and_on_a_phone(site, worker, serve, browser):
    server = serve(serve=PAGE)
    ben = when_ready(Visitor(server.url, "ben"))
    page = browser.new_page(base_url=server.url)
    faults = []
    asked = []
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
    page.on("request", lambda request: asked.append(request.url))

    def press(key):
        with page.expect_navigation():
            page.keyboard.press(key)

    page.goto("/")
    page.get_by_label("Name").fill("ana")
    page.get_by_label("Password").fill(PASSWORD)
    press("Enter")

    # A raid with its calls still up comes to the top by itself.
    began_s = int(time.time()) - 3600
    up = people.raid("2099", 9, began_s, "+2526188880{:02}")
    up = [{**call, "start": began_s + i, "duration": None, "event": "answer"} for i, call in enumerate(up)]
    site.send_calls([*up, {**up[0], "id": "last", "start": int(time.time())}])
    expect(page.locator("[data-row]").first).to_have_text("2099")
    page.keyboard.press("j")
    press("Enter")
    expect(page.locator("#in-progress")).to_contain_text("10 high-cost calls in progress")
    assert page.locator("#over-time rect.up").count() > 0
    press("b")
    expect(page.locator("#outcome")).to_contain_text("You blocked high-cost calls for 24 h")
    assert (server.allows("2099"), server.allows("2099", "999")) == (False, True)
    press("u")
    assert server.allows("2099")
    page.keyboard.press("w")
    page.keyboard.type("fb")  # in a note, these decide nothing
    press("Control+Enter")
    press("f")
    expect(page.locator("#outcome")).to_contain_text("The model learned it")
    assert {label["subscriber"] for label in site.values("labels")} == {"2099"}

    press("j")
    expect(page.locator("h1")).to_contain_text(RAIDED)
    assert page.locator("#over-time rect.intruder").count() > 0
    ben.open(path_of(RAIDED)).decide("take")
    expect(page.locator("#changed")).to_be_visible()
    press("n")
    expect(page.get_by_role("alert").filter(has_text="Nothing was changed")).to_contain_text("ben took it")
    press("a")
    expect(page.locator("#outcome")).to_contain_text("You allowed its habits")
    page.goto("/lists")
    expect(page.locator("#allowed")).to_contain_text(RAIDED)
    assert "It is off the allow-list" in ben.open(path_of(RAIDED)).decide("fraud").text
    assert "0 on the allow-list" in ben.open("/lists").text

    page.set_viewport_size({"width": 360, "height": 740})
    for path in ("/", "/overview", "/lists", "/model", path_of(RING_RANGE, "range"), path_of(HOSTILE)):
        page.goto(path)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
    expect(page.get_by_role("button", name="Fraud")).to_be_in_viewport()
    ground = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(ground)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(ground) != light

    page.goto("/")
    server.stop()
    expect(page.locator("#lost")).to_be_visible()
    assert faults == []
    assert all(url.startswith(server.url) for url in asked)
