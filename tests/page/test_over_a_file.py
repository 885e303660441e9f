"""Working cases on the page, over a file."""

import re
from pathlib import Path

import pytest

from dialwatch.cases.copies import copy_alert
from dialwatch.cases.links import case_id
from dialwatch.cli.serve import _locked
from dialwatch.errors import UserError
from dialwatch.offline.labels_file import LabelsFile
from dialwatch.records.dialect import Dialect
from dialwatch.storage.envelope import unpack_model
from dialwatch_core.learning.labels import Label
from tests.page.conftest import END_S
from tests.page.figures import rows_of
from tests.page.visitor import HOSTILE, RAIDED, RAIDED_EARLIER, RING, RING_RANGE, operators_calls, path_of

DEAF = {"risk_threshold": 1e9, "ceilings": {"line_hour": 1e9, "line_day": 1e9, "line_parallel": 1000}}
SHOWN = HOSTILE.replace("\u202e", "\\u202e")


def verdicts_in(served):
    return [(row["subscriber"], row["label"]) for row in rows_of(served.labels.read_text())]


def test_the_queue_is_ranked_by_what_each_fraud_has_come_to(served):
    visitor = served.visitor("vera")
    assert visitor.open("/?kind=line").rows[:2] == [RAIDED, RAIDED_EARLIER]  # whose incident has closed itself
    amounts = {row["name"]: float(row["at_risk"]) for row in rows_of(visitor.get("/cases.csv").text)}
    assert amounts[f"'{RAIDED}"] == pytest.approx(12 * 20 * 0.6, rel=0.02)
    assert amounts[f"'{RAIDED_EARLIER}"] == pytest.approx(6 * 20 * 0.6, rel=0.02)
    assert list(amounts.values()) == sorted(amounts.values(), reverse=True)


@pytest.mark.parametrize(
    ("query", "names"),
    [
        ("q=somalia", {RAIDED, RAIDED_EARLIER, SHOWN}),
        ("q=00224 62 123&kind=range", {f"range {RING_RANGE}"}),
        ("least=100.5&kind=line", {RAIDED}),
        ("q=00252 615 555 000", {RAIDED_EARLIER}),
        ("cause=ring", {f"range {RING_RANGE}"}),
        ("who=me", set()),
        ("view=closed", set()),
    ],
)
def test_filters_and_search(served, query, names):
    assert set(served.visitor("vera").open(f"/?{query}").rows) == names


def test_a_case_shows_its_destinations_and_all_its_calls(served):
    visitor = served.visitor("vera")
    page = visitor.open(path_of(RAIDED))
    assert re.search(r"12 calls to Somalia since 15:00.* never called there", page.text)
    assert "Somalia 12 240 144.00 none" in page.text
    assert "12 calls in the attack" in page.text
    assert re.search("42 calls .* Page 2 of 2", visitor.open(path_of(RAIDED) + "?only=all&page=2").text)
    assert "<button name" not in page.html

    rows = rows_of(visitor.get(path_of(RAIDED) + "/calls.csv").text)
    made = [call for call in operators_calls(END_S) if call["subscriber"] == RAIDED]
    expected = [(f"'{c['peer']}", str(c["duration"]), "intruder" if c["duration"] > 120 else "owner") for c in made]
    assert sorted((row["peer"], row["duration"], row["caller"]) for row in rows) == sorted(expected)


def test_the_calls_of_an_earlier_raid_are_still_marked(served):
    assert "6 calls in the attack" in served.visitor("vera").open(path_of(RAIDED_EARLIER)).text


@pytest.mark.parametrize(
    "query", ["/?page=0", "/?least=much", "/overview?first=31/01", "/overview?hours=nan", "/line?number=", "/cases/x"]
)
def test_a_bad_address_gets_a_sentence(served, query):
    page = served.visitor("vera").open(query)
    assert page.status in (400, 404)
    assert "Go to the queue" in page.text


