"""docs/guide.md, command by command."""

import csv
import shlex
import tomllib
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from tests.test_manual import PAGES, blocks
from tools.chaos.processes import write_config


def write_switch_files(traffic, folder):
    """Master.csv as Asterisk writes it, and verdicts.csv. A fraud and an honest line take the guide's numbers."""
    honest = next(name for name in traffic.names if name not in traffic.episodes)
    numbers = {next(iter(traffic.episodes)): "2077", honest: "2070"}
    zone = ZoneInfo("Europe/London")

    def local(moment):
        return f"{moment.astimezone(zone):%Y-%m-%d %H:%M:%S}"

    calls = [call for call in traffic.records() if call["direction"] == "out"]
    raid = {"subscriber": "2077", "duration": 600, "peer": "00252612345678"}
    last = datetime.fromisoformat(calls[-1]["start"])
    calls += [raid | {"start": (last + timedelta(minutes=minute)).isoformat()} for minute in range(8)]
    with (folder / "Master.csv").open("w", newline="") as file:
        for i, call in enumerate(calls):
            line = numbers.get(call["subscriber"], call["subscriber"])
            talk = int(call["duration"])
            start = datetime.fromisoformat(call["start"])
            outcome = "ANSWERED" if talk else "NO ANSWER"
            times = [local(start), local(start) if talk else "", local(start + timedelta(seconds=talk)), talk, talk]
            route = ["from-internal", f'"A" <{line}>', f"SIP/{line}-01", "SIP/carrierA-02", "Dial", "SIP/carrierA,60"]
            row = ["", line, call["peer"], *route, *times, outcome, "DOCUMENTATION", f"1767571200.{i}", ""]
            csv.writer(file, quoting=csv.QUOTE_NONNUMERIC).writerow(row)
    rows = ["subscriber,label,at,known"]
    for label in traffic.labels:
        at, known = (local(datetime.fromtimestamp(ms / 1000, zone)) for ms in (label.at, label.known))
        rows.append(
            f"{numbers.get(label.subscriber, label.subscriber)},{('normal', 'fraud')[label.fraud]},{at},{known}"
        )
    (folder / "rates.csv").write_text("prefix,rate\n44,0.01\n33,0.02\n252,0.60\n")
    (folder / "verdicts.csv").write_text("\n".join(rows))


def test_the_guide_from_an_asterisk_file_to_an_erasure(site, small, cli, tmp_path, monkeypatch):
    write_switch_files(small, tmp_path)
    ours = {name: site.settings[name] for name in ("brokers", "group", "topics", "http")}
    site.settings = tomllib.loads(blocks(PAGES["guide.md"], "toml")[0]) | ours
    write_config(tmp_path, site.settings).rename("dialwatch.toml")
    said = {}
    for line in "".join(blocks(PAGES["guide.md"], "sh")).splitlines():
        program, *words = shlex.split(line)
        if program == "export":
            monkeypatch.setenv(*words[0].split("="))
        elif words[-1] == "&":
            site.start().reach("ready", 1)
        else:
            if "--alert" in words:
                words[-1] = next(alert["id"] for alert in site.values("alerts") if alert["subscriber"] == words[1])
            said[words[words[0] == "model"]] = cli(*words).out
            if words[0] == "produce":
                site.drain()
            if words[0] == "label":
                site.model(1)
    assert "Directions: out" in said["inspect"]
    assert "Average precision" in (tmp_path / "report.html").read_text()
    assert "to Somalia" in said["alerts"]
    assert "to Somalia" in said["explain"]
    assert "is live again" in said["rollback"]
    assert "Erased" in said["forget"]
    cli("explain", "2077", status=2)
