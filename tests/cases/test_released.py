"""The cases that released versions have stored open whole."""

import json
from zoneinfo import ZoneInfo

import pytest

from dialwatch.cases.copies import copy_alert
from dialwatch.cases.export import case_record
from dialwatch.cases.links import case_id
from dialwatch.cases.report import report_of
from dialwatch.cases.table import CaseTable
from dialwatch.storage.cases import RECORD_TYPES, Action, Judged, Opening
from dialwatch.storage.envelope import unpack
from dialwatch_core.calls import DAY, HOUR
from tests.cases.records import RANGE, T, action, add, opening, part, table_of
from tools.stored import sample_of


def in_topic(version, ending):
    return [
        (key, value, ms) for topic, _, _, key, value, _, ms in sample_of(version)["records"] if topic.endswith(ending)
    ]


def test_the_cases_topic_of_format_2_gives_the_same_cases_under_the_same_ids():
    stored = {key.decode(): value for key, value, _ in in_topic(2, ".cases")}
    kinds = {key: key.partition("/")[0] for key, value in stored.items() if value}
    records = {key: unpack(kind, stored[key], RECORD_TYPES[kind]) for key, kind in kinds.items()}
    table = CaseTable()
    table.apply(records.items())
    of_cases = {key: record for key, record in records.items() if isinstance(record, Opening | Action)}
    assert {case.id for case in table.all()} == {key.split("/")[1] for key in of_cases}
    for key, record in of_cases.items():
        case = table.get(key.split("/")[1])
        assert record in (*case.actions, *(one.opening for one in case.incidents))
        assert case_record(case, T, ZoneInfo("UTC"))["cost"] is None
    (worst,) = [key for key, kind in kinds.items() if kind == "worst"]
    assert table.get(worst.split("/")[1]).at_risk >= records[worst].at_risk


@pytest.mark.parametrize("version", [1, 2])
def test_each_released_alert_is_in_the_case_of_its_subject(version):
    table = CaseTable()
    alerts = [(json.loads(value), written_ms) for _, value, written_ms in in_topic(version, ".alerts")]
    for alert, written_ms in alerts:
        table.apply(filter(None, [copy_alert(table, alert, written_ms)]))
    assert alerts
    for alert, _ in alerts:
        subject = ("account", alert["account"]) if alert.get("cause") == "account" else ("line", alert["subscriber"])
        assert table.get(alert["id"]).id == case_id(*subject)


def test_a_raid_that_goes_on_over_the_upgrade_keeps_its_address_its_note_and_its_verdict():
    verdict = action("2", "fraud", T + 3 * HOUR, step=0, covers={"a": 60}, judged=(Judged("201", "a", T),))
    table = table_of(opening("a", 60), action("1", "note", text="Rang them"), verdict)
    before = report_of(table.all(), 0, 2 * T, 2 * T)
    case = add(table, part("201", "a", [30, 30, 10])).get(case_id("line", "201"))
    after = report_of(table.all(), 0, 2 * T, 2 * T)
    assert (table.all(), case.waits_as, case.notes[0].text) == ([case], "closed", "Rang them")
    assert [(report.lost, report.estimated_loss) for report in (before, after)] == [(0, 60), (70, 0)]


def test_a_released_case_is_left_as_it_was_by_a_later_raid():
    table = table_of(opening("a"), action("1", "note", text="Honest"), action("2", "normal", covers={"a": 10}))
    table.apply([copy_alert(table, {"id": "a", "subscriber": "201", "state": "closed", "at": "2023-11-16T00:00Z"}, T)])
    add(
        table,
        opening("b", at_ms=T + 9 * DAY),
        part("201", "b r", [99], T + 9 * DAY),
        opening("r", name=RANGE, kind="range"),
    )
    old, new = table.get(case_id("line", "201")), table.get("b")
    assert (old.waits_as, len(old.notes), new.waits_as, new.actions) == ("closed", 1, "open", ())
    assert old in table.linked(new)