def test_peoples_text_stays_text(start):
    served = start()
    visitor = served.visitor("ana")
    note = "@SUM(1)\n<script>alert(2)</script>\u202e"
    visitor.note(path_of(HOSTILE), note).decide("fraud")
    for path in (path_of(HOSTILE), "/?view=all", "/overview", "/?q=<img"):
        page = visitor.open(path)
        assert SHOWN in page.text
        assert not re.search("<img src=x|<script>alert|\u202e", page.html)
    assert "<script>alert(2)</script>\\u202e" in visitor.open(path_of(HOSTILE)).text
    assert f"'{SHOWN}" in [row["name"] for row in rows_of(visitor.get("/cases.csv?view=closed").text)]
    assert verdicts_in(served) == [(f" {HOSTILE}", "fraud")] * len(verdicts_in(served))
    assert {label.subscriber for label in LabelsFile(served.labels, Dialect()).read()} == {HOSTILE}


def test_verdicts_are_learned_saved_corrected_and_undone(start):
    served = start()
    visitor = served.visitor("ana")
    page = visitor.open(path_of(RAIDED_EARLIER)).decide("normal")
    assert re.search(r"You marked it as normal at .*\. The model learned it, as version \d+", page.text)
    assert RAIDED_EARLIER not in visitor.open("/").rows
    page = page.decide("fraud")
    assert "in place of the earlier verdict" in page.text
    assert set(verdicts_in(served)) == {(RAIDED_EARLIER, "fraud")}
    page = page.decide("undo")
    assert set(verdicts_in(served)) == {(RAIDED_EARLIER, "normal")}
    assert "withdrawn" in page.decide("undo").text
    assert verdicts_in(served) == []
    assert not served.review._learner.examples
    assert RAIDED_EARLIER in visitor.open("/").rows


def test_the_work_outlasts_a_restart_and_gives_a_model(start):
    visitor = start().visitor("ana")
    visitor.note(path_of(RAIDED), "Rang the customer").decide("fraud")
    visitor.open(path_of(RAIDED_EARLIER)).decide("take")
    visitor.open(path_of(HOSTILE)).decide("snooze")
    assert "The model learned it" in visitor.open("/line?number=2019").decide("normal").text

    served = start()
    visitor = served.visitor("adam")
    assert set(visitor.open("/?view=closed").rows) == {RAIDED, "2019"}
    assert visitor.open("/?view=snoozed").rows == [SHOWN]
    assert "with ana" in visitor.open(path_of(RAIDED_EARLIER)).text
    assert re.search(
        "ana marked it as fraud .* ana wrote a note .* Rang the customer", visitor.open(path_of(RAIDED)).text
    )
    assert "labels file" not in visitor.open("/overview").text
    model = unpack_model(visitor.get("/model/file").content)
    assert (model.basis, model.labels) == ("codebook", len(verdicts_in(served)))

    first = served.review.models()[0].model.version
    assert (
        f"rolled the model back to version {first}"
        in visitor.open(f"/model?version={first}").submit("/model", version=first).text
    )
    assert unpack_model(visitor.get("/model/file").content).labels == 0


def test_an_edited_labels_file_is_right(start):
    served = start()
    served.visitor("ana").open(path_of(RAIDED)).decide("fraud")
    served.labels.write_text(
        f"Our cases\n\nSubscriber;Label;At;Comment\n{RAIDED_EARLIER};FRAUD;2026-01-12T18:00Z;a raid\n"
    )
    typed = served.labels.read_bytes()
    visitor = start().visitor("ana")
    assert visitor.open("/?view=closed&decision=fraud").rows == [RAIDED_EARLIER]
    visitor.open(path_of(RAIDED)).decide("normal")
    assert set(verdicts_in(served)) == {(RAIDED_EARLIER, "fraud"), (RAIDED, "normal")}
    assert served.labels.with_name("labels.original.csv").read_bytes() == typed


def test_a_labels_file_keeps_what_is_typed_into_it_meanwhile(tmp_path):
    labels = LabelsFile(tmp_path / "labels.csv", Dialect(label_fields={"subscriber": "line"}))
    labels.put(Label("+441", True, "a1", 1_700_000_000_000))
    with labels.path.open("a") as file:
        file.write("007,normal,,,,\n")
    labels.put(Label("+441", False, "a1", 1_700_000_000_000))
    assert labels.read() == [Label("007", False), Label("+441", False, "a1", 1_700_000_000_000)]
    assert [path.name for path in tmp_path.iterdir()] == ["labels.csv"]
    with pytest.raises(UserError, match=r"ends in \.csv"):
        LabelsFile(tmp_path / "labels.xlsx", Dialect())


