"""Random attacks, and a check of every figure that is shown of them against plain sums over their calls."""

import csv
import io
import random
import re
from collections import defaultdict
from datetime import UTC, datetime, timedelta

import pytest

from dialwatch.cases.links import case_id

DAYS = 9
RATES = {"+252": ("Somalia", 0.6), "+224": ("Guinea", 0.5), "+235": ("Chad", 0.9), "+53": ("Cuba", 0.75)}
DECK = "prefix,name,rate\n44,United Kingdom,0.01\n" + "".join(f"{p[1:]},{n},{r}\n" for p, (n, r) in RATES.items())


def traffic(seed, end_s):
    """All calls in order of end, and those of each attack: two raids on one line, a ring, and one on an account."""
    rng = random.Random(seed)
    lines = [str(line) for line in range(3000, 3040)]
    firm = lines[28:]

    def call(line, start_s, seconds, peer):
        account = {"account": "firm"} if line in firm else {}
        return {"subscriber": line, "start": start_s, "duration": seconds, "peer": peer, "direction": "out", **account}

    def attack(its_lines, days_ago, calls_a_line, prefixes, gap_s):
        began_s = end_s - days_ago * 86_400 - rng.randrange(6 * 3600)
        callers = its_lines * calls_a_line
        return [
            call(line, began_s + n * gap_s, rng.randrange(600, 1500), f"{rng.choice(prefixes)}{rng.randrange(1000):03}")
            for n, line in enumerate(callers)
        ]

    attacks = [
        attack(lines[:1], 6, rng.randrange(8, 40), ["+252612345"], 200),
        attack(lines[:1], 1, rng.randrange(420, 480), ["+252615550", "+23566123"], 40),
        attack(lines[1 : rng.randrange(11, 17)], 3, 2, ["+224621230"], 900),
        attack(firm, 2, 3, ["+5351234"], 120),
    ]
    honest = [
        call(line, start_s, rng.randrange(20, 300), f"+4420794600{n:02}")
        for n, line in enumerate(lines)
        for start_s in range(end_s - DAYS * 86_400 + 17 * n, end_s - 300, 20_000)
    ]
    calls = honest + [one for its in attacks for one in its]
    return sorted(calls, key=lambda one: one["start"] + one["duration"]), attacks


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff"))))


def _rated(call):
    return next(rate for prefix, rate in RATES.items() if call["peer"].startswith(prefix))


def _sums(calls):
    cost = sum(call["duration"] / 60 * _rated(call)[1] for call in calls)
    return len(calls), sum(call["duration"] for call in calls), cost


def _by(calls, key):
    groups = defaultdict(list)
    for call in calls:
        groups[key(call)].append(call)
    return groups


def _near(calls):
    return pytest.approx(_sums(calls), abs=0.011, rel=0)


def _numbers(pattern, text):
    found = re.search(pattern, text)
    assert found, pattern
    return [float(number.replace(",", "")) for number in found.groups()]


def _assert_row(text, before, calls):
    count, seconds, cost = _sums(calls)
    shown = _numbers(rf"{before} ([\d,]+) ([\d,]+) ([\d,.]+)", text)
    assert shown == [count, pytest.approx(seconds / 60, abs=0.501), pytest.approx(cost, abs=0.011)]


def record_of(records, calls):
    """The one case of an attack."""
    first, last = (datetime.fromtimestamp(calls[n]["start"] + 7200 * -n, UTC) for n in (0, -1))
    line = calls[0]["subscriber"]
    (record,) = [one for one in records if line in one["lines"] and first <= datetime.fromisoformat(one["at"]) <= last]
    return record


def check_records(records, attacks):
    assert len(records) == len(attacks)
    for calls in attacks:
        record = record_of(records, calls)
        lines = _by(calls, lambda call: call["subscriber"])
        assert (record["calls"], record["seconds"], record["cost"]) == _near(calls)
        assert (sorted(record["lines"]), record["line_count"]) == (sorted(lines), len(lines))
        assert set(record["accounts"]) == {call["account"] for call in calls if "account" in call}
        assert all(any(call["peer"].startswith(prefix) for call in calls) for prefix in record["ranges"])
        assert all(call["peer"].startswith(tuple(record["ranges"])) for call in calls)
        destinations = {to["name"]: (to["calls"], to["seconds"], to["cost"]) for to in record["destinations"]}
        assert destinations == {name: _near(its) for name, its in _by(calls, lambda call: _rated(call)[0]).items()}
        said = _numbers(r"^([\d,]+) calls .* ([\d,.]+) so far", record["summary"])
        assert said == pytest.approx([len(calls), _sums(calls)[2]], abs=0.011)
        assert (f"from {len(lines)} lines" in record["summary"]) == (len(lines) > 1)


