"""The API, over a file. Each answer is also held against the description."""

import json
import random
import re

import pytest

from dialwatch.cases import export
from dialwatch.cases.links import case_id
from dialwatch.errors import UserError
from dialwatch.records.times import now_ms
from dialwatch.settings import load_settings, settings_from
from dialwatch_core.calls import DAY
from dialwatch_core.dossier import Call, Dossier, Query
from tests.cases.records import T, action, add, opening, part, ring
from tests.page.conftest import WithLists
from tests.page.program import TOKENS, Program
from tests.page.visitor import HOSTILE, RAIDED, RAIDED_EARLIER, RING, RING_RANGE, path_of
from tools.chaos.processes import until

RAID = path_of(RAIDED)
THE_RING = path_of(RING_RANGE, "range")


@pytest.fixture
def live(start):
    return start(detector=WithLists, tokens=TOKENS)


def operations(program):
    paths = program.description["paths"]
    return [(method, path, one) for path in paths for method, one in paths[path].items()]


def test_each_route_needs_its_token_and_role_and_with_no_token_set_none_opens(served, start):
    server = start(tokens=TOKENS, switch_token="of-the-switch")
    signed_in = Program(server.url, token="guess")
    signed_in.session.cookies.update(server.visitor("adam").session.cookies)
    strangers = [Program(served.url, "ops"), Program(server.url, token="of-the-switch"), signed_in]
    for method, path, described in operations(signed_in):
        path = re.sub(r"{\w+}", "1", path.removeprefix("/v1"))
        assert described["security"] == [{"api_token": []}]
        assert re.fullmatch(r"[a-z]+(_[a-z]+){0,2}", described["operationId"])
        refusals = [stranger.send(method, path, 401, data="{")["error"] for stranger in strangers]
        assert "closed" in refusals[0]
        if method != "get":
            assert "needs the role" in Program(server.url, "board").send(method, path, 403, json={})["error"]
    assert signed_in.description["components"]["securitySchemes"]["api_token"] == {"type": "http", "scheme": "bearer"}
    assert Program(server.url, "ops").session.get(server.url + RAID, allow_redirects=False).status_code == 303
    assert "running group" in Program(server.url).act(RAID, "block", 400)["error"]


def test_tokens_may_come_from_variables_must_differ_and_are_never_shown(tmp_path, monkeypatch):
    (tmp_path / "d.toml").write_text('[serve.tokens.crm]\nrole = "analyst"\n')
    monkeypatch.setenv("DIALWATCH_SERVE__TOKENS__CRM__TOKEN", "hunter2\n")
    settings = load_settings(tmp_path / "d.toml")
    assert settings.serve.tokens["crm"].token.get_secret_value() == "hunter2"
    assert "hunter2" not in repr(settings)
    one = {"role": "admin", "token": "hunter2"}
    spaced = {"tokens": {"a": one | {"token": "hunter2 x"}}}
    twins = [{"tokens": {"a": one, "b": one}}, {"tokens": {"a": one}, "switch_token": "hunter2"}]
    for serve in (*twins, spaced, {"tokens": {"a": one}, "users": {"A": {"role": "admin"}}}):
        with pytest.raises(UserError, match=r"tokens\.a") as error:
            settings_from({"serve": serve})
        assert "hunter2" not in str(error.value)


