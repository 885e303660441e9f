"""A trunk's case: its figures by destination and day, and what it offers to block."""

from collections import Counter
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from dialwatch.blocks.table import BlockTable
from dialwatch.cases.copies import copy_alert
from dialwatch.offline.review import Review
from dialwatch.records.times import format_time
from dialwatch.storage.blocks import Lift, Target
from tests.cases.records import trunk_alert
from tests.page.conftest import END_S
from tests.page.visitor import path_of

CALLER = "+447700900123"


def trunk_calls():
    """Over three days. Every fourth goes to Guinea, and lasts two seconds or none."""
    calls = [
        {"subscriber": "gw", "start": END_S - 100 - 150 * i, "direction": "out", "id": str(i)}
        | (
            {"peer": f"+2246212{i:05}", "duration": 2 * bool(i % 3), "caller_id": f"0770{i:07}"}
            if i % 4 == 0
            else {"peer": f"+336123{i:05}", "duration": 60, "caller_id": CALLER}
        )
        for i in range(1200)
    ]
    return calls[::-1]


@pytest.fixture
def trunk(start, monkeypatch):
    """The page over a file, with blocks as a group has them, and two alerts about the trunk."""
    table = BlockTable()
    monkeypatch.setattr(Review, "is_live", True)
    monkeypatch.setattr(Review, "blocks", lambda _: table)
    monkeypatch.setattr(Review, "block", lambda _, blocks: [table.apply(f"block/{b.id}", b) for b in blocks])
    monkeypatch.setattr(
        Review, "lift", lambda _, ids, by: [table.apply(f"lift/{i}", Lift(0, by, "removed")) for i in ids]
    )
    served = start(trunk_calls())
    for alert in (trunk_alert("a", 9e5, destination="+224"), trunk_alert("b", 8e5, caller_id=CALLER)):
        alert["at"] = format_time(END_S * 1000)
        served.review.table.apply([copy_alert(served.review.table, alert, END_S * 1000)])
    served.blocked = lambda: {block.scope for block in table.live(0)}
    served.path = f"/cases/{next(case.id for case in served.review.table.all() if case.on_trunks)}"
    return served


def test_each_narrow_block_is_offered_in_turn_and_the_whole_trunk_only_by_choice(trunk):
    ana = trunk.visitor("ana")
    page = ana.open(trunk.path).decide("block")
    assert "You blocked all calls from line gw to +224 for" in page.text
    assert "partly blocked" in page.text
    page = page.decide("block")
    narrow = {Target("line", "gw", "", "+224"), Target("line", "gw", CALLER)}
    assert trunk.blocked() == narrow
    refused = page.decide("block")
    assert (refused.status, trunk.blocked()) == (400, narrow)
    assert "Choose what to block" in refused.text
    page = page.decide("block", **{"block-what": "whole"})
    assert trunk.blocked() == narrow | {Target("line", "gw")}
    assert "partly blocked" not in page.text

    listed = ana.open("/lists?find=07700900123")
    assert f"all with caller id {CALLER}" in listed.text
    listed.submit("/lists", verb="unblock")
    assert trunk.blocked() == {Target("line", "gw", "", "+224"), Target("line", "gw")}
    ana.open(trunk.path).decide("unblock")
    assert trunk.blocked() == set()


def test_the_figures_lead_with_the_alerts_destination_and_fit_a_phone(trunk, browser):
    page = browser.new_page(base_url=trunk.url, viewport={"width": 360, "height": 740})
    page.goto(trunk.link)
    page.goto(trunk.path)
    expect(page.locator("#trunk h2")).to_have_text("Guinea, by day")

    def rows(table):
        return [row.locator("td").all_inner_texts() for row in page.locator(f"#{table} tbody tr").all()]

    days = Counter(datetime.fromtimestamp(c["start"], UTC).day for c in trunk_calls() if c["peer"].startswith("+224"))
    assert [(int(row[0].split()[1]), int(row[1])) for row in rows("trunk-days")] == sorted(days.items())
    assert rows("trunk-routes") == [
        ["All destinations", "1,200", "92%", "0:49", "18%", "≥25%", "21.33"],
        ["Guinea", "300", "67%", "0:02", "100%", "≥100%", "3.33"],
        ["France", "900", "100%", "1:00", "0%", "≥0%", "18.00"],
    ]
    page.locator("#trunk").get_by_role("link", name="France").click()
    expect(page.locator("#trunk h2")).to_have_text("France, by day")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert page.evaluate("[...document.querySelectorAll('#trunk .scrolls')].every(e => e.scrollWidth <= e.clientWidth)")


def test_a_household_has_no_such_figures(served):
    assert 'id="trunk"' not in served.visitor("vera").open(path_of("2001")).html
