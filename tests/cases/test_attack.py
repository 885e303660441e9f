"""A case is an attack: what makes one, what a verdict on it does, and what a report says of it."""

import random
import time
from zoneinfo import ZoneInfo

import pytest
from msgspec.structs import replace

from dialwatch.cases.copies import copy_block, copy_label, copy_totals
from dialwatch.cases.erasure import erasure_of
from dialwatch.cases.export import case_record
from dialwatch.cases.links import case_id
from dialwatch.cases.report import report_of
from dialwatch.cases.table import CaseTable, key_of
from dialwatch.errors import UserError
from dialwatch.records.times import now_ms
from dialwatch.storage.blocks import Block
from dialwatch.storage.cases import Judged, Sequel
from dialwatch.storage.ranges import pack_without_arrays
from dialwatch_core.calls import DAY, HOUR, MINUTE
from dialwatch_core.incidents.incident import Standing
from dialwatch_core.learning.labels import Label
from tests.cases.records import RANGE, Desk, T, action, add, opening, part, ring, table_of


def record_of(case):
    return case_record(case, T, ZoneInfo("UTC"))


def report(table, since_ms=0, until_ms=2 * T):
    return report_of(table.all(), since_ms, until_ms, 2 * T)


def test_a_ring_is_one_case_with_all_its_lines_though_its_alert_named_three():
    (case,) = table_of(*ring(15)).all()
    record = record_of(case)
    assert (record["kind"], record["name"], record["ranges"]) == ("range", RANGE, [RANGE])
    assert record["lines"] == [str(n) for n in reversed(range(15))]
    assert (record["calls"], record["seconds"], record["cost"]) == (15, 900, sum(range(10, 25)))
    assert record["destinations"] == [{"name": "Somalia", "calls": 15, "seconds": 900, "cost": 255}]
    assert record["summary"].startswith("15 calls from 15 lines to Somalia")
    assert record["at_risk"] == 255


def test_with_no_totals_a_case_has_no_sums_and_says_how_many_lines_its_alert_left_out():
    (case,) = table_of(opening("r", name=RANGE, kind="range", lines=("1", "2"), line_count=2234)).all()
    record = record_of(case)
    assert (record["calls"], record["cost"], record["lines"], record["line_count"]) == (None, None, ["1", "2"], 2234)


def test_a_second_raid_is_a_case_of_its_own_even_if_its_alert_follows_the_first():
    first = [opening("a"), part("201", "a", [50])]
    table = table_of(*first, opening("b", at_ms=T + HOUR, follows="a"), part("201", "b", [900], T + HOUR))
    assert {case.id: case.total.cost for case in table.all()} == {case_id("line", "201"): 50, "b": 900}


def test_an_alert_with_no_totals_joins_the_one_attack_that_it_overlaps():
    scores = [opening("s", 0, T + HOUR, cause="novelty"), opening("z", 0, T + 30 * DAY, cause="novelty")]
    raids = [opening("a"), part("201", "a", [50]), opening("b", at_ms=T + 6 * DAY), part("201", "b", [9], T + 6 * DAY)]
    table = table_of(*scores, *raids)
    assert sorted([one.id for one in case.incidents] for case in table.all()) == [["a", "s"], ["b"], ["z"]]


def test_a_raid_is_no_part_of_a_score_that_has_been_high_for_weeks():
    raid = [opening("a", at_ms=T + 14 * DAY, follows="s"), part("201", "a", [50], T + 14 * DAY)]
    table = table_of(opening("s", 0, cause="novelty"), *raid)
    assert sorted([one.id for one in case.incidents] for case in table.all()) == [["a"], ["s"]]


def test_an_alert_whose_calls_have_all_gone_to_a_later_attack_goes_with_them():
    table = table_of(opening("a"), part("201", "a", [40]))
    (first,) = table.all()
    emptied = part("201", "a", [40, 0])
    emptied.totals.destinations, emptied.totals.hours = {}, {}
    (case,) = add(table, emptied, opening("b", at_ms=T + DAY), part("201", "b", [40, 850])).all()
    assert (case.id, len(case.incidents), case.total.cost) == (first.id, 2, 890)


