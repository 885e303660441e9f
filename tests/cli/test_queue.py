"""How incidents and calls are shown to an analyst."""

from io import StringIO

from rich.console import Console

from dialwatch.cli import screen
from dialwatch.cli.analyst import _show_incident

HEAD = {"id": "f00", "subscriber": "2204", "at": "2026-06-20T22:05:47Z", "score": 0.4, "at_risk": 12.12}


def shown(capsys, summary, reasons, **fields):
    _show_incident(HEAD | fields | {"summary": summary, "reasons": [{"text": text} for text in reasons]})
    return capsys.readouterr().out.splitlines()


def test_an_accounts_alert_names_the_account_and_every_line_and_says_nothing_twice(capsys):
    lines = [str(line) for line in range(2204, 2210)]
    assert shown(capsys, "6 lines; new", ["6 lines", "new"], cause="account", account="firm", lines=lines) == [
        "2204 of account firm  an estimated 12.12 at risk  2026-06-20T22:05:47Z  alert f00",
        "    6 lines; new",
        "    lines: 2204, 2205, 2206, 2207, 2208, 2209",
    ]


def test_no_intruder_is_called_certain(capsys):
    assert shown(capsys, "4 calls", ["4 calls", "at night"], cause="intruder", intruder={"probability": 1.0}) == [
        "2204  an estimated 12.12 at risk  over 99% likely  2026-06-20T22:05:47Z  alert f00",
        "    4 calls",
        "    at night",
    ]


def test_a_narrow_terminal_splits_no_time_number_or_word():
    row = ("2026-12-31T22:21:05Z", "300", "from +442079460637", "United Kingdom", "5.00", "intruder")
    text = StringIO()
    screen.table("Calls", ("start", "seconds", "peer", "destination", "cost", ""), [row], Console(file=text, width=80))
    assert all(word in text.getvalue() for word in " ".join(row).split())