def test_cases_and_calls_are_those_of_the_page(live):
    crm, ana = Program(live.url), live.visitor("ana")

    def names(**query):
        return [case["name"] for case in crm.all("/cases", **query)]

    assert names(top=3) == [row.removeprefix("range ") for row in ana.open("/").rows[:3]]
    assert sorted(names(limit=1)) == sorted([RAIDED, RAIDED_EARLIER, HOSTILE, RING_RANGE])
    assert names(kind="range") == names(search="guinea") == names(cause="ring") == [RING_RANGE]
    assert names(least=120) == [RAIDED]
    crm.act(RAID, "take")
    crm.act(path_of(HOSTILE), "close")
    assert (names(owner="me"), len(names(owner="nobody"))) == ([RAIDED], 3)
    assert names(state="closed") == names(decision="no verdict") == [HOSTILE]

    case = crm.get(THE_RING)
    assert crm.get(path_of(RING[-1])) == crm.get(f"/cases/{case['alerts'][-1]}") == case
    assert {case_id("line", line) for line in RING} <= {case["id"], *case["aliases"]}
    calls = list(crm.all(f"{THE_RING}/calls", limit=3))
    assert len({call["peer"] for call in calls}) == len(calls) == case["calls"] == 8
    assert sum(call["cost"] for call in calls) == case["cost"]
    assert crm.get(f"{THE_RING}/calls", limit=1)["total"] == 8
    assert crm.get(f"{THE_RING}/calls", line=RING[1])["total"] == 2
    assert len(list(crm.all(f"{RAID}/calls", whose="all", limit=10))) == crm.get(f"{RAID}/calls", whose="all")["total"]
    assert crm.get(f"{RAID}/calls", whose="all")["total"] == 42


def test_paging_and_syncing_miss_nothing_while_cases_change(live):
    crm, table, chance = Program(live.url), live.review.table, random.Random(1)
    add(table, *(one for n in range(60) for one in (opening(f"x{n}", name=f"9{n}"), part(f"9{n}", f"x{n}", [n]))))
    before = {case.id for case in table.all()}
    page = crm.get("/cases", limit=7)
    as_of, copy, listed = page["as_of"], {}, []
    for turn in range(100):
        listed += [case["id"] for case in page["cases"]]
        copy |= {case["id"]: case for case in page["cases"]}
        n = chance.randrange(60)
        add(table, part(f"9{n}", f"x{n}", [1000] * (turn + 2)), opening(f"y{turn}", name=f"8{turn}"))
        add(table, action(f"c{turn}", "close", name=f"9{n + 1}", covers={f"x{n + 1}": 1.0}))
        if page["next"] is None:
            break
        page = crm.get("/cases", limit=7, cursor=page["next"])
    assert len(listed) == len(set(listed))
    assert before <= set(listed)

    add(table, *ring(3)[:3], *(part(str(n), f"a{n}", [1]) for n in range(3)))
    for change in (lambda: add(table, *ring(3)), lambda: crm.act(RAID, "snooze", **{"for": "1s"}), None, None):
        if not change:
            until(lambda: crm.get(RAID)["state"] == "open", "the snooze to end")
        changed = list(crm.all("/cases", changed_since=as_of))
        as_of = crm.get("/cases", limit=1)["as_of"]
        for case in changed:
            copy = {name: one for name, one in copy.items() if name not in case["aliases"]} | {case["id"]: case}
        if change:
            change()
    assert copy == {case["id"]: case for case in crm.all("/cases")}
    assert len(changed) <= 1


