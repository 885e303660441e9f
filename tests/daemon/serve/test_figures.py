"""Every count and amount of a case in a running group, against brute force over the calls, through restarts."""

import json
import re
import time

from dialwatch.cases import topic
from dialwatch.cases.links import case_id
from tests.daemon.serve.test_cases import PAGE, records
from tests.page import figures
from tests.page.visitor import Visitor, be_patient
from tools.chaos.processes import until


def holds(check):
    try:
        return check() or True
    except (AssertionError, ValueError):
        return False


def test_the_figures_outlast_restarts_and_the_totals_topic(site, serve, cli, tmp_path, monkeypatch):
    def run(*words, **expected):
        return cli(*words, *site.config, **expected)

    def cases():
        return records(run("cases", "--json"))

    def report_for(since, before):
        return json.loads(run("report", "--json", "--since", f"{since}T00:00Z", "--until", f"{before}T00:00Z").out)

    def signed_in(server):
        visitor = Visitor(server.url, "ana")
        until(lambda: not re.search("being loaded|No worker", visitor.open("/health").html), "the cases")
        return visitor

    be_patient(monkeypatch)
    (tmp_path / "deck.csv").write_text(figures.DECK)
    site.settings |= {"window": "14d", "label_horizon": "1d", "audits": 0, "open_threshold": 1.0}
    calls, attacks = figures.traffic(4, int(time.time()))
    middle = calls.index(attacks[1][200])
    site.send_calls(calls[:middle])
    worker = site.start()
    site.drain()
    server = serve(serve=PAGE)
    signed_in(server)
    server.stop()
    worker.stop()
    site.send_calls(calls[middle:])
    worker = site.start()
    site.drain()

    # With no server, a command adds to the stored cases what has happened since.
    until(lambda: holds(lambda: figures.check_records(cases(), attacks)), "the totals", pause=0.5)
    firm = attacks[-1]
    name = figures.record_of(cases(), firm)["id"]
    assert "no case abc" in run("label", "--case", "abc", "fraud", status=2).err
    assert "has no line 3000" in run("label", "--case", name, "fraud", "--leave-out", "3000", status=2).err
    said = run("label", "--case", name, "fraud", "--leave-out", "3039").out
    assert "marked 11 lines as fraud, and left 1 out" in " ".join(said.split())
    assert figures.record_of(cases(), firm)["undecided_lines"] == ["3039"]
    assert len(records(run("calls", "--case", name, "--json"))) == len(firm)

    server = serve(serve=PAGE)
    ana = signed_in(server)
    frauds, undecided = figures.judge_some(ana, cases(), attacks)
    frauds += [call for call in firm if call["subscriber"] != "3039"]
    undecided = [call for call in undecided if call not in frauds]
    figures.check_pages(ana, cases(), attacks)
    figures.check_periods(ana, report_for, frauds, undecided)
    assert "account firm" in ana.open(f"/cases/{case_id('line', '3039')}").text

    # The cases keep their own copy.
    server.stop()
    worker.stop()
    site.cluster.admin.delete_topics([site.topic("totals")])[site.topic("totals")].result()
    until(lambda: site.topic("totals") not in site.cluster.partition_counts(), "the topic to go")
    figures.check_records(cases(), attacks)
    assert sum(case.total.calls for case in topic.read_stored(site.cluster).all()) == sum(map(len, attacks))