def test_a_ring_that_was_never_all_decided_does_not_come_back():
    desk = Desk(*ring(4))
    desk.act("r", "fraud", only="0")
    case = add(desk.table, opening("a3", at_ms=now_ms() + MINUTE, name="3"), part("3", "r a3", [13])).get("r")
    assert (case.waiting_lines, case.came_back) == ({"1", "2", "3"}, False)


def test_ids_and_notes_outlast_a_merge():
    alerts = [opening(f"a{n}", at_ms=T + n, name=str(n)) for n in range(3)]
    desk = Desk(*alerts, *(part(str(n), f"a{n}", [10]) for n in range(3)))
    ids = [desk.table.find("line", str(n)).id for n in range(3)]
    for name in ids:
        desk.act(name, "note", text=f"on {name}")
    add(desk.table, *ring(5))
    (case,) = desk.table.all()
    assert case.id == ids[0]
    assert all(desk.table.get(name) is case for name in (*ids, case_id("range", RANGE), case_id("line", "4"), "r"))
    assert sorted(note.text for note in case.notes) == sorted(f"on {name}" for name in ids)


def test_cases_are_the_same_in_any_order_however_often_they_are_asked_for():
    rng = random.Random(1)
    for _ in range(150):
        records = [opening("r", name=RANGE, kind="range"), opening("f", name="firm", kind="account", line="0")]
        for n in range(8):
            line, at_ms = str(rng.randrange(4)), T + rng.randrange(5) * DAY + n
            records.append(opening(f"a{n}", n, at_ms, line, follows=rng.choice(["", f"a{n - 1}"])))
            if rng.random() < 0.7:
                ids = f"a{n} {rng.choice(['', '', 'r', 'f', 'r f'])}"
                records += [part(line, f"a{n}", [1], at_ms), part(line, ids, [1, n + 1], at_ms)]
            if verb := rng.choice(["", "fraud", "normal", "note", "take"]):
                anchor = rng.choice(["", f"a{n}"])
                records.append(action(str(n), verb, at_ms + HOUR, line, covers={f"a{n}": n}, anchor=anchor))
        expected = sorted(table_of(*records).all(), key=lambda case: case.id)
        rng.shuffle(records)
        table = CaseTable()
        for record in records:
            add(table, record).all()
        assert sorted(table.all(), key=lambda case: case.id) == expected
        assert sum(len(case.incidents) for case in expected) == 10


def test_the_highest_revision_wins_and_is_written_back():
    older, newer = part("201", "a", [1]), part("201", "a", [1, 2])
    table = table_of(opening("a"), newer, older)
    assert table.find("line", "201").total.calls == 2
    assert table.owed() == [(key_of(newer), newer)]
    assert copy_totals(table, older.totals, T) is None


def test_one_verdict_judges_every_line_but_those_left_out():
    desk = Desk(*ring(6))
    case = desk.act("r", "fraud", left_out={"1", "4"})
    assert (case.waits_as, case.waiting_lines, case.came_back) == ("open", {"1", "4"}, False)
    assert (desk.labels, desk.ranges) == ({("0", T): True, ("2", T + 2): True}, {RANGE: True})
    assert {name for name, fraud in desk.attacks.items() if fraud} == {"t0a0", "t2a2", "t3r", "t5r"}
    assert report(desk.table).lost == 10 + 12 + 13 + 15

    case = desk.act("r", "normal")  # on those that wait
    assert (case.waits_as, case.decision.verb, desk.ranges[RANGE]) == ("closed", "fraud", True)
    assert {name for name, fraud in desk.attacks.items() if not fraud} == {"t1a1", "t4r"}
    assert (report(desk.table).lost, report(desk.table).alerts.cases) == (50, 1)


def test_to_leave_every_line_out_is_refused():
    with pytest.raises(UserError, match="every line is left out"):
        Desk(*ring(3)).act("r", "fraud", left_out={"0", "1", "2"})


def test_a_line_that_is_left_out_of_a_correction_is_open_again_and_unlearned():
    desk = Desk(*ring(3))
    desk.act("r", "fraud")
    assert desk.act("r", "fraud", left_out={"1"}).waiting_lines == {"1"}
    assert (desk.labels["1", T + 1], desk.attacks["t1a1"], desk.labels["0", T]) == (None, None, True)