def test_two_analysts_do_not_overwrite_each_other(start):
    served = start()
    anas = served.visitor("ana").open(path_of(RAIDED))
    bens = served.visitor("ben").open(path_of(RAIDED))
    assert bens.decide("note", text="Looking").status == 200
    assert anas.decide("fraud").status == 200
    refused = bens.decide("normal", text="It is a holiday")
    assert refused.status == 409
    assert "Nothing was changed, because ana marked it as fraud" in refused.text
    assert set(verdicts_in(served)) == {(RAIDED, "fraud")}
    assert refused.text.count("It is a holiday") == 1  # as a note, and no longer as a draft
    assert refused.decide("normal").status == 200  # now that he has seen it


def test_a_line_with_no_alert_is_judged_at_a_chosen_moment(start, tmp_path):
    (tmp_path / "labels.csv").write_text("subscriber,label,at,known\n")
    served = start()
    visitor = served.visitor("ana")
    page = visitor.open(path_of("2019") + "?line=2019&at=2026-01-13T09:30").decide("fraud")
    assert "The model learned it" in page.text
    assert "in place of the earlier" in visitor.open(path_of("2019")).decide("normal").text
    assert [(row["label"], row["at"]) for row in rows_of(served.labels.read_text())] == [
        ("normal", "2026-01-13T09:30:00Z")
    ]
    assert "No alert 1 0 1 0 0" in visitor.open("/overview").text


def test_a_refused_note_is_not_lost(start):
    page = start().visitor("ana").note(path_of(RAIDED), "word " * 1000)
    assert page.status == 400
    assert page.text.count("word") == 1000


def test_one_verdict_judges_a_ring_but_for_the_lines_left_out(start):
    served = start()
    visitor = served.visitor("ana")
    page = visitor.open(path_of(RING_RANGE, "range"))
    assert all(line in page.text for line in RING)
    assert "Judge together" not in page.text
    page = page.decide("fraud", **{"left-out": case_id("line", RING[0])})
    assert "It is open, because some of its lines are undecided" in page.text
    assert set(verdicts_in(served)) == {(line, "fraud") for line in RING[1:]}
    assert "marked line 2010 as normal" in page.decide("normal").text
    assert set(verdicts_in(served)) == {(RING[0], "normal"), *((line, "fraud") for line in RING[1:])}

    for one in (visitor, start().visitor("ana")):
        assert one.open("/?view=closed&decision=fraud").rows == [f"range {RING_RANGE}"]
        overview = one.open("/overview").text
        assert "Lost 75.00 6 calls of 1 confirmed fraud" in overview
        assert "Precision 100% 1 fraud of 1" in overview
    assert "0 fraud of 0" in visitor.open("/overview?last=2026-01-14").text


def test_a_fraud_that_no_alert_found_counts_in_the_loss(start):
    served = start(settings=DEAF)
    assert RAIDED not in served.visitor("ana").open("/").rows
    page = served.visitor("ana").open(f"/line?number={RAIDED}").decide("fraud")
    assert "12 calls to Somalia" in page.text
    for one in (served, start(settings=DEAF)):
        assert "Lost 144.00 12 calls" in one.visitor("ana").open("/overview").text


