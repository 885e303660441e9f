"""What a backtest says that it would have blocked, against sums that are worked out by hand."""

import json
import random
from pathlib import Path

import pytest

from dialwatch.records.times import format_time, parse_time
from dialwatch_core.calls import DAY, HOUR, MINUTE, SECOND

BEGAN = 20_000 * DAY
RAID = BEGAN + 3 * DAY + 2 * HOUR
DECK = "prefix,name,rate\n44,United Kingdom,0.01\n33,France,0.02\n252,Somalia,0.60\n53,Cuba,0.80\n"
SITE = 'region = "GB"\nrates = "deck.csv"\nrefresh_every = "0m"\naudits = 0\n'
SHOP = '[profiles.shop]\naction = "block"\n{}\n[lines]\n"301" = "shop"\n'


def call(line, start_ms, seconds, peer, **more):
    return {"subscriber": line, "start": start_ms, "duration": seconds, "peer": peer, "direction": "out", **more}


def raid(line, at_ms=RAID, count=12, every_ms=25 * MINUTE, prefix="+25261"):
    """Each call costs 12."""
    return [call(line, at_ms + n * every_ms, 1200, f"{prefix}{int(line) * 10_000 + n % 3:07}") for n in range(count)]


@pytest.fixture
def backtest(cli):
    def run(calls, *flags, settings="", labels=()):
        starts = range(BEGAN, BEGAN + 7 * DAY, 7 * HOUR)
        quiet = [
            call(str(line), at_ms + line * SECOND, 60, "02079460123") for line in range(201, 231) for at_ms in starts
        ]
        Path("calls.jsonl").write_text("".join(json.dumps(one) + "\n" for one in quiet + calls))
        Path("deck.csv").write_text(DECK)
        Path("site.toml").write_text(SITE + settings)
        rows = [f"{line},{verdict},{format_time(at)},{format_time(known)}\n" for line, verdict, at, known in labels]
        Path("labels.csv").write_text("subscriber,label,at,known\n" + "".join(rows))
        flags += ("--labels", "labels.csv") * bool(labels)
        run.text = " ".join(
            cli("backtest", "calls.jsonl", "--config", "site.toml", "--report", "r.html", *flags).out.split()
        )
        return json.loads(Path("r.json").read_text())

    return run


def spans(blocks):
    return [(one["subject"], parse_time(one["at"], "UTC"), parse_time(one["until"], "UTC")) for one in blocks["made"]]


def test_with_no_limit_nothing_is_blocked_and_it_says_how_to_see_more(backtest):
    blocks = backtest(raid("201"))["blocks"]
    assert (blocks["is_on"], blocks["made"], blocks["refused"]["calls"]) == (False, [], 0)
    assert "set actions.block_over" in backtest.text


def test_a_block_refuses_what_begins_under_it_until_a_normal_verdict_and_the_cap_holds(backtest):
    others = [call("201", RAID + 3 * HOUR, 60, peer) for peer in ("112", "02079460123")]
    calls = [*raid("201"), *others, *raid("202", RAID + MINUTE), *raid("203", RAID + 2 * MINUTE, count=3)]
    cleared = RAID + 3 * HOUR
    labels = [("201", "fraud", RAID + HOUR, RAID + DAY), ("202", "normal", RAID + HOUR, cleared)]
    settings = "[actions]\nblock_over = 20\nblocks_an_hour = 2\nreport_only = true\n"
    blocks = backtest(calls, settings=settings, labels=labels)["blocks"]
    second_end = RAID + 45 * MINUTE
    assert spans(blocks) == [("201", second_end, second_end + DAY), ("202", second_end + MINUTE, cleared)]
    assert [one["subject"] for one in blocks["held_back_by_the_cap"]] == ["203"]
    assert blocks["by_verdict"]["fraud"] == {"calls": 10, "lines": 1, "seconds": 12_000, "cost": pytest.approx(120)}
    normal = [one["start"] for one in blocks["calls"] if one["verdict"] == "normal"]
    assert normal == [format_time(one["start"]) for one in raid("202", RAID + MINUTE)[2:8]]
    assert "Saved 120.00" in backtest.text and "Refused calls of lines judged normal" in Path("r.html").read_text()


def test_refused_calls_bring_on_no_block_so_a_long_raid_pays_again_when_its_block_ends(backtest):
    calls = raid("201", count=100)
    blocks = backtest(calls, settings="[actions]\nblock_over = 20\n")["blocks"]
    first, second = spans(blocks)
    assert second[1] > first[2]
    refused = [one for one in calls if any(made < one["start"] < until for _, made, until in (first, second))]
    assert 90 < blocks["refused"]["calls"] == len(refused) < 98
    assert blocks["refused"]["cost"] == pytest.approx(12 * len(refused))


