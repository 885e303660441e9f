"""A fraud that costs nothing, beside those that do."""

from zoneinfo import ZoneInfo

from dialwatch.cases.export import case_record
from dialwatch.cases.queue import Filter, in_order
from dialwatch.cases.report import report_of
from dialwatch.notify.news import Interest, news_of
from dialwatch.notify.notices import of_news, of_storm
from dialwatch.records.times import now_ms
from dialwatch_core.calls import DAY
from tests.cases.records import Desk, T, add, opening, part, robocalls, table_of
from tests.cases.test_news import told

UTC = ZoneInfo("UTC")
ALERT = opening("p", 0, name="300", cause="codebook")


def test_it_rises_in_the_queue_as_it_grows():
    table = table_of(opening("a"), part("201", "a", [robocalls("300", "p", 1000).totals.harm]), ALERT)
    orders = [
        [case.name for case in in_order(add(table, robocalls("300", "p", calls)).all(), Filter(), T)]
        for calls in (500, 2000)
    ]
    assert orders == [["201", "300"], ["300", "201"]]
    assert [case.name for case in in_order(table.all(), Filter(words=("robocall",)), T)] == ["300"]


def test_its_harm_is_never_told_as_money():
    desk = Desk(ALERT, robocalls("300", "p", 5000))
    case = desk.table.get("p")
    record = case_record(case, T, UTC)
    assert (record["pattern"], record["cost"], record["at_risk"], record["harm"] > 0) == ("robocalling", 0, 0, True)
    news = news_of(case, Interest("desk", T, 0, 2.0))
    assert of_news(news, None, UTC).title == "dialwatch: line 300, robocalling, 5,000 calls"
    assert of_storm([news, news], UTC).title.endswith("0.00 at risk, with robocalling")
    assert report_of([case], T, T + DAY, T).undecided_at_risk == 0
    assert report_of([desk.act("p", "fraud")], T, T + DAY, T).lost == 0


def test_a_receiver_is_told_once_it_is_over_the_limit_and_again_at_ten_times():
    table = table_of(ALERT)
    over = robocalls("300", "p", 1000).totals.harm
    kinds = [told(add(table, robocalls("300", "p", calls)), over) for calls in (500, 1500, 9000, 16_000)]
    assert kinds == [[], ["opened"], [], ["worsened"]]


def test_it_comes_back_after_a_verdict_at_twice_the_harm():
    desk = Desk(ALERT, robocalls("300", "p", 1000))
    desk.act("p", "fraud")
    assert [add(desk.table, robocalls("300", "p", n)).get("p").came_back for n in (1900, 2100)] == [False, True]


def test_a_case_that_was_told_only_for_its_block_is_told_as_open_when_it_comes_back():
    desk = Desk(ALERT, robocalls("300", "p", 1000))
    desk.act("p", "block", until_ms=now_ms() + DAY)
    desk.act("p", "fraud")
    assert told(desk.table) == ["blocked"]
    assert told(add(desk.table, robocalls("300", "p", 2100))) == ["opened"]
    assert told(desk.table) == []
