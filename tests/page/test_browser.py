"""A case of many lines, in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.page import figures
from tests.page.conftest import END_S
from tests.page.test_figures import records_of


@pytest.mark.parametrize("width", [1280, 360])
def test_lines_that_are_ticked_are_left_out_though_the_page_has_updated(start, browser, width):
    calls, attacks = figures.traffic(0, END_S)
    served = start(calls, figures.DECK)
    ring = figures.record_of(records_of(served), attacks[2])
    spared, honest = ring["lines"][-2:]
    page = browser.new_page(base_url=served.url, viewport={"width": width, "height": 740})
    faults = []
    page.on("pageerror", faults.append)
    page.goto(served.link)
    page.get_by_role("link", name=f"range {ring['name']}").click()
    expect(page.locator("#lines tbody tr")).to_have_count(len(ring["lines"]))
    assert page.evaluate("document.documentElement.scrollWidth") <= width

    for line in (spared, honest):
        page.get_by_label(f"Leave out {line}").check()
    page.evaluate("document.getElementById('evidence').append('out of date'); refresh()")
    expect(page.locator("#evidence")).not_to_contain_text("out of date")
    expect(page.get_by_label(f"Leave out {spared}")).to_be_checked()
    with page.expect_navigation():
        page.keyboard.press("f")
    expect(page.locator("#outcome")).to_contain_text(f"marked {len(ring['lines']) - 2} lines as fraud, and left 2 out")
    expect(page.locator("#head")).to_contain_text("2 lines undecided")

    page.locator("#lines").get_by_role("link", name=honest).click()
    expect(page.locator("#calls h2")).to_contain_text(f"2 calls of line {honest} in the attack")
    page.locator("#one-line").get_by_role("button", name="Normal").click()
    expect(page.locator("#outcome")).to_contain_text(f"marked line {honest} as normal")
    assert served.review.table.get(ring["id"]).waiting_lines == {spared}

    page.get_by_role("link", name="The calls of all its lines").click()
    expect(page.locator("tr.marked")).to_have_count(ring["calls"])
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert faults == []
