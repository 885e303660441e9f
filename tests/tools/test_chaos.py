"""The fault run's plan, and that its checks of outcomes can fail. The run itself is in tests/cluster."""

import json
from collections import Counter
from types import SimpleNamespace

import pytest

from dialwatch.storage.blocks import Block
from dialwatch.storage.cases import Action, Judged, Opening
from dialwatch.storage.ranges import pack_without_arrays
from dialwatch_core.attacks.totals import Sum, Totals
from tools.chaos import outcomes, policies
from tools.chaos.checker import Findings, check_rekeyed
from tools.chaos.dealer import plan_of
from tools.chaos.faults import ROUND, OnBrokers, OnProcesses
from tools.chaos.planted import Planted


def test_a_hundred_faults_have_every_kind_and_follow_the_seed():
    assert set(plan_of(100, 3)) == {(target, kind) for target, kinds in ROUND.items() for kind in kinds}
    assert plan_of(250, 3) == plan_of(250, 3) != plan_of(250, 4)
    assert len(plan_of(250, 3)) == 250
    for target, kind in plan_of(100, 0):
        assert callable(getattr(OnBrokers if target == "brokers" else OnProcesses, kind))


def message(key, value, headers=None):
    return SimpleNamespace(key=lambda: key.encode(), value=lambda: value, headers=lambda: headers)


def block(name):
    return message(f"block/{name}", pack_without_arrays("block", Block(name, "line", "7", 0, 1, "", alert="a")))


def action(name, verb, **fields):
    made = Action(name, "line", "7", verb, "analyst", 0, **fields)
    return message(f"action/c/{name}", pack_without_arrays("action", made))


PLANTED = Planted(wangiri={"+252": ["1", "2"]}, raided=["7"])
OPEN = {"id": "a", "subscriber": "7", "state": "open"}
RUNG = {"id": "r", "range": "+252", "state": "open", "lines": ["2", "1"]}
CALL = json.dumps({"subscriber": "7", "start": 1, "duration": 1}).encode()
VERDICT = action("v", "fraud", step=0, judged=(Judged("7", "a"),))
OPENING = message("opening/c/a", pack_without_arrays("opening", Opening("a", "line", "7", 0, 0, "intruder", "", 1)))
LABEL = message("7", b'{"subscriber": "7", "alert": "a"}', [("from-page", b"1")])

# Each check, given what was put out: one right record, and a second that should not be beside it.
CHECKS = {
    "range_alerts": (lambda f, out: outcomes.check_wangiri(f, PLANTED, out), RUNG, RUNG | {"id": "again"}),
    "raids": (lambda f, out: outcomes.check_raids(f, PLANTED, out), OPEN, OPEN | {"id": "again"}),
    "blocks": (lambda f, out: outcomes.check_blocks(f, PLANTED, out, [OPEN], 9), block("b"), block("again")),
    "policy_alerts": (
        lambda f, out: policies.check_breaches(f, Planted(shops=["7"]), out),
        OPEN | {"cause": "policy"},
        OPEN | {"cause": "policy", "id": "again"},
    ),
    "policy_versions": (lambda f, out: policies.check_versions(f, 5, 1, out), 5.0, 4.0),
    "gate_refusals": (lambda f, out: outcomes.check_gate(f, PLANTED, out), "7", "1"),
    "webhooks": (lambda f, out: outcomes.check_webhooks(f, [OPEN], [OPENING], out), "a", "never committed"),
    "rekeyed": (lambda f, out: check_rekeyed(f, [message("x", CALL)], out), message("7", CALL), message("7", CALL)),
    "case_incidents": (
        lambda f, out: outcomes.check_cases(f, [OPEN], out),
        message("opening/c/a", b"-"),
        message("opening/another/a", b"-"),
    ),
    "case_notes": (
        lambda f, out: outcomes.check_actions(f, ["seen"], [], out, []),
        action("n", "note", text="seen"),
        action("again", "note", text="seen"),
    ),
}


@pytest.mark.parametrize("what", CHECKS)
def test_a_check_sees_a_loss_and_a_doubling(what):
    check, right, extra = CHECKS[what]
    for out, lost, doubled in ([right], 0, 0), ([], 1, 0), ([right, extra], 0, 1):
        check(found := Findings(), out)
        assert (found.lost, found.duplicated) == (Counter({what: lost}), Counter({what: doubled}))


@pytest.mark.parametrize(
    ("cases", "labels", "faults"),
    [
        ([VERDICT], [LABEL, LABEL], set()),
        ([], [], {"case_verdicts"}),
        ([VERDICT], [], {"case_labels"}),
        ([VERDICT, action("w", "fraud", step=0)], [LABEL], {"case_steps"}),
        ([action("v", "fraud", status="pending")], [], {"case_actions_done"}),
    ],
)
def test_an_acknowledged_verdict_must_be_kept_and_carried_out(cases, labels, faults):
    outcomes.check_actions(found := Findings(), [], ["7"], cases, labels)
    assert set(found.lost + found.duplicated) == faults


def test_an_acknowledged_change_of_the_policy_must_be_kept():
    policies.check_changes(found := Findings(), ["kept", "overwritten"], ["kept", "never acknowledged"])
    assert (found.lost, +found.duplicated) == ({"policy_changes": 1}, {})


def totals(name, line, amount, revision=1, up=1):
    part = Totals(name, line, revision=revision, hours={0: amount}, destinations={"Cuba": amount}, up={"Cuba": Sum(up)})
    return message(name, pack_without_arrays("totals", part))


RAID = [{"subscriber": "7", "start": start, "duration": 60, "cost": 0.6} for start in (0, 100)]
RIGHT = totals("a", "7", Sum(2, 120_000, 1.2), revision=2)
SUMS = {"totals", "totals_by_hour"}


@pytest.mark.parametrize(
    ("written", "faults"),
    [
        ([totals("a", "7", Sum(1, 60_000, 0.6)), RIGHT, totals("b", "8", Sum(1, 1000))], set()),
        ([RIGHT, totals("a", "7", Sum(1, 60_000, 0.6))], SUMS),
        ([totals("a", "7", Sum(2, 120_000, 1.21))], SUMS),
        ([totals("a", "7", Sum(2, 121_000, 1.2))], SUMS),
        ([RIGHT, totals("b", "7", Sum(1, 60_000, 0.6), up=0)], {*SUMS, "owned_calls"}),
        ([RIGHT, totals("b", "8", Sum(1, 1000)), totals("c", "8", Sum(1, 1000))], {"owned_calls"}),
        ([totals("a", "7", Sum(2, 120_000, 1.2), up=2)], {"totals_in_progress"}),
        ([RIGHT, RIGHT], {"totals_revisions"}),
        ([RIGHT, message("a", None)], {*SUMS, "totals_in_progress"}),
    ],
)
def test_the_last_totals_must_be_the_sums_of_the_input(written, faults):
    planted = Planted(calls=[(0, call) for call in RAID], still_up=[("7", 200)])
    calls = [*RAID, RAID[0], {"subscriber": "8", "start": "1970-01-01T00:10:00Z", "duration": 1}]
    outcomes.check_totals(found := Findings(), planted, [message("", json.dumps(c).encode()) for c in calls], written)
    assert set(found.lost + found.duplicated) == faults
