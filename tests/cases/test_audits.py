"""Audits keep out of the way, and close by themselves."""

from dialwatch.cases.queue import Filter, counts_of, in_order, queue_of
from dialwatch.cases.report import report_of
from dialwatch.cases.table import key_of
from dialwatch.storage.cases import Sequel
from dialwatch_core.calls import DAY
from tests.cases.records import Desk, T, add, opening, part, table_of

LAPSED = opening("x", 0, name="300", cause="audit")


def end(table, alert):
    table.apply([(key_of(alert).replace("opening", "closing"), Sequel(0, "", T + DAY))])
    return table


def names(table, **chosen):
    return [case.name for case in in_order(table.all(), Filter(**chosen), T)]


def test_an_audit_comes_after_every_other_case_whatever_its_score():
    table = table_of(opening("a", 5, name="300", cause="audit", score=0.9), opening("n", 0, cause="novelty", score=0.5))
    assert [case.name for case in queue_of(table.all(), Filter("all"), T).first()] == ["201", "300"]
    assert names(table, view="all") == ["201", "300"]


def test_an_unjudged_audit_expires_and_only_a_search_finds_it():
    real = opening("a")
    table = end(end(table_of(LAPSED, real), LAPSED), real)
    assert +counts_of(table.all(), T) == {"open": 1}
    assert (names(table, view="all"), names(table, view="closed")) == (["201"], [])
    assert names(table, view="expired") == names(table, view="all", words=("300",)) == ["300"]
    audits = report_of(table.all(), T, T + DAY, T).audits
    assert (audits.undecided, audits.no_verdict) == (0, 1)


def test_an_expired_audit_hides_no_alert_on_its_line():
    table = end(table_of(LAPSED), LAPSED)
    case = add(table, opening("n", 0, T + 2 * DAY, "300", cause="novelty")).get("n")
    assert (case.state(T), case.came_back, [one.id for one in case.waiting]) == ("open", False, ["n"])
    raided = end(table_of(LAPSED, opening("a", name="300"), part("300", "a", [9])), LAPSED).get("x")
    assert (raided.state(T), raided.at_risk) == ("open", 9)


def test_an_expired_audit_can_be_judged_and_is_otherwise_deleted():
    desk = Desk(LAPSED)
    end(desk.table, LAPSED)
    assert (desk.table.too_old(T + 89 * DAY), len(desk.table.too_old(T + 91 * DAY))) == ([], 2)
    assert not desk.act("x", "normal").expired
    assert desk.labels == {("300", T): False}
    assert names(desk.table, view="closed") == ["300"]
