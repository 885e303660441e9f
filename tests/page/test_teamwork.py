"""Nobody undoes a colleague's work unawares, the page says what happened, and a request acts once.

Most of these share one server, and each has a line of its own.
"""

import re
from contextlib import ExitStack

import pytest

from dialwatch.cases.health import GroupHealth
from dialwatch.cases.links import case_id
from dialwatch.kafka.requests import NoAnswer
from dialwatch.records.times import now_ms
from dialwatch.storage.blocks import Block
from dialwatch_core.calls import HOUR
from tests.cases.records import add, opening, part
from tests.page.conftest import END_S, Served, WithLists
from tests.page.figures import rows_of
from tests.page.visitor import (
    DECK,
    RAIDED,
    RAIDED_EARLIER,
    RING,
    RING_RANGE,
    be_patient,
    operators_calls,
    path_of,
    raid,
)

LINES = [str(line) for line in range(3000, 3016)]


def calls():
    """Each of LINES is raided in a country of its own. Two lines of a firm show a caller id, and call France."""
    codes = [53, 93, 216, 220, 222, 223, 226, 227, 228, 229, 231, 232, 235, 236, 237, 241]
    raids = [raid(line, 3, END_S - 7200, f"+{code}6123450{{}}") for line, code in zip(LINES, codes, strict=True)]
    firm = [
        {"subscriber": line, "start": END_S - 9000 * n, "duration": 60, "direction": "out", "peer": "+33142680000"}
        | {"account": "Müller & Co", "caller_id": shown}
        for line, shown in (("Desk-Ä1", "020 7946 0555"), ("desk-b2", "+442079460556"))
        for n in (1, 2, 3)
    ]
    deck = "".join(f"{code},Land {code},2\n" for code in codes)
    every = [*operators_calls(END_S), *firm, *(call for its in raids for call in its)]
    return sorted(every, key=lambda call: call["start"] + call["duration"]), deck


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    made, deck = calls()
    with ExitStack() as stack, pytest.MonkeyPatch.context() as monkeypatch:
        be_patient(monkeypatch)
        usual_prices = {"price_scale": 1}  # or else Somalia would be among this deck's cheap countries
        served = Served(tmp_path_factory.mktemp("team"), stack, made, DECK + deck, usual_prices, WithLists)
        served.ana, served.ben = served.visitor("ana"), served.visitor("ben")
        served.lines = iter(LINES)
        yield served


@pytest.fixture
def line(team):
    return next(team.lines)


def case_of(served, line):
    return served.review.table.find("line", line)


def blocked(served, name):
    return [block.author for block in served.review.block_table.live(now_ms()) if block.target == name]


def test_no_way_through_a_case_hides_a_colleagues_verdict(team):
    page = team.ana.open(path_of(RAIDED))
    team.ben.open(path_of(RAIDED)).decide("fraud").decide("block")
    page = page.follow("All").follow("Older").follow("Cost").decide("note", text="Ringing them")
    assert "Since you opened this case, ben marked it as fraud and then blocked" in page.text
    refused = page.decide("normal")
    assert (refused.status, case_of(team, RAIDED).decision.verb) == (409, "fraud")
    assert "Nothing was changed, because ben marked it as fraud and then blocked" in refused.text
    assert "You marked it as normal" in page.follow("Look again").decide("normal").text


def test_to_undo_a_colleagues_action_takes_an_answer(team, line):
    team.ben.open(path_of(line)).decide("fraud")
    asked = team.ana.open(path_of(line)).decide("block").decide("undo").decide("undo").decide("undo")
    assert "That was not your action: ben marked it as fraud" in asked.text
    assert (case_of(team, line).decision.verb, blocked(team, line)) == ("fraud", [])
    asked.confirm("undo")
    assert case_of(team, line).waits_as == "open"


def test_a_page_that_is_out_of_date_takes_nothing_newer_off_the_lists(team, line):
    page = team.ana.open(path_of(line)).decide("block")
    lists = team.ana.open(f"/lists?find={line}")
    team.review.block([Block("cys", "line", line, now_ms() + 1, now_ms() + HOUR, "cy", "")])  # on no case
    for refused in (lists.submit("/lists", verb="unblock"), page.decide("unblock")):
        assert (refused.status, blocked(team, line)) == (409, ["ana", "cy"])
        assert f"because cy blocked calls from line {line}" in refused.text
    lifted = team.ana.open(f"/lists?find={line}").submit("/lists", verb="unblock")  # the last row
    assert blocked(team, line) == ["cy"]
    assert f"Calls are still refused, by cy's block of line {line}" in lifted.text

    team.ana.open(path_of(line)).decide("allow")
    lists = team.ana.open(f"/lists?find={line}")
    team.ben.open(path_of(line)).decide("disallow").decide("allow", **{"allow-hours": 24})
    assert "because ben allowed it anew" in lists.submit("/lists", verb="disallow").text
    assert line in [entry.name for entry in team.review.allowed()]