def test_calls_that_are_seen_in_progress_are_blocked_sooner_and_a_cut_is_an_estimate(backtest):
    calls = raid("201", count=30, every_ms=MINUTE)
    late, soon = (
        backtest(calls, *live, settings="[actions]\nblock_over = 20\n")["blocks"] for live in ([], ["--live"])
    )
    for blocks in (late, soon):
        ((_, made_ms, _),) = spans(blocks)
        assert blocks["refused"]["calls"] == sum(one["start"] > made_ms for one in calls)
        left_ms = [one["start"] + 20 * MINUTE - made_ms for one in calls if one["start"] <= made_ms]
        assert blocks["in_progress"]["estimated_rest"] == pytest.approx(sum(max(ms, 0) for ms in left_ms) / 100_000)
    assert 0 < late["refused"]["calls"] < soon["refused"]["calls"]


def test_an_attack_blocks_its_account_with_the_lines_that_it_had_not_used(backtest):
    calls = [
        call(str(400 + n), RAID + n * 7 * MINUTE, 300, f"+2526{n % 9}23456{n:02}", account="firm") for n in range(20)
    ]
    blocks = backtest(calls, settings="[actions]\nblock_account_over = 20\n")["blocks"]
    ((name, made_ms, _),) = spans(blocks)
    assert (name, made_ms) == ("firm", calls[6]["start"] + 5 * MINUTE)  # the seventh call of 3
    assert [one["line"] for one in blocks["calls"]] == [one["subscriber"] for one in calls[7:]]


def test_a_profile_refuses_from_the_first_call_and_its_pace_goes_by_starts(backtest):
    rng = random.Random(0)
    starts = sorted(rng.sample(range(RAID, RAID + 20 * MINUTE, SECOND), 60))
    calls = [call("301", at_ms, rng.randrange(900), "02079460123", id=str(at_ms)) for at_ms in starts]
    abroad = [*raid("301", RAID + DAY, count=2), call("301", RAID - DAY, 60, "+33612345678")]
    Path("shop.toml").write_text(SHOP.format('destinations = ["FR"]\ncalls_a_minute = 3'))
    blocks = backtest(calls + calls[::2] + abroad, "--policy", "shop.toml")["blocks"]
    passed = []
    for at_ms in starts:
        passed += [at_ms] * (sum(then_ms > at_ms - MINUTE for then_ms in passed) < 3)
    too_fast = [format_time(at_ms) for at_ms in starts if at_ms not in passed]
    assert too_fast and [one["start"] for one in blocks["calls"] if one["why"] == "pace"] == too_fast
    assert blocks["by_cause"]["destination"]["cost"] == pytest.approx(24)


def test_against_gives_what_differs_between_two_settings_or_two_policies(backtest, cli):
    calls = [*raid("201"), *raid("301", RAID + DAY, prefix="+535")]
    assert "the same alerts" in (backtest(calls, "--against", "site.toml") and backtest.text)

    Path("shop.toml").write_text(SHOP.format("destinations = []"))
    Path("other.toml").write_text(SITE + "[actions]\nblock_over = 20\n")
    against = backtest(calls, "--policy", "shop.toml", "--against", "other.toml")["against"]
    assert against["measures"]["calls_refused"] == {"this": 12, "other": 20}
    assert [one["subject"] for one in against["blocks"]["only_other"]] == ["201", "301"]
    assert [against["refused"][side]["sums"]["calls"] for side in ("only_this", "only_other")] == [2, 10]
    assert {one["cause"] for one in against["alerts"]["only_this"]} == {"policy"}
    assert "Blocks only with other.toml" in backtest.text and "Against other.toml" in Path("r.html").read_text()

    against = backtest(calls, "--against", "shop.toml")["against"]
    assert against["measures"]["calls_refused"] == {"this": 0, "other": 12}
    Path("other.toml").write_text("regoin = 'GB'")
    assert (
        "other.toml: unknown setting regoin" in cli("backtest", "calls.jsonl", "--against", "other.toml", status=2).err
    )


def test_entries_that_fit_no_call_are_named_and_an_empty_policy_can_be_compared_with(backtest, cli):
    calls = [one | {"account": "S1"} for one in raid("201")]
    entries = '[accounts]\n"S*" = "p"\n"s1" = "p"\n[lines]\n"*" = "p"\n"20?" = "p"\n"201-210" = "p"\n'
    Path("shop.toml").write_text(f'[profiles.p]\ndestinations = []\naction = "block"\n{entries}')
    Path("empty.toml").write_text("# no profiles\n")
    figures = backtest(
        calls, "--policy", "shop.toml", "--against", "empty.toml", settings="[actions]\nblock_over = 20\n"
    )
    assert figures["idle_entries"] == ['accounts."s1"', 'lines."201-210"']
    assert figures["against"]["measures"]["calls_refused"] == {"this": 12, "other": 10}  # the settings hold in both
    for text in (backtest.text, cli("replay", "calls.jsonl", "--policy", "shop.toml").out):
        assert 'apply to no call here: accounts."s1", lines."201-210".' in " ".join(text.split())
