"""What a receiver is told of a case, and how often."""

from dialwatch.notify.news import Interest, news_of
from dialwatch_core.calls import DAY, HOUR
from tests.cases.records import T, action, add, opening, part, ring, table_of


def told(table, over=0.0, since_ms=T, receiver="desk"):
    """Delivers all that is due."""
    kinds = []
    for name in [case.id for case in table.all()]:
        while news := news_of(table.get(name), Interest(receiver, since_ms, over, 2.0)):
            table.apply([news.change])
            kinds.append(news.kind)
    return kinds


def test_a_case_is_told_once_and_again_when_it_is_much_worse_or_blocked():
    table = table_of(opening("a0", name="0"), part("0", "a0", [10]))
    assert told(table) == ["opened"]
    assert told(add(table, *ring(6))) == []
    assert told(add(table, *ring(9))) == ["worsened"]
    blocks = [action(str(n), "block", T + n, str(n), until_ms=T + DAY, automatic=True) for n in range(3)]
    assert [told(add(table, block)) for block in blocks] == [["blocked"], [], []]
    assert told(add(table, action("9", "block", T + 2 * DAY, "1", until_ms=T + 3 * DAY))) == ["blocked"]
    assert told(table, receiver="other") == ["opened", "blocked"]


def test_a_case_is_told_when_it_grows_past_the_limit_with_no_further_alert():
    table = table_of(opening("a", 1), part("201", "a", [1]))
    assert told(table, over=50) == []
    assert told(add(table, part("201", "a", [1, 60])), over=50) == ["opened"]


def test_test_calls_are_not_much_worse_than_a_test_call():
    table = table_of(opening("a"), part("201", "a", [0.01]))
    assert (told(table), told(add(table, part("201", "a", [0.01, 5])))) == (["opened"], [])


def test_a_second_raid_is_news_and_so_is_a_later_alert_on_a_score():
    table = table_of(opening("a"), part("201", "a", [50]), opening("s", 0, name="202", cause="novelty"))
    assert told(table) == ["opened"] * 2
    assert told(add(table, opening("t", 0, T + HOUR, "202", cause="novelty"))) == []
    add(table, opening("b", at_ms=T + 6 * DAY), part("201", "b", [1], T + 6 * DAY))
    assert told(add(table, opening("u", 0, T + 9 * DAY, "202", cause="novelty"))) == ["opened"] * 2


def test_audits_decided_cases_and_old_ones_are_no_news():
    decided = [opening("a"), action("1", "normal", covers={"a": 10})]
    assert told(table_of(*decided, opening("b", name="2", cause="audit"), opening("c", at_ms=T - 1, name="3"))) == []
