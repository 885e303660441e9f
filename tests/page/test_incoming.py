"""What the page offers to block on a flood and on a wangiri."""

from dialwatch.storage.blocks import Target
from tests.cases.records import RANGE, add, opening, part, robocalls
from tests.page.conftest import END_S, WithLists
from tests.page.visitor import path_of

PEST = "+447700900123"


def test_a_flood_and_a_wangiri_are_blocked_by_their_callers_and_lifted_from_the_list(start):
    served = start(None, detector=WithLists)
    for line, callers in (("701", {PEST: 280}), ("702", {})):
        flood = robocalls(line, line, 300)
        totals = flood.totals
        totals.pattern, totals.incoming, totals.counted_calls, totals.callers = "flood of calls", 300, 300, callers
        add(served.review.table, opening(line, 0, END_S * 1000, line, cause="codebook"), flood)
    rings = opening("r", 1, END_S * 1000, RANGE, "range", "wangiri")
    add(served.review.table, rings, part("703", "r", [0.0]), part("704", "r", [1.0]))

    def blocked():
        return {block.scope for block in served.review.block_table.live(0)}

    ana = served.visitor("ana")
    assert "share no number or range" in ana.open(path_of("702")).text
    page = ana.open(path_of("701"))
    assert f"refuses calls from {PEST} to line 701: 280 of 300 calls" in page.text
    assert f"You blocked all calls from {PEST} to line 701" in page.decide("block").text
    assert blocked() == {Target("line", "701", callers=PEST)}
    ana.open("/lists?find=07700900123").submit("/lists", verb="unblock")
    assert blocked() == set()

    page = ana.open(f"/cases/{served.review.table.find('range', RANGE).id}")
    only_rings = page.html.partition(f'">only calls from {RANGE} to any line')[0].rpartition('"')[2]
    page.decide("block", **{"block-what": only_rings})
    assert blocked() == {Target("range", RANGE, callers=RANGE)}
