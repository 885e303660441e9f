"""Every count and amount of a case, against brute force over the calls. tests/daemon/serve does it over Kafka."""

import json
from datetime import UTC, datetime, time
from zoneinfo import ZoneInfo

import pytest

from dialwatch.cases.export import case_record
from dialwatch.cases.report import report_of
from tests.page import figures
from tests.page.conftest import END_S


def records_of(served):
    return [case_record(case, END_S * 1000, ZoneInfo("UTC")) for case in served.review.table.all()]


@pytest.mark.parametrize("seed", range(3))
def test_every_figure_is_a_sum_of_the_attacks_calls_also_after_a_restart(start, seed):
    calls, attacks = figures.traffic(seed, END_S)
    served = start(calls, figures.DECK)
    before = records_of(served)
    figures.check_records(before, attacks)
    frauds, undecided = figures.judge_some(served.visitor("ana"), before, attacks)

    for one in (served, start(calls, figures.DECK)):

        def report_for(*days, table=one.review.table):
            since_ms, until_ms = (int(datetime.combine(day, time(), UTC).timestamp()) * 1000 for day in days)
            return vars(report_of(table.all(), since_ms, until_ms, END_S * 1000))

        records = records_of(one)
        assert {record["id"] for record in records} == {record["id"] for record in before}
        figures.check_records(records, attacks)
        figures.check_pages(one.visitor("vera"), records, attacks)
        figures.check_periods(one.visitor("vera"), report_for, frauds, undecided)


def test_replay_writes_the_cases_with_the_verdicts_of_the_labels(cli, tmp_path):
    calls, attacks = figures.traffic(9, END_S)
    (tmp_path / "calls.jsonl").write_text("".join(json.dumps(call) + "\n" for call in calls))
    (tmp_path / "deck.csv").write_text(figures.DECK)
    (tmp_path / "labels.csv").write_text(
        f"subscriber,label,at,known\n3000,fraud,{attacks[1][9]['start']},{END_S - 50_000}\n"
    )
    (tmp_path / "d.toml").write_text('region = "GB"\nrates = "deck.csv"\naudits = 0\nopen_threshold = 1.0\n')
    ran = cli("replay", "calls.jsonl", "--config", "d.toml", "--labels", "labels.csv", "--cases", "cases.jsonl")
    records = [json.loads(line) for line in (tmp_path / "cases.jsonl").read_text().splitlines()]
    figures.check_records(records, attacks)
    assert [figures.record_of(records, its)["decision"] for its in attacks] == [None, "fraud", None, None]
    assert "Cases: 3 open, 1 closed" in ran.out
    assert "calls.jsonl" in cli("replay", "calls.jsonl", "--cases", "calls.jsonl", status=2).err
