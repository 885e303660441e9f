"""What a receiver is told of a case, and how often."""

from zoneinfo import ZoneInfo

from msgspec.structs import replace

from dialwatch.cases.copies import copy_block, copy_lift, copy_restoring
from dialwatch.cases.effects import block_of
from dialwatch.notify import customers
from dialwatch.notify.news import Interest, decisions_of, news_of
from dialwatch.storage.blocks import Block, Lift, Target
from dialwatch_core.calls import DAY, HOUR
from tests.cases.records import RANGE, Desk, T, action, add, opening, part, ring, table_of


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


def decided(table, since_ms=T, over=0.0):
    kinds = []
    for name in [case.id for case in table.all()]:
        while found := decisions_of(table.get(name), Interest("desk", T, over, 2.0, since_ms)):
            table.apply([found[0].change])
            kinds.append(found[0].kind)
    return kinds


def test_each_decision_is_told_once_in_order_and_stays_told_when_cases_merge():
    desk = Desk(opening("a0", name="0"), part("0", "a0", [10]))
    for verb in ("take", "fraud", "undo", "close"):
        desk.act("a0", verb)
    assert decided(desk.table, since_ms=None) == decided(desk.table, over=50) == decided(desk.table, 2 * T) == []
    assert decided(desk.table) == ["verdict", "undone", "closed"]
    assert decided(add(desk.table, *ring(6))) == []
    for verb in ("block", "undo", "block", "unblock"):
        desk.act("a0", verb, until_ms=2 * T * (verb == "block"))
    assert decided(desk.table, over=1000) == ["blocked", "unblocked"] * 2
    by_hand = [action(status, "block", name="7", status=status) for status in ("done", "pending", "refused")]
    assert decided(add(desk.table, *by_hand)) == ["blocked"]
    assert desk.table.too_old(T + 300 * DAY) == []
    assert decided(desk.table) == []


def test_the_lift_of_an_automatic_block_is_told_once_and_so_is_its_return_however_often_they_are_read():
    table = table_of(opening("a"), part("201", "a", [10]))
    block = Block("b", "line", "201", T + 1, T + 30 * DAY, "dialwatch", automatic=True, alert="a")
    records = [
        (copy_block, (block,), ["blocked"]),
        (copy_lift, ("b", Lift(T + 2, "dialwatch", "verdict")), ["unblocked"]),
        (copy_lift, ("b", Lift(T + 3, "dialwatch", "allowed")), []),
        (copy_restoring, ("b", T + 4), ["blocked"]),
        (copy_lift, ("b", Lift(T + 5, "ana", "removed")), []),  # which is an action of hers
        (copy_restoring, ("b", T + 6), []),
        (copy_lift, ("b", Lift(T + 7, "dialwatch", "allowed")), ["unblocked"]),
        (copy_restoring, ("b", T + 8 * DAY), []),
        (copy_lift, ("another", Lift(T + 9, "dialwatch", "verdict")), []),
    ]
    for is_new in (True, False):
        for copy, given, kinds in records:
            table.apply(filter(None, [copy(table, *given)]))
            assert decided(table) == kinds * is_new
    assert (table.get("a").step, table.get("a").undoable) == (0, None)


def told_to_the_customer(table, lines):
    notices = []
    for name in [case.id for case in table.all()]:
        while share := customers.share_of(table.get(name), lambda line, account, _: line in list(lines)):
            if not (news := news_of(share, Interest("acme", T, 0.0, 2.0))):
                break
            table.apply([news.change])
            notices += [customers.notice_of(storm, ZoneInfo("UTC")) for storm in ([news], [news, news])]
    return [(notice.id, notice.type, notice.title, notice.text, notice.data) for notice in notices]


