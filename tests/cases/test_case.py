"""What follows from a case's records."""

import random

import pytest
from msgspec.structs import replace

from dialwatch.cases.copies import copy_alert, copy_label
from dialwatch.cases.erasure import erasure_of
from dialwatch.cases.health import health_of
from dialwatch.cases.links import case_id
from dialwatch.cases.report import report_of
from dialwatch.cases.table import KEPT_MS, CaseTable, key_of
from dialwatch.kafka.requests import Heartbeats
from dialwatch.storage.cases import Action, Judged, Sequel, Told
from dialwatch.storage.schema import Heartbeat
from dialwatch_core.calls import DAY, HOUR, MINUTE
from dialwatch_core.incidents.incident import Standing
from dialwatch_core.learning.labels import Label
from tests.cases.records import T, action, opening, part, table_of


def test_a_case_stays_open_when_its_incident_closes_and_keeps_its_totals():
    table = table_of(opening("a"), part("201", "a", [200, 300]))
    table.apply([(f"closing/{case_id('line', '201')}/a", Sequel(15, "Closed", T + DAY))])
    case = table.find("line", "201")
    assert (case.state(T + 100 * DAY), case.at_risk, case.total.calls) == ("open", 500, 2)


@pytest.mark.parametrize(("verb", "state"), [("normal", "closed"), ("close", "closed"), ("snooze", "snoozed")])
def test_a_case_comes_back_with_twice_the_money_or_a_new_alert(verb, state):
    records = [
        opening("a"),
        action("1", verb, covers={"a": 10}, attacks=("t201a",), calls=1, cost=10, until_ms=T + DAY),
    ]
    table = table_of(*records, part("201", "a", [10, 10]))
    assert table.find("line", "201").state(T) == state
    assert table.find("line", "201").state(T + DAY) == ("open" if verb == "snooze" else "closed")
    assert table_of(*records, part("201", "a", [10, 11])).find("line", "201").state(T) == "open"
    again = table_of(*records, opening("b", 3, T + DAY)).find("line", "201")
    assert (again.state(T), again.came_back) == ("open", verb != "snooze")
    assert again.at_risk == (13 if verb == "snooze" else 3)


def test_an_escalation_is_not_counted_twice():
    table = table_of(opening("a"), opening("b", 100, T + 1, follows="a"), opening("c", 7, T + 9 * DAY))
    assert table.find("line", "201").at_risk == 107


@pytest.mark.parametrize(
    "again",
    [
        opening("b", 100, T + HOUR),
        opening("b", 100, T + 30 * HOUR, since_ms=T),
        opening("b", 100, T + 3 * DAY, cause="verdict"),
    ],
)
def test_a_new_incident_on_the_same_calls_is_not_counted_twice(again):
    first = opening("a", 60, cost=20.0, since_ms=T - HOUR)
    assert table_of(first, again).find("line", "201").at_risk == 100
    table = table_of(
        first, action("1", "fraud", covers={"a": 60}), again, action("2", "fraud", 2 * T, covers={"b": 100})
    )
    report = report_of(table.all(), 0, 2 * T, 2 * T)
    assert (report.alerts.fraud, report.estimated_loss, report.lost) == (1, 100, 0)


def test_a_verdict_on_an_accounts_alert_leaves_its_lines_case_alone():
    table = table_of(opening("a"), opening("c", name="firm", kind="account", cause="account", line="201"))
    _, verdict = copy_label(table, Label("201", False, "c", T), "0-0", "a script", T + HOUR)
    assert (verdict.name, set(verdict.covers)) == ("firm", {"c"})


def test_the_report_counts_what_no_alert_found_and_what_came_back():
    looked_up = action("2", "fraud", name="209", judged=(Judged("209", "", T),))
    verdict = action("1", "fraud", covers={"a": 10}, judged=(Judged("201", "a", T),), calls=1, cost=10)
    table = table_of(opening("a"), verdict, part("201", "a", [10, 89]), looked_up, part("209", "", [7]))
    report = report_of(table.all(), 0, 2 * T, 2 * T)
    assert report.lost == 106
    assert (report.alerts.fraud, report.unalerted.fraud, report.came_back, report.by_analyst["ana"]) == (1, 1, 1, 2)


def test_held_incidents_and_audits_wait_apart():
    table = table_of(opening("a", 0, cause="audit", name="202"))
    table.stand(0, [Standing("h", "201", T, 4, "budget")], True, T)
    assert table.find("line", "201").state(T) == "held"
    assert table.find("line", "202").state(T) == "audit"
    table.stand(0, [], True, T)
    assert table.get(case_id("line", "201")) is None


