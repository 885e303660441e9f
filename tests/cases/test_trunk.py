"""Blocks on a part of a trunk, from the alerts that name it."""

from zoneinfo import ZoneInfo

import msgspec
import pytest

from dialwatch.cases.copies import copy_alert, copy_block
from dialwatch.cases.erasure import erasure_of
from dialwatch.cases.export import case_record
from dialwatch.cases.links import case_id
from dialwatch.cases.scope import narrow_offers
from dialwatch.errors import UserError
from dialwatch.notify.news import Interest, news_of
from dialwatch.notify.notices import of_news
from dialwatch.records.times import now_ms
from dialwatch.storage.blocks import Block, Target
from dialwatch.storage.envelope import pack, unpack
from dialwatch_core.calls import DAY
from tests.cases.records import Desk, T, trunk_alert

UTC = ZoneInfo("UTC")
CALLER = "+447700900123"
CASE = case_id("line", "gw")


def desk_with(*alerts):
    desk = Desk()
    for alert in alerts:
        key, opening = copy_alert(desk.table, alert, T)
        desk.table.apply([(key, unpack("opening", pack("opening", opening), type(opening)))])
    return desk


def blocked(desk):
    return {(block.scope, block.all_calls) for block in desk.block_table.blocks.values()}


def test_a_block_is_on_what_the_worst_alert_names_and_an_undo_lifts_it():
    desk = desk_with(trunk_alert("a", 5, destination="+84"), trunk_alert("b", 600, caller_id=CALLER))
    assert case_record(desk.table.get(CASE), T, UTC)["trunk"] == {"caller_id": CALLER, "destination": None}
    desk.act(CASE, "block", until_ms=now_ms() + DAY)
    assert blocked(desk) == {(Target("line", "gw", CALLER), True)}
    desk.act(CASE, "undo")
    assert blocked(desk) == set()


def test_a_trunk_may_be_an_account():
    desk = desk_with(trunk_alert("a", 5, destination="+84") | {"subscriber": "", "account": "carrier"})
    desk.act(case_id("account", "carrier"), "block", until_ms=now_ms() + DAY)
    assert blocked(desk) == {(Target("account", "carrier", "", "+84"), True)}


def test_where_nothing_names_the_trunk_a_caller_id_narrows_the_block_of_its_range():
    desk = desk_with(trunk_alert("a", 5, CALLER, "+53") | {"subscriber": "", "range": "+53"})
    case = desk.act(case_id("range", "+53"), "block", until_ms=now_ms() + DAY)
    assert blocked(desk) == {(Target("range", "+53", CALLER), True)}
    assert case_record(case, T, UTC)["trunk"] == {"caller_id": CALLER, "destination": "+53"}


def test_a_caller_id_is_offered_first_as_its_alert_names_it_and_then_wherever_it_calls():
    case = desk_with(trunk_alert("a", 5, CALLER, "+53")).table.get(CASE)
    assert narrow_offers(case) == [Target("line", "gw", CALLER, "+53"), Target("line", "gw", CALLER)]


def test_an_alert_that_names_no_part_blocks_nothing_unless_the_whole_is_chosen():
    desk = desk_with(trunk_alert("a", 5))
    with pytest.raises(UserError, match="choose what to block"):
        desk.act(CASE, "block", until_ms=now_ms() + DAY)
    assert blocked(desk) == set()
    desk.act(CASE, "block", whole=True, until_ms=now_ms() + DAY)
    assert blocked(desk) == {(Target("line", "gw"), False)}


def test_to_unblock_lifts_the_cases_narrow_blocks_and_no_others():
    desk = desk_with(trunk_alert("a", 5, destination="+84"))
    desk.block([Block("other", "line", "gw", T, now_ms() + DAY, "ben", destination="+53")])
    desk.act(CASE, "block", until_ms=now_ms() + DAY)
    desk.act(CASE, "block", whole=True, until_ms=now_ms() + DAY)
    desk.act(CASE, "unblock")
    assert blocked(desk) == {(Target("line", "gw", "", "+53"), False)}


def test_each_narrow_block_is_told_as_such_and_so_is_a_whole_one_after_it():
    desk = desk_with(trunk_alert("a", 5, destination="+84"))
    automatic = Block("x", "line", "gw", T + 1, T + DAY, "dialwatch", automatic=True, alert="a", caller_id=CALLER)
    desk.table.apply([copy_block(desk.table, automatic)])
    desk.act(CASE, "block", until_ms=now_ms() + DAY)
    desk.act(CASE, "block", whole=True, until_ms=now_ms() + DAY)
    notices = []
    while news := news_of(desk.table.get(CASE), Interest("desk", T, 0, 2.0)):
        desk.table.apply([news.change])
        notices.append(of_news(news, None, UTC))
    assert [notice.title.partition(",")[0].removeprefix("dialwatch: line gw") for notice in notices] == [
        *("", " is partly blocked", " is partly blocked", " is blocked")
    ]
    assert f"dialwatch blocked high-cost calls from line gw with caller id {CALLER} for" in notices[1].text
    assert "ana blocked all calls from line gw to +84 for" in notices[2].text


def test_an_erased_trunk_is_not_left_in_another_cases_block():
    desk = desk_with(trunk_alert("a", 5, destination="+84") | {"range": "+8491"})
    name = case_id("range", "+8491")
    assert desk.act(name, "block", until_ms=now_ms() + DAY).actions[0].blocked == (Target("line", "gw", "", "+84"),)
    erasure_of(desk.table, "gw", ["gw"])
    case = desk.table.get(name)
    assert (case.actions[0].blocked, case.on_trunks) == ((), [])
    assert b'"gw"' not in msgspec.json.encode([case.actions, case.incidents[0].opening])