def test_pages_of_calls_do_not_shift_when_calls_of_the_same_minute_end():
    def call(start_ms, seconds):
        return Call(start_ms, seconds, "out", "+25261", "Somalia", 1.0, 1.0, "intruder")

    def dossier_for(line, query):
        its = [one for one in reversed(calls) if one.start_ms <= (query.until_ms or T)]
        its.sort(key=lambda one: -one.start_ms)
        return Dossier(T, T, 0, True, {}, [], [], [], its[query.skip :], len(its), 0, 0)

    calls = [call(T - 60_000 * (n // 5), float(n % 3)) for n in range(20)]
    expected = sorted((line, export.call_record(line, one)["start"], one.seconds) for line in "ab" for one in calls)
    found, place = [], None
    while not found or place:
        records, place = export.page_of_calls(dict.fromkeys("ab", Query()), dossier_for, place, 3)
        found += [(one["line"], one["start"], one["duration"]) for one in records]
        calls += [call(T - 60_000 * (len(calls) % 4), 100.0 + len(calls))] * (len(calls) < 28)
    assert sorted(one for one in found if one[2] < 100) == expected


def test_a_decision_is_overwritten_only_by_whoever_has_seen_it(live):
    crm, bot, ana = Program(live.url), Program(live.url, "bot"), live.visitor("ana")
    unseen, page = bot.get(RAID)["version"], ana.open(RAID)
    done = crm.act(RAID, "fraud", text="ticket 7")
    assert (done["case"]["decision"], done["case"]["by"], done["repeated"]) == ("fraud", "crm", False)
    assert "The model learned it" in done["action"]["result"]
    assert "crm marked it as fraud" in page.decide("normal").text
    assert "ticket 7" in ana.open(RAID).text
    for verb in ("normal", "fraud", "undo"):
        assert bot.act(RAID, verb, 409)["needs"] == "version"
    assert "crm marked it as fraud" in bot.act(RAID, "normal", 409, version=unseen)["error"]
    seen = bot.get(RAID)["version"]
    assert bot.act(RAID, "undo", 409, version=seen)["needs"] == "confirm"
    assert bot.act(RAID, "normal", version=seen)["case"]["decision"] == "normal"
    assert bot.act(RAID, "undo")["case"]["by"] == "crm"
    history = [(one["author"], one["action"], one["undone"]) for one in crm.get(f"{RAID}/actions")["actions"]]
    assert history == [("crm", "fraud", False), ("crm", "note", False), ("bot", "normal", True), ("bot", "undo", False)]
    assert crm.act(RAID, "normal")["case"]["decision"] == "normal"

    other = path_of(RAIDED_EARLIER)
    for own, theirs in (("take", "release"), ("snooze", "snooze"), ("block", "unblock"), ("allow", "disallow")):
        crm.act(other, own)
        assert bot.act(other, theirs, 409)["needs"] == "version"
        bot.act(other, theirs, version=bot.get(other)["version"])


def test_lines_are_decided_one_by_one_and_an_alert_that_was_not_seen_stays_open(live):
    crm, bot = Program(live.url), Program(live.url, "bot")
    crm.act(THE_RING, "normal", line=RING[0])
    assert bot.act(THE_RING, "fraud", 409, line=RING[0])["needs"] == "version"
    assert bot.act(THE_RING, "fraud", leave_out=[RING[1]])["case"]["undecided_lines"] == [RING[1]]
    assert bot.act(THE_RING, "fraud")["case"]["state"] == "closed"

    table = add(live.review.table, opening("s1", name="77", cause="novelty"))
    version = crm.get("/cases/s1")["version"]
    add(table, opening("s2", at_ms=T + 1, name="77", cause="novelty"))
    assert crm.act("/cases/s1", "close", version=version)["case"]["alerts"] == ["s2"]
    assert crm.act("/cases/s1", "close")["case"]["state"] == "closed"
    add(table, opening("s3", at_ms=now_ms(), name="77", cause="novelty"))
    assert crm.act("/cases/s1", "close")["case"]["state"] == "closed"


def test_a_request_that_is_sent_again_counts_once(live):
    crm = Program(live.url)
    steps = [("take", {}), ("note", {"text": "hm"}), ("block", {}), ("unblock", {}), ("block", {}), ("fraud", {})]
    steps += [("undo", {}), ("fraud", {"text": "sure"}), ("undo", {"key": "1"}), ("undo", {"key": "2"})]
    for verb, more in steps:
        first, again = (crm.act(RAID, verb, **more) for _ in range(2))
        assert (first["repeated"], again["repeated"], again["action"]) == (False, True, first["action"])
    version = crm.get(RAID)["version"]
    first = crm.act(RAID, "close", version=version)
    live.visitor("ana").open(RAID).decide("normal")
    assert crm.act(RAID, "close", version=version)["action"] == first["action"]
    assert crm.act(RAID, "undo", key="1")["case"]["by"] == "ana"
    assert "another request" in crm.act(RAID, "fraud", 422, key="1")["error"]
    assert len(crm.get(f"{RAID}/actions")["actions"]) == len(steps) + 3


def test_the_same_request_at_a_second_raid_is_a_new_action_unless_it_has_the_same_key(live):
    crm = Program(live.url)
    blocks = []
    for name, at_ms in (("first", T), ("second", T + 9 * DAY)):
        add(live.review.table, opening(name, at_ms=at_ms, name="77"), part("77", name, [10], at_ms))
        blocks.append(crm.send("POST", "/blocks", 201, json={"target": "77"}))
        assert blocks[-1]["state"] == "active"
        crm.send("DELETE", f"/blocks/{blocks[-1]['id']}")
        assert crm.act("/cases/line:77", "fraud")["case"]["alerts"] == [name]
        again = crm.act("/cases/line:77", "note", key="1", text="ticket")
        assert (again["repeated"], again["case"]["alerts"]) == (name == "second", ["first"])
    assert blocks[0]["id"] != blocks[1]["id"]
    histories = [crm.get(f"/cases/{name}/actions")["actions"] for name in ("first", "second")]
    assert [[one["action"] for one in actions] for actions in histories] == [
        ["block", "unblock", "fraud", "note"],
        ["block", "unblock", "fraud"],
    ]


def test_blocks_are_added_listed_and_lifted_with_their_history(live):
    crm = Program(live.url)

    def block(status=201, **body):
        return crm.send("POST", "/blocks", status, json=body)

    line = block(target="020 7946 0000", reason="hacked", **{"for": "4h"})
    assert (line["target"], line["calls"], line["author"]) == ("+442079460000", "dear", "crm")
    assert block(target="020 7946 0000", reason="hacked", **{"for": "4h"}) == line == crm.get(f"/blocks/{line['id']}")
    assert "crm blocked high-cost calls for 4 h" in live.visitor("ana").open(path_of(line["target"])).text
    assert block(409, kind="range", target="00252")["needs"] == "confirm"
    assert block(kind="range", target="00252", confirm=True)["calls"] == "all"
    assert block(target="gw", destination="+84")["destination"] == "+84"
    assert block(kind="account", target="A1", all_calls=True)["calls"] == "all"
    block(target=RING[0])
    assert crm.get(f"{THE_RING}/actions")["actions"][0]["on"][0]["name"] == RING[0]
    assert sorted(one["target"] for one in crm.all("/blocks", limit=2)) == ["+252", line["target"], RING[0], "A1", "gw"]
    for _ in range(2):
        assert crm.send("DELETE", f"/blocks/{line['id']}")["lifted"]["author"] == "crm"
    assert [crm.get("/blocks", target="02079460000", ended=ended)["total"] for ended in (False, True)] == [0, 1]
    assert block(target="020 7946 0000", reason="hacked", **{"for": "4h"})["state"] == "active"


def test_a_line_with_no_alert_can_be_judged_and_allowed(live):
    crm = Program(live.url)
    assert crm.get(f"/cases/line:{RAIDED}") == crm.get(RAID)
    assert crm.get("/cases/line:2005/calls")["total"] == 30
    assert "The model learned it" in crm.act("/cases/line:2005", "fraud")["action"]["result"]
    assert [crm.act("/cases/line:2006", "allow")["repeated"] for _ in range(2)] == [False, True]
    assert [one.name for one in live.review.allowed()] == ["2006"]
    assert "no alert and no call" in crm.act("/cases/line:2999", "fraud", 400)["error"]


def test_incoming_calls_are_blocked_with_a_case_or_without(live):
    crm = Program(live.url)
    add(live.review.table, opening("w", name="+25399", kind="range", cause="wangiri", lines=("1", "2")))
    assert "from +25399 to any line" in crm.act("/cases/w", "block", 400, callers="+25398")["error"]
    crm.act("/cases/w", "block", callers="0025399")
    crm.send("POST", "/blocks", 201, json={"target": "2005", "callers": "+25261234"})
    crm.send("POST", "/blocks", 201, json={"kind": "range", "target": "+25277", "callers": "+25277"})
    blocks = sorted(crm.all("/blocks"), key=lambda one: one["target"])
    expected = [("+25277", "in", "+25277"), ("+25399", "in", "+25399"), ("2005", "in", "+25261234")]
    assert [(one["target"], one["direction"], one["callers"]) for one in blocks] == expected
    assert [crm.send("DELETE", f"/blocks/{one['id']}")["state"] for one in blocks] == ["lifted"] * 3


def test_over_a_file_the_policy_is_shown_and_cannot_be_changed(start, tmp_path):
    (tmp_path / "policy.toml").write_text('[profiles.shop]\nline_day = 5000\n[lines]\n"200?" = "shop"\n')
    server = start(settings={"policy": str(tmp_path / "policy.toml")}, tokens=TOKENS)
    ops, page = Program(server.url, "ops"), server.visitor("adam").open(RAID)
    assert "the profile shop , by a pattern. A line's spend in a day: 5000" in page.text
    assert "profile-limits" not in page.html
    assert ops.get("/policy")["lines"] == {"200?": "shop"}
    assert "over a file" in ops.send("PATCH", "/policy", 400, json={"lines": {"7": "shop"}})["error"]


def test_a_bad_request_names_its_fault_and_changes_nothing(live):
    crm = Program(live.url)
    cursor = crm.get("/cases", limit=1)["next"]
    questions = {"status": "open", "state": "new", "limit": 0, "cause": "x", "least": "nan", "cursor": "W10"}
    for name, value in questions.items():
        assert name in crm.get("/cases", 400, **{name: value})["error"]
    assert "only once" in crm.get("/cases", 400, state=["open", "held"])["error"]
    unguarded = crm.send("POST", f"{RAID}/actions", 400, json={"action": "close"}, params={"version": "0-0-0-0"})
    assert "no parameter version" in unguarded["error"]
    assert "not a time" in crm.get("/cases", 400, changed_since="today")["error"]
    assert "other filters" in crm.get("/cases", 400, cursor=cursor, kind="line")["error"]
    assert "cursor" in crm.get(f"{RAID}/calls", 400, cursor=cursor)["error"]
    assert "name a `line`" in crm.get(f"{THE_RING}/calls", 400, whose="all")["error"]
    crm.get("/cases/nothing", 404)
    crm.send("DELETE", "/blocks/nothing", 404)
    bodies = [
        ("{", "not JSON"),
        ("", "JSON object"),
        ("[" * 100_000, "JSON"),
        (b'{"action": "\xff"}', "JSON"),
        ({"action": "rollback"}, "'fraud'"),
        ({"action": "fraud", "lnie": "1"}, "no field lnie"),
        ({"action": "fraud", "\ud800": "1"}, ""),
        ({"action": "note", "text": "\ud800"}, "text"),
        ({"action": "fraud", "line": "1"}, "no line 1"),
        ({"action": "fraud", "for": "1h"}, "`for` does not go"),
        ({"action": "fraud", "version": "1"}, "version"),
        ({"action": "fraud", "text": "x" * 5000}, "4,000"),
        ({"action": "block", "for": "soon"}, "length of time"),
        ({"action": "block", "leave_out": [RAIDED]}, "several lines"),
        ({"action": "block", "destination": "+84"}, "no part of a trunk"),
        ({"action": "note"}, "empty"),
    ]
    for body, words in bodies:
        data = json.dumps(body) if isinstance(body, dict) else body
        assert words in crm.send("POST", f"{RAID}/actions", 400, data=data)["error"]
    crm.send("POST", f"{RAID}/actions", 413, data=" " * (1 << 20) + "{}")
    assert crm.get(f"{RAID}/actions")["actions"] == []
    crm.send("POST", f"{RAID}/actions", data='{"action": "fraud"}', headers={"content-type": "text/plain"})
