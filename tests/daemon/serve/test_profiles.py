"""Changing the policy through the API and on a case's page, with two servers."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from dialwatch.errors import UserError
from dialwatch.kafka.cluster import Cluster
from dialwatch.kafka.policies import PolicyTopic
from dialwatch.records.policies import policy_from
from dialwatch.settings import settings_from
from tests.page.program import TOKENS, Program
from tests.page.visitor import Visitor, be_patient, users
from tools.chaos.processes import until

pytestmark = pytest.mark.kafka

LINE = "+442079460123"
FILE = """
[profiles.shop]
destinations = ["FR", "+3531"]
hours = ["Mon, Tue 08:00-18:00", "Sat"]
line_day = 20
action = "block"

[profiles.acme]
receiver = "acme"

[accounts]
"S*" = "shop"
"""


@pytest.fixture
def start(site, serve, monkeypatch, closed_port):
    be_patient(monkeypatch)
    url = f"json://127.0.0.1:{closed_port}"
    site.settings["notify"] = {"acme": {"url": url, "customer": True, "over": 1e9}, "desk": {"url": url, "over": 1e9}}
    site.settings["serve"]["tokens"] = TOKENS | {"shop": {"role": "admin", "token": "of-the-shop"}}
    site.settings["serve"]["users"] = users(ana="analyst", adam="admin", eve="admin")
    site.create()
    return lambda: serve().url


def test_programs_change_the_policy_and_undo_nobody_s_work_unseen(site, start):
    ops, shop = Program(start(), "ops"), Program(start(), token="of-the-shop")
    assert (ops.get("/policy")["version"], ops.get("/policy/versions")["versions"]) == (0, [])
    first = ops.send("PUT", "/policy", data=FILE.encode("utf-8-sig"))
    assert (first["version"], first["author"], first["profiles"]["shop"]["line_day"]) == (1, "ops", 20)
    assert shop.get("/policy") == first == shop.send("PUT", "/policy", json=first)

    faults = [
        ("PUT", "", "profiles"),
        ("PUT", "[profiles.a\n", "line 1"),
        ("PUT", b"\xff", "UTF-8"),
        ("PUT", FILE + "[line]\n", "no field line"),
        ("PUT", FILE + '[lines]\n"7" = "shpo"', 'lines."7": unknown profile'),
        ("PUT", FILE.replace("20", "inf"), "profiles.shop.line_day"),
        ("PUT", FILE.replace('= "acme"', '= "desk"'), "profiles.acme.receiver"),
        ("PATCH", {"profiles": {"a": {"receiver": "nobody"}}}, "[notify.nobody]"),
        ("PATCH", {"profiles": {"shop": None}, "version": 1}, 'accounts."S*": unknown profile'),
        ("PATCH", {"lines": ["7"]}, "lines must be a table"),
        ("PATCH", {"lines": {"\ud800": "shop"}}, "surrogate"),
        ("PATCH", {"lines": {"020 7946 0123": "shop", LINE: "acme"}}, "the same as"),
    ]
    for method, body, words in faults:
        data = json.dumps(body) if isinstance(body, dict) else body
        assert words in ops.send(method, "/policy", 400, data=data)["error"]
    assert "needs the role admin" in Program(ops.url, "crm").send("PATCH", "/policy", 403, json={})["error"]
    everybodys = policy_from({"profiles": {"a": {"receiver": "desk"}}}, site.cluster.settings.dialect)
    with pytest.raises(UserError, match="everybody's lines"):
        PolicyTopic(Cluster(settings_from(site.settings))).publish(everybodys, "me", "", 1)
    assert shop.get("/policy") == first

    with ThreadPoolExecutor(2) as threads:
        changes = [(ops, "020 7946 0123"), (shop, "2002")]
        list(threads.map(lambda one: one[0].send("PATCH", "/policy", json={"lines": {one[1]: "shop"}}), changes))
    assert ops.get("/policy")["lines"] == {LINE: "shop", "2002": "shop"}
    assert ops.send("PUT", "/policy", 409, data=FILE)["needs"] == "version"
    assert "made version 3 live" in ops.send("PUT", "/policy", 409, data=FILE, params={"version": 1})["error"]
    assert (
        "made version 3"
        in ops.send("PATCH", "/policy", 409, json={"lines": {"7": "shop"}}, params={"version": 1})["error"]
    )
    removal = {"lines": {"02079460123": None}, "note": "left"}
    assert shop.send("PATCH", "/policy", 409, json=removal)["needs"] == "version"
    for _ in range(2):
        assert shop.send("PATCH", "/policy", json=removal | {"version": 3})["lines"] == {"2002": "shop"}
    assert len(ops.send("POST", "/policy/undo", json={"version": 4})["lines"]) == 2
    ops.send("POST", "/policy/undo", 409, json={"version": 4})
    assert [(one["author"], one["note"]) for one in shop.get("/policy/versions")["versions"][3:]] == [
        ("shop", "left"),
        ("ops", "undo, back to version 3"),
    ]
    assert shop.get("/policy/versions/1") == first
    shop.get("/policy/versions/6", 404)


def test_an_admin_changes_a_line_s_profile_on_its_case(site, start):
    alert = {"state": "open", "at": "2026-01-05T02:10:00Z", "score": 0.5, "summary": "Calls", "account": "S1"}
    alert |= {"reasons": [], "at_risk": 5}
    alerts = [alert | {"id": "a1", "subscriber": LINE}, alert | {"id": "a2", "subscriber": "2*"}]
    site.send("alerts", [(one["subscriber"], json.dumps(one)) for one in alerts])
    url = start()
    ops, ana, adam, eve = Program(url, "ops"), *(Visitor(url, name) for name in ("ana", "adam", "eve"))
    until(lambda: ops.get("/cases", None).get("total") == 2, "the cases")
    until(lambda: "has no profile" in ana.open("/cases/a1").text, "the policy")
    first = ops.send("PUT", "/policy", data=FILE)
    page = ana.open("/cases/a1")
    assert "the profile shop , as account S1 has" in page.text
    assert "abroad only: FR, +3531" in page.text
    assert "profile-limits" not in page.html
    assert page.visitor.post("/cases/a1/profile").status == 403

    mine, hers = adam.open("/cases/a1"), eve.open("/cases/a1")
    refused = mine.submit("profile-limits", whom="line", line_day="5", barred="Somalia")
    assert (refused.status, "barred" in refused.text) == (400, True)
    ops.act("/cases/a1", "take")
    done = refused.submit("profile-limits", whom="line", barred="so")
    assert f"Gave line {LINE} limits of its own" in done.text
    assert "ops took it" in done.decide("close").text
    own = f"line {LINE}"
    policy = ops.get("/policy")
    assert (policy["version"], policy["author"], policy["lines"]) == (2, "adam", {LINE: own})
    shop = first["profiles"]["shop"]
    assert policy["profiles"] == first["profiles"] | {own: shop | {"line_day": 5, "barred": ["SO"]}}

    late = hers.submit("profile-limits", whom="all", line_day="99")
    assert (late.status, "adam made version 2 live" in late.text) == (409, True)
    page = late.submit("profile-limits", whom="line", destinations="Nowhere")
    assert [one.get("destinations") for one in ops.get("/policy")["profiles"].values()] == [["FR", "+3531"], None, []]
    asked = page.submit("profile-entry", whom="line", profile="acme")
    assert f"acme would be told of line {LINE}" in asked.text
    assert ops.get("/policy")["version"] == 3
    page = asked.submit("profile-entry", whom="line", sure="acme line")
    assert "The receiver acme is told" in page.text
    page = page.submit("profile-entry", whom="line", profile="", sure=" line")
    page = page.submit("profile-limits", whom="all", calls_a_minute="10")
    page.submit("profile-entry", whom="account", profile=own)
    policy = ops.get("/policy")
    assert (policy["lines"], policy["accounts"]) == ({}, {"S*": "shop", "S1": own})
    assert policy["profiles"]["shop"] == shop | {"calls_a_minute": 10}
    assert [note["author"] for note in ops.get("/cases/a1")["notes"]] == ["adam", *["eve"] * 5]
    assert "pattern that fits others" in adam.open("/cases/a2").submit("profile-limits", whom="line").text