def test_an_undo_puts_back_what_was_taken_off_a_list(team, line):
    team.ana.open(path_of(line)).decide("block")
    lists = team.ana.open(f"/lists?find={line}")
    assert [lists.submit("/lists", verb="unblock").status for _ in range(2)] == [200, 200]
    assert blocked(team, line) == []
    page = team.ana.open(path_of(line)).decide("undo")
    assert ("The block holds again" in page.text, blocked(team, line)) == (True, ["ana"])
    page.decide("allow").decide("disallow").decide("undo")
    assert line in [entry.name for entry in team.review.allowed()]


def test_an_accounts_block_is_found_by_its_line_and_outlasts_the_lines_own(team, line):
    team.review.block([Block("firm", "account", "firm", now_ms(), now_ms() + HOUR, "cy", "", lines=(line,))])
    assert "1 active block" in team.ana.open(f"/lists?find={line}").text
    page = team.ana.open(path_of(line)).decide("block").decide("undo")
    assert "Calls are still refused, by cy's block of account firm" in page.text
    assert "is lifted" not in page.text


def two_cases(team, line):
    """The addresses of a line's raid and of a later one."""
    add(team.review.table, opening(f"{line}-a", name=line), part(line, f"{line}-a", [9]))
    later = opening(f"{line}-b", name=line, at_ms=now_ms())
    add(team.review.table, later, part(line, f"{line}-b", [8]))
    first, second = team.review.table.of("line", line)
    return f"/cases/{first.id}", f"/cases/{second.id}"


@pytest.mark.parametrize("verb", ["allow", "fraud"])
def test_an_allowance_from_another_case_is_not_replaced_unseen(team, verb):
    first, second = two_cases(team, f"twice-{verb}")
    page = team.ana.open(first)
    team.ben.open(second).decide("allow")
    refused = page.decide(verb)
    assert (refused.status, team.review.table.allowance("line", f"twice-{verb}").author) == (409, "ben")
    assert f"because ben put line twice-{verb} on the allow-list" in refused.text
    assert refused.decide("allow").status == 200
    assert "Since then, the allow-list has been changed" in team.ben.open(second).text
    assert "ana's allowance stands" in team.ben.open(second).decide("undo").text


def test_a_block_is_followed_across_the_cases_of_its_line(team):
    first, second = two_cases(team, "again")
    team.ana.open(first).decide("block")
    team.ben.open("/lists?find=again").submit("/lists", verb="unblock")
    assert "The block holds again" in team.ben.open(first).decide("undo").text
    team.ana.open(first).decide("undo").decide("block")
    lifted = team.ben.open(second).decide("unblock")
    assert "Since then, ben has lifted it" in team.ana.open(first).text
    team.ana.open(first).decide("undo")
    assert ("No block holds again" in lifted.decide("undo").text, blocked(team, "again")) == (True, [])


def test_a_line_with_no_case_finds_its_accounts_entries(team):
    team.review.block([Block("m", "account", "Müller & Co", now_ms(), now_ms() + HOUR, "cy", "")])
    team.review.allow("Müller & Co", now_ms() + HOUR, False)
    found = team.ana.open("/lists?find=DESK-B2").text
    assert ("1 active block" in found, "1 on the allow-list" in found) == (True, True)


@pytest.mark.parametrize("number", ["%2B252612345007", "00252 612 345007"])
def test_any_number_that_a_raid_called_finds_its_case(team, number):
    assert RAIDED in team.ana.open(f"/?q={number}").rows
    assert RAIDED_EARLIER not in team.ana.open(f"/?q={number}").rows


def test_to_allow_an_account_says_that_its_other_lines_still_alert(team):
    alert = opening("f", name="firm", kind="account", cause="account", line="71")
    add(team.review.table, alert, part("71", "f", [9]), part("72", "f", [8]))
    page = team.ana.open(path_of("firm", "account")).decide("allow", **{"allow-scope": "all"})
    assert "A raid on any other line of it still does" in page.text