@pytest.mark.parametrize("settings", [{}, {"risk_threshold": 20}])
def test_the_work_of_format_2_opens_whole(start, tmp_path, settings):
    """These files were written by that release's page, over the same calls. Other settings give other alerts."""
    for name in ("labels.csv", "labels.csv.cases"):
        (tmp_path / name).write_bytes((Path(__file__).with_name("format-2") / name).read_bytes())
    visitor = start(settings=settings).visitor("ana")
    assert set(visitor.open("/?view=closed&decision=fraud").rows) == {RAIDED, f"range {RING_RANGE}"}
    assert visitor.open("/?view=closed&decision=normal").rows == [SHOWN]
    assert visitor.open("/?view=closed&decision=close").rows == [RAIDED_EARLIER]
    assert visitor.open("/").rows == []
    assert "Rang the customer" in visitor.open(path_of(RAIDED)).text
    assert "One of the ring" in visitor.open(path_of(RING[2])).text
    overview = visitor.open("/overview").text
    assert "Lost 219.00 18 calls of 2 confirmed frauds" in overview
    assert "labels file" not in overview


def test_next_passes_over_what_was_skipped_or_taken(start):
    served = start()
    served.visitor("ben").open(path_of(RAIDED_EARLIER)).decide("take")
    visitor = served.visitor("ana")
    page = visitor.open("/next")
    seen = []
    while "/cases/" in page.url:
        seen.append(page.url.removeprefix(served.url).partition("?")[0])
        page = visitor.open(re.search(r'href="(/next[^"]*)"', page.html)[1].replace("&amp;", "&"))
    assert seen[0] == path_of(RAIDED)
    assert path_of(RAIDED_EARLIER) not in seen
    assert len(seen) == len(set(seen)) == len(page.rows) - 1


def test_the_command_needs_both_files(cli):
    assert "go together" in cli("serve", "--calls", "calls.csv", status=2).err


def test_the_command_applies_a_policy_to_a_file_and_to_nothing_else(cli, tmp_path, monkeypatch):
    def running(settings, casework, *_):
        raise UserError(repr([(case.name, case.causes) for case in casework.table.all()]))

    monkeypatch.setattr("dialwatch.serve.over_a_file.running", running)
    monkeypatch.setattr("dialwatch.cli.options.stop_on_signals", lambda: None)
    monkeypatch.setenv("DIALWATCH_SERVE__ADDRESS", "127.0.0.1:0")
    calls, policy = tmp_path / "calls.csv", tmp_path / "policy.toml"
    rows = [f"{line},2026-01-05T10:00:00Z,30,+33142685300,out\n" for line in (201, 202)]
    calls.write_text("subscriber,start,duration,peer,direction\n" + "".join(rows))
    policy.write_text('[profiles.home]\ndestinations = []\n[lines]\n"201" = "home"\n')
    flags = ("--calls", calls, "--labels", tmp_path / "verdicts.csv", "--region", "GB")
    assert "[('201', ('policy',))]" in cli("serve", "--policy", policy, *flags, status=2).err
    assert "goes with --calls" in cli("serve", "--policy", policy, status=2).err


def test_a_second_page_on_one_labels_file_is_refused(cli, tmp_path):
    with _locked(tmp_path / "labels.csv"):
        refused = cli("serve", "--calls", "calls.csv", "--labels", str(tmp_path / "labels.csv"), status=2)
    assert "open on another review page" in refused.err
    with _locked(tmp_path / "labels.csv"):
        pass


def test_a_label_from_elsewhere_on_a_fraud_that_no_alert_found_counts_in_the_loss(start, tmp_path):
    (tmp_path / "labels.csv").write_text(f"subscriber,label,at\n{RAIDED},fraud,{END_S}\n20001,fraud,{END_S}\n")
    visitor = start(settings=DEAF).visitor("ana")
    assert "Lost 144.00 12 calls" in visitor.open("/overview").text
    assert visitor.open("/?view=closed").rows == [RAIDED]  # and not the typo


def test_a_case_shows_the_roles_of_its_alert(start):
    served = start()
    role = {"role": 3, "name": "busy at night", "share": 0.04, "kl": 2.0, "behaviour": ["over 40 calls a day"]}
    alert = {"id": "a", "subscriber": "77", "state": "open", "at": "2026-01-15T02:35:00Z", "audit": False}
    alert |= {"cause": "novelty", "summary": "Unusual calling", "reasons": [], "roles": [role], "score": 0.7}
    served.review.table.apply([copy_alert(served.review.table, alert, 0)])
    assert "Busy at night" in served.visitor("ana").open(path_of("77")).text