def test_the_first_of_two_actions_on_one_step_counts_wherever_compaction_puts_it():
    first = action("1", "fraud", status="pending", step=0, covers={"a": 10})
    second = action("2", "normal", T, status="pending", step=0, covers={"a": 10})
    for written in ([first, second], [second, replace(first, status="done")]):
        case = table_of(opening("a"), *written).find("line", "201")
        assert (case.decision.verb, case.lost, case.step) == ("fraud", (second,), 1)


def test_a_case_is_the_same_in_any_order_of_its_records():
    rng = random.Random(0)
    for _ in range(200):
        records = [opening(f"i{n}", rng.uniform(1, 99), T + n, follows=rng.choice(["", f"i{n - 1}"])) for n in range(4)]
        for n in range(5):
            verb = rng.choice(["fraud", "normal", "take", "undo", "snooze", "note"])
            covers = {f"i{i}": rng.uniform(1, 99) for i in rng.sample(range(4), 2)}
            undoes = str(rng.randrange(5)) * (verb == "undo")
            records.append(action(str(n), verb, T + n, step=n, covers=covers, undoes=undoes, until_ms=T + DAY))
        expected = table_of(*records).find("line", "201")
        rng.shuffle(records)
        assert table_of(*records).find("line", "201") == expected
        assert sorted(one.id for spell in expected.rounds for one in spell.incidents) == ["i0", "i1", "i2", "i3"]


@pytest.mark.parametrize(
    ("label", "covered"),
    [
        (Label("201", False, "a"), {"a"}),
        (Label("201", True, "a"), {"a", "b"}),
        (Label("201", False, "b"), {"a", "b"}),
        (Label("201", False), {"a", "b", "c"}),
        (Label("201", True, at=T + 8 * DAY + HOUR), {"c"}),
        (Label("201", False, at=T + 8 * DAY + HOUR), None),
        (Label("201", True, "typo"), None),
        (Label("210", True, "a"), None),
    ],
)
def test_a_verdict_from_elsewhere_decides_only_what_it_is_clearly_on(label, covered):
    table = table_of(opening("a"), opening("b", 99, T + 1, follows="a"), opening("c", 5, T + 9 * DAY))
    change = copy_label(table, label, "0-0", "a script", T + 10 * DAY)
    assert (set(change[1].covers) if change and not change[1].needs_totals else None) == covered


def test_an_alert_of_the_first_release_makes_a_case():
    alert = {"id": "a", "subscriber": "201", "state": "open", "at": "2024-01-01T00:00:00Z", "audit": False}
    alert |= {"score": 0.8, "basis": "codebook", "reasons": [{"channel": "hours", "text": "many night calls"}]}
    table = CaseTable()
    table.apply([copy_alert(table, alert, T)])
    assert table.find("line", "201").current.worst.summary == "many night calls"
    assert copy_alert(table, alert, T) is None


def test_an_erasure_leaves_no_record_of_the_subscriber_and_its_alerts_make_no_case_again():
    records = [
        opening("a"),
        action("1", "note", text="mine"),
        opening("r", name="+25261", kind="range", lines=("201", "202")),
        opening("c", name="firm", kind="account", line="201", lines=("201",), details=b'{"numbers":["+1"]}'),
        action("2", "note", name="firm", kind="account", text="Like 201. Not 2010, +44201, £201 or 201.50"),
        action("3", "note", name="209", text="Invoice 201"),
    ]
    records.append(part("201", "a", [500]))
    topic = {key_of(record): record for record in records}
    topic[f"worst/{case_id('line', '201')}/a"] = Sequel(500, "worse")
    topic[f"told/{case_id('line', '201')}/desk-a"] = Told("desk", "a", 1, 10)
    table = CaseTable()
    table.apply(topic.items())
    erasure = erasure_of(table, "201", ["201"])
    assert (erasure.reworded, erasure.left) == (1, 1)
    topic |= dict(erasure.changes)
    kept = [record for record in topic.values() if record]
    assert [record.text for record in kept if isinstance(record, Action)] == [
        "Like [erased]. Not 2010, +44201, £201 or 201.50",
        "Invoice 201",
    ]
    assert "'201'" not in repr(kept)
    assert not any(isinstance(record, Sequel | Told) for record in kept)

    table.apply([(key_of(records[0]), records[0])])
    assert table.get(case_id("line", "201")) is None
    later = opening("z", at_ms=2 * T)
    table.apply([(key_of(later), later)])
    assert table.find("line", "201").state(T) == "open"


