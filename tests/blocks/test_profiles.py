"""The policy, as the gate enforces it."""

import random

import pytest

from dialwatch.blocks.gate import Gate, Question
from dialwatch.blocks.pace import Pace
from dialwatch.blocks.table import BlockTable
from dialwatch.records.policies import policy_from
from dialwatch.settings import settings_from
from dialwatch.storage.blocks import Block
from dialwatch_core.calls import HOUR, MINUTE, NEVER_MS, SECOND
from tests.blocks.test_gate import PRICED

NOON = 1_768_478_400_000  # of a Thursday
CUBA, FRANCE, HOME = "005351234567", "0033612345678", "02079460123"


def gate_with(actions=None, **shop):
    settings = settings_from({"region": "GB", "dial_prefixes": ["6060"], "actions": actions or {}})
    tables = {"profiles": {"shop": {"action": "block", **shop}, "free": {}}}
    tables |= {"accounts": {"S*": "shop"}, "lines": {"201": "shop", "209": "free"}}
    gate = Gate(settings)
    gate.table = BlockTable()
    gate.policy = policy_from(tables, settings.dialect).prepared()
    return gate


def why(gate, peer, at_ms=NOON, line="201", **more):
    decision = gate.decide(Question(line, peer, **more), at_ms)
    return decision.breach if decision.outcome == "refused" else None


def test_the_first_call_outside_a_profile_is_refused_in_any_spelling():
    gate = gate_with(destinations=["FR"], hours="Mon-Fri 08:00-18:00", barred=["premium"])
    unplaced = ["7" * 30, "9" * 17, "x9999991234567890", f"6060{CUBA}"]
    assert [peer for peer in PRICED + unplaced if not why(gate, peer)] == []
    assert [why(gate, peer) for peer in (CUBA, FRANCE, HOME, "09098790123")] == ["destination", None, None, "barred"]
    assert [why(gate, peer, NOON + 6 * HOUR) for peer in (FRANCE, HOME)] == ["hours", None]
    assert [why(gate, peer, NOON + 6 * HOUR, in_progress=True) for peer in (FRANCE, CUBA)] == [None, "destination"]
    assert why(gate, CUBA, incoming=True) is None


def test_a_line_has_its_own_profile_under_any_name_and_else_its_accounts():
    gate = gate_with(destinations=[])
    assert why(gate, CUBA, line="202", account="S1") and why(gate, CUBA, line="gw", aliases=["", "201"])
    assert why(gate, CUBA, aliases=["209"])
    assert not why(gate, CUBA, line="202") and not why(gate, CUBA, line="209", account="S1", aliases=["202"])


@pytest.mark.parametrize("peer", ["999", "9,112", "6060999", "116123", "urn:service:sos", "0800 1111", FRANCE])
def test_a_call_for_help_passes_every_rule(peer):
    gate = gate_with({"never_block": [FRANCE]}, destinations=[], barred=["premium"], calls_a_minute=1)
    assert [why(gate, HOME), why(gate, HOME)] == [None, "pace"]
    assert why(gate, peer) is None


def test_nothing_is_refused_by_a_profile_that_alerts_in_report_only_mode_or_while_the_gate_is_out_of_touch():
    assert gate_with(destinations=[], action="alert").decide(Question("201", CUBA), NOON).outcome == "allowed"
    gate = gate_with({"report_only": True}, destinations=[])
    assert gate.decide(Question("201", CUBA), NOON).outcome == "reported"
    gate.table.apply("block/a", Block("a", "line", "201", 0, NEVER_MS, "ana"))
    assert gate.decide(Question("201", CUBA), NOON).outcome == "refused"
    gate = gate_with(destinations=[])
    gate.table = None
    assert gate.decide(Question("201", CUBA), NOON).outcome == "unchecked"


def test_only_new_calls_to_outside_numbers_use_up_a_lines_calls_a_minute():
    gate = gate_with(calls_a_minute=2, destinations=["FR"])
    for _ in range(5):
        assert [why(gate, HOME, id="a"), why(gate, HOME, in_progress=True), why(gate, "204")] == [None] * 3
        assert why(gate, CUBA) == "destination"
    assert [why(gate, FRANCE, id="a"), why(gate, HOME, id="b"), why(gate, HOME, id="a")] == [None, "pace", None]
    assert why(gate, HOME, line="202", account="S1") is None
    assert [why(gate, HOME, NOON + MINUTE - 1), why(gate, HOME, NOON + MINUTE)] == ["pace", None]


def test_the_pace_is_that_of_a_plain_count():
    rng, pace, admitted, at_ms = random.Random(0), Pace(), [], NOON
    for _ in range(1500):
        at_ms += rng.choice([0, SECOND, 3 * SECOND, 5 * SECOND]) + 2 * MINUTE * (rng.random() < 0.01)
        line = rng.choice("aaabbc")
        has_room = sum(its == line and then_ms > at_ms - MINUTE for its, then_ms in admitted[-20:]) < 4
        assert pace.admits(line, 4, at_ms) == has_room
        admitted += [(line, at_ms)] * has_room
    assert 300 < len(admitted) < 1200
