"""A proposed policy allows what an account does, and not what was done to it."""

import json
from pathlib import Path

from dialwatch.records.policies import read_policy
from dialwatch.records.times import format_time
from dialwatch.settings import settings_from
from dialwatch_core.calls import DAY, HOUR
from tests.offline.test_blocking import BEGAN, DECK, call, raid


def daily(line, account, peer, days, seconds=120):
    return [call(line, BEGAN + day * DAY + 10 * HOUR, seconds, peer, account=account) for day in days]


def test_habits_are_allowed_and_fraud_is_not_whether_it_was_alerted_labelled_or_missed(cli):
    month = range(28)
    raids = [one | {"account": "raided"} for day in (5, 10, 15, 20) for one in raid("202", BEGAN + day * DAY)]
    calls = [
        *(one for line in range(210, 240) for one in daily(str(line), "", "02079460123", month)),
        *daily("201", "exporter", "+33612345678", month, 1800),
        *daily("201", "exporter", "+5372004567", range(0, 28, 2)),
        *daily("202", "raided", "+33612345678", month),
        *raids,
        *daily("202", "raided", "+4930123456", [5]),  # a test call, at a low price
        *daily("203", "slow", "+5351230001", range(8, 14), 20),
        *daily("204", 'a "missed" one', "+252612345678", [3, 4], 20),
        *daily("205", "late", "02079460123", month),
        *daily("205", "late", "+33612345678", [25, 26]),
        *daily("206", "S*", "+33612345678", month),
    ]
    Path("calls.jsonl").write_text("".join(json.dumps(one) + "\n" for one in calls))
    Path("deck.csv").write_text(DECK + "49,Germany,0.02\n")
    Path("labels.csv").write_text(f"subscriber,label,at\n203,fraud,{format_time(BEGAN + 10 * DAY + 11 * HOUR)}\n")
    flags = ["calls.jsonl", "--rates", "deck.csv", "--labels", "labels.csv", "--output", "policy.toml"]
    assert "give --region" in cli("propose", *flags, status=2).err
    flags += ["--region", "GB"]
    assert "too short" in cli("propose", *flags, "--until", format_time(BEGAN + 3 * DAY), status=2).err
    said = " ".join(cli("propose", *flags).out.split())

    policy = read_policy(Path("policy.toml"), settings_from({"region": "GB"}).dialect)
    allowed = {account: policy.profile_for("", account).destinations for account in policy.accounts}
    assert allowed == {"exporter": ("CU", "FR"), "raided": ("FR",), "slow": (), 'a "missed" one': (), "late": ("FR",)}
    assert policy.profile_for("210").destinations == () and not any(one.blocks for one in policy.profiles.values())
    assert policy.profile_for("", "raided").line_day == policy.profile_for("210").line_day
    assert "for an alert or a label of fraud: SO" in Path("policy.toml").read_text()
    assert "leaves out the countries of 2 of their" in said

    with Path("calls.jsonl").open("a") as file:
        file.write(json.dumps(call("210", BEGAN - 4000 * DAY, 60, "02079460123")) + "\n")
    assert "the last 7.2 days leaves out the countries of 2 of" in " ".join(cli("propose", *flags).out.split())
