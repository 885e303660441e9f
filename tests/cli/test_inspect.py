import re
import tomllib
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from phonenumbers import is_valid_number, parse

from dialwatch.simulator import simulate_wholesale, write_calls, write_rates
from tests.records.pbx import Pbx


def test_inspect_leads_from_a_bare_file_to_its_settings(cli):
    pbx = Pbx(0)
    for at in range(0, 6000, 30):
        pbx.anything(at)
    Path("Master.csv").write_text("\n".join([*pbx.rows(), "junk"]))
    first = cli("inspect", "Master.csv").out
    assert all(text in first for text in ("--format asterisk", "look like outside callers", "wrong_format (1)"))
    assert "# timezone" in first

    second = cli("inspect", "Master.csv", "--timezone", "Europe/London").out
    suggested = "\n".join(re.findall(r"^  (\w+ = .*)", second, re.M))
    assert tomllib.loads(suggested) == {"region": "GB", "trunks": ["carrierA", "gw-0", "gw-1"]}

    Path("d.toml").write_text(f'timezone = "Europe/London"\n{suggested}')
    last = cli("inspect", "Master.csv", "--config", "d.toml").out
    assert all(
        text in last for text in ("Calls: 200,", "Lines: 20;", "Accounts: 2;", "United States (", "settings: none")
    )


def test_inspect_guesses_a_map_that_replay_takes(cli):
    Path("a.csv").write_text("Number;Date;Time;Duration (ms)\n[red]x;2024-01-31;12:00:00;1500\n")
    shown = cli("inspect", "a.csv").out
    assert re.search(r"\[red\]x +2024-01-31T12:00:00Z +1.5", shown)
    [names] = re.findall("--map '(.*)'", shown)
    Path("b.csv").write_text(Path("a.csv").read_text().replace("12:00", "13:00"))
    assert "Calls: 2 " in cli("replay", "a.csv", "b.csv", "--map", names, "--timezone", "UTC").out
    assert "overwritten" in cli("replay", "*.csv", "--scores", "b.csv", status=2).err


def test_inspect_tells_events_from_calls(cli):
    rows = ["subscriber,id,event,start,duration", "1,a,start,1767578400,", "1,b,start,1767578401,"]
    rows.append("1,a,answer,1767578407,")
    Path("a.csv").write_text("\n".join(rows))
    shown = cli("inspect", "a.csv").out
    assert "Calls: none that has ended" in shown
    assert "Events: start (2), answer (1)" in shown

    Path("a.csv").write_text("\n".join([*rows, "1,a,end,1767578407,60"]))
    shown = cli("inspect", "a.csv").out
    assert "Calls: 1, of which 1 answered" in shown
    assert "Events: start (2), answer (1)" in shown


@pytest.mark.parametrize(
    ("layout", "whose"), [("trunk", "line trunk-1"), ("account", "account trunk-1"), ("callers", "all lines")]
)
def test_inspect_shows_a_trunk_by_destination_and_day(cli, layout, whose):
    traffic = simulate_wholesale(1500, 2, layout=layout, seed=100)
    write_calls(traffic, "a.csv")
    write_rates(traffic, "rates.csv")
    shown = cli("inspect", "a.csv", "--rates", "rates.csv", "--region", "GB").out
    uses = Counter(traffic.caller_id)
    invalid = sum(n for text, n in uses.items() if text and not (text[0] == "+" and is_valid_number(parse(text))))
    talks_s = traffic.duration[traffic.duration > 0] / 1000
    shares = [np.mean(talks_s <= 6), list(uses.values()).count(1) / len(traffic), invalid / len(traffic)]
    expected = [f"{len(traffic):,}", f"{len(talks_s) / len(traffic):.0%}", f"{talks_s.mean():.0f}", "s"]
    expected += [*(f"{share:.0%}" for share in shares), f"{traffic.cost.sum():,.2f}"]
    assert f"Outgoing calls of {whose}," in shown
    assert re.search(r"^ All\D+(.*)", shown, re.M)[1].split() == expected


def test_inspect_leaves_out_what_it_cannot_know_of_a_trunk(cli):
    rows = [f"{line},1767578400,5,+33612345678,07700900123" for line in ("a", "a", "b")]
    Path("a.csv").write_text("\n".join(["subscriber,start,duration,peer,caller_id", *rows]))
    assert "Outgoing calls" not in cli("inspect", "a.csv").out
    shown = cli("inspect", "a.csv", "--show", "b").out
    assert re.search(r"France +1 +100% +5 s +100% +100% *\n", shown)
    assert all(text in shown for text in ("For invalid ids, give --region", "For costs, give --rates"))
    assert "no line or account c" in cli("inspect", "a.csv", "--show", "c", status=2).err


def test_inspect_counts_a_file_that_is_sent_twice_once(cli):
    for name in "a.csv", "b.csv":
        Path(name).write_text("CLI,CLD,Connect Time,Billed Duration\n" + "201,+33612345678,2024-01-31 12:00,5\n" * 3)
    shown = cli("inspect", "a.csv", "b.csv", "--show", "201").out
    assert all(text in shown for text in ("Calls: 3,", "left out: 3"))
    assert re.search(r"France +3 +100%", shown)