@pytest.mark.parametrize("at", ["2026-01-11T09:30", "2026-01-13T09:30"])
def test_a_verdict_on_another_moment_leaves_a_raid_a_fraud(team, at):
    team.ana.open(path_of(RAIDED_EARLIER)).decide("fraud")
    assert (
        "You marked another moment as normal"
        in team.ana.open(f"{path_of(RAIDED_EARLIER)}?at={at}").decide("normal").text
    )
    assert [row["decision"] for row in rows_of(team.ana.get(f"/cases.csv?q={RAIDED_EARLIER} somalia").text)] == [
        "fraud"
    ]
    assert [one.verdict for one in team.review._archive._attacks if one.totals.line == RAIDED_EARLIER] == ["fraud"]


def test_so_it_does_where_there_are_no_totals(team):
    add(team.review.table, opening("n", 0, END_S * 1000, "2018", cause="novelty"))
    for line, first in (("2018", ""), ("2019", "&at=2026-01-13T09:30")):
        team.ana.open(f"{path_of(line)}?line={line}{first}").decide("fraud")
        team.ana.open(f"{path_of(line)}?at=2026-01-11T09:30").decide("normal")
        assert case_of(team, line).decision.verb == "fraud"
        team.ana.open(path_of(line)).decide("normal")
        assert case_of(team, line).decision.verb == "normal"


def test_a_verdict_or_an_undo_that_cannot_be_written_counts_for_nothing(team, line, monkeypatch, tmp_path):
    def unwritable(verb):
        with monkeypatch.context() as patch:
            patch.setattr(team.review._labels, "path", tmp_path / "gone" / "labels.csv")
            return team.ana.open(path_of(line)).decide(verb).text

    assert re.search(r"You tried to mark it as fraud .*labels.csv cannot be written", unwritable("fraud"))
    assert line in team.ana.open("/").rows
    team.ana.open(path_of(line)).decide("fraud")
    assert "You tried to undo this" in unwritable("undo")
    assert case_of(team, line).decision.verb == "fraud"
    assert f"{line},fraud" in team.labels.read_text()


def test_a_form_that_is_sent_again_acts_once(team, line):
    page = team.ana.open(path_of(line))
    for _ in range(2):
        assert "You marked it as fraud" in page.decide("fraud", text="Rang").text
    page = team.ana.note(path_of(line), "Rang")  # which is another note, with the same words
    team.ben.open(path_of(line)).decide("block")
    assert [page.decide("normal", text="Stale").status for _ in range(2)] == [409, 409]
    done = [(action.verb, action.text * (action.verb == "note")) for action in case_of(team, line).actions]
    assert done == [("note", "Rang"), ("fraud", ""), ("note", "Rang"), ("block", ""), ("note", "Stale")]


def test_a_refusal_keeps_the_terms_in_view(team, line):
    page = team.ana.open(path_of(line))
    team.ben.open(path_of(line)).decide("take")
    refused = page.decide("block", **{"block-hours": 168, "block-scope": "all"})
    assert '<details class="terms" open>' in refused.html
    assert "You blocked all calls for 7 days" in refused.decide("block").text


def test_one_line_of_a_case_is_blocked_on_the_chosen_terms_and_with_the_note(team):
    page = team.ana.open(f"{path_of(RING_RANGE, 'range')}?show={case_id('line', RING[1])}")
    page = page.submit("decide", alone="block", text="Only this", **{"block-hours": 4})
    assert re.search(f"You blocked .* calls from line {RING[1]} for 4 h.* Only this", page.text)


def test_a_block_of_a_range_that_others_call_first_shows_whom_it_affects(team):
    add(team.review.table, opening("c", name="+33", kind="range", cause="destination", lines=("desk-b2",)))
    asked = team.ana.open(path_of("+33", "range")).decide("block", **{"block-hours": 4})
    assert "from every customer, for 4 h. Among the calls that are held, 1 line outside this case made 3" in asked.text
    assert ("Desk-Ä1 (3)" in asked.text, blocked(team, "+33")) == (True, [])
    assert "You blocked all calls for 4 h" in asked.confirm("block").text
    assert "1 active block" in team.ana.open("/lists?find=0033 1 42 68 00 00").text
    team.ana.open(path_of(RING_RANGE, "range")).decide("block")  # which nobody else calls
    assert blocked(team, RING_RANGE) == ["ana"]


@pytest.mark.parametrize(
    ("typed", "lines"),
    [
        ("DESK", ["Desk-Ä1", "desk-b2"]),
        ("k-ä", ["Desk-Ä1"]),
        ("co MÜLLER", ["Desk-Ä1", "desk-b2"]),
        ("\u202a+44\xa020\xa07946\u20110555", ["Desk-Ä1"]),
        ("020 7946 0556", ["desk-b2"]),
        ("017", ["2017"]),
        ("nobody", []),
    ],
)
def test_any_line_is_found(team, typed, lines):
    assert re.findall(r'href="/line\?[^"]*">([^<]*)', team.ana.open("/", params={"q": typed}).html) == lines