def test_to_undo_a_lines_verdict_leaves_its_accounts():
    firm = opening("f", name="firm", kind="account", cause="account", line="201")
    desk = Desk(opening("a"), firm, part("201", "a f", [10]), part("202", "f", [5]))
    desk.act("f", "fraud")
    assert report(desk.table).lost == 15
    desk.act("f", "normal", only="201")
    assert (desk.labels["201", T], desk.attacks) == (False, {"t201a": False, "t202f": True})
    assert desk.act("f", "undo").decision.verb == "fraud"
    assert (desk.labels["201", T], desk.attacks) == (True, {"t201a": True, "t202f": True})
    assert desk.act("f", "undo").waits_as == "open"
    assert (desk.labels["201", T], desk.attacks) == (None, {"t201a": None, "t202f": None})


def test_to_undo_an_allowance_makes_its_calls_an_attack_again():
    desk = Desk(opening("a"), part("201", "a", [10]))
    assert desk.act("a", "allow", until_ms=now_ms() + DAY).waits_as == "closed"
    assert (desk.act("a", "undo").waits_as, desk.allowances, desk.attacks) == ("open", {"201": 0}, {"t201a": None})


def test_a_judged_case_comes_back_only_for_new_calls():
    desk = Desk(opening("a"), part("201", "a", [10, 10], probability=0.1))
    desk.act("a", "fraud")
    surer = part("201", "a r b", [10, 10])
    later = replace(opening("b", 999, T + HOUR), written_ms=now_ms() + MINUTE)
    add(desk.table, surer, later, opening("r", 999, name=RANGE, kind="range", cause="verdict"))
    desk.table.stand(0, [Standing("h", "201", T, 99, "budget")], True, T)
    assert [case.waits_as for case in desk.table.all()] == ["closed"]
    case = add(desk.table, part("201", "a r b", [10, 10, 10])).get("a")
    assert (case.waits_as, case.came_back) == ("open", True)


def test_a_line_that_joins_a_judged_ring_shares_its_verdict_until_the_cost_has_doubled():
    desk = Desk(*ring(3))
    desk.act("r", "fraud")
    assert (add(desk.table, *ring(4)).get("r").waits_as, report(desk.table).lost) == ("closed", 46)
    assert (add(desk.table, *ring(6)).get("r").came_back, report(desk.table).lost) == (True, 75)


def test_a_held_raid_keeps_its_totals_and_its_address_when_it_opens():
    table = table_of(part("201", "h", [90]))
    table.stand(0, [Standing("h", "201", T, 90, "allow_list")], True, T)
    (held,) = table.all()
    add(table, opening("a", at_ms=T + HOUR), part("201", "h a", [90])).stand(0, [], True, T)
    assert (held.waits_as, table.get(held.id).waits_as, table.get("h").total.cost) == ("held", "open", 90)


def test_to_confirm_one_more_line_never_lowers_the_loss():
    old = [opening(f"o{n}", 100, name=f"9{n}") for n in range(2)]
    old.append(opening("or", 374, name="+53", kind="range", cause="ring", lines=("90", "91", "92")))
    for seed in range(10):
        desk = Desk(*ring(5), *old)
        steps = [("r", str(n)) for n in range(5)] + [("o0", ""), ("o1", ""), ("or", "")]
        random.Random(seed).shuffle(steps)
        losses = []
        for name, only in steps:
            desk.act(name, "fraud", only=only)
            losses.append((report(desk.table).lost, report(desk.table).estimated_loss))
        assert all(list(column) == sorted(column) for column in zip(*losses, strict=True))
        assert losses[-1] == (60, 374)


def test_an_attack_over_two_periods_is_shared_between_them():
    desk = Desk(opening("r", 225, name=RANGE, kind="range"), part("1", "r", [100, 100]), part("2", "r", [20, 5]))
    desk.act("r", "fraud")
    first, second = report(desk.table, 0, T + HOUR), report(desk.table, T + HOUR)
    assert (first.lost, second.lost, first.alerts.fraud, second.alerts.fraud) == (120, 105, 1, 0)