def check_pages(visitor, records, attacks):
    table = {row["id"].lstrip("'"): row for row in rows_of(visitor.get("/cases.csv?view=all").text)}
    queue = visitor.open("/?view=all").html
    for calls in attacks:
        name = record_of(records, calls)["id"]
        count, seconds, cost = _sums(calls)
        lines = _by(calls, lambda call: call["subscriber"])
        assert [float(table[name][column]) for column in ("calls", "seconds", "cost")] == _near(calls)
        assert sorted(table[name]["lines"].lstrip("'").split("; ")) == sorted(lines)
        in_queue = next(row for row in queue.split("<tr>") if f'id="case-{name}"' in row)
        assert _numbers(r'amount">([\d,.]+)', in_queue) == pytest.approx([cost], abs=0.011)

        text = visitor.open(f"/cases/{name}").text
        head = _numbers(r"Cost ([\d,.]+) Calls ([\d,]+) Minutes ([\d,]+)", text)
        assert head == [pytest.approx(cost, abs=0.011), count, pytest.approx(seconds / 60, abs=0.501)]
        for destination, its in _by(calls, lambda call: _rated(call)[0]).items():
            _assert_row(text.partition("Its calls as CSV")[2], destination, its)
        if len(lines) > 1:
            assert f"{len(lines)} lines the costliest first" in text
            assert f"{count} calls in the case" in visitor.open(f"/cases/{name}/attack").text
            for line, its in lines.items():
                _assert_row(text, f"{line}{' firm' * ('account' in its[0])}", its)
            own = visitor.open(f"/cases/{name}?show={case_id('line', line)}").text
            assert f"{len(its)} calls of line {line} in the attack" in own
        else:
            assert f"{count} calls in the attack" in text

        listed = rows_of(visitor.get(f"/cases/{name}/attack.csv").text)
        expected = [(f"'{call['subscriber']}", f"'{call['peer']}", str(call["duration"])) for call in calls]
        assert sorted((row["line"], row["peer"], row["duration"]) for row in listed) == sorted(expected)
        assert sum(float(row["cost"]) for row in listed) == pytest.approx(cost, abs=0.03)


def check_periods(visitor, report_for, frauds, undecided):
    """Day by day. `report_for` takes a period's first day and the day after its last."""

    def day_of(call):
        return datetime.fromtimestamp(call["start"], UTC).date()

    days = sorted({day_of(call) for call in frauds + undecided})
    for first, last in [*zip(days, days, strict=True), (days[0], days[-1])]:
        lost, waiting = ([call for call in calls if first <= day_of(call) <= last] for calls in (frauds, undecided))
        report = report_for(first, last + timedelta(1))
        assert (report["lost_calls"], report["lost_seconds"], report["lost"]) == _near(lost)
        assert report["lost_before_alerts"] + report["lost_after_alerts"] == pytest.approx(report["lost"])
        assert (report["undecided_cost"], report["saved"]) == pytest.approx((_sums(waiting)[2], 0), abs=0.011)
        text = visitor.open(f"/overview?first={first}&last={last}").text
        shown = _numbers(r"Lost ([\d,.]+) ([\d,]+) calls? of .* Undecided ([\d,.]+) the cost", text)
        assert shown == pytest.approx([_sums(lost)[2], len(lost), _sums(waiting)[2]], abs=0.011)


def judge_some(visitor, records, attacks):
    """The second raid is fraud, and so is the ring but for one line. Returns their calls, and the undecided ones."""
    first, second, ring, firm = attacks
    spared = ring[1]["subscriber"]
    for calls, verb, more in (
        (first, "normal", {}),
        (second, "fraud", {}),
        (ring, "fraud", {"left-out": case_id("line", spared)}),
    ):
        assert visitor.open(f"/cases/{record_of(records, calls)['id']}").decide(verb, **more).status == 200
    its = _by(ring, lambda call: call["subscriber"] == spared)
    return second + its[False], firm + its[True]