def test_only_cases_that_were_closed_long_ago_are_deleted():
    table = table_of(opening("a"), action("1", "fraud", T, covers={"a": 10}), opening("b", name="202"))
    assert table.too_old(T + KEPT_MS) == []
    table.apply(table.too_old(T + KEPT_MS + 1))
    assert [case.name for case in table.all()] == ["202"]


def test_the_report_against_sums_by_hand():
    table = table_of(
        *(opening("a"), opening("b", 100, T + HOUR, follows="a"), part("201", "a b", [30, 30, 40], T - 2 * HOUR)),
        action("1", "fraud", T + 10 * MINUTE, covers={"a": 30, "b": 100}),
        *(opening("c", name="202"), part("202", "c", [9], T - 10 * MINUTE)),
        action("3", "fraud", T + 20 * MINUTE, "202", covers={"c": 9}),
        opening("r", 50, name="+252", kind="range", cause="ring", lines=("208", "209")),
        action("4", "fraud", T + 30 * MINUTE, "+252", "range", covers={"r": 50}),
        *(opening("d", name="203"), part("203", "d", [1000])),
        action("5", "normal", T + 40 * MINUTE, "203", covers={"d": 10}),
        *(opening("e", name="204"), part("204", "e", [7])),
        opening("f", 0, name="205", cause="audit"),
        opening("g", name="206", at_ms=T + DAY),
    )
    report = report_of(table.all(), T - DAY, T + DAY, 2 * T)
    assert (report.alerts.cases, report.alerts.precision, report.audits.undecided) == (5, 0.75, 1)
    assert (report.minutes_to_alert, report.minutes_to_verdict) == (65, 25)
    assert (report.lost, report.lost_calls, report.lost_before_alerts, report.lost_after_alerts) == (109, 4, 69, 40)
    assert (report.undecided_cost, report.estimated_loss, report.estimated_frauds, report.saved) == (7, 50, 1, 0)


@pytest.mark.parametrize(
    ("changes", "trouble"),
    [
        ({}, None),
        ({"age_ms": MINUTE}, "No worker has been heard from for 60 s"),
        ({"partitions": 3}, "No worker is scoring 2 of the 3"),
        ({"heard_ms": T - 20 * MINUTE}, "No usable call has come for 20 min"),
        ({"heard_ms": 0}, "No usable call has come yet"),
        ({"behind": 50_000}, "50,000 calls behind"),
        ({"newest_ms": T - 3 * DAY}, "newest calls ended 3 days ago"),
    ],
)
def test_health(changes, trouble):
    given = {"partitions": 1, "heard_ms": T, "newest_ms": T, "behind": 0, "age_ms": 0} | changes
    heartbeats = Heartbeats()
    at_ms = T - given.pop("age_ms")
    heartbeats.add(Heartbeat(0, waiting=0, is_money=True, whole=True, standings=[], **given), at_ms)
    troubles = health_of(heartbeats, T, 15 * MINUTE).troubles
    assert [trouble in found for found in troubles] == [True] * bool(trouble)


def test_a_label_on_no_case_makes_one_when_its_totals_come_and_is_dropped_if_none_do():
    table = table_of(opening("a", at_ms=T - 9 * DAY))
    for line in ("201", "2001"):
        table.apply([copy_label(table, Label(line, True, at=T), f"0-{line}", "a script", T + HOUR)])
    assert [case.actions for case in table.all()] == [()]
    assert not table.too_old(T + DAY)
    totals = part("201", "", [70])
    table.apply([(key_of(totals), totals)])
    assert report_of(table.all(), 0, 2 * T, 2 * T).lost == 70
    assert table.too_old(T + 91 * DAY) == [(f"action/{case_id('line', '2001')}/0-2001", None)]


@pytest.mark.parametrize(
    ("name", "spellings", "others"),
    [
        (
            "+442079460001",
            ["020 7946 0001", "(020) 7946-0001", "+44 (0)20 7946 0001", "0044 20 7946 0001", "442079460001"],
            ["020 7946 00012", "0120794600010", "+332079460001"],
        ),
        ("+12125550123", ["(212) 555-0123", "1-212-555-0123", "212.555.0123", "+1 212 555 0123"], ["312 555 0123"]),
        ("02079460001", ["020 7946 0001"], ["102079460001"]),
    ],
)
def test_an_erasure_finds_a_whole_number_however_a_note_spells_it(name, spellings, others):
    def note(numbers):
        return action("1", "note", name="209", text=f"Rang {' and '.join(numbers)} 5 times.")

    erasure = erasure_of(table_of(note([*spellings, *others])), name, [name])
    assert erasure.changes[-1][1] == note(["[erased]"] * len(spellings) + others)