@pytest.mark.parametrize(
    ("costs", "block", "saved"),
    [
        ([30, 30], None, 0),
        ([30, 30], {}, 8 * 40),
        ([30, 30], {"until_ms": T + 210 * MINUTE}, 2 * 40),
        ([30, 30], {"report_only": True}, 0),
        ([30, 30], {"made_ms": T + 9 * HOUR}, 0),  # the raid was over
        ([30] * 6, {}, 0),  # the switch never asked the gate
    ],
)
def test_only_a_block_that_stopped_calls_saves_anything(costs, block, saved):
    table = table_of(opening("a"), part("201", "a", costs), action("1", "fraud", T + DAY, covers={"a": 10}))
    made = Block("b", "line", "201", T + 90 * MINUTE, T + DAY, "dialwatch", automatic=True, alert="a")
    table.apply(filter(None, [block is not None and copy_block(table, replace(made, **block))]))
    assert report(table).saved == saved


def test_a_block_takes_the_range_and_the_hacked_lines_and_is_undone_whole():
    desk = Desk(*ring(6))
    desk.act("r", "block", left_out={"2"}, until_ms=now_ms() + HOUR)
    blocks = {(block.target, block.all_calls) for block in desk.block_table.blocks.values()}
    assert blocks == {(RANGE, True), ("0", False), ("1", False)}
    desk.act("r", "undo")
    assert not desk.block_table.blocks


def test_a_country_whose_spend_a_ring_has_lifted_is_neither_judged_nor_blocked_with_it():
    records = ring(3)
    for copy in records[4:]:
        copy.totals.incidents["c"] = ("range", "+252")
    desk = Desk(*records, opening("c", 99, name="+252", kind="range", cause="destination"))
    desk.act("r", "block", until_ms=now_ms() + HOUR)
    case = desk.act("r", "normal")
    assert (case.name, case.worst.id, case.waits_as, desk.ranges) == (RANGE, "r", "closed", {RANGE: False})
    assert {block.target for block in desk.block_table.blocks.values()} == {RANGE, "0", "1", "2"}


def test_a_label_on_one_line_of_a_ring_judges_only_that_line():
    table = table_of(*ring(5))
    table.apply([copy_label(table, Label("4", True, at=T), "0-0", "a script", T + HOUR)])
    assert (table.get("r").waiting_lines, report(table).lost) == ({"0", "1", "2", "3"}, 14)


def test_a_fraud_that_no_alert_found_gets_the_totals_that_its_verdict_makes():
    table = table_of(action("1", "fraud", judged=(Judged("201", "", T),)), action("2", "note", T + DAY, text="mine"))
    case = add(table, part("201", "", [70])).get(case_id("line", "201"))
    assert (table.all(), case.id, len(case.notes), report(table).lost) == ([case], case_id("line", "201"), 1, 70)


def test_an_erased_line_leaves_its_ring_and_the_verdict_stays():
    desk = Desk(*ring(4))
    desk.act("r", "fraud")
    desk.table.apply([(f"closing/{case_id('line', '0')}/a0", Sequel(1, "Closed", T))])
    erasure_of(desk.table, "0", ["0"])
    (case,) = desk.table.all()
    assert (case.lines, case.total.cost, case.waits_as) == (("3", "2", "1"), 36, "closed")
    assert "'0'" not in repr(case)


def test_a_case_of_5000_lines_is_derived_and_judged_in_good_time():
    shared = opening("r", name=RANGE, kind="range")
    lines = [f"+4420794{n:05}" for n in range(5000)]
    alerts = [opening(f"{n:020}", name=line) for n, line in enumerate(lines)]
    desk = Desk(shared, *alerts, *(part(one.name, f"{one.id} r", [5]) for one in alerts))
    began = time.process_time()
    case = desk.act("r", "fraud")
    assert (case.waits_as, report(desk.table).lost, len(desk.attacks)) == ("closed", 25_000, 5000)
    assert time.process_time() - began < 20
    assert len(pack_without_arrays("action", case.decision)) < 900_000