def test_what_a_customer_is_told_is_the_same_whatever_other_lines_and_analysts_did():
    def story(others, cost, words):
        """Lines 4 and 5 are the customer's, and have no alert of their own."""
        shared = replace(opening("r", cost, T + 9, RANGE, "range", "ring", lines=others), summary=words)
        table = table_of(shared, *(part(line, "r", [3], probability=1 / cost) for line in "45"))
        for line in others:
            add(table, opening(f"a{line}", cost, T - cost, line), part(line, f"a{line} r", [cost], T - cost))
        notices = told_to_the_customer(table, "45")
        add(table, *(part(line, f"a{line} r", [cost] * 50) for line in others))
        add(table, action("n", "note", name=RANGE, kind="range", anchor="r", text=words))
        add(table, action("b0", "block", name=RANGE, kind="range", anchor="r", until_ms=T + DAY))
        notices += told_to_the_customer(table, "45")
        targets = tuple(("line", line) for line in (*others, "4"))
        block = action("b", "block", name=others[0], anchor="r", targets=targets, text=words, until_ms=T + DAY)
        notices += told_to_the_customer(add(table, replace(block, author=words)), "45")
        assert told_to_the_customer(table, "9") == []
        return notices + told_to_the_customer(add(table, part("5", "r", [3, 100])), "45")

    notices = story(("1", "2"), 1000, "secret")
    assert notices == story(("7",), 5, "another")
    assert [one[1] for one in notices[::2]] == ["lines.alerted", "lines.blocked", "lines.worsened"]
    assert [notices[0][4][field] for field in ("lines", "calls", "cost")] == [["4", "5"], 2, 6]
    assert [one["name"] for one in notices[2][4]["block"]["on"]] == ["4"]
    assert "blocked high-cost calls from line 4 for 23 h" in notices[2][3]


def test_a_lifted_block_is_not_told_and_hides_no_later_one():
    def block(id, hour, hours, *lines):
        targets = tuple(("line", line) for line in lines)
        at_ms = T + hour * HOUR
        return action(id, "block", at_ms, "0", anchor="r", targets=targets, until_ms=at_ms + hours * HOUR)

    def lift(block, line):
        name = block_of(block, Target("line", line)).id
        return action(f"lift-{name}", "unblock", block.at_ms + 1, "0", anchor="r", lifts=(name,))

    def heard(*records):
        notices = told_to_the_customer(add(table, *records), "01")[::2]
        return [[one["name"] for one in notice[4]["block"]["on"]] for notice in notices], told(table)

    table = table_of(*ring(4))
    assert (len(told_to_the_customer(table, "01")), told(table)) == (2, ["opened"])
    brief, first, second = block("x", 1, 24, "0"), block("y", 2, 24, "0", "1", "2"), block("z", 3, 1, "1")
    assert heard(brief, lift(brief, "0")) == ([], [])
    assert heard(first, lift(first, "0")) == ([["1"]], ["blocked"])
    assert heard(lift(first, "1")) == ([], [])
    assert heard(second) == ([["1"]], [])  # line 2 is still blocked, but is not the customer's
    assert heard(lift(first, "2")) == ([], ["blocked"])


def test_a_customer_hears_once_of_a_line_whose_totals_come_late_or_that_joins_a_known_fraud():
    table = table_of(opening("a0", name="0"))
    assert told_to_the_customer(table, "0")[0][2:4] == ("Suspected fraud on line 0", "Unusual calling")
    desk = Desk(*ring(4))
    assert told_to_the_customer(add(table, *ring(4)), "0") == []
    desk.act("r", "normal", only="1")
    desk.act("r", "fraud")
    assert told_to_the_customer(desk.table, "1") == []
    assert told_to_the_customer(add(desk.table, *ring(6)), "5")[0][4]["cost"] == 15


def test_a_customer_with_one_line_in_another_s_account_learns_nothing_of_that_account():
    shared = opening("f", 900, name="firm", kind="account", line="1", account="firm", lines=("1", "2"))
    block = action("b", "block", name="firm", kind="account", anchor="f", until_ms=T + DAY)
    table = table_of(shared, part("1", "f", [5]), part("2", "f", [895]), block)
    notices = told_to_the_customer(table, "1")
    assert [(one[4]["lines"], one[4]["cost"]) for one in notices[::2]] == [(["1"], 5)]
    assert "firm" not in repr(notices)
