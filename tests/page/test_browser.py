"""The page in Chromium."""

import re
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from dialwatch.cases.table import key_of
from dialwatch.storage.cases import Sequel
from dialwatch_core.model.attributes import Attributes
from tests.cases.records import T, add, opening, part, robocalls
from tests.page import figures
from tests.page.conftest import END_S, Served, WithLists
from tests.page.test_figures import records_of
from tests.page.visitor import HOSTILE, PASSWORD, RAIDED, RAIDED_EARLIER, be_patient, operators_calls, path_of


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


def test_audits_expire_out_of_the_queue_and_roles_have_names(start, browser):
    desks = [
        {"subscriber": str(line), "start": END_S - 300 - 900 * n, "duration": 20, "direction": "in"}
        for line in range(4000, 4010)
        for n in range(100)
    ]
    calls = sorted(operators_calls(END_S) + desks, key=lambda call: call["start"] + call["duration"])
    served = start(calls, settings={"refresh_every": "30d"})
    audits = [opening(name, 0, name=name, cause="audit") for name in ("300", "301")]
    add(served.review.table, *audits).apply([(key_of(audits[0]).replace("opening", "closing"), Sequel(0, "", T))])
    page = browser.new_page(base_url=served.url)
    page.goto(served.link)
    page.locator("#views").get_by_role("link", name="All").click()
    expect(page.locator("#cases a.name").last).to_have_text("301")
    expect(page.get_by_role("link", name="300", exact=True)).to_have_count(0)
    page.get_by_role("link", name="Audits 1").click()
    page.get_by_role("link", name="Those that have expired").click()
    page.get_by_role("link", name="300", exact=True).click()
    expect(page.locator("#head")).to_contain_text("expired")

    model = served.review.models()[-1].model
    roles = model.roles.describe(Attributes.of(model.shape))
    page.goto("/model")
    cards = page.locator("article", has_text="of sampled lines")
    expect(cards.locator("h3")).to_have_text([role["name"].capitalize() for role in roles])
    assert roles
    expect(page.get_by_role("heading", name="SIM box", exact=True)).to_be_visible()
    expect(page.get_by_text(re.compile(r"(?<![\d.])0(\.0)?% of sampled"))).to_have_count(0)


def test_a_fraud_that_costs_nothing_is_named_and_stands_among_the_costly(start, browser):
    served = start()
    small = [opening("a", name="299"), part("299", "a", [0.5])]
    add(served.review.table, *small, opening("p", 0, name="300", cause="codebook"), robocalls("300", "p", 5000))
    page = browser.new_page(base_url=served.url)
    page.goto(served.link)
    names = page.locator("#cases a.name").all_inner_texts()
    assert names.index("300") < names.index("299")
    row = page.locator("#cases tr", has=page.get_by_role("link", name="300", exact=True))
    expect(row.locator(".subject small")).to_have_text("Robocalling")
    expect(row.locator(".amount")).to_have_text("0.005,000 calls")
    row.get_by_role("link").click()
    expect(page.locator("#head .tag").first).to_have_text("Robocalling")
    expect(page.locator("#head .big").first).to_have_text("0.00")


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    with ExitStack() as stack, pytest.MonkeyPatch.context() as monkeypatch:
        be_patient(monkeypatch)
        yield Served(tmp_path_factory.mktemp("team"), stack, detector=WithLists)


@pytest.fixture
def page(team, browser):
    """Ana's, on a phone. No script may fail, and nothing may ask whether to leave the page."""
    page = browser.new_context(base_url=team.url, viewport={"width": 360, "height": 740}).new_page()
    faults = []
    page.on("pageerror", faults.append)
    page.on("dialog", lambda dialog: (faults.append(dialog.type), dialog.accept()))
    page.goto("/")
    sign_in(page)
    yield page
    assert faults == []


def sign_in(page):
    page.get_by_label("Name").fill("ana")
    page.get_by_label("Password").fill(PASSWORD)
    press(page, "Enter")


def press(page, key):
    with page.expect_navigation():
        page.keyboard.press(key)


def follow(page, name):
    with page.expect_navigation():
        page.get_by_role("link", name=name, exact=True).click()


def test_paging_keeps_a_colleagues_verdict_in_view_and_what_was_typed(team, page):
    page.goto(f"{path_of(RAIDED)}?only=all")
    note, hours = page.get_by_label("A note"), page.get_by_label("How long to block")
    note.fill("Rang twice")
    page.get_by_text("For how long").click()
    hours.select_option("168")
    team.visitor("ben").open(path_of(RAIDED)).decide("fraud")
    follow(page, "Older")
    expect(note).to_have_value("Rang twice")
    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 740})
        page.locator("#destinations").scroll_into_view_if_needed()
        expect(page.locator("#changed").get_by_text("ben marked it as fraud")).to_be_in_viewport(ratio=1)
    press(page, "n")
    expect(page.get_by_text("Nothing was changed, because ben marked it as fraud")).to_be_in_viewport()
    page.reload()
    expect(note).to_have_value("")
    expect(hours).to_be_visible()
    press(page, "b")
    expect(page.locator("#outcome")).to_contain_text("for 7 days")
    expect(hours).to_have_value("24")
    for _ in range(3):
        press(page, "u")
    expect(page.get_by_role("button", name="Undo what ben did")).to_be_in_viewport()
    case = team.review.table.find("line", RAIDED)
    assert (case.decision.author, [note.text for note in case.notes]) == ("ben", ["Rang twice"])


def test_signing_in_again_leads_each_tab_back_with_its_note(team, page):
    page.goto(path_of(RAIDED_EARLIER))
    page.get_by_label("A note").fill("Half a thought")
    other = page.context.new_page()
    other.goto("/overview?days=30")
    page.context.clear_cookies()
    with other.expect_navigation():
        other.evaluate("void refresh()")
    with page.expect_navigation():
        page.get_by_role("button", name="Add note").click()
    sign_in(page)
    sign_in(other)
    assert other.url == f"{team.url}/overview?days=30"
    expect(page.get_by_label("A note")).to_have_value("Half a thought")

    other.get_by_role("button", name="Sign out").click()
    sign_in(other)
    page.evaluate("refresh()")
    page.get_by_role("button", name="Add note").click()
    expect(page.locator("#history")).to_contain_text("Half a thought")
    expect(page.get_by_label("A note")).to_have_value("")


def test_lift_is_on_a_phones_screen(team, page):
    team.visitor("ben").open(path_of(HOSTILE)).decide("block").decide("allow")
    page.goto("/lists?find=img")
    for name in ("Remove", "Lift"):
        expect(page.get_by_role("button", name=name)).to_be_in_viewport(ratio=1)
    page.get_by_role("button", name="Lift").click()
    expect(page.get_by_role("status")).to_contain_text("The block is lifted")