def test_a_pasted_note_reads_as_it_was_and_is_found_by_its_words_in_any_order(team, line):
    note = "Paid 1\xa0200\u202f€ to\xa0Zanzibar 👩\u200d💻"
    assert note in team.ana.note(path_of(line), note).html
    assert team.ana.open("/?q=zanzibar  PAID").rows == [line]


def test_a_lines_calls_have_a_period_and_a_total_and_csv_has_just_those(team):
    page = team.ana.open(f"{path_of(RAIDED)}?only=all&first=2026-01-14&last=2026-01-15")
    made = [call for call in calls()[0] if call["subscriber"] == RAIDED and call["start"] >= END_S - 42 * 3600]
    minutes = sum(call["duration"] for call in made) // 60
    assert re.search(f"{len(made)} calls .* {minutes} minutes, which cost {144 + (minutes - 240) / 100:.2f}", page.text)
    for shown, count in ((page, len(made)), (page.follow("The attack's"), 12)):
        assert [row["line"] for row in rows_of(team.ana.get(shown.link("These as CSV")).text)] == [f"'{RAIDED}"] * count
    assert "0 minutes" in team.ana.open(f"{path_of(RAIDED)}?only=all&last=2025-12-31").text


def test_no_filter_or_page_hides_what_is_there(team):
    assert "Open 0" not in team.ana.open("/?view=closed&decision=allow").text
    assert team.ana.open("/?view=open&decision=allow").rows == team.ana.open("/?page=999").rows != []
    assert "Page 2 of 2" in team.ana.open(f"{path_of(RAIDED)}?only=all&page=9").text
    assert RING[0] in team.ana.open(f"{path_of(RING_RANGE, 'range')}/attack?page=9").text


def roll_back(visitor, version):
    return visitor.open(f"/model?version={version}").submit("/model", version=version)


def test_a_rollback_holds_until_a_verdict_is_given_again_even_after_a_restart(start):
    served = start()
    adam = served.visitor("adam")
    blank = served.review.models()[-1].model.version
    adam.open(path_of(RAIDED)).decide("fraud")
    adam.open(path_of(RAIDED_EARLIER)).decide("fraud")
    adam.open("/line?number=2019").decide("normal")
    before = [one[1:] for one in served.review.models()]
    stale = adam.open(f"/model?version={blank}")
    page = roll_back(adam, blank)
    assert f"Since then, adam rolled the model back to version {blank}" in adam.open(path_of(RAIDED)).text
    assert re.search(f"rollback to {blank} .* normal on 2019 , by adam .* fraud on {RAIDED} , by adam", page.text)
    assert stale.submit("/model", version=blank).status == 409
    adam.open(path_of(RAIDED_EARLIER)).decide("undo")
    assert served.review.models()[-1].model.codebook is None
    assert [one[1:] for one in served.review.models()][: len(before)] == before

    served = start()
    assert served.review.models()[-1].model.labels == 0
    assert "The model learned it, as version" in served.visitor("ana").open(path_of(RAIDED)).decide("fraud").text
    assert start().review.models()[-1].model.labels == served.review.models()[-1].model.labels > 0


def test_a_rollback_that_fails_or_is_slow_says_so(team, monkeypatch):
    adam = team.visitor("adam")
    team.ana.open("/line?number=2017").decide("normal")
    version = team.review.models()[-2].model.version
    form = adam.open(f"/model?version={version}")
    assert "adam tried to roll the model back to version 999" in form.submit("/model", version=999).text

    def unanswered(*given, obey=team.review.roll_back):
        obey(*given)
        raise NoAnswer("the workers have not answered")

    with monkeypatch.context() as patch:
        patch.setattr(team.review, "roll_back", unanswered)
        page = roll_back(adam, version)
    assert "adam asked to roll the model back" in page.text
    assert 'data-refresh="/model"' in page.html
    live = team.review.models()[-1].model.version
    team.work.finish(workers_are_idle=True, is_alone=True)
    team.work.confirm(team.review.table.find("model", "").actions)
    assert f"It went live as version {live}." in adam.open("/model").text
    assert team.review.models()[-1].model.version == live


def test_with_no_worker_the_page_does_not_deny_the_rate_deck(team, monkeypatch):
    monkeypatch.setattr(team.review, "health", lambda: GroupHealth("No workers", [], False, now_ms(), answers=False))
    page = team.ana.open("/lists")
    assert (page.status, "no rate deck" in page.text) == (200, False)
