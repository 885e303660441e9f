"""Blocks of incoming calls: in the gate, and as a flood's and a wangiri's cases offer them."""

import pytest

from dialwatch.blocks.gate import Gate, Question
from dialwatch.blocks.table import BlockTable
from dialwatch.blocks.terms import target_of
from dialwatch.cases.links import case_id
from dialwatch.cases.wording import deed
from dialwatch.errors import UserError
from dialwatch.records.times import now_ms
from dialwatch.settings import settings_from
from dialwatch.storage.blocks import Block, Target
from dialwatch_core.calls import DAY, HOUR, NEVER_MS
from tests.cases.records import RANGE, Desk, T, opening, part, robocalls

PEST = "+447700900123"
SETTINGS = settings_from({"region": "GB", "dial_prefixes": ["6060"], "actions": {"never_block": ["020 7946 0999"]}})


def gate_with(*targets, table=None):
    gate = Gate(SETTINGS)
    gate.table = table or BlockTable()
    for number, (kind, name, _, _, callers) in enumerate(targets):
        block = Block(str(number), kind, name, 0, NEVER_MS, "ana", all_calls=True, callers=callers)
        gate.table.apply(f"block/{number}", block)
    return gate


def rings(gate, line, caller, at_ms=T, account=""):
    return gate.decide(Question(line, caller, account, incoming=True), at_ms).outcome != "refused"


def dials(gate, line, peer, at_ms=T, **more):
    return gate.decide(Question(line, peer, **more), at_ms).outcome != "refused"


def test_a_block_is_on_one_direction_only():
    gate = gate_with(Target("range", RANGE, callers=RANGE), Target("line", "201", callers=PEST))
    assert not any(rings(gate, "202", caller) for caller in ("+252612345678", "00252612345678", "252612345678"))
    assert not rings(gate, "201", "07700 900123")
    assert rings(gate, "202", PEST) and rings(gate, "201", "+447700900124") and rings(gate, "201", "+252712345678")
    assert dials(gate, "201", PEST) and dials(gate, "201", "+252612345678")

    gate = gate_with(Target("range", RANGE), Target("line", "201"), Target("account", "firm"))
    assert not dials(gate, "202", "+252612345678") and not dials(gate, "201", PEST)
    assert rings(gate, "202", "+252612345678") and rings(gate, "201", PEST, account="firm")


def test_the_emergency_services_always_ring_and_are_rung():
    gate = gate_with(Target("range", "+442079460", callers="+442079460"), Target("range", RANGE, callers=RANGE))
    assert not rings(gate, "201", "02079460123")
    assert all(rings(gate, "201", caller) for caller in ("999", "112", "", "anonymous", "+442079460999"))
    assert rings(gate, "999", "+252612345678") and rings(gate, "+442079460999", "+252612345678")


@pytest.mark.parametrize("dialled", ["999", "9,112", "6060999", "sip:112@pbx", "urn:service:sos", "02079460999"])
def test_any_number_may_ring_back_after_a_call_for_help_on_any_server(dialled):
    first = gate_with(Target("range", PEST, callers=PEST))
    second = gate_with(table=first.table)
    table, first.table = first.table, None  # even while it cannot read the blocks
    assert dials(first, "201", dialled, account="firm", caller_id="020 7946 0100")
    first.table = table
    assert dials(first, "202", "204") and dials(first, "202", "02079460123")
    assert rings(first, "201", PEST) and not rings(second, "201", PEST)

    for change in first.callbacks.unshared(table):
        table.apply(*change)
    assert first.callbacks.unshared(table) == []
    for gate in (first, second):
        assert rings(gate, "201", PEST, T + 4 * HOUR) and not rings(gate, "201", PEST, T + 5 * HOUR)
        assert rings(gate, "+442079460100", PEST) and rings(gate, "203", PEST, account="firm")
        assert not rings(gate, "202", PEST)
    assert len(list(table.tidy(T + 2 * DAY))) == len(table.calls_for_help) == 3


def test_callers_at_home_are_no_wider_than_a_range():
    assert target_of(SETTINGS, "line", "201", callers="07700 90") == Target("line", "201", callers="+44770090")
    assert target_of(SETTINGS, "range", "+252", callers="00252") == Target("range", "+252", callers="+252")
    for wide in ("+44", "020", "+4477009"):
        with pytest.raises(UserError, match="too wide"):
            target_of(SETTINGS, "line", "201", callers=wide)


def flood(callers):
    copy = robocalls("201", "a", 300)
    copy.totals.pattern, copy.totals.incoming, copy.totals.callers = "flood of calls", 300, callers
    return Desk(opening("a", cause="codebook"), copy)


def test_a_floods_case_refuses_its_callers_and_leaves_the_victims_own_calls():
    desk = flood({PEST: 200, "+2526123": 90})
    gate = gate_with(table=desk.block_table)
    case = desk.act(case_id("line", "201"), "block", until_ms=now_ms() + DAY)
    assert deed(case.actions[0], case).startswith(f"blocked all calls from {PEST} and +2526123 to line 201 for")
    assert not rings(gate, "201", PEST) and not rings(gate, "201", "+252612345678")
    assert rings(gate, "202", PEST) and dials(gate, "201", "+252612345678")
    desk.act(case.id, "unblock")
    assert rings(gate, "201", PEST) and rings(gate, "201", "+252612345678")
    with pytest.raises(UserError, match="share no number or range"):
        flood({}).act(case.id, "block", until_ms=now_ms() + DAY)


def test_a_wangiris_case_refuses_its_rings_and_the_calls_back():
    desk = Desk(opening("r", 1, T, RANGE, "range", "wangiri"), part("1", "r", [0.0]), part("2", "r", [1.0]))
    gate = gate_with(table=desk.block_table)
    (case,) = desk.table.all()
    case = desk.act(case.id, "block", until_ms=now_ms() + DAY)
    assert f"all calls to range {RANGE}, and all calls from {RANGE} to any line" in deed(case.actions[0], case)
    assert not rings(gate, "9001", "+252612345678") and not dials(gate, "9001", "+252612345678")
    assert dials(gate, "2", "+5351234567")
    desk.act(case.id, "undo")
    assert desk.block_table.blocks == {}
